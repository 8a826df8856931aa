"""Multi-head attention layers."""

import functools
import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn

from hyper_mt.nn.linear import LorentzLinear, check_curvature
from hyper_mt.ops.attention import Score, attend
from hyper_mt.ops.curvature import recurve, value_scale
from hyper_mt.ops.layout import Mask, Packed, positions_of
from hyper_mt.ops.rotary import rotate, rotation_at

# What the layers keep between decoding steps: their keys and values. It starts empty.
Cache = dict[Any, Tensor]


class Attention(nn.Module):
    """Weights softmax(2⟨q,k⟩/τ), a centroid of values per head, then lift(A(heads) + x).

    Args:
        dropout: before the merging map.
        attention_dropout: before the query, key and value maps.
        score: a function or a module of (query, key, 2/τ), in place of `lorentz_score`.
        space_only, init_gain: as in `LorentzLinear`.
        curvature: of the space in which distances and centroids are taken; 0 is flat.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        dropout: float,
        attention_dropout: float,
        score: Score | None,
        space_only: bool,
        init_gain: float,
        curvature: float = -1.0,
    ) -> None:
        super().__init__()
        check_curvature(curvature, space_only)
        if not hasattr(self, "score") or score is not None:  # a subclass may have it as a method
            self.score = score
        self.heads, self.c = heads, abs(curvature)
        linear = functools.partial(
            LorentzLinear, time_stride=dim // heads, space_only=space_only, init_gain=init_gain
        )
        self._projection = functools.partial(
            linear, out_dim=dim, dropout=attention_dropout, heads=heads
        )
        self.temperature = nn.Parameter(torch.tensor(math.sqrt(dim)))
        self.merge = linear(dim, dim, dropout, bias=False)

    def _attend(
        self,
        x: Tensor,
        query: Tensor,
        key_value: Tensor,
        mask: Mask | None,
        key_mask: Mask | None,
        causal: bool,
    ) -> Tensor:
        masks = _checked(mask, query), _checked(key_mask, key_value)
        query = query.unflatten(-1, (self.heads, -1))
        key_value = key_value.unflatten(-1, (2, self.heads, -1))
        own_score = {} if self.score is None else {"score": self.score}
        heads = attend(query, key_value, 2 / self.temperature, *masks, causal, **own_score)
        if self.c != 1:
            heads = heads / value_scale(self.c)
        return self.merge(heads.flatten(-2), residual=x)

    def _curved(self, projected: Tensor, roles: str) -> Tensor:
        return projected if self.c == 1 else recurve(projected, self.c, roles, self.heads)


class SelfAttention(Attention):
    """Attention within a sentence. `Attention` explains the other options.

    Args:
        causal: attend to no later position.
        rotary: rotate queries and keys by their positions.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        *,
        causal: bool = False,
        rotary: bool = False,
        score: Score | None = None,
        space_only: bool = False,
        init_gain: float = 1.0,
        curvature: float = -1.0,
    ) -> None:
        super().__init__(
            dim, heads, dropout, attention_dropout, score, space_only, init_gain, curvature
        )
        if rotary and (dim % (2 * heads) or dim < 4 * heads):
            raise ValueError(
                f"rotary positions need heads of 4, 6, 8... coordinates, not {dim / heads:g}"
            )
        self.causal, self.rotary = causal, rotary
        self.query_key_value = self._projection(dim, maps=3)

    def forward(self, x: Tensor, mask: Mask | None = None, cache: Cache | None = None) -> Tensor:
        """With a cache, x is the newest position, and the mask covers the earlier ones too."""
        dim, projected = x.shape[-1], self._curved(self.query_key_value(x), "qkv")
        if self.rotary:
            projected = rotate(projected, _rotation(x, mask, dim // self.heads))
        query, key_value = projected.split([dim, 2 * dim], -1)
        if cache is None:
            return self._attend(x, query, key_value, mask, mask, self.causal)
        if not isinstance(mask, Tensor):
            raise ValueError("a cache needs the mask of all positions so far")
        key_value = self._remember(key_value, cache, mask.shape[1])
        return self._attend(x, query, key_value, mask[:, -x.shape[1] :], mask, self.causal)

    def _remember(self, key_value: Tensor, cache: Cache, length: int) -> Tensor:
        """A layer that is used several times has an entry for each use."""
        uses = ((self, use) for use in itertools.count())
        entry = next(key for key in uses if key not in cache or cache[key].shape[1] < length)
        cache[entry] = torch.cat([cache[entry], key_value], 1) if entry in cache else key_value
        return cache[entry]


class CrossAttention(Attention):
    """Attention from x to another sentence, the memory. `Attention` explains the options."""

    def __init__(
        self,
        dim: int,
        heads: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        *,
        memory_dim: int | None = None,
        score: Score | None = None,
        space_only: bool = False,
        init_gain: float = 1.0,
        curvature: float = -1.0,
    ) -> None:
        super().__init__(
            dim, heads, dropout, attention_dropout, score, space_only, init_gain, curvature
        )
        self.query = self._projection(dim)
        self.key_value = self._projection(memory_dim or dim, maps=2)

    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        memory_mask: Mask | None = None,
        mask: Mask | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        kept = {} if cache is None else cache
        if self not in kept:
            kept[self] = self._curved(self.key_value(memory), "kv")
        query = self._curved(self.query(x), "q")
        return self._attend(
            x, query, kept[self], mask if cache is None else None, memory_mask, False
        )


def _checked(mask: Mask | None, x: Tensor) -> Mask:
    """The kernels trust it to fit."""
    if mask is None and x.dim() == 3:
        return x.new_ones(x.shape[:2], dtype=torch.bool)
    shape = mask.of_rows.shape if isinstance(mask, Packed) else None if mask is None else mask.shape
    if mask is None or shape != x.shape[:-1] or (isinstance(mask, Tensor) and x.dim() != 3):
        raise ValueError(
            "attention takes (batch, length, d) with a (batch, length) mask, "
            f"not {tuple(x.shape[:-1])} points with {shape}"
        )
    if isinstance(mask, Tensor) and mask.is_floating_point():
        raise ValueError("a mask is true at tokens, and not a number to add to the scores")
    return mask.bool() if isinstance(mask, Tensor) else mask


def _rotation(x: Tensor, mask: Mask | None, head_dim: int) -> Tensor:
    shared = mask.shared if isinstance(mask, Packed) else {}
    if (key := ("rotation", head_dim)) not in shared:
        shared[key] = rotation_at(positions_of(x, mask), head_dim, x.dtype)
    return shared[key]
