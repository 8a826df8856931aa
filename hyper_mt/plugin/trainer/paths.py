"""Which way a run takes through its updates, and why if that is not the fastest."""

from typing import Any

from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion

from hyper_mt.ops.backends import NUMBA, TRITON, backend_for
from hyper_mt.ops.dispatch import KERNELS_ON
from hyper_mt.plugin.abilities import can_be_captured
from hyper_mt.plugin.adapter import HyperModel
from hyper_mt.plugin.criterion import FusedCriterion
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.plugin.task import PluginTask

GRAPHS = "GPU kernels in CUDA graphs, the fastest"


def choose_path(trainer: Any) -> str:
    """`GRAPHS`, or a description of another."""
    model = trainer.get_model()
    if not isinstance(model, HyperModel):
        return "the model's own layers"
    if not KERNELS_ON.get():
        return "the definitions, by --kernels off"
    backend = backend_for(next(model.parameters()))
    if backend == TRITON:
        obstacle = _obstacle_to_graphs(trainer)
        return f"GPU kernels without CUDA graphs, as {obstacle}" if obstacle else GRAPHS
    if backend != NUMBA:
        return "the definitions, as there are no kernels for this device"
    return "CPU kernels" + (
        "" if model.abilities.packs else f" on padded batches, as {_UNPACKABLE}"
    )


_UNPACKABLE = "the model gives other results on packed rows"


def obstacle_to_packing(trainer: Any) -> str | None:
    """Why the trainer may not pack an update's batches itself, and compute their loss."""
    criterion = trainer.get_criterion()
    if not isinstance(trainer.get_model(), HyperTransformer):
        return "the model is no translator of ours"
    is_plain = type(criterion) in (FusedCriterion, LabelSmoothedCrossEntropyCriterion)
    if not is_plain or criterion.report_accuracy or criterion.ignore_prefix_size:
        return "the criterion is no plain label-smoothed one"
    if type(trainer.task).train_step is not PluginTask.train_step:
        return "the task has a step of its own"
    return None if trainer.get_model().abilities.packs else _UNPACKABLE


def _obstacle_to_graphs(trainer: Any) -> str | None:
    model = trainer.get_model()
    if getattr(model.network.config, "no_cuda_graphs", False):
        return "--no-cuda-graphs is given"
    return obstacle_to_packing(trainer) or (
        None if can_be_captured(model) else "the model decides in Python, by its data or by chance"
    )
