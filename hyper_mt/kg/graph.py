"""A knowledge graph as numbers, and the answers that its facts give to each query."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from hyper_mt.data.compression import find_file
from hyper_mt.data.download import Download, fetch, member_lines
from hyper_mt.data.text import read_lines
from hyper_mt.errors import UserError
from hyper_mt.kg.triples import Triple, parse_triples

SPLITS = ("train", "valid", "test")
# Ranks are counted in float32, which is exact up to here.
MAX_ENTITIES = 1 << 24

_CONVE = "https://github.com/TimDettmers/ConvE/raw/f3c0eb286025410fa5b4c04696c918264163d0ca"
DOWNLOADS = {
    name: Download(f"{_CONVE}/{name}.tar.gz", f"sha256:{checksum}")
    for name, checksum in {
        "WN18RR": "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060",
        "FB15k-237": "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8",
        "umls": "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd",
    }.items()
}


@dataclass(frozen=True)
class Graph:
    entities: list[str]
    relations: list[str]
    splits: dict[str, Tensor]  # each (facts, 3): head, relation, tail

    @classmethod
    def of(cls, triples: dict[str, list[Triple]]) -> "Graph":
        """Names are numbered alphabetically, so the order of held-out facts has no effect."""
        facts = [fact for split in triples.values() for fact in split]
        entities = sorted({name for head, _, tail in facts for name in (head, tail)})
        relations = sorted({relation for _, relation, _ in facts})
        if len(entities) > MAX_ENTITIES:
            raise UserError(f"the graph has {len(entities):,} entities: cut it to {MAX_ENTITIES:,}")
        entity, relation = (
            {name: i for i, name in enumerate(names)} for names in (entities, relations)
        )
        splits = {
            name: torch.tensor([(entity[h], relation[r], entity[t]) for h, r, t in split])
            for name, split in triples.items()
        }
        return cls(entities, relations, splits)

    @classmethod
    def read(cls, path: Path, encoding: str = "utf-8") -> "Graph":
        """From a folder or a tar archive with train.txt, valid.txt and test.txt."""
        triples = {}
        for split in SPLITS:
            file = path / f"{split}.txt"
            lines = (
                member_lines(path, file.name)
                if path.is_file()
                else read_lines(find_file(file) or file, encoding)
            )
            triples[split] = parse_triples(lines, str(file))
            if not triples[split]:
                raise UserError(f"{file} has no triples: each of the three files needs some")
        return cls.of(triples)

    @classmethod
    def download(
        cls, benchmark: str, archives: Path | None = None, stand_in: bool = False
    ) -> "Graph":
        if benchmark not in DOWNLOADS:
            raise UserError("this recipe names no benchmark to download: give --data")
        return cls.read(fetch(DOWNLOADS[benchmark], archives, stand_in))

    def both_ways(self, *splits: str) -> Tensor:
        """The splits' facts, then their inverses: relation r backwards is r + len(relations)."""
        facts = torch.cat([self.splits[split] for split in splits])
        return torch.cat([facts, facts.flip(1) + torch.tensor([0, len(self.relations), 0])])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.entities, self.relations]).encode())
        for split in SPLITS:
            digest.update(hashlib.sha256(self.splits[split].numpy().tobytes()).digest())
        return digest.hexdigest()


class Answers:
    """The tails that some splits give for each (head, relation), in one sorted array."""

    def __init__(self, graph: Graph, splits: Iterable[str]) -> None:
        self.entities, self._relations = len(graph.entities), 2 * len(graph.relations)
        facts = graph.both_ways(*splits)
        keys = (self._query(facts) * self.entities + facts[:, 2]).unique()
        self._queries, self.tails = keys // self.entities, keys % self.entities

    def spans(self, facts: Tensor) -> Tensor:
        """Where each fact's query has its answers in `tails`: (facts, 2), start and stop."""
        query = self._query(facts)
        return torch.searchsorted(self._queries, torch.stack([query, query + 1], 1))

    def of(self, facts: Tensor) -> tuple[Tensor, Tensor]:
        """Every answer to each fact's query: the fact's row, and the tail."""
        start, stop = self.spans(facts).unbind(1)
        rows = torch.repeat_interleave(stop - start)
        return rows, self.tails[torch.arange(len(rows)) + (stop - (stop - start).cumsum(0))[rows]]

    def _query(self, facts: Tensor) -> Tensor:
        return facts[:, 0] * self._relations + facts[:, 1]
