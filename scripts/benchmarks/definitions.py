"""What `--kernels off` costs, in training and in decoding."""

from benchmarks.decoding import build_translator
from benchmarks.harness import Contender, race
from benchmarks.training import build_update, ours
from hyper_mt.data.folder import DataFolder
from hyper_mt.data.text import read_lines


def time_definitions(args):
    data = DataFolder.open(args.data)
    lines = list(read_lines(data.text("valid", data.source)))
    flags = [*ours("multi30k"), str(args.data), "--cpu"]
    for name, job, rounds in (
        ("an update", (build_update, flags, 8000, args.updates), range(args.updates)),
        ("beam 4", (build_translator, args.run, [lines], 4), range(2)),
    ):
        (fast, *_), (plain, *_) = race([Contender(*job), Contender(without_kernels, *job)], rounds)
        print(f"{name}: {plain / fast:.1f} ({plain:.3f} s / {fast:.3f} s)", flush=True)


def without_kernels(build, *args):
    from hyper_mt.ops.dispatch import KERNELS_ON

    KERNELS_ON.set(False)
    return build(*args)
