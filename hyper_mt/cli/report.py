"""Compare runs on one HTML page, and print its first table. The first run is the baseline."""

import argparse
from pathlib import Path

from hyper_mt.cli import options
from hyper_mt.errors import UserError

DEFAULT_PAGE = Path("report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run folders")
    parser.add_argument("--out", type=Path, metavar="F", help=f"default: {DEFAULT_PAGE}, if new")
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        default=[],
        help="the runs' data folder, if it has moved since they were trained; may be repeated",
    )
    options.add_split(parser)
    options.add_code(parser)


def run(args: argparse.Namespace) -> None:
    if args.out is None and DEFAULT_PAGE.exists():
        raise UserError(f"{DEFAULT_PAGE} exists: name it with --out to replace it, or name another")

    from hyper_mt.report import page, tables
    from hyper_mt.report.study import Study
    from hyper_mt.support.files import atomic_file
    from hyper_mt.support.progress import say

    out = args.out or DEFAULT_PAGE
    with atomic_file(out) as file:
        study = Study(args.runs, args.data, args.split)
        # A folder's name need not be valid UTF-8.
        file.write(page.render(study).encode(errors="replace"))
    print(tables.as_markdown(tables.summary(study)))
    say(f"wrote {out}")
