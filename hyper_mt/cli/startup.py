"""Setting up the libraries for a command, which has the process to itself."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from hyper_mt.support.memory import lasting

# How often an idle thread looks for work before it sleeps. With GNU OpenMP's own 300,000, threads
# that must share a core with another job spend most of their time waiting for each other.
SPINS = 3000


def share_cores() -> None:
    """Before torch is imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))


def import_libraries() -> None:
    """geoopt would spend a fifth of a command's start on parts that the command does not use."""
    with lasting(), _without_torchscript(), _deferring("scipy.optimize._linesearch"):
        import geoopt  # noqa: F401


@contextlib.contextmanager
def _without_torchscript() -> Iterator[None]:
    """Functions that are marked for it stay as they are written."""
    from torch.jit._state import _enabled as torchscript

    was_enabled, torchscript.enabled = torchscript.enabled, False
    try:
        yield
    finally:
        torchscript.enabled = was_enabled


@contextlib.contextmanager
def _deferring(module: str) -> Iterator[None]:
    """Functions that are imported from that module load it only when they are called."""

    def function(name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kw: getattr(importlib.import_module(module), name)(*args, **kw)

    stand_in = ModuleType(module)
    vars(stand_in)["__getattr__"] = function
    sys.modules.setdefault(module, stand_in)
    try:
        yield
    finally:
        if sys.modules[module] is stand_in:
            del sys.modules[module]
