"""Arithmetic on single rows that are Lorentz points or tangent vectors."""

import numpy as np

from hyper_mt.ops.cpu.simd import LANES, Array, inline, load, store, total, with_first

# A bare 1.0 would make Numba compute in float64.
ONE, ZERO = np.float32(1), np.float32(0)


@inline
def space_dot(a: Array, b: Array, row: int) -> float:
    """The dot product of a[row] and b[row] without their first, time, coordinates."""
    sums = with_first(load(a, row, 0, LANES) * load(b, row, 0, LANES), 0.0)
    for column in range(LANES, a.shape[1], LANES):
        sums += load(a, row, column, LANES) * load(b, row, column, LANES)
    return total(sums)


@inline
def set_point(
    out: Array, row: int, time: float, a: Array, times_a: float, b: Array, times_b: float
) -> None:
    """out[row] = (time, the space part of times_a·a[row] + times_b·b[row])."""
    for column in range(0, out.shape[1], LANES):
        part = load(a, row, column, LANES) * times_a + load(b, row, column, LANES) * times_b
        store(out, row, column, part if column else with_first(part, time))


@inline
def inner(a: Array, b: Array, row: int) -> float:
    """⟨a[row], b[row]⟩."""
    return space_dot(a, b, row) - a[row, 0] * b[row, 0]
