"""The average of several sets of weights, on their manifold."""

from collections.abc import Iterable, Mapping

import geoopt
from torch import Tensor

from hyper_mt.geometry.lorentz import centroid_at
from hyper_mt.geometry.manifold import Hyperboloid


def average_weights(
    state_dicts: Iterable[Mapping[str, Tensor]], manifolds: Mapping[str, geoopt.Manifold | None]
) -> dict[str, Tensor]:
    """Centroids of Lorentz points, and means of the rest. Reads one set at a time."""
    totals: dict[str, Tensor] = {}
    for count, state in enumerate(state_dicts, 1):  # noqa: B007
        totals = {name: totals.get(name, 0) + weight.double() for name, weight in state.items()}
    return {
        name: _onto(manifolds.get(name), total / count).to(state[name].dtype)
        for name, total in totals.items()
    }


def _onto(manifold: geoopt.Manifold | None, mean: Tensor) -> Tensor:
    if isinstance(manifold, Hyperboloid):
        return centroid_at(mean, manifold.c)
    return mean if manifold is None else manifold.projx(mean)
