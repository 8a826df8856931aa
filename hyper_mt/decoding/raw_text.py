"""Between a user's line and the text that a run was trained on."""

import functools
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from hyper_mt.data import moses
from hyper_mt.data.dictionary import WORD_START
from hyper_mt.data.languages import base
from hyper_mt.data.sentences import split_sentences
from hyper_mt.data.subwords import Encode, subword_encoder
from hyper_mt.data.text import compose, tidy
from hyper_mt.decoding.carrying import Carried, Carrier, put_back
from hyper_mt.decoding.trained import Trained


@dataclass(slots=True)
class Sentence:
    original: str
    for_model: str  # empty if the original is copied
    carried: list[Carried]
    is_converted: bool  # to Moses' form, and so back from it


class RawText:
    def __init__(self, trained: Trained, subword_model: Path | None) -> None:
        self.run, self._source, self._target = trained.run, trained.source, trained.target
        self.subword_model = subword_model or self.run.subword_model()
        self.encode = subword_encoder(trained.source, self.subword_model)
        self._alphabet, self._language = self.run.alphabet(self.run.source), base(self.run.source)
        self._openers = set(self.run.openers.get(self.run.source, "").split())
        self._carrier = Carrier(self._knows)
        # Nothing says so of `fairseq-preprocess`'s data but its dictionaries.
        self._seems_tokenized = (
            not self.run.is_prepared and trained.source.is_tokenized and trained.target.is_tokenized
        )
        self._lowercases = self.run.moses or (self._seems_tokenized and trained.source.is_lowercase)

    def take_apart(self, line: str, tokenized: bool, split: bool) -> list[Sentence]:
        converts, sentences = self._needs_converting(line, tokenized), []
        for original in split_sentences(line, self._language, self._openers) if split else [line]:
            text, carried = self._carrier.take_out(compose(original))
            sentences.append(
                Sentence(original, self._convert(text) if converts else text, carried, converts)
            )
        return sentences

    def finish(self, sentence: Sentence, ids: list[int]) -> str:
        if not sentence.for_model:
            return sentence.original
        translation = self._target.spell(ids)
        if sentence.is_converted:
            translation = moses.detokenize(translation, self.run.target)
        return put_back(translation, sentence.carried)

    def whole(self, lines: list[str], is_target: bool, tokenized: bool = False) -> list[list[int]]:
        """Ids without EOS, as training would have had them: nothing is split or carried."""
        language = self.run.languages[is_target]
        texts = (
            self._convert(text, language) if self._needs_converting(text, tokenized) else text
            for text in (compose(tidy(line)) for line in lines)
        )
        return (self._encode_target if is_target else self.encode)(texts)

    @functools.cached_property
    def _encode_target(self) -> Encode:
        return subword_encoder(self._target, self.subword_model)

    def _needs_converting(self, line: str, tokenized: bool) -> bool:
        # Where we only infer the form, a line comes out as it went in: raw, or tokenised.
        is_raw = self.run.moses or (self._seems_tokenized and moses.is_raw(line, self._lowercases))
        return is_raw and not tokenized

    def _convert(self, text: str, language: str | None = None) -> str:
        return moses.tokenize(text, language or self.run.source, self._lowercases)

    def _knows(self, character: str) -> bool:
        """Also one that tokenising, or a subword model's normalisation, makes a known one of."""
        if character in self._alphabet:
            return character != WORD_START
        if character.isspace() or unicodedata.category(character) in ("So", "No"):  # ™ and ²
            return False
        text = self._convert(character) if self.run.moses or self._seems_tokenized else character
        if text != character and set(text) <= self._alphabet | {" "}:
            return True
        spelt = self._source.spell(self.encode([text])[0], unknown="\0")
        return character != WORD_START and set(spelt) <= self._alphabet | {" "}
