"""The average of several sets of weights, on their manifold."""

from collections.abc import Iterable, Mapping

from torch import Tensor

from hyper_mt.geometry.lorentz import centroid, project


def average_weights(state_dicts: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Centroids for tensors named `points`, and means for the rest. Reads one set at a time."""
    totals: dict[str, Tensor] = {}
    for count, state in enumerate(state_dicts, 1):  # noqa: B007
        totals = {name: totals.get(name, 0) + weight.double() for name, weight in state.items()}
    means = {name: total / count for name, total in totals.items()}
    return {
        name: (project(centroid(mean)) if is_points(name) else mean).to(state[name].dtype)
        for name, mean in means.items()
    }


def is_points(name: str) -> bool:
    """A state dict does not record manifolds, so every table of Lorentz points bears this name."""
    return name.rpartition(".")[2] == "points"
