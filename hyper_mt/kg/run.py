"""A knowledge-graph run folder: its settings, its graph and its checkpoints."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hyper_mt.errors import UserError
from hyper_mt.kg.graph import Graph
from hyper_mt.kg.settings import GraphSettings, flag_of
from hyper_mt.runs.storage import load_data, save_data
from hyper_mt.support.files import atomic_folder
from hyper_mt.support.manifests import Described

GRAPH = "graph.pt"


@dataclass(frozen=True)
class GraphRun(Described):
    MANIFEST, FORMAT = "kg.json", 1

    settings: dict[str, Any]
    data_fingerprint: str

    @classmethod
    def open(cls, path: Path) -> "GraphRun":
        if not cls.is_at(path):
            raise UserError(
                f"{path} has no {cls.MANIFEST}, so it is not a knowledge-graph run: "
                "make one with `hyper-mt kg train`"
            )
        return cls.read(path)

    @classmethod
    def start(cls, path: Path, graph: Graph, settings: GraphSettings) -> "GraphRun":
        """Make the folder, or make sure that an existing one holds the same experiment."""
        run = cls(path, dataclasses.asdict(settings), graph.fingerprint())
        if not cls.is_at(path):
            with atomic_folder(path) as folder:
                save_data(vars(graph), folder / GRAPH)
                dataclasses.replace(run, path=folder).save()
        begun = cls.open(path)
        if begun.data_fingerprint != run.data_fingerprint:
            raise UserError(
                f"{path} was trained on other data: leave out --data to go on with its own, "
                "or choose another --out"
            )
        # A resumed run may change what says only when to stop.
        free = {"benchmark", "patience"} | (set() if settings.lr_decay else {"epochs"})
        for name, value in begun.all_settings().items():
            if name not in free and run.settings.get(name) != value:
                raise UserError(
                    f"{path} was begun with {flag_of(name)} {value}: repeat that, "
                    "or choose another --out"
                )
        return dataclasses.replace(
            run, settings={name: run.settings[name] for name in begun.settings}
        )

    def all_settings(self) -> dict[str, Any]:
        """Of the settings that are newer than the run, it had the defaults."""
        return {**dataclasses.asdict(GraphSettings()), **self.settings}

    def predates(self, recipe: GraphSettings) -> bool:
        """Whether the recipe uses such a setting, and so has changed since the run began."""
        own, wanted = self.all_settings(), dataclasses.asdict(recipe)
        return any(own[name] != wanted[name] for name in wanted.keys() - self.settings.keys())

    def graph(self) -> Graph:
        return Graph(**load_data(self.path / GRAPH, "splits"))

    @property
    def checkpoint(self) -> Path:
        """One file for the last state and the best weights, so that no kill can part them."""
        return self.path / "checkpoint.pt"
