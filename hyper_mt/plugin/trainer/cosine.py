"""fairseq's cosine schedule, made safe to train on with.

Stock, it starts again at the last update, and a higher --max-update moves the rate from its floor
to near its peak in one step, which undoes what the last updates gained.
"""

import math
from typing import Any

from fairseq.optim.lr_scheduler.cosine_lr_scheduler import CosineLRSchedule

# A run that goes on warms up again, over this share of the new updates at most, to this share of
# --lr at most.
WARM_UP_SHARE, PEAK_SHARE = 0.1, 0.25


class OneCosine(CosineLRSchedule):
    """A pure function of the run's settings and of the record of their changes."""

    def __init__(self, cfg: Any, optimizer: Any, changes: list[dict[str, Any]]) -> None:
        super().__init__(cfg, optimizer)
        # Where each leg of the run began, and the --max-update that it had.
        self.legs = [(0, cfg.max_update)]
        for change in reversed([c for c in changes if c["flag"] == "--max-update"]):
            self.legs[:1] = (0, change["from"]), (change["update"], self.legs[0][1])

    def step_update(self, num_updates: int) -> float:
        if num_updates < self.warmup_updates:
            return super().step_update(num_updates)
        self.lr = self._rate(num_updates, len(self.legs) - 1)
        self.optimizer.set_lr(self.lr)
        return self.lr

    def _rate(self, update: int, leg: int) -> float:
        start, end = self.legs[leg]
        if start <= self.warmup_updates:
            return self._falling(self.max_lr, update, self.warmup_updates, end)
        reached = self._rate(start, leg - 1)
        unbroken = self._falling(self.max_lr, start, self.warmup_updates, end)
        peak = max(reached, min(unbroken, PEAK_SHARE * self.max_lr))
        warm_up = math.ceil(WARM_UP_SHARE * (end - start)) if peak > reached else 0
        warm_up = min(warm_up, self.warmup_updates or warm_up)
        if update < start + warm_up < end + 1:
            return reached + (peak - reached) * (update - start + 1) / (warm_up + 1)
        return self._falling(peak, update, start + warm_up, end)

    def _falling(self, peak: float, update: int, start: int, end: int) -> float:
        done = 1 if update >= end else max(update - start, 0) / max(end - start, 1)
        floor: float = self.cfg.min_lr
        return floor + 0.5 * (peak - floor) * (1 + math.cos(math.pi * done))
