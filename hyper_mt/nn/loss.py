"""Label-smoothed cross-entropy of a linear layer, never holding tokens × vocabulary."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.compilation import compilable

# Logits held at once. A CPU's should stay in cache; a GPU wants few, large kernels.
CHUNK_LOGITS = {"cpu": 1 << 21, "cuda": 1 << 26}
# With fewer rows, reading the weights and adding to their gradient outweigh the arithmetic.
MIN_CHUNK_ROWS = 192


def linear_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor, target: Tensor, counted: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The summed loss and negative log-likelihood of the logits x·Wᵀ + b.

    As in fairseq, the target has probability 1 − ε and the other words share ε. The loss is
    logsumexp(logits) − E[logit], and that expectation is linear in W: only the first term
    needs every logit.

    Args:
        x: (rows, d).
        weight, bias: (vocabulary, d) and (vocabulary,).
        target: (rows,) word ids.
        counted: (rows,), False for padding.
    """
    device = x.device.type
    reduced = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    counted = counted.to(x.dtype)
    with torch.autocast(device, enabled=False):
        gradient_dtype = reduced if torch.is_grad_enabled() else None
        normalizer = _LogNormalizer.apply(x, weight, bias, counted, gradient_dtype)
        x = x * counted[:, None]
        of_targets = (x * weight.index_select(0, target)).sum() + counted @ bias.index_select(0, target)
        of_all_words = x.sum(0) @ weight.sum(0) + counted.sum() * bias.sum()
    share = smoothing / (len(weight) - 1)
    expected = (1 - smoothing - share) * of_targets + share * of_all_words
    return normalizer - expected, (normalizer - of_targets).detach()


class _LogNormalizer(torch.autograd.Function):
    """Σ logsumexp(x·Wᵀ + b) over counted rows. Each chunk yields its gradient while it is at hand."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, counted: Tensor, gradient_dtype: torch.dtype | None
    ) -> Tensor:
        dtype = gradient_dtype or x.dtype
        weight = weight.detach()
        reduced_weight = weight.to(dtype)
        # The bias is the weight of an input that is always 1.
        inputs = functional.pad(x, (0, 1), value=1.0)
        normalizers, d_x = torch.empty_like(counted), torch.empty_like(x)
        d_layer = x.new_zeros(inputs.shape[1], len(weight))
        rows = max(CHUNK_LOGITS.get(x.device.type, 0) // len(weight) // 64 * 64, MIN_CHUNK_ROWS)
        for start in range(0, len(x), rows):
            chunk = slice(start, start + rows)
            odds, total, normalizers[chunk] = _exponentiate(_logits(x[chunk], weight, bias), dtype)
            if gradient_dtype is not None:
                # softmax = odds/total, and the division is cheaper on the small factor.
                factor = counted[chunk, None] / total
                d_x[chunk] = (odds @ reduced_weight) * factor
                d_layer += (inputs[chunk] * factor).to(dtype).T @ odds
        ctx.save_for_backward(d_x, d_layer[:-1].T.contiguous(), d_layer[-1])
        return normalizers @ counted

    @staticmethod
    def backward(ctx: Any, d_sum: Tensor) -> tuple[Tensor | None, ...]:
        return *(d_sum * gradient for gradient in ctx.saved_tensors), None, None


def _logits(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Always in full precision: a logit is a small difference of numbers up to a thousand."""
    if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # oneDNN is twice as fast as the default library on AMD processors.
        logits: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return logits
    return functional.linear(x, weight, bias)


@compilable
def _exponentiate(logits: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """exp(logits − their maximum), its sum over words, and logsumexp(logits)."""
    peak = logits.amax(-1, keepdim=True)
    # The floor keeps out subnormal numbers, on which processors slow down a hundredfold.
    odds = (logits - peak).clamp_min(-40).exp()
    total = odds.sum(-1, keepdim=True)
    return odds.to(dtype), total, (peak + total.log())[:, 0]
