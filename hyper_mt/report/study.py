"""Runs side by side: grouped by their settings, translated, scored and probed."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from hyper_mt.data.folder import DataFolder
from hyper_mt.data.text import read_as_written
from hyper_mt.decoding.trained import Trained
from hyper_mt.errors import UserError
from hyper_mt.evaluation.bleu import Score, score
from hyper_mt.evaluation.sharpness import Sharpness, measure_sharpness
from hyper_mt.evaluation.testset import (
    conventions_for,
    keep_translations,
    split_text,
    translate_split,
    translations_path,
)
from hyper_mt.plugin.datasets import read_ids
from hyper_mt.report.record import Record
from hyper_mt.support.progress import say

SHARPNESS_PAIRS = 256


@dataclass
class Result:
    """One run. What needs its data is None without that."""

    name: str
    record: Record
    parameters: int
    points: Tensor | None  # the output layer's, if it is hyperbolic
    is_faithful: bool  # this code computes what its own did
    translations: list[str] | None = None
    sharpness: Sharpness | None = None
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
        names = [result.name for result in self.results]
        stems = {re.sub(r"\d+(?=\D*$)", "*", name) for name in names}  # less the last number
        return stems.pop() if len(stems) == 1 < len(names) else ", ".join(names)


class Study:
    """The first run's group is the baseline, and its recipe says how all are scored."""

    def __init__(self, runs: Sequence[Path], data: Sequence[Path], split: str) -> None:
        paths = list(dict.fromkeys(path.resolve() for path in runs))
        records = [Record.read(path, data) for path in paths]
        self.split = split
        self.sources: list[str] = []
        self.references: list[str] = []
        self.groups: list[Group] = []
        folders = _find_data(records, data)
        for found in filter(None, folders):
            self._read_split(found)
        root = os.path.commonpath([path.parent for path in paths])
        for record, folder in zip(records, folders, strict=True):
            self._add(self._measure(str(record.run.path.relative_to(root)), record, folder))
        for group in self.groups:
            for result in group.results:
                self._score(result, None if group is self.groups[0] else self._partner(result))

    def _read_split(self, data: DataFolder) -> None:
        references = split_text(data, self.split, data.target)
        if self.references not in ([], references):
            raise UserError(
                f"{data.path} has another {self.split} set than the runs before it, "
                "so their scores cannot be compared: make a report for each"
            )
        self.references = references
        self.sources = split_text(data, self.split, data.source)

    def _measure(self, name: str, record: Record, data: DataFolder | None) -> Result:
        trained = Trained(record.run, record.checkpoint)
        model, network = trained.model, trained.network
        points = getattr(network.decoder.output, "points", None) if network else None
        parameters = sum(p.numel() for p in model.parameters())
        result = Result(
            name,
            record,
            parameters,
            None if points is None else points.detach(),
            trained.is_faithful,
        )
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
        result.translations = translate_split(trained, data, self.split)
        keep_translations(kept, result.translations)
        if data.has("train"):
            sides = (
                read_ids(data, "train", language, SHARPNESS_PAIRS) for language in data.languages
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


def _find_data(records: list[Record], given: Sequence[Path]) -> list[DataFolder | None]:
    """For each run, a folder with the content that it was trained on."""
    fingerprint = functools.cache(DataFolder.fingerprint)

    def among(folders: Iterable[DataFolder], record: Record) -> DataFolder | None:
        return next((f for f in folders if fingerprint(f) == record.run.data_fingerprint), None)

    for path in given:
        if not any(among(record.checkpoint.data_folders([path]), record) for record in records):
            raise UserError(f"none of the runs was trained on {path}: give their --data")
    places = [*given, *(f.path for record in records for f in record.checkpoint.data_folders())]
    return [among(record.checkpoint.data_folders(places), record) for record in records]
