"""One layer of each side. There is no layer normalisation: `lift` bounds every point."""

from typing import Any

from torch import Tensor, nn

from hyper_mt.nn import CrossAttention, FeedForward, LorentzEmbedding, SelfAttention
from hyper_mt.nn.attention import Cache
from hyper_mt.ops.layout import Mask
from hyper_mt.transformer.config import BlockConfig, Shape, TransformerConfig


class EncoderLayer(nn.Module):
    """With a shape of its own, and causal, it is a language model's layer too."""

    def __init__(self, config: Any, shape: Shape | None = None, causal: bool = False) -> None:
        super().__init__()
        shape, linear, attention = (
            shape or config.encoder,
            config.linear_options,
            _attention_options(config),
        )
        self.self_attention = SelfAttention(
            shape.dim, shape.heads, causal=causal, rotary=config.rotary_positions, **attention
        )
        self.feed_forward = FeedForward(shape.dim, shape.ffn_dim, config.dropout, **linear)

    def forward(self, x: Tensor, mask: Mask, cache: Cache | None = None) -> Tensor:
        x = self.self_attention(x, mask, cache)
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


def embedding(config: BlockConfig, vocab_size: int, dim: int, length: int) -> LorentzEmbedding:
    options = {
        "max_radius": config.max_radius,
        "curvature": config.curvature,
        **config.linear_options,
    }
    return LorentzEmbedding(vocab_size, dim, length, config.embed_dropout, **options)


def _attention_options(config: BlockConfig) -> dict[str, Any]:
    rates = {"dropout": config.dropout, "attention_dropout": config.attention_dropout}
    return {**rates, "curvature": config.curvature, **config.linear_options}
