"""Average a run's last checkpoints on the manifold; `translate` uses that unless it is worse."""

import argparse

from hyper_mt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument(
        "--last", type=int, metavar="N", help="how many (default: the last 5, or all if fewer)"
    )
    options.add_moved_data(parser)
    options.add_code(parser)


def run(args: argparse.Namespace) -> None:
    from hyper_mt.data.folder import DataFolder
    from hyper_mt.evaluation.average import write_average
    from hyper_mt.runs.run import Run

    folder = Run.open(args.run, [args.data] if args.data else [])
    data = args.data and DataFolder.open(args.data, *folder.languages)
    average = write_average(folder, args.last, data)
    print(f"wrote {folder.checkpoint('average')} from", ", ".join(p.name for p in average.parts))
    rival = average.rival.name
    if average.bleus is None:
        print(f"{rival} stays the default: give --data, to compare the two on its validation set")
    else:
        print(
            f"validation BLEU {average.bleus[0]:.2f}, against {average.bleus[1]:.2f} for {rival}: "
            + ("the average is now the default" if average.is_default else "that stays the default")
        )
