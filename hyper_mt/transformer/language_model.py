"""A decoder alone: the encoder's layers, made causal."""

import copy

from torch import Tensor, nn

from hyper_mt.nn import LorentzOutput
from hyper_mt.nn.attention import Cache
from hyper_mt.transformer.config import LanguageModelConfig
from hyper_mt.transformer.layers import EncoderLayer, embedding
from hyper_mt.transformer.model import Tokens, with_mask


class LanguageModel(nn.Module):
    def __init__(self, config: LanguageModelConfig, vocab_size: int, pad: int = 1) -> None:
        super().__init__()
        config.check()
        self.config, self.pad, shape = config, pad, config.decoder
        self.embed = embedding(config, vocab_size, shape.dim, config.max_positions)
        self.layers = nn.ModuleList(
            EncoderLayer(config, shape, causal=True) for _ in range(config.decoder_layers)
        )
        is_shared, points = config.share_decoder_input_output_embed, self.embed.points
        self.output = LorentzOutput(
            vocab_size, shape.dim, points=points if is_shared else copy.deepcopy(points)
        )

    def forward(self, tokens: Tokens, cache: Cache | None = None) -> Tensor:
        """The logits of the token after each of `tokens`; with a cache, after the last."""
        tokens, mask = with_mask(tokens, self.pad)
        x = self.embed(tokens if cache is None else tokens[:, -1:], mask)
        for layer in self.layers:
            x = layer(x, mask, cache)
        return self.output(x)
