"""The Numba kernels as functions of tensors, under their operations' names.

Small arrays are NumPy's, which takes a fraction of torch's time for each call. The layers'
kernels also take stacks of weights: see `ops/stacks.py`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hyper_mt.ops.attention import on_packed_rows
from hyper_mt.ops.cpu import (
    attention,
    curvature,
    linear,
    link_prediction,
    normalizer,
    orthogonal,
    rotary,
)
from hyper_mt.ops.cpu.lanes import HAS_BF16
from hyper_mt.ops.cpu.points import adam_step, carry_back, climb, squared_gradient_norms
from hyper_mt.ops.cpu.simd import Array
from hyper_mt.ops.cpu.threads import arrays, divide, use_torch_threads
from hyper_mt.ops.dropout import Dropout
from hyper_mt.ops.gradients import Differentiable
from hyper_mt.ops.layout import Mask, Packed
from hyper_mt.ops.orthogonal import of_norm_one
from hyper_mt.ops.portable import loss_kernel
from hyper_mt.ops.rotary import rotation_kernel

__all__ = [
    "adam_step",
    "apply_matrices",
    "attend",
    "carry_back",
    "climb",
    "linear_cross_entropy",
    "lorentz_linear",
    "orthogonalize",
    "recurve",
    "rotate",
    "score_candidates",
    "squared_gradient_norms",
]

_NO_ROWS, _NO_KEYS = np.empty((0, 0), np.float32), np.empty(0, np.int32)
_NO_DROPOUT = linear.Dropout(np.int32(0), np.float32(1), _NO_KEYS, _NO_KEYS[None])

# From torch, whose memory is aligned for vectors.
_empty = functools.partial(torch.empty, dtype=torch.float32, device="cpu")
_zeros = functools.partial(torch.zeros, dtype=torch.float32, device="cpu")


def _rows(x: Tensor | None) -> Array:
    return _NO_ROWS if x is None else x.contiguous().numpy(force=True).reshape(-1, x.shape[-1])


def _stack(matrix: Tensor) -> Array:
    return _rows(matrix).reshape(-1, *matrix.shape[-2:])


def _sum_parts(parts: Array, like: Tensor) -> Tensor:
    """The gradient of a weight, or of each entry of a stack."""
    if parts.size > like.numel():
        parts = parts.reshape(like.numel() // parts[0].size, -1, parts[0].size).sum(1)
    return torch.from_numpy(parts.reshape(like.shape))


def _bf16() -> bool:
    """Autocast allows rounding, which is taken up only where it is faster."""
    return HAS_BF16 and torch.is_autocast_enabled("cpu")


def _linear(
    notes: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    log_scale: Tensor,
    residual: Tensor | None,
    heads: int,
    dropout: Dropout | None,
    is_space: Tensor | None,
) -> Tensor:
    rows, weights, drawn = _rows(x), _stack(weight), _NO_DROPOUT
    if dropout:
        keys = dropout.row_keys.numpy(), dropout.column_keys.numpy()[None]
        drawn = linear.Dropout(np.int32(dropout.threshold), np.float32(dropout.boost), *keys)
    offsets = np.zeros(weights.shape[:2], np.float32) if bias is None else _rows(bias)
    layer = linear.Layer(weights, offsets, _rows(log_scale), heads, _rows(is_space))
    polar = np.empty((2, len(rows) * log_scale.shape[-1] * heads), np.float32)
    y, division = _empty(*x.shape[:-1], weights.shape[1]), divide(len(rows), len(weights))
    bf16 = _bf16()
    linear.forward(division, rows, drawn, layer, _rows(residual), _rows(y), polar, bf16)
    notes.kept = drawn, layer, polar, division, bf16
    return y


def _linear_backward(
    notes: Any,
    d_y: Tensor,
    y: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    log_scale: Tensor,
    residual: Tensor | None,
    *_: Any,
) -> list[Tensor | None]:
    drawn, layer, polar, (threads, parts), bf16 = notes.kept
    d_x, d_residual = _empty(x.shape), None if residual is None else _empty(y.shape)
    d = linear.Gradients(
        _rows(d_y),
        _rows(d_x),
        _rows(d_residual),
        np.empty((parts, *layer.weight.shape[1:]), np.float32),
        np.empty((parts, layer.bias.shape[1]), np.float32),
        np.zeros((parts, layer.log_scale.shape[1]), np.float32),
    )
    linear.backward((threads, parts), _rows(x), drawn, layer, _rows(y), polar, d, bf16)
    d_bias = None if bias is None else _sum_parts(d.bias, bias)
    return [
        d_x,
        _sum_parts(d.weight, weight),
        d_bias,
        _sum_parts(d.log_scale, log_scale),
        d_residual,
    ]


def _rotated(rows: Tensor, cos_sin: Tensor, direction: int, out: Tensor) -> None:
    rotary.rotate_all(
        divide(len(rows)), _rows(rows), _rows(cos_sin), np.float32(direction), _rows(out)
    )


def _recurved(x: Tensor, d_out: Tensor | None, c: float, roles: str, heads: int) -> Tensor:
    out, forms = _empty(x.shape), curvature.forms_of(c, roles, heads)
    points = [_rows(part).reshape(-1, x.shape[-1] // len(forms)) for part in (x, d_out, out)]
    curvature.recurve_all(divide(len(points[0])), np.float32(c), forms, *points)
    return out


def orthogonalize(x: Tensor) -> Tensor:
    x = of_norm_one(x).contiguous()
    orthogonal.orthogonalize((use_torch_threads(), len(x)), x.numpy())
    return x


def _attend(
    notes: Any,
    query: Tensor,
    key_value: Tensor,
    scale: Tensor,
    queries: Packed,
    keys: Packed,
    causal: bool,
) -> Tensor:
    out, inverse_norms = _empty(query.shape), _empty(query.shape[:2]).numpy()
    starts = arrays(queries.starts.long(), keys.starts.long())
    longest_query, longest_key = (int((side[1:] - side[:-1]).max()) for side in starts)
    division = divide(len(starts[0]) - 1)
    scratch_shape = (
        division[1],
        *attention.scratch_shape(longest_query, longest_key, query.shape[2]),
    )
    settings = *starts, scale.numpy(force=True).reshape(-1), causal
    notes.kept = division, scratch_shape, settings, inverse_norms
    batch = attention.Sentences._make(
        [*_heads(query, key_value), *settings, out.numpy(), inverse_norms]
    )
    attention.forward(division, batch, _empty(scratch_shape).numpy())
    return out


def _attend_backward(
    notes: Any, d_out: Tensor, out: Tensor, query: Tensor, key_value: Tensor, scale: Tensor, *_: Any
) -> list[Tensor]:
    division, scratch_shape, settings, inverse_norms = notes.kept
    gradients = _empty(query.shape), _empty(key_value.shape), _zeros(division[1], scale.numel())
    batch = attention.Sentences._make(
        [*_heads(query, key_value), *settings, *arrays(out), inverse_norms]
    )
    d = tuple(arrays(d_out.contiguous(), *gradients))
    attention.backward(division, batch, d, _empty(scratch_shape).numpy())
    return [*gradients[:2], gradients[2].sum(0).view_as(scale)]


def _with_steps(kernel: Callable[..., Tensor]) -> Callable[..., Any]:
    """`attend` for any batch, and for a step of the general search."""
    on_batches = on_packed_rows(kernel)

    def call(
        query: Tensor, key_value: Tensor, scale: Tensor, mask: Mask, key_mask: Mask, causal: bool
    ) -> Any:
        is_step = isinstance(mask, Tensor) and isinstance(key_mask, Tensor) and mask.shape[1] == 1
        if not is_step or torch.is_grad_enabled() or len(query) != len(key_value):
            return on_batches(query, key_value, scale, mask, key_mask, causal)
        out, visible = _empty(query.shape), mask & key_mask  # type: ignore[operator]
        queries, visible, means = arrays(query[:, 0].contiguous(), visible.contiguous(), out[:, 0])
        attention.attend_step(
            queries, _rows(key_value.flatten(2)), visible, np.float32(scale), means
        )
        return out

    return call


def _heads(*tensors: Tensor) -> list[Array]:
    """A head's coordinates must be adjacent."""
    return arrays(*(x if x.stride(-1) == 1 else x.contiguous() for x in tensors))


