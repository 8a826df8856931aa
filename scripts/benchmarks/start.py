"""Seconds from a command's start to its first result, over those of another checkout.

That one must be able to read `--data` and `--run`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIRST_VALIDATION = "--update-freq 1 --max-update 1 --max-valid-steps 1 --num-workers 0".split()


def time_start(args):
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (
            starts(args, checkout.resolve(), Path(folder, name))
            for name, checkout in (("ours", ROOT), ("theirs", args.baseline))
        )
    for name, seconds in ours.items():
        print(f"{name}: {seconds / theirs[name]:.2f} ({seconds:.2f} s / {theirs[name]:.2f} s)")


def starts(args, checkout, folder):
    caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "TRITON_CACHE_DIR": f"{folder}/triton"}
    environment = {**os.environ, **caches, "PYTHONPATH": str(checkout)}

    def seconds(*arguments, until=None):
        """To the line that holds `until`, or else to the command's end."""
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-Pum", "hyper_mt", *arguments],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            found = [time.perf_counter() for line in process.stdout if until and until in line]
        if process.returncode:
            sys.exit(f"{arguments[0]} failed in {checkout}")
        return (found[0] if until else time.perf_counter()) - start

    times = {}
    for cache in "cold", "warm":
        training = "train", "iwslt14", "--data", args.data, "--out", folder / cache
        name = f"to the end of the first validation, {cache} cache"
        times[name] = seconds(*training, *FIRST_VALIDATION, until="| valid |")
    (line := folder / "line").write_text("Ein Hund rennt.\n")
    for name, until in ("to its line", "\n"), ("to its end", None):
        times[f"translate, {name}"] = statistics.median(
            seconds("translate", args.run, "--input", line, until=until) for _ in range(3)
        )
    return times
