"""Training with the GPU kernels, bundled batches and CUDA graphs."""

import argparse

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hyper_mt.errors import UserError
from hyper_mt.ops.cuda import capture
from hyper_mt.plugin.trainer.batches import Bundle
from tests.support import (
    BATCHES,
    NO_DROPOUT,
    SMOOTH,
    SWITCHES,
    cli,
    fused_loss,
    largest_difference,
    random_batch,
    small_model,
    torchrun,
    trainer_for,
    training,
    weights,
    with_gpu_kernels,
)

on_a_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)
STOCK_LOSS = ["--criterion", "label_smoothed_cross_entropy"]
REWIRED = [*(f"--{name.replace('_', '-')}" for name in SWITCHES), "--rsam-normalize"]
# At these rates, a few updates grow a rounding error in every layer to about 1e-6.
STABLE = [*SMOOTH, *NO_DROPOUT, "--warmup-updates", 60]


def state(trainer):
    return {name: value.cpu() for name, value in trainer.get_model().state_dict().items()}


@with_gpu_kernels
@pytest.mark.parametrize(
    ("flags", "max_tokens", "bundles"),
    [
        ([], 10_000, [2]),
        (REWIRED, 10_000, [2]),
        (STOCK_LOSS, 10_000, [2]),
        (["--rsam-ascent-fraction", "0.5"], 1, [1, 1]),
    ],
)
def test_bundles_make_the_cpus_update(
    data, tmp_path, kernel_device, monkeypatch, flags, max_tokens, bundles
):
    flags, sizes = [*SMOOTH, *NO_DROPOUT, *flags], []
    trainer, batch = trainer_for(data, tmp_path, *flags, device=kernel_device)
    trainer.task.graphed_steps.max_tokens = max_tokens
    samples, prepare = [batch(range(4)), batch(range(4, 7))], trainer._prepare_sample

    def note_size(sample):
        sizes.append(len(sample["bundle"].samples))
        return prepare(sample)

    trainer._prepare_sample = note_size
    found = trainer.train_step(samples)
    assert sizes == 2 * bundles

    monkeypatch.setattr("hyper_mt.ops.backends._is_on_suitable_gpu", lambda _: False)
    plain, _ = trainer_for(data, tmp_path, *flags)
    expected = plain.train_step(samples)
    assert largest_difference(state(trainer), state(plain)) < 1e-5
    for name in "loss", "nll_loss", "sample_size":
        assert found[name] == pytest.approx(expected[name], abs=2e-3)


@with_gpu_kernels
@pytest.mark.parametrize(
    "flags",
    [
        ["--no-cuda-graphs"],
        [*STOCK_LOSS, "--report-accuracy"],
        [*STOCK_LOSS, "--ignore-prefix-size", "1"],
    ],
)
def test_what_a_graph_would_bypass_runs_batch_by_batch(data, tmp_path, kernel_device, flags):
    trainer, _ = trainer_for(data, tmp_path, *flags, device=kernel_device)
    assert not hasattr(trainer.task, "graphed_steps")


class Reads(TorchDispatchMode):
    """Counts the host's reads of whatever comes of `results`. On a GPU, each is a wait."""

    def __init__(self):
        super().__init__()
        self.results, self.count = {}, 0

    def note(self, tensors):
        self.results |= {x.untyped_storage().data_ptr(): x for x in self.among(tensors)}
        return tensors

    def among(self, tree):
        return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.numel()]

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if any(x.untyped_storage().data_ptr() in self.results for x in self.among(args)):
            self.count += torch.Tag.data_dependent_output in function.tags
            self.note(args[0] if result is None else result)
        return result


@with_gpu_kernels
def test_an_update_waits_for_none_of_its_own_results(data, tmp_path, kernel_device):
    trainer, batch = trainer_for(data, tmp_path, "--rsam-normalize", device=kernel_device)
    steps, samples, reads = trainer.task.graphed_steps, [batch(range(2))], Reads()
    trainer.train_step(samples)
    result = torch.randn(2 + sum(p.numel() for p in steps.parameters), device=kernel_device)
    steps.compute = lambda *_: reads.note(result.clone())
    with reads:
        logged = trainer.train_step(samples)
        assert reads.count == 0
        assert "loss" in logged and reads.count > 0


@with_gpu_kernels
@pytest.mark.parametrize("then", ["update", "validation", "checkpoint"])
def test_a_gradient_that_is_not_finite_is_noticed_before_its_weights_count(
    data, tmp_path, kernel_device, then
):
    trainer, batch = trainer_for(data, tmp_path, device=kernel_device)
    steps, samples, path = trainer.task.graphed_steps, [batch(range(2))], tmp_path / "kept.pt"
    size = 2 + sum(p.numel() for p in steps.parameters)
    steps.compute = lambda *_: torch.full((size,), torch.nan, device=kernel_device)
    trainer.train_step(samples)
    with pytest.raises(UserError, match="NaN or infinite, so training stopped"):
        {
            "update": lambda: trainer.train_step(samples),
            "validation": lambda: trainer.begin_valid_epoch(1),
            "checkpoint": lambda: trainer.save_checkpoint(str(path), {"train_iterator": {}}),
        }[then]()
    assert not path.exists()


