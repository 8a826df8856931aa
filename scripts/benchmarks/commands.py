"""Wall time and peak memory of whole commands, on a small and on a large input."""

import contextlib
import itertools
import random
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import psutil

from hyper_mt.data.folder import DataFolder
from hyper_mt.data.parallel import read_pairs
from hyper_mt.data.text import read_lines

LANGUAGES = "en", "de"


def time_commands(args):
    data = DataFolder.open(args.data)
    measure("--help", "--help")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = shutil.copytree(args.run, folder / "run")
        measure("average", "average", run)
        for count in 1, 10_000, 100_000:
            for language in data.source, data.target:
                lines = itertools.cycle(read_lines(data.path / f"valid.{language}"))
                write_lines(folder / language, itertools.islice(lines, count))
            files = "--input", folder / data.source, "--output", folder / "output"
            measure(f"translate, {count:,} lines", "translate", run, *files)
            pair = "--source", folder / data.source, "--target", folder / data.target
            measure(f"logprob, {count:,} lines", "logprob", run, *pair)
            for name, flags in (
                ("--nbest 4", ["--nbest", 4, "--json"]),
                ("--sample", ["--sample"]),
                ("an ensemble of two", [args.run]),
            ):
                measure(f"{name}, {count:,} lines", "translate", run, *flags, *files[:2])
            measure(
                f"score, {count:,} lines", "score", "--ref", folder / data.target, folder / "output"
            )


def time_wmt14(args):
    """On stand-ins for WMT'14's archives, made of `--text` repeated with its words varied."""
    pairs = list(read_pairs(args.text, LANGUAGES))
    for count in args.pairs // 4, args.pairs:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_archives(folder, pairs, count)
            data = folder / "data"
            measure(
                f"prepare, {count:,} pairs",
                "prepare",
                "wmt14",
                "--archives",
                folder,
                "--stand-in",
                "--out",
                data,
            )
            if count == args.pairs:
                measure(
                    "train, 20 updates",
                    "train",
                    "wmt14",
                    "--data",
                    data,
                    "--out",
                    folder / "run",
                    "--max-update",
                    20,
                )


def measure(label, *arguments):
    """Memory is the peak over all the command's processes, with shared pages counted once."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "hyper_mt", *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.2)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    print(f"{label}: {time.perf_counter() - start:.1f} s, {peak / 1e9:.2f} GB", flush=True)


def write_archives(folder, pairs, count):
    def pack(archive, members):
        with tarfile.open(folder / f"{archive}.tgz", "w:gz", compresslevel=1) as tar:
            for member, lines in members.items():
                tar.add(write_lines(folder / "member", lines), member)

    def varied(side):
        """One word in each line gets a new ending, so that the vocabulary grows as in real text."""
        rng = random.Random(side)
        for pair in itertools.islice(itertools.cycle(pairs), count // 3):
            yield pair[side].replace(" ", "".join(rng.choices("aeinrstdlh", k=3)) + " ", 1)

    def segments(side):
        return [f"<seg>{pair[side]}</seg>" for pair in pairs[:3000]]

    for archive, stem in (
        ("europarl-v7", "training/europarl-v7"),
        ("commoncrawl", "commoncrawl"),
        ("nc-v9", "training/news-commentary-v9"),
    ):
        pack(
            f"training-parallel-{archive}",
            {f"{stem}.de-en.{name}": varied(n) for n, name in enumerate(LANGUAGES)},
        )
    pack(
        "test",
        {f"test/newstest2013-src.{name}.sgm": segments(n) for n, name in enumerate(LANGUAGES)},
    )
    pack(
        "test-full",
        {
            f"test-full/newstest2014-deen-{name}.sgm": segments(n)
            for n, name in enumerate(["src.en", "ref.de"])
        },
    )


def write_lines(path, lines):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path
