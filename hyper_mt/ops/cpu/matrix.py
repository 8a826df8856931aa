"""Small matrices that sit in cache, where a BLAS call would cost more than the arithmetic.

Rows are contiguous, except in the first factor of a product.
"""

from collections.abc import Callable

import numpy as np

from hyper_mt.ops.cpu.simd import (
    LANES,
    WIDE,
    Array,
    exp,
    full,
    kernel,
    load,
    maximum,
    store,
)


def _product(lanes: int) -> Callable[[Array, Array, Array, bool], None]:
    def multiply(a: Array, b: Array, out: Array, add: bool) -> None:
        """out = a·b, or out += a·b."""
        last = len(a) - 1
        for column in range(0, b.shape[1], lanes):
            for i0 in range(0, len(a), 4):
                # Four rows at a time share each load from b. A short block repeats its last row.
                i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
                sum0 = sum1 = sum2 = sum3 = full(0.0, lanes)
                for k in range(len(b)):
                    row = load(b, k, column, lanes)
                    sum0 += row * a[i0, k]
                    sum1 += row * a[i1, k]
                    sum2 += row * a[i2, k]
                    sum3 += row * a[i3, k]
                if add:
                    sum0 += load(out, i0, column, lanes)
                    sum1 += load(out, i1, column, lanes)
                    sum2 += load(out, i2, column, lanes)
                    sum3 += load(out, i3, column, lanes)
                store(out, i0, column, sum0)
                store(out, i1, column, sum1)
                store(out, i2, column, sum2)
                store(out, i3, column, sum3)

    return multiply


_MATRICES = "void(float32[:, :], float32[:, :], float32[:, :], boolean)"
multiply_narrow = kernel(_product(LANES), _MATRICES)
multiply = kernel(_product(WIDE), _MATRICES)


@kernel
def transpose(matrix: Array, out: Array, factor: float) -> None:
    """out = factor·matrixᵀ."""
    for j in range(matrix.shape[1]):
        for i in range(matrix.shape[0]):
            out[j, i] = factor * matrix[i, j]


def _softmax(lanes: int) -> Callable[[Array, Array], None]:
    def softmax(scores: Array, statistics: Array) -> None:
        """Softmax down each column, in place. logsumexp is statistics[0] + log(statistics[1])."""
        for column in range(0, scores.shape[1], lanes):
            peak, sums = full(-np.inf, lanes), full(0.0, lanes)
            for row in range(len(scores)):
                peak = maximum(peak, load(scores, row, column, lanes))
            for row in range(len(scores)):
                odds = exp(load(scores, row, column, lanes) - peak)
                sums += odds
                store(scores, row, column, odds)
            inverse = full(1.0, lanes) / sums
            for row in range(len(scores)):
                store(scores, row, column, load(scores, row, column, lanes) * inverse)
            store(statistics, 0, column, peak)
            store(statistics, 1, column, sums)

    return softmax


softmax_narrow = kernel(_softmax(LANES))
softmax = kernel(_softmax(WIDE))
