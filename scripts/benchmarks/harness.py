"""Contenders that take turns, each in a process of its own, for its own threads and memory."""

import logging
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

_job = None


class Contender:
    """`build(*args)` runs in the new process, and returns the function of a round to be timed."""

    def __init__(self, build, *args):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_set_up, build, args).result()

    def time(self, round_number):
        return self._process.submit(_time, round_number).result()

    def finish(self):
        """The process's peak memory in GB, and how many graphs torch.compile built there."""
        with self._process:
            return self._process.submit(_usage).result()


def race(contenders, rounds, warm_up=(0,)):
    """Each contender's mean seconds a round, then what its `finish` gives."""
    for number in warm_up:
        for contender in contenders:
            contender.time(number)
    times = [[contender.time(number) for contender in contenders] for number in rounds]
    means = [sum(column) / len(column) for column in zip(*times, strict=True)]
    return [(mean, *contender.finish()) for mean, contender in zip(means, contenders, strict=True)]


def _set_up(build, args):
    global _job
    warnings.simplefilter("ignore")
    logging.basicConfig(level=logging.ERROR)
    _job = build(*args)


def _time(round_number):
    # The previous contender's idle threads spin for a moment.
    time.sleep(0.02)
    start = time.perf_counter()
    _job(round_number)
    return time.perf_counter() - start


def _usage():
    import sys

    dynamo = sys.modules.get("torch._dynamo.utils")
    graphs = dynamo.counters["stats"]["unique_graphs"] if dynamo else 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, graphs
