"""Write a run's points in word2vec's text format, or its model as a folder for onnxruntime."""

import argparse
from pathlib import Path

from hyper_mt.cli import options
from hyper_mt.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("--format", choices=("vectors", "onnx"), required=True)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="PATH", help="the new file, or folder"
    )
    parser.add_argument(
        "--space",
        choices=("hyperboloid", "poincare"),
        default="hyperboloid",
        help="of the vectors (default: hyperboloid, time first)",
    )
    options.add_side(parser)
    options.add_checkpoint(parser)
    options.add_subword_model(parser)
    options.add_moved_data(parser)
    options.add_code(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.decoding.translator import Translator
    from hyper_mt.kg.predictor import LinkPredictor
    from hyper_mt.kg.run import GraphRun
    from hyper_mt.support.progress import say

    is_graph = GraphRun.is_at(args.run)
    if is_graph and (args.format == "onnx" or args.checkpoint):
        raise UserError(
            "a graph run exports its best points alone: use --format vectors, and no --checkpoint"
        )
    if is_graph:
        LinkPredictor.load(args.run).export_vectors(args.out, args.space)
    else:
        translator = Translator.load(
            args.run, args.checkpoint, data=args.data, sentencepiece_model=args.subword_model
        )
        if args.format == "onnx":
            translator.export_onnx(args.out)
        else:
            translator.export_vectors(args.out, args.space, args.side)
    say(f"wrote {args.out}")
