"""The Numba kernels as functions of tensors, under their operations' names.

Small arrays are NumPy's, which takes a fraction of torch's time for each call.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hyper_mt.ops.attention import on_packed_rows
from hyper_mt.ops.cpu import attention, linear, link_prediction, normalizer, rotary
from hyper_mt.ops.cpu.points import adam_step, carry_back, climb
from hyper_mt.ops.cpu.simd import LANES, WIDE, Array
from hyper_mt.ops.cpu.threads import arrays, use_torch_threads
from hyper_mt.ops.dropout import Dropout
from hyper_mt.ops.gradients import Differentiable
from hyper_mt.ops.layout import Packed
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
    "rotate",
    "score_candidates",
]

_NO_ROWS, _NO_KEYS = np.empty((0, 0), np.float32), np.empty(0, np.int32)
_NO_DROPOUT = linear.Dropout(np.int32(0), np.float32(1), _NO_KEYS, _NO_KEYS)

# From torch, whose memory is aligned for vectors.
_empty = functools.partial(torch.empty, dtype=torch.float32, device="cpu")
_zeros = functools.partial(torch.zeros, dtype=torch.float32, device="cpu")


def _rows(x: Tensor | None) -> Array:
    return _NO_ROWS if x is None else x.contiguous().numpy(force=True).reshape(-1, x.shape[-1])


def _linear(
    notes: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    log_scale: Tensor,
    residual: Tensor | None,
    heads: int,
    dropout: Dropout | None,
) -> Tensor:
    rows, (outputs, inputs), drawn = _rows(x), weight.shape, _NO_DROPOUT
    if dropout:
        keys = arrays(dropout.row_keys, dropout.column_keys)
        drawn = linear.Dropout(np.int32(dropout.threshold), np.float32(dropout.boost), *keys)
    scale = np.exp(log_scale.numpy(force=True)).repeat(heads)
    polar = np.empty((2, len(rows) * len(scale)), np.float32)
    offset = np.zeros(outputs, np.float32) if bias is None else bias.numpy(force=True)
    y, scratch = _empty(*x.shape[:-1], outputs), _empty(use_torch_threads(), linear.TILE, inputs)
    transposed = weight.T.contiguous().numpy(force=True)
    linear.forward(
        rows, drawn, transposed, offset, scale, _rows(residual), _rows(y), polar, scratch.numpy()
    )
    notes.kept = drawn, scale, polar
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
    heads: int,
    _: Dropout | None,
) -> list[Tensor | None]:
    (drawn, scale, polar), threads, (outputs, inputs) = (
        notes.kept,
        use_torch_threads(),
        weight.shape,
    )
    d_x, d_residual = _empty(x.shape), None if residual is None else _empty(y.shape)
    d_weight = _zeros(threads, outputs, inputs)
    # Each thread's sums lie a cache line apart from the next one's.
    d_bias, d_scale = (
        np.zeros((threads, size + LANES), np.float32) for size in (outputs, len(scale))
    )
    scratch = arrays(_empty(threads, linear.TILE, inputs), _empty(threads, linear.TILE, outputs))
    gradients = _rows(d_y), _rows(d_x), _rows(d_residual), d_weight.numpy(), d_bias, d_scale
    linear.backward(_rows(x), drawn, _rows(weight), scale, _rows(y), polar, *gradients, *scratch)
    d_offset = None if bias is None else torch.from_numpy(d_bias[:, :outputs].sum(0))
    d_log_scale = (d_scale[:, : len(scale)].sum(0) * scale).reshape(-1, heads).sum(1)
    return [d_x, d_weight.sum(0), d_offset, torch.from_numpy(d_log_scale), d_residual]


def _unless_autocast(kernel: Callable[..., Tensor]) -> Callable[..., Any]:
    """These products are float32 only."""
    return lambda *args: NotImplemented if torch.is_autocast_enabled("cpu") else kernel(*args)


def _rotated(rows: Tensor, cos_sin: Tensor, direction: int, out: Tensor) -> None:
    rotary.rotate(_rows(out.copy_(rows.view_as(out))), _rows(cos_sin), np.float32(direction))


def _attend(
    notes: Any,
    query: Tensor,
    key_value: Tensor,
    scale: Tensor,
    queries: Packed,
    keys: Packed,
    causal: bool,
) -> Tensor:
    out, notes.inverse_norms = _empty(query.shape), _empty(query.shape[:2])
    starts = arrays(queries.starts, keys.starts)
    longest_query, longest_key = (int(np.diff(side).max()) for side in starts)
    notes.scratch_shape = attention.scratch_shape(longest_query, longest_key, query.shape[2])
    notes.settings = *starts, np.float32(scale.item()), causal
    scratch = _empty(use_torch_threads(), *notes.scratch_shape)
    attention.forward(
        *_heads(query, key_value), *notes.settings, *arrays(out, notes.inverse_norms, scratch)
    )
    return out


def _attend_backward(
    notes: Any, d_out: Tensor, out: Tensor, query: Tensor, key_value: Tensor, *_: Any
) -> list[Tensor]:
    gradients = _empty(query.shape), _empty(key_value.shape), _empty(len(notes.settings[0]) - 1)
    scratch = _empty(use_torch_threads(), *notes.scratch_shape)
    rest = arrays(out, notes.inverse_norms, d_out.contiguous(), *gradients, scratch)
    attention.backward(*_heads(query, key_value), *notes.settings, *rest)
    return [*gradients[:2], gradients[2].sum()]


def _heads(*tensors: Tensor) -> list[Array]:
    """A head's coordinates must be adjacent."""
    return arrays(*(x if x.stride(-1) == 1 else x.contiguous() for x in tensors))


def _log_normalizer(
    x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, with_gradients: bool
) -> tuple[Tensor, ...]:
    if not counted.all():
        rows = counted.bool()
        total, d_x, *others = _log_normalizer(x[rows], weight, bias, counted[rows], with_gradients)
        return total, torch.zeros_like(x).index_put_((rows,), d_x), *others
    threads, (words, dim) = use_torch_threads(), weight.shape
    wanted = words if with_gradients else 0
    out, d_x = _empty(len(x)), _empty(x.shape)
    d_weight, d_bias = _zeros(threads, wanted, dim), _zeros(threads, wanted)
    scratch = _empty(threads, words + dim + 2, WIDE)
    normalizer.log_normalizers(
        _rows(x), _rows(weight), *arrays(bias, out, d_x, d_weight, d_bias, scratch)
    )
    return out.sum(), d_x, d_weight.sum(0), d_bias.sum(0)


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


lorentz_linear = Differentiable(5, _linear, _linear_backward, _unless_autocast)
rotate = rotation_kernel(_rotated)
attend = Differentiable(3, _attend, _attend_backward, on_packed_rows)
linear_cross_entropy = loss_kernel(_log_normalizer)
score_candidates = Differentiable(3, _score_candidates, _score_candidates_backward)
apply_matrices = Differentiable(2, _apply_matrices, _apply_matrices_backward)
