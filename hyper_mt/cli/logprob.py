"""Print each pair's log-probability in nats, a tab, and the number of its target's tokens."""

import argparse
from pathlib import Path

from hyper_mt.cli import lines, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for side in "source", "target":
        parser.add_argument(f"--{side}", type=Path, required=True, metavar="F", help="one a line")
    options.add_translator(parser)
    options.add_lines(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.text import pair_up, read_lines

    paths = args.source, args.target
    sources, targets = (read_lines(path, args.encoding) for path in paths)
    lines.refuse_replacing(args.output, [path.stat() for path in paths])
    scores = options.load_translator(args).stream_logprob(
        pair_up(sources, targets, paths), args.tokenized
    )
    lines.write(
        (f"{score.logprob:.4f}\t{score.tokens}" for score in scores), args.output, "scoring"
    )
