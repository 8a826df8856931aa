"""Pairs of sentences as the arrays of ids that fairseq's binary files hold."""

import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hyper_mt.data.dictionary import EOS, Dictionary
from hyper_mt.data.folder import DataFolder
from hyper_mt.data.subwords import Encode, subword_encoder
from hyper_mt.data.text import Pair


class Encoded(NamedTuple):
    """One side of many sentences."""

    ids: np.ndarray[Any, Any]  # each sentence ended by EOS
    lengths: np.ndarray[Any, Any]
    characters: set[str]


def encode_pairs(
    data: DataFolder, max_length: float, pairs: list[Pair]
) -> tuple[list[Encoded], int]:
    """Both sides' ids, and how many pairs were left out for having more than `max_length`."""
    paths = map(data.dictionary_path, data.languages)
    encoders = (_encoder(path, path.stat().st_mtime_ns, data.subword_model()) for path in paths)
    sources, targets = (
        encode(side) for encode, side in zip(encoders, zip(*pairs, strict=True), strict=True)
    )
    fits = [max(len(s), len(t)) < max_length for s, t in zip(sources, targets, strict=True)]
    sides = []
    for side, texts in zip((sources, targets), zip(*pairs, strict=True), strict=True):
        kept = [[*ids, EOS] for ids in itertools.compress(side, fits)]
        ids = np.fromiter(itertools.chain.from_iterable(kept), np.int32)
        characters = set("".join(itertools.compress(texts, fits)))
        sides.append(Encoded(ids, np.fromiter(map(len, kept), np.int32), characters))
    return sides, fits.count(False)


@functools.lru_cache(2)
def _encoder(dictionary: Path, version: int, model: Path | None) -> Encode:
    return subword_encoder(Dictionary.read(dictionary), model)
