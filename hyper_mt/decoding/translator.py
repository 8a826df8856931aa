"""Raw text in, raw text out, with a trained run."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from hyper_mt.data import moses
from hyper_mt.data.pool import chunks
from hyper_mt.data.subwords import subword_encoder
from hyper_mt.decoding.trained import Trained
from hyper_mt.runs.run import Run
from hyper_mt.support.forks import safe_after_fork

LINES_AT_ONCE = 1000

Place = str | os.PathLike[str]


class Translator:
    """`Translator.load(RUN).translate(["Ein Hund rennt."])`."""

    def __init__(self, trained: Trained, subword_model: Path | None = None) -> None:
        self.run, self._trained = trained.run, trained
        self._encode = subword_encoder(trained.source, subword_model or self.run.subword_model())

    @classmethod
    @safe_after_fork
    def load(
        cls,
        path: Place,
        checkpoint: str | None = None,
        *,
        data: Place | None = None,
        sentencepiece_model: Place | None = None,
        bpe_codes: Place | None = None,
    ) -> "Translator":
        """Open a run folder. Nothing in it is executed.

        Args:
            checkpoint: best, last, average or a file. By default the average if it is up to date
                and no worse on the validation set, and else the best checkpoint.
            data: where the dictionaries are, if the folder has none and its data has moved.
            sentencepiece_model, bpe_codes: what the data was cut with, if the folder lacks that.
        """
        run = Run.open(Path(path), [Path(data)] if data else [])
        model = sentencepiece_model or bpe_codes
        return cls(Trained(run, run.choose_checkpoint(checkpoint)), Path(model) if model else None)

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
        beam, lenpen = self._trained.decoding(beam, lenpen)
        for chunk in chunks(lines, lines_at_once):
            texts = [unicodedata.normalize("NFC", line) for line in chunk]
            converts = [not tokenized and self._needs_moses(text) for text in texts]
            lowercase = any(converts) and self._trained.source.is_lowercase
            texts = [
                moses.tokenize(text, self.run.source, self.run.moses or lowercase)
                if convert
                else text
                for text, convert in zip(texts, converts, strict=True)
            ]
            found = self._trained.translate(self._encode(texts), beam, lenpen)
            for text, convert in zip(found, converts, strict=True):
                yield moses.detokenize(text, self.run.target) if convert else text

    def _needs_moses(self, line: str) -> bool:
        """With `fairseq-preprocess`'s data, a line comes out as it went in: raw, or tokenised."""
        if self.run.is_prepared:
            return self.run.moses
        source, target = self._trained.source, self._trained.target
        return (
            source.is_tokenized and target.is_tokenized and moses.is_raw(line, source.is_lowercase)
        )
