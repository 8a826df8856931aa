"""`ops.curvature.recurve` on (points, head_dim).

`forms` has a row for each point of a token: what multiplies x̄, and 1 if it is a key.
"""

import math
from typing import Any

import numpy as np

from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.rows import ONE, ZERO, set_point, space_dot
from hyper_mt.ops.cpu.simd import Array, kernel
from hyper_mt.ops.cpu.threads import in_parallel, share
from hyper_mt.ops.curvature import value_scale


def forms_of(c: float, roles: str, heads: int) -> Array:
    forms = [(value_scale(c) if role == "v" else 1, role == "k") for role in roles]
    return np.array(forms, np.float32).repeat(heads, 0)


@kernel
def recurve(x: Array, c: float, forms: Array, d_out: Array, out: Array) -> None:
    """Fill `out` with the result or, unless `d_out` is empty, with the gradient of x."""
    for first in range(0, len(x), len(forms)):
        for point in range(len(forms)):
            i, factor, is_key = first + point, forms[point, 0], forms[point, 1] > 0
            square = space_dot(x, x, i)
            cosh = math.sqrt(ONE + c * square)
            if len(d_out):
                set_point(
                    out, i, ZERO, d_out, factor, x, d_out[i, 0] * (ONE if is_key else c) / cosh
                )
            else:
                set_point(
                    out, i, ONE + square / (ONE + cosh) if is_key else cosh, x, factor, x, ZERO
                )


@kernel
def _part(
    part: int, parts: int, c: float, forms: Array, x: Array, d_out: Array, out: Array
) -> None:
    start, stop = share(len(x) // len(forms), part, parts)
    own = slice(start * len(forms), stop * len(forms))
    recurve(x[own], c, forms, d_out[own], out[own])


@compiled
def recurve_all(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_part, division, args)
