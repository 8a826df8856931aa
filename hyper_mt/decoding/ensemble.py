"""One or more trained models, whose probabilities are averaged, on ids."""

import copy
import functools
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hyper_mt.data.dictionary import EOS, PAD
from hyper_mt.decoding.fast_search import BeamSearch, fast_search
from hyper_mt.decoding.search import Decoding, Hypothesis, Search, best_combinations
from hyper_mt.decoding.trained import Trained
from hyper_mt.errors import UserError
from hyper_mt.ops.dispatch import KERNELS_ON
from hyper_mt.support.forks import safe_after_fork

# A step of the general search takes a GPU about as long whatever the model's size. It should pay
# from this many lines at once, and this many weights for each of the fast search's threads.
GPU_LINES, GPU_WEIGHTS_PER_THREAD = 128, 2_000_000
# The logits that scoring holds at once.
SCORED_LOGITS = 1 << 22


class Ensemble:
    """The first member's run gives the conventions.

    Args:
        device: as torch names it. By default a GPU, if there is one and it should be faster.
    """

    def __init__(self, members: Sequence[Trained], device: str | None = None) -> None:
        if not members:
            raise UserError("name at least one run")
        self.members, self.first = members, members[0]
        for other in members[1:]:
            self.first.check_partner(other)
        self.source, self.target = self.first.source, self.first.target
        source_limits, target_limits = zip(*(m.max_positions for m in members), strict=True)
        self.max_positions: tuple[int, int] = min(source_limits), min(target_limits)
        self._device = None if device in (None, "auto") else _usable(str(device))

    @safe_after_fork
    def translate(
        self,
        sources: Sequence[list[int]],
        decoding: Decoding,
        generator: np.random.Generator | None = None,
    ) -> list[list[Hypothesis]]:
        """Sources have no EOS. An empty one gives an empty one, and a long one goes in pieces."""
        lines = [self._cut(ids) for ids in sources]
        pieces = [[*piece, EOS] for line in lines for piece in line]
        found = iter(self._find(pieces, decoding, generator))
        return [
            next(found)
            if len(line) == 1
            else _joined([*itertools.islice(found, len(line))], decoding)
            for line in lines
        ]

    @safe_after_fork
    @torch.no_grad()
    def logprobs(self, pairs: Sequence[tuple[list[int], list[int]]]) -> list[float]:
        """Of each target after its source, in nats. Both end with EOS."""
        if fast := self._fast_search_for(len(pairs)):
            return fast.logprobs([pair[0] for pair in pairs], [pair[1] for pair in pairs])
        found = [0.0] * len(pairs)
        for batch in self._batches(pairs):
            source, target = (_padded([pairs[n][side] for n in batch]) for side in (0, 1))
            previous = _padded([[EOS, *pairs[n][1][:-1]] for n in batch])
            source, previous, target = (x.to(self.device) for x in (source, previous, target))
            each = torch.stack(
                [
                    m(source, previous).log_softmax(-1).gather(-1, target[..., None])
                    for m in self._models
                ]
            )
            mean = each[..., 0].logsumexp(0) - math.log(len(each))
            for n, total in zip(batch, (mean * (target != PAD)).sum(1).tolist(), strict=True):
                found[n] = total
        return found

    @property
    def device(self) -> torch.device:
        """Of the modules. The fast search is always on the CPU."""
        return self._device or torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def search_for(self, lines: int) -> Search:
        return self._fast_search_for(lines) or self._general_search

    def _fast_search_for(self, lines: int) -> BeamSearch | None:
        return self._fast_search if KERNELS_ON.get() and not self._prefers_gpu(lines) else None

    def _prefers_gpu(self, lines: int) -> bool:
        if self._device is not None:
            return self._device.type != "cpu"
        if lines < GPU_LINES or not torch.cuda.is_available():
            return False
        weights = sum(p.numel() for member in self.members for p in member.model.parameters())
        return weights > GPU_WEIGHTS_PER_THREAD * torch.get_num_threads()

    def _find(
        self, sources: list[list[int]], decoding: Decoding, generator: np.random.Generator | None
    ) -> list[list[Hypothesis]]:
        search = self.search_for(len(sources))
        if decoding.temperature is None or decoding.nbest is None:
            return search(sources, decoding, generator)
        repeated = [source for source in sources for _ in range(decoding.nbest)]
        drawn = [only.ids for (only,) in search(repeated, decoding, generator)]
        # By the model itself, whatever the temperature.
        logprobs = self.logprobs([(s, [*ids, EOS]) for s, ids in zip(repeated, drawn, strict=True)])
        scored = (
            Hypothesis(ids, logprob / (len(ids) + 1) ** decoding.lenpen, logprob)
            for ids, logprob in zip(drawn, logprobs, strict=True)
        )
        return [
            sorted(itertools.islice(scored, decoding.nbest), key=lambda h: -h.score)
            for _ in sources
        ]

    @functools.cached_property
    def _fast_search(self) -> BeamSearch | None:
        if not all(member.network for member in self.members):
            return None
        models = [member.model for member in self.members]
        return fast_search(models, self.max_positions, torch.device("cpu"))

    @functools.cached_property
    def _general_search(self) -> Search:
        from hyper_mt.plugin.decoding import GeneralSearch

        return GeneralSearch(self._models, self.source, self.target)

    @functools.cached_property
    def _models(self) -> list[Any]:
        """On the device. The members' own stay where they are."""
        models = [member.model for member in self.members]
        return (
            models
            if self.device.type == "cpu"
            else [copy.deepcopy(m).to(self.device) for m in models]
        )

    def _batches(self, pairs: Sequence[tuple[list[int], list[int]]]) -> Iterator[list[int]]:
        """The numbers of pairs of like length."""
        lengths = [max(map(len, pair)) for pair in pairs]
        tokens = SCORED_LOGITS * (1 if self.device.type == "cpu" else 16) // len(self.target)
        batch: list[int] = []
        for n in sorted(range(len(pairs)), key=lengths.__getitem__):
            if batch and (len(batch) + 1) * lengths[n] > tokens:
                yield batch
                batch = []
            batch.append(n)
        if batch:
            yield batch

    def _cut(self, ids: list[int]) -> list[list[int]]:
        """A line whole if it fits, and else sentence by sentence, or between words if need be."""
        # Half the target's limit, so that a translation may be twice as long as its source.
        source_limit, target_limit = self.max_positions
        longest = max(min(source_limit, target_limit // 2) - 1, 1)
        if len(ids) <= longest:
            return [ids] if ids else []
        pieces, start = [], 0
        while start < len(ids):
            stop = min(start + longest, len(ids))
            ends = range(start + 1, stop + 1)
            words = [
                i for i in ends if i == len(ids) or self.source.starts_word(ids[i - 1], ids[i])
            ]
            sentences = [
                i for i in words if self.source.symbols[ids[i - 1]].endswith((".", "!", "?"))
            ]
            stop = sentences[0] if sentences else words[-1] if words else stop
            pieces.append(ids[start:stop])
            start = stop
        return pieces


def totals(parts: Sequence[Hypothesis]) -> tuple[float, float]:
    """A line's score, which is the mean of its parts', and its log-probability."""
    scores = [part.score for part in parts if part.ids]
    return statistics.fmean(scores) if scores else 0.0, sum(part.logprob for part in parts)


def _joined(parts: list[list[Hypothesis]], decoding: Decoding) -> list[Hypothesis]:
    return [
        Hypothesis([n for part in chosen for n in part.ids], *totals(chosen))
        for chosen in best_combinations(parts, decoding.nbest or 1)
    ]


def _padded(rows: list[list[int]]) -> Tensor:
    return pad_sequence([*map(torch.tensor, rows)], batch_first=True, padding_value=PAD)


def _usable(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"there is no device {name!r} here: try auto, cpu or cuda") from None
