"""Comparing a kernel with its definition, in values and gradients."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

# Each example is a call's arguments. Those that require a gradient have it compared.
Examples = Callable[[], Iterable[tuple[Any, ...]]]

# Of each result's norm. A GPU's exponentials and products round more.
TOLERANCES = {"cpu": 2e-4, "cuda": 1e-3}


def _apart(method: Callable[..., Any]) -> Callable[..., Any]:
    """In a new thread, which has none of the caller's modes: no_grad, autocast, hooks."""

    @functools.wraps(method)
    def call(*args: Any) -> Any:
        with ThreadPoolExecutor(1) as thread, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return thread.submit(method, *args).result()

    return call


class Probe:
    """A kernel's results on the examples. They stay, while the definition may change."""

    def __init__(
        self, kernel: Callable[..., Any], examples: Examples, device: torch.device
    ) -> None:
        self.kernel = kernel
        device = device if device.type in TOLERANCES else torch.device("cpu")
        self._examples, self._results = self._run(examples, device)
        self._tolerance = TOLERANCES[device.type]
        self.arity = len(self._examples[0])

    @_apart
    def agrees_with(self, definition: Callable[..., Any]) -> bool:
        try:
            return all(
                _is_close(found, expected, self._tolerance)
                for args, results in zip(self._examples, self._results, strict=True)
                for found, expected in zip(results, _outcome(definition, args, "cpu"), strict=True)
            )
        except Exception:  # an edited definition may not even take the examples
            return False

    @_apart
    def _run(self, examples: Examples, device: torch.device) -> tuple[list[Any], list[Any]]:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        calls = list(examples())
        return calls, [_outcome(self.kernel, args, device) for args in calls]


def _outcome(function: Callable[..., Any], args: Any, device: torch.device | str) -> list[Tensor]:
    def fresh(x: Tensor) -> Tensor:
        dtype = torch.float32 if x.is_floating_point() else x.dtype
        return x.detach().to(device, dtype, copy=True).requires_grad_(x.requires_grad)

    args = tree_map_only(Tensor, fresh, args)
    results = tree_leaves(function(*args))
    if inputs := [x for x in args if isinstance(x, Tensor) and x.requires_grad]:
        weights = torch.arange(1, results[0].numel() + 1).double().mul(1.7).sin().to(results[0])
        # Of a scalar: to be given the weights, torch would first import sympy, in half a second.
        results += torch.autograd.grad((results[0].flatten() * weights).sum(), inputs)
    return [result.detach().cpu() for result in results]


def _is_close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    error, size = ((x.double()).norm() for x in (found - expected, expected))
    return found.shape == expected.shape and bool(error <= tolerance * size)


def variable(*shape: int, size: float = 1.0) -> Tensor:
    """For an example: normal numbers of that size, whose gradient is compared."""
    return (size * torch.randn(shape)).requires_grad_()
