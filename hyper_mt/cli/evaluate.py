"""Translate a prepared test set and score it, by the recipe's conventions."""

import argparse
from pathlib import Path

from hyper_mt.cli import options
from hyper_mt.cli.score import print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_decoding(parser)
    parser.add_argument("--data", type=Path, required=True, help="a folder from `hyper-mt prepare`")
    options.add_split(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.folder import DataFolder
    from hyper_mt.evaluation.testset import evaluate

    data = DataFolder.open(args.data)
    print_scores(
        [evaluate(args.run, data, args.split, args.checkpoint, args.beam, args.lenpen)], args.json
    )
