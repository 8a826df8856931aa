"""Attention within packed sentences, never holding the weights (as in Dao et al., 2022).

A program takes one head of a block of rows, which may span sentences. It walks over the other
side's rows in those sentences, and masks the pairs that do not share one.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyper_mt.ops.cuda import tiles
from hyper_mt.ops.cuda.tiles import (
    Number,
    Pointer,
    Tile,
    block,
    dot,
    load,
    softmax_step,
    store,
    tile_width,
)
from hyper_mt.ops.layout import Packed

TILE = {"height": 16, "step": 16, "num_warps": 1, "num_stages": 1}
VARYING = ["queries", "keys", "query_span", "key_span"]


def forward(
    notes: Any,
    query: Tensor,
    key_value: Tensor,
    scale: Tensor,
    queries: Packed,
    keys: Packed,
    causal: bool,
) -> Tensor:
    out = query.new_empty(query.shape)
    notes.normalizers, notes.inverse_norms = (query.new_empty(query.shape[:2]) for _ in range(2))
    inputs = _in_rows(query), _in_rows(key_value), scale, notes.normalizers
    _launch(_forward, inputs, (queries, keys), causal, out, notes.inverse_norms)
    return out


def backward(
    notes: Any,
    d_out: Tensor,
    out: Tensor,
    query: Tensor,
    key_value: Tensor,
    scale: Tensor,
    queries: Packed,
    keys: Packed,
    causal: bool,
) -> list[Tensor]:
    inputs = _in_rows(query), _in_rows(key_value), scale, notes.normalizers
    d_mean, d_query = torch.empty_like(out), torch.empty_like(out)
    d_key_value, d_scale = out.new_empty(key_value.shape), torch.empty_like(notes.inverse_norms)
    others = out, notes.inverse_norms, d_out.contiguous(), d_mean, d_query, d_scale
    _launch(_back_to_queries, inputs, (queries, keys), causal, *others)
    _launch(_back_to_keys, inputs, (keys, queries), causal, d_mean, d_key_value)
    return [d_query, d_key_value, d_scale.sum()]


def _in_rows(x: Tensor) -> Tensor:
    """Each row in one piece. They may be columns of a wider matrix."""
    return x if x[0].is_contiguous() and x.stride(0) % x[0].numel() == 0 else x.contiguous()


def _launch(kernel: Any, inputs: Any, sides: Any, causal: bool, *others: Tensor) -> None:
    """The programs share out the rows of the first side."""
    (query, key_value, *_), (own, other) = inputs, sides
    _, heads, dim = query.shape
    # A span is a stride in units of heads × dim, so that its alignment is known when compiling.
    spans = (x.stride(0) // (heads * dim) for x in (query, key_value))
    sizes = len(query), len(key_value), *spans, heads, dim
    grid = (triton.cdiv(len(own.of_rows), TILE["height"]) * heads,)
    settings = tile_width(dim), causal, tiles.EXACT
    kernel[grid](*inputs, *others, own.of_rows, other.starts, *sizes, *settings, **TILE)


@triton.jit
def _place(
    of_rows: Pointer, starts: Pointer, count: Number, heads: Number, height: tl.constexpr
) -> Tile:
    """This program's head and rows, and where each row's sentence lies on the other side."""
    rows = block(tl.program_id(0) // heads, height)
    sentences = tl.load(of_rows + tl.minimum(rows, count - 1))
    first, last = tl.load(starts + sentences), tl.load(starts + sentences + 1)
    return tl.program_id(0) % heads, rows, first.to(tl.int32), last.to(tl.int32)


@triton.jit
def _is_within(others: Tile, first: Tile, last: Tile) -> Tile:
    return (first[:, None] <= others[None, :]) & (others[None, :] < last[:, None])


@triton.jit
def _flip_time(x: Tile) -> Tile:
    return tl.where(tl.arange(0, x.shape[1])[None, :] == 0, -x, x)


@triton.jit(do_not_specialize=VARYING)
def _forward(
    query: Pointer,
    key_value: Pointer,
    scale: Pointer,
    normalizers: Pointer,
    out: Pointer,
    inverse_norms: Pointer,
    of_rows: Pointer,
    starts: Pointer,
    queries: Number,
    keys: Number,
    query_span: Number,
    key_span: Number,
    heads: tl.constexpr,
    dim: tl.constexpr,
    width: tl.constexpr,
    causal: tl.constexpr,
    precision: tl.constexpr,
    height: tl.constexpr,
    step: tl.constexpr,
) -> None:
    head, rows, first, last = _place(of_rows, starts, queries, heads, height)
    if causal:
        last = tl.minimum(last, rows + 1)
    columns, stride = tl.arange(0, width), heads * dim
    q = load(query + head * dim, query_span * stride, rows, columns, queries, dim)
    q = tl.load(scale) * _flip_time(q)
    top, total = tl.full((height,), -1e30, tl.float32), tl.zeros((height,), tl.float32)
    mean = tl.zeros((height, width), tl.float32)
    for start in range(tl.min(first), tl.max(last), step):
        others = start + tl.arange(0, step)
        k = load(key_value + head * dim, key_span * stride, others, columns, keys, dim)
        v = load(key_value + (heads + head) * dim, key_span * stride, others, columns, keys, dim)
        scores = tl.where(_is_within(others, first, last), dot(q, k.T, precision), -float("inf"))
        weights, shrink, top, total = softmax_step(scores, top, total)
        mean = mean * shrink + dot(weights, v, precision)
    total = tl.where(total == 0, 1.0, total)
    mean /= total[:, None]
    inverse_norm = tl.rsqrt(tl.maximum(-tl.sum(_flip_time(mean) * mean, 1), 1.0))
    store(out + head * dim, stride, rows, columns, queries, dim, mean * inverse_norm[:, None])
    tl.store(normalizers + rows * heads + head, top + tl.log(total), rows < queries)
    tl.store(inverse_norms + rows * heads + head, inverse_norm, rows < queries)


@triton.jit(do_not_specialize=VARYING)
def _back_to_queries(
    query: Pointer,
    key_value: Pointer,
    scale: Pointer,
    normalizers: Pointer,
    out: Pointer,
    inverse_norms: Pointer,
    d_out: Pointer,
    d_mean: Pointer,
    d_query: Pointer,
    d_scale: Pointer,
    of_rows: Pointer,
    starts: Pointer,
    queries: Number,
    keys: Number,
    query_span: Number,
    key_span: Number,
    heads: tl.constexpr,
    dim: tl.constexpr,
    width: tl.constexpr,
    causal: tl.constexpr,
    precision: tl.constexpr,
    height: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """A centroid ignores the scale of its weights, so softmax's derivative is just w·dw here."""
    head, rows, first, last = _place(of_rows, starts, queries, heads, height)
    if causal:
        last = tl.minimum(last, rows + 1)
    columns, stride, notes = tl.arange(0, width), heads * dim, rows * heads + head
    point = load(out + head * dim, stride, rows, columns, queries, dim)
    gradient = load(d_out + head * dim, stride, rows, columns, queries, dim)
    gradient += tl.sum(gradient * point, 1)[:, None] * _flip_time(point)
    gradient *= tl.load(inverse_norms + notes, rows < queries, 0.0)[:, None]
    store(d_mean + head * dim, stride, rows, columns, queries, dim, gradient)

    q = load(query + head * dim, query_span * stride, rows, columns, queries, dim)
    q = tl.load(scale) * _flip_time(q)
    normalizer = tl.load(normalizers + notes, rows < queries, 0.0)[:, None]
    d_q, terms = tl.zeros((height, width), tl.float32), tl.zeros((height, step), tl.float32)
    for start in range(tl.min(first), tl.max(last), step):
        others = start + tl.arange(0, step)
        k = load(key_value + head * dim, key_span * stride, others, columns, keys, dim)
        v = load(key_value + (heads + head) * dim, key_span * stride, others, columns, keys, dim)
        log_weights = dot(q, k.T, precision) - normalizer
        weights = tl.where(_is_within(others, first, last), tl.exp(log_weights), 0.0)
        d_scores = weights * dot(gradient, v.T, precision)
        d_q += dot(d_scores, k, precision)
        # A row of d_scores sums to 0, so the scores may be shifted. Small ones cancel less.
        terms += d_scores * log_weights
    tl.store(d_scale + notes, tl.sum(terms, 1) / tl.load(scale), rows < queries)
    d_q = tl.load(scale) * _flip_time(d_q)
    store(d_query + head * dim, stride, rows, columns, queries, dim, d_q)


