"""Dropout that costs about as much as a multiplication.

torch draws a random number for each element, which takes longer than the matrix product that
follows. Here each row and each column draws one, and an element's is a hash of the two.
"""

import torch
from torch import Tensor

from hyper_mt.constants import HASH_MIXER

_INT32 = torch.iinfo(torch.int32)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate` and scale up the rest."""
    if rate == 0:
        return x
    rows, columns = draw_keys(x)
    bits = (rows[..., None] ^ columns) * HASH_MIXER
    bits = (bits ^ (bits >> 15)) * (columns | 1)
    return torch.where(bits < threshold(rate), 0.0, x * (1 / (1 - rate)))


def draw_keys(x: Tensor) -> list[Tensor]:
    """A random int32 for each row of x, and one for each column."""
    shapes = x.shape[:-1], x.shape[-1:]
    return [
        torch.randint(_INT32.min, _INT32.max, s, dtype=torch.int32, device=x.device) for s in shapes
    ]


def threshold(rate: float) -> int:
    """The int32 below which that share of hashes falls."""
    return _INT32.min + int(rate * 2**32)
