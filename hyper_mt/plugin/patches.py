"""Every change that hyper_mt makes to fairseq's own behaviour, each with its reason."""

import functools
import json
import os
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, utils
from fairseq.data import Dictionary, data_utils
from fairseq.data.indexed_dataset import MMapIndexedDataset, data_file_path
from fairseq.data.iterators import EpochBatchIterator
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.optim import FairseqOptimizer
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer
from omegaconf import open_dict
from torch import Tensor

from hyper_mt.ops.cuda import capture
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.plugin.optimizer import FairseqRiemannianSAM
from hyper_mt.plugin.trainer import passes
from hyper_mt.plugin.trainer.batches import join_batches, split_batch
from hyper_mt.plugin.trainer.cuda_graphs import GraphedSteps, can_run_as_graphs
from hyper_mt.plugin.trainer.guards import check_training_flags, uses_plugin
from hyper_mt.plugin.trainer.launch import launch
from hyper_mt.plugin.validation import ValidationGenerator
from hyper_mt.runs.checkpoint import allow_fairseq_checkpoints, copy_checkpoint, save_checkpoint
from hyper_mt.support.memory import reuse_freed_memory

Stock = Callable[..., Any]

# Without this, no fairseq checkpoint loads under torch's `weights_only` default.
allow_fairseq_checkpoints()

# fairseq calls hydra and torch in outdated ways, which users can do nothing about.
for _outdated in (
    r"hydra\.experimental",
    r"\s*The version_base parameter",
    r"(?s).*https://hydra\.cc/docs/.*/upgrades/",
    r"`torch\.cuda\.amp\.",
    r"'pin_memory' argument",
):
    warnings.filterwarnings("ignore", _outdated, append=True)


def _wraps(owner: Any, name: str) -> Callable[[Stock], Stock]:
    """Replace `owner.name` by the decorated function, which is handed the stock one first."""

    def install(patch: Stock) -> Stock:
        stock = getattr(owner, name)
        setattr(owner, name, functools.wraps(stock)(lambda *args, **kw: patch(stock, *args, **kw)))
        return patch

    return install


@_wraps(utils, "import_user_module")
def _import_once(stock: Stock, args: Any) -> None:
    """fairseq calls this package "not globally unique" if it came by another path."""
    if Path(getattr(args, "user_dir", None) or "").name != "hyper_mt":
        stock(args)


@_wraps(distributed_utils, "call_main")
def _launch(stock: Stock, cfg: Any, main: Stock, **kwargs: Any) -> None:
    """On CPUs or under torchrun, fairseq may train alone, or exit 0 without training."""
    if not cfg.optimizer:  # not a training command
        stock(cfg, main, **kwargs)
        return
    check_training_flags(cfg)
    launch(cfg, main, kwargs, stock)


@_wraps(Trainer, "__init__")
def _set_up(stock: Stock, trainer: Any, cfg: Any, *args: Any, **kwargs: Any) -> None:
    """Prepare the process and the trainer for the plugin's parts."""
    # fairseq-hydra-train and users' own scripts get here without `call_main`'s check.
    check_training_flags(cfg)
    if uses_plugin(cfg):
        reuse_freed_memory()
    stock(trainer, cfg, *args, **kwargs)
    if can_run_as_graphs(trainer):
        # pytorch_ddp reduces from hooks in the backward pass, which a graph does not run.
        cfg.distributed_training.ddp_backend = "legacy_ddp"
        trainer.task.graphed_steps = GraphedSteps(trainer.get_model(), trainer.get_criterion())


@_wraps(FairseqTask, "train_step")
def _run_batch(stock: Stock, *args: Any, **kwargs: Any) -> Any:
    """A bundle of batches runs as one graph, and --rsam-ascent-fraction takes part of a batch."""
    return passes.run_batch(stock, *args, **kwargs)


