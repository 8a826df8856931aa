"""Raw text in, raw text out, with one or more trained runs."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from hyper_mt.data.dictionary import CONTINUED, EOS, WORD_START
from hyper_mt.data.pool import chunks
from hyper_mt.data.sentences import join_sentences
from hyper_mt.data.text import tidy
from hyper_mt.decoding import inside
from hyper_mt.decoding.ensemble import Ensemble, totals
from hyper_mt.decoding.raw_text import RawText, Sentence
from hyper_mt.decoding.search import Decoding, Hypothesis, best_combinations
from hyper_mt.decoding.trained import Trained
from hyper_mt.errors import UserError
from hyper_mt.export.onnx_folder import write_onnx_folder
from hyper_mt.export.vectors import write_vectors
from hyper_mt.runs.run import Run
from hyper_mt.support.forks import safe_after_fork

LINES_AT_ONCE = 1000

Place = str | os.PathLike[str]
Side = Literal["source", "target"]


class Translation(NamedTuple):
    text: str
    score: float  # what translations are ranked by: logprob/tokens^lenpen
    logprob: float  # in nats


class PairScore(NamedTuple):
    logprob: float  # in nats
    tokens: int  # the target's subwords, and its end


class Translator:
    """`Translator.load(RUN).translate(["Ein Hund rennt."])`."""

    def __init__(self, models: Ensemble, subword_model: Path | None = None) -> None:
        self.run, self._models = models.first.run, models
        self._text = RawText(models.first, subword_model)

    @classmethod
    @safe_after_fork
    def load(
        cls,
        path: Place | Sequence[Place],
        checkpoint: str | None = None,
        *,
        data: Place | None = None,
        sentencepiece_model: Place | None = None,
        bpe_codes: Place | None = None,
        user_dir: Place | None = None,
        device: str | None = None,
    ) -> "Translator":
        """Open a run folder, or a list of them as an ensemble. Nothing in them is executed.

        Args:
            checkpoint: best, last, average or a file. By default the average if it is up to date
                and no worse on the validation set, and else the best checkpoint.
            data: where the dictionaries are, if the folder has none and its data has moved.
            sentencepiece_model, bpe_codes: what the data was cut with, if the folder lacks that.
            user_dir: the plugin that the run was trained with, which is imported.
            device: cpu, cuda or cuda:N. By default a GPU if there is one and it should be faster.
        """
        if user_dir:
            from hyper_mt.plugin.user_dirs import import_user_dir

            import_user_dir(Path(user_dir))
        paths = [path] if isinstance(path, str | os.PathLike) else path
        runs = [Run.open(Path(one), [Path(data)] if data else []) for one in paths]
        members = [Trained(run, run.choose_checkpoint(checkpoint)) for run in runs]
        if len({m.checkpoint.path.resolve() for m in members}) < len(
            {r.path.resolve() for r in runs}
        ):
            raise UserError(f"{checkpoint} is one file for all runs: name best, last or average")
        model = sentencepiece_model or bpe_codes
        return cls(Ensemble(members, device), Path(model) if model else None)

    def translate(
        self,
        lines: Iterable[str],
        beam: int | None = None,
        lenpen: float | None = None,
        tokenized: bool = False,
        *,
        split: bool = True,
        sample: bool = False,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> list[str]:
        """One translation for each line, in order. What the model cannot know is carried over.

        Args:
            beam, lenpen: by default, the recipe's.
            tokenized: for a run on Moses-tokenised text, take and give text in that form.
            split: translate a line sentence by sentence.
            sample: draw each word, by `seed` and at `temperature`. Both are 1 by default.
        """
        drawing: Any = {"sample": sample, "temperature": temperature, "seed": seed}
        return list(self.stream(lines, beam, lenpen, tokenized, split=split, **drawing))

    def nbest(self, lines: Iterable[str], count: int, **options: Any) -> list[list[Translation]]:
        """Each line's best translations or draws, best first. Options as in `translate`."""
        return list(self.stream_nbest(lines, count, **options))

    def stream(self, lines: Iterable[str], *args: Any, **options: Any) -> Iterator[str]:
        """`translate`, reading and yielding as it goes, `lines_at_once` at a time."""
        return (best.text for (best,) in self.stream_nbest(lines, None, *args, **options))

    def stream_nbest(
        self,
        lines: Iterable[str],
        count: int | None,
        beam: int | None = None,
        lenpen: float | None = None,
        tokenized: bool = False,
        lines_at_once: int = LINES_AT_ONCE,
        *,
        split: bool = True,
        sample: bool = False,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> Iterator[list[Translation]]:
        """`nbest`, reading and yielding as it goes."""
        _refuse_string(lines)
        decoding = self._decoding(beam, lenpen, count, sample, temperature)
        generator = _generator(sample, seed)
        for chunk in chunks(map(tidy, lines), lines_at_once):
            paragraphs = [self._text.take_apart(line, tokenized, split) for line in chunk]
            texts = [sentence.for_model for sentences in paragraphs for sentence in sentences]
            found = iter(self._models.translate(self._text.encode(texts), decoding, generator))
            for line, sentences in zip(chunk, paragraphs, strict=True):
                options = [next(found) for _ in sentences]
                yield self._put_together(line, sentences, options, count or 1)

    def logprob(
        self, sources: Iterable[str], targets: Iterable[str], tokenized: bool = False
    ) -> list[PairScore]:
        """How likely each target is as the translation of its source."""
        _refuse_string(sources, targets)
        return list(self.stream_logprob(zip(sources, targets, strict=True), tokenized))

    def stream_logprob(
        self, pairs: Iterable[tuple[str, str]], tokenized: bool = False
    ) -> Iterator[PairScore]:
        """`logprob`, reading and yielding as it goes."""
        numbers = itertools.count(1)
        for chunk in chunks(pairs, LINES_AT_ONCE):
            sides = (
                self._text.whole([pair[n] for pair in chunk], n == 1, tokenized) for n in (0, 1)
            )
            encoded = [
                ([*source, EOS], [*target, EOS]) for source, target in zip(*sides, strict=True)
            ]
            for pair, number in zip(encoded, numbers, strict=False):
                for ids, limit in zip(pair, self._models.max_positions, strict=True):
                    if len(ids) > limit:
                        raise UserError(
                            f"pair {number:,} has a side of {len(ids):,} subwords, and the model "
                            f"takes {limit:,}: split it, or leave it out"
                        )
            for (_, target), total in zip(encoded, self._models.logprobs(encoded), strict=True):
                yield PairScore(total, len(target))

    def word_point(self, word: str, side: Side = "source") -> Tensor:
        """On the hyperboloid, time first. That of several subwords is their centroid."""
        table = inside.word_points(self._only, _is_target(side))
        return table[self._word(word, side)].centroid().on_hyperboloid()

    def neighbours(
        self, word: str, count: int = 10, side: Side = "source"
    ) -> list[inside.Neighbour]:
        """The subwords nearest to a word's point, with their geodesic distances."""
        if count < 1:
            raise UserError(f"the number of neighbours must be 1 or more, not {count}")
        return inside.neighbours(self._only, self._word(word, side), _is_target(side), count)

    def sentence_point(self, sentence: str) -> Tensor:
        """The centroid of the encoder's points for a source sentence."""
        (ids,) = self._text.whole([sentence], False)
        return inside.sentence_point(self._only, ids).on_hyperboloid()

    def attention(self, source: str, target: str | None = None) -> inside.Attention:
        """Cross-attention while the model writes `target`, or else its own translation."""
        trained, (ids,) = self._only, self._text.whole([source], False)
        if target is None:
            written = self._models.translate([ids], trained.decoding())[0][0].ids
        else:
            (written,) = self._text.whole([target], True)
        return inside.attention(trained, ids, written)

    def export_vectors(
        self, path: Place, space: str = "hyperboloid", side: Side = "source"
    ) -> None:
        """Write each subword's point in word2vec's text format. `space` may be poincare."""
        words = self._only.target if _is_target(side) else self._only.source
        write_vectors(
            Path(path), words.symbols, inside.word_points(self._only, _is_target(side)), space
        )

    def export_onnx(self, path: Place) -> None:
        """Write a folder whose translate.py needs only onnxruntime and sentencepiece."""
        write_onnx_folder(Path(path), self._only, self._text.subword_model)

    @property
    def _only(self) -> Trained:
        if self._models.members[1:]:
            raise UserError("each run of an ensemble has points of its own: load one alone")
        return self._models.first

    def _word(self, word: str, side: Side) -> list[int]:
        """A subword as `neighbours` gives it, with its mark, stands for itself."""
        words = self._only.target if _is_target(side) else self._only.source
        is_marked = word.startswith(WORD_START) or word.endswith(CONTINUED)
        if is_marked and word in words.ids:
            return [words.ids[word]]
        (ids,) = self._text.whole([word], _is_target(side))
        if not ids or not all(words.counts[n] for n in ids):
            raise UserError(
                f"the {side}'s training text had nothing like {word!r}: try the other side"
            )
        return ids

    def _decoding(
        self,
        beam: int | None,
        lenpen: float | None,
        count: int | None,
        sample: bool,
        temperature: float | None,
    ) -> Decoding:
        if temperature is not None and not sample:
            raise UserError("a temperature is for sampling: add --sample, or sample=True")
        usual = self._models.first.decoding(beam, lenpen)
        if sample:
            return Decoding(
                beam or 1, usual.lenpen, count, 1.0 if temperature is None else temperature
            )
        return Decoding(beam or max(usual.beam, count or 1), usual.lenpen, count)

    def _put_together(
        self, line: str, sentences: list[Sentence], options: list[list[Hypothesis]], count: int
    ) -> list[Translation]:
        if not any(sentence.for_model for sentence in sentences):
            return [Translation(line, 0.0, 0.0)]
        if len(sentences) == 1:
            return [
                Translation(self._text.finish(sentences[0], h.ids), h.score, h.logprob)
                for h in options[0]
            ]
        return [
            Translation(
                join_sentences(map(self._text.finish, sentences, (part.ids for part in chosen))),
                *totals(chosen),
            )
            for chosen in best_combinations(options, count)
        ]


def _generator(sample: bool, seed: int | None) -> np.random.Generator | None:
    if seed is not None and not (sample and seed >= 0):
        raise UserError("a seed is for sampling, and 0 or more: add --sample, or sample=True")
    return np.random.default_rng(1 if seed is None else seed) if sample else None


def _is_target(side: str) -> bool:
    if side not in ("source", "target"):
        raise UserError(f"the side must be source or target, not {side!r}")
    return side == "target"


def _refuse_string(*lists: Iterable[str]) -> None:
    if any(isinstance(lines, str) for lines in lists):
        raise TypeError("pass a list of lines, not one string")
