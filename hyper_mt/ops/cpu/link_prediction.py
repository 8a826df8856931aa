"""The link predictor's inner loops, which read points and matrices in place of gathering copies."""

import numpy as np

from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.simd import LANES, Array, full, inline, load, prefetch, store, total


@compiled
def skip_answers(draws: Array, spans: Array, answers: Array, entities: int, out: Array) -> None:
    """Turn uniform draws from [0, 1) into entities, uniformly among those that are no answer.

    Row i's answers are answers[spans[i, 0] : spans[i, 1]], sorted. If every entity is one,
    none is skipped.
    """
    below = np.empty(draws.shape[1], np.uint32)
    for i in range(len(draws)):
        known, nth = answers[spans[i, 0] : spans[i, 1]], out[i]
        count = len(known) if len(known) < entities else 0
        for j in range(len(nth)):
            nth[j], below[j] = np.int64(draws[i, j] * (entities - count)), 0
        # The nth other entity is n plus the number of answers below it. The row's bisections go
        # in step and have no branches, which would be mispredicted.
        while count:
            half = count // 2
            for j in range(len(nth)):
                middle = below[j] + np.uint32(half)
                below[j] += (known[middle] - np.int64(middle) <= nth[j]) * (count - half)
            count = half
        for j in range(len(nth)):
            nth[j] += below[j]


@inline
def _prefetch_rows(table: Array, candidates: Array, i: int, j: int, k: int) -> None:
    """For the next query. Its candidates lie anywhere, which no processor can foresee."""
    prefetch(table, candidates[min(i + 1, len(candidates) - 1), j], k)


@compiled
def score_candidates(
    queries: Array, table: Array, bias: Array, candidates: Array, out: Array
) -> None:
    """out[i, j] = queries[i]·table[c] + bias[c], where c = candidates[i, j]."""
    for i in range(len(queries)):
        for j in range(candidates.shape[1]):
            c, sums = candidates[i, j], full(0.0, LANES)
            for k in range(0, table.shape[1], LANES):
                _prefetch_rows(table, candidates, i, j, k)
                sums += load(queries, i, k, LANES) * load(table, c, k, LANES)
            out[i, j] = total(sums) + bias[c]


@compiled
def score_candidates_backward(
    queries: Array,
    table: Array,
    candidates: Array,
    d_out: Array,
    d_queries: Array,
    d_table: Array,
    d_bias: Array,
) -> None:
    """Fills d_queries, and adds to d_table and d_bias."""
    for i in range(len(queries)):
        for k in range(0, table.shape[1], LANES):
            query, sums = load(queries, i, k, LANES), full(0.0, LANES)
            for j in range(candidates.shape[1]):
                c = candidates[i, j]
                _prefetch_rows(table, candidates, i, j, k)
                _prefetch_rows(d_table, candidates, i, j, k)
                sums += load(table, c, k, LANES) * d_out[i, j]
                store(d_table, c, k, load(d_table, c, k, LANES) + query * d_out[i, j])
            store(d_queries, i, k, sums)
        for j in range(candidates.shape[1]):
            d_bias[candidates[i, j]] += d_out[i, j]


@compiled
def apply_matrices(matrices: Array, which: Array, order: Array, x: Array, out: Array) -> None:
    """out[i] = matrices[which[i]]·x[i]. In `order`, the rows of one matrix follow each other."""
    for i in order:
        matrix = matrices[which[i]]
        for j in range(len(matrix)):
            sums = full(0.0, LANES)
            for k in range(0, x.shape[1], LANES):
                sums += load(matrix, j, k, LANES) * load(x, i, k, LANES)
            out[i, j] = total(sums)


@compiled
def apply_matrices_backward(
    matrices: Array,
    which: Array,
    order: Array,
    x: Array,
    d_out: Array,
    d_matrices: Array,
    d_x: Array,
) -> None:
    """Fills d_x, and adds to d_matrices."""
    for i in order:
        matrix, d_matrix = matrices[which[i]], d_matrices[which[i]]
        for k in range(0, x.shape[1], LANES):
            point, sums = load(x, i, k, LANES), full(0.0, LANES)
            for j in range(len(matrix)):
                sums += load(matrix, j, k, LANES) * d_out[i, j]
                store(d_matrix, j, k, load(d_matrix, j, k, LANES) + point * d_out[i, j])
            store(d_x, i, k, sums)
