"""From a corpus to a fairseq data folder."""

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data.indexed_dataset import MMapIndexedDataset, best_fitting_int_dtype

from hyper_mt.data.corpus import Corpus
from hyper_mt.data.dictionary import SPECIAL_IDS, Dictionary
from hyper_mt.data.encoding import encode_pairs
from hyper_mt.data.folder import BPE_NAMES, LANGUAGE, SUBWORDS, DataFolder, VocabularyFolder
from hyper_mt.data.learning import MAX_VOCAB_SIZE, learn_subwords
from hyper_mt.data.pool import map_chunks
from hyper_mt.data.sentences import find_openers
from hyper_mt.data.splits import check_sizes, read_split, remove_split, write_splits
from hyper_mt.data.subwords import subword_encoder
from hyper_mt.data.text import Pair
from hyper_mt.errors import UserError
from hyper_mt.support.files import atomic_folder, copy_file
from hyper_mt.support.progress import say, track
from hyper_mt.transformer.config import TransformerConfig

# Each is learned from at most this many pairs, spread evenly over the corpus.
SUBWORD_SAMPLE, OPENER_SAMPLE = 500_000, 100_000


@dataclass(frozen=True)
class Borrowed:
    """A vocabulary to use in place of a new one."""

    folder: VocabularyFolder
    subword_model: Path | None


def prepare(
    corpus: Corpus, out: Path, borrowed: Borrowed | None = None
) -> tuple[Counter[str], Counter[str]]:
    """Returns the number of pairs in each split, and of training pairs that each filter dropped."""
    languages = corpus.cleaning.languages
    if languages[0] == languages[1] or not all(map(LANGUAGE.fullmatch, languages)):
        raise UserError("--source and --target must be two different codes, such as de and pt-BR")
    if not SPECIAL_IDS < corpus.vocab_size <= MAX_VOCAB_SIZE:
        raise UserError(f"--vocab-size must be above {SPECIAL_IDS} and at most {MAX_VOCAB_SIZE:,}")
    with atomic_folder(out) as folder:
        data = DataFolder(folder, *languages, corpus.cleaning.moses)
        if borrowed:
            _borrow_vocabulary(data, borrowed)
        sizes, dropped = write_splits(corpus, folder)
        if not borrowed:
            _learn_vocabulary(data, sizes["train"], corpus.vocab_size)
        _note_openers(data, sizes["train"])
        for split in sizes:
            too_long = _binarize(data, split, sizes[split])
            sizes[split] -= too_long
            dropped["too long"] += too_long
        check_sizes(sizes, dropped)
        remove_split(folder, "train", languages)
        data.save()
    return sizes, dropped


def _learn_vocabulary(data: DataFolder, pairs: int, vocab_size: int) -> None:
    say(f"learning {vocab_size:,} subwords")
    sample = itertools.chain.from_iterable(_sample(data, pairs, SUBWORD_SAMPLE))
    dictionary = learn_subwords(sample, vocab_size, data.path / SUBWORDS)
    for language in data.languages:
        dictionary.write(data.dictionary_path(language))


def _note_openers(data: DataFolder, pairs: int) -> None:
    sides = zip(*_sample(data, pairs, OPENER_SAMPLE), strict=True)
    for language, lines in zip(data.languages, sides, strict=True):
        known = set(data.openers.get(language, "").split())
        data.openers[language] = " ".join(sorted(known | find_openers(lines)))


def _sample(data: DataFolder, pairs: int, most: int) -> Iterator[Pair]:
    train = read_split(data.path, "train", data.languages)
    return itertools.islice(train, 0, None, math.ceil(pairs / most))


def _borrow_vocabulary(data: DataFolder, borrowed: Borrowed) -> None:
    """A language takes the dictionary of its name, or else that of its side."""
    for language, same_side in zip(data.languages, borrowed.folder.languages, strict=True):
        name = language if language in borrowed.folder.languages else same_side
        dictionary = borrowed.folder.dictionary(name)
        subword_encoder(dictionary, borrowed.subword_model)  # which checks that the two fit
        data.alphabets[language] = "".join(borrowed.folder.alphabet(name))
        data.openers[language] = borrowed.folder.openers.get(language, "")
        dictionary.write(data.dictionary_path(language))
    if borrowed.subword_model:
        name = SUBWORDS if dictionary.is_sentencepiece else BPE_NAMES[0]
        copy_file(borrowed.subword_model, data.path / name)


def _binarize(data: DataFolder, split: str, size: int) -> int:
    """Write fairseq's binary files. Returns how many pairs did not fit."""
    dictionaries = [data.dictionary(language) for language in data.languages]
    dtype = best_fitting_int_dtype(max(map(len, dictionaries)))
    limit = TransformerConfig.max_source_positions if split == "train" else math.inf
    pairs = track(read_split(data.path, split, data.languages), f"encoding {split}", "pairs", size)
    binaries = [data.binary(split, language) for language in data.languages]
    counts, too_long = [np.zeros(len(dictionary), np.int64) for dictionary in dictionaries], 0
    lengths: list[list[Any]] = [[], []]
    alphabets = [set(data.alphabets.get(language, "")) for language in data.languages]
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(Path(f"{binary}.bin").open("wb")) for binary in binaries]
        for sides, left_out in map_chunks(functools.partial(encode_pairs, data, limit), pairs):
            too_long += left_out
            for side, (ids, chunk_lengths, characters) in enumerate(sides):
                files[side].write(ids.astype(dtype).tobytes())
                lengths[side].append(chunk_lengths)
                counts[side] += np.bincount(ids, minlength=len(counts[side]))
                alphabets[side] |= characters
    for binary, side_lengths in zip(binaries, lengths, strict=True):
        with MMapIndexedDataset.Index.writer(f"{binary}.idx", dtype) as index:
            index.write(np.concatenate(side_lengths).tolist())
    if split == "train":
        _add_counts(data, dictionaries, counts)
        data.alphabets.update(
            zip(data.languages, ("".join(sorted(a)) for a in alphabets), strict=True)
        )
    return too_long


def _add_counts(data: DataFolder, dictionaries: list[Dictionary], counts: list[Any]) -> None:
    """A joint dictionary counts both sides."""
    if dictionaries[0].symbols == dictionaries[1].symbols:
        counts = [counts[0] + counts[1]] * 2
    for language, dictionary, more in zip(data.languages, dictionaries, counts, strict=True):
        total = (more + dictionary.counts).tolist()
        Dictionary(dictionary.symbols, total).write(data.dictionary_path(language))
