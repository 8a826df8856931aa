"""Attention by Lorentz distance, with centroids in place of weighted means."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from hyper_mt.geometry.lorentz import centroid, flip_time, project
from hyper_mt.ops.dispatch import operation
from hyper_mt.ops.layout import Mask, Packed, PackedBatch

# (batch, heads, queries, head_dim), (batch, heads, keys, head_dim), a scalar
# → (batch, heads, queries, keys)
Score = Callable[[Tensor, Tensor, Tensor], Tensor]


def lorentz_score(query: Tensor, key: Tensor, scale: Tensor) -> Tensor:
    """scale·⟨q,k⟩, which falls as the squared Lorentz distance −2 − 2⟨q,k⟩ grows."""
    return scale * flip_time(query) @ key.mT


def _examples() -> Iterator[tuple[Any, ...]]:
    def points(mask: Tensor, size: float, *shape: int) -> Tensor:
        # On the manifold itself, rounding decides a lone value's gradient across it.
        return (1.1 * project(size * torch.randn(*mask.shape, *shape))).requires_grad_()

    def mask(*lengths: int) -> Tensor:
        return torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]

    # A window shows on a long sentence, and a bound on large scores.
    for queries, keys, size, scale, causal in (
        (mask(3, 9), mask(300, 1), 0.5, 0.5, False),
        (mask(70, 2), mask(70, 2), 0.5, 0.5, True),
        (mask(6, 5), mask(6, 5), 2.0, 1.0, False),
    ):
        query, key_value = points(queries, size, 2, 16), points(keys, size, 2, 2, 16)
        yield query, key_value, torch.tensor(scale, requires_grad=True), queries, keys, causal


@operation(_examples)
def attend(
    query: Tensor,
    key_value: Tensor,
    scale: Tensor,
    mask: Mask,
    key_mask: Mask,
    causal: bool,
    score: Score | None = None,
) -> Tensor:
    """For each head, the centroid of the values under the softmax of the scores.

    Args:
        query: (batch, queries, heads, head_dim), and so is the result, with zeros for padding.
        key_value: (batch, keys, 2, heads, head_dim).
        causal: a query sees no later key. With fewer queries than keys, they are the last.
    """
    if isinstance(mask, Packed) and isinstance(key_mask, Packed):
        (query, padded), (key_value, key_padded) = mask.pad(query), key_mask.pad(key_value)
        return mask.unpad(
            attend.definition(query, key_value, scale, padded, key_padded, causal, score)
        )
    assert isinstance(mask, Tensor) and isinstance(key_mask, Tensor)
    weights = attention_weights(query, key_value, scale, mask, key_mask, causal, score)
    with torch.autocast(query.device.type, enabled=False):
        mean = weights @ key_value[:, :, 1].transpose(1, 2)
    return centroid(mean.transpose(1, 2))


def attention_weights(
    query: Tensor,
    key_value: Tensor,
    scale: Tensor,
    mask: Tensor,
    key_mask: Tensor,
    causal: bool,
    score: Score | None = None,
) -> Tensor:
    """`attend`'s softmax: (batch, heads, queries, keys), with zeros for padding."""
    visible = mask[:, None, :, None] & key_mask[:, None, None, :]
    if causal:
        visible = visible.tril(key_mask.shape[1] - mask.shape[1])
    key = key_value[:, :, 0].transpose(1, 2)
    # ⟨q,k⟩ is a small difference of large numbers, which reduced precision would lose.
    with torch.autocast(query.device.type, enabled=False):
        scores = (score or lorentz_score)(query.transpose(1, 2), key, scale)
    return scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1) * visible


def on_packed_rows(kernel: Callable[..., Tensor]) -> Callable[..., Any]:
    """`attend`, out of a kernel that takes no padding."""

    def call(
        query: Tensor, key_value: Tensor, scale: Tensor, mask: Mask, key_mask: Mask, causal: bool
    ) -> Any:
        if isinstance(mask, Packed) or isinstance(key_mask, Packed):
            return kernel(query, key_value, scale, mask, key_mask, causal)
        # In a step of decoding, packing the keys would take longer than attending to them.
        if mask.shape[1] == 1 or (causal and not torch.equal(mask, key_mask)) or not mask.any():
            return NotImplemented
        queries = PackedBatch(mask)
        keys = queries if key_mask is mask else PackedBatch(key_mask)
        return queries.unpack(
            kernel(queries.pack(query), keys.pack(key_value), scale, queries, keys, causal)
        )

    return call
