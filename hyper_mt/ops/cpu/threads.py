"""Running kernels on torch's tensors and threads."""

import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

from hyper_mt.ops import backends
from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.simd import Array, kernel

# Numba keeps a number of threads for each thread that calls it.
_chosen = threading.local()


def arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.numpy(force=True) for tensor in tensors]


def parallel(function: Callable[..., Any]) -> Any:
    """Compile an entry point whose `prange` gives each thread a fixed share, so sums repeat."""
    return compiled(function, parallel=True)


@kernel
def share(count: int, thread: int, threads: int) -> tuple[int, int]:
    """Where one thread's part of `count` items starts and stops."""
    return count * thread // threads, count * (thread + 1) // threads


def use_torch_threads() -> int:
    """Make Numba use as many threads as torch, and return that number."""
    wanted = torch.get_num_threads()
    threads: int = min(wanted, numba.config.NUMBA_NUM_THREADS)
    if getattr(_chosen, "threads", None) != threads:
        backends.numba_process, _chosen.threads = os.getpid(), threads
        numba.set_num_threads(threads)
        # The two share OpenMP's pool, which Numba resizes when it starts.
        if torch.get_num_threads() != wanted:
            torch.set_num_threads(wanted)
    return threads


def count_parts(rows: int, stack: int) -> int:
    """Enough for all threads, and equally many for each entry of a stack. None is empty."""
    return stack * max(min(-(-use_torch_threads() // stack), rows // stack), 1)