def test_fairseqs_optimizers_clip_on_the_cpu_beside_a_gpu(data, tmp_path, monkeypatch):
    from fairseq.optim.sgd import SGD

    trainer, _ = trainer_for(data, tmp_path)
    settings = argparse.Namespace(lr=[1], momentum=0, weight_decay=0)
    # Fake tensors, unlike real ones, can go to the meta device and back. It stands in for a GPU.
    with FakeTensorMode():
        parameters = [torch.ones(3, requires_grad=True) for _ in range(2)]
        sum(parameters).sum().backward()
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: "meta")
        trainer._optimizer = SGD(settings, parameters)
        assert trainer.clip_grad_norm(0.5).is_cpu


def test_bundles_come_in_few_sizes_with_little_padding():
    sizes = set()
    for sentences in range(1000, 2000, 7):
        tokens = torch.full((sentences, 20), 5)
        inputs = {"src_tokens": tokens[:, :17], "prev_output_tokens": tokens}
        rows = Bundle([{"net_input": inputs, "target": tokens}], 1).rows
        assert tokens.numel() <= rows.shape[1] <= tokens.numel() * 17 / 16
        sizes.add(rows.shape[1])
    assert len(sizes) <= 17


@on_a_gpu
def test_no_kernel_is_compiled_again_for_another_shape(device, monkeypatch):
    model, compiled = small_model(rotary_positions=True).to(device), []

    def run_pass(sentences, length):
        source, target = (random_batch(sentences, length).to(device) for _ in range(2))
        fused_loss(model, source, target, target).backward()

    run_pass(7, 9)
    monkeypatch.setattr(
        "triton.knobs.runtime.jit_cache_hook", lambda **k: compiled.append(k["repr"])
    )
    for shape in (1, 1), (16, 1), (3, 200), (500, 13), (33, 5):
        run_pass(*shape)
    assert compiled == []


@on_a_gpu
def test_a_cuda_graph_draws_the_random_numbers_of_its_function(device):
    calls = []

    @capture.capturable
    def shake(x, amount):
        calls.append(1)
        return x + amount * torch.rand_like(x)

    arguments = [(torch.randn(n, device=device), a) for n, a in ((3, 1), (3, 1), (4, 1), (3, 2))]
    torch.manual_seed(1)
    expected = [shake(*pair) for pair in arguments]
    torch.manual_seed(1)
    with capture.enabled():
        found = [shake(*pair) for pair in arguments]
    torch.testing.assert_close(found, expected)
    # Three graphs, each with its trial run.
    assert len(calls) == 4 + 2 * 3


@on_a_gpu
@pytest.mark.parametrize("flags", [[], ["--no-cuda-graphs"], [*STOCK_LOSS, "--report-accuracy"]])
def test_a_gpu_trains_as_the_cpu_does(data, tmp_path, device, flags):
    flags = *STABLE, "--max-update", 6, "--update-freq", 3, *flags
    for name in "cpu", device:
        cli(*training(data, tmp_path / name, *flags, device=name))
    assert largest_difference(weights(tmp_path / "cpu"), weights(tmp_path / device)) < 1e-5


@on_a_gpu
def test_a_run_resumed_on_a_gpu_equals_the_unbroken_one(data, tmp_path, device):
    end = 2 * BATCHES + 4
    for name, updates in ("unbroken", end), ("resumed", BATCHES + 3), ("resumed", end):
        cli(*training(data, tmp_path / name, "--max-update", updates, device=device))
    assert largest_difference(weights(tmp_path / "unbroken"), weights(tmp_path / "resumed")) == 0


@on_a_gpu
@pytest.mark.parametrize("mode", [[], ["--no-cuda-graphs"]])
def test_ranks_on_gpus_make_the_updates_of_one(data, tmp_path, device, mode):
    # Three updates of four batches: in the third, the epoch runs out.
    flags = *STABLE, *mode, "--clip-norm", 0, "--max-update", 4
    cli(*training(data, tmp_path / "one", *flags, "--update-freq", 4, device=device))
    # NCCL refuses two ranks on one GPU.
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"
    flags += "--update-freq", 2, "--distributed-world-size", 2, "--distributed-backend", backend
    torchrun(2, *training(data, tmp_path / "two", *flags, device=device))
    assert largest_difference(weights(tmp_path / "one"), weights(tmp_path / "two")) < 1e-5


@on_a_gpu
def test_one_rank_under_nccl_makes_the_updates_of_a_plain_run(data, tmp_path, device):
    flags = "--max-update", 4
    cli(*training(data, tmp_path / "plain", *flags, device=device))
    flags += "--distributed-backend", "nccl"
    torchrun(1, *training(data, tmp_path / "launched", *flags, device=device))
    assert largest_difference(weights(tmp_path / "plain"), weights(tmp_path / "launched")) == 0
