"""Σ logsumexp(x·Wᵀ + b) and its gradients. Logits are computed twice, and never stored."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyper_mt.ops.cuda.halves import dot_halves, in_halves, load_halves, weighted_sum
from hyper_mt.ops.cuda.tiles import Number, Pointer, block, softmax_step, store, tile_width

WORD_PROGRAMS = 512


def tile_for(capability: tuple[int, int]) -> dict[str, int]:
    """A program keeps `height` rows of one matrix, and walks over the other by `step`."""
    # Only where the tensor cores read from shared memory do the registers hold the longer step.
    step = 64 if capability[0] in (9, 10) else 32
    return {"height": 128, "step": step, "num_warps": 8, "num_stages": 2}


def log_normalizer(
    x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, with_gradients: bool
) -> tuple[Tensor, ...]:
    """The sum over the rows that are `counted`, and its gradients with respect to the three."""
    tile = tile_for(torch.cuda.get_device_capability(x.device) if x.is_cuda else (8, 0))
    inputs = in_halves(x), in_halves(weight), bias.contiguous(), counted.contiguous()
    rows, (words, dim) = len(x), weight.shape
    settings = rows, words, dim, tile_width(dim)
    normalizers, d_x = x.new_empty(rows), x.new_empty(x.shape)
    _over_words[(triton.cdiv(rows, tile["height"]),)](*inputs, normalizers, d_x, *settings, **tile)
    total = (normalizers * counted).sum()
    if not with_gradients:
        return (total,)
    blocks = triton.cdiv(words, tile["height"])
    shares = min(max(WORD_PROGRAMS // blocks, 1), triton.cdiv(rows, tile["step"]))
    d_weight, d_bias = x.new_empty(shares, words, dim), x.new_empty(shares, words)
    _over_rows[blocks, shares](*inputs, normalizers, d_weight, d_bias, *settings, **tile)
    return total, d_x, d_weight.sum(0), d_bias.sum(0)


@triton.jit(do_not_specialize=["count"])
def _over_words(
    x: tl.tuple,
    weight: tl.tuple,
    bias: Pointer,
    counted: Pointer,
    normalizers: Pointer,
    d_x: Pointer,
    count: Number,
    vocabulary: Number,
    dim: tl.constexpr,
    width: tl.constexpr,
    height: tl.constexpr,
    step: tl.constexpr,
) -> None:
    rows, columns = block(tl.program_id(0), height), tl.arange(0, width)
    points = load_halves(x, rows, columns, count, dim)
    top, total = tl.full((height,), -1e30, tl.float32), tl.zeros((height,), tl.float32)
    mean = tl.zeros((height, width), tl.float32)
    for index in range(tl.cdiv(vocabulary, step)):
        words = block(index, step)
        table = load_halves(weight, words, columns, vocabulary, dim)
        offset = tl.load(bias + words, words < vocabulary, -float("inf"))[None, :]
        logits = dot_halves(points, table) + offset
        weights, shrink, top, total = softmax_step(logits, top, total)
        mean = mean * shrink + weighted_sum(weights, table)
    tl.store(normalizers + rows, top + tl.log(total), rows < count)
    factor = tl.load(counted + rows, rows < count, 0.0) / total
    store(d_x, dim, rows, columns, count, dim, mean * factor[:, None])


@triton.jit(do_not_specialize=["count"])
def _over_rows(
    x: tl.tuple,
    weight: tl.tuple,
    bias: Pointer,
    counted: Pointer,
    normalizers: Pointer,
    d_weight: Pointer,
    d_bias: Pointer,
    count: Number,
    vocabulary: Number,
    dim: tl.constexpr,
    width: tl.constexpr,
    height: tl.constexpr,
    step: tl.constexpr,
) -> None:
    words, columns, share = block(tl.program_id(0), height), tl.arange(0, width), tl.program_id(1)
    table = load_halves(weight, words, columns, vocabulary, dim)
    offset = tl.load(bias + words, words < vocabulary, -float("inf"))[:, None]
    d_table, d_offset = tl.zeros((height, width), tl.float32), tl.zeros((height,), tl.float32)
    for index in range(share, tl.cdiv(count, step), tl.num_programs(1)):
        rows = block(index, step)
        points = load_halves(x, rows, columns, count, dim)
        normalizer = tl.load(normalizers + rows, rows < count, float("inf"))[None, :]
        weights = tl.exp(dot_halves(table, points) + offset - normalizer)
        weights *= tl.load(counted + rows, rows < count, 0.0)[None, :]
        d_table += weighted_sum(weights, points)
        d_offset += tl.sum(weights, 1)
    store(d_weight + share * vocabulary * dim, dim, words, columns, vocabulary, dim, d_table)
    tl.store(d_bias + share * vocabulary + words, d_offset, words < vocabulary)
