"""An operation runs a kernel only where that agrees with its definition."""

import contextlib
import functools
import importlib
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from hyper_mt.ops.backends import backend_for
from hyper_mt.ops.gradients import Differentiable, is_transformed
from hyper_mt.ops.probe import Examples, Probe

logger = logging.getLogger(__name__)

Function = Callable[..., Any]

KERNELS_ON = ContextVar("kernels", default=True)
# Each operation's kernel on each backend; None where it has none, or none that agrees.
_verdicts: dict[tuple["Operation", str], Function | None] = {}


@contextlib.contextmanager
def use_kernels(on: bool) -> Iterator[None]:
    """`with use_kernels(False):` runs every operation's definition, and the general search."""
    token = KERNELS_ON.set(on)
    try:
        yield
    finally:
        KERNELS_ON.reset(token)


def recheck_kernels() -> None:
    """Compare each again at its next use. Whatever is built on operations calls this."""
    _verdicts.clear()


class Operation:
    """Called as its definition is. The first argument's device and type choose the backend."""

    __name__: str

    def __init__(self, definition: Function, examples: Examples, applies: Function | None) -> None:
        functools.update_wrapper(self, definition)
        self.definition, self._examples, self._applies = definition, examples, applies
        self._probes: dict[str, Probe] = {}
        self._arity, self._has_spoken = 0, False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.definition(*args, **kwargs)
        if has_torch_function_unary(args[0]):  # so that a recording sees it as one call
            return handle_torch_function(self, args[:1], *args, **kwargs)
        kernel = self.kernel_for(args[0]) if self._applies is None or self._applies(*args) else None
        # A kernel knows nothing of an argument that has been added to the definition.
        if kernel is not None and not kwargs and len(args) == self._arity:
            result = kernel(*args)
            if result is not NotImplemented:
                return result
        return self.definition(*args, **kwargs)

    def kernel_for(self, x: Tensor) -> Function | None:
        if not KERNELS_ON.get() or is_transformed(x):
            return None
        key = self, backend_for(x)
        if key not in _verdicts:
            _verdicts[key] = self._agreeing_kernel(key[1], x.device)
        return _verdicts.get(key)

    def _agreeing_kernel(self, backend: str, device: torch.device) -> Function | None:
        if backend not in self._probes:
            kernel = getattr(importlib.import_module(backend), self.__name__, None)
            if kernel is None:
                return None
            if isinstance(kernel, Differentiable):
                kernel = kernel.bind(lambda *args: self.definition(*args))
            self._probes[backend] = Probe(kernel, self._examples, device)
        probe = self._probes[backend]
        self._arity, agrees = probe.arity, probe.agrees_with(self.definition)
        if not (agrees or self._has_spoken):
            logger.warning(
                "%s has been edited, so it runs its definition and no kernel", self.__name__
            )
        self._has_spoken = not agrees
        return probe.kernel if agrees else None


def operation(
    examples: Examples, applies: Function | None = None
) -> Callable[[Function], Operation]:
    """Mark a definition that has kernels.

    Args:
        examples: gives the arguments on which a kernel must agree with it.
        applies: says of the arguments whether the kernels are meant for such.
    """
    return lambda definition: Operation(definition, examples, applies)
