"""Trained points, to be measured, drawn or written out."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hyper_mt.geometry import lorentz
from hyper_mt.geometry.manifold import manifold_of


@dataclass(frozen=True)
class Points:
    """Rows in the form of `lorentz.py` at curvature −c, or plain vectors if c is None."""

    rows: Tensor
    c: float | None

    @classmethod
    def of(cls, table: Tensor) -> "Points":
        manifold = manifold_of(table)
        return cls(
            table.detach().to("cpu", torch.float64), None if manifold is None else manifold.c
        )

    @classmethod
    def at(cls, x: Tensor, c: float | None) -> "Points":
        """With x's space parts."""
        return cls(x if c is None else lorentz.project(x.double(), None, c), c)

    def __getitem__(self, index: Any) -> "Points":
        return Points(self.rows[index], self.c)

    def centroid(self) -> "Points":
        mean = self.rows.mean(0)
        return Points(mean if self.c is None else lorentz.centroid_at(mean, self.c), self.c)

    def distances(self, other: "Points") -> Tensor:
        """Along geodesics."""
        if not self.c:
            return (self.space - other.space).norm(dim=-1)
        chord = (self.c * lorentz.squared_length(self.rows - other.rows, self.c)[..., 0]).sqrt()
        return 2 * (chord / 2).asinh() / self.c**0.5

    def radii(self) -> Tensor:
        return lorentz.radius(self.rows, self.c) if self.c else self.space.norm(dim=-1)

    def centred_on(self, centre: "Points") -> "Points":
        """After the isometry that takes `centre` straight to the origin."""
        if not self.c:
            return Points.at(self.rows - centre.rows, self.c)
        cosh, own_cosh = (lorentz.cosh_radius(x.rows, self.c) for x in (centre, self))
        along = self.c * lorentz.space_dot(self.rows, centre.rows) / (1 + cosh) - own_cosh
        return Points.at(self.rows + along * centre.rows, self.c)

    @property
    def space(self) -> Tensor:
        return self.rows if self.c is None else self.rows[..., 1:]

    def on_hyperboloid(self) -> Tensor:
        """With ⟨x,x⟩ = −1/c, time first. Flat points have no time."""
        if not self.c:
            return self.space
        return torch.cat([lorentz.cosh_radius(self.rows, self.c) / self.c**0.5, self.space], -1)

    def in_ball(self) -> Tensor:
        """In the Poincaré ball of radius 1/√c."""
        assert self.c
        return self.space / (1 + lorentz.cosh_radius(self.rows, self.c))
