"""A run folder, which holds all that is needed to translate and names nothing outside itself."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from hyper_mt.data.folder import SUBWORDS, DataFolder
from hyper_mt.data.subwords import Subwords
from hyper_mt.errors import UserError
from hyper_mt.optim.averaging import average_weights
from hyper_mt.runs.checkpoint import load_checkpoint, save_checkpoint, updates_of
from hyper_mt.runs.recipe import Recipe, Settings
from hyper_mt.support.files import atomic_folder, read_manifest, write_manifest

MANIFEST = "run.json"
AVERAGED_BY_DEFAULT = 5


@dataclass(frozen=True)
class Run:
    path: Path
    source: str
    target: str
    moses: bool
    data_fingerprint: str
    decode: Settings
    score: Settings

    @classmethod
    def open(cls, path: Path) -> "Run":
        return read_manifest(cls, path / MANIFEST, "a run folder: make one with `hyper-mt train`")

    @classmethod
    def start(cls, path: Path, data: DataFolder, recipe: Recipe) -> "Run":
        """Make the folder, or make sure that an existing one was begun on the same data."""
        run = cls(
            path,
            data.source,
            data.target,
            data.moses,
            data.fingerprint(),
            recipe.decode,
            recipe.score,
        )
        if (path / MANIFEST).exists():
            if cls.open(path).data_fingerprint != run.data_fingerprint:
                raise UserError(
                    f"{path} was trained on other data than {data.path}: give the same --data, "
                    "or another --out"
                )
            return run
        with atomic_folder(path) as folder:
            for file in (
                data.path / SUBWORDS,
                data.dictionary(data.source),
                data.dictionary(data.target),
            ):
                shutil.copyfile(file, folder / file.name)
            write_manifest(run, folder / MANIFEST)
        return run

    def save(self) -> None:
        write_manifest(self, self.path / MANIFEST)

    def subwords(self) -> Subwords:
        return Subwords(self.path / SUBWORDS)

    @property
    def dictionary(self) -> Path:
        """fairseq's list of the subwords, each with its count in the training data."""
        return self.path / f"dict.{self.target}.txt"

    def checkpoint(self, name: str) -> Path:
        return self.path / f"checkpoint_{name}.pt"

    def choose_checkpoint(self, name: str | None = None) -> Path:
        """The one named; else an average that is up to date, the best, or the last."""
        if name is not None:
            path = next(
                (p for p in (self.checkpoint(name), self.path / name, Path(name)) if p.is_file()),
                None,
            )
            if path is None:
                raise UserError(
                    f"{self.path} has no checkpoint {name!r}: try best, last, "
                    "average or a file name"
                )
            return path
        average, best, last = map(self.checkpoint, ("average", "best", "last"))
        if average.is_file() and (not last.is_file() or _updates(average) >= _updates(last)):
            return average
        if not (best.is_file() or last.is_file()):
            raise UserError(
                f"{self.path} has no checkpoint yet: let `hyper-mt train` run for longer"
            )
        return best if best.is_file() else last

    def average(self, last: int | None = None) -> list[Path]:
        """Write the average of the last checkpoints, and return which those were."""
        pattern = re.compile(r"checkpoint(\d+|_\d+_\d+|_last)\.pt")
        by_updates = {
            _updates(p): p
            for p in sorted(self.path.iterdir(), reverse=True)
            if pattern.fullmatch(p.name)
        }
        if last is None:
            last = min(AVERAGED_BY_DEFAULT, len(by_updates))
        if not 1 <= last <= len(by_updates):
            raise UserError(
                f"{self.path} has {len(by_updates)} checkpoint(s): "
                "--last must be between 1 and that"
            )
        chosen = [by_updates[updates] for updates in sorted(by_updates)[-last:]]
        state = load_checkpoint(chosen[-1])
        state["model"] = average_weights(load_checkpoint(path)["model"] for path in chosen)
        state.pop("last_optimizer_state", None)
        save_checkpoint(state, self.checkpoint("average"))
        return chosen


def _updates(path: Path) -> int:
    return updates_of(load_checkpoint(path))
