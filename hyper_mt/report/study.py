"""Runs side by side: grouped by their settings, translated, scored and probed."""

import contextlib
import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyper_mt.data.folder import DataFolder
from hyper_mt.data.text import read_as_written
from hyper_mt.decoding.ensemble import Ensemble
from hyper_mt.decoding.inside import Attention, attention, word_points
from hyper_mt.decoding.trained import Trained
from hyper_mt.errors import UserError
from hyper_mt.evaluation.bleu import Score, score
from hyper_mt.evaluation.sharpness import Sharpness, measure_sharpness
from hyper_mt.evaluation.testset import (
    conventions_for,
    keep_translations,
    split_sources,
    split_text,
    translate_split,
    translations_path,
)
from hyper_mt.geometry.points import Points
from hyper_mt.plugin.datasets import read_ids
from hyper_mt.report.cells import group_name
from hyper_mt.report.record import Record
from hyper_mt.support.progress import say

SHARPNESS_PAIRS, PICTURED_LETTERS = 256, 60


@dataclass
class Result:
    """One run. What needs its data is None without that."""

    name: str
    record: Record
    parameters: int
    points: Points | None  # the output layer's
    is_faithful: bool  # this code computes what its own did
    translations: list[str] | None = None
    sharpness: Sharpness | None = None
    attention: Attention | None = None  # on one sentence of the split
    score: Score | None = None  # with p-values against its partner in the first group


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seeds."""

    results: list[Result]

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def name(self) -> str:
        return group_name([result.name for result in self.results])


class Study:
    """The first run's group is the baseline, and its recipe says how all are scored."""

    def __init__(self, runs: Sequence[Path], data: Sequence[Path], split: str) -> None:
        paths = list(dict.fromkeys(path.resolve() for path in runs))
        records = [Record.read(path, data) for path in paths]
        self.split = split
        self.sources: list[str] = []
        self.references: list[str] = []
        self.groups: list[Group] = []
        folders, shared = _find_data(records, data)
        for found in filter(None, [shared] if shared else folders):
            self._read_split(found)
        root = os.path.commonpath([path.parent for path in paths])
        for record, folder in zip(records, folders, strict=True):
            self._add(
                self._measure(
                    str(record.run.path.relative_to(root)), record, folder, shared or folder
                )
            )
        for group in self.groups:
            for result in group.results:
                self._score(result, None if group is self.groups[0] else self._partner(result))

    def _read_split(self, data: DataFolder) -> None:
        references = split_text(data, self.split, data.target)
        if self.references not in ([], references):
            raise UserError(
                f"{data.path} has another {self.split} set than the runs before it, "
                "so their scores cannot be compared: name one --data to score them all on"
            )
        self.references = references
        self.sources = split_text(data, self.split, data.source)

    def _measure(
        self, name: str, record: Record, own: DataFolder | None, data: DataFolder | None
    ) -> Result:
        """`own` is what it was trained on, and `data` what it is scored on."""
        trained = Trained(record.run, record.checkpoint)
        model, result = trained.model, Result(name, record, 0, None, trained.is_faithful)
        result.parameters = sum(p.numel() for p in model.parameters())
        # A model of a researcher's own may lack the parts that these pictures show.
        with contextlib.suppress(AttributeError):
            result.points = word_points(trained, is_target=True)
        if data is None:
            say(f"{name}: its data has moved; give --data to score it")
            return result
        kept = translations_path(
            trained, data, self.split, trained.decoding(None, None), faithful=True
        )
        if not trained.is_faithful:
            # This code's score would be that of neither model.
            result.translations = list(read_as_written(kept)) if kept.is_file() else None
            if result.translations is None:
                say(f"{name}: to score it here, first run `hyper-mt evaluate` with its own code")
            return result
        say(f"{name}: translating, and measuring sharpness")
        models = Ensemble([trained])
        result.translations = translate_split(models, data, self.split)
        keep_translations(kept, result.translations)
        with contextlib.suppress(AttributeError, UserError):
            sources = split_sources(trained, data, self.split)
            result.attention = _attention(models, sources, self.sources)
        if own is not None and own.has("train"):
            sides = (
                read_ids(own, "train", language, SHARPNESS_PAIRS) for language in own.languages
            )
            limits = trained.max_positions
            pairs = [
                (s, t)
                for s, t in zip(*sides, strict=True)
                if len(s) <= limits[0] and len(t) <= limits[1]
            ]
            smoothing = record.checkpoint.settings.get("label-smoothing", 0)
            result.sharpness = measure_sharpness(model, pairs, smoothing)
        return result

    def _add(self, result: Result) -> None:
        for group in self.groups:
            if (group.first.record.settings, group.first.is_faithful) == (
                result.record.settings,
                result.is_faithful,
            ):
                group.results.append(result)
                return
        self.groups.append(Group([result]))

    def _partner(self, result: Result) -> Result:
        """The baseline's run with the same seed, or else its first."""
        baseline = self.groups[0]
        same_seed = (other for other in baseline.results if other.record.seed == result.record.seed)
        return next(same_seed, baseline.first)

    def _score(self, result: Result, partner: Result | None) -> None:
        if result.translations:
            outputs = [(r.name, r.translations) for r in (partner, result) if r and r.translations]
            conventions = conventions_for(self.groups[0].first.record.run, self.references)
            result.score = score([self.references], outputs, **conventions)[-1]


def _attention(models: Ensemble, sources: list[list[int]], texts: list[str]) -> Attention:
    """On the same sentence for each run, of a length that a picture has room for."""
    ids = sources[min(range(len(texts)), key=lambda n: abs(len(texts[n]) - PICTURED_LETTERS))]
    ((best,),) = models.translate([ids], models.first.decoding())
    return attention(models.first, ids, best.ids[: 3 * len(ids)])


def _find_data(
    records: list[Record], given: Sequence[Path]
) -> tuple[list[DataFolder | None], DataFolder | None]:
    """For each run, a folder with what it was trained on; and the given one, if it is alone."""
    fingerprint = functools.cache(DataFolder.fingerprint)

    def among(folders: Iterable[DataFolder], record: Record) -> DataFolder | None:
        return next((f for f in folders if fingerprint(f) == record.run.data_fingerprint), None)

    for path in given if given[1:] else []:
        if not any(among(record.checkpoint.data_folders([path]), record) for record in records):
            raise UserError(
                f"none of the runs was trained on {path}: give their --data, or that alone"
            )
    places = [*given, *(f.path for record in records for f in record.checkpoint.data_folders())]
    own = [among(record.checkpoint.data_folders(places), record) for record in records]
    if len(given) != 1:
        return own, None
    if len({record.run.languages for record in records}) > 1:
        raise UserError("the runs translate between different languages: make a report for each")
    return own, DataFolder.open(given[0], *records[0].run.languages)