@triton.jit(do_not_specialize=VARYING)
def _back_to_keys(
    query: Pointer,
    key_value: Pointer,
    scale: Pointer,
    normalizers: Pointer,
    d_mean: Pointer,
    d_key_value: Pointer,
    of_rows: Pointer,
    starts: Pointer,
    queries: Number,
    keys: Number,
    query_span: Number,
    key_span: Number,
    heads: tl.constexpr,
    dim: tl.constexpr,
    width: tl.constexpr,
    causal: tl.constexpr,
    precision: tl.constexpr,
    height: tl.constexpr,
    step: tl.constexpr,
) -> None:
    head, rows, first, last = _place(of_rows, starts, keys, heads, height)
    if causal:
        first = rows
    columns, stride = tl.arange(0, width), heads * dim
    k = load(key_value + head * dim, key_span * stride, rows, columns, keys, dim)
    v = load(key_value + (heads + head) * dim, key_span * stride, rows, columns, keys, dim)
    d_k, d_v = tl.zeros((height, width), tl.float32), tl.zeros((height, width), tl.float32)
    for start in range(tl.min(first), tl.max(last), step):
        others = start + tl.arange(0, step)
        q = load(query + head * dim, query_span * stride, others, columns, queries, dim)
        q = tl.load(scale) * _flip_time(q)
        gradient = load(d_mean + head * dim, stride, others, columns, queries, dim)
        normalizer = tl.load(normalizers + others * heads + head, others < queries, 0.0)[None, :]
        weights = tl.exp(dot(k, q.T, precision) - normalizer)
        weights = tl.where(_is_within(others, first, last), weights, 0.0)
        d_v += dot(weights, gradient, precision)
        d_k += dot(weights * dot(v, gradient.T, precision), q, precision)
    store(d_key_value + head * dim, 2 * stride, rows, columns, keys, dim, d_k)
    store(d_key_value + (heads + head) * dim, 2 * stride, rows, columns, keys, dim, d_v)
