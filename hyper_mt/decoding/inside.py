"""A trained model's word points, sentence points and cross-attention, be it curved or Euclidean."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hyper_mt.data.dictionary import EOS
from hyper_mt.decoding.trained import Trained
from hyper_mt.errors import UserError
from hyper_mt.geometry.points import Points
from hyper_mt.nn.watching import cross_attention_of


class Neighbour(NamedTuple):
    subword: str
    distance: float


@dataclass(frozen=True)
class Attention:
    source: list[str]  # subwords; both sides end with </s>
    target: list[str]
    weights: Tensor  # (layers, heads, target, source): where it looked to write each subword


def word_points(trained: Trained, is_target: bool) -> Points:
    """A row for each id. For the target, those of the output layer."""
    if (network := trained.network) is not None:
        return Points.of(
            network.decoder.output.points if is_target else network.encoder.embed.points
        )
    model = trained.model.model
    return Points.of(
        (model.decoder.output_projection if is_target else model.encoder.embed_tokens).weight
    )


def neighbours(trained: Trained, ids: list[int], is_target: bool, count: int) -> list[Neighbour]:
    """The subwords of that side's training text that are nearest to the centroid of these."""
    table, words = word_points(trained, is_target), trained.target if is_target else trained.source
    others = [n for n, seen in enumerate(words.counts) if seen and n not in ids]
    distances, order = table[others].distances(table[ids].centroid()).sort(stable=True)
    nearest = zip(order[:count].tolist(), distances[:count].tolist(), strict=True)
    return [Neighbour(words.symbols[others[n]], distance) for n, distance in nearest]


@torch.no_grad()
def sentence_point(trained: Trained, ids: list[int]) -> Points:
    """The centroid of the encoder's points."""
    source = _tokens(trained, [*ids, EOS], is_target=False)
    if (network := trained.network) is not None:
        c = word_points(trained, False).c
        return Points.at(network.encoder(source).points[0], c).centroid()
    return Points(trained.model.model.encoder(source)["encoder_out"][0][:, 0], None).centroid()


@torch.no_grad()
def attention(trained: Trained, source: list[int], target: list[int]) -> Attention:
    source, target = [*source, EOS], [*target, EOS]
    inputs = _tokens(trained, source, False), _tokens(trained, target, True).roll(1, 1)
    if trained.network is not None:
        with cross_attention_of(trained.model) as layers:
            trained.model(*inputs)
        weights = torch.cat(layers)
    else:
        weights = _of_fairseqs(trained.model, inputs)
    spelt = [trained.source.symbols[n] for n in source], [trained.target.symbols[n] for n in target]
    return Attention(*spelt, weights)


def _of_fairseqs(wrapped: Any, inputs: tuple[Tensor, Tensor]) -> Tensor:
    found, hooks = [], []
    for layer in wrapped.model.decoder.layers:
        module = layer.encoder_attn
        hooks += [
            module.register_forward_pre_hook(
                lambda _, args, options: (args, {**options, "need_head_weights": True}),
                with_kwargs=True,
            ),
            module.register_forward_hook(lambda _, args, out: found.append(out[1][:, 0])),
        ]
    try:
        wrapped(*inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack(found)


def _tokens(trained: Trained, ids: list[int], is_target: bool) -> Tensor:
    if len(ids) > (limit := trained.max_positions[is_target]):
        raise UserError(f"the sentence has {len(ids):,} subwords, and the model takes {limit:,}")
    return torch.tensor([ids])
