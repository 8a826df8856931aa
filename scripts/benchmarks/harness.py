"""Contenders that take turns, each in a process of its own, for its own threads and memory."""

import logging
import multiprocessing
import os
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

# Our training keeps the memory that it frees. With these, glibc does that for a peer too.
KEEPING_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_MMAP_MAX_": "0"}

_job, _gpu_peak = None, 0


class Contender:
    """`build(*args)` runs in the new process, and returns the function of a round to be timed."""

    def __init__(self, build, *args, environment=None):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with mock.patch.dict(os.environ, environment or {}):
            self._ready = self._process.submit(_set_up, build, args)

    def wait(self):
        self._ready.result()

    def time(self, round_number):
        return self._process.submit(_time, round_number).result()

    def finish(self):
        """The process's peak memory in GB, and its peak on the GPU."""
        with self._process:
            self.wait()
            return self._process.submit(_usage).result()


def race(contenders, rounds, warm_up=(0,)):
    """Each contender's mean seconds a round, then what its `finish` gives."""
    for contender in contenders:
        contender.wait()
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
    global _gpu_peak
    # The previous contender's idle threads spin for a moment.
    time.sleep(0.02)
    start = time.perf_counter()
    _job(round_number)
    seconds = time.perf_counter() - start
    # fairseq resets torch's own record of the peak at every update.
    if torch := sys.modules.get("torch"):
        _gpu_peak = max(_gpu_peak, torch.cuda.memory_reserved())
    return seconds


def _usage():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, _gpu_peak / 1e9
