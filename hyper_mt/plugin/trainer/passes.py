"""The forward and backward passes of an update."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils
from torch import Tensor

from hyper_mt.plugin.optimizer import FairseqRiemannianSAM
from hyper_mt.plugin.trainer.batches import Sample, draw_part

# The summed loss, what to divide it by, and the sums to log.
Step = tuple[Tensor, int, dict[str, Any]]


def run_batch(
    stock_step: Callable[..., Step],
    task: Any,
    sample: Sample,
    model: Any,
    criterion: Any,
    optimizer: Any,
    update_num: int,
    ignore_grad: bool = False,
) -> Step:
    """`FairseqTask.train_step`. If SAM ascends on a part, that is scaled up to the whole batch."""

    def step(batch: Sample, weight: float) -> Step:
        if "bundle" in batch:
            return task.graphed_steps(batch, 0 if ignore_grad else weight)
        weighted = criterion if weight == 1 else _weighted(criterion, weight)
        return stock_step(task, batch, model, weighted, optimizer, update_num, ignore_grad)

    fraction = optimizer.fraction_of_pass if isinstance(optimizer, FairseqRiemannianSAM) else 1
    if fraction == 1:
        return step(sample, 1)
    part = draw_part(sample, fraction, task.target_dictionary.pad())
    unit = "nsentences" if optimizer.cfg.sentence_avg else "ntokens"
    loss, _, sums = step(part, sample[unit] / part[unit])
    sums = {name: value * sample["ntokens"] / part["ntokens"] for name, value in sums.items()}
    counts = {name: sample[name] for name in ("ntokens", "nsentences")}
    return loss, sample[unit], {**sums, **counts, "sample_size": sample[unit]}


def _weighted(criterion: Any, weight: float) -> Callable[..., Step]:
    def compute(model: Any, sample: Sample) -> Step:
        loss, size, sums = criterion(model, sample)
        return weight * loss, size, sums

    return compute


def replay(trainer: Any, samples: list[Any]) -> Tensor:
    """The forward and backward passes of `Trainer.train_step`, with the same dropout masks."""
    trainer._set_seed()
    model, workers = trainer.model, trainer.data_parallel_world_size
    context = model, trainer.criterion, trainer.optimizer, trainer.get_num_updates()
    total = torch.zeros((), device=trainer.device)
    for remaining, sample in zip(reversed(range(len(samples))), samples, strict=True):
        sample, is_dummy = trainer._prepare_sample(sample)
        with model.no_sync() if workers > 1 and remaining else contextlib.nullcontext():
            loss, _, _ = trainer.task.train_step(sample, *context, is_dummy)
        total += loss.detach()
    for module in (model, trainer.criterion):
        trainer.optimizer.all_reduce_grads(module)
    return mean_over_workers(trainer, total)


def mean_over_workers(trainer: Any, total: Tensor) -> Tensor:
    if trainer.data_parallel_world_size > 1:
        distributed_utils.all_reduce(total, trainer.data_parallel_process_group)
    return total / trainer.data_parallel_world_size
