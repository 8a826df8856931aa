"""The one kernel that is plain PyTorch, for any device and precision: the loss, in chunks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hyper_mt.ops.gradients import Differentiable
from hyper_mt.ops.lookup import add_by_index, look_up

# (x, weight, bias, counted, with_gradients) → Σ logsumexp(x·Wᵀ + b) over the counted rows, and
# its gradients with respect to the first three. All four have a first dimension for a stack.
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
        # Each of these has a first dimension for the entries of a stack.
        weight, bias = weight.view(-1, *weight.shape[-2:]), bias.view(-1, bias.shape[-1])
        x, target = x.reshape(len(weight), -1, x.shape[-1]), target.view(len(weight), -1)
        counted, share = (target != pad).to(x.dtype), smoothing / (bias.shape[1] - 1)
        normalizer, *gradients = log_normalizer(x, weight, bias, counted, notes.wants_gradients)
        words = target + bias.shape[1] * torch.arange(len(bias), device=x.device)[:, None]
        x, total = x * counted[..., None], weight.sum(1, keepdim=True)
        own, own_bias = (look_up(table.flatten(0, 1), words) for table in (weight, bias))
        of_targets = (x * own).sum() + (counted * own_bias).sum()
        of_all_words = (x.sum(1, keepdim=True) * total).sum() + (counted.sum(1) * bias.sum(1)).sum()
        notes.kept = gradients, x, words, own, total, counted[..., None], share
        expected = (1 - smoothing - share) * of_targets + share * of_all_words
        return normalizer - torch.stack([expected, of_targets])

    def backward(notes: Any, d_out: Tensor, _: Tensor, *args: Any) -> list[Tensor]:
        (gradients, x, words, own, total, counted, share), smoothing = notes.kept, args[-1]
        d_targets, d_all_words = (1 - smoothing - share) * d_out[0] + d_out[1], share * d_out[0]
        d_x, d_weight, d_bias = (d_out.sum() * gradient for gradient in gradients)
        d_x = d_x.view_as(x) - counted * (d_targets * own + d_all_words * total)
        # The bias is the weight of a constant 1.
        for d_table, rows in (d_weight, x), (d_bias, counted):
            d_table = d_table.view(len(rows), -1, rows.shape[-1])
            d_table -= d_all_words * rows.sum(1, keepdim=True)
            add_by_index(d_table.flatten(0, 1), words, -d_targets * rows)
        return [d.view_as(x) for d, x in zip((d_x, d_weight, d_bias), args, strict=False)]

    return Differentiable(3, forward, backward)


def unstacked(log_normalizer: LogNormalizer) -> LogNormalizer:
    """Out of one that takes no stack, and must not be rounded by autocast."""

    def call(x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, with_gradients: bool) -> Any:
        x, weight, bias, counted = (part.squeeze(0) for part in (x, weight, bias, counted))
        with torch.autocast(x.device.type, enabled=False):
            return log_normalizer(x, weight, bias, counted, with_gradients)

    return call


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


linear_cross_entropy = loss_kernel(unstacked(log_normalizer_in_chunks))
