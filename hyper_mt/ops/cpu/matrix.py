"""Small matrices that sit in cache, where a BLAS call would cost more than the arithmetic.

Rows are contiguous, except in the first factor of a product.
"""

import functools
from collections.abc import Callable

import numpy as np

from hyper_mt.ops.cpu.blocks import Step, add_paired_products, add_products, block_product
from hyper_mt.ops.cpu.lanes import (
    HAS_AVX512,
    HAS_BF16,
    paired,
    transpose_block,
)
from hyper_mt.ops.cpu.simd import (
    LANES,
    WIDE,
    Array,
    allocating,
    exp,
    full,
    inline,
    kernel,
    load,
    maximum,
    prefetch,
    store,
)

Product = Callable[[Array, Array, Array, bool], None]
SHORT = 4


@allocating
def scratch(rows: int, columns: int) -> Array:
    """Rows start on cache lines an odd number apart, so that a column spreads over the cache."""
    stride = ((columns + LANES - 1) // LANES | 1) * LANES
    memory = np.empty(rows * stride + LANES, np.float32)
    start = -np.int64(memory.ctypes.data) // 4 % LANES
    return memory[start : start + rows * stride].reshape((rows, stride))[:, :columns]


@functools.partial(inline, signature="void(float32[:, :])")
def fetch_next(rows: Array) -> None:
    """Start as many rows again, the next tile's or sentence's, on their way from memory."""
    for column in range(0, rows.shape[1], LANES):
        for i in range(len(rows), 2 * len(rows)):
            prefetch(rows, i, column)


def _product(lanes: int, tallest: int, step: Step = add_products) -> Product:
    tall_block, short_block = (block_product(rows, lanes, step) for rows in (tallest, SHORT))

    def multiply(a: Array, b: Array, out: Array, add: bool) -> None:
        """out = a·b, or out += a·b."""
        # Tall blocks are faster, as long as they leave whole short ones.
        pairs = (len(a) + 1) // 2
        tall_rows = tallest * max(pairs // 3 - (pairs % 3 == 1), 0) if tallest > SHORT else 0
        for column in range(0, b.shape[1], lanes):
            for row in range(0, tall_rows, tallest):
                tall_block(a, b, out, add, row, column)
            for row in range(tall_rows, len(a), SHORT):
                for j in range(0, WIDE if lanes == WIDE and len(a) == WIDE else 0, LANES):
                    for i in range(SHORT):  # where the next tile's product will go
                        prefetch(out, len(a) + row + i, column + j)
                short_block(a, b, out, add, row, column)

    return multiply


_MATRICES = "void(float32[:, :], float32[:, :], float32[:, :], boolean)"
multiply_narrow = kernel(_product(LANES, 6), _MATRICES)
# Four wide rows of sums fit no other processor's registers, and would spill to memory.
multiply = kernel(_product(WIDE, 4), _MATRICES) if HAS_AVX512 else multiply_narrow
_multiply_pairs = kernel(_product(WIDE, 4, add_paired_products))


@kernel
def _pair_rows(matrix: Array, out: Array) -> None:
    """Each row of the upper half with one of the lower half."""
    half = (len(matrix) + 1) // 2
    for i in range(half):
        lower = load(matrix, half + i, 0, WIDE) if half + i < len(matrix) else full(0.0, WIDE)
        store(out, i, 0, paired(load(matrix, i, 0, WIDE), lower))


@kernel
def _pair_columns(matrix: Array, out: Array) -> None:
    half = (matrix.shape[1] + 1) // 2
    for i in range(len(matrix)):
        for j in range(0, half, LANES):
            store(out, i, j, paired(load(matrix, i, j, LANES), load(matrix, i, half + j, LANES)))


@kernel
def _multiply_in_bf16(a: Array, b: Array, out: Array, add: bool, room: Array) -> None:
    """The factors are rounded block by block, and summed in float32."""
    for i in range(0, len(a), WIDE):
        for k in range(0, len(b), 2 * WIDE):
            block = a[i : i + WIDE, k : k + 2 * WIDE]
            rows, pairs = len(block), (block.shape[1] + 1) // 2
            if a.strides[1] == a.itemsize:
                _pair_columns(block, room)
                left = room[:rows, :pairs]
            else:
                _pair_rows(block.T, room)
                left = room[:pairs, :rows].T
            for j in range(0, b.shape[1], WIDE):
                _pair_rows(b[k : k + 2 * WIDE, j : j + WIDE], room[WIDE:])
                right = room[WIDE : WIDE + pairs]
                _multiply_pairs(left, right, out[i : i + WIDE, j : j + WIDE], add or k > 0)


@allocating
def room_for(bf16: bool) -> Array:
    """`product`'s last argument."""
    return scratch(np.int64(2 * WIDE * bf16), np.int64(WIDE))


@functools.partial(kernel, signature=_MATRICES.replace(")", ", float32[:, :])"))
def product(a: Array, b: Array, out: Array, add: bool, room: Array) -> None:
    """`multiply`, in the precision that `room` was made for."""
    if HAS_BF16:  # noqa: SIM102 (Numba must see this alone to leave out what it cannot compile)
        if len(room):
            _multiply_in_bf16(a, b, out, add, room)
            return
    multiply(a, b, out, add)


@functools.partial(kernel, signature="void(float32[:, :], float32[:, :], float32)")
def transpose(matrix: Array, out: Array, factor: float) -> None:
    """out = factor·matrixᵀ."""
    for i in range(0, matrix.shape[0], LANES):
        for j in range(0, matrix.shape[1], LANES):
            transpose_block(matrix, i, j, out, factor)


@kernel
def softmax(scores: Array) -> None:
    """Down each column, in place."""
    for column in range(0, scores.shape[1], LANES):
        peak, sums = full(-np.inf, LANES), full(0.0, LANES)
        for row in range(len(scores)):
            peak = maximum(peak, load(scores, row, column, LANES))
        for row in range(len(scores)):
            odds = exp(load(scores, row, column, LANES) - peak)
            sums += odds
            store(scores, row, column, odds)
        inverse = full(1.0, LANES) / sums
        for row in range(len(scores)):
            store(scores, row, column, load(scores, row, column, LANES) * inverse)
