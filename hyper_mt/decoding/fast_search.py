"""Beam search on the CPU: a trained model's weights, laid out for the search kernel."""

import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.geometry.lorentz import flip_time
from hyper_mt.nn.linear import LorentzLinear
from hyper_mt.ops.cpu.decoding import Cross, Maps, Stack
from hyper_mt.ops.cpu.search import Model, search
from hyper_mt.ops.cpu.simd import WIDE, Array
from hyper_mt.transformer.model import Decoder, Encoder

# Enough rows that arithmetic, not reading the weights, sets the pace.
HYPOTHESES_PER_TASK = 32


def length_limit(source_length: int, max_positions: int) -> int:
    """The most tokens in a translation: fairseq's 200, or more for a long source."""
    return min(max(200, 2 * source_length), max_positions - 1)


class BeamSearch:
    """A snapshot of a model, which translates lists of token ids on all of torch's threads."""

    @torch.no_grad()
    def __init__(self, encoder: Encoder, decoder: Decoder, eos: int) -> None:
        self.max_positions = len(encoder.embed.positions), len(decoder.embed.positions)
        cross: list[Any] = [layer.cross_attention for layer in decoder.layers]
        points, bias = decoder.output.points, decoder.output.bias
        filler = -len(bias) % WIDE
        self._model = Model(
            _stack(encoder),
            _stack(decoder),
            Cross(
                query=_maps([block.query for block in cross]),
                key_value=_maps([block.key_value for block in cross]),
                sharpness=_array(torch.stack([block.sharpness() for block in cross])),
                merge=_maps([block.merge for block in cross]),
            ),
            # The logits' constant term makes no difference to a softmax.
            output=_array(
                functional.pad(2 * flip_time(points), (0, 0, 0, filler)).unflatten(0, (-1, WIDE)).mT
            ),
            output_bias=_array(functional.pad(bias, (0, filler), value=-torch.inf).view(-1, WIDE)),
            pad=decoder.pad,
            eos=eos,
        )

    def __call__(
        self, sources: Sequence[Sequence[int]], beam: int, lenpen: float
    ) -> list[list[int]]:
        """Each source ends with EOS; no translation does."""
        vocab_size = len(self._model.encoder.points)
        # The kernel does not check its indices.
        if not all(
            0 < len(ids) <= self.max_positions[0] and 0 <= min(ids) <= max(ids) < vocab_size
            for ids in sources
        ):
            raise ValueError(
                "a source is empty, longer than the model's limit, or outside its vocabulary"
            )
        threads = torch.get_num_threads()
        size = max(1, min(HYPOTHESES_PER_TASK // beam, len(sources) // threads))
        # Sentences of like length finish together. The longest go first, to even out the threads.
        order = sorted(range(len(sources)), key=lambda n: -len(sources[n]))
        tasks = [
            [sources[n] for n in order[start : start + size]]
            for start in range(0, len(order), size)
        ]
        work = functools.partial(self._translate, beam=beam, lenpen=float(lenpen))
        with ThreadPoolExecutor(threads) as pool:
            results = map(work, tasks) if len(tasks) == 1 else pool.map(work, tasks)
            found = dict(zip(order, itertools.chain.from_iterable(results), strict=True))
        return [found[n] for n in range(len(sources))]

    def _translate(
        self, sources: Sequence[Sequence[int]], beam: int, lenpen: float
    ) -> list[list[int]]:
        tokens = np.fromiter(itertools.chain.from_iterable(sources), np.int64)
        starts = np.cumsum([0, *map(len, sources)])
        limits = np.array([length_limit(len(ids), self.max_positions[1]) for ids in sources])
        out = np.empty((len(sources), limits.max()), np.int64)
        lengths = search(self._model, tokens, starts, beam, lenpen, limits, out)
        return [row[:length].tolist() for row, length in zip(out, lengths, strict=True)]


def _array(tensor: Tensor) -> Array:
    copy = tensor.detach().to(
        "cpu", torch.float32, copy=True, memory_format=torch.contiguous_format
    )
    return copy.numpy()


def _maps(layers: list[LorentzLinear]) -> Maps:
    biases = [
        layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
        for layer in layers
    ]
    return Maps(
        transposed=_array(torch.stack([layer.matrix().T for layer in layers])),
        bias=_array(torch.stack(biases)),
        scale=_array(torch.stack([layer.scale() for layer in layers])),
        space_only=layers[0].space_only,
    )


def _stack(side: Encoder | Decoder) -> Stack:
    layers: list[Any] = list(side.layers)
    turns = side.turns(torch.arange(len(side.embed.positions)))
    return Stack(
        points=_array(side.embed.points),
        positions=_array(side.embed.positions),
        turns=_array(torch.empty(0, 0) if turns is None else turns),
        embed=_maps([side.embed.linear]),
        query_key_value=_maps([layer.self_attention.query_key_value for layer in layers]),
        sharpness=_array(torch.stack([layer.self_attention.sharpness() for layer in layers])),
        merge=_maps([layer.self_attention.merge for layer in layers]),
        up=_maps([layer.feed_forward.up for layer in layers]),
        down=_maps([layer.feed_forward.down for layer in layers]),
    )
