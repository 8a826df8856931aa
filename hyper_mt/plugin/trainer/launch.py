"""Starting workers: NCCL on GPUs, gloo on CPUs, on one machine or under torchrun or Slurm."""

import contextlib
import inspect
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils
from omegaconf import open_dict
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from hyper_mt.decoding.compile_ahead import compile_ahead
from hyper_mt.errors import UserError
from hyper_mt.ops.dispatch import KERNELS_ON
from hyper_mt.plugin.trainer.guards import check_training_flags
from hyper_mt.plugin.trainer.run_keeper import Finished
from hyper_mt.runs.cluster import Placement, launcher_placement, name_meeting_point
from hyper_mt.support.files import locked

Main = Callable[..., None]


def launch(cfg: Any, main: Main, kwargs: dict[str, Any]) -> None:
    """Run `main(cfg)` on every worker that `cfg` or the launcher's environment asks for."""
    check_training_flags(cfg)
    with open_dict(cfg):
        cfg.kernels = cfg.get("kernels", "auto") if KERNELS_ON.get() else "off"
    placement = launcher_placement()
    rank = cfg.distributed_training.distributed_rank if placement is None else placement.rank
    if rank == 0 and KERNELS_ON.get():
        compile_ahead()
    with contextlib.ExitStack() as stack, contextlib.suppress(Finished):
        if rank == 0 and not cfg.checkpoint.no_save:
            stack.enter_context(locked(Path(cfg.checkpoint.save_dir)))
        _start(cfg, main, kwargs, placement)


def launched_workers(placement: Placement, on_gpus: bool, port: int) -> int:
    """One for each task; but in fairseq's own Slurm launch, a task starts one for each GPU."""
    is_fairseqs = on_gpus and port > 0 and placement.is_alone_on_slurm_node
    return placement.world_size * (torch.cuda.device_count() if is_fairseqs else 1)


def _start(cfg: Any, main: Main, kwargs: dict[str, Any], placement: Placement | None) -> None:
    workers = cfg.distributed_training
    on_gpus = torch.cuda.is_available() and not cfg.common.cpu
    count, gpus = workers.distributed_world_size, torch.cuda.device_count()
    if placement is None and count == 1:
        main(cfg, **kwargs)
        return
    if not on_gpus:
        workers.distributed_backend, workers.ddp_backend = "gloo", "legacy_ddp"
    stock_launch = inspect.unwrap(distributed_utils.call_main)

    if placement is not None:
        launched = launched_workers(placement, on_gpus, workers.distributed_port)
        # fairseq's default is the number of visible GPUs, which under torchrun means nothing.
        is_default = count == max(gpus, 1) and not (gpus > 1 and placement.is_alone_on_slurm_node)
        if count != launched and not is_default:
            raise UserError(
                f"the launcher started {launched} workers, not {count}: start one task for each, "
                "or one for each node with --distributed-port; or set --distributed-world-size"
            )
        workers.distributed_world_size = launched
        if launched > placement.world_size:
            stock_launch(cfg, main, **kwargs)
            return
        if workers.distributed_init_method in (None, "env://"):
            name_meeting_point()
            workers.distributed_init_method = "env://"
        workers.distributed_rank = placement.rank
        device = placement.local_rank % gpus if on_gpus else 0
        distributed_utils.distributed_main(device, main, cfg, kwargs)
    elif workers.distributed_init_method is not None and (on_gpus or workers.distributed_no_spawn):
        stock_launch(cfg, main, **kwargs)
    elif workers.distributed_no_spawn or workers.distributed_rank:
        raise UserError(
            "a rank that is started by hand needs both --distributed-no-spawn and "
            "--distributed-init-method; or start the ranks with torchrun"
        )
    elif on_gpus and count > gpus:
        raise UserError(
            f"{count} workers need {count} GPUs, but {gpus} are visible: "
            "ask for fewer, or start one process per GPU with torchrun or srun"
        )
    else:
        _spawn(cfg, main, kwargs)


def _spawn(cfg: Any, main: Main, kwargs: dict[str, Any]) -> None:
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
    main: Main,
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
        distributed_utils.distributed_main(rank, main, cfg, kwargs)
    except (UserError, OSError) as fault:
        faults.put(fault)
        raise
