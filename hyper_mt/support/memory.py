"""Spending less time on the upkeep of memory."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def reuse_freed_memory(of_any_size: bool = False) -> None:
    """Stop glibc from handing each pass's activations back to the system.

    Faulting them in again takes a tenth of an update. This holds for the whole process, so
    only training commands call it. Blocks over 32 MB leave large holes if their sizes vary.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 25)
        if of_any_size:
            libc.mallopt(_M_MMAP_MAX, 0)


@contextlib.contextmanager
def lasting() -> Iterator[None]:
    """For a command's imports, whose objects the garbage collector would only scan in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
