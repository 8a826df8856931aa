"""A kernel's gradient. Whatever goes beyond one plain backward pass takes the definition."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _functorch
from torch.autograd import forward_ad

Function = Callable[..., Any]


def is_transformed(x: Tensor) -> bool:
    """By `torch.func`, forward-mode differentiation, a trace or an export."""
    return (
        _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()
        or not (type(x) is Tensor or isinstance(x, torch.nn.Parameter))
        or x.is_meta
    )


@dataclass(frozen=True)
class Differentiable:
    """A kernel whose first `variables` arguments are tensors, or None, that have gradients.

    Attributes:
        forward: (notes, *args) → the result. `notes` takes attributes, and has `wants_gradients`.
        backward: (notes, the result's gradient, the result, *args) → those arguments' gradients.
        adapter: makes of that a function of all that the operation takes.
    """

    variables: int
    forward: Function
    backward: Function
    adapter: Callable[[Function], Function] | None = None

    def bind(self, definition: Function) -> Function:
        def call(*args: Any) -> Tensor:
            if not torch.is_grad_enabled():
                return self.forward(SimpleNamespace(wants_gradients=False), *args)
            return _apply(self, definition, *args)

        return self.adapter(call) if self.adapter else call


class _ByKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Differentiable, definition: Function, *args: Any) -> Tensor:
        ctx.wants_gradients = True
        result = kernel.forward(ctx, *args)
        ctx.save_for_backward(result, *args[: kernel.variables])
        ctx.call = kernel, definition, args[kernel.variables :]
        return result

    @staticmethod
    def backward(ctx: Any, d_result: Tensor) -> tuple[Tensor | None, ...]:
        (result, *variables), (kernel, definition, others) = ctx.saved_tensors, ctx.call
        # Grad mode is on in a backward pass only if that is to be differentiated in turn.
        if (
            torch.is_grad_enabled()
            or is_transformed(d_result)
            or _functorch.is_legacy_batchedtensor(d_result)
        ):
            gradients = _by_definition(definition, variables, others, d_result)
        else:
            gradients = kernel.backward(ctx, d_result, result, *variables, *others)
        return None, None, *gradients, *[None] * len(others)


# Without the Python wrapper of `Function.apply`, which serves only `torch.func`.
_apply: Function = super(torch.autograd.Function, _ByKernel).apply


def _by_definition(
    definition: Function, variables: list[Any], others: Any, d_result: Tensor
) -> list[Tensor | None]:
    given = {n: x for n, x in enumerate(variables) if x is not None}

    def of_given(tensors: dict[int, Tensor]) -> Tensor:
        return definition(*map(tensors.get, range(len(variables))), *others)

    (gradients,) = torch.func.vjp(of_given, given)[1](d_result)
    return [gradients.get(n) for n in range(len(variables))]
