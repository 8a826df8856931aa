"""The kernels as differentiable functions of tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hyper_mt.kernels import attention, linear, normalizer
from hyper_mt.kernels.simd import WIDE, Array
from hyper_mt.kernels.threads import use_torch_threads


def applies_to(x: Tensor) -> bool:
    """Whether the kernels can take over from the PyTorch definitions."""
    plain = not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu")
    return plain and x.is_cpu and x.dtype == torch.float32


def _arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.numpy(force=True) for tensor in tensors]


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
            *_arrays(x),
            gate,
            *_arrays(weight.T.contiguous(), bias, scale, residual, y, polar, scratch),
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
        arrays = _arrays(
            weight, scale, y, polar, d_y.contiguous(), d_x, d_residual, *sums, *scratch
        )
        linear.backward(*_arrays(x), ctx.gate, *arrays)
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
            *_arrays(query, key_value), *ctx.settings, *_arrays(out, inverse_norms, scratch)
        )
        ctx.save_for_backward(query, key_value, out, inverse_norms)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        query, key_value, out, inverse_norms = ctx.saved_tensors
        gradients = _empty(*query.shape), _empty(*key_value.shape), _empty(len(ctx.settings[0]) - 1)
        scratch = _empty(use_torch_threads(), *ctx.scratch_shape)
        arrays = _arrays(out, inverse_norms, d_out.contiguous(), *gradients, scratch)
        attention.backward(*_arrays(query, key_value), *ctx.settings, *arrays)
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
        *_arrays(x.contiguous(), weight, bias, out, d_x, d_weight, d_bias, scratch)
    )
    return out.sum(), d_x, d_weight.sum(0), d_bias.sum(0)
