"""Reading and writing checkpoints, without ever running code from one."""

import argparse
import io
import pickle
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hyper_mt.errors import UserError
from hyper_mt.files import atomic_file

# What fairseq stores besides tensors: settings, and the n-gram counts of --eval-bleu.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    np.ndarray,
    np.dtype,
    np.dtypes.Int64DType,
    np.dtypes.Float64DType,
    np.zeros(0).__reduce__()[0],
    np.float64(0).__reduce__()[0],
]


def allow_fairseq_checkpoints() -> None:
    """Let `torch.load` read fairseq's checkpoints with `weights_only` on."""
    torch.serialization.add_safe_globals(_PLAIN_DATA)


def load_checkpoint(path: Path) -> dict[str, Any]:
    allow_fairseq_checkpoints()
    with path.open("rb") as file:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
            state = None
    if not isinstance(state, dict) or "model" not in state:
        raise UserError(
            f"{path} is damaged, or holds more than weights and settings: "
            "put a whole checkpoint in its place"
        )
    return state


def save_checkpoint(state: dict[str, Any], path: Path) -> None:
    weights = state["model"].values()
    if not all(weight.isfinite().all() for weight in weights):
        raise UserError(
            f"the weights are NaN or infinite, so {path} was not written and the last checkpoint "
            "is intact: lower the learning rate"
        )
    # By way of memory, because torch turns a full disk into an unreadable RuntimeError.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with atomic_file(path) as file:
        file.write(buffer.getbuffer())


def copy_checkpoint(source: Path, destination: Path) -> None:
    with source.open("rb") as original, atomic_file(destination) as file:
        shutil.copyfileobj(original, file)


def updates_of(state: dict[str, Any]) -> int:
    return int(state["optimizer_history"][-1]["num_updates"])
