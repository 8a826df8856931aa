"""Beam search on the CPU, which replays what the model's modules do."""

import functools
import itertools
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from hyper_mt.data.dictionary import PAD
from hyper_mt.decoding.recording import Forward, NotReplayable, record
from hyper_mt.ops.cpu.search import follow, search
from hyper_mt.ops.dispatch import use_kernels
from hyper_mt.runs.provenance import sample_tokens

logger = logging.getLogger(__name__)

# The lengths of the sources and targets on which a replay must agree with the modules.
TRIALS = (2, 3), (140, 40)
# In nats, and as a share of the largest logit. Rounding makes a thirtieth of this.
TOLERANCE, RELATIVE_TOLERANCE = 2e-4, 2e-5
# Enough rows that arithmetic, not reading the weights, sets the pace.
HYPOTHESES_PER_TASK = 32


def length_limit(source_length: int, max_positions: int) -> int:
    """The most tokens in a translation: fairseq's 200, or more for a long source."""
    return min(max(200, 2 * source_length), max_positions - 1)


class BeamSearch:
    """A snapshot of a model, which translates lists of token ids on all of torch's threads."""

    def __init__(
        self, forward: Forward, max_positions: tuple[int, int], device: torch.device
    ) -> None:
        """`forward` maps (source, previous) to logits. Raises `NotReplayable`."""
        self.max_positions = max_positions
        self._program = record(forward, max_positions, PAD, device)
        if not all(self._agrees(forward, lengths, device) for lengths in TRIALS):
            raise NotReplayable("has an edited operation")

    @torch.no_grad()
    def _agrees(self, forward: Forward, lengths: tuple[int, int], device: torch.device) -> bool:
        sizes = self._program.source_vocab_size, int(np.isfinite(self._program.output_bias).sum())
        source, previous = map(sample_tokens, sizes, map(min, lengths, self.max_positions))
        with use_kernels(False):
            expected = forward(source.to(device), previous.to(device))[0].cpu()
        found = torch.from_numpy(follow(self._program, source[0].numpy(), previous[0].numpy()))
        error = (found[:, : expected.shape[1]] - expected).nan_to_num(torch.inf).abs().max()
        return bool(error <= TOLERANCE + RELATIVE_TOLERANCE * expected.abs().max())

    def __call__(
        self, sources: Sequence[Sequence[int]], beam: int, lenpen: float
    ) -> list[list[int]]:
        """Each source ends with EOS; no translation does."""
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
        size = max(1, min(HYPOTHESES_PER_TASK // beam, len(sources) // threads))
        # Sentences of like length finish together. The longest go first, to even out the threads.
        order = sorted(range(len(sources)), key=lambda n: -len(sources[n]))
        tasks = [
            [sources[n] for n in order[start : start + size]]
            for start in range(0, len(order), size)
        ]
        work = functools.partial(self._translate, beam=beam, lenpen=float(lenpen))
        if len(tasks) == 1:
            results = [work(tasks[0])]
        else:
            with ThreadPoolExecutor(threads) as pool:
                results = list(pool.map(work, tasks))
        found = dict(zip(order, itertools.chain.from_iterable(results), strict=True))
        return [found[n] for n in range(len(sources))]

    def _translate(
        self, sources: Sequence[Sequence[int]], beam: int, lenpen: float
    ) -> list[list[int]]:
        tokens = np.fromiter(itertools.chain.from_iterable(sources), np.int64)
        starts = np.cumsum([0, *map(len, sources)])
        limits = np.array([length_limit(len(ids), self.max_positions[1]) for ids in sources])
        out = np.empty((len(sources), limits.max()), np.int64)
        lengths = search(self._program, tokens, starts, beam, lenpen, limits, out)
        return [row[:length].tolist() for row, length in zip(out, lengths, strict=True)]


def fast_search(
    forward: Forward, max_positions: tuple[int, int], device: torch.device
) -> BeamSearch | None:
    """None, with a line that says why, if only the general search can follow the model."""
    try:
        return BeamSearch(forward, max_positions, device)
    except NotReplayable as reason:
        logger.warning("the model %s, so it takes the general search, which is slower", reason)
        return None
