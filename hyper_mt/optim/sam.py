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
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from geoopt.optim.mixin import OptimMixin
from torch import Tensor, nn

from hyper_mt.geometry.manifold import manifold_of
from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.optim.adam import RiemannianAdam
from hyper_mt.optim.ascent import Ascent, rewinding
from hyper_mt.optim.gradients import (
    NOT_FINITE,
    add_gradients,
    gradients_of,
    moving_weights,
    take_gradients,
    total_norm,
)
from hyper_mt.optim.modules import keeping_buffers, when_replica_was_alone

Closure = Callable[[], Any]


class RiemannianSAM(torch.optim.Optimizer):
    """Makes a Riemannian optimizer step with the gradient from a point a little uphill.

    The two share their parameter groups and state, so a scheduler may be attached to either,
    and either's `state_dict` holds everything.

    Args:
        base_optimizer: our `RiemannianAdam`, one of geoopt's or, without points, one of torch's.
        rho: how far to ascend. 0 gives the base optimizer, in one pass.
        normalize: ascend by ρ·g/‖g‖, with one Riemannian norm over all parameters, in place
            of the paper's ρ·g, which depends on the scale of the loss.
        max_grad_norm: if given, the second gradient is clipped to this Euclidean norm.
        model: if given, the second pass leaves its buffers, such as batch-norm statistics, alone.
    """

    # So a GradScaler sets `grad_scale` and `found_inf` on this, and leaves the gradients scaled.
    _step_supports_amp_scaling = True
    # A loop that checks the gradients itself may turn this off. On a GPU, a check is a wait.
    checks_gradients = True

    def __init__(
        self,
        base_optimizer: torch.optim.Optimizer,
        rho: float = 0.05,
        normalize: bool = False,
        max_grad_norm: float | None = None,
        model: nn.Module | None = None,
    ) -> None:
        if not 0 <= rho < math.inf:
            raise ValueError(f"rho must be 0 or more, not {rho}")
        self.base_optimizer, self.model = base_optimizer, model
        self.rho, self.normalize, self.max_grad_norm = rho, normalize, max_grad_norm
        super().__init__(base_optimizer.param_groups, base_optimizer.defaults)
        is_riemannian = isinstance(base_optimizer, RiemannianAdam | OptimMixin)
        if not is_riemannian and any(manifold_of(p) for p in self._parameters()):
            raise TypeError(
                f"{type(base_optimizer).__name__} would move points off their manifold: "
                "use RiemannianAdam or one of geoopt's optimizers"
            )
        self._ascent: Ascent | None = None  # the one whose second gradient is in `.grad`
        self._share(base_optimizer)
        base_optimizer.register_load_state_dict_post_hook(self._share)
        recheck_kernels()

    def step(
        self,
        closure: Closure | Sequence[Closure] | None = None,
        weights: Sequence[float] | None = None,
    ) -> Any:
        """Take one step, and return the loss from before it.

        A closure zeroes the gradients, computes the loss, calls backward and returns the loss.
        It is called twice, with the same torch random numbers. If it raises, or the gradient is
        not finite (a FloatingPointError), weights and state stay as they were.

        Args:
            closure: or a list of them, one for each shard of the batch. Each shard ascends alone,
                and the step takes the mean of their gradients. After `backward`, none is needed.
            weights: of the shards in that mean, such as their numbers of tokens.
        """
        scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        if found_inf is not None and found_inf.item():
            self._ascent = None
            return None
        if closure is None and self._ascent is None:
            raise TypeError("RiemannianSAM.step needs a closure: it computes two gradients")
        loss = None
        if closure is not None:
            if found_inf is not None and scale is None:
                raise RuntimeError("leave out scaler.unscale_, and clip by max_grad_norm")
            closures = [closure] if callable(closure) else list(closure)
            # For a scaler, the loop has run the closure once already.
            with keeping_buffers(None if scale is None else self.model):
                loss = self._run(closures, weights, 1.0 if scale is None else scale.item())
        if not self._descend(scale) and found_inf is None:
            raise FloatingPointError(NOT_FINITE)
        return loss

    def backward(self, closure: Closure, grad_scale: float = 1.0) -> Any:
        """Lines 1 to 4: add Δ to the gradients, where `loss.backward()` would add g.

        The closure must not zero them. `grad_scale` is what it multiplies the loss by.
        """
        return self._two_passes(closure, grad_scale, take_gradients(self._parameters()), True)

    @contextlib.contextmanager
    def ascended(self, grad_scale: float = 1.0) -> Iterator[None]:
        """Lines 1 and 2: the weights are w_adv inside the block, and a saved copy of w after it.

        Enter with the first gradient in `.grad`, which is cleared, and compute the second inside.
        """
        with self._uphill(grad_scale):
            yield

    def descend(self) -> None:
        """Lines 4 and 5. Scale or clip the second gradient before this call."""
        self._ascent = self._ascent or Ascent({}, 0, False)
        self.step()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.base_optimizer.load_state_dict(state_dict)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.rho, self.normalize, self.max_grad_norm, self.model
        return type(self), (self.base_optimizer, *settings)

    def _run(self, closures: list[Closure], weights: Sequence[float] | None, scale: float) -> Any:
        weights = [1.0] * len(closures) if weights is None else [*map(float, weights)]
        if len(weights) != len(closures) or not (min(weights, default=0) >= 0 < sum(weights)):
            raise ValueError("give one or more closures, and a weight of 0 or more for each")
        parameters = self._parameters()
        if len(closures) == 1:
            # A closure that accumulates, as Lightning's does, must find these in both calls.
            earlier = {p: p.grad.clone() for p in parameters if self.rho and p.grad is not None}
            return self._two_passes(closures[0], scale, earlier, False)
        losses, total = [], dict[Tensor, Tensor]()
        for closure, weight in zip(closures, weights, strict=True):
            self.zero_grad()
            loss, share = self.backward(closure, scale), weight / sum(weights)
            torch._foreach_mul_(gradients_of(parameters), share)
            add_gradients(total)
            total = take_gradients(parameters)
            if loss is not None:
                losses.append(share * (loss.detach() if isinstance(loss, Tensor) else loss))
        add_gradients(total)
        return sum(losses) if losses else None

    @torch.enable_grad()
    def _two_passes(
        self, closure: Closure, scale: float, earlier: dict[Tensor, Tensor], are_final: bool
    ) -> Any:
        """The second starts from the `earlier` gradients. If those are final, so is its own."""
        if self.rho == 0:
            add_gradients(earlier)
            loss, self._ascent = closure(), Ascent({}, 0, False)
            return loss
        with rewinding(self._parameters()):
            loss = closure()
        with self._uphill(scale) as ascent:
            add_gradients(earlier)
            if earlier and are_final:
                ascent.carry_back_on_arrival()
            closure()
        if are_final:
            ascent.carry_back()
        return loss

    @contextlib.contextmanager
    def _uphill(self, scale: float) -> Iterator[Ascent]:
        gradients, self._ascent = take_gradients(self._parameters()), None
        if not gradients:
            raise RuntimeError("no parameter has a gradient: the closure must call backward()")
        # After an overflow the second pass still runs, at w, since other replicas wait for it.
        overflowed = {}
        if self.checks_gradients and not total_norm(gradients.values()).isfinite():
            overflowed, gradients = gradients, {}
        ascent = Ascent(gradients, self.rho if self.normalize else self.rho / scale, self.normalize)
        del gradients
        with (
            ascent,
            keeping_buffers(self.model),
            when_replica_was_alone(ascent.carry_back_on_arrival),
        ):
            yield ascent
        add_gradients(overflowed)
        self._ascent = ascent

    def _descend(self, scale: Tensor | None) -> bool:
        """False, with no step taken, if the gradient is not finite."""
        ascent, self._ascent = self._ascent, None
        assert ascent is not None
        with moving_weights():
            gradients = gradients_of(self._parameters())
            if scale is not None:
                torch._foreach_div_(gradients, scale.item())
            if self.checks_gradients or self.max_grad_norm is not None:
                norm = total_norm(gradients)
                if self.checks_gradients and not norm.isfinite():
                    return False
                if self.max_grad_norm is not None:
                    nn.utils.clip_grads_with_norm_(self._parameters(), self.max_grad_norm, norm)
            ascent.carry_back()
            if isinstance(self.base_optimizer, RiemannianAdam):
                self.base_optimizer.step(check=False)
            else:
                self.base_optimizer.step()
        return True

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _share(self, base_optimizer: torch.optim.Optimizer) -> None:
        self.param_groups, self.state = base_optimizer.param_groups, base_optimizer.state
