"""`--cuda-graphs`: a batch's whole forward and backward pass as one launch.

A graph is bound to its shapes, so batches are padded to a few sizes. Off the GPU, the same
padded batches are computed directly.
"""

from typing import Any

import torch
from torch import Tensor

from hyper_mt.plugin.batches import Batch, pad_to_bucket
from hyper_mt.plugin.model import HyperTransformer


class GraphedSteps:
    """Stands in for the task's `train_step` under the fused criterion."""

    def __init__(self, model: HyperTransformer, criterion: Any) -> None:
        self.model, self.criterion = model, criterion
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}

    def __call__(self, sample: dict[str, Any], weight: float) -> tuple[Tensor, int, dict[str, Any]]:
        """Adds `weight` times the batch's gradient to the parameters' own."""
        self.model.train()
        batch = pad_to_bucket(sample, self.criterion.padding_idx)
        result = self._replay(batch) if batch[0].is_cuda else self._compute(batch)
        loss, nll = result[:2].clone()
        flat = (weight * result[2:]).split([p.numel() for p in self.parameters])
        gradients = [part.view_as(p) for part, p in zip(flat, self.parameters, strict=True)]
        if earlier := [p.grad for p in self.parameters if p.grad is not None]:
            torch._foreach_add_(gradients, earlier)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        counts = {name: sample[name] for name in ("ntokens", "nsentences")}
        size = counts["nsentences" if self.criterion.sentence_avg else "ntokens"]
        return weight * loss, size, {"loss": loss, "nll_loss": nll, **counts, "sample_size": size}

    def _compute(self, batch: Batch) -> Tensor:
        """The loss, the negative log-likelihood and all gradients, in one vector."""
        source, previous, target = batch
        points, _ = self.model(source, None, previous, features_only=True)
        loss, nll = self.model.loss(points, target, self.criterion.eps)
        gradients = torch.autograd.grad(loss, self.parameters)
        return torch.cat([part.detach().flatten() for part in (loss, nll, *gradients)])

    def _replay(self, batch: Batch) -> Tensor:
        shapes = tuple(tokens.shape for tokens in batch)
        if shapes not in self.graphs:
            self._capture(batch, shapes)
        graph, inputs, output = self.graphs[shapes]
        torch._foreach_copy_(inputs, batch)
        graph.replay()
        return output

    def _capture(self, batch: Batch, shapes: tuple[torch.Size, ...]) -> None:
        graph = torch.cuda.CUDAGraph()
        # One graph runs at a time and its output is copied at once, so all can share memory.
        pool = next((other.pool() for other, _, _ in self.graphs.values()), None)
        # A trial run compiles what is needed. Neither it nor the capture may use up random
        # numbers, or SAM's two passes would see different dropout masks.
        with torch.random.fork_rng(devices=[batch[0].device]):
            self._compute(batch)
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                output = self._compute(batch)
        self.graphs[shapes] = graph, batch, output
