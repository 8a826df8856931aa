"""The two ways in which a batch of sentences is laid out for the layers.

Only attention needs to know where a sentence ends, so each layout brings its own `attend`,
and all other layers work on (..., d).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.geometry.lorentz import centroid, flip_time
from hyper_mt.kernels import autograd as kernels
from hyper_mt.kernels.dispatch import applies_to


class Padded(NamedTuple):
    """(batch, length, ...), padding included: for any device and precision."""

    is_token: Tensor  # (batch, length)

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
    """(rows, ...), sentence after sentence without padding: for the CPU kernels."""

    def __init__(self, is_token: Tensor) -> None:
        self.is_token = is_token
        self.places = is_token.flatten().nonzero()[:, 0]
        self.starts = functional.pad(is_token.sum(1).cumsum(0), (1, 0)).numpy()

    def arrange(self, batch: Tensor) -> Tensor:
        return batch.flatten(0, 1).index_select(0, self.places)

    def restore(self, rows: Tensor) -> Tensor:
        """Back to (batch, length, d), with zeros for padding."""
        batch = rows.new_zeros(self.is_token.numel(), rows.shape[1])
        return batch.index_copy_(0, self.places, rows).unflatten(0, self.is_token.shape)

    def attend(
        self, query: Tensor, key_value: Tensor, keys: "Layout", sharpness: Tensor, causal: bool
    ) -> Tensor:
        """`Padded.attend`, with one dimension of rows in place of batch and length."""
        assert isinstance(keys, Packed)
        starts = self.starts, keys.starts
        return kernels.Attention.apply(query, key_value, sharpness, starts, causal)


Layout = Padded | Packed


def choose_layout(is_token: Tensor, weight: Tensor) -> Layout:
    """The fastest layout for a model that has weights like this one."""
    return Packed(is_token) if applies_to(weight) else Padded(is_token)
