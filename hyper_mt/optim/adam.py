"""Riemannian Adam (Bécigneul and Ganea, 2019)."""

from collections.abc import Callable
from typing import Any

import geoopt
import torch
from torch import Tensor
from torch.optim.adam import adam as euclidean_adam
from torch.optim.optimizer import ParamsT

from hyper_mt.geometry.manifold import manifold_of
from hyper_mt.ops.dispatch import recheck_kernels
from hyper_mt.ops.moves import adam_step
from hyper_mt.optim.gradients import NOT_FINITE, dense, gradients_of, moving_weights, total_norm
from hyper_mt.optim.muon import muon_step


class RiemannianAdam(torch.optim.Optimizer):
    """Adam along geodesics for `geoopt.ManifoldParameter`s, and plain Adam for the rest.

    In a parameter group with `"muon": True`, Euclidean matrices take Muon's step instead.

    Args:
        weight_decay: decoupled, as in AdamW, and for Euclidean parameters only.
        point_lr_scale: multiplies the learning rate on manifolds. A point's whole step has
            length lr, where Adam moves each coordinate by lr, so √d puts the two level.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        point_lr_scale: float = 1.0,
    ) -> None:
        rates = {
            "lr": lr,
            "eps": eps,
            "weight_decay": weight_decay,
            "point_lr_scale": point_lr_scale,
        }
        for name, value in rates.items():
            if not value >= 0:
                raise ValueError(f"{name} must be 0 or more, not {value}")
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers, at least 0 and less than 1, not {betas}")
        # `fused` tells `load_state_dict` to keep each step count on its parameter's device.
        super().__init__(params, {**rates, "betas": betas, "fused": True})
        recheck_kernels()

    def step(self, closure: Callable[[], Any] | None = None, *, check: bool = True) -> Any:
        """Unless `check` is off, a gradient that is not finite raises a FloatingPointError."""
        with torch.enable_grad():
            loss = closure() if closure else None
        parameters = (p for group in self.param_groups for p in group["params"])
        if check and not total_norm(gradients_of(parameters)).isfinite():
            raise FloatingPointError(NOT_FINITE)
        with moving_weights():
            for group in self.param_groups:
                self._step_group(group)
        return loss

    def _step_group(self, group: dict[str, Any]) -> None:
        matrices, flat = list[Tensor](), list[Tensor]()
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            manifold = manifold_of(parameter)
            takes_muon = group.get("muon", False) and manifold is None and parameter.dim() == 2
            if not self.state[parameter]:
                self.state[parameter] = _initial_state(parameter, manifold, takes_muon)
            if manifold is not None:
                self._step_points(parameter, manifold, group)
            else:
                (matrices if takes_muon else flat).append(parameter)
        self._step_flat(flat, group)
        if matrices:
            gradients = [dense(matrix.grad) for matrix in matrices]
            momenta = [self.state[matrix]["exp_avg"] for matrix in matrices]
            muon_step(matrices, gradients, momenta, group["lr"], group["weight_decay"])

    def _step_points(self, points: Any, manifold: geoopt.Manifold, group: dict[str, Any]) -> None:
        state = self.state[points]
        state["step"] += 1
        step, (beta1, beta2) = state["step"].double(), group["betas"]
        step_size = group["lr"] * group["point_lr_scale"] / (1 - beta1**step)
        # Tensors, so that their changing values are not fixed in a CUDA graph.
        schedule = step_size.to(points.dtype), (1 - beta2**step).to(points.dtype)
        moments, constants = (state["exp_avg"], state["exp_avg_sq"]), (beta1, beta2, group["eps"])
        moved, state["exp_avg"], state["exp_avg_sq"] = adam_step(
            points.detach(), manifold, dense(points.grad), moments, schedule, constants
        )
        points.copy_(moved)

    def _step_flat(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        """All Euclidean parameters in one call of torch's Adam."""
        states = [self.state[parameter] for parameter in parameters]
        gradients = [dense(parameter.grad) for parameter in parameters]
        means, squares = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq"))
        # The fused kernel pairs elements by their place in memory.
        is_plain = all(map(Tensor.is_contiguous, (*parameters, *gradients, *means, *squares)))
        euclidean_adam(
            params=parameters,
            grads=gradients,
            exp_avgs=means,
            exp_avg_sqs=squares,
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=is_plain,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )


def _initial_state(
    parameter: Tensor, manifold: geoopt.Manifold | None, takes_muon: bool
) -> dict[str, Tensor]:
    zeros = torch.zeros_like(parameter)
    if takes_muon:
        return {"exp_avg": zeros}
    squares = zeros if manifold is None else manifold.component_inner(parameter, zeros)
    step = zeros.new_zeros((), dtype=torch.float32)
    return {"step": step, "exp_avg": zeros, "exp_avg_sq": torch.zeros_like(squares)}
