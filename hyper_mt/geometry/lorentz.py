"""The hyperboloid of curvature −1, as functions over the last dimension.

A point is x = (x₀, x̄) with ⟨x,x⟩ = −1 and x₀ > 0. Its dimension counts the time coordinate x₀.
"""

import math

import torch
from torch import Tensor

# Squared lengths below this count as zero. Its inverse, and that of its root, fit float32.
NEGLIGIBLE = 1e-30


def axis(x: Tensor, index: int) -> Tensor:
    """The mask, shape (d,), of one coordinate of x."""
    return torch.arange(x.shape[-1], device=x.device) == index


def with_time(x: Tensor, time: Tensor | float) -> Tensor:
    """(time, x̄)."""
    return torch.where(axis(x, 0), time, x)


def flip_time(x: Tensor) -> Tensor:
    """(−x₀, x̄), which turns the Lorentz inner product into a dot product."""
    return x * (1 - 2 * axis(x, 0).to(x.dtype))


def dot(x: Tensor, y: Tensor) -> Tensor:
    """The Euclidean x·y, shape (..., 1)."""
    return (x * y).sum(-1, keepdim=True)


def inner(x: Tensor, y: Tensor) -> Tensor:
    """⟨x,y⟩ = −x₀y₀ + x̄·ȳ, shape (..., 1)."""
    return dot(flip_time(x), y)


def project(x: Tensor, max_radius: float | None = None) -> Tensor:
    """The point with x's space part, drawn in to `max_radius` from the origin if it is farther."""
    space = with_time(x, 0.0)
    squared_norm = dot(space, space)
    if max_radius is not None:
        limit = math.sinh(max_radius) ** 2
        space = space * (limit / squared_norm.clamp_min(limit)).sqrt()
        squared_norm = squared_norm.clamp_max(limit)
    return with_time(space, (1 + squared_norm).sqrt())


def riemannian_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """h + ⟨x,h⟩x, where h is the Euclidean gradient with its time coordinate negated."""
    return flip_time(gradient) + dot(x, gradient) * x


def squared_length(tangent: Tensor) -> Tensor:
    """⟨u,u⟩, which only rounding can make negative."""
    return inner(tangent, tangent).clamp_min(0)


def expmap(x: Tensor, tangent: Tensor, max_radius: float | None = None) -> Tensor:
    """cosh(r)·x + sinh(r)·u/r with r = √⟨u,u⟩, then x₀ recomputed from x̄."""
    length = squared_length(tangent).clamp_min(NEGLIGIBLE).sqrt()
    # A move longer than the ball is wide ends on its rim anyway, and its cosh could overflow.
    travelled = length if max_radius is None else length.clamp_max(2 * max_radius + 8)
    return project(travelled.cosh() * x + travelled.sinh() / length * tangent, max_radius)


def transport(x: Tensor, y: Tensor, tangent: Tensor) -> Tensor:
    """Parallel transport from x to y: v + ⟨y,v⟩/(1 − ⟨x,y⟩)·(x + y)."""
    return tangent + inner(y, tangent) / (1 - inner(x, y)).clamp_min(2) * (x + y)


def centroid(mean: Tensor) -> Tensor:
    """c/√(−⟨c,c⟩): the centroid of points whose weighted mean is c."""
    # Weights that sum to 1 give −⟨c,c⟩ ≥ 1, so the bound only undoes rounding.
    return mean * (-inner(mean, mean)).clamp_min(1).rsqrt()


def radius(x: Tensor) -> Tensor:
    """The distance from the origin, arcosh(x₀), shape (...)."""
    return x[..., 0].clamp_min(1).acosh()


def drift(x: Tensor) -> Tensor:
    """How far x is off the manifold: |x₀ − √(1 + ‖x̄‖²)|, shape (...)."""
    return (x[..., 0] - (1 + x[..., 1:].square().sum(-1)).sqrt()).abs()


def random_points(count: int, dim: int, distance: float = 1.0) -> Tensor:
    """Points at `distance` from the origin in uniformly random directions, shape (count, dim)."""
    directions = torch.nn.functional.normalize(with_time(torch.randn(count, dim), 0.0), dim=-1)
    return project(math.sinh(distance) * directions)
