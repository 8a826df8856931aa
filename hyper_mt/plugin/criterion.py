"""`--criterion fused_label_smoothed_cross_entropy`: the stock loss, without tokens × vocabulary."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor, nn

from hyper_mt.ops.loss import DeferredLogits, deferring_logits, linear_cross_entropy, smoothed_loss
from hyper_mt.plugin.adapter import HyperModel
from hyper_mt.support.settings import setting

FUSED_CRITERION = "fused_label_smoothed_cross_entropy"


@dataclass
class FusedCriterionConfig(FairseqDataclass):
    label_smoothing: float = setting(0.0, "the probability that the other words share")
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion(FUSED_CRITERION, dataclass=FusedCriterionConfig)
class FusedCriterion(LabelSmoothedCrossEntropyCriterion):
    """Logs as the stock criterion does."""

    def forward(self, model: Any, sample: dict[str, Any], reduce: bool = True) -> Any:
        if isinstance(own := unwrapped(model), HyperModel):
            with deferring_logits(own.abilities.defers), own.autocast():
                return super().forward(model, sample)
        return super().forward(
            model, {**sample, "net_input": {**sample["net_input"], "features_only": True}}
        )

    def compute_loss(
        self, model: Any, net_output: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, ...]:
        if not isinstance(unwrapped(model), HyperModel):
            weight = model.decoder.output_projection.weight
            net_output = [DeferredLogits(net_output[0], weight, weight.new_zeros(len(weight)))]
        loss, nll = losses(model, net_output, sample, self.padding_idx, self.eps)
        return loss.clone(), nll.detach()  # fairseq zeroes a dummy batch's loss in place


def losses(
    model: Any, net_output: Any, sample: dict[str, Any], pad: int, smoothing: float
) -> Tensor:
    """The summed label-smoothed loss and negative log-likelihood, shape (2,)."""
    logits, target = net_output[0], model.get_targets(sample, net_output)
    if not isinstance(logits, DeferredLogits):
        return smoothed_loss(
            model.get_normalized_probs(net_output, log_probs=True), target, pad, smoothing
        )
    x = logits.x
    if target.dim() > 1:
        rows = (target != pad).flatten().nonzero()[:, 0]
        x, target = (part.flatten(0, 1).index_select(0, rows) for part in (x, target))
    with deferring_logits(False):
        return linear_cross_entropy(x, logits.weight, logits.bias, target, pad, smoothing)


def unwrapped(model: nn.Module) -> nn.Module:
    """Without the wrappers for several workers."""
    while isinstance(inner := getattr(model, "module", None), nn.Module):
        model = inner
    return model
