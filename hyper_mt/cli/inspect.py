"""Look inside a run: a word's point and neighbours, a sentence's point, or cross-attention."""

import argparse
import json
from typing import Any

from hyper_mt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--word", help="print its point, and the subwords nearest to it")
    what.add_argument("--sentence", help="print a source sentence's point")
    what.add_argument("--attention", metavar="SENTENCE", help="print where the model looks in it")
    options.add_side(parser)
    parser.add_argument("--top", type=int, default=10, metavar="N", help="neighbours (default: 10)")
    parser.add_argument("--translation", help="for --attention (default: the model's own)")
    options.add_json(parser)
    options.add_translator(parser, ensembles=False)


def run(args: argparse.Namespace) -> None:
    translator = options.load_translator(args)
    found: dict[str, Any]
    if args.attention is not None:
        attention = translator.attention(args.attention, args.translation)
        found = {**vars(attention), "weights": attention.weights.tolist()}
        shown = _strongest(attention)
    elif args.sentence is not None:
        found = {"point": translator.sentence_point(args.sentence).tolist()}
        shown = [_numbers(found["point"])]
    else:
        nearest = translator.neighbours(args.word, args.top, args.side)
        point = translator.word_point(args.word, args.side).tolist()
        found = {"point": point, "neighbours": [one._asdict() for one in nearest]}
        shown = [_numbers(point), *(f"{one.distance:.3f}  {one.subword}" for one in nearest)]
    print(json.dumps(found, ensure_ascii=False) if args.json else "\n".join(shown))


def _numbers(point: list[float]) -> str:
    return " ".join(f"{x:.6g}" for x in point)


def _strongest(attention: Any) -> list[str]:
    """For each subword written, the last layer's three largest weights, averaged over heads."""
    weights, places = attention.weights[-1].mean(0).topk(min(3, len(attention.source)))
    width = max(map(len, attention.target))
    return [
        f"{word:{width}}  "
        + "  ".join(f"{w:.2f} {attention.source[n]}" for w, n in zip(row, own, strict=True))
        for word, row, own in zip(attention.target, weights.tolist(), places.tolist(), strict=True)
    ]
