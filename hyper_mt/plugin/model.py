"""`--arch hyper_transformer`: the Lorentz Transformer behind fairseq's interfaces."""

from dataclasses import dataclass, is_dataclass
from typing import Any, NoReturn

import torch
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.models import (
    FairseqEncoder,
    FairseqEncoderDecoderModel,
    FairseqIncrementalDecoder,
    register_model,
)
from omegaconf import II
from torch import Tensor

from hyper_mt.errors import UserError
from hyper_mt.support.settings import setting
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import UNSHAREABLE, Decoder, Encoded, Encoder, Transformer

Precision: Any = ChoiceEnum(["fp32", "bf16"])


@dataclass
class HyperTransformerConfig(TransformerConfig, FairseqDataclass):
    precision: Precision = setting(
        "fp32", "of the layers' matrix products in training; weights and geometry are always fp32"
    )
    no_cuda_graphs: bool = setting(False, "on a GPU, run batch by batch and kernel by kernel")
    max_source_positions: int = II("task.max_source_positions")
    max_target_positions: int = II("task.max_target_positions")


class HyperEncoder(FairseqEncoder):
    def __init__(self, stack: Encoder, dictionary: Any) -> None:
        super().__init__(dictionary)
        self.stack = stack

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> Encoded:
        return self.stack(src_tokens)

    def reorder_encoder_out(self, encoder_out: Encoded, new_order: Tensor) -> Encoded:
        return Encoded(*(part.index_select(0, new_order) for part in encoder_out))

    def max_positions(self) -> int:
        return len(self.stack.embed.positions)


class HyperDecoder(FairseqIncrementalDecoder):
    def __init__(self, stack: Decoder, dictionary: Any) -> None:
        super().__init__(dictionary)
        self.stack = stack

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: Encoded,
        incremental_state: dict[Any, Tensor] | None = None,
        features_only: bool = False,
    ) -> tuple[Tensor, None]:
        points = self.stack(prev_output_tokens, encoder_out, incremental_state)
        return (points if features_only else self.stack.output(points)), None

    def reorder_incremental_state(
        self, incremental_state: dict[Any, Tensor], new_order: Tensor
    ) -> None:
        for layer, key_value in incremental_state.items():
            incremental_state[layer] = key_value.index_select(0, new_order)

    def max_positions(self) -> int:
        return len(self.stack.embed.positions)


@register_model("hyper_transformer", dataclass=HyperTransformerConfig)
class HyperTransformer(FairseqEncoderDecoderModel):
    """HyboNet (Chen et al., 2022), whose word tables are points of the hyperboloid."""

    def __init__(self, cfg: Any, encoder: HyperEncoder, decoder: HyperDecoder) -> None:
        super().__init__(encoder, decoder)
        self.precision = str(cfg.precision)
        self.allows_graphs = not cfg.no_cuda_graphs

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "HyperTransformer":
        config = TransformerConfig.from_settings(vars(cfg) if is_dataclass(cfg) else cfg)
        source, target = task.source_dictionary, task.target_dictionary
        if config.share_all_embeddings and source != target:
            raise UserError(UNSHAREABLE)
        model = Transformer(config, len(source), len(target), target.pad())
        return cls(cfg, HyperEncoder(model.encoder, source), HyperDecoder(model.decoder, target))

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None,
        prev_output_tokens: Tensor,
        features_only: bool = False,
    ) -> tuple[Tensor, None]:
        with self.autocast():
            return self.decoder(
                prev_output_tokens, self.encoder(src_tokens), features_only=features_only
            )

    def loss(self, points: Tensor, target: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        with self.autocast():
            return self.decoder.stack.loss(points, target, smoothing)

    def autocast(self) -> torch.autocast:
        """`--precision`. Validation and decoding are always fp32."""
        device = self.decoder.stack.output.bias.device.type
        return torch.autocast(
            device, torch.bfloat16, enabled=self.precision == "bf16" and self.training
        )

    def half(self) -> NoReturn:
        raise UserError(
            "--fp16 and --bf16 would round the points off the manifold: leave them out "
            "(in training, use --precision bf16)"
        )
