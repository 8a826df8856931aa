"""Translate raw text, one line for each line."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from hyper_mt.cli import options
from hyper_mt.errors import UserError
from hyper_mt.support.memory import lasting
from hyper_mt.support.progress import discard_stdout, track


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_decoding(parser)
    parser.add_argument("--input", type=Path, metavar="F", help="default: standard input")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="F",
        help="default: standard output; UTF-8, compressed if it ends in .gz, .xz or .bz2",
    )
    parser.add_argument(
        "--tokenized", action="store_true", help="for an IWSLT'14 run: take and give tokenised text"
    )
    parser.add_argument(
        "--no-split", action="store_true", help="do not split a line into sentences"
    )
    options.add_subword_model(parser)
    options.add_moved_data(parser)
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.compression import writing
    from hyper_mt.data.segments import read_sources
    from hyper_mt.data.text import decode_lines

    with lasting():
        from hyper_mt.decoding.translator import LINES_AT_ONCE, Translator

    name = str(args.input or "standard input")
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(args.input.open("rb")) if args.input else sys.stdin.buffer
        if args.output and args.output.is_file():
            _refuse_if_same(source, args.output)
        translator = Translator.load(
            args.run, args.checkpoint, data=args.data, sentencepiece_model=args.subword_model
        )
        output = stack.enter_context(writing(args.output)) if args.output else sys.stdout.buffer
        lines, is_typed = decode_lines(source, name, args.encoding), source.isatty()
        at_once = 1 if is_typed else LINES_AT_ONCE
        translations = translator.stream(
            lines if is_typed else read_sources(lines, name),
            args.beam,
            args.lenpen,
            args.tokenized,
            at_once,
            split=not args.no_split,
        )
        if not (is_typed or output.isatty()):
            translations = track(translations, "translating", "lines")
        _write(translations, output, at_once)


def _refuse_if_same(source: BinaryIO, output: Path) -> None:
    if os.path.samestat(os.fstat(source.fileno()), output.stat()):
        raise UserError(f"--output would replace the input {output}: choose another file")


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
