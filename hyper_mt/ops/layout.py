"""A batch without its padding, which is what the kernels are fastest on.

A layer takes x of shape (batch, length, d) with a boolean mask that is true at tokens, or x of
shape (rows, d) with a `Packed` in the mask's place. Only attention and positions tell them apart.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


class Packed:
    """How rows fall into sentences.

    Args:
        of_rows: the sentence of each row, ascending and below `count`.
        grid: how many sentences, of what length at most, `pad` has room for. Those beyond are
            fillers. A CUDA graph is bound to it, and so leaves it out if it can.
    """

    def __init__(self, of_rows: Tensor, count: int, grid: tuple[int, int] | None = None) -> None:
        numbers = torch.arange(count + 1, dtype=of_rows.dtype, device=of_rows.device)
        self.of_rows, self.starts = of_rows, torch.searchsorted(of_rows, numbers)
        self.grid, self.was_padded = grid, False
        self.shared: dict[Any, Tensor] = {}  # what one layer computes for all

    @functools.cached_property
    def positions(self) -> Tensor:
        rows = torch.arange(len(self.of_rows), device=self.of_rows.device)
        return rows - self.starts.index_select(0, self.of_rows)

    def pad(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(rows, ...) → (sentences, length, ...), padded on the right, and its mask."""
        assert self.grid is not None
        (sentences, length), self.was_padded = self.grid, True
        places = self.starts[:sentences, None] + torch.arange(length, device=rows.device)
        batch = rows.index_select(0, places.clamp_max(len(rows) - 1).flatten())
        return batch.unflatten(0, self.grid), places < self.starts[1 : sentences + 1, None]

    def unpad(self, batch: Tensor) -> Tensor:
        places = self.of_rows * batch.shape[1] + self.positions
        return batch.flatten(0, 1).index_select(0, places.clamp_max(batch.shape[:2].numel() - 1))


class PackedBatch(Packed):
    """The tokens of a batch that is padded anywhere."""

    def __init__(self, mask: Tensor) -> None:
        self.places, self.shape = mask.flatten().nonzero()[:, 0], mask.shape
        super().__init__(self.places // mask.shape[1], len(mask), (len(mask), mask.shape[1]))

    def pack(self, batch: Tensor) -> Tensor:
        rows = batch.flatten(0, 1)
        return rows if len(rows) == len(self.places) else rows.index_select(0, self.places)

    def unpack(self, rows: Tensor) -> Tensor:
        """Back to the batch's shape, with zeros for padding."""
        if len(rows) < self.shape.numel():
            batch = rows.new_zeros(self.shape.numel(), *rows.shape[1:])
            rows = batch.index_copy_(0, self.places, rows)
        return rows.unflatten(0, self.shape)


Mask = Tensor | Packed


@dataclass(frozen=True)
class PackedTokens:
    tokens: Tensor  # (rows,)
    mask: Packed


def positions_of(x: Tensor, mask: Mask | None) -> Tensor:
    """Counted from each sentence's first token, whichever side is padded.

    In decoding, a mask is longer than x, which holds its last positions.
    """
    if isinstance(mask, Packed):
        return mask.positions
    if mask is None:
        return torch.arange(x.shape[1], device=x.device).expand(x.shape[:2])
    return (mask.cumsum(1) - 1).clamp_min(0)[:, -x.shape[1] :]
