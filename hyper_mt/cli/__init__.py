"""The command `hyper-mt`.

Each subcommand is a module with `add_arguments` and `run`. It imports the library inside `run`,
so that `--help` answers at once.
"""

import argparse
import io
import logging
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import hyper_mt
from hyper_mt.cli import (
    average,
    demo,
    evaluate,
    export,
    inspect,
    kg,
    logprob,
    prepare,
    report,
    score,
    train,
    translate,
)
from hyper_mt.cli.startup import import_libraries, share_cores
from hyper_mt.errors import UserError
from hyper_mt.support.progress import discard_stdout

COMMANDS = (
    demo,
    prepare,
    train,
    average,
    translate,
    logprob,
    score,
    evaluate,
    report,
    inspect,
    export,
    kg,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="hyper-mt", description=hyper_mt.__doc__)
    parser.add_argument("--version", action="version", version=hyper_mt.__version__)
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        command.set_defaults(command=module.run)
        module.add_arguments(command)
    args, flags = parser.parse_known_args(argv)
    if flags and "flags" not in args:
        parser.error(f"unrecognized arguments: {' '.join(flags)}")
    args.flags = flags
    # Importing fairseq turns on debug logs, unless logging has been set up.
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        _run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        discard_stdout()
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (UserError, OSError) as error:
        print(f"hyper-mt: error: {_describe(error)}", file=sys.stderr)
        return 1
    return 0


def _run(args: argparse.Namespace) -> None:
    share_cores()
    if "kernels" not in args:  # it loads no model of a user's
        args.command(args)
        return
    import_libraries()
    from hyper_mt.ops.dispatch import KERNELS_ON, use_kernels

    with use_kernels(args.kernels == "auto" if args.kernels else KERNELS_ON.get()):
        for path in getattr(args, "user_dir", []):
            from hyper_mt.plugin.user_dirs import import_user_dir

            import_user_dir(path)
        args.command(args)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        remedy = (
            "check the path"
            if isinstance(error, _PATH_ERRORS)
            else "mend that and run the command again"
        )
        return f"{error.filename or 'cannot go on'}: {error.strerror.lower()}; {remedy}"
    return str(error)


_PATH_ERRORS = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
