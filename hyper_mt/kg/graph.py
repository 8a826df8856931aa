"""A knowledge graph as numbers, and the answers that its facts give to each query."""

import hashlib
import json
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from hyper_mt.data.download import Download, fetch
from hyper_mt.errors import UserError
from hyper_mt.kg.files import read_files
from hyper_mt.kg.triples import Triple, parse_triples

SPLITS = ("train", "valid", "test")
# Ranks are counted in float32, which is exact up to here.
MAX_ENTITIES = 1 << 24
# Of a graph in one file, a tenth validates and a tenth tests, but no more facts than this each.
MAX_HELD_OUT = 5000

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
    def read(cls, path: Path, encoding: str = "utf-8", seed: int = 1) -> "Graph":
        """From a folder or an archive with the three splits, or from one file, split by `seed`."""
        files = read_files(path, SPLITS, encoding)
        found = parse_triples(files)
        for name, triples in zip(files, found, strict=True):
            if not triples:
                raise UserError(f"{name} has no triples: each file needs some")
        return cls.of(
            dict(zip(SPLITS, found if found[1:] else _split(found[0], seed), strict=True))
        )

    def without_leaks(self) -> "Graph":
        """With no training fact that is also held out."""
        held_out = {*map(tuple, torch.cat([self.splits["valid"], self.splits["test"]]).tolist())}
        is_kept = [tuple(fact) not in held_out for fact in self.splits["train"].tolist()]
        if not any(is_kept):
            raise UserError("every training fact is also held out: give one file, to have it split")
        return replace(
            self, splits={**self.splits, "train": self.splits["train"][torch.tensor(is_kept)]}
        )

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


def _split(triples: list[Triple], seed: int) -> list[list[Triple]]:
    """A fact is held out only if others of its entities and of its relation stay in training."""
    facts = sorted(triples)
    random.Random(seed).shuffle(facts)

    def names(fact: Triple) -> set[tuple[bool, str]]:
        return {(n == 1, name) for n, name in enumerate(fact)}

    uses = Counter(name for fact in facts for name in names(fact))
    wanted, train, held_out = 2 * min(max(len(facts) // 10, 1), MAX_HELD_OUT), [], list[Triple]()
    for fact in facts:
        if len(held_out) < wanted and all(uses[name] > 1 for name in names(fact)):
            uses.subtract(names(fact))
            held_out.append(fact)
        else:
            train.append(fact)
    if len(held_out) < 2:
        raise UserError("too few facts share their entities for any to be held out: add more facts")
    return [train, held_out[::2], held_out[1::2]]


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
