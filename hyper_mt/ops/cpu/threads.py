"""Running kernels on torch's tensors and threads."""

import os
from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

from hyper_mt.ops import backends
from hyper_mt.ops.cpu.compiling import compiled
from hyper_mt.ops.cpu.simd import Array, kernel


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
    backends.numba_process = os.getpid()
    wanted = torch.get_num_threads()
    threads: int = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    if torch.get_num_threads() != wanted:
        # The two share OpenMP's pool, which Numba resizes when it starts.
        torch.set_num_threads(wanted)
    return threads
