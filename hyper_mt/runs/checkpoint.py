"""What one of fairseq's checkpoints tells of itself."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from hyper_mt.data.dictionary import Dictionary
from hyper_mt.data.folder import DataFolder, VocabularyFolder
from hyper_mt.errors import UserError
from hyper_mt.runs.provenance import imported_user_dirs
from hyper_mt.runs.settings import (
    Settings,
    as_mapping,
    describe,
    differences,
    training_settings,
    wiring,
)
from hyper_mt.runs.storage import load_checkpoint
from hyper_mt.support.progress import say

# The key of what we add to a checkpoint, and to fairseq's configuration.
OURS = "hyper_mt"
# Positions and layers need have no weights of their own, so the weights cannot bound them.
MAX_POSITIONS, MAX_LAYERS = 100_000, 1000


class Checkpoint:
    """Reading one runs no code from it, and refuses a damaged one.

    Attributes:
        notes: what hyper_mt added. Those of fairseq alone, and of format 1, have none.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.state = path, load_checkpoint(path)
        try:
            self.cfg: dict[str, Any] = self.state["cfg"]
            self.weights: dict[str, Tensor] = self.state["model"]
            self.notes: dict[str, Any] = dict(self.state.get(OURS, {}))
            self.updates = int(self.state["optimizer_history"][-1]["num_updates"])
            self.settings: Settings = training_settings(self.cfg)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UserError(
                f"{path} lacks the settings of its training: put a whole copy in its place"
            ) from None

    def group(self, name: str) -> dict[str, Any]:
        return as_mapping(self.cfg.get(name))

    @property
    def languages(self) -> tuple[str | None, str | None]:
        """fairseq stores none that it has inferred from the data."""
        task = self.group("task")
        source, target = self.notes.get("languages") or map(
            task.get, ("source_lang", "target_lang")
        )
        return source, target

    def is_finished(self, settings: Settings) -> bool:
        """Whether training with these settings has nothing to add."""
        # After an epoch's last batch, fairseq stores the next epoch's number.
        epoch = self.state["extra_state"]["train_iterator"]["epoch"]
        return 0 < settings["max-update"] <= self.updates or 0 < settings["max-epoch"] < epoch

    def data_folders(self, places: Sequence[Path] | None = None) -> Iterator[DataFolder]:
        """Those of the places that hold its languages; by default, where its data was."""
        if places is None:
            # A relative path began where training did, which is likely to be above the run.
            data = str(self.notes.get("data") or self.group("task").get("data")).split(":")[0]
            places = [start / data for start in (*self.path.resolve().parents, Path())]
        for place in dict.fromkeys(places):
            with contextlib.suppress(UserError, OSError):
                yield DataFolder.open(place, *self.languages)

    def vocabulary_fingerprints(self) -> list[str] | None:
        """Without notes, those of the dictionaries beside it, or else in its data folder."""
        if "vocabulary" in self.notes:
            return self.notes["vocabulary"]
        beside = [self.path.with_name(f"dict.{language}.txt") for language in self.languages]
        if all(path.is_file() for path in beside):
            return [Dictionary.read(path).fingerprint() for path in beside]
        return next((data.vocabulary_fingerprints() for data in self.data_folders()), None)

    def check_vocabulary(self, folder: VocabularyFolder) -> None:
        own = self.vocabulary_fingerprints()
        if own is None:
            say(f"{self.path} does not name its vocabulary, so that is not checked")
        elif own != folder.vocabulary_fingerprints():
            raise UserError(
                f"{self.path} was trained with another vocabulary than {folder.path}: use it with "
                "its own run, or prepare the data with --vocab-from that run"
            )

    def check_wiring(self, cfg: Mapping[str, Any], other: str) -> None:
        """Many settings change a model but the shape of no weight, so loading would not fail."""
        if changed := differences(wiring(self.cfg), wiring(cfg)):
            raise UserError(
                f"{self.path} holds another model than {other}: it has {describe(changed)}"
            )

    def check_user_dir(self) -> None:
        check_user_dir(self.state, self.path)

    def check_sizes(self) -> None:
        """Refuse what would take all memory to build, before any weight could fail to fit."""
        widest = max((w.shape[-1] for w in self.weights.values() if w.dim() > 1), default=0)
        limits = {
            "_dim": widest,
            "_heads": widest,
            "_layers": MAX_LAYERS,
            "_positions": MAX_POSITIONS,
        }
        for name, value in self.group("model").items():
            for ending, limit in limits.items():
                if str(name).endswith(ending) and isinstance(value, int | float) and value > limit:
                    raise UserError(
                        f"{self.path} is damaged, as its {name} of {value:,} cannot be right: "
                        "put a whole copy in its place"
                    )


def check_user_dir(state: Mapping[str, Any], where: object) -> None:
    """It is never imported for being named here: a checkpoint may be a stranger's."""
    trained_with = state["cfg"]["common"].get("user_dir")
    name = Path(str(trained_with or OURS)).name
    if name == OURS or imported_user_dirs or name in sys.modules:
        return
    message = (
        f"{where} was trained with the plugin {trained_with}: "
        "if you trust that, give it as --user-dir"
    )
    if OURS in state:
        raise UserError(message)
    say(f"warning: {message}")  # format 1 opened without it


def refuse_unknown(settings: Mapping[str, Any], known: set[str], where: object) -> None:
    if unknown := sorted(map(str, settings.keys() - known - {"_name"})):
        raise UserError(
            f"{where} has the model setting --{unknown[0].replace('_', '-')}, which this code does "
            "not know: use the code that trained it, or give its --user-dir"
        )
