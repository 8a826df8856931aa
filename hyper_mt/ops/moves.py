"""The optimizers' moves of points. The kernels serve tables of Lorentz points, in place."""

from collections.abc import Iterator
from typing import Any

import geoopt
import torch
from torch import Tensor

from hyper_mt.geometry.lorentz import flip_time, random_points
from hyper_mt.geometry.manifold import Hyperboloid, Lorentz
from hyper_mt.ops.cuda.capture import capturable
from hyper_mt.ops.dispatch import operation


def _is_lorentz_table(points: Tensor, manifold: Any, _: Tensor, *rest: Any) -> bool:
    moments = rest[0] if rest and isinstance(rest[0], tuple) else ()
    is_plain = points.dim() == 2 and all(map(Tensor.is_contiguous, (points, *moments)))
    return is_plain and type(manifold) in (Lorentz, Hyperboloid)


def _tables() -> Iterator[tuple[Tensor, Hyperboloid, Tensor]]:
    """Points, their manifold and a gradient: a short move, and some that end on the rim."""
    for manifold, size in (Lorentz(), 0.01), (Lorentz(1.2), 0.3), (Hyperboloid(1.3, -0.3), 0.1):
        yield manifold.projx(random_points(8, 20)), manifold, size * torch.randn(8, 20)


def _adam_examples() -> Iterator[tuple[Any, ...]]:
    for points, manifold, gradient in _tables():
        momentum = manifold.egrad2rgrad(points, gradient.roll(1, 0))
        moments = momentum, 2 * manifold.component_inner(points, momentum)
        yield (
            points,
            manifold,
            gradient,
            moments,
            (torch.tensor(0.5), torch.tensor(0.3)),
            (0.8, 0.9, 0.05),
        )


@operation(_adam_examples, _is_lorentz_table)
@capturable
def adam_step(
    points: Tensor,
    manifold: geoopt.Manifold,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    schedule: tuple[Tensor, Tensor],
    constants: tuple[float, float, float],
) -> tuple[Tensor, Tensor, Tensor]:
    """The new points, their momentum carried along, and one second moment for each point."""
    momentum, second_moment = moments
    (step_size, second_correction), (beta1, beta2, eps) = schedule, constants
    # Some of geoopt's manifolds convert a gradient in place.
    gradient = manifold.egrad2rgrad(points, gradient.clone())
    momentum = momentum.lerp(gradient, 1 - beta1)
    second_moment = second_moment.lerp(manifold.component_inner(points, gradient), 1 - beta2)
    rate = step_size / ((second_moment / second_correction).sqrt() + eps)
    moved, momentum = manifold.retr_transp(points, -rate * momentum, momentum)
    return moved, momentum, second_moment


@operation(_tables, _is_lorentz_table)
def squared_gradient_norms(points: Tensor, manifold: geoopt.Manifold, gradient: Tensor) -> Tensor:
    """Terms that sum to ‖g‖², the loss's derivative along its Riemannian gradient g."""
    return (gradient * manifold.egrad2rgrad(points, gradient.clone())).sum(-1)


@operation(lambda: ((*table, torch.tensor(0.8)) for table in _tables()), _is_lorentz_table)
@capturable
def climb(points: Tensor, manifold: geoopt.Manifold, gradient: Tensor, rho: Tensor) -> Tensor:
    """SAM's w_adv = R_w(ρ·g)."""
    return manifold.retr(points, rho * manifold.egrad2rgrad(points, gradient))


@operation(
    lambda: ((x, manifold, g, x.roll(1, 0)) for x, manifold, g in _tables()), _is_lorentz_table
)
@capturable
def carry_back(
    points: Tensor, manifold: geoopt.Manifold, gradient: Tensor, uphill: Tensor
) -> Tensor:
    """SAM's Δ, written as the Euclidean gradient that the base optimizer will convert into Δ."""
    if type(manifold).transp is geoopt.Manifold.transp:
        # geoopt has no transport here. Converting the gradient at w, not at w_adv, is one.
        return gradient
    delta = manifold.transp(uphill, points, manifold.egrad2rgrad(uphill, gradient))
    if isinstance(manifold, Hyperboloid | geoopt.Lorentz):
        return flip_time(delta, getattr(manifold, "c", 1.0))
    # On any manifold that is the gradient of v ↦ ⟨Δ,v⟩ under its metric.
    return torch.func.grad(lambda v: manifold.inner(points, delta, v, keepdim=True).sum())(delta)
