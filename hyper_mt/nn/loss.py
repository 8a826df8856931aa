"""Label-smoothed cross-entropy of a linear layer, never holding tokens × vocabulary."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hyper_mt.compilation import compilable
from hyper_mt.kernels import autograd as kernels
from hyper_mt.kernels.dispatch import applies_to

# Logits held at once. A CPU's should stay in cache; a GPU wants few, large kernels.
CHUNK_LOGITS_CPU, CHUNK_LOGITS_GPU = 1 << 22, 1 << 26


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
        of_targets = (x * weight.index_select(0, target)).sum() + counted @ bias.index_select(
            0, target
        )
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
        if applies_to(x) and counted.all():
            total, *gradients = kernels.log_normalizer(x, weight, bias, with_gradients)
        else:
            total, *gradients = _in_chunks(x, weight, bias, counted, with_gradients)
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
        normalizers, probabilities = _softmax(
            torch.addmm(bias, x[chunk], weight.T), counted[chunk, None]
        )
        total += normalizers.sum()
        if with_gradients:
            d_x[chunk] = probabilities @ weight
            d_weight.addmm_(probabilities.T, x[chunk])
            d_bias += probabilities.sum(0)
    return total, d_x, d_weight, d_bias


@compilable
def _softmax(logits: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    normalizers = logits.logsumexp(-1, keepdim=True)
    return normalizers * counted, (logits - normalizers).exp() * counted
