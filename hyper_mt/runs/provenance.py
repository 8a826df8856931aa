"""Telling the code that trained a checkpoint from the code that is running."""

import ast
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyper_mt.data.dictionary import SPECIAL_IDS
from hyper_mt.ops.dispatch import use_kernels

# What shapes a trained model.
_PARTS = "geometry", "ops", "nn", "transformer", "optim", "plugin"
# In nats. Another device's rounding makes a hundredth of this.
TOLERANCE = 0.01

# Researchers' own packages that `--user-dir` has brought into this process.
imported_user_dirs: list[Path] = []


class Code:
    """The source as it is now, whatever is edited while training goes on."""

    def __init__(self, user_dirs: Sequence[Path]) -> None:
        folders = *(Path(__file__).parents[1] / part for part in _PARTS), *user_dirs
        self._sources = [
            path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))
        ]

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(map(_essence, self._sources))).hexdigest()[:8]


def sample_tokens(vocab_size: int, length: int, sentences: int = 1) -> Tensor:
    """Ids from all over the vocabulary, the same in every run and release."""
    steps = torch.arange(1, sentences * length + 1).view(sentences, length)
    return SPECIAL_IDS + steps * 7919 % max(vocab_size - SPECIAL_IDS, 1)


@torch.no_grad()
def sample_outputs(
    forward: Callable[[Tensor, Tensor], Tensor],
    vocab_sizes: Sequence[int],
    limits: Sequence[int],
    device: Any = "cpu",
) -> list[float]:
    """A few log-probabilities on fixed tokens, of a model in evaluation mode."""
    source, previous = (
        sample_tokens(size, min(8, limit)).to(device)
        for size, limit in zip(vocab_sizes, limits, strict=True)
    )
    with use_kernels(False):
        return forward(source, previous).log_softmax(-1)[0, :, :12].flatten().tolist()


def are_alike(outputs: Sequence[float], others: Sequence[float]) -> bool:
    return len(outputs) == len(others) and all(
        a == b or abs(a - b) <= TOLERANCE for a, b in zip(outputs, others, strict=True)
    )


@functools.cache
def _essence(source: bytes) -> bytes:
    """Without comments, docstrings and layout."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return ast.unparse(tree).encode()
