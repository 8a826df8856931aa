"""Reading files of triples, however their fields are separated and ordered."""

import csv
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from hyper_mt.data.text import squeeze
from hyper_mt.errors import UserError

Triple = tuple[str, str, str]
Numbered = list[tuple[int, str]]

_SEPARATORS = {"tabs": "\t", "commas": ",", "semicolons": ";", "spaces": " "}
# What a header calls the head, the relation and the tail, without case, spaces and underscores.
_COLUMN_NAMES = [
    set(names.split())
    for names in (
        "head h subject subj s source src from start headentity entity1 e1 node1 :startid",
        "relation rel r predicate pred p relationship property type label edge edgetype "
        "relationtype :type",
        "tail t object obj o target tgt dst to end tailentity entity2 e2 node2 :endid",
    )
]


class _Table(NamedTuple):
    rows: list[tuple[int, list[str]]]
    columns: list[int] | None  # of head, relation and tail, if a header names them


def parse_triples(files: Mapping[str, Iterable[str]]) -> list[list[Triple]]:
    """Each file's distinct triples, in order."""
    return [list(dict.fromkeys(triple for _, triple in rows)) for rows in _parse(files)]


def parse_queries(
    lines: Iterable[str], name: str, entities: Collection[str]
) -> list[tuple[str | None, str, str | None]]:
    """Triples with ? at one end, which becomes None."""
    # The graph's own file may have had quotation marks as part of its names.
    (rows,) = _parse({name: lines}, keeps_quotes=any(e[0] == e[-1] == '"' for e in entities))
    for number, (head, _, tail) in rows:
        if (head == "?") == (tail == "?"):
            raise UserError(f"{name}, line {number}: write ? for either the head or the tail")
    return [(None, r, t) if h == "?" else (h, r, None) for _, (h, r, t) in rows]


def _parse(
    files: Mapping[str, Iterable[str]], keeps_quotes: bool = False
) -> list[list[tuple[int, Triple]]]:
    """The files are one graph: they share their quoting, and one's header serves the others."""
    texts = {
        name: [(n, line.strip(" ")) for n, line in enumerate(lines, 1) if line.strip(" \t,;")]
        for name, lines in files.items()
    }
    # Between tabs, a quotation mark that encloses no field shows that they all belong to names.
    quoted = (line for lines in texts.values() for _, line in lines if "\t" in line and '"' in line)
    keeps_quotes = keeps_quotes or not all(_cells(line, "\t", False) for line in quoted)
    tables = [_table(lines, name, keeps_quotes) for name, lines in texts.items()]
    usual = next((t.columns for t in tables if t.columns and max(t.columns) < 3), [0, 1, 2])
    return [
        [(number, (row[head], row[relation], row[tail])) for number, row in table.rows]
        for table in tables
        for head, relation, tail in [table.columns or usual]
    ]


def _table(lines: Numbered, name: str, keeps_quotes: bool) -> _Table:
    """By the one separator that fits the whole file."""
    if not lines:
        return _Table([], None)
    names = ["tabs"] if "\t" in lines[0][1] else _SEPARATORS
    readings = {kind: _read(lines, _SEPARATORS[kind], keeps_quotes, name) for kind in names}
    best, *others = sorted(readings, key=lambda kind: -len(readings[kind].rows))
    rows, columns = readings[best]
    if len(rows) < len(lines):
        raise UserError(
            f"{name}, line {lines[len(rows)][0]}: not three fields; write head, relation and tail "
            f"separated by {best if rows else 'tabs, commas or spaces'}, or name them in a header"
        )
    if others and len(readings[others[0]].rows) == len(rows):
        raise UserError(
            f"{name}, line {lines[0][0]}: ambiguous, since {best} and {others[0]} both give "
            "three fields; separate them by tabs"
        )
    # Files that were joined repeat their header.
    return _Table([row for row in rows if not columns or row[1] != rows[0][1]], columns)


def _read(lines: Numbered, separator: str, keeps_quotes: bool, name: str) -> _Table:
    """As far as the lines fit."""
    header = _cells(lines[0][1], separator, keeps_quotes)
    columns, rows = _columns(header, name), []
    needed, width = columns or [0, 1, 2], len(header) if columns else 3
    for number, line in lines:
        cells = _cells(line if columns else line.lstrip(), separator, keeps_quotes)
        # "a, b, c" is not three names that end in commas.
        is_list = separator == " " and len(cells) > 1 and cells[0][-1] == cells[1][-1] in ",;"
        if is_list or not (max(needed) < len(cells) <= width and all(cells[n] for n in needed)):
            break
        rows.append((number, cells))
    return _Table(rows, columns)


def _cells(line: str, separator: str, keeps_quotes: bool) -> list[str]:
    """None at all, if a quotation mark is out of place."""
    if separator == " ":
        cells = line.split()
    elif '"' not in line or (separator == "\t" and keeps_quotes):
        cells = line.split(separator)
    else:
        try:
            cells = next(
                csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            return []
    cells = list(map(squeeze, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _columns(cells: list[str], name: str) -> list[int] | None:
    plain = ["".join(filter(lambda c: c not in " _-#?", cell.lower())) for cell in cells]
    heads, relations, tails = (
        [n for n, cell in enumerate(plain) if cell in names] for names in _COLUMN_NAMES
    )
    if len(cells) == 3 and heads and tails and min(len(plain[n]) for n in heads + tails) > 1:
        relations = relations or list({0, 1, 2} - {*heads, *tails})
    if not (heads and relations and tails):
        return None
    for found in heads, relations, tails:
        if found[1:]:
            both = " and ".join(cells[n] for n in found)
            raise UserError(
                f"the header of {name} has {both}, which mean the same: rename or remove one"
            )
    return [heads[0], relations[0], tails[0]]
