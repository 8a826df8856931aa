"""Flags that would silently lose the manifold or switch SAM off, and what to use instead."""

from pathlib import Path
from typing import Any

import torch
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.transformer import TransformerModel
from fairseq.models.transformer_lm import TransformerLanguageModel
from torch import nn

from hyper_mt.errors import UserError
from hyper_mt.geometry.manifold import Hyperboloid
from hyper_mt.plugin.adapter import HyperModel
from hyper_mt.plugin.criterion import FUSED_CRITERION
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.runs.checkpoint import OURS
from hyper_mt.runs.run import Run

_MIXED_PRECISION = "use --precision bf16, which keeps the geometry in fp32"
_PLAIN_DDP = "use plain data parallelism (--ddp-backend pytorch_ddp or legacy_ddp)"


def uses_plugin(cfg: Any) -> bool:
    """Whether a run has one of its parts, or belongs to `hyper-mt train`."""
    is_ours = OURS in cfg or Run.is_at(Path(cfg.checkpoint.save_dir))
    return (
        is_ours
        or _is_hyperbolic(cfg)
        or _is_riemannian(cfg)
        or _name(cfg.criterion) == FUSED_CRITERION
    )


def has_points(model: nn.Module) -> bool:
    """So has any model of a researcher's own that is made of `hyper_mt.nn`."""
    return any(isinstance(getattr(p, "manifold", None), Hyperboloid) for p in model.parameters())


def refuse_mismatched_task(parser: Any, args: Any) -> None:
    """fairseq would fail as it turns these flags into a configuration."""
    model = ARCH_MODEL_REGISTRY.get(getattr(args, "arch", None), object)
    if issubclass(model, HyperTransformer) and getattr(args, "task", None) == "language_modeling":
        parser.error("--task language_modeling has no source to encode: use --arch hyper_lm")


def check_training_flags(cfg: Any, with_points: bool = False) -> None:
    with_points = with_points or _is_hyperbolic(cfg)
    if _name(cfg.criterion) == FUSED_CRITERION and not _is_fusable(cfg):
        raise UserError(
            f"{FUSED_CRITERION} needs one of our models, or fairseq's Transformer with a plain "
            "softmax in fp32: use --criterion label_smoothed_cross_entropy"
        )
    if cfg.dataset.max_tokens is None and cfg.dataset.batch_size is None:
        raise UserError("a batch needs a size: set --max-tokens")
    if torch.cuda.is_available() and not cfg.common.cpu:
        _check_gpu()
    schedule = cfg.lr_scheduler
    is_one_cosine = _name(schedule) == "cosine" and schedule.lr_period_updates <= 0
    if is_one_cosine and cfg.optimization.max_update in (0, schedule.warmup_updates):
        raise UserError("a cosine needs time to fall: set --max-update above --warmup-updates")
    if not (with_points or _is_riemannian(cfg)):
        return
    if not _is_riemannian(cfg):
        raise UserError(
            f"--optimizer {_name(cfg.optimizer)} would move the points off the manifold: "
            "use --optimizer rsam or --optimizer riemannian_adam"
        )
    common, workers = cfg.common, cfg.distributed_training
    backend = str(workers.ddp_backend)
    for given, flag, remedy in (
        (common.fp16, "--fp16", _MIXED_PRECISION),
        (common.bf16, "--bf16", _MIXED_PRECISION),
        (common.amp, "--amp", _MIXED_PRECISION),
        (common.tpu, "--tpu", "use CPUs or GPUs"),
        (cfg.optimization.use_bmuf, "--use-bmuf", _PLAIN_DDP),
        (backend in ("fully_sharded", "slowmo"), f"--ddp-backend {backend}", _PLAIN_DDP),
        (str(workers.zero_sharding) != "none", "--zero-sharding", _PLAIN_DDP),
        (common.model_parallel_size > 1, "--model-parallel-size", _PLAIN_DDP),
        (
            cfg.ema.store_ema and with_points,
            "--store-ema",
            "use `hyper-mt average`, which takes centroids",
        ),
    ):
        if given:
            raise UserError(f"{flag} would lose the manifold or SAM's second pass: {remedy}")


def _check_gpu() -> None:
    """torch finds a GPU that it has no code for, and fails at the first product."""
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name[:3] == "sm_"]
    if not built:
        return
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built):
        raise UserError(
            f"this build of torch has no kernels for a GPU of compute capability {major}.{minor}: "
            "install its CUDA 12.6 build (see pytorch.org), or add --cpu"
        )


def _name(group: Any) -> str | None:
    return getattr(group, "_name", None)


def _is_hyperbolic(cfg: Any) -> bool:
    return issubclass(ARCH_MODEL_REGISTRY.get(_name(cfg.model), object), HyperModel)


def _is_fusable(cfg: Any) -> bool:
    if ARCH_MODEL_REGISTRY.get(_name(cfg.model)) not in (
        TransformerModel,
        TransformerLanguageModel,
    ):
        return _is_hyperbolic(cfg)
    is_adaptive = getattr(cfg.model, "adaptive_softmax_cutoff", None)
    return not (is_adaptive or cfg.common.fp16 or cfg.common.bf16 or cfg.common.amp)


def _is_riemannian(cfg: Any) -> bool:
    return _name(cfg.optimizer) in ("rsam", "riemannian_adam")
