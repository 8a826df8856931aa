"""Print sacreBLEU and chrF; with several outputs, also a paired bootstrap against the first."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

from hyper_mt.cli import options

if TYPE_CHECKING:
    from hyper_mt.evaluation.bleu import Score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "outputs", nargs="+", type=Path, metavar="HYP", help="translations, one a line"
    )
    parser.add_argument("--ref", type=Path, required=True, help="the reference translations")
    options.add_scoring(parser)
    options.add_json(parser)
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.text import read_lines
    from hyper_mt.evaluation.bleu import score

    reference = list(read_lines(args.ref, args.encoding))
    outputs = [(str(path), list(read_lines(path, args.encoding))) for path in args.outputs]
    print_scores(score(reference, outputs, args.tokenize or "13a", args.lowercase), args.json)


def print_scores(scores: list["Score"], as_json: bool) -> None:
    if as_json:
        print(json.dumps([dataclasses.asdict(score) for score in scores], indent=2))
    else:
        print(*scores, sep="\n")
