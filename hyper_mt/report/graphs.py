"""Knowledge-graph runs side by side."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hyper_mt.errors import UserError
from hyper_mt.geometry.points import Points
from hyper_mt.kg.predictor import LinkPredictor
from hyper_mt.kg.run import GraphRun
from hyper_mt.kg.settings import flag_of
from hyper_mt.report import plots
from hyper_mt.report.cells import Spread, Table, differences, group_name
from hyper_mt.report.page import fill
from hyper_mt.runs.storage import load_checkpoint
from hyper_mt.support.progress import say

MEASURES = {"mrr": "MRR", "hits@1": "Hits@1", "hits@3": "Hits@3", "hits@10": "Hits@10"}


@dataclass(frozen=True)
class _Result:
    name: str
    predictor: LinkPredictor
    scores: dict[str, Any]
    history: list[tuple[int, float, float]]  # each validation's epoch, training loss and MRR


class GraphStudy:
    """Runs that differ only in their seeds make a group."""

    def __init__(self, runs: Sequence[Path], split: str) -> None:
        paths = list(dict.fromkeys(path.resolve() for path in runs))
        root, self.split = os.path.commonpath([path.parent for path in paths]), split
        groups: dict[tuple[Any, ...], list[_Result]] = {}
        facts = None
        for path in paths:
            predictor, name = LinkPredictor.load(path), str(path.relative_to(root))
            graph = predictor.graph
            own = (
                graph.entities,
                {(h, graph.relations[r], t) for h, r, t in graph.splits[split].tolist()},
            )
            if own != (facts := facts or own):
                raise UserError(
                    f"{path} has other entities or another {split} split than the runs before it, "
                    "so their scores cannot be compared: make a report for each"
                )
            say(f"{name}: ranking")
            settings = dataclasses.asdict(predictor.model.settings)
            flags = {
                flag_of(key): v for key, v in settings.items() if key not in ("seed", "benchmark")
            }
            flags["data"] = graph.fingerprint()[:8]
            history = load_checkpoint(GraphRun.open(path).checkpoint).get("history", [])
            result = _Result(name, predictor, predictor.evaluate(split), history)
            groups.setdefault(tuple(flags.items()), []).append(result)
        self.groups = list(groups.values())
        self.names = [group_name([result.name for result in group]) for group in self.groups]
        self._settings = [dict(flags) for flags in groups]

    def summary(self) -> Table:
        rows: Table = [
            [name, len(group), *(Spread([r.scores[key] for r in group], 3) for key in MEASURES)]
            for name, group in zip(self.names, self.groups, strict=True)
        ]
        return [["Runs", "Seeds", *MEASURES.values()], *rows]

    def by_relation(self) -> Table:
        counts = {
            name: row["triples"] for name, row in self.groups[0][0].scores["by_relation"].items()
        }
        rows: Table = [
            [
                name,
                counts[name],
                *(
                    Spread([r.scores["by_relation"][name]["mrr"] for r in g], 3)
                    for g in self.groups
                ),
            ]
            for name in sorted(counts, key=counts.__getitem__, reverse=True)
        ]
        return [["Relation", "Triples", *self.names], *rows]

    def render(self) -> str:
        def curves(column: int) -> plots.Lines:
            return [[{row[0]: row[column] for row in r.history} for r in g] for g in self.groups]

        return fill(
            "graphs.html",
            self.names,
            split=self.split,
            summary=self.summary(),
            by_relation=self.by_relation(),
            differences=differences(list(zip(self.names, self._settings, strict=True))),
            curves=plots.line_charts(
                [
                    ("Training loss", "epoch", "loss", curves(1)),
                    ("Validation MRR", "epoch", "MRR", curves(2)),
                ]
            ),
            embeddings=[(group[0].name, _embeddings(group[0].predictor)) for group in self.groups],
        )


def _embeddings(predictor: LinkPredictor) -> list[str]:
    graph = predictor.graph
    counts = torch.bincount(graph.splits["train"][:, ::2].flatten(), minlength=len(graph.entities))
    return plots.embeddings(Points.of(predictor.model.points), graph.entities, counts.tolist())
