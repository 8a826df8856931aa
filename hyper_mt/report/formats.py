"""A table as text: Markdown, CSV, JSON or LaTeX."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from hyper_mt.report.cells import Spread, Table, as_text

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "–": "--",
    # At the start of a row, these would be options of the line break before it.
    "[": "{[}",
    "*": "{*}",
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
}


def as_markdown(table: Table) -> str:
    heading, *rows = (
        [re.sub(r"[\\|*`<\[]", r"\\\g<0>", as_text(cell)) for cell in row] for row in table
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))


def as_latex(table: Table) -> str:
    """A tabular that needs no package."""
    escapes = str.maketrans(_LATEX)
    heading, *rows = (
        " & ".join(as_text(c).translate(escapes) for c in row) + r" \\" for row in table
    )
    columns = "l" + "r" * (len(table[0]) - 1)
    lines = rf"\begin{{tabular}}{{{columns}}}", r"\hline", heading, r"\hline", *rows, r"\hline"
    return "\n".join([*lines, r"\end{tabular}"])


def as_json(table: Table) -> str:
    return json.dumps(list(_records(table)), indent=2, ensure_ascii=False)


def as_csv(table: Table) -> str:
    records, text = list(_records(table)), io.StringIO()
    writer = csv.DictWriter(text, records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in records)
    return text.getvalue().removesuffix("\n")


def _records(table: Table) -> Iterator[dict[str, Any]]:
    """With numbers as numbers, and a deviation in a field of its own."""
    for row in table[1:]:
        record: dict[str, Any] = {}
        for heading, cell in zip(table[0], row, strict=True):
            name = as_text(heading).lower()
            if isinstance(cell, Spread):
                record |= {name: cell.mean, f"{name}_std": cell.deviation}
            else:
                record[name] = cell
        yield record


def _inert(value: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


FORMATS = {"markdown": as_markdown, "csv": as_csv, "json": as_json, "latex": as_latex}
