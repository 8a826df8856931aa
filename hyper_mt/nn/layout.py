"""The two ways in which a batch of sentences is laid out for the layers.

Only attention needs to know where a sentence ends, so each layout brings its own `attend`,
and all other layers work on (..., d).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.geometry.lorentz import centroid, flip_time
from hyper_mt.nn.backend import kernels_for
from hyper_mt.ops.cpu.dispatch import Sentences


class Padded(NamedTuple):
    """(batch, length, ...), padding included: for any device and precision."""

    is_token: Tensor  # (batch, length)

    def positions(self) -> Tensor:
        """Counted from each sentence's first token, whichever side is padded."""
        return (self.is_token.cumsum(1) - 1).clamp_min(0)

    def arrange(self, batch: Tensor) -> Tensor:
        return batch

    def restore(self, rows: Tensor) -> Tensor:
        return rows

    def attend(
        self, query: Tensor, key_value: Tensor, keys: "Layout", sharpness: Tensor, causal: bool
    ) -> Tensor:
        """For each head, the centroid of the values under softmax(sharpness·⟨q,k⟩).

        Args:
            query: (batch, queries, heads, head_dim), and so is the result.
            key_value: (batch, keys, 2, heads, head_dim).
        """
        assert isinstance(keys, Padded)
        visible = keys.is_token[:, None, None, :]
        if causal:
            # The queries are the last positions: earlier keys come from the decoder's cache.
            positions = torch.arange(key_value.shape[1], device=query.device)
            visible = visible & (positions <= positions[-query.shape[1] :, None])
        query = (sharpness * flip_time(query)).transpose(1, 2)
        key, value = key_value.permute(2, 0, 3, 1, 4)
        # ⟨q,k⟩ is a small difference of large numbers, which reduced precision would lose.
        with torch.autocast(query.device.type, enabled=False):
            mean = functional.scaled_dot_product_attention(query, key, value, visible, scale=1.0)
        return centroid(mean.transpose(1, 2))


class Packed:
    """(rows, ...), sentence after sentence without padding: for the kernels.

    Args:
        of_rows: the sentence of each row, ascending and below `count`.
    """

    def __init__(self, of_rows: Tensor, count: int) -> None:
        numbers = torch.arange(count + 1, dtype=of_rows.dtype, device=of_rows.device)
        self.sentences = Sentences(of_rows, torch.searchsorted(of_rows, numbers))

    def positions(self) -> Tensor:
        of_rows, starts = self.sentences
        return torch.arange(len(of_rows), device=of_rows.device) - starts.index_select(0, of_rows)

    def attend(
        self, query: Tensor, key_value: Tensor, keys: "Layout", sharpness: Tensor, causal: bool
    ) -> Tensor:
        """`Padded.attend`, with one dimension of rows in place of batch and length."""
        assert isinstance(keys, Packed)
        sides = self.sentences, keys.sentences
        return kernels_for(query).Attention.apply(query, key_value, sharpness, sides, causal)


class PackedBatch(Packed):
    """The tokens of a padded batch, packed."""

    def __init__(self, is_token: Tensor) -> None:
        self.is_token = is_token
        self.places = is_token.flatten().nonzero()[:, 0]
        super().__init__(self.places // is_token.shape[1], len(is_token))

    def arrange(self, batch: Tensor) -> Tensor:
        return batch.flatten(0, 1).index_select(0, self.places)

    def restore(self, rows: Tensor) -> Tensor:
        """Back to (batch, length, d), with zeros for padding."""
        batch = rows.new_zeros(self.is_token.numel(), rows.shape[1])
        return batch.index_copy_(0, self.places, rows).unflatten(0, self.is_token.shape)


Layout = Padded | Packed


def choose_layout(is_token: Tensor, weight: Tensor) -> Padded | PackedBatch:
    """The fastest layout for a model that has weights like this one."""
    return PackedBatch(is_token) if kernels_for(weight) else Padded(is_token)