@_wraps(Trainer, "train_step")
def _train_step(stock: Stock, trainer: Any, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
    """Give SAM a way to run the update's batches again, and size them for the device."""
    # At an epoch's ragged end, a worker with [real, dummy] would keep its gradient but lose its
    # token count. A dummy batch is needed only by a worker that has nothing else.
    samples = [sample for sample in samples if sample] or samples[:1]
    model = trainer.get_model()
    if hasattr(trainer.task, "graphed_steps"):
        pad, limit = model.decoder.stack.pad, trainer.task.graphed_steps.max_tokens
        samples = join_batches(samples, pad, limit)
    elif isinstance(model, HyperTransformer) and not trainer.cuda:
        pad = model.decoder.stack.pad
        samples = [part for sample in samples for part in split_batch(sample, pad)]
    if isinstance(trainer.optimizer, FairseqRiemannianSAM):
        trainer.optimizer.replay = functools.partial(passes.replay, trainer, samples)
    with capture.enabled(getattr(model, "allows_graphs", False)):
        return stock(trainer, samples, *args, **kwargs)


@_wraps(FairseqOptimizer, "clip_grad_norm")
def _clip_beside_the_weights(
    stock: Stock, optimizer: Any, max_norm: float, aggregate_norm_fn: Stock | None = None
) -> Tensor:
    """With --cpu on a machine that has a GPU, fairseq moves the norm there, and then fails."""
    device = next(optimizer.params).device
    return stock(optimizer, max_norm, aggregate_norm_fn or (lambda norm: norm.to(device)))


@_wraps(TranslationTask, "build_model")
def _validate_with_fast_search(stock: Stock, task: Any, *args: Any, **kwargs: Any) -> Any:
    """With fairseq's generator, --eval-bleu can take longer than the training itself."""
    model = stock(task, *args, **kwargs)
    if isinstance(model, HyperTransformer) and task.cfg.eval_bleu:
        settings = json.loads(task.cfg.eval_bleu_args)
        if settings.keys() <= {"beam", "lenpen"}:
            task.sequence_generator = ValidationGenerator(task.target_dictionary, **settings)
    return model


@_wraps(Dictionary, "string")
def _spell_from_a_list(
    stock: Stock, dictionary: Any, tensor: Any, *args: Any, **kwargs: Any
) -> str:
    """fairseq walks a tensor element by element, which takes seconds of each --eval-bleu."""
    is_sentence = isinstance(tensor, Tensor) and tensor.dim() == 1
    return stock(dictionary, tensor.tolist() if is_sentence else tensor, *args, **kwargs)


@_wraps(MMapIndexedDataset, "__getitem__")
def _read_sentence(stock: Stock, dataset: Any, index: int) -> Tensor:
    """Through fairseq's map, one batch's scattered reads make the whole corpus resident."""
    if "descriptor" not in vars(dataset):
        dataset.descriptor = os.open(data_file_path(dataset._path), os.O_RDONLY)
        weakref.finalize(dataset, os.close, dataset.descriptor)
    (offset, size), dtype = dataset._index[index], np.dtype(dataset._index.dtype)
    ids = os.pread(dataset.descriptor, size * dtype.itemsize, offset)
    return torch.from_numpy(np.frombuffer(ids, dtype, size).astype(np.int64))


@_wraps(data_utils, "batch_by_size")
def _keep_last_batch(stock: Stock, indices: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq drops a last batch that is no multiple of 8: a test set's longest sentences too."""
    indices = np.asarray(indices if hasattr(indices, "__len__") else list(indices), np.int64)
    batches = stock(indices, *args, **kwargs)
    dropped = indices[sum(map(len, batches)) :]
    return [*batches, dropped] if len(dropped) else batches


@_wraps(FairseqTask, "get_batch_iterator")
def _batch_as_in_first_epoch(
    stock: Stock, task: Any, dataset: Any, *args: Any, **kwargs: Any
) -> Any:
    """A run groups its batches once, by seed + epoch, so a resumed run would regroup them."""
    epoch = kwargs.get("epoch", 1)
    regroups = kwargs.get("disable_iterator_cache") or kwargs.get("update_epoch_batch_itr")
    if (
        epoch == 1
        or regroups
        or dataset in task.dataset_to_epoch_iter
        or not task.can_reuse_epoch_itr(dataset)
    ):
        return stock(task, dataset, *args, **kwargs)
    iterator = stock(task, dataset, *args, **{**kwargs, "epoch": 1})
    iterator.epoch = epoch
    return iterator


@_wraps(EpochBatchIterator, "state_dict")
def _save_worker_count(stock: Stock, iterator: Any) -> dict[str, Any]:
    """The place in an epoch counts one worker's batches, so it needs the number of workers."""
    return {**stock(iterator), "num_shards": iterator.num_shards}


@_wraps(EpochBatchIterator, "load_state_dict")
def _resume_on_other_workers(stock: Stock, iterator: Any, state: dict[str, Any]) -> None:
    """Resuming on more or fewer workers would skip or repeat part of the epoch."""
    batches = state.get("iterations_in_epoch", 0) * state.get("num_shards", iterator.num_shards)
    stock(iterator, {**state, "iterations_in_epoch": batches // iterator.num_shards})


@_wraps(checkpoint_utils, "_upgrade_state_dict")
def _drop_retired_settings(stock: Stock, state: dict[str, Any]) -> dict[str, Any]:
    """fairseq refuses a checkpoint whose model has a setting that no longer exists."""
    state = stock(state)
    model: Any = (state.get("cfg") or {}).get("model")
    if getattr(model, "_name", None) == "hyper_transformer":
        with open_dict(model):
            for name in "no_compile", "cuda_graphs":
                model.pop(name, None)
    return state


@_wraps(checkpoint_utils, "torch_persistent_save")
def _save_whole(stock: Stock, state: Any, filename: str, async_write: bool = False) -> None:
    """fairseq does not flush to the disk, saves NaN weights, and garbles a full disk's error."""
    save_checkpoint(state, Path(filename))


@_wraps(PathManager, "copy")
def _copy_whole(stock: Stock, source: str, destination: str, overwrite: bool = False) -> Any:
    """checkpoint_last.pt is a plain copy, which a kill would truncate."""
    if not (overwrite and Path(source).is_file()):
        return stock(source, destination, overwrite)
    copy_checkpoint(Path(source), Path(destination))
    return True
