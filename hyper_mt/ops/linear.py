"""The linear map of a fully hyperbolic network."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.geometry.lorentz import axis
from hyper_mt.ops.dispatch import operation
from hyper_mt.ops.dropout import Dropout, draw_dropout, drop
from hyper_mt.ops.lift import lift
from hyper_mt.ops.probe import variable


def _examples() -> Iterator[tuple[Any, ...]]:
    x, log_scale = variable(9, 40), variable(3, size=2)
    weight, dropout = variable(96, 40, size=0.3), draw_dropout(x, 0.3)
    yield x, weight, variable(96), log_scale, None, 2, dropout, None
    # An ε shows on small numbers, and a bound on large ones.
    for size, is_space in (1e-4, None), (30, None), (1, (torch.arange(40) % 20 > 0).float()):
        x, residual = variable(9, 40, size=size), variable(9, 64, size=size)
        yield x, variable(64, 40, size=0.1), None, variable(1, size=4), residual, 1, None, is_space


def _fits(x: Tensor, weight: Tensor, _bias: Any, _log_scale: Any, residual: Any, *_: Any) -> bool:
    """A kernel would read past an array's end, where the definition broadcasts or refuses."""
    (outputs, inputs), shape = weight.shape[-2:], x.shape
    is_like = residual is None or (
        residual.shape == (*shape[:-1], outputs) and residual.dtype == x.dtype
    )
    return is_like and shape[-1] == inputs and weight.dtype == x.dtype and 0 not in shape


@operation(_examples, _fits)
def lorentz_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    log_scale: Tensor,
    residual: Tensor | None,
    heads: int,
    dropout: Dropout | None,
    is_space: Tensor | None,
) -> Tensor:
    """lift(W·dropout(x) + b + residual): (..., inputs) → (..., outputs).

    The outputs are a row of points, `heads` of them for each entry of `log_scale`. If `is_space`
    is given, only the inputs that it marks with 1 count, and the residual's time does not.
    """
    weight, residual = without_time(weight, residual, is_space)
    # Autocast may round this product, but nothing after it.
    z = functional.linear(drop(x, dropout) if dropout else x, weight).to(weight.dtype)
    if bias is not None:
        z = z + bias
    if residual is not None:
        z = z + residual
    points = z.unflatten(-1, (len(log_scale), heads, -1))
    return lift(points, log_scale.exp()[:, None, None]).flatten(-3)


def without_time(
    weight: Tensor, residual: Tensor | None, is_space: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    if is_space is None:
        return weight, residual
    if residual is not None:
        residual = residual * (~axis(residual, 0)).to(residual.dtype)
    return weight * is_space, residual
