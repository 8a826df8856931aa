"""Dot-product attention over packed sentences, forward and backward.

Queries, keys and values are (rows, heads, head_dim). Weights are held as (keys, queries),
so that the softmax runs down the rows with one query in each vector lane.
"""

from typing import Any

import numba
import numpy as np

from hyper_mt.kernels.matrix import multiply_narrow, multiply_transposed
from hyper_mt.kernels.simd import LANES, Array, exp, full, kernel, load, maximum, store


def launch(function: Any, threads: int, *args: Any) -> None:
    """Call `forward` or `backward` on as many threads as torch uses."""
    threads = min(threads, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    query, key_starts, query_starts = args[0], args[4], args[3]
    rows = max(np.diff(key_starts).max(), query.shape[2])
    columns = -(-np.diff(query_starts).max() // LANES) * LANES
    function(*args, np.zeros((threads, 3, rows, columns), np.float32))


@kernel
def _weigh(query: Array, key: Array, weights: Array, causal: bool, scratch: Array) -> None:
    """weights = softmax(q·k), for one head of one sentence."""
    multiply_transposed(key, query, weights, scratch)
    if causal:
        for j in range(len(key)):
            for i in range(j):
                weights[j, i] = -np.inf
    for i in range(0, len(query), LANES):
        peak, total = full(-np.inf, LANES), full(0.0, LANES)
        for j in range(len(key)):
            peak = maximum(peak, load(weights, j, i, LANES))
        for j in range(len(key)):
            odds = exp(load(weights, j, i, LANES) - peak)
            total += odds
            store(weights, j, i, odds)
        inverse = full(1.0, LANES) / total
        for j in range(len(key)):
            store(weights, j, i, load(weights, j, i, LANES) * inverse)


@kernel
def attend(query: Array, key: Array, value: Array, out: Array, causal: bool, scratch: Array) -> None:
    """One sentence. `scratch` is (3, max(keys, head_dim), queries rounded up to whole vectors)."""
    weights = scratch[0, : len(key), : len(query)]
    for head in range(query.shape[1]):
        _weigh(query[:, head], key[:, head], weights, causal, scratch[2])
        multiply_narrow(weights.T, value[:, head], out[:, head])


@kernel
def _attend_backward(
    query: Array,
    key: Array,
    value: Array,
    d_out: Array,
    d_query: Array,
    d_key: Array,
    d_value: Array,
    causal: bool,
    scratch: Array,
) -> None:
    d_scores = scratch[1, : len(key), : len(query)]
    weights = scratch[0, : len(key), : len(query)]
    for head in range(query.shape[1]):
        _weigh(query[:, head], key[:, head], weights, causal, scratch[2])
        multiply_narrow(weights, d_out[:, head], d_value[:, head])
        multiply_transposed(value[:, head], d_out[:, head], d_scores, scratch[2])
        for i in range(0, len(query), LANES):
            # Through the softmax: w·(g − Σ w·g).
            mean = full(0.0, LANES)
            for j in range(len(key)):
                mean += load(weights, j, i, LANES) * load(d_scores, j, i, LANES)
            for j in range(len(key)):
                store(d_scores, j, i, load(weights, j, i, LANES) * (load(d_scores, j, i, LANES) - mean))
        multiply_narrow(d_scores.T, key[:, head], d_query[:, head])
        multiply_narrow(d_scores, query[:, head], d_key[:, head])


@numba.njit(cache=True, parallel=True)
def forward(
    query: Array, key: Array, value: Array, query_starts: Array, key_starts: Array, out: Array, causal: bool, scratch: Array
) -> None:
    for n in numba.prange(len(query_starts) - 1):
        q, k = slice(query_starts[n], query_starts[n + 1]), slice(key_starts[n], key_starts[n + 1])
        attend(query[q], key[k], value[k], out[q], causal, scratch[numba.get_thread_id()])


@numba.njit(cache=True, parallel=True)
def backward(
    query: Array,
    key: Array,
    value: Array,
    query_starts: Array,
    key_starts: Array,
    d_out: Array,
    d_query: Array,
    d_key: Array,
    d_value: Array,
    causal: bool,
    scratch: Array,
) -> None:
    for n in numba.prange(len(query_starts) - 1):
        q, k = slice(query_starts[n], query_starts[n + 1]), slice(key_starts[n], key_starts[n + 1])
        own = scratch[numba.get_thread_id()]
        _attend_backward(query[q], key[k], value[k], d_out[q], d_query[q], d_key[k], d_value[k], causal, own)
