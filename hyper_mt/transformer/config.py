"""The model's settings, under fairseq's usual names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Optional, Self

from hyper_mt.errors import UserError
from hyper_mt.support.settings import setting

# Beyond this, x₀² passes 1e6 and float32 no longer tells a point from the light cone.
LARGEST_RADIUS = 8.0


@dataclass
class BlockConfig:
    """What does not depend on how the blocks are put together."""

    dropout: float = setting(0.0, "dropout before the merge and feed-forward maps")
    attention_dropout: float = setting(0.1, "dropout before the query, key and value maps")
    embed_dropout: float = setting(0.1, "dropout before the embedding map")
    max_radius: float = setting(5.0, "largest distance of a word's point from the origin")
    space_only: bool = setting(False, "linear maps and residuals ignore the time coordinate")
    curvature: float = setting(-1.0, "0 or less; 0 is flat. Any but -1 needs --space-only")
    rotary_positions: bool = setting(False, "turn self-attention's queries and keys by position")
    init_gain: float = setting(1.0, "multiplies the initial weights of the linear maps")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Pick the model's own settings out of a mapping that may hold others."""
        return cls(
            **{field.name: settings[field.name] for field in fields(cls) if field.name in settings}
        )

    @property
    def linear_options(self) -> dict[str, Any]:
        """What every layer with a linear map takes."""
        return {"space_only": self.space_only, "init_gain": self.init_gain}

    def check(self) -> None:
        """Refuse settings from which no model can be built."""
        if not all(0 <= p < 1 for p in (self.dropout, self.attention_dropout, self.embed_dropout)):
            raise UserError("a dropout rate must be at least 0 and less than 1")
        if not 0 < self.init_gain < math.inf:
            raise UserError(f"--init-gain must be above 0, not {self.init_gain}")
        if not 0 < self.max_radius <= LARGEST_RADIUS:
            raise UserError(
                f"--max-radius must be above 0 and at most {LARGEST_RADIUS:g}, "
                "beyond which float32 loses the manifold"
            )
        check_curvature(self.curvature, math.sinh(self.max_radius), "--max-radius")
        if self.curvature != -1 and not self.space_only:
            raise UserError("a --curvature other than -1 needs --space-only")

    def _check_side(self, side: str, shape: "Shape", layers: int) -> None:
        if shape.heads < 1 or shape.dim % shape.heads or shape.dim < 2 * shape.heads:
            raise UserError(
                f"--{side}-embed-dim {shape.dim} is not divisible into {shape.heads} heads of "
                f"2 or more coordinates: change it or --{side}-attention-heads"
            )
        head_dim = shape.dim // shape.heads
        if self.rotary_positions and (head_dim % 2 or head_dim < 4):
            raise UserError(
                f"--rotary-positions needs heads of 4, 6, 8... coordinates, not {head_dim}: "
                f"change --{side}-embed-dim or --{side}-attention-heads"
            )
        if layers < 1 or shape.ffn_dim < 2:
            raise UserError(f"--{side}-layers must be 1 or more, --{side}-ffn-embed-dim 2 or more")


@dataclass
class TransformerConfig(BlockConfig):
    """The defaults are the IWSLT'14 column of Table 5 in Yun and Yang (2023)."""

    encoder_embed_dim: int = setting(64, "dimension d of the points, counting time")
    encoder_ffn_embed_dim: int = setting(256, "dimension inside the feed-forward blocks")
    encoder_attention_heads: int = setting(4, "attention heads")
    encoder_layers: int = setting(6, "encoder layers")
    # fairseq's flag parser does not understand `int | None`.
    decoder_embed_dim: Optional[int] = setting(None, "default: the encoder's")  # noqa: UP045
    decoder_ffn_embed_dim: Optional[int] = setting(None, "default: the encoder's")  # noqa: UP045
    decoder_attention_heads: Optional[int] = setting(None, "default: the encoder's")  # noqa: UP045
    decoder_layers: int = setting(6, "decoder layers")
    share_all_embeddings: bool = setting(False, "one table of points for source, target and output")
    max_source_positions: int = 1024
    max_target_positions: int = 1024

    @property
    def encoder(self) -> "Shape":
        return Shape(
            self.encoder_embed_dim, self.encoder_ffn_embed_dim, self.encoder_attention_heads
        )

    @property
    def decoder(self) -> "Shape":
        return Shape(
            self.decoder_embed_dim or self.encoder_embed_dim,
            self.decoder_ffn_embed_dim or self.encoder_ffn_embed_dim,
            self.decoder_attention_heads or self.encoder_attention_heads,
        )

    def check(self) -> None:
        self._check_side("encoder", self.encoder, self.encoder_layers)
        self._check_side("decoder", self.decoder, self.decoder_layers)
        if self.share_all_embeddings and self.encoder.dim != self.decoder.dim:
            raise UserError("--share-all-embeddings needs equal encoder and decoder embed-dims")
        super().check()


@dataclass
class LanguageModelConfig(BlockConfig):
    decoder_embed_dim: int = setting(64, "dimension d of the points, counting time")
    decoder_ffn_embed_dim: int = setting(256, "dimension inside the feed-forward blocks")
    decoder_attention_heads: int = setting(4, "attention heads")
    decoder_layers: int = setting(6, "layers")
    share_decoder_input_output_embed: bool = setting(False, "one table of points for both")
    tokens_per_sample: int = 1024

    @property
    def decoder(self) -> "Shape":
        return Shape(
            self.decoder_embed_dim, self.decoder_ffn_embed_dim, self.decoder_attention_heads
        )

    @property
    def max_positions(self) -> int:
        """fairseq's `--add-bos-token` makes a sample one token longer."""
        return self.tokens_per_sample + 1

    def check(self) -> None:
        self._check_side("decoder", self.decoder, self.decoder_layers)
        super().check()


def check_curvature(curvature: float, max_norm: float, flag: str) -> None:
    """For points whose space part is at most `max_norm` long, which `flag` sets."""
    if not curvature <= 0:
        raise UserError(f"--curvature must be 0 or less, not {curvature}")
    if math.sqrt(-curvature) * max_norm > math.sinh(LARGEST_RADIUS):
        raise UserError(
            f"float32 loses the manifold at --curvature {curvature:g}: raise it, or lower {flag}"
        )


@dataclass(frozen=True)
class Shape:
    """The sizes of one side's layers."""

    dim: int
    ffn_dim: int
    heads: int
