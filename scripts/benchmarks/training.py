"""One two-pass SAM update of ours against one Adam update of stock fairseq's Transformer.

Both go through fairseq's Trainer, on the same real batches. The stock side never loads the plugin.
"""

import importlib
import itertools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import KEEPING_MEMORY, Contender, race
from hyper_mt.data.folder import DataFolder
from hyper_mt.runs.recipe import Recipe, as_flags

# Recipe, tokens a batch, and the size that a smaller vocabulary is padded to.
CPU_ROWS = [
    ("iwslt14", 10240, 8000),
    ("wmt14", 10240, 40000),
    ("iwslt14", 2048, 4000),
    ("wmt14_d256", 2048, 4000),
]
PLUGIN = ["--user-dir", "hyper_mt"]
SPECIAL_WORDS = 4  # which fairseq adds to a dictionary file's
SHAPE = ("embed-dim", "ffn-embed-dim", "attention-heads")
SHARED = (
    "encoder-layers",
    "decoder-layers",
    "dropout",
    "attention-dropout",
    "clip-norm",
    "label-smoothing",
)


def time_training(args):
    data = DataFolder.open(args.data)
    for recipe, tokens, padded in CPU_ROWS:
        vocabulary = max(padded, *(len(data.dictionary(side)) for side in data.languages))
        flags = [str(args.data), "--cpu", "--max-tokens", str(tokens)]
        # Small batches take less time each, and vary more.
        updates = args.updates * (4 if tokens < 10240 else 1)
        size = vocabulary, updates + 2
        sides = [
            Contender(build_update, ours(recipe) + flags, *size),
            Contender(build_update, [*ours(recipe), *flags, "--precision", "bf16"], *size),
            Contender(build_update, stock(recipe) + flags, *size, environment=KEEPING_MEMORY),
        ]
        (time, memory, _), (bf16, *_), (stock_time, *_) = race(sides, range(2, updates + 2), (0, 1))
        # Stock takes least memory as it comes.
        ((_, stock_memory, _),) = race(
            [Contender(build_update, stock(recipe) + flags, *size)], (1,)
        )
        print(
            f"{recipe}, {tokens:,} tokens, vocabulary {vocabulary:,}: "
            f"time {time / stock_time:.2f} ({time:.3f} s / {stock_time:.3f} s), "
            f"in bf16 {bf16 / stock_time:.2f}, "
            f"memory {memory / stock_memory:.2f} ({memory:.2f} GB / {stock_memory:.2f} GB)",
            flush=True,
        )


def time_whole(args):
    """The first row again, through `fairseq-train`."""
    recipe, tokens, vocabulary = CPU_ROWS[0]
    flags = ["--cpu", "--max-tokens", str(tokens), "--required-batch-size-multiple", "1"]
    size = args.data, vocabulary, 4 * args.updates
    time = whole_command([*PLUGIN, *ours(recipe), *flags], *size)
    stock_time = whole_command([*stock(recipe), *flags], *size, KEEPING_MEMORY)
    print(f"fairseq-train, {recipe}: {time / stock_time:.2f} ({time:.3f} s / {stock_time:.3f} s)")


def time_ascent(args):
    """SAM's cost over one pass of its base optimizer, by how it ascends."""
    modes = [
        ["--rsam-normalize"],
        ["--rsam-ascent-fraction", "0.125"],
        ["--rsam-shard-tokens", "256"],
    ]
    data = DataFolder.open(args.data)
    vocabulary = len(data.dictionary(data.target))
    for recipe, tokens in ("multi30k", 2048), ("iwslt14", 10240):
        flags = [
            *ours(recipe),
            str(args.data),
            "--cpu",
            "--max-tokens",
            str(tokens),
            "--optimizer",
            "rsam",
        ]
        updates = args.updates * 10240 // tokens
        sides = [
            Contender(build_update, flags + mode, vocabulary, updates + 2)
            for mode in (["--rho", "0"], *modes)
        ]
        base, *times = (time for time, _, _ in race(sides, range(2, updates + 2), (0, 1)))
        for mode, time in zip(modes, times, strict=True):
            print(f"{recipe}, {' '.join(mode)}: {time / base:.2f} of {base:.3f} s", flush=True)


def ours(recipe):
    return as_flags(
        {
            name: value
            for name, value in Recipe(recipe).train.items()
            if not name.startswith("eval-")
        }
    )


def stock(recipe):
    settings = Recipe(recipe).train
    shape = {
        f"{side}-{name}": settings[f"encoder-{name}"]
        for side in ("encoder", "decoder")
        for name in SHAPE
    }
    plain = {
        "arch": "transformer",
        "optimizer": "adam",
        "lr": 1e-4,
        "criterion": "label_smoothed_cross_entropy",
    }
    return as_flags({**plain, **shape, **{name: settings[name] for name in SHARED}})


def build_update(flags, vocabulary, updates):
    import torch
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from fairseq.trainer import Trainer

    if "hyper_transformer" in flags:
        importlib.import_module("hyper_mt.plugin")
    # Without this, stock fairseq drops a last batch, and the two sides' batches would differ.
    flags = [*flags, "--num-workers", "0", "--required-batch-size-multiple", "1"]
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), flags)
    )
    task = tasks.setup_task(cfg.task)
    for dictionary in task.source_dictionary, task.target_dictionary:
        if len(dictionary) > vocabulary:
            raise ValueError(f"--data has more than {vocabulary} subwords")
        # Words that never occur cost as much as words that do.
        dictionary.pad_to_multiple_(vocabulary)
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    batches = itertools.cycle(trainer.get_train_iterator(1).next_epoch_itr())
    groups = [
        list(itertools.islice(batches, cfg.optimization.update_freq[0])) for _ in range(updates)
    ]

    def update(number):
        trainer.train_step(groups[number])
        if trainer.cuda:
            torch.cuda.synchronize()

    return update


def whole_command(flags, data, vocabulary, updates, environment=None):
    """Seconds an update over the second half of a run, with its reading and logging."""
    run = f"--max-update {updates} --log-interval {updates // 2} --log-format json"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(data, folder, dirs_exist_ok=True)
        for path in Path(folder).glob("dict.*.txt"):
            words = path.read_bytes()
            unused = range(vocabulary - SPECIAL_WORDS - words.count(b"\n"))
            path.write_bytes(words + b"".join(b"unused%d 1\n" % number for number in unused))
        places = [folder, "--save-dir", folder, "--no-save", "--disable-validation"]
        command = ["fairseq-train", *places, *flags, *run.split()]
        log = subprocess.check_output(
            command, stderr=subprocess.STDOUT, text=True, env={**os.environ, **(environment or {})}
        )
    *_, last = (line for line in log.splitlines() if "train_inner" in line)
    return 1 / float(json.loads(last[last.index("{") :])["ups"])
