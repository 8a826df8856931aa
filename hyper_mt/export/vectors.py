"""Points in word2vec's text format: their number and dimension, then a name and a point a line."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from hyper_mt.data.compression import writing
from hyper_mt.errors import UserError
from hyper_mt.geometry.points import Points


def write_vectors(path: Path, names: Sequence[str], points: Points, space: str) -> None:
    if space not in ("hyperboloid", "poincare"):
        raise UserError(f"the space must be hyperboloid or poincare, not {space!r}")
    if space == "poincare" and not points.c:
        raise UserError(
            "this run's points are flat, so they have no Poincaré ball: leave out --space"
        )
    if path.is_file() or path.is_dir():
        raise UserError(f"{path} already exists: remove it, or choose another --out")
    rows = points.in_ball() if space == "poincare" else points.on_hyperboloid()
    with writing(path) as file:
        file.write(f"{len(rows)} {rows.shape[1]}\n".encode())
        numbers = " %.9g" * rows.shape[1]
        for name, row in zip(_without_spaces(names), rows.numpy(), strict=True):
            file.write(f"{name}{numbers % tuple(row)}\n".encode())


def _without_spaces(names: Sequence[str]) -> list[str]:
    """A space ends a name in this format. It becomes _, or %20 if two names would then be one."""
    joined = [re.sub(r"\s", "_", name) for name in names]
    if len(set(joined)) == len(set(names)):
        return joined
    return [re.sub(r"[\s%]", lambda found: quote(found[0]), name) for name in names]
