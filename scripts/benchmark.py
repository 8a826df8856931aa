"""Time hyper_mt beside its peers, in one run. docs/speed.md explains each row."""

import argparse
import importlib
from pathlib import Path

NEEDS = {
    "training": ["data"],
    "whole": ["data"],
    "ascent": ["data"],
    "gpu": ["data"],
    "start": ["data", "run", "baseline"],
    "decoding": ["data", "run", "euclidean_run"],
    "generate": ["data", "run", "euclidean_run"],
    "definitions": ["data", "run"],
    "optimizer": [],
    "kg": ["graph"],
    "commands": ["data", "run"],
    "wmt14": ["text"],
}
MODULES = {"whole": "training", "ascent": "training", "generate": "decoding", "wmt14": "commands"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help=f"of {', '.join(NEEDS)} (default: all but gpu that have their inputs)",
    )
    parser.add_argument(
        "--data", type=Path, help="prepared data with at most 8,000 subwords and bytes"
    )
    parser.add_argument("--run", type=Path, help="a run of multi30k on that data")
    parser.add_argument("--euclidean-run", type=Path, help="a run of multi30k_euclidean")
    parser.add_argument("--baseline", type=Path, help="a checkout to compare starts with")
    parser.add_argument("--graph", type=Path, help="a knowledge graph's folder or archive")
    parser.add_argument("--text", type=Path, help="PREFIX.en and PREFIX.de, to stand in for WMT'14")
    parser.add_argument("--pairs", type=int, default=4_500_000, help="how many pairs to make of it")
    parser.add_argument("--updates", type=int, default=8, help="timed updates in each training row")
    args = parser.parse_args()
    ready = [part for part, needs in NEEDS.items() if all(getattr(args, name) for name in needs)]
    if missing := set(args.parts) - set(ready):
        parser.error(f"unknown, or without their inputs: {', '.join(missing)}")
    for part in args.parts or [part for part in ready if part != "gpu"]:
        print(f"\n== {part}", flush=True)
        module = importlib.import_module(f"benchmarks.{MODULES.get(part, part)}")
        getattr(module, f"time_{part}")(args)


if __name__ == "__main__":
    main()
