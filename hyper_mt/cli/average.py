"""Average a run's last checkpoints on the manifold; `translate` then uses the result."""

import argparse

from hyper_mt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument(
        "--last", type=int, metavar="N", help="how many (default: the last 5, or all if fewer)"
    )


def run(args: argparse.Namespace) -> None:
    from hyper_mt.runs.run import Run

    folder = Run.open(args.run)
    chosen = folder.average(args.last)
    print(f"wrote {folder.checkpoint('average')} from", ", ".join(path.name for path in chosen))
