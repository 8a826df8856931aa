"""Raw text to raw text: ours, against fairseq's generator and CTranslate2 on a Euclidean model."""

import importlib.util
import os
import re
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import KEEPING_MEMORY, Contender, race
from benchmarks.training import PLUGIN
from hyper_mt.data.folder import SUBWORDS, DataFolder
from hyper_mt.data.subwords import load_sentencepiece
from hyper_mt.data.text import read_lines


def time_decoding(args):
    data = DataFolder.open(args.data)
    lines = list(read_lines(data.path / f"valid.{data.source}"))
    with tempfile.TemporaryDirectory() as converted:
        peers = {"fairseq's generator": (build_translator, args.euclidean_run)}
        if importlib.util.find_spec("ctranslate2"):
            Contender(convert, args.euclidean_run, converted).finish()
            for kind in "float32", "int8":
                peers[f"CTranslate2 in {kind}"] = (
                    build_ctranslate2,
                    converted,
                    kind,
                    args.euclidean_run,
                )
        else:
            print("CTranslate2 is not installed, and is left out")
        for name, calls, beam in (
            ("beam 4, all at once", [lines], 4),
            ("greedy, all at once", [lines], 1),
            ("beam 4, one at a time", [[line] for line in lines[:50]], 4),
        ):
            sides = (build_translator, args.run), *peers.values()
            contenders = [
                Contender(*side, calls, beam, environment=KEEPING_MEMORY if n else {})
                for n, side in enumerate(sides)
            ]
            ours, *others = (sum(map(len, calls)) / time for time, *_ in race(contenders, range(3)))
            ratios = [
                f"{ours / rate:.1f} × {peer} ({rate:.0f})"
                for peer, rate in zip(peers, others, strict=True)
            ]
            print(f"{name}: {ours:.0f} lines/s", *ratios, sep=", ", flush=True)


def time_generate(args):
    """`fairseq-generate` on each model, by its own clock, which leaves out loading."""

    def rate(run, flags):
        command = ["fairseq-generate", args.data, "--path", run / "checkpoint_last.pt", *flags]
        command += "--cpu --gen-subset valid --quiet --required-batch-size-multiple 1".split()
        log = subprocess.check_output(
            command, stderr=subprocess.STDOUT, text=True, env={**os.environ, **KEEPING_MEMORY}
        )
        return float(re.search(r"([\d.]+) sentences/s", log)[1])

    for size in "128", "16":
        # Without the plugin, fairseq opens no checkpoint under today's torch.
        flags = [*PLUGIN, "--beam", "4", "--batch-size", size]
        # The median leaves out a first run that compiles.
        rounds = [[rate(run, flags) for run in (args.run, args.euclidean_run)] for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"batches of {size}: {ours / theirs:.2f} ({ours:.0f} / {theirs:.0f} lines/s)")


def build_translator(run, calls, beam):
    """A Euclidean run goes through fairseq's generator, on the GPU if there is one."""
    from hyper_mt import Translator

    translator = Translator.load(run)
    return lambda _: [translator.translate(lines, beam) for lines in calls]


def convert(run, folder):
    from ctranslate2.converters import FairseqConverter

    from hyper_mt.runs.run import Run
    from hyper_mt.runs.storage import allow_fairseq_checkpoints

    allow_fairseq_checkpoints()
    opened = Run.open(run)
    converter = FairseqConverter(
        str(opened.choose_checkpoint().path), str(run), opened.source, opened.target
    )
    converter.convert(folder, force=True)


def build_ctranslate2(folder, kind, run, calls, beam):
    # CTranslate2 imports torch if it can, and the two thread pools then slow each other.
    sys.modules["torch"] = None
    import ctranslate2

    subwords = load_sentencepiece(run / SUBWORDS)
    cores = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))
    # One single-threaded replica a core is its fastest setting for so small a model.
    translator = ctranslate2.Translator(
        folder, "auto", compute_type=kind, inter_threads=cores, intra_threads=1
    )

    def translate(lines):
        pieces = subwords.encode(lines, out_type=str, num_threads=1)
        size = min(128, -(-len(lines) // cores))
        results = translator.translate_batch(pieces, beam_size=beam, max_batch_size=size)
        return [subwords.decode(result.hypotheses[0]) for result in results]

    return lambda _: [translate(lines) for lines in calls]
