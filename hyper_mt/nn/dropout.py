"""Dropout that costs about as much as a multiplication.

torch draws a random number for each element, which takes longer than the matrix product that
follows. Here each row and each column draws one, and an element's is a hash of the two.
"""

import torch
from torch import Tensor

from hyper_mt.geometry.constants import HASH_MIXER
from hyper_mt.ops.cpu.dispatch import Dropout

_INT32 = torch.iinfo(torch.int32)


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate` and scale up the rest."""
    if rate == 0:
        return x
    threshold, boost, rows, columns = draw_dropout(x, rate)
    bits = (rows[..., None] ^ columns) * HASH_MIXER
    bits = (bits ^ (bits >> 15)) * (columns | 1)
    return torch.where(bits < threshold, 0.0, x * boost)


def draw_dropout(x: Tensor, rate: float) -> Dropout:
    """A random int32 for each row of x, and one for each column."""
    keys = (
        torch.randint(_INT32.min, _INT32.max, shape, dtype=torch.int32, device=x.device)
        for shape in (x.shape[:-1], x.shape[-1:])
    )
    return Dropout(_INT32.min + int(rate * 2**32), 1 / (1 - rate), *keys)
