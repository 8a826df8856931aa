"""Train a recipe with fairseq, or resume it. Further flags go to fairseq-train, and win."""

import argparse
from pathlib import Path

from hyper_mt.cli import options
from hyper_mt.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_recipe(parser)
    options.add_data(parser)
    for short, side in ("-s", "source"), ("-t", "target"):
        parser.add_argument(
            short, f"--{side}-lang", metavar="LANGUAGE", help=f"the {side} (default: the data's)"
        )
    parser.add_argument(
        "--workers", type=int, metavar="N", help="processes (default: one per GPU, or 1)"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print the fairseq-train command and stop"
    )
    options.add_code(parser)
    parser.set_defaults(flags=[])


def run(args: argparse.Namespace) -> None:
    if len(args.user_dir) > 1:
        raise UserError("fairseq takes one --user-dir: let that one import the others")
    flags = [*args.flags, "--kernels", args.kernels] if args.kernels else args.flags
    languages, user_dir = (args.source_lang, args.target_lang), next(iter(args.user_dir), None)
    train(args.recipe, args.data, args.out, flags, args.workers, args.dry_run, languages, user_dir)


def train(
    name: str,
    data: Path,
    out: Path,
    flags: list[str],
    workers: int | None = None,
    dry_run: bool = False,
    languages: tuple[str | None, str | None] = (None, None),
    user_dir: Path | None = None,
) -> None:
    from hyper_mt.data.folder import DataFolder
    from hyper_mt.decoding.compile_ahead import compile_ahead
    from hyper_mt.ops.dispatch import KERNELS_ON
    from hyper_mt.runs.recipe import Recipe
    from hyper_mt.runs.run import Run
    from hyper_mt.support.progress import say

    recipe = Recipe(name)
    if not any(languages):
        named = recipe.train.get("source-lang"), recipe.train.get("target-lang")
        languages = Run.read(out).languages if Run.is_at(out) else named
    folder = DataFolder.open(data, *languages)
    if not dry_run and KERNELS_ON.get():
        compile_ahead()

    from hyper_mt.plugin.commands.training import Training

    training = Training.plan(recipe, folder, out, flags, workers, user_dir)
    say(training.update_size)
    print(training.command, flush=True)
    if not dry_run:
        training.run()
