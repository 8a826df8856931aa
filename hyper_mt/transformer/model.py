"""Encoder, decoder and the two together. Batches come first, padded on either side.

Training may hand them `PackedTokens` in place of a batch. Then x is (rows, d) throughout.
"""

import copy
from typing import NamedTuple

from torch import Tensor, nn

from hyper_mt.errors import UserError
from hyper_mt.nn import LorentzOutput
from hyper_mt.nn.attention import Cache
from hyper_mt.ops.layout import Mask, PackedTokens
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.layers import DecoderLayer, EncoderLayer, embedding

UNSHAREABLE = (
    "--share-all-embeddings needs one vocabulary for both languages: "
    "prepare the data with `hyper-mt prepare`, or with --joined-dictionary"
)

Tokens = Tensor | PackedTokens


class Encoded(NamedTuple):
    points: Tensor  # (batch, length, d)
    mask: Mask


class Encoder(nn.Module):
    def __init__(self, config: TransformerConfig, vocab_size: int, pad: int = 1) -> None:
        super().__init__()
        self.pad = pad
        self.embed = embedding(config, vocab_size, config.encoder.dim, config.max_source_positions)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))

    def forward(self, tokens: Tokens) -> Encoded:
        tokens, mask = with_mask(tokens, self.pad)
        x = self.embed(tokens, mask)
        for layer in self.layers:
            x = layer(x, mask)
        return Encoded(x, mask)


class Decoder(nn.Module):
    def __init__(self, config: TransformerConfig, vocab_size: int, pad: int = 1) -> None:
        super().__init__()
        self.pad, dim = pad, config.decoder.dim
        self.embed = embedding(config, vocab_size, dim, config.max_target_positions)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.output = LorentzOutput(vocab_size, dim, points=copy.deepcopy(self.embed.points))

    def forward(self, tokens: Tokens, source: Encoded, cache: Cache | None = None) -> Tensor:
        """The points, (batch, length, d), from which `output` predicts each next token.

        With a cache, which starts as an empty dict, call once per position with the whole
        prefix. Only the last position is computed and returned.
        """
        tokens, mask = with_mask(tokens, self.pad)
        x = self.embed(tokens if cache is None else tokens[:, -1:], mask)
        for layer in self.layers:
            x = layer(x, mask, source.points, source.mask, cache)
        return x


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
        self.config = config
        self.encoder = Encoder(config, source_vocab_size, pad)
        self.decoder = Decoder(config, target_vocab_size, pad)
        if config.share_all_embeddings:
            if source_vocab_size != target_vocab_size:
                raise UserError(UNSHAREABLE)
            self.decoder.embed.points = self.decoder.output.points = self.encoder.embed.points

    def forward(self, source: Tokens, previous: Tokens) -> Tensor:
        """The logits, (batch, length, vocabulary), of the token after each of `previous`."""
        return self.decoder.output(self.decoder(previous, self.encoder(source)))


def with_mask(tokens: Tokens, pad: int) -> tuple[Tensor, Mask]:
    return (
        (tokens.tokens, tokens.mask)
        if isinstance(tokens, PackedTokens)
        else (tokens, tokens != pad)
    )
