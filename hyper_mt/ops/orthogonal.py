"""The nearly orthogonal matrix by which Muon steps."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hyper_mt.ops.constants import NEGLIGIBLE, NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS
from hyper_mt.ops.cuda.capture import capturable
from hyper_mt.ops.dispatch import operation


def of_norm_one(x: Tensor) -> Tensor:
    return x / x.square().sum((1, 2), keepdim=True).clamp_min(NEGLIGIBLE).sqrt()


def _examples() -> Iterator[tuple[Tensor]]:
    yield (torch.randn(3, 12, 70) * torch.tensor([1e-6, 1.0, 30.0])[:, None, None],)


@operation(_examples)
@capturable
def orthogonalize(x: Tensor) -> Tensor:
    """(matrices, rows, columns) with the same singular vectors, and singular values near 1."""
    a, b, c = NEWTON_SCHULZ
    x = of_norm_one(x)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
