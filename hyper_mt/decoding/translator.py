"""Raw text in, raw text out, with a trained run."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hyper_mt.data import moses
from hyper_mt.data.dictionary import WORD_START
from hyper_mt.data.languages import base
from hyper_mt.data.pool import chunks
from hyper_mt.data.sentences import join_sentences, split_sentences
from hyper_mt.data.subwords import subword_encoder
from hyper_mt.data.text import compose, tidy
from hyper_mt.decoding.carrying import Carried, Carrier, put_back
from hyper_mt.decoding.trained import Trained
from hyper_mt.runs.run import Run
from hyper_mt.support.forks import safe_after_fork

LINES_AT_ONCE = 1000

Place = str | os.PathLike[str]


@dataclass(slots=True)
class _Sentence:
    original: str
    for_model: str  # empty if the original is copied
    carried: list[Carried]
    is_converted: bool  # to Moses' form, and so back from it


class Translator:
    """`Translator.load(RUN).translate(["Ein Hund rennt."])`."""

    def __init__(self, trained: Trained, subword_model: Path | None = None) -> None:
        self.run, self._trained = trained.run, trained
        self._encode = subword_encoder(trained.source, subword_model or self.run.subword_model())
        self._alphabet, self._language = self.run.alphabet(self.run.source), base(self.run.source)
        self._openers = set(self.run.openers.get(self.run.source, "").split())
        self._carrier = Carrier(self._knows)
        # Nothing says so of `fairseq-preprocess`'s data but its dictionaries.
        self._seems_tokenized = (
            not self.run.is_prepared and trained.source.is_tokenized and trained.target.is_tokenized
        )
        self._lowercases = self.run.moses or (self._seems_tokenized and trained.source.is_lowercase)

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
        user_dir: Place | None = None,
    ) -> "Translator":
        """Open a run folder. Nothing in it is executed.

        Args:
            checkpoint: best, last, average or a file. By default the average if it is up to date
                and no worse on the validation set, and else the best checkpoint.
            data: where the dictionaries are, if the folder has none and its data has moved.
            sentencepiece_model, bpe_codes: what the data was cut with, if the folder lacks that.
            user_dir: the plugin that the run was trained with, which is imported.
        """
        if user_dir:
            from hyper_mt.plugin.user_dirs import import_user_dir

            import_user_dir(Path(user_dir))
        run = Run.open(Path(path), [Path(data)] if data else [])
        model = sentencepiece_model or bpe_codes
        return cls(Trained(run, run.choose_checkpoint(checkpoint)), Path(model) if model else None)

    def translate(
        self,
        lines: Iterable[str],
        beam: int | None = None,
        lenpen: float | None = None,
        tokenized: bool = False,
        *,
        split: bool = True,
    ) -> list[str]:
        """One translation for each line, in order. What the model cannot know is carried over.

        Args:
            beam, lenpen: by default, the recipe's.
            tokenized: for a run on Moses-tokenised text, take and give text in that form.
            split: translate a line sentence by sentence.
        """
        return list(self.stream(lines, beam, lenpen, tokenized, split=split))

    def stream(
        self,
        lines: Iterable[str],
        beam: int | None = None,
        lenpen: float | None = None,
        tokenized: bool = False,
        lines_at_once: int = LINES_AT_ONCE,
        *,
        split: bool = True,
    ) -> Iterator[str]:
        """`translate`, reading and yielding as it goes."""
        if isinstance(lines, str):
            raise TypeError("pass a list of lines, not one string")
        decoding = self._trained.decoding(beam, lenpen)
        for chunk in chunks(map(tidy, lines), lines_at_once):
            paragraphs = [self._take_apart(line, tokenized, split) for line in chunk]
            texts = [sentence.for_model for sentences in paragraphs for sentence in sentences]
            found = iter(self._trained.translate(self._encode(texts), *decoding))
            for line, sentences in zip(chunk, paragraphs, strict=True):
                translations = [self._finish(sentence, next(found)) for sentence in sentences]
                is_copied = not any(sentence.for_model for sentence in sentences)
                yield line if is_copied else join_sentences(translations)

    def _take_apart(self, line: str, tokenized: bool, split: bool) -> list[_Sentence]:
        # Where we only infer the form, a line comes out as it went in: raw, or tokenised.
        is_raw = self.run.moses or (self._seems_tokenized and moses.is_raw(line, self._lowercases))
        converts, sentences = is_raw and not tokenized, []
        for original in split_sentences(line, self._language, self._openers) if split else [line]:
            text, carried = self._carrier.take_out(compose(original))
            sentences.append(
                _Sentence(original, self._convert(text) if converts else text, carried, converts)
            )
        return sentences

    def _finish(self, sentence: _Sentence, translation: str) -> str:
        if not sentence.for_model:
            return sentence.original
        if sentence.is_converted:
            translation = moses.detokenize(translation, self.run.target)
        return put_back(translation, sentence.carried)

    def _convert(self, text: str) -> str:
        return moses.tokenize(text, self.run.source, self._lowercases)

    def _knows(self, character: str) -> bool:
        """Also one that tokenising, or a subword model's normalisation, makes a known one of."""
        if character in self._alphabet:
            return character != WORD_START
        if character.isspace() or unicodedata.category(character) in ("So", "No"):  # ™ and ²
            return False
        text = self._convert(character) if self.run.moses or self._seems_tokenized else character
        if text != character and set(text) <= self._alphabet | {" "}:
            return True
        spelt = self._trained.source.spell(self._encode([text])[0], unknown="\0")
        return character != WORD_START and set(spelt) <= self._alphabet | {" "}
