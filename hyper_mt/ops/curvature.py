"""Attention and logits at curvature −c, by the operations of curvature −1.

With `space_only`, a point is its space part x̄, and its time follows from the curvature. Write
t = √(1 + c‖x̄‖²), and u = ‖x̄‖²/(1 + t). Then

- half the squared distance from q to k is t_q·u_k − q̄·k̄ + u_q, whose last term a softmax ignores;
- the centroid of points v̄ is that of the points (t, √c·v̄) of curvature −1, divided by √c.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from hyper_mt.geometry.lorentz import cosh_radius, project, with_time
from hyper_mt.ops.dispatch import operation
from hyper_mt.ops.probe import variable

# Stands in for √c = 0. Its square is lost in any sum, and dividing by it is exact.
_FLAT = 2.0**-40


def value_scale(c: float) -> float:
    return max(float(c**0.5), _FLAT)


def _examples() -> Iterator[tuple[Any, ...]]:
    for c in 0.0, 2.5:
        yield variable(9, 120), c, "qkv", 2


@operation(_examples, lambda x, *_: x.numel() > 0)
def recurve(x: Tensor, c: float, roles: str, heads: int) -> Tensor:
    """A query becomes (t, x̄), a key (1 + u, x̄), and a value (t, √c·x̄).

    Args:
        x: a row of points, `heads` of them for each of the `roles`: q, k or v.
    """
    forms = []
    for role, points in zip(
        roles, x.unflatten(-1, (len(roles), heads, -1)).unbind(-3), strict=True
    ):
        key = project(points, None, c)
        space = value_scale(c) * points if role == "v" else points
        forms.append(key if role == "k" else with_time(space, cosh_radius(key, c)))
    return torch.stack(forms, -3).flatten(-3)
