"""The hyperboloid, as functions over the last dimension.

A point is x = (x₀, x̄) with ⟨x,x⟩ = −1 and x₀ > 0. Its dimension counts the time coordinate x₀.
Each docstring gives the formula for that, the default curvature of −1.

At curvature −c, ‖x̄‖² = 2u + c·u² with u = x₀ − 1, and a tangent v has length √(‖v̄‖² − c·v₀²).
That is the hyperboloid of radius 1/√c, with its time axis scaled to stay finite as c falls to 0.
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


def flip_time(x: Tensor, c: float = 1.0) -> Tensor:
    """(−x₀, x̄), which turns the Lorentz inner product into a dot product."""
    return x * (1 - (1 + c) * axis(x, 0).to(x.dtype))


def dot(x: Tensor, y: Tensor) -> Tensor:
    """The Euclidean x·y, shape (..., 1)."""
    return (x * y).sum(-1, keepdim=True)


def space_dot(x: Tensor, y: Tensor) -> Tensor:
    """x̄·ȳ, shape (..., 1)."""
    return dot(x[..., 1:], y[..., 1:])


def inner(x: Tensor, y: Tensor, c: float = 1.0) -> Tensor:
    """⟨x,y⟩ = −x₀y₀ + x̄·ȳ, shape (..., 1)."""
    return dot(flip_time(x, c), y)


def cosh_radius(x: Tensor, c: float = 1.0) -> Tensor:
    """x₀, shape (..., 1). In general √(1 + c‖x̄‖²): the cosh of √c times the radius."""
    return c * x[..., :1] + (1 - c)


def project(x: Tensor, max_radius: float | None = None, c: float = 1.0) -> Tensor:
    """The point with x's space part, cut to a norm of sinh(max_radius) if it is longer."""
    squared_norm = space_dot(x, x)
    if max_radius is not None:
        limit = math.sinh(max_radius) ** 2
        x = x * (limit / squared_norm.clamp_min(limit)).sqrt()
        squared_norm = squared_norm.clamp_max(limit)
    return with_time(x, 1 + squared_norm / (1 + (1 + c * squared_norm).sqrt()))


def riemannian_gradient(x: Tensor, gradient: Tensor, c: float = 1.0) -> Tensor:
    """h + ⟨x,h⟩x, where h is the Euclidean gradient with its time coordinate negated."""
    cosh, outward, d_time = cosh_radius(x, c), space_dot(x, gradient), gradient[..., :1]
    time = cosh * outward + d_time * (x[..., :1] - 1) * (cosh + 1)
    return with_time(gradient + (cosh * d_time + c * outward) * x, time)


def squared_length(tangent: Tensor, c: float = 1.0) -> Tensor:
    """⟨u,u⟩, which only rounding can make negative. Of x − y, the squared Lorentz distance."""
    return inner(tangent, tangent, c).clamp_min(0)


def expmap(x: Tensor, tangent: Tensor, max_radius: float | None = None, c: float = 1.0) -> Tensor:
    """cosh(r)·x + sinh(r)·u/r with r = √⟨u,u⟩, then x₀ recomputed from x̄."""
    length = (c * squared_length(tangent, c)).clamp_min(NEGLIGIBLE).sqrt()
    # A move longer than the ball is wide ends on its rim anyway, and its cosh could overflow.
    travelled = length if max_radius is None else length.clamp_max(2 * max_radius + 8)
    return project(travelled.cosh() * x + travelled.sinh() / length * tangent, max_radius, c)


def transport(x: Tensor, y: Tensor, tangent: Tensor, c: float = 1.0) -> Tensor:
    """Parallel transport from x to y: v + ⟨y,v⟩/(1 − ⟨x,y⟩)·(x + y)."""
    cosh_x, cosh_y = cosh_radius(x, c), cosh_radius(y, c)
    along = space_dot(y, tangent) - cosh_y * tangent[..., :1]
    factor = along / (1 + cosh_x * cosh_y - c * space_dot(x, y)).clamp_min(2)
    return tangent + factor * with_time(c * (x + y), cosh_x + cosh_y)


def centroid(mean: Tensor) -> Tensor:
    """c/√(−⟨c,c⟩): the centroid of points whose weighted mean is c."""
    # Weights that sum to 1 give −⟨c,c⟩ ≥ 1, so the bound only undoes rounding.
    return mean * (-inner(mean, mean)).clamp_min(1).rsqrt()


def centroid_at(mean: Tensor, c: float) -> Tensor:
    """`centroid`, at any curvature."""
    square = cosh_radius(mean, c).square() - c * space_dot(mean, mean)
    return project(mean * square.clamp_min(1).rsqrt(), None, c)


def radius(x: Tensor, c: float = 1.0) -> Tensor:
    """The distance from the origin, arsinh‖x̄‖, shape (...)."""
    norm = torch.linalg.vector_norm(x[..., 1:], dim=-1)
    return (c**0.5 * norm).asinh() / c**0.5 if c else norm


def drift(x: Tensor, c: float = 1.0) -> Tensor:
    """How far x is off the manifold: |x₀ − √(1 + ‖x̄‖²)|, shape (...)."""
    squared_norm = torch.linalg.vector_norm(x[..., 1:], dim=-1).square()
    return (x[..., 0] - 1 - squared_norm / (1 + (1 + c * squared_norm).sqrt())).abs()


def random_points(count: int, dim: int, distance: float = 1.0) -> Tensor:
    """Points at `distance` from the origin in uniformly random directions, shape (count, dim)."""
    directions = torch.nn.functional.normalize(with_time(torch.randn(count, dim), 0.0), dim=-1)
    return project(math.sinh(distance) * directions)
