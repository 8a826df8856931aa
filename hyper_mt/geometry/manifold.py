"""The hyperboloid as a geoopt manifold."""

from typing import Any

import geoopt
from torch import Tensor

from hyper_mt.geometry import lorentz


class Lorentz(geoopt.Lorentz):
    """geoopt's hyperboloid at curvature −1, made fit for an optimizer's short moves.

    Transport is in closed form, where geoopt's divides by the squared distance, and
    converting a gradient leaves its argument alone.

    Args:
        max_radius: if given, `retr` and `projx` keep points within this distance of the
            origin. float32 loses the manifold near radius 8.
    """

    def __init__(self, max_radius: float | None = None) -> None:
        if max_radius is not None and not max_radius > 0:
            raise ValueError(f"max_radius must be positive, not {max_radius}")
        super().__init__(k=1.0)
        self.max_radius = max_radius

    def projx(self, x: Tensor) -> Tensor:
        return lorentz.project(x, self.max_radius)

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return lorentz.riemannian_gradient(x, u)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        return lorentz.squared_length(u) if v is None else lorentz.inner(u, v)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return lorentz.expmap(x, u)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return lorentz.expmap(x, u, self.max_radius)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return lorentz.transport(x, y, v)

    def extra_repr(self) -> str:
        return f"max_radius={self.max_radius}"


def manifold_of(parameter: Tensor) -> Any:
    """The geometry that optimizers should use for a parameter; None if it is flat."""
    manifold: Any = getattr(parameter, "manifold", None)
    if isinstance(manifold, geoopt.Euclidean):
        return None
    if type(manifold) is geoopt.Lorentz and manifold.k == 1:
        return _UNBOUNDED
    return manifold


_UNBOUNDED = Lorentz()
