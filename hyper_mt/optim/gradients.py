"""What the optimizers do with `.grad`, be it dense or sparse."""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

NOT_FINITE = "the gradient is NaN or infinite; no step was taken"


def gradients_of(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [gradient for p in parameters if (gradient := p.grad) is not None]


def total_norm(gradients: Iterable[Tensor]) -> Tensor:
    return get_total_norm([g.coalesce().values() if g.is_sparse else g for g in gradients])


def dense(gradient: Tensor | None) -> Tensor:
    assert gradient is not None
    return gradient.to_dense() if gradient.is_sparse else gradient


def take_gradients(parameters: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """Each gradient that there is, by its parameter, which is left with none."""
    taken = {p: gradient for p in parameters if (gradient := p.grad) is not None}
    for parameter in taken:
        parameter.grad = None
    return taken


def add_gradients(gradients: dict[Tensor, Tensor]) -> None:
    """To the parameters' own. A parameter that has none gets the tensor itself."""
    if earlier := [p for p in gradients if p.grad is not None]:
        torch._foreach_add_([gradients[p] for p in earlier], gradients_of(earlier))
    for parameter, gradient in gradients.items():
        parameter.grad = gradient


def gather_gradients(parameters: Iterable[Tensor]) -> None:
    """Into one block of memory. Where a pass left them, they cut up what the next would reuse."""
    scattered = {
        p: gradient
        for p in parameters
        if (gradient := p.grad) is not None and not gradient.is_sparse and gradient._base is None
    }
    if scattered:
        block = torch.cat([gradient.flatten() for gradient in scattered.values()])
        for p, part in zip(scattered, block.split([p.numel() for p in scattered]), strict=True):
            p.grad = part.view_as(p).to(p.dtype)


@contextlib.contextmanager
def moving_weights() -> Iterator[None]:
    """In full precision, even inside autocast, whose copies of the weights are stale afterwards."""
    with torch.no_grad(), torch._C._DisableAutocast():
        yield
    torch.clear_autocast_cache()
