"""Which shortcuts give an edited model's own results. Each is tried against its plain `forward`."""

import contextlib
import logging
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hyper_mt.ops.dispatch import use_kernels
from hyper_mt.ops.layout import PackedBatch, PackedTokens
from hyper_mt.ops.loss import DeferredLogits, deferring_logits
from hyper_mt.runs.provenance import sample_tokens

logger = logging.getLogger(__name__)

# Of the logits' spread. Rounding makes a hundredth of this, and mixing positions far more.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Abilities:
    packs: bool = False  # it gives the same on packed rows
    defers: bool = False  # its logits are the output layer's, so the loss can do without them
    pads: bool = True  # on packed rows, it pads them again somewhere


def examine(model: Any) -> Abilities:
    with on_trial(model) as tokens:
        batches = [PackedBatch(side != model.decoder.dictionary.pad()) for side in tokens]

        def packed() -> Any:
            rows = (PackedTokens(b.pack(t), b) for b, t in zip(batches, tokens, strict=True))
            return _logits(model, *rows)

        with use_kernels(False):
            expected = _logits(model, *tokens)
            packs = holds(lambda: _is_close(packed(), batches[-1].pack(expected)))
            defers = holds(lambda: _is_plain_softmax(model, expected))
        for batch in batches:
            batch.was_padded = False
        for is_training in False, True:
            model.train(is_training)
            packs = packs and holds(lambda: packed() is not None)
            with use_kernels(False), deferring_logits():
                defers = defers and holds(
                    lambda: isinstance(_logits(model, *tokens), DeferredLogits)
                )
        return Abilities(packs, defers, any(batch.was_padded for batch in batches))


def decodes_stepwise(model: Any) -> bool:
    """Whether its encoder, and then its decoder with a cache, give what the whole model does."""
    with on_trial(model) as (source, previous), use_kernels(False):
        previous = previous[:1].expand_as(previous)  # a hypothesis has no padding

        def stepwise() -> Tensor:
            decoder, encoded, cache = (
                model.network.decoder,
                model.network.encoder(source),
                dict[Any, Tensor](),
            )
            steps = (
                decoder(previous[:, : n + 1], encoded, cache) for n in range(previous.shape[1])
            )
            return torch.cat([decoder.output(points) for points in steps], 1)

        agrees = holds(lambda: _is_close(stepwise(), _logits(model, source, previous)))
    if not agrees:
        logger.warning("the model gives other logits step by step, so each step runs all of it")
    return agrees


def can_be_captured(model: Any) -> bool:
    """A CUDA graph repeats its kernels, so Python must take no decision that could change."""
    with on_trial(model) as batch, use_kernels(False):
        batches = [PackedBatch(tokens != model.decoder.dictionary.pad()) for tokens in batch]
        rows = [PackedTokens(b.pack(tokens), b) for b, tokens in zip(batches, batch, strict=True)]
        before = _python_random_state()
        model.train()
        with _HostWatch() as watch:
            _logits(model, *rows)
        return not watch.saw_host and _python_random_state() == before


class _HostWatch(TorchDispatchMode):
    """Sees a tensor's values going to the host, or coming from it."""

    saw_host = False

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten.index.Tensor:
            self.saw_host |= any(
                index is not None and index.dtype == torch.bool for index in args[1]
            )
        elif function is torch.ops.aten.lift_fresh.default:
            self.saw_host |= args[0].dim() > 0
        else:
            self.saw_host |= bool(
                {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}
            )
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def on_trial(model: Any) -> Iterator[list[Tensor]]:
    """Gives padded tokens for each side. Weights are shaken, as a new block may start as none."""
    weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    modes, abilities = {module: module.training for module in model.modules()}, model.abilities
    device, generator = next(model.parameters()).device, torch.Generator().manual_seed(0)
    batch = []
    for side in model.sides:
        lengths = (6, 2, 4) if side is model.decoder else (7, 3, 5)
        tokens = sample_tokens(len(side.dictionary), min(max(lengths), side.max_positions()), 3)
        is_token = torch.arange(tokens.shape[1]) < torch.tensor(lengths)[:, None]
        is_token = is_token if side is model.decoder else is_token.flip(1)
        batch.append(tokens.masked_fill(~is_token, side.dictionary.pad()).to(device))
    with torch.no_grad(), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        try:
            for parameter in model.parameters():
                if not hasattr(parameter, "manifold"):
                    parameter += 0.05 * torch.randn(parameter.shape, generator=generator).to(
                        parameter
                    )
            model.abilities = Abilities()
            model.eval()
            yield batch
        finally:
            for name, weight in model.state_dict().items():
                weight.copy_(weights[name])
            for module, was_training in modes.items():
                module.training = was_training
            model.abilities = abilities


def _logits(model: Any, source: Any, previous: Any = None) -> Any:
    if previous is None:
        return model(source)[0]
    lengths = (
        (source != model.encoder.dictionary.pad()).sum(1) if isinstance(source, Tensor) else None
    )
    return model(source, lengths, previous)[0]


def _is_plain_softmax(model: Any, logits: Tensor) -> bool:
    found = model.get_normalized_probs((logits, None), log_probs=True)
    return (
        _is_close(found, logits.log_softmax(-1))
        and model.get_targets({"target": logits}, None) is logits
    )


def holds(test: Callable[[], bool]) -> bool:
    try:
        return test()
    except Exception:  # the model was not written for this shortcut
        return False


def _is_close(found: Tensor, expected: Tensor) -> bool:
    return found.shape == expected.shape and bool(
        (found - expected).abs().max() <= TOLERANCE * (1 + expected.std())
    )


def _python_random_state() -> list[Any]:
    return [
        random.getstate(),
        *map(np.ndarray.tobytes, map(np.asarray, tree_leaves(np.random.get_state()))),
    ]
