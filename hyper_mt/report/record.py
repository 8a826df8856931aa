"""What a run folder tells of its training, without its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.runs.run import Run
from hyper_mt.runs.settings import HOUSEKEEPING, Settings, spell

Curve = dict[int, float]  # by update


@dataclass(frozen=True)
class Record:
    run: Run
    checkpoint: Checkpoint
    seed: int
    minutes: float
    settings: Settings  # equal for runs that differ only in their seeds
    training_loss: Curve
    validation_loss: Curve
    validation_bleu: Curve

    @classmethod
    def read(cls, path: Path, data: Sequence[Path]) -> "Record":
        run = Run.open(path, data)
        checkpoint = run.choose_checkpoint()
        training, validation = (_scalars(run, checkpoint, log) for log in ("train_inner", "valid"))
        return cls(
            run=run,
            checkpoint=checkpoint,
            seed=checkpoint.settings["seed"],
            minutes=checkpoint.state.get("extra_state", {}).get("previous_training_time", 0) / 60,
            settings=_what_shapes(run, checkpoint),
            training_loss=training.get("nll_loss", {}),
            validation_loss=validation.get("nll_loss", {}),
            validation_bleu=validation.get("bleu", {}),
        )


def _what_shapes(run: Run, checkpoint: Checkpoint) -> Settings:
    """The flags that are set, and all else but the seed that shapes the result."""
    settings = {**checkpoint.settings, **run.settings}
    flags = {
        f"--{name}": spell(value)
        for name, value in settings.items()
        if value and name not in ("seed", *HOUSEKEEPING)
    }
    changes = "; ".join(
        f"{c['flag']} {spell(c['from'])} → {spell(c['to'])} at update {c['update']}"
        for c in run.changes
    )
    others = {
        "data": run.data_fingerprint[:8],
        "code": checkpoint.notes.get("code", "not recorded"),
        "first weights": checkpoint.notes.get("first_weights"),
        "changed on resuming": changes,
        "averaged": spell(run.current_average() is not None),
    }
    return {**flags, **{name: value for name, value in others.items() if value}, **run.decode}


def _scalars(run: Run, checkpoint: Checkpoint, log: str) -> dict[str, Curve]:
    """Where a resumed run has logged an update twice, the later value holds."""
    places = run.path / "tensorboard", checkpoint.group("common").get("tensorboard_logdir")
    folder = next((path for place in places if place and (path := Path(place, log)).is_dir()), None)
    if folder is None:
        return {}
    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {
        tag: dict(sorted({event.step: event.value for event in events.Scalars(tag)}.items()))
        for tag in events.Tags()["scalars"]
    }
