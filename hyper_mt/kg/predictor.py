"""A trained link predictor: its scores on a split, and its answers by name."""

import difflib
import os
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyper_mt.data.text import squeeze
from hyper_mt.errors import UserError
from hyper_mt.export.vectors import write_vectors
from hyper_mt.geometry.points import Points
from hyper_mt.kg.graph import SPLITS, Answers, Graph
from hyper_mt.kg.model import GraphModel
from hyper_mt.kg.ranking import CHUNK_SCORES, MIN_CHUNK_ROWS, ranks_of_split, summarize
from hyper_mt.kg.run import GraphRun
from hyper_mt.kg.settings import GraphSettings
from hyper_mt.runs.storage import load_checkpoint

Query = tuple[str | None, str, str | None]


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
        self._entities, self._relations = (
            {name: n for n, name in enumerate(names)} for names in (graph.entities, graph.relations)
        )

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

    def predict(
        self, *, relation: str, head: str | None = None, tail: str | None = None, top: int = 10
    ) -> list[Candidate]:
        """The best tails for a head, or the best heads for a tail."""
        return next(self.predict_all([(head, relation, tail)], top))

    def predict_all(self, queries: Iterable[Query], top: int = 10) -> Iterator[list[Candidate]]:
        """`predict` for each (head, relation, tail), with None for the one that is asked for."""
        if top < 1:
            raise UserError("ask for 1 candidate or more")
        # A misspelt name is found before any answer is given.
        numbered = torch.tensor([self._numbered(*query) for query in queries]).view(-1, 2)
        rows = max(CHUNK_SCORES // len(self.graph.entities), MIN_CHUNK_ROWS)
        return (
            best for part in numbered.split(rows) if len(part) for best in self._answer(part, top)
        )

    def export_vectors(self, path: str | os.PathLike[str], space: str = "hyperboloid") -> None:
        """Write each entity's point in word2vec's text format. `space` may be poincare."""
        write_vectors(Path(path), self.graph.entities, Points.of(self.model.points), space)

    def _numbered(self, head: str | None, relation: str, tail: str | None) -> tuple[int, int]:
        if (head is None) == (tail is None):
            raise UserError("give either a head or a tail")
        entity = _look_up(head or tail or "", self._entities, "entity")
        index = _look_up(relation, self._relations, "relation")
        return entity, index + (len(self._relations) if head is None else 0)

    @torch.no_grad()
    def _answer(self, numbered: Tensor, top: int) -> list[list[Candidate]]:
        heads, relations = numbered.to(self.model.points.device).unbind(1)
        queries, names = self.model.queries(heads, relations), self.graph.entities
        best = self.model.against_all(queries, heads, relations).topk(min(top, len(names)))
        scores = best.values + self.model.offsets(heads, queries)
        known = {
            pair: split
            for split in reversed(SPLITS)
            for pair in zip(
                *(part.tolist() for part in self._answers[split].of(numbered)), strict=True
            )
        }
        return [
            [Candidate(names[n], score, known.get((row, n))) for n, score in zip(*own, strict=True)]
            for row, own in enumerate(zip(best.indices.tolist(), scores.tolist(), strict=True))
        ]


def _look_up(name: str, numbers: dict[str, int], kind: str) -> int:
    name = squeeze(unicodedata.normalize("NFC", name))
    if name in numbers:
        return numbers[name]
    spellings = {known.casefold(): known for known in numbers}
    nearest = difflib.get_close_matches(
        name.casefold(), spellings, n=3
    ) or difflib.get_close_matches(name.casefold(), spellings, n=3, cutoff=0)
    raise UserError(
        f"unknown {kind} {name!r}; nearest spellings: {', '.join(spellings[s] for s in nearest)}"
    )
