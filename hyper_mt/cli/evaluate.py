"""Translate a data folder's test set and score it, by the run's conventions."""

import argparse

from hyper_mt.cli import options
from hyper_mt.cli.score import print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    options.add_search(parser)
    options.add_checkpoint(parser)
    options.add_device(parser)
    options.add_code(parser)
    options.add_data(parser)
    options.add_split(parser)
    options.add_scoring(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.folder import DataFolder
    from hyper_mt.decoding.trained import Trained
    from hyper_mt.evaluation.testset import evaluate
    from hyper_mt.runs.run import Run

    folder = Run.open(args.run, [args.data])
    data = DataFolder.open(args.data, *folder.languages)
    trained = Trained(folder, folder.choose_checkpoint(args.checkpoint))
    given = {name: getattr(args, name) for name in ("tokenize", "lowercase") if getattr(args, name)}
    print_scores(
        [evaluate(trained, data, args.split, args.beam, args.lenpen, given, args.device)], args.json
    )
