"""Raw text in, raw text out, with a trained run."""

import itertools
import math
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from hyper_mt.data import moses
from hyper_mt.data.pool import chunks
from hyper_mt.data.subwords import EOS, Subwords
from hyper_mt.decoding.fast_search import BeamSearch
from hyper_mt.decoding.loading import load_model
from hyper_mt.errors import UserError
from hyper_mt.runs.run import Run
from hyper_mt.transformer.model import Transformer

LINES_AT_ONCE = 1000
MAX_BEAM = 1000


class Search(Protocol):
    max_positions: tuple[int, int]

    def __call__(
        self, sources: Sequence[Sequence[int]], beam: int, lenpen: float
    ) -> list[list[int]]: ...


class Translator:
    """`Translator.load(RUN).translate(["Ein Hund rennt."])`."""

    def __init__(self, run: Run, subwords: Subwords, search: Search) -> None:
        self.run, self._subwords, self._search = run, subwords, search
        # Half the target's limit, so that a translation may be twice as long as its source.
        self._longest = max(min(search.max_positions[0], search.max_positions[1] // 2) - 1, 1)

    @classmethod
    def load(cls, path: str | os.PathLike[str], checkpoint: str | None = None) -> "Translator":
        """Open a run folder. Nothing in it is executed.

        Args:
            checkpoint: best, last, average or a file. By default the average if there is an
                up-to-date one, and else the best on the validation set.
        """
        run = Run.open(Path(path))
        model = load_model(run, run.choose_checkpoint(checkpoint))
        return cls(run, run.subwords(), _search_with(model))

    def translate(
        self,
        lines: Iterable[str],
        beam: int | None = None,
        lenpen: float | None = None,
        tokenized: bool = False,
    ) -> list[str]:
        """One translation for each line, in order: empty for empty, in pieces if too long.

        Args:
            beam, lenpen: by default, the recipe's.
            tokenized: for a run on Moses-tokenised text, take and give text in that form.
        """
        return list(self.stream(lines, beam, lenpen, tokenized))

    def stream(
        self,
        lines: Iterable[str],
        beam: int | None = None,
        lenpen: float | None = None,
        tokenized: bool = False,
        lines_at_once: int = LINES_AT_ONCE,
    ) -> Iterator[str]:
        """`translate`, reading and yielding as it goes."""
        if isinstance(lines, str):
            raise TypeError("pass a list of lines, not one string")
        beam = int(self.run.decode["beam"]) if beam is None else beam
        lenpen = float(self.run.decode["lenpen"]) if lenpen is None else lenpen
        if not (1 <= beam <= MAX_BEAM and math.isfinite(lenpen)):
            raise UserError(
                f"the beam must be between 1 and {MAX_BEAM}, and the length penalty a number"
            )
        converts = self.run.moses and not tokenized
        for chunk in chunks(lines, lines_at_once):
            texts = (unicodedata.normalize("NFC", line) for line in chunk)
            if converts:
                texts = (moses.tokenize(text, self.run.source) for text in texts)
            pieces = [self._cut(ids) for ids in self._subwords.encode(texts)]
            found = iter(
                self._search([[*piece, EOS] for line in pieces for piece in line], beam, lenpen)
            )
            for line in pieces:
                text = self._subwords.decode(
                    [index for ids in itertools.islice(found, len(line)) for index in ids]
                )
                yield moses.detokenize(text, self.run.target) if converts else text

    def _cut(self, ids: list[int]) -> list[list[int]]:
        """A line whole if it fits, and else sentence by sentence, or between words if need be."""
        if len(ids) <= self._longest:
            return [ids] if ids else []
        texts = [self._subwords.piece(index) for index in ids]
        pieces, start = [], 0
        while start < len(ids):
            stop = min(start + self._longest, len(ids))
            words = [
                i for i in range(start + 1, stop + 1) if i == len(ids) or texts[i].startswith("▁")
            ]
            sentences = [i for i in words if texts[i - 1].endswith((".", "!", "?"))]
            stop = sentences[0] if sentences else words[-1] if words else stop
            pieces.append(ids[start:stop])
            start = stop
        return pieces


def _search_with(model: Any) -> Search:
    if isinstance(model, Transformer):
        return BeamSearch(model.encoder, model.decoder, EOS)
    from hyper_mt.plugin.stock import StockSearch

    return StockSearch(model)
