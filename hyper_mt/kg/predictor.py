"""A trained link predictor: its scores on a split, and its answers by name."""

import difflib
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hyper_mt.data.text import squeeze
from hyper_mt.errors import UserError
from hyper_mt.kg.graph import SPLITS, Answers, Graph
from hyper_mt.kg.model import GraphModel
from hyper_mt.kg.ranking import ranks_of_split, summarize
from hyper_mt.kg.run import GraphRun
from hyper_mt.kg.settings import GraphSettings
from hyper_mt.runs.storage import load_checkpoint


@dataclass(frozen=True)
class Candidate:
    name: str
    score: float
    known: str | None  # the split that holds this fact, if any does


class LinkPredictor:
    """`LinkPredictor.load(RUN).predict(head="dog", relation="is_a")`."""

    def __init__(self, graph: Graph, model: GraphModel) -> None:
        self.graph, self.model = graph, model
        self._answers = {split: Answers(graph, [split]) for split in SPLITS}

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "cpu") -> "LinkPredictor":
        """The run's best model on the validation split."""
        run = GraphRun.open(Path(path))
        if not run.checkpoint.exists():
            raise UserError(f"{path} has no checkpoint yet: let `hyper-mt kg train` run for longer")
        try:
            graph = run.graph()
            model = GraphModel(
                len(graph.entities), len(graph.relations), GraphSettings(**run.settings)
            )
            model.load_state_dict(load_checkpoint(run.checkpoint)["best_model"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise UserError(
                f"the files in {path} do not belong together: restore the run from a copy"
            ) from error
        return cls(graph, model.to(device))

    def evaluate(self, split: str = "test") -> dict[str, Any]:
        """Filtered `mrr` and `hits@k` over head and tail queries, overall and `by_relation`."""
        ranks = ranks_of_split(self.model, self.graph, split, Answers(self.graph, SPLITS))
        relations = self.graph.splits[split][:, 1]
        by_relation = {
            self.graph.relations[r]: {
                "triples": int((relations == r).sum()),
                **summarize(ranks[:, relations == r]),
            }
            for r in relations.unique().tolist()
        }
        return {
            "split": split,
            "triples": len(relations),
            **summarize(ranks),
            "by_relation": by_relation,
        }

    @torch.no_grad()
    def predict(
        self, *, relation: str, head: str | None = None, tail: str | None = None, top: int = 10
    ) -> list[Candidate]:
        """The best tails for a head, or the best heads for a tail."""
        if (head is None) == (tail is None) or top < 1:
            raise UserError("give either a head or a tail, and ask for 1 candidate or more")
        entity = _look_up(head or tail or "", self.graph.entities, "entity")
        index = _look_up(relation, self.graph.relations, "relation")
        query = torch.tensor([[entity, index + (len(self.graph.relations) if head is None else 0)]])
        heads, relations = query.to(self.model.points.device).T
        scores = (
            self.model.against_all(self.model.queries(heads, relations)) + self.model.offsets(heads)
        )[0]
        known = {
            t: split
            for split in reversed(SPLITS)
            for t in self._answers[split].of(query)[1].tolist()
        }
        best = scores.topk(min(top, len(scores))).indices.tolist()
        return [Candidate(self.graph.entities[i], scores[i].item(), known.get(i)) for i in best]


def _look_up(name: str, names: list[str], kind: str) -> int:
    name = squeeze(unicodedata.normalize("NFC", name))
    if name in names:
        return names.index(name)
    spellings = {known.casefold(): known for known in names}
    nearest = difflib.get_close_matches(
        name.casefold(), spellings, n=3
    ) or difflib.get_close_matches(name.casefold(), spellings, n=3, cutoff=0)
    raise UserError(
        f"unknown {kind} {name!r}; nearest spellings: {', '.join(spellings[s] for s in nearest)}"
    )
