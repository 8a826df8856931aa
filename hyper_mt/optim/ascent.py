"""SAM's way uphill and back: lines 2 and 4 of the five in `sam.py`."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from hyper_mt.geometry.manifold import manifold_of
from hyper_mt.ops.moves import carry_back, climb, squared_gradient_norms
from hyper_mt.optim.gradients import dense, moving_weights, total_norm


class Ascent:
    """Inside its block the weights are w_adv = R_w(ρ·g), and after it a saved copy of w."""

    def __init__(self, gradients: dict[Tensor, Tensor], rho: float, normalize: bool) -> None:
        self._gradients, self._rho, self._normalize = gradients, rho, normalize
        self._uphill: dict[Tensor, Tensor] = {}  # of the points whose gradients are still there
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> "Ascent":
        weights = list(self._gradients)
        with contextlib.ExitStack() as exits, moving_weights():
            if weights:
                self._saved = dict(zip(weights, torch._foreach_mul(weights, 1.0), strict=True))
                exits.callback(self._restore)
                self._ascend()
            self._gradients, self._exits = {}, exits.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._exits.close()

    def carry_back(self) -> None:
        """After the block: replace the points' gradients by Δ."""
        while self._uphill:
            points, uphill = self._uphill.popitem()
            if points.grad is not None:
                points.grad = _carried(points.detach(), manifold_of(points), uphill, points.grad)

    def carry_back_on_arrival(self) -> None:
        """Inside the block: do that as autograd computes them, before anything sums them."""
        while self._uphill:
            points, uphill = self._uphill.popitem()
            carry = functools.partial(_carried, self._saved[points], manifold_of(points), uphill)
            hook = points.register_hook(lambda gradient, carry=carry: carry(gradient.clone()))
            self._exits.callback(hook.remove)

    def _ascend(self) -> None:
        flat = {p: dense(g) for p, g in self._gradients.items() if manifold_of(p) is None}
        curved = [
            (p, manifold_of(p), dense(g)) for p, g in self._gradients.items() if p not in flat
        ]
        rho = next(iter(self._gradients)).new_full((), self._rho)
        if self._normalize:
            squares = sum(squared_gradient_norms(p.detach(), m, g).sum() for p, m, g in curved)
            rho = per_length(self._rho, squares + total_norm(flat.values()).square())
        if flat:
            torch._foreach_add_([*flat], torch._foreach_mul([*flat.values()], rho))
        for points, manifold, gradient in curved:
            self._uphill[points] = climb(points.detach(), manifold, gradient, rho)
            points.copy_(self._uphill[points])

    def _restore(self) -> None:
        with moving_weights():
            torch._foreach_copy_([*self._saved], [*self._saved.values()])
        self._saved = {}


@contextlib.contextmanager
def rewinding(parameters: Iterable[Tensor]) -> Iterator[None]:
    """After the block, torch draws again the random numbers that it drew inside."""
    cpu_state, devices = torch.get_rng_state(), {p.device for p in parameters if not p.is_cpu}
    states = {d: torch.get_device_module(d).get_rng_state(d) for d in devices}
    yield
    torch.set_rng_state(cpu_state)
    for device, state in states.items():
        torch.get_device_module(device).set_rng_state(state, device)


def per_length(rho: float, squared_norm: Tensor) -> Tensor:
    """ρ/‖g‖."""
    return torch.where(squared_norm <= 0, 0.0, rho / squared_norm.sqrt())


def _carried(points: Tensor, manifold: Any, uphill: Tensor, gradient: Tensor) -> Tensor:
    with moving_weights():
        carried: Tensor = carry_back(points, manifold, dense(gradient), uphill)
        return carried.sparse_mask(gradient.coalesce()) if gradient.is_sparse else carried
