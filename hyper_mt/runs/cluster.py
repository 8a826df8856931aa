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
    nodes: int
    is_slurms: bool

    @property
    def is_alone_on_slurm_node(self) -> bool:
        return self.is_slurms and self.world_size == self.nodes


def launcher_placement() -> Placement | None:
    """None unless a launcher started several processes."""

    def number(name: str, default: int = 0) -> int:
        return int(os.environ.get(name, default))

    if "RANK" in os.environ and (count := number("WORLD_SIZE")) > 1:
        nodes = max(count // number("LOCAL_WORLD_SIZE", count), 1)
        return Placement(number("RANK"), number("LOCAL_RANK"), count, nodes, False)
    if "SLURM_PROCID" in os.environ and (count := number("SLURM_STEP_NUM_TASKS")) > 1:
        nodes = number("SLURM_STEP_NUM_NODES", number("SLURM_NNODES", 1))
        return Placement(number("SLURM_PROCID"), number("SLURM_LOCALID"), count, nodes, True)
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
