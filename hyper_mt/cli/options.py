"""Arguments that several commands share."""

import argparse
from pathlib import Path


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


def add_decoding(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--beam", type=int, metavar="N", help="beam size (default: the recipe's)")
    parser.add_argument("--lenpen", type=float, help="length penalty (default: the recipe's)")
    parser.add_argument(
        "--checkpoint",
        help="best, last, average or a file (default: average if no worse, or else best)",
    )
    add_code(parser)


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
