"""Complete a knowledge graph: train, evaluate or predict."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING

from hyper_mt.cli import options
from hyper_mt.errors import UserError
from hyper_mt.kg.settings import GraphSettings, flag_of
from hyper_mt.support.progress import say

if TYPE_CHECKING:
    from hyper_mt.kg.graph import Graph
    from hyper_mt.kg.predictor import LinkPredictor
    from hyper_mt.kg.run import GraphRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    train, evaluate, predict = parsers = [
        actions.add_parser(
            action.__name__[1:], help=action.__doc__, description=action.__doc__, allow_abbrev=False
        )
        for action in _ACTIONS
    ]
    for subparser, action in zip(parsers, _ACTIONS, strict=True):
        subparser.set_defaults(action=action)
        options.add_kernels(subparser)
        subparser.add_argument(
            "--cpu", action="store_true", help="use the CPU even if there is a GPU"
        )

    options.add_recipe(train)
    train.add_argument(
        "--data",
        type=Path,
        metavar="PATH",
        help="a folder or an archive with train.txt, valid.txt and test.txt, or one file to split "
        "(default: the run's own, or else the recipe's benchmark)",
    )
    options.add_archives(train)
    options.add_encoding(train)
    overrides = train.add_argument_group(
        "overrides of the recipe", argument_default=argparse.SUPPRESS
    )
    for field in dataclasses.fields(GraphSettings):
        flag, description = flag_of(field.name), field.metadata["help"]
        if field.type is bool:
            overrides.add_argument(flag, action=argparse.BooleanOptionalAction, help=description)
        else:
            overrides.add_argument(flag, type=type(field.default), help=description)

    options.add_run(evaluate)
    evaluate.add_argument(
        "--split", choices=("train", "valid", "test"), default="test", help="default: test"
    )
    options.add_json(evaluate)

    options.add_run(predict)
    given = predict.add_mutually_exclusive_group(required=True)
    given.add_argument("--head", help="find tails for this entity")
    given.add_argument("--tail", help="find heads for this entity")
    given.add_argument(
        "--queries", type=Path, metavar="F", help="triples with ? for the head or for the tail"
    )
    predict.add_argument("--relation", help="with --head or --tail")
    options.add_encoding(predict)
    predict.add_argument(
        "--top", type=int, default=10, metavar="N", help="how many candidates (default: 10)"
    )
    options.add_json(predict)


def run(args: argparse.Namespace) -> None:
    import torch

    args.action(args, "cuda" if torch.cuda.is_available() and not args.cpu else "cpu")


def _train(args: argparse.Namespace, device: str) -> None:
    """Train a link predictor, or resume."""
    from hyper_mt.kg.run import GraphRun
    from hyper_mt.kg.training import train
    from hyper_mt.support.memory import reuse_freed_memory

    overrides = {
        f.name: getattr(args, f.name) for f in dataclasses.fields(GraphSettings) if f.name in args
    }
    begun = GraphRun.open(args.out) if GraphRun.is_at(args.out) else None
    if begun and begun.predates(GraphSettings.from_recipe(args.recipe)):
        print(f"{args.out} is older than this recipe, and keeps its own settings")
        overrides = {**begun.all_settings(), **overrides}
    settings = GraphSettings.from_recipe(args.recipe, **overrides)
    graph = _graph(args, settings, begun)
    sizes = ", ".join(f"{len(facts):,} {split}" for split, facts in graph.splits.items())
    print(
        f"{len(graph.entities):,} entities, {len(graph.relations):,} relations; {sizes} triples",
        flush=True,
    )
    reuse_freed_memory(of_any_size=True)
    best = train(graph, settings, args.out, device)
    print(f"best model: epoch {best['epoch']}, validation MRR {best['mrr']:.4f}")


def _graph(args: argparse.Namespace, settings: GraphSettings, begun: "GraphRun | None") -> "Graph":
    from hyper_mt.kg.graph import Graph

    if args.data:
        given = Graph.read(args.data, args.encoding, settings.seed)
    elif begun and begun.settings.get("benchmark") == settings.benchmark and not args.archives:
        given = begun.graph()
    else:
        given = Graph.download(settings.benchmark, args.archives, args.stand_in)
    graph = given.without_leaks()
    if leaks := len(given.splits["train"]) - len(graph.splits["train"]):
        if begun and begun.data_fingerprint == given.fingerprint():
            say(f"warning: this run trains on {leaks:,} held-out facts, so its scores are too high")
            return given
        say(f"dropped {leaks:,} validation and test facts from the training split")
    return graph


def _evaluate(args: argparse.Namespace, device: str) -> None:
    """Print filtered MRR and Hits@k, overall and by relation."""
    from hyper_mt.kg.predictor import LinkPredictor

    result = LinkPredictor.load(args.run, device).evaluate(args.split)
    if args.json:
        print(json.dumps(result, indent=2))
        return
    columns = ("mrr", "hits@1", "hits@3", "hits@10")
    print(*(f"{column:>7}" for column in (*columns, "triples")), " relation")
    for name, row in [(f"(all of {args.split})", result), *result["by_relation"].items()]:
        print(*(f"{row[column]:7.4f}" for column in columns), f"{row['triples']:7d}  {name}")


def _predict(args: argparse.Namespace, device: str) -> None:
    """Print the best candidates for a missing head or tail."""
    from hyper_mt.kg.predictor import LinkPredictor

    if (args.relation is None) == (args.queries is None):
        raise UserError("give --relation with --head or --tail, or else --queries alone")
    predictor = LinkPredictor.load(args.run, device)
    if args.queries:
        _answer_file(predictor, args)
        return
    candidates = predictor.predict(
        head=args.head, relation=args.relation, tail=args.tail, top=args.top
    )
    if args.json:
        print(json.dumps([dataclasses.asdict(candidate) for candidate in candidates], indent=2))
        return
    for candidate in candidates:
        print(
            f"{candidate.score:8.3f}  {candidate.name}"
            + (f"  (known: {candidate.known})" if candidate.known else "")
        )


def _answer_file(predictor: "LinkPredictor", args: argparse.Namespace) -> None:
    """A line for each candidate: the query's number, the fact, its score, and where it is known."""
    from hyper_mt.data.text import read_lines
    from hyper_mt.kg.triples import parse_queries

    queries = parse_queries(
        read_lines(args.queries, args.encoding), str(args.queries), predictor.graph.entities
    )
    answers = zip(queries, predictor.predict_all(queries, args.top), strict=True)
    for number, ((head, relation, tail), candidates) in enumerate(answers, 1):
        if args.json:
            print(json.dumps([vars(one) for one in candidates], ensure_ascii=False))
            continue
        for one in candidates:
            fact = head or one.name, relation, tail or one.name
            print(number, *fact, f"{one.score:.3f}", one.known or "", sep="\t")


_ACTIONS = (_train, _evaluate, _predict)
