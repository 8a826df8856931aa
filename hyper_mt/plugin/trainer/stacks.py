"""Several shards in one pass, each with its own entry of a stack of weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hyper_mt.ops.layout import Packed, PackedTokens
from hyper_mt.ops.loss import deferring_logits
from hyper_mt.optim.adam import RiemannianAdam
from hyper_mt.optim.gradients import take_gradients, total_norm
from hyper_mt.optim.sam import RiemannianSAM
from hyper_mt.optim.stacks import ascend_in_stacks
from hyper_mt.plugin.abilities import TOLERANCE, holds, on_trial
from hyper_mt.plugin.criterion import losses
from hyper_mt.plugin.trainer.batches import Sample

# The padding that gives each shard equally many rows is cut into sentences of this length.
FILLER = 8
TRIAL_RHO = 0.5


class Stack:
    """The shards' tokens, packed. Each side has equally many rows for each shard."""

    def __init__(self, shards: list[Sample], pad: int) -> None:
        self.shards, self.pad = shards, pad
        inputs = [shard["net_input"] for shard in shards]
        source, of_source = self._pack([part["src_tokens"] for part in inputs])
        previous, _ = self._pack([part["prev_output_tokens"] for part in inputs])
        self.target, of_target = self._pack([shard["target"] for shard in shards])
        # Both sides number their sentences alike, so a filler may be empty on one of them.
        counts = 1 + torch.maximum(of_source[:, -1], of_target[:, -1])
        firsts = (counts.cumsum(0) - counts)[:, None]
        self.inputs = [
            PackedTokens(tokens, Packed((firsts + sentences).flatten(), int(counts.sum())))
            for tokens, sentences in ((source, of_source), (previous, of_target))
        ]

    def losses(self, model: Any, smoothing: float) -> Tensor:
        with deferring_logits(), model.autocast():
            net_output = model(self.inputs[0], None, self.inputs[1])
            return losses(model, net_output, {"target": self.target}, self.pad, smoothing)

    def _pack(self, batches: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The tokens, and each one's sentence within its shard, shape (shards, rows)."""
        masks = [batch.numpy() != self.pad for batch in batches]
        shape = len(batches), max(mask.sum() for mask in masks)
        tokens, sentences = np.full(shape, self.pad), np.empty(shape, np.int64)
        for n, (batch, mask) in enumerate(zip(batches, masks, strict=True)):
            own = mask.nonzero()[0]
            tokens[n, : len(own)] = batch.numpy()[mask]
            sentences[n] = np.append(own, len(mask) + np.arange(shape[1] - len(own)) // FILLER)
        return torch.from_numpy(tokens).flatten(), torch.from_numpy(sentences)


def can_be_stacked(model: Any) -> bool:
    """Whether a stack gives the gradient that its shards give one by one."""
    if not model.abilities.defers or model.abilities.pads:
        return False
    pad, parameters = model.decoder.dictionary.pad(), list(model.parameters())
    sam = RiemannianSAM(RiemannianAdam(parameters), TRIAL_RHO, normalize=True)
    with on_trial(model) as (source, previous), torch.enable_grad():
        inputs = {"src_tokens": source, "prev_output_tokens": previous}
        shards = [
            {"net_input": {name: x[rows] for name, x in inputs.items()}, "target": previous[rows]}
            for rows in (slice(1), slice(1, None))
        ]

        def agrees() -> bool:
            for alone in (Stack([shard], pad) for shard in shards):
                sam.backward(lambda alone=alone: alone.losses(model, 0.1)[0].backward())  # type: ignore[misc]
            expected, stack = take_gradients(parameters), Stack(shards, pad)
            found = ascend_in_stacks(model, lambda: stack.losses(model, 0.1)[0], 2, TRIAL_RHO)
            error = total_norm(found[p] - gradient for p, gradient in expected.items())
            model.train()  # what only training does must at least run
            ascend_in_stacks(model, lambda: stack.losses(model, 0.1)[0], 2, TRIAL_RHO)
            return bool(error <= TOLERANCE * total_norm(expected.values()))

        result = holds(agrees)
    model.zero_grad()
    return result
