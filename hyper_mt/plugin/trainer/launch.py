"""Starting workers: NCCL on GPUs, gloo on CPUs, on one machine or under torchrun or Slurm."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq.distributed.utils import distributed_main
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from hyper_mt.errors import UserError
from hyper_mt.runs.cluster import launcher_placement, name_meeting_point


def launch(
    cfg: Any, main: Callable[..., None], kwargs: dict[str, Any], stock_launch: Callable[..., None]
) -> None:
    """Run `main(cfg)` on every worker that `cfg` or the launcher's environment asks for."""
    workers, placement = cfg.distributed_training, launcher_placement()
    on_gpus = torch.cuda.is_available() and not cfg.common.cpu
    count = workers.distributed_world_size
    if placement is None and count == 1:
        main(cfg, **kwargs)
        return

    # Sending a checkpoint from one rank to the others fails under `weights_only`.
    cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
    if not on_gpus:
        workers.distributed_backend, workers.ddp_backend = "gloo", "legacy_ddp"

    if placement is not None:
        if workers.distributed_init_method in (None, "env://"):
            name_meeting_point()
            workers.distributed_init_method = "env://"
        workers.distributed_world_size = placement.world_size
        workers.distributed_rank = placement.rank
        # Slurm may show each task its own GPU only.
        device = placement.local_rank % torch.cuda.device_count() if on_gpus else 0
        distributed_main(device, main, cfg, kwargs)
    elif workers.distributed_init_method is not None and (on_gpus or workers.distributed_no_spawn):
        stock_launch(cfg, main, **kwargs)
    elif workers.distributed_no_spawn or workers.distributed_rank:
        raise UserError(
            "a rank that is started by hand needs both --distributed-no-spawn and "
            "--distributed-init-method; or start the ranks with torchrun"
        )
    elif on_gpus and count > torch.cuda.device_count():
        raise UserError(
            f"{count} workers need {count} GPUs, but {torch.cuda.device_count()} are visible: "
            "ask for fewer, or start one process per GPU with torchrun or srun"
        )
    else:
        _spawn(cfg, main, kwargs)


def _spawn(cfg: Any, main: Callable[..., None], kwargs: dict[str, Any]) -> None:
    count = cfg.distributed_training.distributed_world_size
    threads = max(1, torch.get_num_threads() // count)
    context = torch.multiprocessing.get_context("spawn")
    faults = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        cfg.distributed_training.distributed_init_method = Path(folder, "meeting").as_uri()
        try:
            torch.multiprocessing.spawn(
                _work, (cfg, main, kwargs, threads, logging.root.level, faults), count
            )
        except (ProcessExitedException, ProcessRaisedException):
            if faults.empty():
                raise
            raise faults.get() from None


def _work(
    rank: int,
    cfg: Any,
    main: Callable[..., None],
    kwargs: dict[str, Any],
    threads: int,
    log_level: int,
    faults: Any,
) -> None:
    """A spawned worker. Finding this function imports the plugin there."""
    torch.set_num_threads(threads)
    logging.root.setLevel(log_level)
    if os.uname().sysname == "Linux":
        # All workers are on this machine, whose name need not resolve.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    cfg.distributed_training.distributed_rank = rank
    try:
        distributed_main(rank, main, cfg, kwargs)
    except (UserError, OSError) as fault:
        faults.put(fault)
        raise
