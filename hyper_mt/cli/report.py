"""Compare runs on one HTML page, and print its first table. The first run is the baseline."""

import argparse
from pathlib import Path

from hyper_mt.cli import options
from hyper_mt.errors import UserError
from hyper_mt.report.cells import Table

DEFAULT_PAGE = Path("report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run folders")
    parser.add_argument("--out", type=Path, metavar="F", help=f"default: {DEFAULT_PAGE}, if new")
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        default=[],
        help="the folder to score all runs on (default: their own); or repeated, "
        "where their own have moved",
    )
    parser.add_argument(
        "--format",
        choices=("markdown", "csv", "json", "latex"),
        default="markdown",
        help="of the printed table (default: markdown)",
    )
    parser.add_argument(
        "--json", action="store_const", const="json", dest="format", help="short for --format json"
    )
    options.add_split(parser)
    options.add_code(parser)


def run(args: argparse.Namespace) -> None:
    if args.out is None and DEFAULT_PAGE.exists():
        raise UserError(f"{DEFAULT_PAGE} exists: name it with --out to replace it, or name another")

    from hyper_mt.report.formats import FORMATS
    from hyper_mt.support.files import atomic_file
    from hyper_mt.support.progress import say

    out = args.out or DEFAULT_PAGE
    with atomic_file(out) as file:
        page, summary = _compare(args)
        # A folder's name need not be valid UTF-8.
        file.write(page.encode(errors="replace"))
    print(FORMATS[args.format](summary))
    say(f"wrote {out}")


def _compare(args: argparse.Namespace) -> tuple[str, Table]:
    from hyper_mt.kg.run import GraphRun

    if not any(are_graphs := [*map(GraphRun.is_at, args.runs)]):
        from hyper_mt.report import tables, translation
        from hyper_mt.report.study import Study

        study = Study(args.runs, args.data, args.split)
        return translation.render(study), tables.summary(study)
    if not all(are_graphs) or args.data:
        raise UserError("graph runs are compared only with each other, on their own graph")

    from hyper_mt.report.graphs import GraphStudy

    graphs = GraphStudy(args.runs, args.split)
    return graphs.render(), graphs.summary()
