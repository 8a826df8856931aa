"""The two ways in which a batch of sentences is laid out for the layers.

Only attention needs to know where a sentence ends, so each layout brings its own dot-product
attention, and all other layers work on (..., d).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.nn.packed_attention import packed_attention


class Padded(NamedTuple):
    """(batch, length, ...), padding included: for any device and precision."""

    is_token: Tensor  # (batch, length)

    def arrange(self, batch: Tensor) -> Tensor:
        return batch

    def restore(self, rows: Tensor) -> Tensor:
        return rows

    def attend(self, query: Tensor, key: Tensor, value: Tensor, keys: "Padded", causal: bool) -> Tensor:
        """softmax(q·k)·v over tensors of shape (batch, length, heads, head_dim)."""
        visible = keys.is_token[:, None, None, :]
        if causal:
            # The queries are the last positions: earlier keys come from the decoder's cache.
            positions = torch.arange(key.shape[1], device=key.device)
            visible = visible & (positions <= positions[-query.shape[1] :, None])
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        # q·k is a small difference of large numbers, which reduced precision would lose.
        with torch.autocast(query.device.type, enabled=False):
            mean = functional.scaled_dot_product_attention(query, key, value, visible, scale=1.0)
        return mean.transpose(1, 2)


class Packed(NamedTuple):
    """(rows, ...), sentence after sentence without padding: for float32 on the CPU."""

    is_token: Tensor  # (rows,): False for the few rows that round their number up
    starts: Tensor  # (batch + 1,): each sentence's first row, then the number of tokens
    place_of_row: Tensor  # (rows,): an index into the flattened batch
    row_of_place: Tensor  # (batch, length)

    @classmethod
    def of(cls, is_token: Tensor) -> "Packed":
        places = is_token.flatten().nonzero()[:, 0]
        rows = round_up(len(places))
        return cls(
            is_token=torch.arange(rows) < len(places),
            starts=functional.pad(is_token.sum(1).cumsum(0), (1, 0)),
            place_of_row=functional.pad(places, (0, rows - len(places))),
            row_of_place=(is_token.flatten().cumsum(0) - 1).clamp_min(0).view_as(is_token),
        )

    def arrange(self, batch: Tensor) -> Tensor:
        return batch.flatten(0, 1).index_select(0, self.place_of_row)

    def restore(self, rows: Tensor) -> Tensor:
        """Back to (batch, length, d), with copies of a neighbour in place of padding."""
        return functional.embedding(self.row_of_place, rows)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, keys: "Packed", causal: bool) -> Tensor:
        """softmax(q·k)·v over tensors of shape (rows, heads, head_dim)."""
        mean: Tensor = packed_attention(query, key, value, self.starts, keys.starts, causal)
        return mean


Layout = Padded | Packed


def round_up(size: int) -> int:
    """The next of 16 sizes per octave: matrix libraries build a kernel for each shape they meet."""
    step = 1 << max(size.bit_length() - 5, 3)
    return -(-size // step) * step
