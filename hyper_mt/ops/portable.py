"""The one kernel that is plain PyTorch, for any device and precision: the loss, in chunks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hyper_mt.ops.gradients import Differentiable
from hyper_mt.ops.lookup import sum_by_index

# (x, weight, bias, counted, with_gradients) → Σ logsumexp(x·Wᵀ + b) over the counted rows, and
# its gradients with respect to the first three.
LogNormalizer = Callable[[Tensor, Tensor, Tensor, Tensor, bool], tuple[Tensor, ...]]

# Logits held at once. A CPU's should stay in cache; a GPU wants few, large kernels.
CHUNK_LOGITS_CPU, CHUNK_LOGITS_GPU = 1 << 22, 1 << 26


def loss_kernel(log_normalizer: LogNormalizer) -> Differentiable:
    """The loss is logsumexp(logits) − E[logit], and only the first term needs every logit."""

    def forward(
        notes: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        target: Tensor,
        pad: int,
        smoothing: float,
    ) -> Tensor:
        counted, share = (target != pad).to(x.dtype), smoothing / (len(weight) - 1)
        with torch.autocast(x.device.type, enabled=False):
            normalizer, *gradients = log_normalizer(x, weight, bias, counted, notes.wants_gradients)
            x, own, total = x * counted[:, None], weight.index_select(0, target), weight.sum(0)
            of_targets = (x * own).sum() + counted @ bias.index_select(0, target)
            of_all_words = x.sum(0) @ total + counted.sum() * bias.sum()
        notes.kept = gradients, x, own, total, counted, share
        expected = (1 - smoothing - share) * of_targets + share * of_all_words
        return normalizer - torch.stack([expected, of_targets])

    def backward(notes: Any, d_out: Tensor, _: Tensor, *args: Any) -> list[Tensor]:
        (gradients, x, own, total, counted, share), (target, _, smoothing) = notes.kept, args[3:]
        d_targets, d_all_words = (1 - smoothing - share) * d_out[0] + d_out[1], share * d_out[0]
        rows = torch.cat([x, counted[:, None]], 1)  # the bias is the weight of a constant 1
        d_table = d_targets * sum_by_index(rows, target, len(args[1])) + d_all_words * rows.sum(0)
        d_x = counted[:, None] * (d_targets * own + d_all_words * total)
        linear_parts = d_x, d_table[:, :-1], d_table[:, -1]
        return [d_out.sum() * g - part for g, part in zip(gradients, linear_parts, strict=True)]

    return Differentiable(3, forward, backward)


def log_normalizer_in_chunks(
    x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, with_gradients: bool
) -> tuple[Tensor, ...]:
    total, d_x = x.new_zeros(()), torch.empty_like(x)
    d_weight, d_bias = torch.zeros_like(weight), torch.zeros_like(bias)
    rows = max((CHUNK_LOGITS_CPU if x.is_cpu else CHUNK_LOGITS_GPU) // len(weight), 1)
    for start in range(0, len(x), rows):
        chunk = slice(start, start + rows)
        logits = torch.addmm(bias, x[chunk], weight.T)
        probabilities = logits.softmax(-1)
        # logsumexp = logit − log(probability), for any word. The likeliest cannot underflow.
        total += (logits.amax(-1) - probabilities.amax(-1).log()) @ counted[chunk]
        if with_gradients:
            d_x[chunk] = probabilities @ weight * counted[chunk, None]
            d_weight.addmm_(probabilities.T, x[chunk] * counted[chunk, None])
            d_bias += counted[chunk] @ probabilities
    return total, d_x, d_weight, d_bias


linear_cross_entropy = loss_kernel(log_normalizer_in_chunks)