def _log_normalizer(
    x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, with_gradients: bool
) -> tuple[Tensor, ...]:
    weights, out, d_x = _stack(weight), _empty(counted.shape), _empty(x.shape)
    threads, parts = divide(counted.numel(), len(weights))
    wanted = weights.shape[1] if with_gradients else 0
    d_weight, d_bias = _empty(parts, wanted, x.shape[-1]), _zeros(parts, wanted)
    inputs = _rows(x), weights, _rows(bias), counted.numpy().reshape(-1)
    outputs = out.numpy().reshape(-1), _rows(d_x), *arrays(d_weight, d_bias)
    normalizer.log_normalizers((threads, parts), inputs, outputs, _bf16())
    if not with_gradients:
        return ((out * counted).sum(),)
    sums = _sum_parts(d_weight.numpy(), weight), _sum_parts(d_bias.numpy(), bias)
    return (out * counted).sum(), d_x, *sums


def _score_candidates(
    _: Any, queries: Tensor, table: Tensor, bias: Tensor, chosen: Tensor
) -> Tensor:
    out = _empty(chosen.shape)
    link_prediction.score_candidates(_rows(queries), *arrays(table, bias, chosen, out))
    return out


def _score_candidates_backward(
    _: Any, d_out: Tensor, out: Tensor, queries: Tensor, table: Tensor, bias: Tensor, chosen: Tensor
) -> list[Tensor]:
    gradients = [_empty(queries.shape), _zeros(table.shape), _zeros(len(table))]
    link_prediction.score_candidates_backward(
        _rows(queries), *arrays(table, chosen), _rows(d_out), *arrays(*gradients)
    )
    return gradients


def _apply_matrices(notes: Any, x: Tensor, matrices: Tensor, which: Tensor) -> Tensor:
    out, notes.order = _empty(x.shape), arrays(which.contiguous(), which.argsort(stable=True))
    link_prediction.apply_matrices(*arrays(matrices), *notes.order, _rows(x), out.numpy())
    return out


def _apply_matrices_backward(
    notes: Any, d_out: Tensor, _: Tensor, x: Tensor, matrices: Tensor, which: Tensor
) -> list[Tensor]:
    d_x, d_matrices = _empty(x.shape), _zeros(matrices.shape)
    link_prediction.apply_matrices_backward(
        *arrays(matrices), *notes.order, _rows(x), _rows(d_out), *arrays(d_matrices, d_x)
    )
    return [d_x, d_matrices]


lorentz_linear = Differentiable(5, _linear, _linear_backward)
rotate = rotation_kernel(_rotated)
recurve = Differentiable(
    1,
    lambda _, x, *settings: _recurved(x, None, *settings),
    lambda _, d_out, out, x, *settings: [_recurved(x, d_out, *settings)],
)
attend = Differentiable(3, _attend, _attend_backward, _with_steps)
linear_cross_entropy = loss_kernel(_log_normalizer)
score_candidates = Differentiable(3, _score_candidates, _score_candidates_backward)
apply_matrices = Differentiable(2, _apply_matrices, _apply_matrices_backward)
