"""Table 5's update on one GPU: through fairseq's Trainer, and through `fairseq-train` whole."""

from benchmarks.harness import Contender, race
from benchmarks.training import PLUGIN, build_update, ours, stock, whole_command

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
    flags = [*UPDATE, "--num-workers", "6"]
    time = whole_command([*PLUGIN, *ours("iwslt14"), *flags], args.data, 8000, 400)
    stock_time = whole_command([*stock("iwslt14"), *flags], args.data, 8000, 60)
    print(
        f"fairseq-train, iwslt14, vocabulary 8,000: {time / stock_time:.2f} "
        f"({1000 * time:.1f} ms / {1000 * stock_time:.1f} ms)"
    )
