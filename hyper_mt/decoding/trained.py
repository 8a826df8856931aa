"""One checkpoint of a run, as a model."""

import functools
from typing import Any

from hyper_mt.decoding.loading import load_model
from hyper_mt.decoding.search import Decoding
from hyper_mt.errors import UserError
from hyper_mt.runs.checkpoint import Checkpoint
from hyper_mt.runs.provenance import are_alike, imported_user_dirs, sample_outputs
from hyper_mt.runs.run import Run
from hyper_mt.support.progress import say
from hyper_mt.transformer.model import Transformer


class Trained:
    """The checkpoint's weights, in the model as today's code defines it.

    Attributes:
        model: maps (source, previous) to logits.
        is_faithful: it computes what it did in training, as far as the checkpoint tells.
    """

    def __init__(self, run: Run, checkpoint: Checkpoint) -> None:
        checkpoint.check_vocabulary(run)
        checkpoint.check_user_dir()
        self.run, self.checkpoint = run, checkpoint
        self.source, self.target = map(run.dictionary, run.languages)
        self._load(through_fairseq=bool(imported_user_dirs))
        if not self.is_faithful and isinstance(self.model, Transformer):
            self._load(through_fairseq=True)  # the edit may be in the plugin
        if not self.is_faithful:
            say(f"warning: {checkpoint.path} was trained by other code, which gave other outputs")
        if warning := checkpoint.notes.get("warning"):
            say(f"{checkpoint.path}: {warning}")

    def _load(self, through_fairseq: bool) -> None:
        self.model: Any = load_model(self.checkpoint, self.source, self.target, through_fairseq)
        stored = self.checkpoint.notes.get("outputs")
        self.is_faithful = stored is None or are_alike(stored, self.sample_outputs())

    def sample_outputs(self) -> list[float]:
        return sample_outputs(self.model, (len(self.source), len(self.target)), self.max_positions)

    @property
    def network(self) -> Transformer | None:
        """None for a Euclidean model."""
        return next((m for m in self.model.modules() if isinstance(m, Transformer)), None)

    @functools.cached_property
    def max_positions(self) -> tuple[int, int]:
        if (network := self.network) is None:
            return self.model.model.max_positions()
        return network.config.max_source_positions, network.config.max_target_positions

    def decoding(self, beam: int | None = None, lenpen: float | None = None) -> Decoding:
        """By default, the run's own."""
        own = self.run.decode
        return Decoding(
            own["beam"] if beam is None else beam, own["lenpen"] if lenpen is None else lenpen
        )

    def check_partner(self, other: "Trained") -> None:
        """Refuse one that cannot be in an ensemble with this."""
        for what, read in (
            ("languages", lambda one: one.run.languages),
            ("vocabularies", lambda one: (one.source.symbols, one.target.symbols)),
            ("tokenisations", lambda one: one.run.moses),
        ):
            if read(self) != read(other):
                raise UserError(
                    f"{self.run.path} and {other.run.path} have different {what}, so they make no "
                    "ensemble: train both on one data folder, or prepare with --vocab-from"
                )
