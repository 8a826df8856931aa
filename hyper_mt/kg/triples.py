"""Reading a file of triples, however its three fields are separated."""

import csv
from collections.abc import Callable, Iterable

from hyper_mt.data.text import squeeze
from hyper_mt.errors import UserError

Triple = tuple[str, str, str]

_COLUMN_NAMES = (
    {"head", "subject", "source", "head_entity", "entity1"},
    {"relation", "predicate", "relationship", "property", "rel"},
    {"tail", "object", "target", "tail_entity", "entity2"},
)


def _delimited(delimiter: str) -> Callable[[str], list[str]]:
    def split(line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            # A quotation mark that encloses no field: with tabs, it is part of a name.
            return line.split("\t") if delimiter == "\t" else []

    return split


_SPLITTERS = {
    "tabs": _delimited("\t"),
    "commas": _delimited(","),
    "semicolons": _delimited(";"),
    "spaces": str.split,
}


def parse_triples(lines: Iterable[str], name: str) -> list[Triple]:
    """The distinct triples in order, without blank lines or a header row."""
    numbered = [
        (number, line.strip()) for number, line in enumerate(lines, 1) if line.strip(" \t,;")
    ]
    rows = _split(numbered, name) if numbered else []
    order = [0, 1, 2]
    if rows:
        header = [
            i for names in _COLUMN_NAMES for i, cell in enumerate(rows[0]) if cell.lower() in names
        ]
        if len(header) == 3 and all(
            rows[0][i].lower() in _COLUMN_NAMES[n] for n, i in enumerate(header)
        ):
            order, rows = header, [row for row in rows if row != rows[0]]
    head, relation, tail = order
    return list(dict.fromkeys((row[head], row[relation], row[tail]) for row in rows))


def _split(numbered: list[tuple[int, str]], name: str) -> list[list[str]]:
    """Every line in three fields, by the one separator that fits the whole file."""
    readings: dict[str, list[list[str]]] = {}
    for separator in ["tabs"] if "\t" in numbered[0][1] else _SPLITTERS:
        readings[separator] = rows = []
        for _, line in numbered:
            cells = [squeeze(cell) for cell in _SPLITTERS[separator](line)]
            while len(cells) > 3 and not cells[-1]:
                cells.pop()
            # "a, b, c" is not three names that end in commas.
            if (
                len(cells) != 3
                or not all(cells)
                or (separator == "spaces" and cells[0][-1] == cells[1][-1] in ",;")
            ):
                break
            rows.append(cells)
    best, *others = sorted(readings, key=lambda separator: -len(readings[separator]))
    rows = readings[best]
    if len(rows) < len(numbered):
        separators = best if rows else "tabs, commas or spaces"
        raise UserError(
            f"{name}, line {numbered[len(rows)][0]}: not three fields; write head, relation and "
            f"tail separated by {separators}"
        )
    if others and len(readings[others[0]]) == len(rows):
        raise UserError(
            f"{name}, line {numbered[0][0]}: ambiguous, since {best} and {others[0]} both give "
            "three fields; separate them by tabs"
        )
    return rows
