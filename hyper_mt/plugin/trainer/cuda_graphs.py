"""On a GPU, an update's batches run as one, packed without padding, in one CUDA graph."""

import logging
from typing import Any

import torch
from torch import Tensor

from hyper_mt.nn import LorentzLinear
from hyper_mt.ops.cuda.capture import capturable
from hyper_mt.ops.layout import Packed, PackedTokens
from hyper_mt.ops.linear import lorentz_linear
from hyper_mt.ops.loss import deferring_logits, linear_cross_entropy
from hyper_mt.optim.gradients import add_gradients
from hyper_mt.plugin.criterion import losses
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.plugin.trainer.batches import Grids, Sample, report

logger = logging.getLogger(__name__)

# Batches are joined only while their activations stay within this share of the GPU's memory.
MEMORY_SHARE = 1 / 8


class GraphedSteps:
    """Stands in for the task's `train_step` and the criterion, on bundles of batches."""

    def __init__(self, model: HyperTransformer, criterion: Any) -> None:
        self.model, self.criterion = model, criterion
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.device = self.parameters[0].device
        self.max_tokens = _tokens_that_fit(model, self.parameters[0])
        self.compute = capturable(self._compute)
        self._numbers: dict[Any, float] = {}

    def __call__(self, sample: Sample, weight: float) -> tuple[Tensor, int, dict[str, Any]]:
        """Adds `weight` times the bundle's gradient to the parameters' own."""
        self._give_up_if_changed()
        bundle = sample["bundle"]
        grids = bundle.grids if self.model.abilities.pads else (None, None)
        # A copy from memory that is not pinned may wait for the GPU's earlier work.
        rows = bundle.rows.pin_memory() if self.device.type == "cuda" else bundle.rows
        result = self.compute(rows.to(self.device, non_blocking=True), grids)
        flat = (weight * result[2:]).split([p.numel() for p in self.parameters])
        add_gradients({p: part.view_as(p) for p, part in zip(self.parameters, flat, strict=True)})
        return weight * result[0], *report(result, [sample], self.criterion.sentence_avg)

    def _compute(self, rows: Tensor, grids: Grids) -> Tensor:
        """The loss, the negative log-likelihood and all gradients, in one vector."""
        source, previous, target, *sentences = rows
        sources, targets = (
            Packed(side, len(side), grid) for side, grid in zip(sentences, grids, strict=True)
        )
        with deferring_logits(self.model.abilities.defers):
            net_output = self.model(
                PackedTokens(source, sources), None, PackedTokens(previous, targets)
            )
        both = losses(
            self.model,
            net_output,
            {"target": target},
            self.criterion.padding_idx,
            self.criterion.eps,
        )
        gradients = torch.autograd.grad(both[0], self.parameters, materialize_grads=True)
        return torch.cat([part.detach().flatten() for part in (both, *gradients)])

    def _give_up_if_changed(self) -> None:
        """A graph keeps the numbers that it was captured with, such as an annealed rate."""
        if self.compute == self._compute:
            return
        numbers = {
            (module, name): value
            for module in self.model.modules()
            for name, value in vars(module).items()
            if type(value) in (bool, int, float)
        }
        if any(numbers.get(key) != value for key, value in self._numbers.items()):
            logger.warning("path: no CUDA graphs from here on, as a number in the model changes")
            self.compute = self._compute
        self._numbers = numbers


def _tokens_that_fit(model: HyperTransformer, weight: Tensor) -> float:
    """A definition keeps many times the memory of its kernel, so then no batches are joined."""
    has_kernels = all(op.kernel_for(weight) for op in (lorentz_linear, linear_cross_entropy))
    if model.abilities.pads or not (has_kernels and model.abilities.defers):
        return 0
    if not weight.is_cuda:
        return torch.inf
    outputs = sum(
        len(layer.weight) for layer in model.modules() if isinstance(layer, LorentzLinear)
    )
    # Four bytes for each output of a linear layer, and at most as much again for the rest.
    return (
        MEMORY_SHARE * torch.cuda.get_device_properties(weight.device).total_memory / (8 * outputs)
    )
