"""`--arch hyper_transformer`: a `Transformer` behind fairseq's interfaces.

This is only an adapter. To change the model, change `hyper_mt.transformer`, or subclass it.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from fairseq.models import (
    FairseqEncoder,
    FairseqEncoderDecoderModel,
    FairseqIncrementalDecoder,
    register_model,
)
from omegaconf import II
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from hyper_mt.errors import UserError
from hyper_mt.nn.watching import cross_attention_of
from hyper_mt.ops.layout import PackedBatch, PackedTokens
from hyper_mt.ops.loss import DeferredLogits, deferring_logits, word_logits
from hyper_mt.plugin.abilities import decodes_stepwise
from hyper_mt.plugin.adapter import AdapterConfig, HyperModel, reorder_cache
from hyper_mt.runs.weights import as_in_network, as_stored
from hyper_mt.support.settings import setting
from hyper_mt.transformer.config import TransformerConfig
from hyper_mt.transformer.model import UNSHAREABLE, Encoded, Tokens, Transformer


@dataclass
class HyperTransformerConfig(TransformerConfig, AdapterConfig):
    no_cuda_graphs: bool = setting(False, "on a GPU, run batch by batch and kernel by kernel")
    max_source_positions: int = II("task.max_source_positions")
    max_target_positions: int = II("task.max_target_positions")


@register_model("hyper_transformer", dataclass=HyperTransformerConfig)
class HyperTransformer(HyperModel, FairseqEncoderDecoderModel):
    """HyboNet (Chen et al., 2022). A subclass may name another `network_class`."""

    network_class: type[Transformer] = Transformer

    def __init__(
        self, network: Transformer, source_dictionary: Any, target_dictionary: Any
    ) -> None:
        super().__init__(_Encoder(self, source_dictionary), _Decoder(self, target_dictionary))
        self.network = network
        self.register_state_dict_post_hook(_rename_for_storing)
        self.register_load_state_dict_pre_hook(_rename_for_loading)

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> Self:
        config = cls.config_of(cfg)
        source, target = task.source_dictionary, task.target_dictionary
        if config.share_all_embeddings and source != target:
            raise UserError(UNSHAREABLE)
        return cls(
            cls.network_class(config, len(source), len(target), target.pad()), source, target
        )

    def forward(
        self, src_tokens: Tokens, src_lengths: Tensor | None, prev_output_tokens: Tokens
    ) -> tuple[Any, None]:
        with self.autocast():
            if (
                self.abilities.packs
                and isinstance(src_tokens, Tensor)
                and isinstance(prev_output_tokens, Tensor)
                and len(src_tokens) > 1
            ):
                return self._without_padding(src_tokens, prev_output_tokens), None
            return self.network(src_tokens, prev_output_tokens), None

    @functools.cached_property
    def decodes_stepwise(self) -> bool:
        return decodes_stepwise(self)

    @property
    def sides(self) -> tuple[Any, ...]:
        return self.encoder, self.decoder

    def make_generation_fast_(self, **options: Any) -> None:
        _ = self.decodes_stepwise  # a trial with dropout would fail
        self.decoder.gives_attention = bool(options.get("need_attn"))
        super().make_generation_fast_(**options)

    def _without_padding(self, source: Tensor, previous: Tensor) -> Any:
        sources, targets = (
            PackedBatch(tokens != self.decoder.dictionary.pad()) for tokens in (source, previous)
        )
        packed = (
            PackedTokens(sources.pack(source), sources),
            PackedTokens(targets.pack(previous), targets),
        )
        # Points are far less to unpack than logits.
        with deferring_logits(self.abilities.defers):
            logits = self.network(*packed)
        if isinstance(logits, DeferredLogits):
            return word_logits(targets.unpack(logits.x), logits.weight, logits.bias)
        return targets.unpack(logits)


class _Source(NamedTuple):
    tokens: Tensor
    encoded: Encoded | None


class _Side(nn.Module):
    """For fairseq's generator, which calls the encoder and the decoder apart."""

    def __init__(self, model: HyperTransformer, dictionary: Any) -> None:
        super().__init__(dictionary)
        vars(self)["model"] = model  # which is its parent, and must not be its child too


class _Encoder(_Side, FairseqEncoder):
    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> _Source:
        model: Any = self.model
        return _Source(
            src_tokens, model.network.encoder(src_tokens) if model.decodes_stepwise else None
        )

    def reorder_encoder_out(self, encoder_out: _Source, new_order: Tensor) -> _Source:
        return tree_map_only(Tensor, lambda part: part.index_select(0, new_order), encoder_out)

    def max_positions(self) -> int:
        model: Any = self.model
        return model.network.config.max_source_positions


class _Decoder(_Side, FairseqIncrementalDecoder):
    gives_attention = False

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: _Source,
        incremental_state: dict[Any, Tensor] | None = None,
    ) -> tuple[Tensor, Any]:
        if not self.gives_attention:
            return self._logits(prev_output_tokens, encoder_out, incremental_state), None
        model: Any = self.model
        with cross_attention_of(model.network) as layers:
            logits = self._logits(prev_output_tokens, encoder_out, incremental_state)
        # As in fairseq's own Transformer: the last layer's, averaged over its heads.
        return logits, {"attn": [layers[-1].mean(1)]}

    def _logits(self, previous: Tensor, source: _Source, cache: dict[Any, Tensor] | None) -> Tensor:
        model: Any = self.model
        if source.encoded is None:
            lengths = (source.tokens != model.encoder.dictionary.pad()).sum(1)
            return model(source.tokens, lengths, previous)[0]
        decoder = model.network.decoder
        return decoder.output(decoder(previous, source.encoded, cache))

    def reorder_incremental_state(self, incremental_state: Any, new_order: Tensor) -> None:
        reorder_cache(incremental_state, new_order)

    def max_positions(self) -> int:
        model: Any = self.model
        return model.network.config.max_target_positions


def _rename_for_storing(
    _: nn.Module, weights: dict[str, Tensor], prefix: str, *unused: Any
) -> None:
    for name in [name for name in weights if name.startswith(f"{prefix}network.")]:
        weights[prefix + as_stored(name.removeprefix(f"{prefix}network."))] = weights.pop(name)


def _rename_for_loading(
    _: nn.Module, weights: dict[str, Tensor], prefix: str, *unused: Any
) -> None:
    for name in [name for name in weights if name.startswith(prefix)]:
        if (own := as_in_network(name.removeprefix(prefix))) is not None:
            weights[f"{prefix}network.{own}"] = weights.pop(name)
