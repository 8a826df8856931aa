"""A user's own parallel text: two aligned files, or one tab-separated file of pairs."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from hyper_mt.data.text import Pair, find_file, pair_up, read_lines
from hyper_mt.errors import UserError

_QUOTED = re.compile('"(?:[^"]|"")*"')


def read_pairs(prefix: Path, languages: Pair, encoding: str = "utf-8") -> Iterator[Pair]:
    """The pairs in PREFIX.source and PREFIX.target (or .gz), or else in the file PREFIX itself."""
    source, target = (find_file(f"{prefix}.{language}") for language in languages)
    if source and target:
        return pair_up(read_lines(source, encoding), read_lines(target, encoding), (source, target))
    if table := find_file(prefix):
        return _in_order(_read_table(table, encoding), languages)
    missing = languages[1] if source else languages[0]
    raise UserError(
        f"{prefix}.{missing} does not exist: give the files' path without the language, "
        "or one tab-separated file"
    )


def _in_order(pairs: Iterator[Pair], languages: Pair) -> Iterator[Pair]:
    """A header row that names the two languages says which column is which."""
    first = next(pairs, ("", ""))
    header = tuple(cell.strip().lower() for cell in first)
    names = tuple(language.lower() for language in languages)
    if header == names[::-1]:
        return ((source, target) for target, source in pairs)
    return pairs if header in (names, ("source", "target")) else itertools.chain([first], pairs)


def _read_table(path: Path, encoding: str) -> Iterator[Pair]:
    lines = read_lines(path, encoding)
    start = list(itertools.islice(lines, 100))
    # Quotation marks are part of a sentence, unless a spreadsheet put them around every cell, or
    # around one whose own marks it doubled.
    all_quoted = all(_QUOTED.fullmatch(cell) for line in start for cell in line.split("\t") if cell)
    for number, line in enumerate(itertools.chain(start, lines), 1):
        if not line.strip():
            continue
        cells = [
            cell[1:-1].replace('""', '"')
            if (all_quoted or '""' in cell) and _QUOTED.fullmatch(cell)
            else cell
            for cell in line.split("\t")
        ]
        while len(cells) > 2 and not cells[-1].strip():
            cells.pop()
        match cells:
            case [source, target]:
                yield source, target
            # Tatoeba's exports carry sentence numbers or a credit.
            case [source_id, source, target_id, target] if (
                source_id.isdigit() and target_id.isdigit()
            ):
                yield source, target
            case [source, target, credit] if credit.startswith("CC-BY"):
                yield source, target
            case _:
                raise UserError(
                    f"{path}, line {number}: {len(cells)} tab-separated field(s); "
                    "each line needs a source, one tab and a target"
                )
