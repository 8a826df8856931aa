"""A progress bar on a terminal, and a plain line now and then in a log."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

SECONDS_BETWEEN_LINES = 30


def track(items: Iterable[Item], label: str, unit: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, showing on stderr how many have gone by."""
    if sys.stderr.isatty():
        yield from tqdm(items, label, total, leave=False, unit=f" {unit}", delay=1)
        return
    last_line = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{label}: {count:,}{f' of {total:,}' if total else ''} {unit}")


def say(message: str) -> None:
    """A line for the user, on stderr and clear of any bar."""
    tqdm.write(message, file=sys.stderr)


def discard_stdout() -> None:
    """For when its reader has left. Python flushes stdout on leaving, which would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
