"""The few places where fairseq itself is changed. A run without the plugin passes through them.

They only hand over to the plugin's own launcher, trainer and task, which do the rest.
"""

import argparse
import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils, options, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from hyper_mt.errors import UserError
from hyper_mt.ops.dispatch import KERNELS_ON
from hyper_mt.plugin.decoding import check_model_settings
from hyper_mt.plugin.task import adopt, extended
from hyper_mt.plugin.trainer.guards import has_points, refuse_mismatched_task, uses_plugin
from hyper_mt.plugin.trainer.launch import launch
from hyper_mt.plugin.trainer.run_keeper import SAVED
from hyper_mt.plugin.trainer.trainer import PluginTrainer
from hyper_mt.plugin.user_dirs import import_user_dir
from hyper_mt.runs.checkpoint import check_user_dir
from hyper_mt.runs.storage import allow_fairseq_checkpoints
from hyper_mt.support.files import copy_file

Stock = Callable[..., Any]

BASE_MODELS = "hyper_transformer", "hyper_lm"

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
    """fairseq tells plugins apart by their names, and not by their paths."""
    if getattr(args, "user_dir", None) is not None:
        import_user_dir(args.user_dir)


@_wraps(options, "parse_args_and_arch")
def _add_kernels_flag(stock: Stock, parser: Any, *args: Any, **kwargs: Any) -> Any:
    """No part of a plugin can add a flag to `fairseq-generate`."""
    if "--kernels" not in parser._option_string_actions:
        parser.add_argument(
            "--kernels",
            choices=("auto", "off"),
            action=_SwitchKernels,
            default=argparse.SUPPRESS,
            help="off runs the operations' definitions",
        )
    parsed = stock(parser, *args, **kwargs)
    refuse_mismatched_task(parser, parsed[0] if isinstance(parsed, tuple) else parsed)
    return parsed


class _SwitchKernels(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        KERNELS_ON.set(value == "auto")


@_wraps(checkpoint_utils, "load_checkpoint_to_cpu")
def _refuse_another_model(stock: Stock, path: str, *args: Any, **kwargs: Any) -> Any:
    """Without the code that a Lorentz model was trained with, fairseq builds the base model."""
    state = stock(path, *args, **kwargs)
    if isinstance(model := (state.get("cfg") or {}).get("model"), Mapping):
        check_model_settings(model, path)
        # The trainer, which loads on all ranks, may fine-tune such weights without their plugin.
        if model.get("_name") in BASE_MODELS and not kwargs.get("load_on_all_ranks"):
            check_user_dir(state, path)
    return state


@_wraps(distributed_utils, "call_main")
def _launch(stock: Stock, cfg: Any, main: Stock, **kwargs: Any) -> None:
    """On CPUs or under torchrun, fairseq may train alone, or exit 0 without training."""
    if not (cfg.optimizer and uses_plugin(cfg)):
        stock(cfg, main, **kwargs)
        return
    try:
        launch(cfg, main, kwargs)
    except UserError as error:
        sys.exit(f"hyper_mt: error: {error}")


@_wraps(Trainer, "__new__")
def _choose_trainer(
    stock: Stock, cls: type, cfg: Any, task: Any, model: Any, *args: Any, **kwargs: Any
) -> Any:
    """fairseq has no registry of trainers."""
    if isinstance(cfg, argparse.Namespace):
        cfg = convert_namespace_to_omegaconf(cfg)
    return stock(extended(cls, PluginTrainer) if uses_plugin(cfg) or has_points(model) else cls)


@_wraps(FairseqTask, "build_model")
def _adopt_for_decoding(stock: Stock, task: Any, cfg: Any, from_checkpoint: bool = False) -> Any:
    """`fairseq-generate` has no trainer to do this, and would drop the last few sentences."""
    if from_checkpoint:
        adopt(task)
    return stock(task, cfg, from_checkpoint)


@_wraps(PathManager, "copy")
def _copy_whole(stock: Stock, source: str, destination: str, overwrite: bool = False) -> Any:
    """checkpoint_last.pt is a plain copy, which a kill would truncate."""
    if Path(source).absolute() not in SAVED:
        return stock(source, destination, overwrite)
    copy_file(Path(source), Path(destination))
    return True
