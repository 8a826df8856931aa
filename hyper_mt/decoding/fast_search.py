"""Beam search on the CPU, which replays what the model's modules do."""

import itertools
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from hyper_mt.data.dictionary import PAD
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
HYPOTHESES_PER_TASK = 32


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
        sizes = program.source_vocab_size, int(np.isfinite(program.output_bias).sum())
        source, previous = map(sample_tokens, sizes, map(min, lengths, self.max_positions))
        with use_kernels(False):
            expected = forward(source.to(device), previous.to(device))[0].cpu()
        task = Task(np.array([previous.shape[1] - 1]), 1, False, forced=previous[0].numpy())
        found = torch.from_numpy(search(program, source.tolist(), task).logits)
        error = (found[:, : expected.shape[1]] - expected).nan_to_num(torch.inf).abs().max()
        return bool(error <= TOLERANCE + RELATIVE_TOLERANCE * expected.abs().max())

    def __call__(
        self,
        sources: Sequence[Sequence[int]],
        decoding: Decoding,
        generator: np.random.Generator | None = None,
    ) -> list[list[Hypothesis]]:
        vocab_size = self._program.source_vocab_size
        # The kernel does not check its indices.
        if not all(
            0 < len(ids) <= self.max_positions[0] and 0 <= min(ids) <= max(ids) < vocab_size
            for ids in sources
        ):
            raise ValueError(
                "a source is empty, longer than the model's limit, or outside its vocabulary"
            )
        threads = torch.get_num_threads()
        size = max(1, min(HYPOTHESES_PER_TASK // decoding.beam, len(sources) // threads))
        limits = [length_limit(len(ids), self.max_positions[1]) for ids in sources]
        # In the sources' order, so that a line's draws do not depend on how lines are grouped.
        uniforms = [generator.random(limit + 1) for limit in limits] if generator else []
        # Sentences of like length finish together. The longest go first, to even out the threads.
        order = sorted(range(len(sources)), key=lambda n: -len(sources[n]))

        def work(start: int) -> list[list[Hypothesis]]:
            own = order[start : start + size]
            drawn = np.zeros((len(own) if uniforms else 0, limits[own[0]] + 1))
            for row, n in zip(drawn, own, strict=False):
                row[: limits[n] + 1] = uniforms[n]
            return self._translate(
                [sources[n] for n in own], [limits[n] for n in own], drawn, decoding
            )

        if len(order) <= size:
            results = [work(0)] if order else []
        else:
            with ThreadPoolExecutor(threads) as pool:
                results = list(pool.map(work, range(0, len(order), size)))
        found = dict(zip(order, itertools.chain.from_iterable(results), strict=True))
        return [found[n] for n in range(len(sources))]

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


def fast_search(
    models: Sequence[Forward], max_positions: tuple[int, int], device: torch.device
) -> BeamSearch | None:
    """None, with a line that says why, if only the general search can follow the model."""
    try:
        return BeamSearch(models, max_positions, device)
    except NotReplayable as reason:
        logger.warning("the model %s, so it takes the general search, which is slower", reason)
        return None
