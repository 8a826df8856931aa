"""One layer of each side. There is no layer normalisation: `lift` bounds every point."""

from torch import Tensor, nn

from hyper_mt.nn.attention import Cache, CrossAttention, SelfAttention
from hyper_mt.nn.layout import Layout
from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.transformer.config import Shape, TransformerConfig


class FeedForward(nn.Module):
    """lift(A_down(relu(lift(A_up(x)))) + x)."""

    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__()
        self.up = LorentzLinear(shape.dim, shape.ffn_dim, dropout)
        self.down = LorentzLinear(shape.ffn_dim, shape.dim, dropout, rectify=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.up(x), x)


class EncoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        shape, rates = config.encoder, (config.dropout, config.attention_dropout)
        self.self_attention = SelfAttention(shape.dim, shape.heads, *rates, causal=False)
        self.feed_forward = FeedForward(shape, config.dropout)

    def forward(self, x: Tensor, layout: Layout, turns: Tensor | None) -> Tensor:
        x = self.self_attention(x, layout, turns)
        return self.feed_forward(x)


class DecoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        shape, rates = config.decoder, (config.dropout, config.attention_dropout)
        self.self_attention = SelfAttention(shape.dim, shape.heads, *rates, causal=True)
        self.cross_attention = CrossAttention(shape.dim, config.encoder.dim, shape.heads, *rates)
        self.feed_forward = FeedForward(shape, config.dropout)

    def forward(
        self,
        x: Tensor,
        layout: Layout,
        turns: Tensor | None,
        memory: Tensor,
        memory_layout: Layout,
        cache: Cache | None,
    ) -> Tensor:
        x = self.self_attention(x, layout, turns, cache)
        x = self.cross_attention(x, layout, memory, memory_layout, cache)
        return self.feed_forward(x)
