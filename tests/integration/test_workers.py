"""Several real processes, and runs that are killed."""

import os
import random
import signal
import subprocess
import time

import pytest

from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.runs.storage import load_checkpoint
from tests.support import (
    ENV,
    NO_DROPOUT,
    TINY,
    cli,
    free_port,
    largest_difference,
    refusal,
    run,
    torchrun,
    training,
    weights,
)

EXACT = [*NO_DROPOUT, "--clip-norm", 0, "--adam-eps", 1e-3, "--rho", 0.05, "--warmup-updates", 30]
KILLS = int(os.environ.get("HYPER_MT_KILLS", 3))


def alone(data, out, *flags):
    """Four updates of four batches. The third ends an epoch with two."""
    cli(*training(data, out, *EXACT, "--update-freq", 4, "--max-update", 4, *flags))
    assert (
        load_checkpoint(out / "checkpoint_last.pt")["extra_state"]["train_iterator"]["epoch"] == 2
    )
    return weights(out)


@pytest.mark.parametrize("form", [[], ["--rsam-normalize"]])
def test_four_workers_equal_one_that_accumulates(data, tmp_path, form):
    run(
        "hyper-mt",
        *training(data, tmp_path / "four", *EXACT, "--workers", 4, "--max-update", 4, *form),
    )
    assert (
        largest_difference(weights(tmp_path / "four"), alone(data, tmp_path / "one", *form)) < 1e-5
    )


def test_torchrun_resumes_a_run_of_one_worker(data, tmp_path):
    cli(*training(data, tmp_path / "two", *EXACT, "--update-freq", 4, "--max-update", 1))
    command = training(data, tmp_path / "two", *EXACT, "--update-freq", 2, "--max-update", 4)
    torchrun(2, *command)
    assert largest_difference(weights(tmp_path / "two"), alone(data, tmp_path / "one")) < 1e-5


def test_slurm_tasks_share_a_ragged_epoch(data, tmp_path):
    """The second task's part of the last update is [real, dummy], the first's [real, real]."""
    common = [
        *EXACT,
        "--batch-size",
        36,
        "--max-tokens",
        9000,
        "--required-batch-size-multiple",
        1,
        "--max-epoch",
        1,
    ]
    slurm = {
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_JOB_ID": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
    }
    command = ["hyper-mt", *map(str, training(data, tmp_path / "two", *common, "--update-freq", 2))]
    tasks = [
        subprocess.Popen(
            command,
            env={
                **ENV,
                **slurm,
                "GLOO_SOCKET_IFNAME": "lo",
                "SLURM_PROCID": rank,
                "SLURM_LOCALID": rank,
            },
        )
        for rank in "01"
    ]
    assert [task.wait(300) for task in tasks] == [0, 0]
    cli(*training(data, tmp_path / "one", *common, "--update-freq", 4))
    assert largest_difference(weights(tmp_path / "two"), weights(tmp_path / "one")) < 1e-5


def test_launches_that_would_train_wrongly_are_refused(data, tmp_path, monkeypatch):
    assert "divisor" in refusal(
        "train", "iwslt14", "--data", data, "--out", tmp_path, "--workers", 3
    )
    assert "torchrun" in refusal(*training(data, tmp_path, "--workers", 2, "--distributed-rank", 1))
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "launcher started 2" in refusal(*training(data, tmp_path, "--workers", 4))
    assert "MASTER_ADDR" in refusal(*training(data, tmp_path))


def test_a_workers_fault_is_one_line(data, tmp_path):
    result = run("hyper-mt", *training(data, tmp_path, "--workers", 2, "--rho", 1e38), check=False)
    assert result.returncode == 1
    assert "NaN" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_a_killed_run_ends_bit_identical_to_the_unbroken_one(data, tmp_path):
    def command(out):
        flags = [
            "--max-update",
            12 * KILLS + 40,
            "--save-interval-updates",
            3,
            "--eval-bleu-args",
            '{"beam": 1}',
        ]
        return [
            "hyper-mt",
            *map(
                str,
                ["train", "demo", "--data", data, "--out", out, *TINY, "--num-workers", 1, *flags],
            ),
        ]

    def wait_for(condition, process):
        while not condition():
            assert process.poll() is None
            time.sleep(0.0002)

    def stop_within(pattern, process):
        """A save that is seen may be over before a signal arrives, so look again when stopped."""
        while True:
            wait_for(lambda: any(out.glob(pattern)), process)
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            if any(out.glob(pattern)):
                return
            process.send_signal(signal.SIGCONT)

    run(*command(tmp_path / "unbroken"))
    out, rng, saves_cut = tmp_path / "killed", random.Random(0), 0
    last = out / "checkpoint_last.pt"
    for kill in range(KILLS):
        before = last.stat().st_mtime_ns if last.exists() else 0
        with subprocess.Popen(
            command(out), env=ENV, stdout=subprocess.DEVNULL, start_new_session=True
        ) as process:
            wait_for(
                lambda before=before: last.exists() and last.stat().st_mtime_ns > before, process
            )
            if kill % 2:
                time.sleep(rng.uniform(0, 0.2))
            else:
                stop_within(
                    rng.choice([".checkpoint_last*.partial", ".checkpoint*.partial"]), process
                )
            os.killpg(process.pid, signal.SIGKILL)
        saves_cut += any(out.glob("*.partial"))
        assert Checkpoint(last).updates > 0
    run(*command(out))
    assert saves_cut >= KILLS / 2
    for name in "last", "best":
        assert largest_difference(weights(tmp_path / "unbroken", name), weights(out, name)) == 0
