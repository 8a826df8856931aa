"""The Triton kernels, under their operations' names: for float32, over rows without padding.

Every sum has a fixed order, so that a run repeats to the bit. The number of rows is never
compiled in.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from hyper_mt.ops.attention import on_packed_rows
from hyper_mt.ops.cuda import attention, linear, normalizer, rotary
from hyper_mt.ops.gradients import Differentiable
from hyper_mt.ops.linear import without_time
from hyper_mt.ops.portable import log_normalizer_in_chunks, loss_kernel, unstacked
from hyper_mt.ops.rotary import rotation_kernel

# The loss kernel holds whole rows in registers. On wider ones, chunks are faster.
WIDEST_FOR_LOSS_KERNEL = 64


def _log_normalizer(
    x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, with_gradients: bool
) -> tuple[Tensor, ...]:
    compute = (
        log_normalizer_in_chunks
        if x.shape[1] > WIDEST_FOR_LOSS_KERNEL
        else normalizer.log_normalizer
    )
    return compute(x, weight, bias, counted, with_gradients)


def _masking_first(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(
        x: Tensor, weight: Tensor, bias: Any, log_scale: Tensor, residual: Any, *rest: Any
    ) -> Tensor:
        heads, dropout, is_space = rest
        weight, residual = without_time(weight, residual, is_space)
        return kernel(x, weight, bias, log_scale, residual, heads, dropout, None)

    return call


lorentz_linear = Differentiable(5, linear.forward, linear.backward, _masking_first)
rotate = rotation_kernel(rotary.rotated)
attend = Differentiable(3, attention.forward, attention.backward, on_packed_rows)
linear_cross_entropy = loss_kernel(unstacked(_log_normalizer))
