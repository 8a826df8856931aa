"""Seconds from the start of `hyper-mt train` to its first update, and to its first validation."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.training import stock


def time_start(args):
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            "NUMBA_CACHE_DIR": f"{folder}/numba",
            "TRITON_CACHE_DIR": f"{folder}/triton",
        }
        ours = ["hyper_mt", "train", "iwslt14", "--data", args.data, "--update-freq", "1"]
        ours += ["--max-update", "1", "--max-valid-steps", "1", "--out"]
        theirs = [
            "fairseq_cli.train",
            args.data,
            *stock("iwslt14"),
            "--max-tokens",
            "10240",
            "--save-dir",
        ]
        peer = seconds_until([*theirs, f"{folder}/stock"], caches, ["num_updates=1,"])[0]
        for name in "cold", "warm":
            update, validation = seconds_until(
                [*ours, f"{folder}/{name}"], caches, ["num_updates=1,", "| valid |"]
            )
            print(
                f"{name} cache: first update {update / peer:.1f} ({update:.1f} s / stock "
                f"fairseq-train {peer:.1f} s), first validation {validation:.1f} s"
            )


def seconds_until(command, environment, signs):
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-um", *command, "--log-interval", "1", "--num-workers", "0"],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        times = [
            next(time.perf_counter() - start for line in process.stdout if sign in line)
            for sign in signs
        ]
        process.kill()
    return times
