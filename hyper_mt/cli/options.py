"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from hyper_mt.support.memory import lasting

if TYPE_CHECKING:
    from hyper_mt.decoding.translator import Translator


def add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", default="utf-8", help="of the input files (default: utf-8)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_archives(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--archives", type=Path, metavar="DIR", help="take the published files from DIR"
    )
    parser.add_argument(
        "--stand-in", action="store_true", help="the files in --archives are not the published ones"
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="a folder from `hyper-mt prepare` or `fairseq-preprocess`",
    )


def add_moved_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="the run's data folder, if it has moved")


def add_subword_model(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    for flag in "--sentencepiece-model", "--bpe-codes":
        either.add_argument(
            flag,
            type=Path,
            metavar="F",
            dest="subword_model",
            help="what the run's data was cut with, if the run lacks that",
        )


def add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenize",
        help="13a, none, intl, char, zh, ja-mecab or ko-mecab (default: the language's)",
    )
    parser.add_argument("--lowercase", action="store_true", help="ignore case")


def add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", choices=("valid", "test"), default="test", help="default: test")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")


def add_recipe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help="a recipe's name, or a TOML file")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="RUN",
        help="the run folder to make, or to resume",
    )


def add_search(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--beam", type=int, metavar="N", help="beam size (default: the recipe's)")
    parser.add_argument("--lenpen", type=float, help="length penalty (default: the recipe's)")


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        help="best, last, average or a file (default: average if no worse, or else best)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="cpu, cuda or cuda:N (default: a GPU, where that is faster)"
    )


def add_side(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--side",
        choices=("source", "target"),
        default="source",
        help="whose words (default: source)",
    )


def add_lines(parser: argparse.ArgumentParser) -> None:
    """For a command that reads lines of text, and writes one for each."""
    parser.add_argument(
        "--output",
        type=Path,
        metavar="F",
        help="default: standard output; UTF-8, compressed if it ends in .gz, .xz or .bz2",
    )
    parser.add_argument(
        "--tokenized", action="store_true", help="for an IWSLT'14 run: take and give tokenised text"
    )
    add_encoding(parser)


def add_translator(parser: argparse.ArgumentParser, ensembles: bool = True) -> None:
    """What `load_translator` needs."""
    parser.add_argument(
        "runs", nargs="+" if ensembles else 1, type=Path, metavar="RUN", help="a run folder"
    )
    for add in add_checkpoint, add_device, add_subword_model, add_moved_data, add_code:
        add(parser)


def load_translator(args: argparse.Namespace) -> "Translator":
    with lasting():
        from hyper_mt.decoding.translator import Translator

    places = {"data": args.data, "sentencepiece_model": args.subword_model}
    return Translator.load(args.runs, args.checkpoint, device=args.device, **places)


def add_code(parser: argparse.ArgumentParser) -> None:
    """`cli.main` acts on these."""
    parser.add_argument(
        "--user-dir",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="import your own plugin",
    )
    add_kernels(parser)


def add_kernels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kernels",
        choices=("auto", "off"),
        help="off runs the operations' definitions (default: auto)",
    )
