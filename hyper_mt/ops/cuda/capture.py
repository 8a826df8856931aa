"""CUDA graphs: a function's hundreds of small kernels as one launch."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Function = TypeVar("Function", bound=Callable[..., Any])

_active = ContextVar("capturing", default=False)


@contextlib.contextmanager
def enabled(on: bool = True) -> Iterator[None]:
    """Run `capturable` functions as graphs. Elsewhere, and off the GPU, they run as written."""
    token = _active.set(on)
    try:
        yield
    finally:
        _active.reset(token)


def capturable(function: Function) -> Function:
    """Mark a function that returns tensors, never waits for the GPU, and has no other effect.

    It gets one graph for each set of argument shapes and of values that are not tensors.
    """
    graphs: dict[tuple[Any, ...], _Graph] = {}

    @functools.wraps(function)
    def dispatch(*args: Any) -> Any:
        leaves = tree_leaves(args) if _active.get() else []
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if not (tensors and tensors[0].is_cuda):
            return function(*args)
        key = tuple((x.shape, x.dtype, x.device) if isinstance(x, Tensor) else x for x in leaves)
        if key not in graphs:
            # One graph runs at a time and its results are copied at once, so all share memory.
            pool = next((other.graph.pool() for other in graphs.values()), None)
            graphs[key] = _Graph(function, args, pool)
        return graphs[key].replay(tensors)

    return cast(Function, dispatch)


class _Graph:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], pool: Any) -> None:
        args = tree_map_only(Tensor, Tensor.clone, args)
        self.inputs = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Tensor)]
        self.graph = torch.cuda.CUDAGraph()
        capture = torch.cuda.graph(self.graph, pool, capture_error_mode="thread_local")
        # A trial run compiles what is needed. Neither it nor the capture may use up random
        # numbers, or SAM's two passes would see different dropout masks.
        with torch.random.fork_rng(devices=[self.inputs[0].device]):
            torch.cuda.synchronize()
            with torch.cuda.stream(capture.capture_stream):
                function(*args)
            with capture:
                self.results = function(*args)

    def replay(self, inputs: list[Tensor]) -> Any:
        torch._foreach_copy_(self.inputs, inputs)
        self.graph.replay()
        return tree_map_only(Tensor, Tensor.clone, self.results)
