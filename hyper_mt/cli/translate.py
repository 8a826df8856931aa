"""Translate raw text, one line for each line."""

import argparse
import contextlib
import sys
from pathlib import Path

from hyper_mt.cli import options
from hyper_mt.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_decoding(parser)
    parser.add_argument("--input", type=Path, metavar="F", help="default: standard input")
    parser.add_argument(
        "--output", type=Path, metavar="F", help="default: standard output; always UTF-8"
    )
    parser.add_argument(
        "--tokenized", action="store_true", help="for an IWSLT'14 run: take and give tokenised text"
    )
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.text import decode_lines
    from hyper_mt.decoding.translator import LINES_AT_ONCE, Translator
    from hyper_mt.support.files import atomic_file
    from hyper_mt.support.progress import track

    if args.input and args.output and args.output.is_file() and args.output.samefile(args.input):
        raise UserError(f"--output would replace the input {args.input}: choose another file")
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(args.input.open("rb")) if args.input else sys.stdin.buffer
        translator = Translator.load(args.run, args.checkpoint)
        output = stack.enter_context(atomic_file(args.output)) if args.output else sys.stdout.buffer
        lines = decode_lines(source, str(args.input or "standard input"), args.encoding)
        at_once = 1 if source.isatty() else LINES_AT_ONCE
        translations = translator.stream(lines, args.beam, args.lenpen, args.tokenized, at_once)
        if not (source.isatty() or output.isatty()):
            translations = track(translations, "translating", "lines")
        for count, translation in enumerate(translations, 1):
            output.write(translation.encode() + b"\n")
            if count % at_once == 0:
                output.flush()
