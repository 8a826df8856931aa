"""Train a recipe with fairseq, or resume it. Further flags go to fairseq-train, and win."""

import argparse
from pathlib import Path

from hyper_mt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_recipe(parser)
    parser.add_argument("--data", type=Path, required=True, help="a folder from `hyper-mt prepare`")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="processes (default: one per GPU, or 1)"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the fairseq-train command and stop"
    )
    parser.set_defaults(flags=[])


def run(args: argparse.Namespace) -> None:
    train(args.recipe, args.data, args.out, args.flags, args.workers, args.dry_run)


def train(
    name: str,
    data: Path,
    out: Path,
    flags: list[str],
    workers: int | None = None,
    dry_run: bool = False,
) -> None:
    from hyper_mt.data.folder import DataFolder
    from hyper_mt.runs.recipe import Recipe
    from hyper_mt.support.progress import say

    recipe, folder = Recipe(name), DataFolder.open(data)

    from hyper_mt.plugin.commands.training import Training

    training = Training.plan(recipe, folder, out, flags, workers)
    say(training.update_size)
    print(training.command, flush=True)
    if not dry_run and not training.run():
        say(f"{out} has finished already: raise --max-update to train on")
