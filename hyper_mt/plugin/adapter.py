"""What the adapters of all our networks to fairseq's models share."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import BaseFairseqModel
from omegaconf import DictConfig
from torch import Tensor, nn

from hyper_mt.errors import UserError
from hyper_mt.nn import LorentzLinear
from hyper_mt.plugin.abilities import Abilities
from hyper_mt.support.settings import setting

Precision: Any = ChoiceEnum(["fp32", "bf16"])


@dataclass
class AdapterConfig(FairseqDataclass):
    precision: Precision = setting(
        "fp32", "of the layers' matrix products in training; weights and geometry are always fp32"
    )


class HyperModel(BaseFairseqModel):
    """Has a `network`, and `sides`: its encoder if it has one, and its decoder."""

    # Until the trainer has examined it, the network is taken to have none.
    abilities = Abilities()

    @classmethod
    def config_class(cls) -> Any:
        """The nearest that was registered: a subclass need not repeat its parent's."""
        return next(filter(None, (vars(base).get("__dataclass") for base in cls.__mro__)))

    @classmethod
    def add_args(cls, parser: Any) -> None:
        gen_parser_from_dataclass(parser, cls.config_class()(), delete_default=True)

    @classmethod
    def config_of(cls, cfg: Any) -> Any:
        return cls.config_class().from_settings(cfg if isinstance(cfg, DictConfig) else vars(cfg))

    def autocast(self) -> torch.autocast:
        """`--precision`. Validation and decoding are always fp32."""
        is_reduced = self.training and str(getattr(self.network.config, "precision", "")) == "bf16"
        return torch.autocast(
            next(self.parameters()).device.type, torch.bfloat16, enabled=is_reduced
        )

    def half(self) -> NoReturn:
        raise UserError(
            "--fp16 and --bf16 would round the points off the manifold: leave them out "
            "(in training, use --precision bf16)"
        )

    def make_generation_fast_(self, **options: Any) -> None:
        """After this, fairseq ignores `eval()`, so layers that are set to train keep dropout."""
        super().make_generation_fast_(**options)
        if not options.get("retain_dropout"):
            return
        layers = {
            name: layer
            for name, layer in self.network.named_modules()
            if isinstance(layer, LorentzLinear | nn.Dropout)
        }
        for prefix in options.get("retain_dropout_modules") or [""]:
            chosen = [layer for name, layer in layers.items() if name.startswith(prefix)]
            if not chosen:
                raise UserError(
                    f"--retain-dropout-modules: no layer's name starts with {prefix}; "
                    f"one is {next(reversed(layers))}"
                )
            for layer in chosen:
                layer.train()


def reorder_cache(cache: dict[Any, Tensor], new_order: Tensor) -> None:
    for entry, kept in cache.items():
        cache[entry] = kept.index_select(0, new_order)
