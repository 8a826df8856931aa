"""Translate raw text, one line for each line."""

import argparse
import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from hyper_mt.cli import options
from hyper_mt.errors import UserError
from hyper_mt.support.progress import discard_stdout, track


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_decoding(parser)
    parser.add_argument("--input", type=Path, metavar="F", help="default: standard input")
    parser.add_argument(
        "--output", type=Path, metavar="F", help="default: standard output; always UTF-8"
    )
    parser.add_argument(
        "--tokenized", action="store_true", help="for an IWSLT'14 run: take and give tokenised text"
    )
    options.add_subword_model(parser)
    options.add_moved_data(parser)
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.text import decode_lines
    from hyper_mt.decoding.translator import LINES_AT_ONCE, Translator
    from hyper_mt.support.files import atomic_file

    if args.input and args.output and args.output.is_file() and args.output.samefile(args.input):
        raise UserError(f"--output would replace the input {args.input}: choose another file")
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(args.input.open("rb")) if args.input else sys.stdin.buffer
        translator = Translator.load(
            args.run, args.checkpoint, data=args.data, sentencepiece_model=args.subword_model
        )
        output = stack.enter_context(atomic_file(args.output)) if args.output else sys.stdout.buffer
        lines = decode_lines(source, str(args.input or "standard input"), args.encoding)
        at_once = 1 if source.isatty() else LINES_AT_ONCE
        translations = translator.stream(lines, args.beam, args.lenpen, args.tokenized, at_once)
        if not (source.isatty() or output.isatty()):
            translations = track(translations, "translating", "lines")
        _write(translations, output, at_once)


def _write(translations: Iterable[str], output: BinaryIO, at_once: int) -> None:
    for count, translation in enumerate(translations, 1):
        try:
            output.write(translation.encode() + b"\n")
            if count % at_once == 0:
                output.flush()
        except BrokenPipeError:
            if output is not sys.stdout.buffer:
                raise
            discard_stdout()  # the reader, such as `head`, has all that it wants
            return
