"""Translate raw text, one line for each line. Several runs make an ensemble."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

from hyper_mt.cli import lines, options
from hyper_mt.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", type=Path, metavar="F", help="default: standard input")
    options.add_lines(parser)
    options.add_search(parser)
    parser.add_argument(
        "--nbest", type=int, metavar="N", help="with --json: that many translations"
    )
    parser.add_argument(
        "--json", action="store_true", help="an array a line, of each one's text, score and logprob"
    )
    parser.add_argument("--sample", action="store_true", help="draw each word, with no beam")
    parser.add_argument("--temperature", type=float, help="of --sample (default: 1)")
    parser.add_argument("--seed", type=int, help="of --sample (default: 1)")
    parser.add_argument(
        "--no-split", action="store_true", help="do not split a line into sentences"
    )
    options.add_translator(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.segments import read_sources
    from hyper_mt.data.text import decode_lines

    if args.nbest is not None and not args.json:
        raise UserError("--nbest gives several translations for a line: add --json")
    name = str(args.input or "standard input")
    with (
        args.input.open("rb") if args.input else contextlib.nullcontext(sys.stdin.buffer) as source
    ):
        if args.output:
            lines.refuse_replacing(args.output, [os.fstat(source.fileno())])
        translator = options.load_translator(args)
        read, is_typed = decode_lines(source, name, args.encoding), source.isatty()
        found = translator.stream_nbest(
            read if is_typed else read_sources(read, name),
            (1 if args.nbest is None else args.nbest) if args.json else None,
            args.beam,
            args.lenpen,
            args.tokenized,
            1 if is_typed else lines.FLUSH_EVERY,
            split=not args.no_split,
            sample=args.sample,
            temperature=args.temperature,
            seed=args.seed,
        )
        encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
        written = (
            encode([one._asdict() for one in best]) if args.json else best[0].text for best in found
        )
        lines.write(written, args.output, "translating", is_typed)
