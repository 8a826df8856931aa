"""SAM for several shards in two passes, with a stack of weights: see `ops/stacks.py`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hyper_mt.geometry.manifold import manifold_of
from hyper_mt.ops.moves import carry_back, climb, squared_gradient_norms
from hyper_mt.ops.stacks import stacked
from hyper_mt.optim.ascent import per_length, rewinding
from hyper_mt.optim.gradients import dense

# By parameter, with a first dimension for shards.
Stacks = dict[Tensor, Tensor]


def ascend_in_stacks(
    model: nn.Module, compute_loss: Callable[[], Tensor], shards: int, rho: float
) -> dict[Tensor, Tensor]:
    """The sum of the shards' Δ, each after a normalised ascent. The loss is the sum of theirs."""
    at_rest: Stacks = {p: p.detach().repeat(shards, *[1] * p.dim()) for p in model.parameters()}
    with rewinding(model.parameters()):
        gradients = _gradients(model, compute_loss, at_rest)
    squares = [_squared_norms(p, at_rest[p], gradient) for p, gradient in gradients.items()]
    lengths = per_length(rho, torch.stack(squares).sum(0))
    uphill = at_rest | {p: _moved(p, at_rest[p], g, lengths) for p, g in gradients.items()}
    gradients = _gradients(model, compute_loss, uphill)
    for p in filter(manifold_of, gradients):
        rest, up, gradient = (stacks[p].flatten(0, 1) for stacks in (at_rest, uphill, gradients))
        gradients[p] = carry_back(rest, manifold_of(p), gradient, up).view(shards, *p.shape)
    return {p: gradient.sum(0) for p, gradient in gradients.items()}


def _gradients(model: nn.Module, compute_loss: Callable[[], Tensor], stacks: Stacks) -> Stacks:
    leaves = {p: stack.detach().requires_grad_(p.requires_grad) for p, stack in stacks.items()}
    trained = {p: leaf for p, leaf in leaves.items() if p.requires_grad}
    with stacked(model, leaves):
        found = torch.autograd.grad(compute_loss(), [*trained.values()], allow_unused=True)
    return {p: dense(g) for p, g in zip(trained, found, strict=True) if g is not None}


def _squared_norms(parameter: Tensor, stack: Tensor, gradient: Tensor) -> Tensor:
    """One for each shard."""
    if (manifold := manifold_of(parameter)) is None:
        return torch.linalg.vector_norm(gradient.reshape(len(stack), -1), dim=1).square()
    terms = squared_gradient_norms(stack.flatten(0, 1), manifold, gradient.flatten(0, 1))
    return terms.view(len(stack), -1).sum(1)


def _moved(parameter: Tensor, stack: Tensor, gradient: Tensor, lengths: Tensor) -> Tensor:
    """Only points need their old place afterwards, so the others move in place."""
    lengths = lengths.view(-1, *[1] * parameter.dim())
    if (manifold := manifold_of(parameter)) is None:
        return stack.addcmul_(gradient, lengths)
    step = (gradient * lengths).flatten(0, 1)
    return climb(stack.flatten(0, 1), manifold, step, lengths.new_ones(())).view_as(stack)
