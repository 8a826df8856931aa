"""One checkpoint of a run, ready to translate ids into text."""

import functools
import itertools
from collections.abc import Sequence
from typing import Protocol

from hyper_mt.data.dictionary import EOS
from hyper_mt.decoding.fast_search import BeamSearch
from hyper_mt.decoding.loading import load_model
from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.runs.conventions import check_decoding
from hyper_mt.runs.run import Run
from hyper_mt.support.forks import safe_after_fork
from hyper_mt.support.progress import say
from hyper_mt.transformer.model import Transformer


class Search(Protocol):
    max_positions: tuple[int, int]

    def __call__(
        self, sources: Sequence[Sequence[int]], beam: int, lenpen: float
    ) -> list[list[int]]: ...


class Trained:
    def __init__(self, run: Run, checkpoint: Checkpoint) -> None:
        checkpoint.check_vocabulary(run)
        self.run, self.checkpoint = run, checkpoint
        self.source, self.target = map(run.dictionary, run.languages)
        self.model = load_model(checkpoint, self.source, self.target)
        if warning := checkpoint.notes.get("warning"):
            say(f"{checkpoint.path}: {warning}")

    @functools.cached_property
    def search(self) -> Search:
        if isinstance(self.model, Transformer):
            return BeamSearch(self.model.encoder, self.model.decoder, EOS)
        from hyper_mt.plugin.stock import StockSearch

        return StockSearch(self.model)  # type: ignore[arg-type]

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
        source_limit, target_limit = self.search.max_positions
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
