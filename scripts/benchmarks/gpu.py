"""Table 5's update on one GPU: through fairseq's Trainer, and through `fairseq-train` whole."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import Contender, race
from benchmarks.training import build_update, ours, stock

# Recipe, vocabulary, and our further modes.
ROWS = [
    ("iwslt14", 8000, [["--precision", "bf16"], ["--no-cuda-graphs"]]),
    ("wmt14", 40000, []),
    ("wmt14_d256", 40000, [["--precision", "bf16"]]),
]
UPDATE = "--max-tokens 10240 --update-freq 4 --distributed-world-size 1".split()
SPECIAL_WORDS = 4  # which fairseq adds to a dictionary file's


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
    plugin = ["--user-dir", "hyper_mt", *ours("iwslt14")]
    time = whole_command(plugin, args.data, 8000, 400)
    stock_time = whole_command(stock("iwslt14"), args.data, 8000, 60)
    print(
        f"fairseq-train, iwslt14, vocabulary 8,000: {time / stock_time:.2f} "
        f"({1000 * time:.1f} ms / {1000 * stock_time:.1f} ms)"
    )


def whole_command(flags, data, vocabulary, updates):
    """Seconds an update over the second half of a run, with its reading and logging."""
    run = f"--max-update {updates} --log-interval {updates // 2} --log-format json --num-workers 6"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(data, folder, dirs_exist_ok=True)
        for path in Path(folder).glob("dict.*.txt"):
            words = path.read_bytes()
            unused = range(vocabulary - SPECIAL_WORDS - words.count(b"\n"))
            path.write_bytes(words + b"".join(b"unused%d 1\n" % number for number in unused))
        places = [folder, "--save-dir", folder, "--no-save", "--disable-validation"]
        command = ["fairseq-train", *places, *flags, *UPDATE, *run.split()]
        log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    *_, last = (line for line in log.splitlines() if "train_inner" in line)
    return 1 / float(json.loads(last[last.index("{") :])["ups"])
