"""`--arch hyper_lm`: a `LanguageModel` behind fairseq's interfaces."""

from dataclasses import dataclass
from typing import Any, Self

from fairseq.models import FairseqIncrementalDecoder, FairseqLanguageModel, register_model
from omegaconf import II
from torch import Tensor

from hyper_mt.errors import UserError
from hyper_mt.plugin.adapter import AdapterConfig, HyperModel, reorder_cache
from hyper_mt.transformer.config import LanguageModelConfig
from hyper_mt.transformer.language_model import LanguageModel


@dataclass
class HyperLanguageModelConfig(LanguageModelConfig, AdapterConfig):
    tokens_per_sample: int = II("oc.select:task.tokens_per_sample,1024")


@register_model("hyper_lm", dataclass=HyperLanguageModelConfig)
class HyperLanguageModel(HyperModel, FairseqLanguageModel):
    """For `--task language_modeling`. A subclass may name another `network_class`."""

    network_class: type[LanguageModel] = LanguageModel

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> Self:
        if not hasattr(task, "output_dictionary"):
            raise UserError("--arch hyper_lm has no encoder: add --task language_modeling")
        if len(task.output_dictionary) != len(task.dictionary):
            raise UserError(
                "--arch hyper_lm has one vocabulary: leave out --output-dictionary-size"
            )
        words = task.dictionary
        return cls(_Decoder(cls.network_class(cls.config_of(cfg), len(words), words.pad()), words))

    @property
    def network(self) -> LanguageModel:
        return self.decoder.network

    @property
    def sides(self) -> tuple[Any, ...]:
        return (self.decoder,)

    def forward(self, src_tokens: Tensor, **_: Any) -> tuple[Tensor, None]:
        with self.autocast():
            return self.decoder(src_tokens)


class _Decoder(FairseqIncrementalDecoder):
    def __init__(self, network: LanguageModel, dictionary: Any) -> None:
        super().__init__(dictionary)
        self.network = network

    def forward(
        self, tokens: Tensor, encoder_out: None = None, incremental_state: Any = None
    ) -> tuple[Tensor, None]:
        return self.network(tokens, incremental_state), None

    def reorder_incremental_state(self, incremental_state: Any, new_order: Tensor) -> None:
        reorder_cache(incremental_state, new_order)

    def max_positions(self) -> int:
        return self.network.config.max_positions
