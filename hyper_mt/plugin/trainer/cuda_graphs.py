"""On a GPU, an update's batches run as one, packed without padding, in one CUDA graph."""

from typing import Any

import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from torch import Tensor

from hyper_mt.nn.backend import has_gpu_kernels
from hyper_mt.nn.layout import Packed
from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.ops.cuda.capture import capturable
from hyper_mt.plugin.criterion import FusedCriterion
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.plugin.task import PluginTask
from hyper_mt.plugin.trainer.batches import Sample

# Batches are joined only while their activations stay within this share of the GPU's memory.
MEMORY_SHARE = 1 / 8


def obstacle_to_graphs(trainer: Any) -> str | None:
    """The path that a run takes in their place, and why."""
    model, criterion = trainer.get_model(), trainer.get_criterion()
    if type(model) is not HyperTransformer:
        return "fairseq's own, as the model is not hyper_transformer"
    if not has_gpu_kernels(model.decoder.stack.output.bias):
        return "PyTorch on the GPU, without kernels" if trainer.cuda else "CPU kernels"
    is_plain = type(criterion) in (FusedCriterion, LabelSmoothedCrossEntropyCriterion)
    if not is_plain or criterion.report_accuracy or criterion.ignore_prefix_size:
        return "GPU kernels, batch by batch, as the criterion is no plain label-smoothed one"
    if type(trainer.task).train_step is not PluginTask.train_step:
        return "GPU kernels, batch by batch, as the task has a step of its own"
    return None if model.allows_graphs else "GPU kernels, batch by batch, by --no-cuda-graphs"


class GraphedSteps:
    """Stands in for the task's `train_step` and the criterion, on bundles of batches."""

    def __init__(self, model: HyperTransformer, criterion: Any) -> None:
        self.model, self.criterion = model, criterion
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.device = self.parameters[0].device
        self.max_tokens = _tokens_that_fit(model, self.device)
        self.compute = capturable(self._compute)

    def __call__(self, sample: Sample, weight: float) -> tuple[Tensor, int, dict[str, Any]]:
        """Adds `weight` times the bundle's gradient to the parameters' own."""
        result = self.compute(sample["bundle"].rows.to(self.device, non_blocking=True))
        loss, nll = result[:2]
        flat = (weight * result[2:]).split([p.numel() for p in self.parameters])
        gradients = [part.view_as(p) for part, p in zip(flat, self.parameters, strict=True)]
        if earlier := [p.grad for p in self.parameters if p.grad is not None]:
            torch._foreach_add_(gradients, earlier)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        counts = {name: sample[name] for name in ("ntokens", "nsentences")}
        size = counts["nsentences" if self.criterion.sentence_avg else "ntokens"]
        return weight * loss, size, {"loss": loss, "nll_loss": nll, **counts, "sample_size": size}

    def _compute(self, rows: Tensor) -> Tensor:
        """The loss, the negative log-likelihood and all gradients, in one vector."""
        source, previous, target, *sentences = rows
        sources, targets = (Packed(side, len(side)) for side in sentences)
        encoder, decoder = self.model.encoder.stack, self.model.decoder.stack
        with self.model.autocast():
            memory = encoder.run_layers(source, sources.positions(), sources)
            points = decoder.run_layers(
                previous, targets.positions(), targets, memory, sources, None
            )
            loss, nll = decoder.output.loss(points, target, decoder.pad, self.criterion.eps)
        gradients = torch.autograd.grad(loss, self.parameters)
        return torch.cat([part.detach().flatten() for part in (loss, nll, *gradients)])


def _tokens_that_fit(model: HyperTransformer, device: torch.device) -> float:
    if device.type != "cuda":
        return torch.inf
    outputs = sum(
        len(layer.weight) for layer in model.modules() if isinstance(layer, LorentzLinear)
    )
    # Four bytes for each output of a linear layer, and at most as much again for the rest.
    return MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory / (8 * outputs)
