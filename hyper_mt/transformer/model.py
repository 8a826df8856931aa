"""Encoder, decoder and the two together. Batches come first, padded on either side."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from hyper_mt.errors import UserError
from hyper_mt.geometry.manifold import Lorentz
from hyper_mt.nn.attention import Cache
from hyper_mt.nn.embedding import LorentzEmbedding
from hyper_mt.nn.layout import Layout, PackedBatch, Padded, choose_layout
from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.nn.output import LorentzOutput
from hyper_mt.nn.rotary import turns_at
from hyper_mt.transformer.config import Shape, TransformerConfig
from hyper_mt.transformer.layers import DecoderLayer, EncoderLayer

UNSHAREABLE = (
    "--share-all-embeddings needs one vocabulary for both languages: "
    "prepare the data with `hyper-mt prepare`, or with --joined-dictionary"
)


class Encoded(NamedTuple):
    points: Tensor  # (batch, length, d)
    is_token: Tensor  # (batch, length)


class _Stack(nn.Module):
    """What both sides share: an embedding, positions, and the choice of a layout."""

    layers: nn.ModuleList

    def __init__(
        self, config: TransformerConfig, vocab_size: int, shape: Shape, length: int, pad: int
    ) -> None:
        super().__init__()
        self.pad, self.shape, self.is_rotary = pad, shape, config.rotary_positions
        manifold = Lorentz(config.max_radius)
        self.embed = LorentzEmbedding(vocab_size, shape.dim, length, config.embed_dropout, manifold)

    def layout(self, is_token: Tensor) -> Padded | PackedBatch:
        return choose_layout(is_token, self.embed.positions)

    def run_layers(
        self, tokens: Tensor, positions: Tensor, layout: Layout, *context: Any
    ) -> Tensor:
        """Tokens in that layout → their points. `context` is what else this side's layers take."""
        x, turns = self.embed(tokens, positions), self.turns(positions)
        for layer in self.layers:
            x = layer(x, layout, turns, *context)
        return x

    def turns(self, positions: Tensor) -> Tensor | None:
        head_dim, dtype = self.shape.dim // self.shape.heads, self.embed.positions.dtype
        return turns_at(positions, head_dim, dtype) if self.is_rotary else None


class Encoder(_Stack):
    def __init__(self, config: TransformerConfig, vocab_size: int, pad: int) -> None:
        super().__init__(config, vocab_size, config.encoder, config.max_source_positions, pad)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))

    def forward(self, tokens: Tensor) -> Encoded:
        is_token = tokens != self.pad
        layout = self.layout(is_token)
        x = self.run_layers(layout.arrange(tokens), layout.positions(), layout)
        return Encoded(layout.restore(x), is_token)


class Decoder(_Stack):
    def __init__(self, config: TransformerConfig, vocab_size: int, pad: int) -> None:
        super().__init__(config, vocab_size, config.decoder, config.max_target_positions, pad)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.output = LorentzOutput(self.embed.points)

    def forward(self, tokens: Tensor, source: Encoded, cache: Cache | None = None) -> Tensor:
        """The points, (batch, length, d), from which `output` predicts each next token.

        With a cache, which starts as an empty dict, call once per position with the whole
        prefix. Only the last position is computed and returned.
        """
        lay_out = self.layout if cache is None else Padded
        layout, memory_layout = lay_out(tokens != self.pad), lay_out(source.is_token)
        tokens, positions = layout.arrange(tokens), layout.positions()
        if cache is not None:
            tokens, positions = tokens[:, -1:], positions[:, -1:]
        memory = memory_layout.arrange(source.points), memory_layout
        return layout.restore(self.run_layers(tokens, positions, layout, *memory, cache))

    def loss(self, points: Tensor, target: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        """The summed label-smoothed loss and negative log-likelihood of `forward`'s points."""
        layout = self.layout(target != self.pad)
        x, target = layout.arrange(points).flatten(0, -2), layout.arrange(target).flatten()
        return self.output.loss(x, target, self.pad, smoothing)


class Transformer(nn.Module):
    def __init__(
        self,
        config: TransformerConfig,
        source_vocab_size: int,
        target_vocab_size: int,
        pad: int = 1,
    ) -> None:
        super().__init__()
        config.check()
        self.encoder = Encoder(config, source_vocab_size, pad)
        self.decoder = Decoder(config, target_vocab_size, pad)
        for module in self.modules():
            if isinstance(module, LorentzLinear):
                module.space_only = config.space_only
                module.weight.detach().mul_(config.init_gain)
        if config.share_all_embeddings:
            if source_vocab_size != target_vocab_size:
                raise UserError(UNSHAREABLE)
            self.decoder.embed.points = self.decoder.output.points = self.encoder.embed.points

    def forward(self, source: Tensor, previous: Tensor) -> Tensor:
        """The logits, (batch, length, vocabulary), of the token after each of `previous`."""
        return self.decoder.output(self.decoder(previous, self.encoder(source)))
