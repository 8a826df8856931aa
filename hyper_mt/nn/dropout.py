"""Dropout that costs about as much as a multiplication."""

import torch
from torch import Tensor

_INT32 = torch.iinfo(torch.int32)
_MIXER = 0x7FEB352D


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate` and scale up the rest.

    torch draws a random number for each element, which takes longer than the matrix product
    that follows. Here each row and each column draws one, and an element's is a hash of the two.
    """
    if rate == 0:
        return x
    rows = _random_keys((*x.shape[:-1], 1), x.device)
    columns = _random_keys(x.shape[-1:], x.device)
    bits = (rows ^ columns) * _MIXER
    bits = (bits ^ (bits >> 15)) * (columns | 1)
    return torch.where(bits >= _INT32.min + int(rate * 2**32), x * (1 / (1 - rate)), 0.0)


def _random_keys(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.randint(_INT32.min, _INT32.max, shape, dtype=torch.int32, device=device)
