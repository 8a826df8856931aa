"""What both searches are asked, and what they answer."""

import heapq
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hyper_mt.errors import UserError
from hyper_mt.runs.conventions import check_decoding


@dataclass(frozen=True)
class Decoding:
    """How to search.

    Attributes:
        nbest: how many hypotheses to give, or None for the best alone, with no scores needed.
        temperature: if given, each word is drawn, where the beam would take the best.
    """

    beam: int
    lenpen: float
    nbest: int | None = None
    temperature: float | None = None

    def __post_init__(self) -> None:
        check_decoding(self.beam, self.lenpen)
        if self.nbest is not None and not (
            isinstance(self.nbest, numbers.Integral) and self.nbest >= 1
        ):
            raise UserError(f"nbest must be a whole number from 1 on, not {self.nbest}")
        if self.temperature is None:
            if (self.nbest or 1) > self.beam:
                raise UserError(f"a beam of {self.beam} finds no {self.nbest} best: raise it")
        elif not 0 < self.temperature < math.inf:
            raise UserError(f"the temperature must be above 0, not {self.temperature}")
        elif self.beam != 1:
            raise UserError("sampling draws one word at a time: leave out the beam")


class Hypothesis(NamedTuple):
    ids: list[int]  # without EOS
    score: float  # logprob/length^lenpen, where both count EOS
    logprob: float  # in nats


# Sources with their EOS → each one's hypotheses, best first. The generator is for sampling.
Search = Callable[
    [Sequence[Sequence[int]], Decoding, np.random.Generator | None], list[list[Hypothesis]]
]


def length_limit(source_length: int, max_positions: int) -> int:
    """The most tokens in a translation: fairseq's 200, or more for a long source."""
    return min(max(200, 2 * source_length), max_positions - 1)


def best_combinations(parts: list[list[Hypothesis]], count: int) -> list[tuple[Hypothesis, ...]]:
    """Of one hypothesis for each part of a line, by the sum of their scores."""
    best: list[tuple[float, tuple[Hypothesis, ...]]] = [(0.0, ())]
    for options in parts:
        longer = ((total + new.score, (*chosen, new)) for total, chosen in best for new in options)
        best = heapq.nlargest(count, longer, key=lambda pair: pair[0])
    return [chosen for _, chosen in best]
