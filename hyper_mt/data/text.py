"""The one reader of users' text files."""

import gzip
import io
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hyper_mt.errors import UserError

MAX_LINE_LENGTH = 1_000_000

Pair = tuple[str, str]

# Bytes that failed to decode, or the NULs of UTF-16 read as UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f\udc80-\udcff]")


def find_file(name: str | Path) -> Path | None:
    """The file of that name, or else its gzipped twin."""
    return next((path for path in (Path(name), Path(f"{name}.gz")) if path.is_file()), None)


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    with path.open("rb") as file:
        yield from decode_lines(file, str(path), encoding)


def decode_lines(
    file: Any, name: str, encoding: str = "utf-8", lenient: bool = False
) -> Iterator[str]:
    """The lines of a buffered binary file, plain or gzipped, composed (NFC) and without line ends.

    Only LF ends a line. `name` is for messages. If `lenient`, what is not text becomes a space.
    """
    try:
        "a".encode(encoding)
    except LookupError:
        raise UserError(
            f"unknown encoding {encoding!r}: try utf-8, utf-16, cp1252 or latin-1"
        ) from None
    is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_gzipped else file
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")
    for number in itertools.count(1):
        try:
            line = text.readline(MAX_LINE_LENGTH + 2)
        except UnicodeError:
            line = "\0"
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise UserError(
                f"{name} is cut short or damaged near line {number}: fetch it again"
            ) from None
        if not line.removeprefix("\ufeff"):
            return
        if lenient:
            line = _CONTROL.sub(" ", line)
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
        yield unicodedata.normalize("NFC", line)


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


def squeeze(line: str) -> str:
    """Single spaces in place of tabs, form feeds and every other run of white space."""
    return " ".join(line.split())
