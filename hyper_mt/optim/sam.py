"""Riemannian sharpness-aware minimisation (Yun and Yang, NeurIPS 2023).

With R the retraction, T the vector transport and grad the Riemannian gradient:

1. g = grad L(w)
2. w_adv = R_w(ρ·g)
3. g_adv = grad L(w_adv), on the same batch
4. Δ = T from w_adv back to w of g_adv
5. the base optimizer steps from w with Δ
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import geoopt
import torch
from geoopt.optim.mixin import OptimMixin
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from hyper_mt.geometry.manifold import manifold_of
from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.ops.moves import carry_back, climb
from hyper_mt.optim.adam import RiemannianAdam


class RiemannianSAM(torch.optim.Optimizer):
    """Makes a Riemannian optimizer step with the gradient from a point a little uphill.

    The two share their parameter groups and state, so a scheduler may be attached to either,
    and either's `state_dict` holds everything.

    Args:
        base_optimizer: our `RiemannianAdam`, or geoopt's `RiemannianAdam` or `RiemannianSGD`.
        rho: how far to ascend. 0 gives the base optimizer, in one pass.
        normalize: ascend by ρ·g/‖g‖, with one Riemannian norm over all parameters, in place
            of the paper's ρ·g, which depends on the scale of the loss.
        max_grad_norm: if given, `step` clips the second gradient to this Euclidean norm.
    """

    def __init__(
        self,
        base_optimizer: torch.optim.Optimizer,
        rho: float = 0.05,
        normalize: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        if not 0 <= rho < math.inf:
            raise ValueError(f"rho must be 0 or more, not {rho}")
        self.base_optimizer = base_optimizer
        self.rho, self.normalize, self.max_grad_norm = rho, normalize, max_grad_norm
        super().__init__(base_optimizer.param_groups, base_optimizer.defaults)
        is_riemannian = isinstance(base_optimizer, RiemannianAdam | OptimMixin)
        if not is_riemannian and any(manifold_of(p) for p in self._parameters()):
            raise TypeError(
                f"{type(base_optimizer).__name__} would move points off their manifold: "
                "use RiemannianAdam or one of geoopt's optimizers"
            )
        self._uphill: list[tuple[Tensor, Tensor]] = []
        self._share(base_optimizer)
        base_optimizer.register_load_state_dict_post_hook(self._share)
        recheck_kernels()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, and return the loss from before it.

        The closure zeroes the gradients, computes the loss, calls backward and returns the loss.
        It is called twice, with the same torch random numbers. If it raises, or the gradient is
        not finite (a FloatingPointError), weights and state stay as they were.
        """
        if closure is None:
            raise TypeError("RiemannianSAM.step needs a closure: it computes two gradients")
        rewind = _random_state_restorer({p.device for p in self._parameters()})
        with torch.enable_grad():
            loss = closure()
            if self.rho > 0:
                with self.ascended():
                    rewind()
                    closure()
        norm = get_total_norm([p.grad for p in self._parameters() if p.grad is not None])
        if not norm.isfinite():
            self._uphill = []
            raise FloatingPointError("the gradient is NaN or infinite; no step was taken")
        if self.max_grad_norm is not None:
            clip_grads_with_norm_(self._parameters(), self.max_grad_norm, norm)
        self.descend()
        return loss

    @contextlib.contextmanager
    def ascended(self) -> Iterator[None]:
        """Lines 1 and 2: the weights are w_adv inside the block, and a saved copy of w after it.

        Enter with the first gradient in `.grad`, which is cleared, and compute the second inside.
        """
        moving = [p for p in self._parameters() if p.grad is not None]
        if not moving:
            raise RuntimeError("no parameter has a gradient: the closure must call backward()")
        with torch.no_grad():
            saved = torch._foreach_mul(moving, 1.0)  # a copy of each, in one call
        try:
            self._ascend(moving)
            self.zero_grad()
            yield
        except BaseException:
            self._uphill = []
            raise
        finally:
            with torch.no_grad():
                torch._foreach_copy_(moving, saved)

    @torch.no_grad()
    def descend(self) -> None:
        """Lines 4 and 5. Scale or clip the second gradient before this call."""
        for points, uphill in self._uphill:
            if points.grad is not None:
                points.grad = carry_back(points.detach(), manifold_of(points), points.grad, uphill)
        self._uphill = []
        self.base_optimizer.step()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.base_optimizer.load_state_dict(state_dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.base_optimizer, self.rho, self.normalize, self.max_grad_norm)

    @torch.no_grad()
    def _ascend(self, parameters: list[Any]) -> None:
        flat = [p for p in parameters if manifold_of(p) is None]
        curved = [(p, manifold) for p in parameters if (manifold := manifold_of(p))]
        rho = parameters[0].new_full((), self.rho)
        if self.normalize:
            squares = sum(_squared_norm(manifold, p.detach(), p.grad) for p, manifold in curved)
            norm = (squares + get_total_norm([p.grad for p in flat]).square()).sqrt()
            rho = torch.where(norm == 0, 0.0, rho / norm)
        if flat:
            torch._foreach_add_(flat, torch._foreach_mul([p.grad for p in flat], rho))
        self._uphill = []
        for points, manifold in curved:
            uphill = climb(points.detach(), manifold, points.grad, rho)
            self._uphill.append((points, uphill))
            points.copy_(uphill)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _share(self, base_optimizer: torch.optim.Optimizer) -> None:
        self.param_groups, self.state = base_optimizer.param_groups, base_optimizer.state


def _squared_norm(manifold: geoopt.Manifold, points: Tensor, gradient: Tensor) -> Tensor:
    """‖g‖², as the loss's derivative along its Riemannian gradient g."""
    squares: Tensor = gradient * manifold.egrad2rgrad(points, gradient.clone())
    return squares.sum().clamp_min(0)


def _random_state_restorer(devices: set[torch.device]) -> Callable[[], None]:
    """A function that puts torch's generators back to where they are now."""
    cpu_state = torch.get_rng_state()
    states = {d: torch.get_device_module(d).get_rng_state(d) for d in devices if d.type != "cpu"}

    def restore() -> None:
        torch.set_rng_state(cpu_state)
        for device, state in states.items():
            torch.get_device_module(device).set_rng_state(state, device)

    return restore
