"""On one GPU, an update reads none of its own results, so the host can prepare the next meanwhile.

fairseq's trainer would wait for the gradient's norm before it steps, and then for the loss.
"""

import functools
from collections import UserDict
from typing import Any

import torch
from fairseq.logging import metrics
from torch import Tensor

from hyper_mt.plugin.optimizer import FairseqRiemannianAdam, check_norm


class LateChecks:
    def __init__(self) -> None:
        self._norm: Tensor | None = None
        self._arrival: Any = None

    def clip(self, optimizer: FairseqRiemannianAdam, max_norm: float) -> Tensor:
        """Returns a stand-in for the norm, on the host, for fairseq to check."""
        norm = optimizer.clip(max_norm)
        self.check()
        self._norm = norm.to("cpu", non_blocking=True)
        if norm.is_cuda:
            self._arrival = torch.cuda.current_stream(norm.device).record_event()
        metrics.log_speed("ups", 1.0, priority=100, round=2)
        metrics.log_scalar("gnorm", norm, priority=400, round=3)
        if max_norm > 0:
            metrics.log_scalar("clip", 100.0 * (norm > max_norm), priority=500, round=1)
        return torch.zeros((), device="cpu")

    def check(self) -> None:
        """The last update's norm. Whatever is to use or keep its weights must call this first."""
        if self._arrival is not None:
            self._arrival.synchronize()
        if self._norm is not None:
            check_norm(self._norm)


class Logged(UserDict[str, Any]):
    """What `Trainer.train_step` returns, read from the device only if it is asked for."""

    def __init__(self, meters: Any, sample_size: float) -> None:
        self._meters, self._sample_size = meters, sample_size

    @functools.cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return {**self._meters.get_smoothed_values(), "sample_size": self._sample_size}
