"""Pairs out of a table: tab-separated, or CSV."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hyper_mt.data.columns import find_columns, language_of
from hyper_mt.data.compression import File, plain_name
from hyper_mt.data.languages import base
from hyper_mt.data.text import MAX_LINE_LENGTH, Pair, read_lines
from hyper_mt.errors import UserError

Row = tuple[int, list[str]]  # a line's number, and its cells
Lines = Callable[[], Iterator[str]]

# A header may stand below this many rows of titles.
MAX_TITLES = 10
SAMPLE_LINES = 200


def read_table(
    file: File, languages: Pair, encoding: str, columns: Sequence[str] | None
) -> Iterator[Pair]:
    """`columns` names the columns in order, for a table without a header."""
    rows = (
        row
        for row in _rows(file, lambda: read_lines(file, encoding))
        if any(map(str.strip, row[1]))
    )
    start = list(itertools.islice(rows, MAX_TITLES + 1))
    header, places = _header([cells for _, cells in start], languages, file)
    labels = start[header][1] if places else columns
    if columns:
        given = find_columns(columns, languages)
        if places not in (None, given):
            raise UserError(f"the header of {file} disagrees with --columns: leave that out")
        places = given
    for number, cells in itertools.chain(start[header + 1 :], rows):
        if cells == labels:  # files that were joined repeat their header
            continue
        width = max(len(labels or ()), 2)
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if len(cells) > width == 2:
            cells = _without_tatoebas(cells)
        source, target = places or (0, 1)
        if not max(source, target) < len(cells) <= width:
            raise UserError(
                f"{file}, line {number}: {len(cells)} field(s), not {width}; each line needs a "
                "source and a target, with a tab between unless the file is a .csv, and more "
                "columns need a header or --columns"
            )
        yield cells[source], cells[target]


def _header(
    rows: list[list[str]], languages: Pair, file: File
) -> tuple[int, tuple[int, int] | None]:
    """Its row, and the places of source and target; or −1 and None."""
    for index, cells in enumerate(rows):
        # Below a title, only a header has had two cells so far; in a word list, pairs have.
        filled = [cell for cell in cells if cell.strip()]
        if places := find_columns(cells, languages):
            pairs_above = sum(len([c for c in row if c.strip()]) > 1 for row in rows[:index])
            return (index, places) if pairs_above < 3 else (-1, None)
        named = {base(name) for cell in filled if (name := language_of(cell, languages))}
        if index == 0 and len(named) == len(filled) > 1 and named & set(map(base, languages)):
            raise UserError(
                f"the header of {file} names {' and '.join(filled)}, not {'-'.join(languages)}: "
                "check --source and --target"
            )
    return -1, None


def _without_tatoebas(cells: list[str]) -> list[str]:
    """Its exports carry sentence numbers or a credit."""
    match cells:
        case [first_id, first, second_id, second] if first_id.isdigit() and second_id.isdigit():
            return [first, second]
        case [first, second, credit] if credit.startswith("CC-BY"):
            return [first, second]
    return cells


def _rows(file: File, lines: Lines) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    delimiter = _delimiter(lines) if plain_name(file).suffix.lower() == ".csv" else "\t"
    if delimiter == "\t" and not _has_spreadsheet_quoting(lines):
        yield from ((number, line.split("\t")) for number, line in enumerate(lines(), 1))
        return
    reader, number = _reader(lines(), delimiter), 1
    try:
        for cells in reader:
            if not (number == 1 and delimiter.join(cells) == f"sep={delimiter}"):  # Excel's
                yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise UserError(
            f"{file}, line {number}: a quotation mark is out of place; double those inside a cell"
        ) from None


def _reader(lines: Iterator[str], delimiter: str, strict: bool = True) -> Any:
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=delimiter, strict=strict, skipinitialspace=delimiter != "\t")


def _delimiter(lines: Lines) -> str:
    """The one that gives most rows one width. Commas come last, as sentences have their own."""

    def agreement(delimiter: str) -> int:
        rows = _reader(itertools.islice(lines(), SAMPLE_LINES), delimiter, strict=False)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    return max("\t;,", key=agreement)


def _has_spreadsheet_quoting(lines: Lines) -> bool:
    """Quotation marks are part of the text, unless the whole file has them as a spreadsheet would.

    That quotes every cell, or those with a mark of their own, or those with a comma too.
    """
    seen: set[tuple[bool, str]] = set()  # of cells: whether quoted, and their reason to be
    original, parsed = itertools.tee(lines())
    reader, done = _reader(parsed, "\t"), 0
    try:
        for cells in reader:
            rest = "\n".join(itertools.islice(original, reader.line_num - done))
            done = reader.line_num
            for cell in cells:
                is_quoted = rest.startswith('"')
                rest = rest[len(cell) + 1 + is_quoted * (2 + cell.count('"')) :]
                if '"' in cell and not is_quoted:
                    return False
                if cell and not (cell.isdigit() and not is_quoted):
                    seen.add((is_quoted, _reason_to_quote(cell)))
    except csv.Error:
        return False
    quoted, bare = (
        {reason for is_quoted, reason in seen if is_quoted == side} for side in (True, False)
    )
    return bool(quoted) and "swallowed" not in quoted and ("mark" in quoted or not quoted & bare)


def _reason_to_quote(cell: str) -> str:
    if "\t" in cell:
        return "swallowed"  # one mark opens a sentence, and another ends a later one
    return (
        "mark"
        if re.search('["\n]', cell)
        else "comma"
        if "," in cell
        else "semicolon"
        if ";" in cell
        else "none"
    )
