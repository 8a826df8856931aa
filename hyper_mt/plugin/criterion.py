"""`--criterion fused_label_smoothed_cross_entropy`: the stock loss, without tokens × vocabulary."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor

from hyper_mt.nn.loss import linear_cross_entropy
from hyper_mt.plugin.model import HyperDecoder
from hyper_mt.support.settings import setting

FUSED_CRITERION = "fused_label_smoothed_cross_entropy"


@dataclass
class FusedCriterionConfig(FairseqDataclass):
    label_smoothing: float = setting(0.0, "the probability that the other words share")
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion(FUSED_CRITERION, dataclass=FusedCriterionConfig)
class FusedCriterion(LabelSmoothedCrossEntropyCriterion):
    """Asks the model for features in place of logits, and logs as the stock criterion does."""

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Any:
        net_input = {**sample["net_input"], "features_only": True}
        return super().forward(model, {**sample, "net_input": net_input})

    def compute_loss(
        self, model: Any, net_output: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, Tensor]:
        features, target = net_output[0], sample["target"]
        if isinstance(model.decoder, HyperDecoder):
            return model.loss(features, target, self.eps)
        weight, counted = model.decoder.output_projection.weight, target != self.padding_idx
        rows = features[counted], weight, weight.new_zeros(len(weight)), target[counted]
        return linear_cross_entropy(*rows, self.padding_idx, self.eps)
