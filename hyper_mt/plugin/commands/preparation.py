"""From a corpus to a fairseq data folder, and a sample back out of one."""

import contextlib
import functools
import itertools
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset, best_fitting_int_dtype
from torch import Tensor

from hyper_mt.data.corpus import Corpus
from hyper_mt.data.folder import SUBWORDS, DataFolder
from hyper_mt.data.pool import map_chunks
from hyper_mt.data.splits import read_split, remove_split, write_splits
from hyper_mt.data.subwords import (
    MAX_VOCAB_SIZE,
    SPECIAL_IDS,
    Subwords,
    encode_pairs,
    learn_subwords,
)
from hyper_mt.errors import UserError
from hyper_mt.support.files import atomic_folder
from hyper_mt.support.progress import say, track
from hyper_mt.transformer.config import TransformerConfig

# Subwords are learned from at most this many pairs, spread evenly over the corpus.
SUBWORD_SAMPLE = 500_000


def prepare(corpus: Corpus, out: Path) -> tuple[Counter[str], Counter[str]]:
    """Returns the number of pairs in each split, and of training pairs that each filter dropped."""
    languages = corpus.cleaning.languages
    if languages[0] == languages[1] or not all(re.fullmatch(r"\w+", name) for name in languages):
        raise UserError(
            "--source and --target must be two different names of letters, digits and _"
        )
    if not SPECIAL_IDS < corpus.vocab_size <= MAX_VOCAB_SIZE:
        raise UserError(f"--vocab-size must be above {SPECIAL_IDS} and at most {MAX_VOCAB_SIZE:,}")
    with atomic_folder(out) as folder:
        data = DataFolder(folder, *languages, corpus.cleaning.moses)
        sizes, dropped = write_splits(corpus, folder)

        say(f"learning {corpus.vocab_size:,} subwords")
        stride = math.ceil(sizes["train"] / SUBWORD_SAMPLE)
        sample = itertools.islice(read_split(folder, "train", languages), 0, None, stride)
        learn_subwords(itertools.chain.from_iterable(sample), corpus.vocab_size, folder / SUBWORDS)

        for split in sizes:
            counts, too_long = _binarize(data, split, sizes[split], corpus.vocab_size)
            sizes[split] -= too_long
            dropped["too long"] += too_long
            if split == "train":
                _write_dictionaries(data, counts)
        remove_split(folder, "train", languages)
        data.save()
    return sizes, dropped


def _binarize(data: DataFolder, split: str, size: int, vocab_size: int) -> tuple[Any, int]:
    """Write fairseq's binary files. Returns each id's count, and how many pairs did not fit."""
    languages, dtype = (data.source, data.target), best_fitting_int_dtype(vocab_size)
    limit = TransformerConfig.max_source_positions if split == "train" else math.inf
    encode = functools.partial(encode_pairs, data.path / SUBWORDS, limit)
    pairs = track(read_split(data.path, split, languages), f"encoding {split}", "pairs", size)
    counts, too_long = np.zeros(vocab_size, np.int64), 0
    lengths: list[list[Any]] = [[], []]
    with contextlib.ExitStack() as stack:
        files = [
            stack.enter_context(data.binary(split, language, "bin").open("wb"))
            for language in languages
        ]
        for sides, left_out in map_chunks(encode, pairs):
            too_long += left_out
            for file, side_lengths, (ids, chunk_lengths) in zip(files, lengths, sides, strict=True):
                file.write(ids.astype(dtype).tobytes())
                side_lengths.append(chunk_lengths)
                counts += np.bincount(ids, minlength=vocab_size)
    for language, side_lengths in zip(languages, lengths, strict=True):
        with MMapIndexedDataset.Index.writer(data.binary(split, language, "idx"), dtype) as index:
            index.write(np.concatenate(side_lengths).tolist())
    return counts, too_long


def sample_training_pairs(data: DataFolder, count: int) -> list[tuple[Tensor, Tensor]]:
    """The ids of at most `count` pairs, spread evenly over the binary files."""
    source, target = (
        MMapIndexedDataset(str(data.binary("train", language, "bin").with_suffix("")))
        for language in (data.source, data.target)
    )
    return [(source[n], target[n]) for n in range(0, len(source), math.ceil(len(source) / count))]


def _write_dictionaries(data: DataFolder, counts: Any) -> None:
    subwords = Subwords(data.path / SUBWORDS)
    entries = "".join(
        f"{subwords.piece(i)} {counts[i]}\n" for i in range(SPECIAL_IDS, len(subwords))
    )
    for language in data.source, data.target:
        data.dictionary(language).write_bytes(entries.encode())
