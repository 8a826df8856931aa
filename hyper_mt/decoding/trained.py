"""One checkpoint of a run, ready to translate ids into text."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hyper_mt.data.dictionary import EOS
from hyper_mt.decoding.fast_search import fast_search
from hyper_mt.decoding.loading import load_model
from hyper_mt.ops.dispatch import KERNELS_ON
from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.runs.conventions import check_decoding
from hyper_mt.runs.provenance import are_alike, imported_user_dirs, sample_outputs
from hyper_mt.runs.run import Run
from hyper_mt.support.forks import safe_after_fork
from hyper_mt.support.progress import say
from hyper_mt.transformer.model import Transformer

# Sources with their EOS, the beam and the length penalty → translations without.
Search = Callable[[Sequence[Sequence[int]], int, float], list[list[int]]]


class Trained:
    """The checkpoint's weights, in the model as today's code defines it.

    Attributes:
        model: maps (source, previous) to logits.
        is_faithful: it computes what it did in training, as far as the checkpoint tells.
    """

    def __init__(self, run: Run, checkpoint: Checkpoint) -> None:
        checkpoint.check_vocabulary(run)
        checkpoint.check_user_dir()
        self.run, self.checkpoint = run, checkpoint
        self.source, self.target = map(run.dictionary, run.languages)
        self._load(through_fairseq=bool(imported_user_dirs))
        if not self.is_faithful and isinstance(self.model, Transformer):
            self._load(through_fairseq=True)  # the edit may be in the plugin
        if not self.is_faithful:
            say(f"warning: {checkpoint.path} was trained by other code, which gave other outputs")
        if warning := checkpoint.notes.get("warning"):
            say(f"{checkpoint.path}: {warning}")

    def _load(self, through_fairseq: bool) -> None:
        self.model: Any = load_model(self.checkpoint, self.source, self.target, through_fairseq)
        stored = self.checkpoint.notes.get("outputs")
        self.is_faithful = stored is None or are_alike(stored, self.sample_outputs())

    def sample_outputs(self) -> list[float]:
        return sample_outputs(self.model, (len(self.source), len(self.target)), self.max_positions)

    @property
    def network(self) -> Transformer | None:
        """None for a Euclidean model."""
        return next((m for m in self.model.modules() if isinstance(m, Transformer)), None)

    @functools.cached_property
    def max_positions(self) -> tuple[int, int]:
        if (network := self.network) is None:
            return self.model.model.max_positions()
        return network.config.max_source_positions, network.config.max_target_positions

    @property
    def search(self) -> Search:
        return (KERNELS_ON.get() and self._fast_search) or self._general_search

    @functools.cached_property
    def _fast_search(self) -> Search | None:
        return (
            fast_search(self.model, self.max_positions, torch.device("cpu"))
            if self.network
            else None
        )

    @functools.cached_property
    def _general_search(self) -> Search:
        from hyper_mt.plugin.decoding import FairseqModel, GeneralSearch

        is_bare = isinstance(self.model, Transformer)
        return GeneralSearch(
            FairseqModel.around(self.model, self.source, self.target) if is_bare else self.model
        )

    def decoding(self, beam: int | None, lenpen: float | None) -> tuple[int, float]:
        """By default, the run's own."""
        beam = self.run.decode["beam"] if beam is None else beam
        lenpen = self.run.decode["lenpen"] if lenpen is None else lenpen
        check_decoding(beam, lenpen)
        return int(beam), float(lenpen)

    @safe_after_fork
    def translate(self, sources: Sequence[list[int]], beam: int, lenpen: float) -> list[str]:
        """Ids without EOS to text: empty for empty, and in pieces if too long."""
        pieces = [self._cut(ids) for ids in sources]
        found = iter(
            self.search([[*piece, EOS] for line in pieces for piece in line], beam, lenpen)
        )
        joined = (
            itertools.chain.from_iterable(itertools.islice(found, len(line))) for line in pieces
        )
        return [self.target.spell(ids) for ids in joined]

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
