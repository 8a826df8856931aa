"""Seconds from the start of `hyper-mt train` to its first update."""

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
        ours = ["hyper_mt", "train", "iwslt14", "--data", args.data, "--update-freq", "1", "--out"]
        theirs = [
            "fairseq_cli.train",
            args.data,
            *stock("iwslt14"),
            "--max-tokens",
            "10240",
            "--save-dir",
        ]
        cold, warm, peer = (
            first_update([*command, f"{folder}/{number}"], caches)
            for number, command in enumerate([ours, ours, theirs])
        )
    for name, seconds in ("cold", cold), ("warm", warm):
        print(
            f"{name} cache: {seconds / peer:.1f} ({seconds:.1f} s / stock fairseq-train "
            f"{peer:.1f} s)"
        )


def first_update(command, environment):
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-um", *command, "--log-interval", "1", "--num-workers", "0"],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        next(line for line in process.stdout if "num_updates=1," in line)
        process.kill()
    return time.perf_counter() - start
