"""A corpus as plain text files, train.de, valid.en and so on: cleaned, split and counted."""

import contextlib
import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hyper_mt.data.corpus import Corpus
from hyper_mt.data.pool import map_chunks
from hyper_mt.data.text import Pair, squeeze
from hyper_mt.errors import UserError
from hyper_mt.support.progress import track

# A set that is split off gets this share of the source sentences, up to this many.
HELD_OUT_SHARE, HELD_OUT_MOST = 0.05, 2000
HELD_OUT = "also in valid or test"


def write_splits(corpus: Corpus, folder: Path) -> tuple[Counter[str], Counter[str]]:
    """Returns the number of pairs in each split, and of training pairs that each filter dropped."""
    cleaning, dropped = corpus.cleaning, Counter[str]({"empty": 0, "too long": 0})
    sizes = Counter[str]()

    held_out: set[Pair] = set()

    def cleaned() -> Iterator[Pair]:
        for kept, counts in map_chunks(cleaning.clean, track(corpus.train, "cleaning", "pairs")):
            fresh = [pair for pair in kept if _folded(pair) not in held_out] if held_out else kept
            dropped.update(counts + Counter({HELD_OUT: len(kept) - len(fresh)}))
            yield from fresh

    def write(labelled: Iterable[tuple[str, Pair]]) -> None:
        sizes.update(_write(labelled, folder, cleaning.languages))

    for split, pairs in ("valid", corpus.valid), ("test", corpus.test):
        converted = [cleaning.convert(pair) for pair in pairs or ()]
        # A cell of a table may have several lines.
        write(
            (split, (source.replace("\n", " "), target.replace("\n", " ")))
            for source, target in converted
        )
        if not corpus.is_standard:
            held_out.update(map(_folded, converted))
    if corpus.valid is not None:
        write(("train", pair) for pair in cleaned())
    elif every := corpus.valid_every:
        write(("train" if n % every else "valid", pair) for n, pair in enumerate(cleaned(), 1))
    else:
        write(("whole", pair) for pair in cleaned())
        whole = sizes.pop("whole", 0)
        read = (lambda: read_split(folder, "whole", cleaning.languages)) if whole else tuple
        split_of = _hold_out(read(), whole, ["valid"] if sizes["test"] else ["valid", "test"])
        write((split_of(pair[0]), pair) for pair in read())
        remove_split(folder, "whole", cleaning.languages)
    check_sizes(sizes, dropped)
    return sizes, dropped


def check_sizes(sizes: Counter[str], dropped: Counter[str]) -> None:
    if dropped["too long"] > sizes["train"]:
        raise UserError(
            f"{dropped['too long']:,} training pairs are too long, which is most of them: if they "
            "are documents, split and align them so that each line has one sentence"
        )
    for split in "train", "valid":
        if not sizes[split]:
            cause = (
                "all stand in the other sets"
                if dropped[HELD_OUT]
                else "the files are empty, or too short to split"
            )
            raise UserError(f"no {split} pairs are left: {cause}")


def read_split(folder: Path, split: str, languages: Pair) -> Iterator[Pair]:
    sources, targets = (
        (folder / f"{split}.{language}").open(encoding="utf-8", newline="\n")
        for language in languages
    )
    with sources, targets:
        for source, target in zip(sources, targets, strict=True):
            yield source[:-1], target[:-1]


def remove_split(folder: Path, split: str, languages: Pair) -> None:
    for language in languages:
        (folder / f"{split}.{language}").unlink(missing_ok=True)


def _folded(pair: Pair) -> Pair:
    return squeeze(pair[0]).casefold(), squeeze(pair[1]).casefold()


def _write(labelled: Iterable[tuple[str, Pair]], folder: Path, languages: Pair) -> Counter[str]:
    sizes, files = Counter[str](), {}
    with contextlib.ExitStack() as stack:
        for split, (source, target) in labelled:
            if split not in files:
                paths = (folder / f"{split}.{language}" for language in languages)
                files[split] = [
                    stack.enter_context(path.open("w", encoding="utf-8", newline="\n"))
                    for path in paths
                ]
            files[split][0].write(source + "\n")
            files[split][1].write(target + "\n")
            sizes[split] += 1
    return sizes


def _hold_out(pairs: Iterable[Pair], count: int, splits: list[str]) -> Callable[[str], str]:
    """A function from a source sentence to its split, so that none lands in two."""

    def draw(source: str) -> bytes:
        return hashlib.blake2b(source.casefold().encode(), digest_size=8).digest()

    each = max(1, min(int(count * HELD_OUT_SHARE), HELD_OUT_MOST))
    lowest = heapq.nsmallest(each * len(splits), {draw(source) for source, _ in pairs})
    chosen = {number: splits[rank % len(splits)] for rank, number in enumerate(lowest)}
    return lambda source: chosen.get(draw(source), "train")
