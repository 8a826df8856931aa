"""This process's place among those that torchrun or Slurm started."""

import os
import subprocess
from dataclasses import dataclass

from hyper_mt.errors import UserError


@dataclass(frozen=True)
class Placement:
    rank: int
    local_rank: int
    world_size: int


def launcher_placement() -> Placement | None:
    """None unless a launcher started several processes."""
    for rank, local_rank, world_size in (
        ("RANK", "LOCAL_RANK", "WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
    ):
        if rank in os.environ and int(os.environ.get(world_size, 1)) > 1:
            return Placement(
                *(int(os.environ.get(name, 0)) for name in (rank, local_rank, world_size))
            )
    return None


def name_meeting_point() -> None:
    """Set MASTER_ADDR and MASTER_PORT, which torchrun provides and Slurm does not."""
    if "SLURM_JOB_ID" in os.environ:
        os.environ.setdefault("MASTER_PORT", str(20000 + int(os.environ["SLURM_JOB_ID"]) % 10000))
        if "MASTER_ADDR" not in os.environ:
            command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
            os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    if not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise UserError("RANK and WORLD_SIZE are set, so set MASTER_ADDR and MASTER_PORT too")
