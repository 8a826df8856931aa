"""Print sacreBLEU and chrF; with several outputs, also a paired bootstrap against the first."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

from hyper_mt.cli import options
from hyper_mt.support.progress import say

if TYPE_CHECKING:
    from hyper_mt.evaluation.bleu import Score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "outputs",
        nargs="+",
        type=Path,
        metavar="HYP",
        help="translations: one a line, or in SGML or XML",
    )
    parser.add_argument(
        "--ref", type=Path, action="append", required=True, help="a reference; may be repeated"
    )
    parser.add_argument("--language", help="of the translations, which chooses the tokenizer")
    options.add_scoring(parser)
    options.add_json(parser)
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.text import compose
    from hyper_mt.evaluation.bleu import score
    from hyper_mt.evaluation.files import read_for_scoring
    from hyper_mt.evaluation.tokenizers import choose_tokenizer

    references, outputs, language = read_for_scoring(args.ref, args.outputs, args.encoding)
    first = [line for line in references[0] if line]
    tokenizer = choose_tokenizer(args.tokenize or "13a", args.language or language, first)
    if args.tokenize not in (None, tokenizer):
        say(f"warning: {args.tokenize} cannot find this text's words; {tokenizer} can")
    texts = first, *(lines for _, lines in outputs)
    if len({all(compose(line) == line for line in lines) for lines in texts}) > 1:
        say("warning: only some files have decomposed accents, which count as other letters")
    print_scores(score(references, outputs, args.tokenize or tokenizer, args.lowercase), args.json)


def print_scores(scores: list["Score"], as_json: bool) -> None:
    if as_json:
        print(json.dumps([dataclasses.asdict(score) for score in scores], indent=2))
    else:
        print(*scores, sep="\n")
