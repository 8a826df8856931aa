"""What a run folder tells of its training, without its data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hyper_mt.errors import UserError
from hyper_mt.runs.checkpoint import load_checkpoint, settings_of, updates_of
from hyper_mt.runs.run import Run

Curve = dict[int, float]  # by update

# fairseq's groups of settings that shape a result, with the flag that chooses each, if one does.
_GROUPS = {
    "model": "arch",
    "optimizer": "optimizer",
    "lr_scheduler": "lr_scheduler",
    "criterion": "criterion",
    "optimization": None,
    "dataset": None,
}


@dataclass(frozen=True)
class Record:
    run: Run
    checkpoint: Path
    seed: int
    updates: int
    minutes: float
    label_smoothing: float
    trained_on: Path  # where the data was
    settings: dict[str, Any]  # equal for runs that differ only in their seeds
    training_loss: Curve
    validation_loss: Curve
    validation_bleu: Curve

    @classmethod
    def read(cls, path: Path) -> "Record":
        run = Run.open(path)
        checkpoint = run.choose_checkpoint()
        state = load_checkpoint(checkpoint)
        training, validation = (_scalars(run, log) for log in ("train_inner", "valid"))
        try:
            cfg = {name: settings_of(group) for name, group in state["cfg"].items()}
            others = {"data": run.data_fingerprint[:8], "checkpoint": checkpoint.name, **run.decode}
            return cls(
                run=run,
                checkpoint=checkpoint,
                seed=int(cfg["common"]["seed"]),
                updates=updates_of(state),
                minutes=state["extra_state"]["previous_training_time"] / 60,
                label_smoothing=float(cfg["criterion"].get("label_smoothing", 0)),
                trained_on=Path(cfg["task"]["data"]),
                settings={**_flags(cfg), **others},
                training_loss=training.get("nll_loss", {}),
                validation_loss=validation.get("nll_loss", {}),
                validation_bleu=validation.get("bleu", {}),
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UserError(
                f"{checkpoint} lacks the settings of its training: put a whole copy in its place"
            ) from None


def _flags(cfg: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The flags that are set and that shape the result."""
    # A Namespace repeats every group's settings, such as paths and the seed.
    elsewhere = {name for group in cfg.keys() - _GROUPS.keys() for name in cfg[group]}
    flags = {"distributed_world_size": cfg["distributed_training"]["distributed_world_size"]}
    for group, chooser in _GROUPS.items():
        if chooser:
            flags[chooser] = cfg[group]["_name"]
        flags |= {name: cfg[group][name] for name in sorted(cfg[group].keys() - elsewhere)}
    flags.pop("num_workers", None)
    return {f"--{name.replace('_', '-')}": value for name, value in flags.items() if value}


def _scalars(run: Run, log: str) -> dict[str, Curve]:
    """Where a resumed run has logged an update twice, the later value holds."""
    folder = run.path / "tensorboard" / log
    if not folder.is_dir():
        return {}
    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {
        tag: dict(sorted({event.step: event.value for event in events.Scalars(tag)}.items()))
        for tag in events.Tags()["scalars"]
    }
