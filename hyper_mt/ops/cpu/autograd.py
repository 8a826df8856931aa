"""The kernels as differentiable functions of tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hyper_mt.ops.cpu import attention, linear, link_prediction, normalizer, rotary
from hyper_mt.ops.cpu.dispatch import Dropout, Sentences, arrays, use_torch_threads
from hyper_mt.ops.cpu.simd import LANES, WIDE

_NO_ROWS = np.empty((0, 0), np.float32)


def _empty(*shape: int) -> Tensor:
    """From torch, whose memory is aligned for vectors."""
    return torch.empty(shape, dtype=torch.float32)


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32)


class Linear(torch.autograd.Function):
    """lift(gate(x)·Wᵀ + b + residual) for x of shape (rows, d). Keeps only its input and output.

    Small arrays are NumPy's, which takes a fraction of torch's time for each call.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        log_scale: Tensor,
        residual: Tensor | None,
        heads: int,
        rectify: bool,
        dropout: Dropout | None,
    ) -> Tensor:
        x, rows, (outputs, inputs) = x.contiguous(), x.shape[0], weight.shape
        gate = _gate(x, rectify, dropout)
        scale = np.exp(log_scale.numpy(force=True)).repeat(heads)
        polar = np.empty((2, rows * len(scale)), np.float32)
        offset = np.zeros(outputs, np.float32) if bias is None else bias.numpy(force=True)
        added = _NO_ROWS if residual is None else residual.contiguous().numpy(force=True)
        y, scratch = _empty(rows, outputs), _empty(use_torch_threads(), linear.TILE, inputs)
        source, transposed = arrays(x, weight.T.contiguous())
        linear.forward(
            source, gate, transposed, offset, scale, added, y.numpy(), polar, scratch.numpy()
        )
        ctx.save_for_backward(x, weight, y)
        ctx.notes = gate, scale, polar, heads, bias is not None, residual is not None
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y, d_y_rows = arrays(*ctx.saved_tensors, d_y.contiguous())
        gate, scale, polar, heads, has_bias, has_residual = ctx.notes
        threads, (outputs, inputs) = use_torch_threads(), weight.shape
        d_x, d_residual = _empty(*x.shape), _empty(*y.shape) if has_residual else None
        d_weight = _zeros(threads, outputs, inputs)
        # Each thread's sums lie a cache line apart from the next one's.
        d_bias, d_scale = (
            np.zeros((threads, size + LANES), np.float32) for size in (outputs, len(scale))
        )
        scratch = arrays(
            _empty(threads, linear.TILE, inputs), _empty(threads, linear.TILE, outputs)
        )
        results = (
            d_x.numpy(),
            _NO_ROWS if d_residual is None else d_residual.numpy(),
            d_weight.numpy(),
        )
        linear.backward(
            x, gate, weight, scale, y, polar, d_y_rows, *results, d_bias, d_scale, *scratch
        )
        d_offset = torch.from_numpy(d_bias[:, :outputs].sum(0)) if has_bias else None
        d_log_scale = (d_scale[:, : len(scale)].sum(0) * scale).reshape(-1, heads).sum(1)
        gradients = d_x, d_weight.sum(0), d_offset, torch.from_numpy(d_log_scale), d_residual
        return *gradients, None, None, None


def _gate(x: Tensor, rectify: bool, dropout: Dropout | None) -> linear.Gate:
    floor = np.float32(0 if rectify else -np.inf)
    if dropout is None:
        keys = (np.zeros(size, np.int32) for size in x.shape)
        return linear.Gate(floor, np.int32(np.iinfo(np.int32).min), np.float32(1), *keys)
    threshold, boost, row_keys, column_keys = dropout
    return linear.Gate(
        floor, np.int32(threshold), np.float32(boost), *arrays(row_keys, column_keys)
    )


def rotated(rows: Tensor, turns: Tensor, direction: int) -> Tensor:
    """Direction −1 turns back."""
    out = rows.clone(memory_format=torch.contiguous_format)
    rotary.rotate(*arrays(out, turns), np.float32(direction))
    return out


