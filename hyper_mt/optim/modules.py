"""What SAM's second pass must mind in the modules that it runs."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import distributed, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel


@contextlib.contextmanager
def keeping_buffers(model: nn.Module | None) -> Iterator[None]:
    saved = [(buffer, buffer.clone()) for buffer in (model.buffers() if model is not None else ())]
    try:
        yield
    finally:
        with torch.no_grad():
            for buffer, before in saved:
                buffer.copy_(before)


@contextlib.contextmanager
def when_replica_was_alone(react: Callable[[], None]) -> Iterator[None]:
    """Call `react` as a DDP module starts a pass, if its previous one was under `no_sync`."""
    if not (distributed.is_available() and distributed.is_initialized()):
        yield
        return

    def watch(module: nn.Module, _: Any) -> None:
        replicas = [m for m in module.modules() if isinstance(m, DistributedDataParallel)]
        if replicas:
            hook.remove()
        if not all(replica.require_forward_param_sync for replica in replicas):
            react()

    with register_module_forward_pre_hook(watch) as hook:
        yield
