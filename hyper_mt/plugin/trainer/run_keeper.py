"""Keeping a run folder one run: what may continue it, and the record of its settings."""

import dataclasses
import filecmp
import hashlib
import logging
from pathlib import Path
from typing import Any

import torch
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.transformer import TransformerModel
from fairseq.registry import REGISTRIES
from fairseq.tasks.translation import TranslationTask
from omegaconf import OmegaConf
from torch import nn

from hyper_mt.data.folder import DataFolder
from hyper_mt.errors import UserError
from hyper_mt.plugin.decoding import FairseqModel, check_model_settings
from hyper_mt.plugin.model import HyperTransformer
from hyper_mt.plugin.user_dirs import import_user_dir
from hyper_mt.runs.checkpoint import OURS, Checkpoint
from hyper_mt.runs.conventions import DECODE
from hyper_mt.runs.provenance import Code, imported_user_dirs, sample_outputs
from hyper_mt.runs.run import Run, checkpoints_in
from hyper_mt.runs.settings import HOUSEKEEPING, describe, differences, spell, training_settings
from hyper_mt.support.progress import say

logger = logging.getLogger(__name__)

# The files that plugin runs have just written, which fairseq goes on to copy.
SAVED: set[Path] = set()
# The saved optimizer state, or the best score so far, would mean something else.
_FIXED = """task criterion optimizer best-checkpoint-metric maximize-best-checkpoint-metric
    init-gain matrix-optimizer""".split()


class Finished(SystemExit):
    """There is nothing left to train. fairseq would take one more update at each start."""


class RunKeeper:
    def __init__(self, cfg: Any, task: Any) -> None:
        self.cfg = plain_configuration(cfg)
        self.settings = training_settings(self.cfg)
        self.path = Path(cfg.checkpoint.save_dir)
        self.last = self.path / f"checkpoint_last{cfg.checkpoint.checkpoint_suffix}.pt"
        self.is_master = cfg.distributed_training.distributed_rank == 0
        self.data = _data_of(task)
        # fairseq may have imported the plugin before the plugin's own `import hyper_mt.plugin`.
        if cfg.common.user_dir:
            import_user_dir(cfg.common.user_dir)
        self.code = Code(imported_user_dirs)
        self.changes: list[dict[str, Any]] = []
        self.first_weights: str | None = None  # of a run that was fine-tuned
        self.run: Run | None = None

    def admit(self, start: Path, model: nn.Module, resets: bool) -> None:
        """Refuse to train from `start` if that would lose weights, or make a misleading run."""
        suffix = self.cfg["checkpoint"]["checkpoint_suffix"]
        existing = [path for path in checkpoints_in(self.path) if path.stem.endswith(suffix)]
        if not start.is_file() and start.absolute() != self.last.absolute():
            raise UserError(f"there is no checkpoint {start} to start from: check the path")
        checkpoint = Checkpoint(start) if start.is_file() else None
        if existing and (checkpoint is None or resets or not self._is_latest(checkpoint, existing)):
            raise UserError(
                f"{self.path} has trained weights that this command would replace, not continue: "
                f"train in another folder, or put the checkpoint to go on from at {self.last.name}"
                + (" and leave out the --reset flags" if resets else "")
            )
        if checkpoint is not None:
            self._check_weights(checkpoint, model)
            if resets:
                self.first_weights = hashlib.sha256(start.read_bytes()).hexdigest()[:8]
            else:
                self._continue(checkpoint)

    def begin(self) -> None:
        """Make the folder hold all that is needed to translate, and say what it is."""
        if self.run is not None or self.data is None or self.cfg["checkpoint"]["no_save"]:
            return
        recipe, generation = self.cfg.get(OURS), self.cfg["generation"]
        if recipe:
            conventions = recipe["recipe_decode"], recipe["recipe_score"]
        elif Run.is_at(self.path):
            conventions = Run.read(self.path).decode, Run.read(self.path).score
        else:
            conventions = {name: generation[name] for name in DECODE}, {}
        run = Run.of(self.path, self.data, *conventions)
        self.run = dataclasses.replace(run, settings=self.settings, changes=self.changes)
        self.run.begin(self.data)

    def notes(self, model: nn.Module) -> dict[str, Any]:
        """What each checkpoint needs to tell, wherever it is copied to."""
        notes: dict[str, Any] = {
            "changes": self.changes,
            "first_weights": self.first_weights,
            "code": self.code.fingerprint,
        }
        if self.data is not None:
            notes["data"] = str(self.data.path.resolve())
            notes["languages"] = self.data.languages
            notes["vocabulary"] = self.data.vocabulary_fingerprints()
            notes["outputs"] = _outputs_of(model)
        return notes

    def note_saved(self, path: Path) -> None:
        SAVED.add(path.absolute())
        if self.run is not None:
            self.run.save()

    def _is_latest(self, checkpoint: Checkpoint, existing: list[Path]) -> bool:
        if self.last.is_file() and filecmp.cmp(checkpoint.path, self.last, shallow=False):
            return True
        is_own = any(checkpoint.path.samefile(path) for path in existing)
        return is_own and all(Checkpoint(path).updates <= checkpoint.updates for path in existing)

    def _check_weights(self, checkpoint: Checkpoint, model: nn.Module) -> None:
        check_model_settings(checkpoint.cfg["model"], checkpoint.path)
        _fill_in_defaults(checkpoint)
        if self.data is not None:
            checkpoint.check_vocabulary(self.data)
        checkpoint.check_wiring(self.cfg, "this command's")
        for name, weight in model.state_dict().items():
            if name in checkpoint.weights and checkpoint.weights[name].shape != weight.shape:
                raise UserError(
                    f"{checkpoint.path} holds another model than this command's: its {name} has "
                    "another shape. Repeat its flags"
                )

    def _continue(self, checkpoint: Checkpoint) -> None:
        checkpoint.check_user_dir()
        begun = Run.read(self.path) if Run.is_at(self.path) and checkpoints_in(self.path) else None
        if self.data and begun and begun.data_fingerprint != self.data.fingerprint():
            raise UserError(
                f"{self.path} was trained on other data than {self.data.path}, or in the other "
                "direction: give the same, or train in another folder"
            )
        changed = differences(training_settings(checkpoint.cfg), self.settings)
        changed = {name: values for name, values in changed.items() if name not in HOUSEKEEPING}
        if fixed := {name: changed[name] for name in _FIXED if name in changed}:
            raise UserError(
                f"{self.path} was begun with {describe(fixed)}: repeat that, or train in another "
                "folder with --finetune-from-model"
            )
        code = checkpoint.notes.get("code", "the first release")
        if checkpoint.is_finished(self.settings):
            if changed:
                raise finished_otherwise(self.path, changed)
            if self.is_master:
                by = "" if code == self.code.fingerprint else ", by other code than this"
                say(f"{self.path} has finished already{by}: raise --max-update to train on")
            raise Finished
        self.first_weights = checkpoint.notes.get("first_weights")
        self.changes = list(checkpoint.notes.get("changes", []))
        flags = {f"--{name}": values for name, values in changed.items()}
        for name, (old, new) in {
            **flags,
            **differences({"code": code}, {"code": self.code.fingerprint}),
        }.items():
            self.changes.append(
                {"update": checkpoint.updates, "flag": name, "from": old, "to": new}
            )
            logger.info(
                "from update %d on, %s is %s, not %s",
                checkpoint.updates,
                name,
                spell(new),
                spell(old),
            )


