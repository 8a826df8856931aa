"""Lorentz attention over packed sentences, forward and backward.

Queries are (rows, heads, head_dim), keys and values together (rows, 2, heads, head_dim).
Weights are held as (keys, queries), so that the softmax runs down the rows with one query in each
vector lane. The scales are a stack: the rows fall evenly to its entries.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.core.types import boolean, float32, int64
from numba.extending import register_jitable, typeof_impl

from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.matrix import fetch_next, multiply_narrow, softmax, transpose
from hyper_mt.ops.cpu.rows import ONE, ZERO, inner, set_point, space_dot
from hyper_mt.ops.cpu.simd import (
    LANES,
    Array,
    full,
    inline,
    kernel,
    load,
    shaped,
    store,
    total,
    with_first,
)
from hyper_mt.ops.cpu.threads import in_parallel, share

# Row n is −∞ in its first n lanes: the queries for which a key comes later.
_LATER = np.where(np.tri(LANES + 1, LANES, -1), -np.inf, 0).astype(np.float32)

# With one signature for training and for the search, it is compiled once.
_ATTEND = """void(float32[:, :, :], float32[:, :, :, :], float32, boolean, float32[:, :, ::1],
    float32[:, ::1], float32[:, :, ::1])"""


@register_jitable
def scratch_shape(queries: int, keys: int, head_dim: int) -> tuple[int, int, int]:
    """Room for the weights, their gradient, and one head's queries transposed."""
    return 3, max(keys, head_dim), -(-queries // LANES) * LANES


@inline
def _weigh(query: Array, key: Array, scale: float, causal: bool, scratch: Array) -> None:
    """scratch[0] = softmax(scale·⟨q,k⟩), for one head of one sentence.

    The last query is repeated to fill its vector, as whole vectors are faster.
    """
    width = -(-len(query) // LANES) * LANES
    weights, columns = scratch[0, : len(key), :width], scratch[2, : query.shape[1], :width]
    fetch_next(query)
    transpose(query, columns, scale)
    for i in range(0, width, LANES):
        store(columns, 0, i, load(columns, 0, i, LANES) * -1.0)
    fetch_next(key)
    multiply_narrow(key, columns, weights, False)
    for i in range(0, width if causal else 0, LANES):
        for j in range(i + 1, len(key)):
            store(
                weights,
                j,
                i,
                load(weights, j, i, LANES) + load(_LATER, min(j - i, LANES), 0, LANES),
            )
    softmax(weights)


@inline
def _to_centroid(mean: Array, i: int) -> Any:
    factor = ONE / math.sqrt(max(-inner(mean, mean, i), ONE))
    set_point(mean, i, factor * mean[i, 0], mean, factor, mean, ZERO)
    return factor


@functools.partial(kernel, signature=_ATTEND)
def attend(
    query: Array,
    key_value: Array,
    scale: float,
    causal: bool,
    out: Array,
    inverse_norms: Array,
    scratch: Array,
) -> None:
    """One sentence: centroids of the values in `out`, and the factors that made them of means."""
    for head in range(query.shape[1]):
        key, value, mean = key_value[:, 0, head], key_value[:, 1, head], out[:, head]
        _weigh(query[:, head], key, scale, causal, scratch)
        fetch_next(value)
        multiply_narrow(scratch[0, : len(key), : len(query)].T, value, mean, False)
        fetch_next(mean)
        for i in range(len(mean)):
            inverse_norms[i, head] = _to_centroid(mean, i)


@kernel
def attend_few(
    query: Array, key_value: Array, chosen: Array, scale: float, out: Array, spare: Array
) -> None:
    """Each query to its own row of `chosen`: rows of key_value, (rows, 2·heads·head_dim).

    A step of decoding has too few queries to fill a vector, so their heads lie side by side.
    """
    (queries, heads, width), keys = query.shape, chosen.shape[1]
    points = queries * heads
    # Whole vectors are faster, whatever their spare lanes hold.
    weights = shaped(spare, 0, (keys, -(-points // LANES) * LANES))
    flat_query, means = shaped(query, 0, (points, width)), shaped(out, 0, (points, width))
    for i in range(queries):
        for head in range(heads):
            key, point = key_value[:, head * width : (head + 1) * width], i * heads + head
            first = with_first(load(flat_query, point, 0, LANES), -flat_query[point, 0])
            for j in range(keys):
                sums = first * load(key, chosen[i, j], 0, LANES)
                for k in range(LANES, width, LANES):
                    sums += load(flat_query, point, k, LANES) * load(key, chosen[i, j], k, LANES)
                weights[j, point] = scale * total(sums)
    softmax(weights)
    for i in range(queries):
        for head in range(heads):
            value = key_value[:, (heads + head) * width : (heads + head + 1) * width]
            for k in range(0, width, LANES):
                sums = full(0.0, LANES)
                for j in range(keys):
                    sums += load(value, chosen[i, j], k, LANES) * weights[j, i * heads + head]
                store(means, i * heads + head, k, sums)
    for point in range(points):
        _to_centroid(means, point)


@compiled
def attend_step(query: Array, key_value: Array, visible: Array, scale: float, out: Array) -> None:
    """A padded batch with one query a sentence. `visible` is (sentences, keys)."""
    (sentences, length), heads = visible.shape, query.shape[1]
    chosen, spare = np.empty((1, length), np.int64), np.empty(length * (heads + LANES), np.float32)
    for n in range(sentences):
        count = 0
        for j in range(length):
            chosen[0, count], count = n * length + j, count + visible[n, j]
        attend_few(query[n : n + 1], key_value, chosen[:, :count], scale, out[n : n + 1], spare)


@kernel
def _attend_backward(
    inputs: tuple[Array, Array],
    scale: float,
    causal: bool,
    outputs: tuple[Array, Array, Array],
    gradients: tuple[Array, Array],
    scratch: Array,
) -> float:
    """Fill the gradients of query, key and value, and return that of the scale."""
    queries, keys = len(inputs[0]), len(inputs[1])
    width = -(-queries // LANES) * LANES
    weights, d_scores = scratch[0, :keys, :width], scratch[1, :keys, :width]
    columns = scratch[2, : inputs[0].shape[2], :width]
    d_scale = ZERO
    for head in range(inputs[0].shape[1]):
        query, key, value = inputs[0][:, head], inputs[1][:, 0, head], inputs[1][:, 1, head]
        out, d_out, inverse_norms = outputs[0][:, head], outputs[1][:, head], outputs[2][:, head]
        d_query, d_key, d_value = (
            gradients[0][:, head],
            gradients[1][:, 0, head],
            gradients[1][:, 1, head],
        )
        _weigh(query, key, scale, causal, scratch)

        # Through the centroid y: (g + (g·y)·flip_time(y))/‖c‖. d_query is free until the end.
        d_mean = d_query
        for i in range(queries):
            along = (space_dot(d_out, out, i) + d_out[i, 0] * out[i, 0]) * inverse_norms[i]
            d_time = d_out[i, 0] * inverse_norms[i] - along * out[i, 0]
            set_point(d_mean, i, d_time, d_out, inverse_norms[i], out, along)
        fetch_next(out)
        fetch_next(d_out)
        multiply_narrow(weights[:, :queries], d_mean, d_value, False)
        fetch_next(d_value)
        transpose(d_mean, columns, scale)
        multiply_narrow(value, columns, d_scores, False)
        fetch_next(value)

        # Through the softmax: w·(g − Σ w·g).
        for i in range(0, queries, LANES):
            expected = full(0.0, LANES)
            for j in range(keys):
                expected += load(weights, j, i, LANES) * load(d_scores, j, i, LANES)
            for j in range(keys):
                store(
                    d_scores,
                    j,
                    i,
                    load(weights, j, i, LANES) * (load(d_scores, j, i, LANES) - expected),
                )

        fetch_next(d_query)
        multiply_narrow(d_scores[:, :queries].T, key, d_query, False)
        fetch_next(d_key)
        multiply_narrow(d_scores[:, :queries], query, d_key, False)
        for j in range(keys):
            d_key[j, 0] = -d_key[j, 0]
        for i in range(queries):
            d_scale += inner(d_query, query, i)
            d_query[i, 0] = -d_query[i, 0]
    return d_scale / scale  # type: ignore[return-value]


class Sentences(NamedTuple):
    query: Array
    key_value: Array
    query_starts: Array
    key_starts: Array
    scales: Array
    causal: bool
    out: Array
    inverse_norms: Array


# Queries and keys may be views or not. As this type, they need one compilation for all.
_SENTENCES = types.NamedTuple(
    [
        float32[:, :, :],
        float32[:, :, :, :],
        int64[::1],
        int64[::1],
        float32[::1],
        boolean,
        float32[:, :, ::1],
        float32[:, ::1],
    ],
    Sentences,
)


@typeof_impl.register(Sentences)
def _type_of_sentences(*_: Any) -> Any:
    return _SENTENCES


@kernel
def _locate(batch: Sentences, n: int) -> tuple[slice, slice, int]:
    """A sentence's queries and keys, and its entry of the scales."""
    first, entries = batch.query_starts[n], len(batch.scales)
    keys = slice(batch.key_starts[n], batch.key_starts[n + 1])
    return (
        slice(first, batch.query_starts[n + 1]),
        keys,
        min(first * entries // len(batch.query), entries - 1),
    )


@kernel
def _forward(part: int, parts: int, batch: Sentences, scratch: Array) -> None:
    first, last = share(len(batch.query_starts) - 1, part, parts)
    for n in range(first, last):
        q, k, entry = _locate(batch, n)
        scale, out = batch.scales[entry], batch.out[q]
        attend(
            batch.query[q],
            batch.key_value[k],
            scale,
            batch.causal,
            out,
            batch.inverse_norms[q],
            scratch[part],
        )


@kernel
def _backward(
    part: int, parts: int, batch: Sentences, d: tuple[Array, ...], scratch: Array
) -> None:
    """`d`: the gradients of out, query, key_value and, by parts and from zero, of the scales."""
    first, last = share(len(batch.query_starts) - 1, part, parts)
    for n in range(first, last):
        q, k, entry = _locate(batch, n)
        inputs, outputs = (
            (batch.query[q], batch.key_value[k]),
            (batch.out[q], d[0][q], batch.inverse_norms[q]),
        )
        d[3][part, entry] += _attend_backward(
            inputs, batch.scales[entry], batch.causal, outputs, (d[1][q], d[2][k]), scratch[part]
        )


@compiled
def forward(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_forward, division, args)


@compiled
def backward(division: tuple[int, int], *args: Any) -> None:
    in_parallel(_backward, division, args)
