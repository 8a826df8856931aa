"""Table 5's update on one GPU: through fairseq's Trainer, and through `fairseq-train` whole."""

import json
import statistics
import subprocess
import tempfile

from benchmarks.harness import Contender, race
from benchmarks.training import build_update, ours, stock

# Recipe, vocabulary, and our further modes.
ROWS = [
    ("iwslt14", 8000, [["--precision", "bf16"], ["--no-cuda-graphs"]]),
    ("wmt14", 40000, []),
    ("wmt14_d256", 40000, [["--precision", "bf16"]]),
]
UPDATE = "--max-tokens 10240 --update-freq 4 --distributed-world-size 1".split()


def time_gpu(args):
    for recipe, vocabulary, modes in ROWS:
        sides = {" ".join(["stock", *mode]): stock(recipe) + mode for mode in ([], ["--fp16"])}
        sides |= {" ".join(["ours", *mode]): ours(recipe) + mode for mode in [[], *modes]}
        contenders = [
            Contender(build_update, [*side, str(args.data), *UPDATE], vocabulary, args.updates)
            for side in sides.values()
        ]
        # Every shape is met once before timing, as it is early in a real run.
        results = race(contenders, range(args.updates), warm_up=range(args.updates))
        stock_time, _, stock_memory = results[0]
        for name, (time, _, memory) in zip(sides, results, strict=True):
            print(
                f"{recipe}, vocabulary {vocabulary:,}, {name}: "
                f"time {time / stock_time:.2f} ({1000 * time:.1f} ms), "
                f"memory {memory / stock_memory:.2f} ({memory:.2f} GB)",
                flush=True,
            )
    time, stock_time = (
        whole_command([*flags, str(args.data), *UPDATE], updates)
        for flags, updates in (
            (["--user-dir", "hyper_mt", *ours("iwslt14"), "--best-checkpoint-metric", "loss"], 400),
            (stock("iwslt14"), 80),
        )
    )
    print(
        f"fairseq-train, iwslt14: {time / stock_time:.2f} "
        f"({1000 * time:.1f} ms / {1000 * stock_time:.1f} ms)"
    )


def whole_command(flags, updates):
    """Seconds an update over the second half of a run, with its reading and logging."""
    flags += f"--max-update {updates} --log-interval 20 --log-format json --num-workers 6".split()
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "fairseq-train",
            *flags,
            "--disable-validation",
            "--no-save",
            "--save-dir",
            folder,
        ]
        log = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = [line for line in (log.stdout + log.stderr).splitlines() if "train_inner" in line]
    rates = [float(json.loads(line[line.index("{") :])["ups"]) for line in lines]
    return 1 / statistics.harmonic_mean(rates[len(rates) // 2 :])
