"""`--rsam-shard-tokens`: each shard of a batch ascends and descends alone.

To fairseq a shard is one more accumulated batch, whose step leaves its Δ in the gradients.
"""

import logging
from typing import Any

import torch
from torch import Tensor

from hyper_mt.data.pool import chunks
from hyper_mt.optim.gradients import add_gradients, take_gradients
from hyper_mt.optim.stacks import ascend_in_stacks
from hyper_mt.plugin.trainer.batches import CPU_TOKENS, Bundle, Sample, cut_shards, report
from hyper_mt.plugin.trainer.passes import Step, mean_over_workers
from hyper_mt.plugin.trainer.paths import obstacle_to_packing
from hyper_mt.plugin.trainer.stacks import Stack, can_be_stacked

logger = logging.getLogger(__name__)

# The weights that one stack may hold, all entries together. Beyond this, they outweigh the pass.
STACKED_WEIGHTS = 1 << 24


class Shards:
    def __init__(self, trainer: Any) -> None:
        self.trainer, self.model = trainer, trainer.get_model()
        self.tokens = trainer.cfg.optimizer.rsam_shard_tokens
        self.pad = trainer.task.target_dictionary.pad()
        self._plain_step = trainer.task.train_step
        self._uphill_loss = torch.zeros((), device=trainer.device)
        weights = sum(p.numel() for p in self.model.parameters())
        self.stack_size = min(CPU_TOKENS // self.tokens, STACKED_WEIGHTS // weights)
        if self.stack_size < 2 or not self._may_stack():
            self.stack_size = 1
        logger.info("shards: %s", "several in each pass" if self.stack_size > 1 else "one by one")

    def cut(self, sample: Sample) -> list[Sample]:
        """By the batch alone, so that the number of workers makes no difference."""
        if not sample:
            return [sample]
        shards = cut_shards(sample, self.tokens, self.pad)
        if hasattr(self.trainer.task, "graphed_steps"):
            return [Bundle([shard], self.pad).as_sample() for shard in shards]
        if self.stack_size == 1:
            return shards
        stacks = -(-len(shards) // self.stack_size)
        return [
            {"stack": Stack(part, self.pad)} for part in chunks(shards, -(-len(shards) // stacks))
        ]

    def train_step(self, sample: Sample, ignore_grad: bool = False, **context: Any) -> Step:
        """Stands in for the task's."""
        if ignore_grad:
            return self._plain_step(sample=sample, ignore_grad=True, **context)
        if "stack" in sample:
            return self._step_stack(sample["stack"], context["update_num"])
        optimizer, steps = self.trainer.optimizer, list[Step]()
        earlier = take_gradients(optimizer.params)
        optimizer.sam.backward(lambda: steps.append(self._plain_step(sample=sample, **context)))
        add_gradients(earlier)
        self._uphill_loss += steps[1][0].detach()
        return steps[0]

    def take_loss(self) -> Tensor:
        """The summed uphill loss since the last call, averaged over workers."""
        total, self._uphill_loss = self._uphill_loss, torch.zeros_like(self._uphill_loss)
        return mean_over_workers(self.trainer, total)

    def _step_stack(self, stack: Stack, update: int) -> Step:
        criterion, passes = self.trainer.get_criterion(), list[Tensor]()
        self.model.set_num_updates(update)

        def compute_loss() -> Tensor:
            both = stack.losses(self.model, criterion.eps)
            passes.append(both.detach())
            return both[0]

        rho = self.trainer.optimizer.sam.rho
        add_gradients(ascend_in_stacks(self.model, compute_loss, len(stack.shards), rho))
        self._uphill_loss += passes[1][0]
        return passes[0][0], *report(passes[0], stack.shards, criterion.sentence_avg)

    def _may_stack(self) -> bool:
        return not (self.trainer.cuda or obstacle_to_packing(self.trainer)) and can_be_stacked(
            self.model
        )
