"""A run folder: checkpoints, and all else that is needed to translate with them."""

import dataclasses
import filecmp
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hyper_mt.data.folder import DataFolder, VocabularyFolder
from hyper_mt.errors import UserError
from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.runs.conventions import DECODE, SCORE, check_decoding, check_scoring
from hyper_mt.runs.settings import Settings
from hyper_mt.support.files import copy_file

_STEPS = re.compile(r"checkpoint(\d+|_\d+_\d+|_last)\.pt")


@dataclass(frozen=True)
class Run(VocabularyFolder):
    """From `hyper-mt train`, `fairseq-train` or `fairseq-hydra-train`.

    Attributes:
        settings, changes: a copy of the last checkpoint's, for people and for the report.
        is_prepared: the data came from `hyper-mt prepare`, so `moses` is known.
        borrowed: the data folder, if this one lacks the vocabulary.
    """

    MANIFEST, FORMAT = "run.json", 2

    data_fingerprint: str = ""
    decode: Settings = field(default_factory=DECODE.copy)
    score: Settings = field(default_factory=SCORE.copy)
    settings: Settings = field(default_factory=dict)
    changes: list[Settings] = field(default_factory=list)
    is_prepared: bool = True
    borrowed: Path = field(default=Path(), repr=False)

    @classmethod
    def open(cls, path: Path, data: Sequence[Path] = ()) -> "Run":
        """Also a folder of nothing but checkpoints, whose data is in its place or among `data`."""
        if cls.is_at(path):
            return cls.read(path)
        if not checkpoints_in(path):
            raise UserError(
                f"{path} has no run.json and no checkpoint, so it is not a run folder: "
                "make one with `hyper-mt train` or `fairseq-train`"
            )
        checkpoint = Checkpoint(max(checkpoints_in(path)))
        folder = _data_of(checkpoint, data)
        generation = checkpoint.group("generation")
        return dataclasses.replace(
            cls.of(path, folder, {name: generation.get(name, DECODE[name]) for name in DECODE}, {}),
            borrowed=folder.path,
        )

    @classmethod
    def of(cls, path: Path, data: DataFolder, decode: Settings, score: Settings) -> "Run":
        """Tokenised text is scored as it is, unless `score` says otherwise."""
        if not data.is_prepared and data.dictionary(data.target).is_tokenized:
            score = {"tokenize": "none", **score}
        conventions = {**DECODE, **decode}, {**SCORE, **score}
        described = (
            *data.languages,
            data.moses,
            data.alphabets,
            data.openers,
            data.fingerprint(),
            *conventions,
        )
        return cls(path, *described, is_prepared=data.is_prepared)

    def check(self) -> None:
        super().check()
        check_decoding(**self.decode)
        check_scoring(**self.score)
        if not all(change.keys() == {"update", "flag", "from", "to"} for change in self.changes):
            raise ValueError("each of changes needs update, flag, from and to")

    @property
    def vocabulary_path(self) -> Path:
        return self.path if self.is_at(self.path) else self.borrowed

    def begin(self, data: DataFolder) -> None:
        """Copy the vocabulary. The manifest comes first, so that a kill leaves a run folder."""
        paths = [*map(data.dictionary_path, data.languages), *filter(None, [data.subword_model()])]
        copies = {path: self.path / path.name for path in paths}
        stale = [
            p for p, copy in copies.items() if not (copy.exists() and filecmp.cmp(p, copy, False))
        ]
        if not self.is_at(self.path) and (
            taken := [copies[p] for p in stale if copies[p].exists()]
        ):
            raise UserError(f"{taken[0]} belongs to other data: save the run in another folder")
        if not (self.is_at(self.path) and checkpoints_in(self.path)):
            self.save()
        for path in stale:
            copy_file(path, copies[path])

    def checkpoint(self, name: str) -> Path:
        return self.path / f"checkpoint_{name}.pt"

    def choose_checkpoint(self, name: str | None = None) -> Checkpoint:
        """The one named; else an average that is up to date and no worse, or the best one."""
        if name is not None:
            return self._named(name)
        average = self.current_average()
        return average if average and average.notes.get("is_default", True) else self.best()

    def current_average(self) -> Checkpoint | None:
        """None if training has gone on since."""
        if not self.checkpoint("average").is_file():
            return None
        average, last = Checkpoint(self.checkpoint("average")), self.checkpoint("last")
        return None if last.is_file() and Checkpoint(last).updates > average.updates else average

    def best(self) -> Checkpoint:
        """On the validation set; without one, the latest."""
        for name in "best", "last":
            if self.checkpoint(name).is_file():
                return Checkpoint(self.checkpoint(name))
        if latest := self.steps() or checkpoints_in(self.path):
            return Checkpoint(latest[-1])
        raise UserError(f"{self.path} has no checkpoint yet: let training run for longer")

    def steps(self) -> list[Path]:
        """One checkpoint for each update that has any, in order."""
        paths = [path for path in checkpoints_in(self.path) if _STEPS.fullmatch(path.name)]
        by_updates = {Checkpoint(path).updates: path for path in reversed(paths)}
        return [by_updates[updates] for updates in sorted(by_updates)]

    def find_data(self, checkpoint: Checkpoint) -> DataFolder | None:
        """The data that it was trained on, if that is still in its place."""
        found = checkpoint.data_folders()
        return next((data for data in found if data.fingerprint() == self.data_fingerprint), None)

    def _named(self, name: str) -> Checkpoint:
        paths = (self.checkpoint(name), self.path / name, Path(name))
        if (path := next((path for path in paths if path.is_file()), None)) is None:
            raise UserError(
                f"{self.path} has no checkpoint {name!r}: try best, last, average or a file name"
            )
        checkpoint = Checkpoint(path)
        if checkpoints_in(self.path):
            checkpoint.check_wiring(self._reference_cfg(checkpoint), f"the run {self.path}")
        if checkpoint.languages not in (self.languages, (None, None)):
            raise UserError(
                f"{path} translates {'-'.join(map(str, checkpoint.languages))}, and {self.path} "
                f"{'-'.join(self.languages)}: name the run that it belongs to"
            )
        return checkpoint

    def _reference_cfg(self, named: Checkpoint) -> Any:
        """A damaged best checkpoint must not keep the run's other ones from being used."""
        try:
            return self.best().cfg
        except UserError:
            return named.cfg


def checkpoints_in(path: Path) -> list[Path]:
    return sorted(path.glob("checkpoint*.pt"))


def _data_of(checkpoint: Checkpoint, given: Sequence[Path]) -> DataFolder:
    """Of the given folders, one with the checkpoint's vocabulary; or else the one that it names."""
    vocabulary = checkpoint.vocabulary_fingerprints()
    for folder in *checkpoint.data_folders(given), *checkpoint.data_folders():
        if vocabulary in (None, folder.vocabulary_fingerprints()):
            return folder
    raise UserError(
        f"{checkpoint.path.parent} has no dictionaries, and its data is not at "
        f"{checkpoint.group('task').get('data')}: give that folder as --data"
    )
