"""The output of commands that give a line for each line."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from hyper_mt.errors import UserError
from hyper_mt.support.progress import discard_stdout, track

FLUSH_EVERY = 1000


def refuse_replacing(output: Path | None, inputs: Iterable[os.stat_result]) -> None:
    if output and output.is_file() and any(os.path.samestat(i, output.stat()) for i in inputs):
        raise UserError(f"--output would replace the input {output}: choose another file")


def write(lines: Iterable[str], path: Path | None, activity: str, is_typed: bool = False) -> None:
    """To standard output if there is no path. What `is_typed` is answered at once."""
    from hyper_mt.data.compression import writing

    with writing(path) if path else contextlib.nullcontext(sys.stdout.buffer) as output:
        if not (is_typed or output.isatty()):
            lines = track(lines, activity, "lines")
        for count, line in enumerate(lines, 1):
            try:
                output.write(line.encode() + b"\n")
                if is_typed or count % FLUSH_EVERY == 0:
                    output.flush()
            except BrokenPipeError:
                if path:
                    raise
                discard_stdout()  # the reader, such as `head`, has all that it wants
                return
