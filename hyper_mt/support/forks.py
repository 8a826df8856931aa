"""Using torch in a forked process."""

import contextvars
import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_IMPORTED_IN = os.getpid()


def may_be_forked() -> bool:
    return os.getpid() != _IMPORTED_IN or multiprocessing.parent_process() is not None


def safe_after_fork(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A child inherits OpenMP's team but not its threads, and would wait for them for ever.

    A team belongs to the thread that made it, so a new thread gets a new one.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not may_be_forked():
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1) as thread:
            work = functools.partial(function, *args, **kwargs)
            return thread.submit(contextvars.copy_context().run, work).result()

    return call
