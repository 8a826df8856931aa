"""Muon (Jordan et al., 2024): a linear layer's weight steps along its orthogonalised momentum.

torch's own takes one matrix at a time, in bf16, and at d = 64 adds a sixth to an update.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.ops.orthogonal import orthogonalize

MOMENTUM = 0.95
# The root mean square of a step, in learning rates. Adam's is about this, so one rate serves both
# (Liu et al., 2025).
STEP_SIZE = 0.2


def muon_groups(model: nn.Module) -> list[dict[str, Any]]:
    """Parameter groups for `RiemannianAdam`, of which the linear layers' weights take Muon."""

    def weights_of(kinds: Any) -> set[Tensor]:
        return {layer.weight for layer in model.modules() if isinstance(layer, kinds)}

    matrices = weights_of(nn.Linear | LorentzLinear) - weights_of(nn.Embedding)
    matrices = {weight for weight in matrices if not hasattr(weight, "manifold")}
    trained = [p for p in model.parameters() if p.requires_grad]
    return [
        {"params": [p for p in trained if p not in matrices]},
        {"params": [p for p in trained if p in matrices], "muon": True},
    ]


def muon_step(
    weights: list[Tensor], gradients: list[Tensor], momenta: list[Tensor], lr: float, decay: float
) -> None:
    """With Nesterov momentum and decoupled weight decay. Matrices of one shape go together."""
    torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
    directions = torch._foreach_lerp(gradients, momenta, MOMENTUM)
    torch._foreach_mul_(weights, 1 - lr * decay)
    alike = defaultdict(list)
    for weight, direction in zip(weights, directions, strict=True):
        if weight.shape[0] > weight.shape[1]:
            weight, direction = weight.T, direction.T
        alike[weight.shape, weight.dtype, weight.device].append((weight, direction))
    for ((_, columns), _, _), pairs in alike.items():
        wide, directions = zip(*pairs, strict=True)
        steps = orthogonalize(torch.stack(directions)).unbind()
        torch._foreach_add_(wide, steps, alpha=-lr * STEP_SIZE * columns**0.5)