def plain_configuration(cfg: Any) -> Any:
    """As a checkpoint holds it."""
    return OmegaConf.to_container(cfg, resolve=True, enum_to_str=True)


def finished_otherwise(path: Path, changed: dict[str, tuple[Any, Any]]) -> UserError:
    return UserError(
        f"{path} has finished, with {describe(changed)}: train in another folder, or go on "
        "with a higher --max-update as a flag"
    )


def _outputs_of(model: Any) -> list[float] | None:
    """None for a model whose outputs could not be compared on another device."""
    weight = next(model.parameters())
    if weight.dtype != torch.float32 or not isinstance(model, HyperTransformer | TransformerModel):
        return None
    sizes, was_training = (
        [len(side.dictionary) for side in (model.encoder, model.decoder)],
        model.training,
    )
    outputs = sample_outputs(
        FairseqModel(model).eval(), sizes, model.max_positions(), weight.device
    )
    model.train(was_training)
    return outputs


def _data_of(task: Any) -> DataFolder | None:
    """None for a task that is not translation from one folder."""
    if not isinstance(task, TranslationTask):
        return None
    try:
        return DataFolder.open(
            Path(task.cfg.data.split(":")[0]), task.cfg.source_lang, task.cfg.target_lang
        )
    except UserError:
        return None


def _fill_in_defaults(checkpoint: Checkpoint) -> None:
    """A setting that is newer than the checkpoint had its default there."""
    parts = {name: registry["registry"] for name, registry in REGISTRIES.items()}
    for group, registry in {"model": ARCH_MODEL_REGISTRY, **parts}.items():
        stored = checkpoint.cfg.get(group)
        if isinstance(stored, dict) and (
            kind := getattr(registry.get(stored.get("_name")), "__dataclass", None)
        ):
            for name, default in vars(kind()).items():
                if isinstance(default, bool | int | float) or (
                    isinstance(default, str) and "${" not in default
                ):
                    stored.setdefault(name, default)
