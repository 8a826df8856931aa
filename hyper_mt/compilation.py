"""`torch.compile`, applied from outside: marked functions run compiled inside `enabled()`.

Everywhere else they run as written, so validation, decoding and small experiments
never wait for a compiler.
"""

import contextlib
import functools
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

_active = ContextVar("compiling", default=False)


@contextlib.contextmanager
def enabled(on: bool = True) -> Iterator[None]:
    """Run `compilable` functions compiled, if there is a compiler."""
    token = _active.set(on and _has_compiler())
    try:
        yield
    finally:
        _active.reset(token)


def compilable(function: Function, unless: Callable[..., bool] | None = None) -> Function:
    """Mark a function for compilation, once for all batch sizes and lengths.

    It still runs as written on arguments for which `unless` holds.
    """

    @functools.cache
    def compiled() -> Callable[..., Any]:
        # With `fullgraph`, reaching torch's limit on recompilations would end the run.
        return torch.compile(function, dynamic=False)

    @functools.wraps(function)
    def dispatch(*args: Any) -> Any:
        if torch.compiler.is_compiling() or not _active.get() or (unless and unless(*args)):
            return function(*args)
        _mark_varying_sizes(args)
        return compiled()(*args)

    return cast(Function, dispatch)


def _mark_varying_sizes(args: tuple[Any, ...]) -> None:
    """Every size may vary between calls, except a parameter's and the number of features."""
    for arg in args:
        if isinstance(arg, tuple):
            _mark_varying_sizes(arg)
        elif isinstance(arg, Tensor) and not isinstance(arg, nn.Parameter):
            for dim in range(arg.dim() - arg.is_floating_point()):
                torch._dynamo.maybe_mark_dynamic(arg, dim)


@functools.cache
def _has_compiler() -> bool:
    found = shutil.which(os.environ.get("CXX", "g++")) is not None
    if not found:
        logger.warning("No C++ compiler (install g++ or set CXX): PyTorch blocks run uncompiled.")
    return found
