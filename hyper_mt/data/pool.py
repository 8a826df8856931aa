"""Mapping over a stream on every core, in order and in bounded memory."""

import itertools
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import TypeVar

from hyper_mt.support.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK = 10_000


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    stream = iter(items)
    return iter(lambda: list(itertools.islice(stream, size)), [])


def map_chunks(function: Callable[[list[Item]], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`function` of each chunk of the items."""
    stream = chunks(items, CHUNK)
    # A small corpus is done before a pool would have started.
    yield from map(function, itertools.islice(stream, 3))
    workers = usable_cores()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        pending: deque[Future[Result]] = deque()
        for chunk in stream:
            pending.append(pool.submit(function, chunk))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
