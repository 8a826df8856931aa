"""Small models, batches and commands for the tests."""

import contextlib
import contextvars
import dataclasses
import importlib
import inspect
import io
import json
import logging
import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest
import torch

from hyper_mt.cli import main
from hyper_mt.ops.loss import deferring_logits, linear_cross_entropy
from hyper_mt.runs.storage import load_checkpoint
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import Transformer

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
BIN = Path(sys.executable).parent
ENV = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}

TINY = (
    "--encoder-embed-dim 16 --encoder-ffn-embed-dim 24 --encoder-attention-heads 2 "
    "--encoder-layers 1 --decoder-layers 1 --max-tokens 896 --num-workers 0"
).split()
BATCHES = 10  # in an epoch of the `data` fixture, under TINY
NO_DROPOUT = "--attention-dropout 0 --embed-dropout 0".split()
# With the default ε, Adam would blow up rounding errors in gradients that are nearly zero.
SMOOTH = ["--adam-eps", "1e-3", "--warmup-updates", "10", "--rho", "0.05"]
# Each switch of the model, and all of them at once: a new one is tested without being listed.
SWITCHES = [field.name for field in dataclasses.fields(TransformerConfig) if field.default is False]
REWIRED = dict.fromkeys(SWITCHES, True)

with_gpu_kernels = pytest.mark.parametrize("kernel_device", ["interpreter", "cuda"], indirect=True)


def small_model(vocab_size=37, **settings):
    """A model whose weights have moved away from their special initial values."""
    shape = {"encoder_embed_dim": 24, "encoder_ffn_embed_dim": 40, "encoder_attention_heads": 2}
    depth = {"encoder_layers": 2, "decoder_layers": 2}
    model = Transformer(TransformerConfig(**{**shape, **depth, **settings}), vocab_size, vocab_size)
    for name, parameter in model.named_parameters():
        if not name.endswith("points"):
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def random_batch(sentences, length, vocab_size=37):
    """Sentences of random lengths, padded on the right."""
    is_token = torch.arange(length) < torch.randint(1, length + 1, (sentences, 1))
    return torch.where(is_token, torch.randint(2, vocab_size, (sentences, length)), 1)


def pad_on_left(tokens):
    return torch.stack([row.roll(int((row == 1).sum())) for row in tokens])


def fused_loss(model, source, previous, target, smoothing=0.1):
    with deferring_logits():
        logits = model(source, previous)
    x = logits.x.flatten(0, -2)
    return linear_cross_entropy(x, logits.weight, logits.bias, target.flatten(), 1, smoothing)[0]


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def edit(monkeypatch, function, old, new):
    """As if in its file."""
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    monkeypatch.setitem(function.__globals__, "torch", torch)
    scope = {}
    exec(
        f"class Edited:\n{textwrap.indent(source.replace(old, new), ' ')}",
        function.__globals__,
        scope,
    )
    monkeypatch.setattr(function, "__code__", vars(scope["Edited"])[function.__name__].__code__)


def run(*command, check=True, env=None, **options):
    """A real process."""
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env={**ENV, **(env or {})},
        timeout=600,
        **options,
    )
    assert not check or result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(ranks, *arguments):
    """`hyper-mt` in that many processes, which meet on loopback."""
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks
    place = "--master-addr", "127.0.0.1", "--master-port", free_port()
    run(*launcher, *place, "--no-python", "hyper-mt", *arguments, env={"GLOO_SOCKET_IFNAME": "lo"})


def cli(*arguments):
    """`hyper-mt` in this process. Returns what it printed."""
    code, out, err = _call(arguments)
    assert code == 0, err
    return out


def complaints(*arguments):
    """What a `hyper-mt` command that must succeed wrote to stderr."""
    code, _, err = _call(arguments)
    assert code == 0, err
    return err


def refusal(*arguments):
    """The message of a `hyper-mt` command that must fail."""
    code, _, err = _call(arguments)
    assert code != 0
    assert "error: " in err.splitlines()[-1]
    return err.splitlines()[-1]


def bleu(*arguments):
    return json.loads(cli(*arguments, "--json"))[0]["bleu"]


def fairseq(command, *arguments):
    """One of fairseq's own commands, in this process. Returns what it printed."""
    module = importlib.import_module(f"fairseq_cli.{command}")
    with _afresh() as (out, _), mock.patch("sys.argv", [command, *map(str, arguments)]):
        contextvars.copy_context().run(module.cli_main)
    return out.buffer.getvalue().decode()


def _call(arguments):
    with _afresh() as (out, err):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
    return code, out.buffer.getvalue().decode(), err.getvalue()


@contextlib.contextmanager
def _afresh():
    from fairseq import checkpoint_utils
    from fairseq.logging import progress_bar

    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    handlers = logging.root.handlers[:]
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield out, err
        finally:
            # fairseq keeps the best loss and its TensorBoard writers from one run to the next.
            progress_bar._close_writers()
            progress_bar._tensorboard_writers.clear()
            vars(checkpoint_utils.save_checkpoint).pop("best", None)
            logging.root.handlers[:] = handlers


def training(data, out, *flags, recipe="demo", device="cpu"):
    """The arguments of `hyper-mt` for a few updates of a tiny model."""
    places = "--data", data, "--out", out
    return ["train", recipe, *places, *TINY, *_on(device), "--disable-validation", *flags]


def _on(device):
    return ["--cpu"] if device == "cpu" else ["--distributed-world-size", "1"]


def plan(data, out, *flags, recipe="demo"):
    from hyper_mt.data.folder import DataFolder
    from hyper_mt.plugin.commands.training import Training
    from hyper_mt.runs.recipe import Recipe

    return Training.plan(Recipe(recipe), DataFolder.open(data), out, [*TINY, *map(str, flags)])


def trainer_for(data, tmp_path, *flags, device="cpu", recipe="demo"):
    from fairseq import tasks
    from fairseq.trainer import Trainer

    cfg = plan(data, tmp_path, *flags, *_on(device), recipe=recipe).cfg
    torch.manual_seed(0)
    task = tasks.setup_task(cfg.task)
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    task.load_dataset("train")
    dataset = task.dataset("train")
    return trainer, lambda rows: dataset.collater([dataset[i] for i in rows])


def weights(run_folder, name="last"):
    return load_checkpoint(Path(run_folder, f"checkpoint_{name}.pt"))["model"]


def largest_difference(first, second):
    return max((first[name] - second[name]).abs().max().item() for name in first)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def hypotheses(printed):
    """fairseq-generate's translations, in order."""
    found = dict(re.findall(r"^D-(\d+)\t\S+\t(.*)$", printed, re.MULTILINE))
    return [found[number] for number in sorted(found, key=int)]


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path
