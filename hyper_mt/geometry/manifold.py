"""The hyperboloid as a geoopt manifold."""

import math
from typing import Any

import geoopt
from torch import Tensor

from hyper_mt.geometry import lorentz

Verdict = tuple[bool, str | None]


class Hyperboloid(geoopt.Manifold):
    """What an optimizer needs of a space of constant curvature, flat space included.

    Args:
        max_radius: if given, `retr` and `projx` keep ‖x̄‖ within its sinh, which at curvature −1
            is this distance from the origin. float32 loses the manifold near radius 8.
    """

    name, ndim, reversible = "Hyperboloid", 1, False
    c = 1.0  # minus the curvature

    def __init__(self, max_radius: float | None = None, curvature: float = -1.0) -> None:
        if max_radius is not None and not max_radius > 0:
            raise ValueError(f"max_radius must be positive, not {max_radius}")
        if not -math.inf < curvature <= 0:
            raise ValueError(f"curvature must be 0 or less, not {curvature}")
        super().__init__()
        self.max_radius, self.c = max_radius, abs(float(curvature))

    def projx(self, x: Tensor) -> Tensor:
        return lorentz.project(x, self.max_radius, self.c)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return lorentz.with_time(u, lorentz.space_dot(x, u) / lorentz.cosh_radius(x, self.c))

    def egrad2rgrad(self, x: Tensor, u: Tensor) -> Tensor:
        return lorentz.riemannian_gradient(x, u, self.c)

    def inner(self, x: Any, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False) -> Tensor:
        product = lorentz.inner(u, u if v is None else v, self.c)
        return product if keepdim else product[..., 0]

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        return lorentz.squared_length(u, self.c) if v is None else lorentz.inner(u, v, self.c)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return lorentz.expmap(x, u, None, self.c)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return lorentz.expmap(x, u, self.max_radius, self.c)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return lorentz.transport(x, y, v, self.c)

    def _check_point_on_manifold(
        self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> Verdict:
        """Against x₀, not 1: rounding grows with the coordinates."""
        if (lorentz.drift(x, self.c) <= atol + rtol * x[..., 0]).all():
            return True, None
        return False, f"x₀ does not follow from the other coordinates, with {atol=} and {rtol=}"

    def _check_vector_on_tangent(
        self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> Verdict:
        error = (Hyperboloid.proju(self, x, u) - u).norm(dim=-1)
        if (error <= atol + rtol * u.norm(dim=-1)).all():
            return True, None
        return False, f"⟨x,u⟩ is not 0, with {atol=} and {rtol=}"

    def extra_repr(self) -> str:
        return f"max_radius={self.max_radius}, curvature={0 - self.c:g}"


class Lorentz(Hyperboloid, geoopt.Lorentz):
    """geoopt's hyperboloid at curvature −1, made fit for an optimizer's short moves.

    Transport is in closed form, where geoopt's divides by the squared distance, and
    converting a gradient leaves its argument alone.
    """

    name, inner, proju = geoopt.Lorentz.name, geoopt.Lorentz.inner, geoopt.Lorentz.proju

    def __init__(self, max_radius: float | None = None) -> None:
        super().__init__(max_radius)


def hyperboloid(max_radius: float | None, curvature: float) -> Hyperboloid:
    """At curvature −1, with all of geoopt's methods."""
    return Lorentz(max_radius) if curvature == -1 else Hyperboloid(max_radius, curvature)


def manifold_of(parameter: Tensor) -> Any:
    """The geometry that optimizers should use for a parameter; None if it is flat."""
    manifold: Any = getattr(parameter, "manifold", None)
    if manifold is None or isinstance(manifold, geoopt.Euclidean):
        return None
    if type(manifold) is geoopt.Lorentz and manifold.k == 1:
        return _UNBOUNDED
    return manifold


_UNBOUNDED = Lorentz()
