"""Riemannian sharpness: how the loss rises along geodesics that leave the trained weights."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from hyper_mt.data.dictionary import PAD
from hyper_mt.data.pool import chunks
from hyper_mt.geometry import lorentz
from hyper_mt.geometry.manifold import hyperboloid, manifold_of
from hyper_mt.optim.ascent import Ascent

ASCENT_RADII = 0.025, 0.05, 0.1, 0.2, 0.4
# Among a million directions nearly all are flat, so a random one must be followed much farther.
RANDOM_RADII = 1.0, 2.0, 4.0, 8.0
SENTENCES_PER_BATCH = 32


@dataclass(frozen=True)
class Sharpness:
    """The loss's rise in nats a token, by the Riemannian length of the move."""

    ascent: dict[float, float]
    random: dict[float, float]


def measure_sharpness(
    model: nn.Module, pairs: Sequence[tuple[Tensor, Tensor]], smoothing: float
) -> Sharpness:
    """On pairs of ids. `model` maps (source, previous) to logits, and loses its radius bound."""
    parameters = list(model.parameters())
    for parameter in filter(manifold_of, parameters):
        vars(parameter)["manifold"] = hyperboloid(None, -manifold_of(parameter).c)
    loss = _Loss(model, pairs, smoothing)
    model.zero_grad()
    at_rest = loss(with_gradient=True)
    gradient = [p.grad for p in parameters]

    def rise(direction: Sequence[Tensor | None], radius: float) -> float:
        parts = zip(parameters, direction, strict=True)
        with Ascent(
            {p: part.clone() for p, part in parts if part is not None}, radius, normalize=True
        ):
            return loss(with_gradient=False) - at_rest

    generator = torch.Generator().manual_seed(0)
    forth = [_random_direction(p, generator) for p in parameters]
    # The mean of both ways cancels the slope, and leaves the curvature.
    both_ways = forth, [-part for part in forth]
    return Sharpness(
        ascent={radius: rise(gradient, radius) for radius in ASCENT_RADII},
        random={r: statistics.fmean(rise(way, r) for way in both_ways) for r in RANDOM_RADII},
    )


class _Loss:
    """The mean label-smoothed loss of a token."""

    def __init__(
        self, model: nn.Module, pairs: Sequence[tuple[Tensor, Tensor]], smoothing: float
    ) -> None:
        self.model, self.smoothing = model, smoothing
        self.tokens = sum(len(target) for _, target in pairs)
        # Rolling puts the target's EOS first, where fairseq starts a translation.
        rows = sorted(((s, t.roll(1), t) for s, t in pairs), key=lambda row: len(row[2]))
        self.batches = [
            [pad_sequence(list(column), True, PAD) for column in zip(*batch, strict=True)]
            for batch in chunks(rows, SENTENCES_PER_BATCH)
        ]

    def __call__(self, with_gradient: bool) -> float:
        total = 0.0
        for source, previous, target in self.batches:
            with torch.set_grad_enabled(with_gradient):
                logits = self.model(source, previous)[target != PAD]
                # torch gives the target a share of the smoothing too; fairseq does not.
                share = self.smoothing * logits.shape[1] / (logits.shape[1] - 1)
                loss = functional.cross_entropy(
                    logits, target[target != PAD], reduction="sum", label_smoothing=share
                )
            if with_gradient:
                loss.backward()
            total += loss.item()
        return total / self.tokens


def _random_direction(parameter: Tensor, generator: torch.Generator) -> Tensor:
    """The Euclidean gradient whose Riemannian one is a standard normal tangent vector."""
    noise = torch.randn(parameter.shape, generator=generator, dtype=parameter.dtype)
    if (manifold := manifold_of(parameter)) is None:
        return noise
    origin = lorentz.project(torch.zeros_like(noise))
    tangent = manifold.transp(origin, parameter.detach(), lorentz.with_time(noise, 0.0))
    return lorentz.flip_time(tangent, manifold.c)
