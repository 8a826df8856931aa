"""Which kernels, if any, take over from the PyTorch definitions."""

import functools
import importlib
import importlib.util
import logging
import os
import shutil
import sysconfig
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyper_mt.ops.cpu import autograd as cpu
from hyper_mt.ops.cpu.dispatch import applies_to
from hyper_mt.support.caches import cache_folder

logger = logging.getLogger(__name__)


def kernels_for(x: Tensor) -> Any:
    """A module with `Linear`, `Attention`, `rotated` and `log_normalizer`, or None."""
    if has_gpu_kernels(x):
        return importlib.import_module("hyper_mt.ops.cuda.kernels")
    return cpu if applies_to(x) else None


def has_gpu_kernels(x: Tensor) -> bool:
    return x.dtype == torch.float32 and _is_on_suitable_gpu(x)


def _is_on_suitable_gpu(x: Tensor) -> bool:
    # Triton launches on the current device, wherever its arguments are.
    return x.is_cuda and x.device.index == torch.cuda.current_device() and _runs_triton(x.device)


@functools.cache
def _runs_triton(device: torch.device) -> bool:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        lacking = "an NVIDIA GPU from Ampere on"
    elif importlib.util.find_spec("triton") is None:
        lacking = "Triton"
    elif not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        lacking = "a C compiler (install gcc or set CC)"
    elif not Path(sysconfig.get_path("include"), "Python.h").is_file():
        lacking = "Python's headers (install python3-dev or python3-devel)"
    else:
        if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
            os.environ.setdefault("TRITON_HOME", str(cache_folder()))
        return True
    logger.warning("The GPU kernels need %s: the layers run uncompiled, and slower.", lacking)
    return False
