"""What the report's tables hold. A table's first row is its heading."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MISSING = "–"


@dataclass(frozen=True)
class Spread:
    """A figure of each seed, shown as the mean and standard deviation."""

    values: Sequence[float]
    digits: int

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __str__(self) -> str:
        known = (x for x in (self.mean, self.deviation) if x is not None)
        return " ± ".join(f"{x:.{self.digits}f}" for x in known) or MISSING


Cell = str | int | float | Spread
Table = list[list[Cell]]


def as_text(cell: Cell) -> str:
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.1f}"
    return str(cell)


def group_name(names: list[str]) -> str:
    stems = {re.sub(r"\d+(?=\D*$)", "*", name) for name in names}  # less the last number
    return stems.pop() if len(stems) == 1 < len(names) else ", ".join(names)


def differences(groups: Sequence[tuple[str, Mapping[str, Any]]]) -> Table:
    """The settings on which the named groups disagree."""
    names = dict.fromkeys(name for _, own in groups for name in own)
    rows: Table = [[name, *(str(own.get(name, MISSING)) for _, own in groups)] for name in names]
    return [
        ["Setting", *(name for name, _ in groups)],
        *(row for row in rows if len(set(row[1:])) > 1),
    ]
