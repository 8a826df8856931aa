"""The CPU attention kernel as a differentiable operator that compiled blocks can call."""

from typing import Any

import torch
from torch import Tensor


@torch.library.custom_op("hyper_mt::packed_attention", mutates_args=(), device_types="cpu")
def packed_attention(
    query: Tensor, key: Tensor, value: Tensor, query_starts: Tensor, key_starts: Tensor, causal: bool
) -> Tensor:
    """softmax(q·k)·v within each sentence. Rows after the last sentence get zeros."""
    output = _rows_like(query, query_starts)
    _launch("forward", query, key, value, query_starts, key_starts, output, causal=causal)
    return output


@torch.library.custom_op("hyper_mt::packed_attention_backward", mutates_args=(), device_types="cpu")
def _gradients(
    d_output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor,
    key_starts: Tensor,
    causal: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    results = _rows_like(query, query_starts), _rows_like(key, key_starts), _rows_like(value, key_starts)
    _launch("backward", query, key, value, query_starts, key_starts, d_output.contiguous(), *results, causal=causal)
    return results


def _rows_like(rows: Tensor, starts: Tensor) -> Tensor:
    result = rows.new_empty(rows.shape)
    result[int(starts[-1]) :] = 0
    return result


def _launch(direction: str, *tensors: Tensor, causal: bool) -> None:
    # Numba takes half a second to import, which a GPU run need not pay.
    from hyper_mt.kernels import attention

    arrays = [(x if x.stride(-1) == 1 else x.contiguous()).detach().numpy() for x in tensors]
    attention.launch(getattr(attention, direction), torch.get_num_threads(), *arrays, causal)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-1])
    ctx.causal = inputs[-1]


def _backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
    return *_gradients(d_output, *ctx.saved_tensors, ctx.causal), None, None, None


packed_attention.register_autograd(_backward, setup_context=_save)
packed_attention.register_fake(lambda query, *_: query.new_empty(query.shape))
_gradients.register_fake(lambda _, *inputs: tuple(x.new_empty(x.shape) for x in inputs[:3]))
