"""Beam search on the CPU, which replays what the model's modules do."""

import itertools
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch

from hyper_mt.data.dictionary import EOS, PAD
from hyper_mt.data.pool import chunks
from hyper_mt.decoding.recording import Forward, NotReplayable, record
from hyper_mt.decoding.search import Decoding, Hypothesis, length_limit
from hyper_mt.ops.cpu.search import Program, Task, search
from hyper_mt.ops.cpu.simd import Array
from hyper_mt.ops.dispatch import use_kernels
from hyper_mt.runs.provenance import sample_tokens

logger = logging.getLogger(__name__)

# The lengths of the sources and targets on which a replay must agree with the modules.
TRIALS = (2, 3), (140, 40)
# In nats, and as a share of the largest logit. Rounding makes a thirtieth of this.
TOLERANCE, RELATIVE_TOLERANCE = 2e-4, 2e-5
# Enough rows that arithmetic, not reading the weights, sets the pace.
HYPOTHESES_PER_TASK = 48

Ids = Sequence[Sequence[int]]
Result = TypeVar("Result")


class BeamSearch:
    """A snapshot of models, which translates lists of token ids on all of torch's threads."""

    def __init__(
        self, models: Sequence[Forward], max_positions: tuple[int, int], device: torch.device
    ) -> None:
        """Each model maps (source, previous) to logits. Raises `NotReplayable`."""
        self.max_positions = max_positions
        programs = [record([model], max_positions, PAD, device) for model in models]
        for model, program in zip(models, programs, strict=True):
            if not all(self._agrees(model, program, lengths, device) for lengths in TRIALS):
                raise NotReplayable("has an edited operation")
        self._program = record(models, max_positions, PAD, device) if models[1:] else programs[0]

    @torch.no_grad()
    def _agrees(
        self, forward: Forward, program: Program, lengths: tuple[int, int], device: torch.device
    ) -> bool:
        source, previous = map(
            sample_tokens, program.vocab_sizes, map(min, lengths, self.max_positions)
        )
        previous[:, 0] = EOS
        with use_kernels(False):
            expected = forward(source.to(device), previous.to(device))[0].cpu()
        target = previous.roll(-1).numpy()
        task = Task(np.array([target.shape[1] - 1]), 1, False, forced=target, keeps_logits=True)
        found = torch.from_numpy(search(program, source.tolist(), task).logits)
        error = (found[:, : expected.shape[1]] - expected).nan_to_num(torch.inf).abs().max()
        return bool(error <= TOLERANCE + RELATIVE_TOLERANCE * expected.abs().max())

    def __call__(
        self,
        sources: Ids,
        decoding: Decoding,
        generator: np.random.Generator | None = None,
    ) -> list[list[Hypothesis]]:
        limits = [length_limit(len(ids), self.max_positions[1]) for ids in sources]
        # In the sources' order, so that a line's draws do not depend on how lines are grouped.
        uniforms = [generator.random(limit + 1) for limit in limits] if generator else []

        def translate(group: list[int]) -> list[list[Hypothesis]]:
            drawn = _padded([uniforms[n] for n in group if uniforms], np.float64)
            return self._translate(
                [sources[n] for n in group], [limits[n] for n in group], drawn, decoding
            )

        self._check(sources, 0)
        return _in_groups(translate, [*map(len, sources)], HYPOTHESES_PER_TASK // decoding.beam)

    def logprobs(self, sources: Ids, targets: Ids) -> list[float]:
        """Of each target after its source, in nats. Both end with EOS."""

        def score(group: list[int]) -> list[float]:
            forced = _padded([targets[n] for n in group], np.int64)
            limits = np.array([len(targets[n]) - 1 for n in group])
            task = Task(limits, 1, True, forced=forced)
            return search(self._program, [sources[n] for n in group], task).logprobs[:, 0].tolist()

        self._check(sources, 0)
        self._check(targets, 1)
        return _in_groups(score, [*map(len, targets)], HYPOTHESES_PER_TASK)

    def _check(self, sentences: Ids, side: int) -> None:
        """The kernel does not check its indices."""
        longest, words = self.max_positions[side], self._program.vocab_sizes[side]
        if not all(
            0 < len(ids) <= longest and 0 <= min(ids) <= max(ids) < words for ids in sentences
        ):
            raise ValueError(
                f"a {('source', 'target')[side]} is empty, longer than the model's limit, "
                "or outside its vocabulary"
            )

    def _translate(
        self, sources: list[Sequence[int]], limits: list[int], uniforms: Array, decoding: Decoding
    ) -> list[list[Hypothesis]]:
        task = Task(
            limits=np.array(limits),
            beam=int(decoding.beam),
            is_scored=bool(decoding.beam > 1 or decoding.nbest is not None),
            temperature=float(decoding.temperature or 1),
            uniforms=uniforms,
        )
        _, words, lengths, logprobs, _ = search(self._program, sources, task)
        scores = logprobs / (lengths + 1.0) ** decoding.lenpen
        ranks = np.argsort(-scores, 1, kind="stable")[:, : decoding.nbest or 1].tolist()
        return [
            [
                Hypothesis(rows[n, : length[n]].tolist(), score[n], logprob[n])
                for n in best
                if logprob[n] > -np.inf or n == best[0]
            ]
            for rows, best, length, score, logprob in zip(
                words, ranks, lengths.tolist(), scores.tolist(), logprobs.tolist(), strict=True
            )
        ]


def _in_groups(
    work: Callable[[list[int]], list[Result]], lengths: list[int], most: int
) -> list[Result]:
    """A result for each sentence, by `work` on the numbers of at most that many, on threads."""
    threads = torch.get_num_threads()
    # Sentences of like length finish together. The longest go first, to even out the threads.
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    groups = [*chunks(order, max(1, min(most, len(order) // threads)))]
    if len(groups) <= 1:
        results = [*map(work, groups)]
    else:
        with ThreadPoolExecutor(threads) as pool:
            results = [*pool.map(work, groups)]
    found = dict(zip(order, itertools.chain.from_iterable(results), strict=True))
    return [found[n] for n in range(len(order))]


def _padded(rows: Sequence[Any], dtype: type) -> Array:
    matrix: Array = np.zeros((len(rows), max(map(len, rows), default=0)), dtype)
    for n, row in enumerate(rows):
        matrix[n, : len(row)] = row
    return matrix


def fast_search(
    models: Sequence[Forward], max_positions: tuple[int, int], device: torch.device
) -> BeamSearch | None:
    """None, with a line that says why, if only the general search can follow the model."""
    try:
        return BeamSearch(models, max_positions, device)
    except NotReplayable as reason:
        logger.warning("the model %s, so it takes the general search, which is slower", reason)
        return None
