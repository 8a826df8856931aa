"""Multi-head attention by Lorentz distance, with centroids in place of weighted means."""

import math

import torch
from torch import Tensor, nn

from hyper_mt.nn.layout import Layout
from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.nn.rotary import rotate

# What one attention layer keeps between decoding steps: its keys and values, side by side.
Cache = dict[nn.Module, Tensor]


class _Attention(nn.Module):
    """Weights softmax(2⟨q,k⟩/τ), a centroid of values per head, then lift(A(heads) + x)."""

    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.temperature = nn.Parameter(torch.tensor(math.sqrt(dim)))
        self.merge = LorentzLinear(dim, dim, dropout, bias=False, time_stride=dim // heads)

    def sharpness(self) -> Tensor:
        return 2 / self.temperature

    def _projection(self, in_dim: int, dim: int, maps: int, dropout: float) -> LorentzLinear:
        heads = self.heads
        return LorentzLinear(in_dim, dim, dropout, maps=maps, heads=heads, time_stride=dim // heads)

    def _attend(
        self,
        x: Tensor,
        query: Tensor,
        key_value: Tensor,
        queries: Layout,
        keys: Layout,
        causal: bool,
    ) -> Tensor:
        query = query.unflatten(-1, (self.heads, -1))
        key_value = key_value.unflatten(-1, (2, self.heads, -1))
        heads = queries.attend(query, key_value, keys, self.sharpness(), causal)
        return self.merge(heads.flatten(-2), x)


class SelfAttention(_Attention):
    """Attention within a sentence; if `causal`, to earlier positions only."""

    def __init__(
        self, dim: int, heads: int, dropout: float, attention_dropout: float, causal: bool
    ) -> None:
        super().__init__(dim, heads, dropout)
        self.causal = causal
        self.query_key_value = self._projection(dim, dim, 3, attention_dropout)

    def forward(
        self, x: Tensor, layout: Layout, turns: Tensor | None, cache: Cache | None = None
    ) -> Tensor:
        """`turns`, if given, are the rotary positions of x."""
        dim, projected = x.shape[-1], self.query_key_value(x)
        if turns is not None:
            projected = rotate(projected, turns)
        query, key_value = projected.split([dim, 2 * dim], -1)
        if cache is not None:
            if self in cache:
                key_value = torch.cat([cache[self], key_value], 1)
            cache[self] = key_value
        return self._attend(x, query, key_value, layout, layout, self.causal)


class CrossAttention(_Attention):
    """Attention from a translation to its encoded source, the memory."""

    def __init__(
        self, dim: int, memory_dim: int, heads: int, dropout: float, attention_dropout: float
    ) -> None:
        super().__init__(dim, heads, dropout)
        self.query = self._projection(dim, dim, 1, attention_dropout)
        self.key_value = self._projection(memory_dim, dim, 2, attention_dropout)

    def forward(
        self,
        x: Tensor,
        layout: Layout,
        memory: Tensor,
        memory_layout: Layout,
        cache: Cache | None = None,
    ) -> Tensor:
        if cache is not None and self not in cache:
            cache[self] = self.key_value(memory)
        key_value = self.key_value(memory) if cache is None else cache[self]
        return self._attend(x, self.query(x), key_value, layout, memory_layout, False)
