"""The kernels as differentiable functions of tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hyper_mt.kernels import attention, graph, linear, normalizer
from hyper_mt.kernels.dispatch import arrays, use_torch_threads
from hyper_mt.kernels.simd import WIDE, Array


def _empty(*shape: int) -> Tensor:
    """From torch, whose memory is aligned for vectors."""
    return torch.empty(shape, dtype=torch.float32)


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float32)


class Linear(torch.autograd.Function):
    """lift(gate(x)·Wᵀ + b + residual) for x of shape (rows, d). Keeps only its input and output."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        scale: Tensor,
        residual: Tensor | None,
        gate: linear.Gate,
    ) -> Tensor:
        x, (outputs, inputs) = x.contiguous(), weight.shape
        ctx.gate, ctx.has_bias, ctx.has_residual = gate, bias is not None, residual is not None
        bias = _zeros(outputs) if bias is None else bias
        residual = _empty(0, outputs) if residual is None else residual.contiguous()
        y, polar = _empty(len(x), outputs), _empty(2, len(x) * len(scale))
        scratch = _empty(use_torch_threads(), linear.TILE, inputs)
        linear.forward(
            *arrays(x),
            gate,
            *arrays(weight.T.contiguous(), bias, scale, residual, y, polar, scratch),
        )
        ctx.save_for_backward(x, weight, scale, y, polar)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale, y, polar = ctx.saved_tensors
        threads, (outputs, inputs) = use_torch_threads(), weight.shape
        d_x, d_residual = _empty(*x.shape), _empty(len(x) if ctx.has_residual else 0, outputs)
        sums = (
            _zeros(threads, outputs, inputs),
            _zeros(threads, outputs),
            _zeros(threads, len(scale)),
        )
        scratch = _empty(threads, linear.TILE, inputs), _empty(threads, linear.TILE, outputs)
        rest = arrays(weight, scale, y, polar, d_y.contiguous(), d_x, d_residual, *sums, *scratch)
        linear.backward(*arrays(x), ctx.gate, *rest)
        d_weight, d_bias, d_scale = (by_thread.sum(0) for by_thread in sums)
        return (
            d_x,
            d_weight,
            d_bias if ctx.has_bias else None,
            d_scale,
            d_residual if ctx.has_residual else None,
            None,
        )


class Attention(torch.autograd.Function):
    """Centroids of values under softmax(sharpness·⟨q,k⟩), within each packed sentence."""

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key_value: Tensor,
        sharpness: Tensor,
        starts: tuple[Array, Array],
        causal: bool,
    ) -> Tensor:
        """`query` is (rows, heads, head_dim) and `key_value` (rows, 2, heads, head_dim)."""
        out, inverse_norms = _empty(*query.shape), _empty(*query.shape[:2])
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
    x: Tensor, weight: Tensor, bias: Tensor, with_gradients: bool
) -> tuple[Tensor, ...]:
    """Σ logsumexp(x·Wᵀ + b), and its gradients with respect to the three."""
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
        graph.score_candidates(*arrays(queries, table, bias, chosen, out))
        ctx.save_for_backward(queries, table, chosen)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        queries, table, chosen = ctx.saved_tensors
        gradients = _empty(*queries.shape), _zeros(*table.shape), _zeros(len(table))
        graph.score_candidates_backward(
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
        graph.apply_matrices(*arrays(*inputs, out))
        ctx.save_for_backward(*inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        d_matrices, d_x = _zeros(*inputs[0].shape), _empty(*d_out.shape)
        graph.apply_matrices_backward(*arrays(*inputs, d_out.contiguous(), d_matrices, d_x))
        return d_matrices, None, d_x
