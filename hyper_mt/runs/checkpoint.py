"""Reading and writing checkpoints, without ever running code from one."""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hyper_mt.errors import UserError
from hyper_mt.support.files import atomic_file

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


def load_data(path: Path, required_key: str) -> dict[str, Any]:
    allow_fairseq_checkpoints()
    with path.open("rb") as file:
        try:
            data = torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # a damaged file can fail in any way
            data = None
    if not isinstance(data, dict) or required_key not in data:
        raise UserError(
            f"{path} is damaged, or holds more than tensors and settings: "
            "put a whole copy in its place"
        )
    return data


def save_data(data: dict[str, Any], path: Path) -> None:
    with atomic_file(path) as file:
        try:
            torch.save(data, file)
        except RuntimeError as error:
            # torch buries a full disk's error under an unreadable one of its own.
            raise (error.__context__ or error) from None


def load_checkpoint(path: Path) -> dict[str, Any]:
    return load_data(path, "model")


def save_checkpoint(state: dict[str, Any], path: Path) -> None:
    if not all(w.isfinite().all() for w in state["model"].values() if torch.is_tensor(w)):
        raise UserError(
            f"the weights are NaN or infinite, so {path} was not written and the last checkpoint "
            "is intact: lower the learning rate"
        )
    save_data(state, path)


def copy_checkpoint(source: Path, destination: Path) -> None:
    with source.open("rb") as original, atomic_file(destination) as file:
        shutil.copyfileobj(original, file)


def updates_of(state: dict[str, Any]) -> int:
    return int(state["optimizer_history"][-1]["num_updates"])


def settings_of(group: Any) -> dict[str, Any]:
    """One group of fairseq's settings, which its older models keep as a Namespace."""
    return vars(group) if isinstance(group, argparse.Namespace) else dict(group or {})
