"""A run's average checkpoint, which is its default only if the validation set agrees."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from hyper_mt.data.folder import DataFolder
from hyper_mt.decoding.ensemble import Ensemble
from hyper_mt.decoding.loading import stored_weights
from hyper_mt.decoding.trained import Trained
from hyper_mt.errors import UserError
from hyper_mt.evaluation.bleu import score
from hyper_mt.evaluation.testset import conventions_for, split_text, translate_split
from hyper_mt.geometry.manifold import manifold_of
from hyper_mt.optim.averaging import average_weights
from hyper_mt.runs.checkpoint import OURS, Checkpoint
from hyper_mt.runs.run import Run
from hyper_mt.runs.storage import save_checkpoint

AVERAGED_BY_DEFAULT = 5


@dataclass(frozen=True)
class Average:
    parts: list[Path]
    rival: Path  # the default without an average
    bleus: tuple[float, float] | None  # its own and the rival's; None without validation data

    @property
    def is_default(self) -> bool:
        return self.bleus is not None and self.bleus[0] >= self.bleus[1]


def write_average(run: Run, last: int | None, data: DataFolder | None) -> Average:
    """Of that many last checkpoints. Without `data`, the run's own is looked for."""
    steps = run.steps()
    count = min(AVERAGED_BY_DEFAULT, len(steps)) if last is None else last
    if not 1 <= count <= len(steps):
        raise UserError(
            f"{run.path} has {len(steps)} checkpoint(s): --last must be between 1 and that"
        )
    parts, rival = steps[-count:], run.best()
    checkpoint = Checkpoint(parts[-1])
    latest = Trained(run, checkpoint)
    manifolds = {name: manifold_of(w) for name, w in stored_weights(latest.model).items()}
    checkpoint.weights.update(
        average_weights((_weights(p, run, checkpoint) for p in parts), manifolds)
    )
    # What the last weights gave says nothing of these. If other code gave it, that must show.
    if latest.is_faithful and checkpoint.notes.pop("outputs", None):
        checkpoint.notes["outputs"] = Trained(run, checkpoint).sample_outputs()
    data, bleus = data or run.find_data(checkpoint), None
    if data is not None and data.has("valid"):
        bleus = _validate(run, checkpoint, data), _validate(run, rival, data)
    average = Average(parts, rival.path, bleus)
    checkpoint.state[OURS] = {**checkpoint.notes, "is_default": average.is_default}
    checkpoint.state.pop("last_optimizer_state", None)
    save_checkpoint(checkpoint.state, run.checkpoint("average"))
    return average


def _weights(path: Path, run: Run, latest: Checkpoint) -> dict[str, Tensor]:
    checkpoint = Checkpoint(path)
    checkpoint.check_vocabulary(run)
    checkpoint.check_wiring(latest.cfg, str(latest.path))
    return checkpoint.weights


def _validate(run: Run, checkpoint: Checkpoint, data: DataFolder) -> float:
    translations = translate_split(Ensemble([Trained(run, checkpoint)]), data, "valid")
    references = split_text(data, "valid", data.target)
    return score([references], [("", translations)], **conventions_for(run, references))[0].bleu
