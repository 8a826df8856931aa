"""Which set of kernels can serve a tensor."""

import functools
import importlib.util
import logging
import os
import shutil
import sysconfig
from pathlib import Path

import torch
from torch import Tensor

from hyper_mt.support.caches import cache_folder

logger = logging.getLogger(__name__)

# Each is a module whose kernels bear their operations' names.
NUMBA, TRITON, PORTABLE = (
    f"hyper_mt.ops.{name}" for name in ("cpu.kernels", "cuda.kernels", "portable")
)

# The process in which Numba started its threads. It would abort in a child of that one.
numba_process: int | None = None


def backend_for(x: Tensor) -> str:
    if x.dtype != torch.float32:
        return PORTABLE
    if _is_on_suitable_gpu(x):
        return TRITON
    return NUMBA if x.is_cpu and numba_process in (None, os.getpid()) else PORTABLE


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
    logger.warning("The GPU kernels need %s: the layers run their definitions, slower.", lacking)
    return False
