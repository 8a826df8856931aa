"""One layer of each side. There is no layer normalisation: `lift` bounds every point."""

from typing import Any

from torch import Tensor, nn

from hyper_mt.nn import CrossAttention, FeedForward, SelfAttention
from hyper_mt.nn.attention import Cache
from hyper_mt.ops.layout import Mask
from hyper_mt.transformer.config import TransformerConfig


class EncoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        shape, linear = config.encoder, config.linear_options
        self.self_attention = SelfAttention(
            shape.dim, shape.heads, rotary=config.rotary_positions, **_attention_options(config)
        )
        self.feed_forward = FeedForward(shape.dim, shape.ffn_dim, config.dropout, **linear)

    def forward(self, x: Tensor, mask: Mask) -> Tensor:
        x = self.self_attention(x, mask)
        return self.feed_forward(x)


class DecoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        shape, linear, attention = config.decoder, config.linear_options, _attention_options(config)
        self.self_attention = SelfAttention(
            shape.dim, shape.heads, causal=True, rotary=config.rotary_positions, **attention
        )
        self.cross_attention = CrossAttention(
            shape.dim, shape.heads, memory_dim=config.encoder.dim, **attention
        )
        self.feed_forward = FeedForward(shape.dim, shape.ffn_dim, config.dropout, **linear)

    def forward(
        self, x: Tensor, mask: Mask, memory: Tensor, memory_mask: Mask, cache: Cache | None
    ) -> Tensor:
        x = self.self_attention(x, mask, cache)
        x = self.cross_attention(x, memory, memory_mask, mask, cache)
        return self.feed_forward(x)


def _attention_options(config: TransformerConfig) -> dict[str, Any]:
    rates = {"dropout": config.dropout, "attention_dropout": config.attention_dropout}
    return {**rates, **config.linear_options}
