"""Reading and writing checkpoints, without ever running code from one."""

import argparse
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
# Its square must fit float32.
MAX_WEIGHT = 1e18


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
    state = load_data(path, "model")
    if not _are_sound(state["model"]):
        raise UserError(
            f"{path} has weights that are NaN, infinite or absurdly large: use another checkpoint"
        )
    return state


def save_checkpoint(state: dict[str, Any], path: Path) -> None:
    if not _are_sound(state["model"]):
        raise UserError(
            f"the weights are NaN or infinite, so {path} was not written and the last checkpoint "
            "is intact: lower the learning rate"
        )
    save_data(state, path)


def _are_sound(weights: Any) -> bool:
    if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
        return False
    # With strides of 0, a small file can claim a weight of any size.
    return all(
        not w.is_floating_point()
        or (
            w.nbytes <= w.untyped_storage().nbytes()
            and bool((w.detach().float().abs() < MAX_WEIGHT).all())
        )
        for w in weights.values()
    )
