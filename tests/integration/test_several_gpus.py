"""What several GPUs need, with the devices imitated."""

import os
import shlex
import sys

import pytest
import torch

from hyper_mt.errors import UserError
from hyper_mt.plugin.trainer import launch
from tests.support import (
    NO_DROPOUT,
    ROOT,
    SMOOTH,
    cli,
    largest_difference,
    plan,
    refusal,
    run,
    trainer_for,
    training,
    weights,
    write_lines,
)

# A weight is "on the GPU" once `Module.to` has moved it. Triton's interpreter runs the kernels.
IMITATION = """
import sys, torch
from tests.interpreter import use_interpreter
use_interpreter()
from hyper_mt.cli import main
from hyper_mt.ops import backends

stock_to, moved = torch.nn.Module.to, []
def to(module, *args, **kwargs):
    moved.extend(module.parameters())
    return stock_to(module, *args, **kwargs)
torch.nn.Module.to = to
backends._is_on_suitable_gpu = lambda x: bool(moved)
if __name__ == "__main__":
    sys.exit(main())
"""


def test_two_ranks_take_the_graphed_path_and_make_one_ranks_update(data, tmp_path):
    if torch.cuda.is_available():
        pytest.skip("a real GPU has its own test")
    pytest.importorskip("triton", "3.7")
    flags = *SMOOTH, *NO_DROPOUT, "--batch-size", 2, "--max-update", 1
    cli(*training(data, tmp_path / "one", *flags, "--update-freq", 2))
    program = write_lines(tmp_path / "imitation.py", [IMITATION])
    on_two = training(data, tmp_path / "two", *flags, "--workers", 2)
    printed = run(sys.executable, program, *on_two, env={"PYTHONPATH": str(ROOT)}).stdout
    assert "CUDA graphs, the fastest" in printed.splitlines()[1]
    assert largest_difference(weights(tmp_path / "one"), weights(tmp_path / "two")) < 1e-5


@pytest.mark.parametrize("failing_pass", [1, 2])
def test_running_out_of_memory_stops_training_with_the_remedy(data, tmp_path, failing_pass):
    (trainer, batch), passes = trainer_for(data, tmp_path), []
    before = {name: weight.clone() for name, weight in trainer.get_model().state_dict().items()}

    def allocate(*_):
        passes.append(1)
        if len(passes) == failing_pass:
            raise torch.OutOfMemoryError("CUDA out of memory")

    trainer.get_model().register_forward_pre_hook(allocate)
    with pytest.raises(UserError, match=r"out of memory.*--max-tokens.*--update-freq"):
        trainer.train_step([batch(range(4))])
    assert largest_difference(before, trainer.get_model().state_dict()) == 0


@pytest.fixture
def gpus(monkeypatch):
    def have(count, **environment):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))

    return have


TWO_NODES = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 2}


def test_fairseqs_own_slurm_launch_is_left_to_it(data, tmp_path, gpus, monkeypatch):
    gpus(8, **TWO_NODES)
    cfg, sizes = plan(data, tmp_path, "--distributed-port", "12345").cfg, []

    def call_main(cfg, main):
        sizes.append(cfg.distributed_training.distributed_world_size)

    monkeypatch.setattr(launch.distributed_utils, "call_main", call_main)
    launch.launch(cfg, None, {})
    assert sizes == [16]
    cfg.distributed_training.distributed_port = -1
    for asked in 16, 8:
        cfg.distributed_training.distributed_world_size = asked
        with pytest.raises(UserError, match=f"started 2 workers, not {asked}"):
            launch.launch(cfg, None, {})


@pytest.mark.parametrize(
    ("environment", "loaders"),
    [
        ({"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}, 3),
        ({"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2}, 6),
        ({"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_CPUS_PER_TASK": 5}, 4),
    ],
)
def test_a_nodes_cores_are_shared_among_its_ranks_loaders(
    data, tmp_path, gpus, environment, loaders
):
    gpus(4, **environment)
    command = shlex.split(cli("train", "iwslt14", "--data", data, "--out", tmp_path, "--dry-run"))
    assert int(command[command.index("--num-workers") + 1]) == loaders


def test_a_gpu_that_torch_has_no_code_for_is_named(data, tmp_path, gpus, monkeypatch):
    gpus(1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    assert "7.0: install" in refusal("train", "demo", "--data", data, "--out", tmp_path)