class Attention(torch.autograd.Function):
    """Centroids of values under softmax(sharpness·⟨q,k⟩), within each packed sentence."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key_value: Tensor,
        sharpness: Tensor,
        sides: tuple[Sentences, Sentences],
        causal: bool,
    ) -> Tensor:
        """`query` is (rows, heads, head_dim) and `key_value` (rows, 2, heads, head_dim)."""
        out, inverse_norms = _empty(*query.shape), _empty(*query.shape[:2])
        starts = [side.starts.numpy() for side in sides]
        longest_query, longest_key = (int(np.diff(side).max()) for side in starts)
        ctx.scratch_shape = attention.scratch_shape(longest_query, longest_key, query.shape[2])
        ctx.settings = *starts, np.float32(sharpness.item()), causal
        scratch = _empty(use_torch_threads(), *ctx.scratch_shape)
        attention.forward(
            *arrays(query, key_value), *ctx.settings, *arrays(out, inverse_norms, scratch)
        )
        ctx.save_for_backward(query, key_value, out, inverse_norms)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        query, key_value, out, inverse_norms = ctx.saved_tensors
        gradients = _empty(*query.shape), _empty(*key_value.shape), _empty(len(ctx.settings[0]) - 1)
        scratch = _empty(use_torch_threads(), *ctx.scratch_shape)
        rest = arrays(out, inverse_norms, d_out.contiguous(), *gradients, scratch)
        attention.backward(*arrays(query, key_value), *ctx.settings, *rest)
        return gradients[0], gradients[1], gradients[2].sum(), None, None


def log_normalizer(
    x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, with_gradients: bool
) -> tuple[Tensor, ...]:
    """Σ logsumexp(x·Wᵀ + b) over counted rows, and its gradients with respect to the three."""
    if not counted.all():
        rows = counted.bool()
        total, d_x, *others = log_normalizer(x[rows], weight, bias, counted[rows], with_gradients)
        return total, torch.zeros_like(x).index_put_((rows,), d_x), *others
    threads, (words, dim) = use_torch_threads(), weight.shape
    wanted = words if with_gradients else 0
    out, d_x = _empty(len(x)), _empty(*x.shape)
    d_weight, d_bias = _zeros(threads, wanted, dim), _zeros(threads, wanted)
    scratch = _empty(threads, words + dim + 2, WIDE)
    normalizer.log_normalizers(
        *arrays(x.contiguous(), weight, bias, out, d_x, d_weight, d_bias, scratch)
    )
    return out.sum(), d_x, d_weight.sum(0), d_bias.sum(0)


class CandidateScores(torch.autograd.Function):
    """queries[i]·table[c] + bias[c] for each c in row i of `chosen`."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, bias: Tensor, chosen: Tensor) -> Tensor:
        queries, out = queries.contiguous(), _empty(*chosen.shape)
        link_prediction.score_candidates(*arrays(queries, table, bias, chosen, out))
        ctx.save_for_backward(queries, table, chosen)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        queries, table, chosen = ctx.saved_tensors
        gradients = _empty(*queries.shape), _zeros(*table.shape), _zeros(len(table))
        link_prediction.score_candidates_backward(
            *arrays(queries, table, chosen, d_out.contiguous(), *gradients)
        )
        return *gradients, None


class ApplyMatrices(torch.autograd.Function):
    """matrices[which[i]]·x[i] for each row."""

    @staticmethod
    def forward(ctx: Any, matrices: Tensor, which: Tensor, x: Tensor) -> Tensor:
        inputs, out = (
            (matrices, which.contiguous(), which.argsort(stable=True), x.contiguous()),
            _empty(*x.shape),
        )
        link_prediction.apply_matrices(*arrays(*inputs, out))
        ctx.save_for_backward(*inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        d_matrices, d_x = _zeros(*inputs[0].shape), _empty(*d_out.shape)
        link_prediction.apply_matrices_backward(
            *arrays(*inputs, d_out.contiguous(), d_matrices, d_x)
        )
        return d_matrices, None, d_x
