"""What `prepare` needs to know about a corpus, and the filters on its training pairs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from hyper_mt.data import moses
from hyper_mt.data.text import Pair, tidy

# For scripts without spaces, whose words cannot be counted.
MAX_CHARACTERS = 4000


@dataclass(frozen=True)
class Cleaning:
    """Validation and test pairs are converted like training pairs, but never dropped."""

    languages: Pair
    max_words: int = 250
    max_ratio: float | None = None
    moses: bool = False

    def convert(self, pair: Pair) -> Pair:
        if not self.moses:
            return pair
        return moses.tokenize(pair[0], self.languages[0]), moses.tokenize(
            pair[1], self.languages[1]
        )

    def clean(self, pairs: list[Pair]) -> tuple[list[Pair], Counter[str]]:
        """The pairs to train on, and how many each filter dropped."""
        kept, dropped = [], Counter[str]()
        for pair in pairs:
            source, target = map(tidy, self.convert(pair))
            fewer, more = sorted((source.count(" ") + 1, target.count(" ") + 1))
            if not source or not target:
                dropped["empty"] += 1
            elif more > self.max_words or max(len(source), len(target)) > MAX_CHARACTERS:
                dropped["too long"] += 1
            elif self.max_ratio and more > self.max_ratio * fewer:
                dropped["length ratio"] += 1
            else:
                kept.append((source, target))
        return kept, dropped


@dataclass(frozen=True)
class Corpus:
    """Each split is read once. Without `valid`, it is split off from the training pairs.

    Attributes:
        valid_every: split off every nth cleaned pair. By default, `prepare` picks the pairs.
        is_standard: a public corpus, whose splits stay as they are even where they overlap.
        standard_sizes: the number of pairs that each split has in the literature.
    """

    cleaning: Cleaning
    vocab_size: int
    train: Iterable[Pair]
    valid: Iterable[Pair] | None = None
    test: Iterable[Pair] | None = None
    valid_every: int | None = None
    is_standard: bool = False
    standard_sizes: dict[str, int] | None = None
