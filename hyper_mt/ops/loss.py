"""The output layer's logits, and their label-smoothed cross-entropy."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.ops.dispatch import operation
from hyper_mt.ops.probe import variable

_deferring = ContextVar("deferring", default=False)


@dataclass(frozen=True)
class DeferredLogits:
    """What `word_logits` was asked for. A model that only hands this on needs no logits."""

    x: Tensor
    weight: Tensor
    bias: Tensor


@contextlib.contextmanager
def deferring_logits(on: bool = True) -> Iterator[None]:
    token = _deferring.set(on)
    try:
        yield
    finally:
        _deferring.reset(token)


def word_logits(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
    """x·Wᵀ + b: (..., d) → (..., vocabulary)."""
    if not torch.compiler.is_compiling() and _deferring.get():
        return DeferredLogits(x, weight, bias)
    # A logit is a small difference of numbers up to a thousand: it needs full precision.
    with torch.autocast(x.device.type, enabled=False):
        return functional.linear(x, weight, bias)


def smoothed_loss(log_probabilities: Tensor, target: Tensor, pad: int, smoothing: float) -> Tensor:
    """The summed loss and negative log-likelihood, shape (2,). Padding does not count.

    As in fairseq, the target has probability 1 − ε and the other words share ε.
    """
    counted, share = target != pad, smoothing / (log_probabilities.shape[-1] - 1)
    nll = -(log_probabilities.gather(-1, target[..., None].long())[..., 0] * counted).sum()
    of_all_words = -(log_probabilities.sum(-1) * counted).sum()
    return torch.stack([(1 - smoothing - share) * nll + share * of_all_words, nll])


def _examples() -> Iterator[tuple[Any, ...]]:
    for size, smoothing in (0.3, 0.2), (10, 0.0):
        target = torch.randint(0, 90, (12,)).index_fill(0, torch.tensor(3), 1)
        yield variable(12, 64, size=size), variable(90, 64), variable(90), target, 1, smoothing


@operation(_examples)
def linear_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor, target: Tensor, pad: int, smoothing: float
) -> Tensor:
    """`smoothed_loss` for x of shape (rows, d). Its kernels never hold rows × vocabulary."""
    return smoothed_loss(word_logits(x, weight, bias).log_softmax(-1), target, pad, smoothing)
