"""Prepare, train, translate and score on a small synthetic corpus, with no network."""

import argparse
import tempfile
from pathlib import Path

from hyper_mt.cli.prepare import prepare_and_report
from hyper_mt.cli.train import train

TRAIN_PAIRS, HELD_OUT_PAIRS, VOCAB_SIZE, SAMPLES = 10_000, 200, 400, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the data and the run in DIR")


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.corpus import Cleaning, Corpus
    from hyper_mt.data.folder import DataFolder
    from hyper_mt.data.synthetic import generate
    from hyper_mt.data.text import read_lines
    from hyper_mt.decoding.trained import Trained
    from hyper_mt.evaluation.testset import evaluate
    from hyper_mt.runs.run import Run

    pairs = generate(TRAIN_PAIRS + 2 * HELD_OUT_PAIRS)
    test, valid, training = (
        pairs[:HELD_OUT_PAIRS],
        pairs[HELD_OUT_PAIRS:-TRAIN_PAIRS],
        pairs[-TRAIN_PAIRS:],
    )
    with tempfile.TemporaryDirectory() as scratch:
        data, out = (Path(args.out or scratch, name) for name in ("data", "run"))
        print("== Prepare a synthetic English-German corpus, made by a small grammar", flush=True)
        if not data.exists():
            prepare_and_report(
                Corpus(Cleaning(("en", "de")), VOCAB_SIZE, training, valid, test), data
            )
        print("== Train a Lorentz Transformer with Riemannian SAM", flush=True)
        train("demo", data, out, [])
        print("== Translate unseen synthetic sentences", flush=True)
        folder = Run.open(out)
        score = evaluate(Trained(folder, folder.choose_checkpoint()), DataFolder.open(data), "test")
        for (english, german), found in zip(
            test[:SAMPLES], read_lines(Path(score.name)), strict=False
        ):
            print(f"source:    {english}\nmodel:     {found}\nreference: {german}\n")
        print(f"== Score on {len(test)} unseen synthetic sentences\n{score}")
