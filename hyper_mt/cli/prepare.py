"""Learn subwords and binarise a parallel corpus: a public one, or your own."""

import argparse
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hyper_mt.cli import options
from hyper_mt.errors import UserError
from hyper_mt.support.progress import say

if TYPE_CHECKING:
    from hyper_mt.data.corpus import Corpus
    from hyper_mt.plugin.commands.preparation import Borrowed

DEFAULT_VOCAB_SIZE = 8000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus", nargs="?", help="multi30k, iwslt14 or wmt14; leave out for your own files"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DATA", help="the folder to make"
    )
    parser.add_argument("--source", metavar="LANGUAGE", help="the language to translate from")
    parser.add_argument("--target", metavar="LANGUAGE", help="the language to translate into")
    for split, description in (
        ("train", "PATH.SOURCE and PATH.TARGET, or one file with both; may be repeated"),
        ("valid", "likewise; if left out, valid and test are split off from train"),
        ("test", "likewise"),
    ):
        parser.add_argument(
            f"--{split}", type=Path, action="append", metavar="PATH", help=description
        )
    parser.add_argument(
        "--columns",
        type=lambda text: text.split(","),
        metavar="en,de",
        help="the order of a table's columns",
    )
    parser.add_argument(
        "--vocab-size",
        type=int,
        metavar="N",
        help=f"joint subwords (default: the corpus's, or {DEFAULT_VOCAB_SIZE})",
    )
    parser.add_argument(
        "--vocab-from",
        type=Path,
        metavar="RUN_OR_DATA",
        help="use this folder's subwords, as fine-tuning needs",
    )
    options.add_subword_model(parser)
    options.add_archives(parser)
    options.add_encoding(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.public import load_public_corpus
    from hyper_mt.support.files import refuse_existing

    refuse_existing(args.out)
    if args.corpus and (args.train or args.valid or args.test):
        raise UserError(f"give either {args.corpus} or your own files, not both")
    borrowed = _borrowed(args)
    if borrowed and not args.corpus and not (args.source or args.target):
        args.source, args.target = borrowed.folder.languages
    corpus = (
        load_public_corpus(args.corpus, args.source, args.target, args.archives, args.stand_in)
        if args.corpus
        else _own_corpus(args)
    )
    if args.vocab_size is not None:
        corpus = dataclasses.replace(corpus, vocab_size=args.vocab_size)
    if borrowed and borrowed.folder.moses:
        corpus = dataclasses.replace(
            corpus, cleaning=dataclasses.replace(corpus.cleaning, moses=True)
        )
    prepare_and_report(corpus, args.out, borrowed)


def _borrowed(args: argparse.Namespace) -> "Borrowed | None":
    if args.vocab_from is None:
        if args.subword_model:
            raise UserError(
                "a subword model needs its dictionaries: name their folder with --vocab-from"
            )
        return None
    if args.vocab_size is not None:
        raise UserError("--vocab-from sets the vocabulary: leave out --vocab-size")

    from hyper_mt.data.folder import DataFolder
    from hyper_mt.plugin.commands.preparation import Borrowed
    from hyper_mt.runs.run import Run, checkpoints_in

    path = args.vocab_from
    folder = Run.open(path) if Run.is_at(path) or checkpoints_in(path) else DataFolder.open(path)
    return Borrowed(folder, args.subword_model or folder.subword_model())


def prepare_and_report(corpus: "Corpus", out: Path, borrowed: "Borrowed | None" = None) -> None:
    from hyper_mt.plugin.commands.preparation import prepare

    sizes, dropped = prepare(corpus, out, borrowed)
    for split, standard in (corpus.standard_sizes or {}).items():
        if sizes[split] != standard:
            say(
                f"warning: {sizes[split]:,} {split} pairs, where the standard split has "
                f"{standard:,}: scores will not be comparable with published ones"
            )
    print(
        "dropped from train:", ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    )
    print(
        f"wrote {out}:",
        ", ".join(f"{sizes[split]:,} {split}" for split in ("train", "valid", "test")),
        "pairs",
    )


def _own_corpus(args: argparse.Namespace) -> "Corpus":
    from hyper_mt.data.corpus import Cleaning, Corpus
    from hyper_mt.data.parallel import read_pairs

    if not (args.source and args.target and args.train):
        raise UserError("name a corpus, or give --source, --target and --train")
    languages = args.source, args.target

    def read(paths: list[Path] | None) -> Iterator[tuple[str, str]] | None:
        parts = [read_pairs(path, languages, args.encoding, args.columns) for path in paths or ()]
        return itertools.chain(*parts) if parts else None

    train, valid, test = map(read, (args.train, args.valid, args.test))
    assert train is not None
    first = next(train)
    for language, text in zip(languages, first, strict=True):
        print(f"the first pair's {language}: {text[:200]!r}")
    return Corpus(
        Cleaning(languages), DEFAULT_VOCAB_SIZE, itertools.chain([first], train), valid, test
    )
