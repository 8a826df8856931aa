"""The one reader of users' text files."""

import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from hyper_mt.data.compression import File, decompressed
from hyper_mt.errors import UserError

MAX_LINE_LENGTH = 1_000_000

Pair = tuple[str, str]

# Bytes that failed to decode, or the NULs of UTF-16 read as UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f\udc80-\udcff]")
# Spaces that a writer chooses: those that do not break, and the narrow and wide ones.
_CHOSEN_SPACES = "\xa0\u2000-\u200a\u202f\u205f\u3000"
_CHOSEN_SPACE, _OTHER_SPACES = (
    re.compile(f"[{_CHOSEN_SPACES}]"),
    re.compile(rf"[^\S{_CHOSEN_SPACES}]+"),
)


def read_lines(path: File, encoding: str = "utf-8") -> Iterator[str]:
    """Composed (NFC), and without line ends."""
    return map(compose, read_as_written(path, encoding))


def read_as_written(path: File, encoding: str = "utf-8") -> Iterator[str]:
    with path.open("rb") as file:
        yield from decode_lines(file, str(path), encoding)


def decode_lines(
    file: Any, name: str, encoding: str = "utf-8", lenient: bool = False
) -> Iterator[str]:
    """The lines of a buffered binary file, which may be compressed. Only LF ends a line.

    Args:
        lenient: what is not text becomes a space.
    """
    try:
        "a".encode(encoding)
    except LookupError:
        raise UserError(
            f"unknown encoding {encoding!r}: try utf-8, utf-16, cp1252 or latin-1"
        ) from None
    with decompressed(file, name) as content:
        text = io.TextIOWrapper(content, encoding, errors="surrogateescape", newline="\n")
        for number in itertools.count(1):
            try:
                line = text.readline(MAX_LINE_LENGTH + 2)
            except UnicodeError:
                line = "\0"
            if not line.removeprefix("\ufeff"):
                return
            yield _checked(_CONTROL.sub(" ", line) if lenient else line, name, number, encoding)


def _checked(line: str, name: str, number: int, encoding: str) -> str:
    if _NOT_TEXT.search(line):
        raise UserError(
            f"{name}, line {number}: not {encoding} text; save it as UTF-8, or name its "
            "encoding with --encoding"
        )
    if number == 1 and not line.endswith("\n") and line.count("\r") > 1:
        raise UserError(f"{name} ends its lines with CR alone: save it with LF or CRLF")
    line = line.rstrip("\r\n").removeprefix("\ufeff")
    if len(line) > MAX_LINE_LENGTH:
        raise UserError(
            f"{name}, line {number}: over {MAX_LINE_LENGTH:,} characters; "
            "put one sentence on each line"
        )
    return line


def pair_up(
    sources: Iterable[str], targets: Iterable[str], names: tuple[object, object]
) -> Iterator[Pair]:
    """Line n of one with line n of the other. Unequal lengths are refused, with both counts."""
    pairs = itertools.zip_longest(sources, targets)
    for count, (source, target) in enumerate(pairs):
        if source is None or target is None:
            longer = count + 1 + sum(1 for _ in pairs)
            first, second = (count, longer) if source is None else (longer, count)
            raise UserError(
                f"{names[0]} has {first} lines but {names[1]} has {second}: "
                "they must match line for line"
            )
        yield source, target


def compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def squeeze(line: str) -> str:
    """Single spaces in place of tabs, form feeds and every other run of white space."""
    return " ".join(line.split())


def tidy(line: str) -> str:
    """`squeeze`, but for the spaces that are a matter of spelling, such as French's before a !"""
    if line.isascii() or not _CHOSEN_SPACE.search(line):
        return squeeze(line)
    return _OTHER_SPACES.sub(" ", line).strip()
