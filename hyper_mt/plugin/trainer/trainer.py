"""fairseq's trainer, for a run that uses the plugin."""

import argparse
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from fairseq import utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.optim.lr_scheduler.cosine_lr_scheduler import CosineLRSchedule
from fairseq.trainer import Trainer
from torch import Tensor

from hyper_mt.errors import UserError
from hyper_mt.ops.cuda import capture
from hyper_mt.ops.dispatch import KERNELS_ON
from hyper_mt.optim.gradients import gather_gradients
from hyper_mt.plugin.abilities import examine
from hyper_mt.plugin.adapter import HyperModel
from hyper_mt.plugin.optimizer import FairseqRiemannianAdam, FairseqRiemannianSAM
from hyper_mt.plugin.task import PluginTranslationTask, adopt
from hyper_mt.plugin.trainer import passes
from hyper_mt.plugin.trainer.batches import join_batches, split_batch
from hyper_mt.plugin.trainer.cosine import OneCosine
from hyper_mt.plugin.trainer.cuda_graphs import GraphedSteps
from hyper_mt.plugin.trainer.guards import check_training_flags, has_points
from hyper_mt.plugin.trainer.health import diagnose
from hyper_mt.plugin.trainer.late_checks import LateChecks, Logged
from hyper_mt.plugin.trainer.paths import GRAPHS, choose_path
from hyper_mt.plugin.trainer.run_keeper import RunKeeper
from hyper_mt.plugin.trainer.shards import Shards
from hyper_mt.runs.checkpoint import OURS
from hyper_mt.runs.storage import save_checkpoint
from hyper_mt.support.memory import reuse_freed_memory

logger = logging.getLogger(__name__)

# fairseq skips training pairs that are longer than a batch. More than this share is a mistake.
MAX_SKIPPED = 0.01
# Is given the number of updates after each.
ON_UPDATE = ContextVar[Callable[[int], None]]("on_update", default=lambda _: None)


