"""One sentencepiece BPE for both languages, whose ids are those of fairseq's dictionary."""

import io
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from hyper_mt.data.text import Pair, squeeze
from hyper_mt.errors import UserError

BOS, PAD, EOS, UNK = range(4)
SPECIAL_IDS = 4
MAX_VOCAB_SIZE = 1_000_000


class Subwords:
    def __init__(self, path: Path) -> None:
        try:
            self._model = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
            self._model.id_to_piece(UNK)
        except (RuntimeError, IndexError, OSError, ValueError):
            raise UserError(
                f"{path} is missing or damaged: copy it from the prepared data"
            ) from None

    def __len__(self) -> int:
        return len(self._model)

    def encode(self, lines: Iterable[str]) -> list[list[int]]:
        return self._model.encode([squeeze(line) for line in lines], num_threads=1)

    def decode(self, ids: list[int]) -> str:
        return squeeze(self._model.decode(ids))

    def piece(self, index: int) -> str:
        return self._model.id_to_piece(index)


def learn_subwords(sentences: Iterable[str], vocab_size: int, path: Path) -> None:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            character_coverage=1.0,
            max_sentence_length=1 << 14,
            bos_id=BOS,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=UNK,
            minloglevel=2,
        )
    except RuntimeError as error:
        if fits := re.search(r"value <= (\d+)", str(error)):
            raise UserError(
                f"--vocab-size {vocab_size} is too large for this corpus: at most {fits[1]} fits"
            ) from None
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"--vocab-size {vocab_size} is too small: the characters alone need {needed[1]}"
            ) from None
        raise
    path.write_bytes(model.getvalue())


# One side of many sentences: all their ids, each sentence ended by EOS, and each one's length.
Encoded = tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]


def encode_pairs(model: Path, max_length: float, pairs: list[Pair]) -> tuple[list[Encoded], int]:
    """Both sides' ids, and how many pairs were left out for having more than `max_length`."""
    subwords = Subwords(model)
    sources, targets = (subwords.encode(side) for side in zip(*pairs, strict=True))
    fits = [max(len(s), len(t)) < max_length for s, t in zip(sources, targets, strict=True)]
    sides = []
    for side in sources, targets:
        kept = [[*ids, EOS] for ids in itertools.compress(side, fits)]
        ids = np.fromiter(itertools.chain.from_iterable(kept), np.int32)
        sides.append((ids, np.fromiter(map(len, kept), np.int32)))
    return sides, fits.count(False)
