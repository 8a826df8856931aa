"""What `hyper-mt train` shows: a bar on a terminal, and else plain lines."""

import logging
import re
import sys
import time
from typing import Any

from tqdm import tqdm

from hyper_mt.support.progress import discard_stdout

_SHOWN = "train", "valid", "sample", "hyper_mt.plugin.trainer"
_PLACE_IN_EPOCH = re.compile(r"(epoch \d+): +\d+ / \d+")
_FIGURE = re.compile(r"(\w+)[= ](-?[\d.]+(?:e-?\d+)?)(?=,| \||$)")
_BAR = "{percentage:3.0f}%|{bar}| update {n:,} of {total:,}, {remaining} left{postfix}"


class Screen(logging.StreamHandler):  # type: ignore[type-arg]
    """fairseq counts an epoch's batches, where a reader wants to know how far the run has come."""

    def __init__(self, max_update: int, is_master: bool) -> None:
        super().__init__(sys.stdout)
        self.max_update, self.is_terminal = max_update, is_master and sys.stdout.isatty()
        self._first: tuple[int, float] | None = None  # an update's number, and when it ended
        self._bar: Any = None
        self._samples: list[logging.LogRecord] = []

    def advance(self, updates: int) -> None:
        """The first update may compile kernels, so the clock starts after it."""
        self._first = self._first or (updates, time.monotonic())
        if self.is_terminal and self._bar is None:
            self._bar = tqdm(
                total=self.max_update or None,
                initial=updates,
                file=sys.stdout,
                unit=" updates",
                smoothing=0,
                dynamic_ncols=True,
                bar_format=_BAR if self.max_update else None,
            )
        if self._bar is not None:
            self._bar.update(updates - self._bar.n)

    def filter(self, record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING or record.name.startswith(_SHOWN)

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "sample":  # made before its validation, and shown after it
            self._samples.append(record)
            return
        samples, self._samples = self._samples, []
        for each in record, *samples:
            if self.is_terminal:
                self._show(each)
            else:
                super().emit(each)

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        if record.name != "train_inner":
            return line
        updates = int(_figures(record).get("num_updates", 0))
        return _PLACE_IN_EPOCH.sub(rf"\1, {self._progress(updates)} |", line, count=1)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        super().close()

    def handleError(self, record: logging.LogRecord) -> None:
        """Training goes on when its reader, such as `head`, has left."""
        if isinstance(sys.exception(), BrokenPipeError):
            discard_stdout()
        else:
            super().handleError(record)

    def _show(self, record: logging.LogRecord) -> None:
        line, figures = record.getMessage(), _figures(record)
        if record.name.startswith("train") and record.levelno < logging.WARNING:
            if self._bar is not None and record.name == "train_inner":
                self._bar.set_postfix_str(f"loss {figures.get('loss', 0):.2f}")
            return
        if record.name.startswith("valid") and "num_updates" in figures:
            names = {"loss": "loss", "nll_loss": "NLL", "bleu": "BLEU"}
            scores = (f"{names[key]} {figures[key]:.2f}" for key in names if key in figures)
            line = f"update {figures['num_updates']:,.0f}, {record.name}: {', '.join(scores)}"
        tqdm.write(f"    {line}" if record.name == "sample" else line, sys.stdout)

    def _progress(self, updates: int) -> str:
        if not self.max_update:
            return f"update {updates:,}"
        place = f"update {updates:,} of {self.max_update:,}"
        if self._first is None or updates <= self._first[0]:
            return place
        pace = (time.monotonic() - self._first[1]) / (updates - self._first[0])
        return f"{place}, {tqdm.format_interval(pace * (self.max_update - updates))} left"


def _figures(record: logging.LogRecord) -> dict[str, float]:
    return {name: float(value) for name, value in _FIGURE.findall(record.getMessage())}
