"""Label-smoothed cross-entropy of a linear layer, never holding tokens × vocabulary."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hyper_mt.nn.backend import has_gpu_kernels, kernels_for
from hyper_mt.nn.lookup import look_up

# Logits held at once. A CPU's should stay in cache; a GPU wants few, large kernels.
CHUNK_LOGITS_CPU, CHUNK_LOGITS_GPU = 1 << 22, 1 << 26
# The GPU kernel holds whole rows in registers. On wider ones, chunks are faster.
WIDEST_FOR_GPU_KERNEL = 64


def linear_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor, target: Tensor, pad: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed loss and negative log-likelihood of the logits x·Wᵀ + b.

    As in fairseq, the target has probability 1 − ε and the other words share ε. The loss is
    logsumexp(logits) − E[logit], and that expectation is linear in W: only the first term
    needs every logit.

    Args:
        x: (rows, d).
        weight, bias: (vocabulary, d) and (vocabulary,).
        target: (rows,) word ids. Rows whose target is `pad` do not count.
    """
    counted = (target != pad).to(x.dtype)
    # A logit is a small difference of numbers up to a thousand: it needs full precision.
    with torch.autocast(x.device.type, enabled=False):
        normalizer = _LogNormalizer.apply(x, weight, bias, counted, torch.is_grad_enabled())
        x = x * counted[:, None]
        of_targets = (x * look_up(weight, target)).sum() + counted @ look_up(bias, target)
        of_all_words = x.sum(0) @ weight.sum(0) + counted.sum() * bias.sum()
    share = smoothing / (len(weight) - 1)
    expected = (1 - smoothing - share) * of_targets + share * of_all_words
    return normalizer - expected, (normalizer - of_targets).detach()


class _LogNormalizer(torch.autograd.Function):
    """Σ logsumexp(x·Wᵀ + b) over counted rows. Each chunk yields its gradient at once."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, with_gradients: bool
    ) -> Tensor:
        is_too_wide = has_gpu_kernels(x) and x.shape[1] > WIDEST_FOR_GPU_KERNEL
        kernels = None if is_too_wide else kernels_for(x)
        compute = kernels.log_normalizer if kernels else _in_chunks
        total, *gradients = compute(x, weight, bias, counted, with_gradients)
        ctx.save_for_backward(*gradients)
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        return *(d_total * gradient for gradient in ctx.saved_tensors), None, None


def _in_chunks(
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
