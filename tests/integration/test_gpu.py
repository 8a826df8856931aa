"""What only a GPU can show."""

import pytest
import torch

from tests.support import NO_DROPOUT, SMOOTH, cli, largest_difference, torchrun, training, weights

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)


@pytest.mark.parametrize(
    "flags", [[], ["--cuda-graphs"], ["--criterion", "label_smoothed_cross_entropy"]]
)
def test_a_gpu_trains_as_the_cpu_does(data, tmp_path, device, flags):
    flags = *SMOOTH, *NO_DROPOUT, "--max-update", 6, "--update-freq", 3, *flags
    for name in "cpu", device:
        cli(*training(data, tmp_path / name, *flags, device=name))
    assert largest_difference(weights(tmp_path / "cpu"), weights(tmp_path / device)) < 1e-4


@pytest.mark.parametrize("mode", [[], ["--cuda-graphs"]])
def test_ranks_on_gpus_make_the_updates_of_one(data, tmp_path, device, mode):
    # The epoch runs out in the third update.
    flags = *SMOOTH, *NO_DROPOUT, *mode, "--clip-norm", 0, "--max-update", 4
    cli(*training(data, tmp_path / "one", *flags, "--update-freq", 4, device=device))
    # NCCL refuses two ranks on one GPU.
    backend = "nccl" if torch.cuda.device_count() > 1 else "gloo"
    flags += "--update-freq", 2, "--distributed-world-size", 2, "--distributed-backend", backend
    torchrun(2, *training(data, tmp_path / "two", *flags, device=device))
    assert largest_difference(weights(tmp_path / "one"), weights(tmp_path / "two")) < 1e-4
