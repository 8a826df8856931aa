"""Dropout that costs about as much as a multiplication.

torch draws a random number for each element, which takes longer than the matrix product that
follows. Here each row and each column draws one, and an element's is a hash of the two.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from hyper_mt.ops.constants import HASH_MIXER

_INT32 = torch.iinfo(torch.int32)


class Dropout(NamedTuple):
    """One draw."""

    threshold: int  # hashes below this are dropped
    boost: float  # 1/(1 − rate)
    row_keys: Tensor
    column_keys: Tensor


def draw_dropout(x: Tensor, rate: float) -> Dropout:
    """A random int32 for each row of x, and one for each column."""
    keys = (
        torch.randint(_INT32.min, _INT32.max, shape, dtype=torch.int32, device=x.device)
        for shape in ((x.shape[:-1].numel(),), x.shape[-1:])
    )
    return Dropout(_INT32.min + int(rate * 2**32), 1 / (1 - rate), *keys)


def drop(x: Tensor, dropout: Dropout) -> Tensor:
    """Zero the elements that were drawn, and scale up the rest."""
    bits = (dropout.row_keys.view(*x.shape[:-1], 1) ^ dropout.column_keys) * HASH_MIXER
    bits = (bits ^ (bits >> 15)) * (dropout.column_keys | 1)
    return torch.where(bits < dropout.threshold, 0.0, x * dropout.boost)