class PluginTrainer(Trainer):
    def __init__(self, cfg: Any, task: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(cfg, argparse.Namespace):
            cfg = convert_namespace_to_omegaconf(cfg)
        # fairseq-hydra-train and users' own scripts get here without the launcher's check.
        check_training_flags(cfg, has_points(model))
        # Each worker is a new process. YAML reads off as false.
        if cfg.get("kernels") in ("off", False):
            KERNELS_ON.set(False)
        reuse_freed_memory()
        adopt(task)
        # Sending a checkpoint from one rank to the others fails under `weights_only`.
        cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
        # In that mode fairseq never writes checkpoint_last.pt beside another.
        cfg.checkpoint.write_checkpoints_asynchronously = False
        super().__init__(cfg, task, model, *args, **kwargs)
        # With several workers, fairseq would leave the model on the CPU until it wraps it.
        self.get_model().to(self.device)
        self.keeper = RunKeeper(cfg, task)
        self.shards: Shards | None = None
        self.late_checks = LateChecks()
        self._choose_path()

    def _choose_path(self) -> None:
        model, workers = self.get_model(), self.cfg.distributed_training
        if isinstance(model, HyperModel) and KERNELS_ON.get():
            model.abilities = examine(model)
        path = choose_path(self)
        logger.info("path: %s", path)
        if isinstance(model, HyperModel) and KERNELS_ON.get() and not model.abilities.defers:
            logger.info("the model works on its logits, so the loss computes all of them")
        # pytorch_ddp reduces from hooks in the backward pass, which a graph does not run, and
        # which is too early for shards. Nor can it find the parameters behind deferred logits.
        has_shards = getattr(self.cfg.optimizer, "rsam_shard_tokens", 0) > 0
        if (
            path == GRAPHS
            or has_shards
            or (workers.find_unused_parameters and isinstance(model, HyperModel))
        ):
            workers.ddp_backend = "legacy_ddp"
        if path == GRAPHS:
            self.task.graphed_steps = GraphedSteps(model, self.get_criterion())

    def _build_optimizer(self) -> None:
        super()._build_optimizer()
        schedule = self.lr_scheduler
        if type(schedule) is CosineLRSchedule and schedule.cfg.lr_period_updates <= 0:
            self._lr_scheduler = OneCosine(schedule.cfg, self.optimizer, self.keeper.changes)
            self._lr_scheduler.step_update(0)
        if isinstance(self.optimizer, FairseqRiemannianAdam):
            self.optimizer.find_matrices(self.get_model())
        if isinstance(self.optimizer, FairseqRiemannianSAM) and self.optimizer.has_shards:
            self.shards = self.shards or Shards(self)
            self.task.train_step = self.shards.train_step

    def train_step(self, samples: list[Any], raise_oom: bool = True) -> Any:
        """Give SAM a way to run the update's batches again, and size them for the device."""
        # At an epoch's ragged end, a worker with [real, dummy] would keep its gradient but lose
        # its token count. A dummy batch is needed only by a worker that has nothing else.
        samples = [sample for sample in samples if sample] or samples[:1]
        model, optimizer = self.get_model(), self.optimizer
        if self.shards:
            samples = [part for sample in samples for part in self.shards.cut(sample)]
        elif hasattr(self.task, "graphed_steps"):
            pad, limit = self.task.target_dictionary.pad(), self.task.graphed_steps.max_tokens
            samples = join_batches(samples, pad, limit)
        elif isinstance(model, HyperModel) and not self.cuda:
            pad = self.task.target_dictionary.pad()
            samples = [part for sample in samples for part in split_batch(sample, pad)]
        if isinstance(optimizer, FairseqRiemannianSAM):
            replay = functools.partial(passes.replay, self, samples)
            optimizer.replay = self.shards.take_loss if self.shards else replay
        # Left to fairseq, one worker would skip batches for ever, and several lose step.
        with _memory_errors_explained(), capture.enabled(hasattr(self.task, "graphed_steps")):
            logged = super().train_step(samples, raise_oom=True)
        ON_UPDATE.get()(self.get_num_updates())
        return logged

    def _prepare_sample(self, *args: Any, **kwargs: Any) -> Any:
        """It comes before each of an update's batches."""
        if not self.cuda and isinstance(self.get_model(), HyperModel) and self._optimizer:
            gather_gradients(self.optimizer.params)
        return super()._prepare_sample(*args, **kwargs)

    def begin_valid_epoch(self, epoch: int) -> None:
        self.late_checks.check()
        super().begin_valid_epoch(epoch)
        if self.is_data_parallel_master and isinstance(self.task, PluginTranslationTask):
            self.task.log_samples(self.get_model(), self.cfg.dataset.valid_subset.split(",")[0])

    def valid_step(self, sample: Any, raise_oom: bool = False) -> Any:
        with _memory_errors_explained("--max-tokens-valid"):
            return super().valid_step(sample, raise_oom)

    def clip_grad_norm(self, clip_norm: float) -> Tensor:
        """With --cpu on a machine that has a GPU, fairseq moves the norm there, and then fails."""
        if self._runs_ahead:
            return self.late_checks.clip(self.optimizer, clip_norm)
        if self.cuda:
            return super().clip_grad_norm(clip_norm)
        return self.optimizer.clip_grad_norm(clip_norm, aggregate_norm_fn=Tensor.cpu)

    def _reduce_and_log_stats(self, outputs: Any, sample_size: Any, grad_norm: Any = None) -> Any:
        if grad_norm is None or not self._runs_ahead:
            return super()._reduce_and_log_stats(outputs, sample_size, grad_norm)
        with metrics.aggregate() as meters:
            self.task.reduce_metrics(outputs, self.get_criterion())
        return Logged(meters, sample_size)

    @property
    def _runs_ahead(self) -> bool:
        """Several workers must wait anyway, to add up their tokens."""
        is_alone = hasattr(self.task, "graphed_steps") and self.data_parallel_world_size == 1
        return is_alone and isinstance(self.optimizer, FairseqRiemannianAdam)

    def get_train_iterator(self, *args: Any, **kwargs: Any) -> Any:
        with self._fitting(self.cfg.dataset.train_subset, "max_tokens", MAX_SKIPPED):
            return super().get_train_iterator(*args, **kwargs)

    def get_valid_iterator(self, subset: str, *args: Any, **kwargs: Any) -> Any:
        with self._fitting(subset, "max_tokens_valid", None):
            return super().get_valid_iterator(subset, *args, **kwargs)

    @contextlib.contextmanager
    def _fitting(self, subset: str, limit: str, tolerated: float | None) -> Iterator[None]:
        """fairseq fails on a batch size that is too small, or goes on with a part of the data."""
        try:
            yield
        except Exception:
            if subset in self.task.datasets:
                self._check_lengths(subset, limit, 0)
            raise
        if tolerated is not None:
            self._check_lengths(subset, limit, tolerated)

    def _check_lengths(self, subset: str, limit: str, tolerated: float) -> None:
        dataset, most = self.task.dataset(subset), self.cfg.dataset[limit]
        if most is None or getattr(dataset, "tgt_sizes", None) is None:
            return
        source_limit, target_limit = self.task.max_positions()
        usable = (dataset.src_sizes <= source_limit) & (dataset.tgt_sizes <= target_limit)
        lengths = np.maximum(dataset.src_sizes, dataset.tgt_sizes)[usable]
        if (lengths > most).sum() > tolerated * len(lengths):
            raise UserError(
                f"--{limit.replace('_', '-')} {most} is below the longest {subset} sentence, "
                f"which has {lengths.max()} tokens: raise it"
            ) from None

    def begin_epoch(self, epoch: int) -> None:
        """Nothing is refused from here on, so the run folder may change."""
        if self.is_data_parallel_master:
            self.keeper.begin()
        super().begin_epoch(epoch)

    def load_checkpoint(
        self,
        filename: str,
        reset_optimizer: bool = False,
        reset_lr_scheduler: bool = False,
        optimizer_overrides: Any = None,
        reset_meters: bool = False,
    ) -> Any:
        self.keeper.admit(Path(filename), self.get_model(), resets=reset_optimizer or reset_meters)
        extra_state = super().load_checkpoint(
            filename, reset_optimizer, reset_lr_scheduler, optimizer_overrides, reset_meters
        )
        if extra_state is not None:
            # The place in an epoch counts one worker's batches, and their number may have changed.
            place, workers = extra_state["train_iterator"], self.data_parallel_world_size
            batches = place.get("iterations_in_epoch", 0) * place.get("num_shards", workers)
            place["iterations_in_epoch"] = batches // workers
        return extra_state

    def save_checkpoint(self, filename: str, extra_state: dict[str, Any]) -> str | None:
        """fairseq does not flush, saves NaN weights, and garbles a full disk's error."""
        if not self.should_save_checkpoint_on_current_rank or "train_iterator" not in extra_state:
            return None  # the latter is fairseq's crash.pt, which nothing can load
        self.late_checks.check()
        path = Path(filename).absolute()
        state = utils.move_to_cpu(self.state_dict())
        state["extra_state"].update(extra_state)
        extra_state["train_iterator"]["num_shards"] = self.data_parallel_world_size
        state[OURS] = {
            **self.keeper.notes(self.get_model()),
            "warning": diagnose(self, extra_state["train_iterator"]),
        }
        # A folder that has checkpoints but not this one is refused, so it comes first.
        if not (self.keeper.last.exists() or self.cfg.checkpoint.no_last_checkpoints):
            save_checkpoint(state, self.keeper.last)
        save_checkpoint(state, path)
        self.keeper.note_saved(path)
        return str(path)


@contextlib.contextmanager
def _memory_errors_explained(flag: str = "--max-tokens") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error) and "can't allocate memory" not in str(error):
            raise
        raise UserError(
            f"out of memory, so training stopped; the last checkpoint is intact. Lower {flag} and "
            "raise --update-freq to match, or on a GPU add --no-cuda-graphs"
        ) from error
