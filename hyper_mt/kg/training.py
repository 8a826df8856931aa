"""Training the link predictor, with validation, early stopping and exact resumption."""

import copy
import functools
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hyper_mt.errors import UserError
from hyper_mt.kg.graph import Answers, Graph
from hyper_mt.kg.model import GraphModel
from hyper_mt.kg.ranking import ranks_of_split, summarize
from hyper_mt.kg.run import GraphRun
from hyper_mt.kg.settings import GraphSettings
from hyper_mt.ops.cpu.link_prediction import skip_answers
from hyper_mt.ops.cuda import capture
from hyper_mt.optim.adam import RiemannianAdam
from hyper_mt.optim.sam import RiemannianSAM
from hyper_mt.runs.storage import load_checkpoint, save_checkpoint
from hyper_mt.support.files import locked
from hyper_mt.support.progress import say, track


class GraphTrainer:
    """Sees only the training split's facts."""

    def __init__(self, graph: Graph, settings: GraphSettings, device: str = "cpu") -> None:
        self.settings, self.device = settings, device
        self.facts, self.answers = graph.both_ways("train"), Answers(graph, ["train"])
        self.spans = self.answers.spans(self.facts)
        is_loop = self.facts[:, 0] == self.facts[:, 2]
        self.head_is_answer = torch.isin(self.spans[:, 0], self.spans[is_loop, 0])
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.model = GraphModel(len(graph.entities), len(graph.relations), settings).to(device)
        adam = RiemannianAdam(self._groups(), settings.lr, point_lr_scale=settings.point_lr_scale)
        rho = settings.rho if settings.optimizer == "rsam" else 0.0
        self.optimizer = RiemannianSAM(
            adam,
            rho,
            settings.rsam_normalize or settings.rsam_shard_tokens > 0,
            settings.clip_norm or None,
        )

    def batches(self, epoch: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Heads, relations, and a true tail followed by false ones, fixed by seed and epoch."""
        generator = torch.Generator().manual_seed(hash((self.settings.seed, epoch)))
        for rows in torch.randperm(len(self.facts), generator=generator).split(
            self.settings.batch_size
        ):
            facts = self.facts[rows]
            draws = torch.rand(
                len(rows), 1 + self.settings.negatives, dtype=torch.float64, generator=generator
            )
            tails = torch.empty(draws.shape, dtype=torch.int64)
            spans, answers = self.spans[rows].numpy(), self.answers.tails.numpy()
            skip_answers(draws.numpy(), spans, answers, self.answers.entities, tails.numpy())
            tails[:, 0] = facts[:, 2]
            if self.settings.self_score:  # chance would hardly ever draw the head
                tails[:, -1] = torch.where(self.head_is_answer[rows], tails[:, -1], facts[:, 0])
            yield facts[:, 0].to(self.device), facts[:, 1].to(self.device), tails.to(self.device)

    def run_epoch(self, epoch: int) -> float:
        """Epochs count from 1. Returns the mean loss."""
        if self.settings.lr_decay:
            remaining = 1 - (epoch - 1) / self.settings.epochs
            for group in self.optimizer.param_groups:
                group["lr"] = self.settings.lr * remaining
        with capture.enabled():
            losses = [self._step(batch) for batch in self.batches(epoch)]
        return torch.stack(losses).mean().item()

    def _groups(self) -> list[dict[str, Any]]:
        """The parameters, by their weight decay."""
        groups = defaultdict(list)
        for name, parameter in self.model.named_parameters():
            groups[self.settings.bias_decay if name.endswith("_bias") else 0.0].append(parameter)
        return [{"params": part, "weight_decay": decay} for decay, part in groups.items()]

    def _step(self, batch: tuple[Tensor, ...]) -> Tensor:
        size = self.settings.rsam_shard_tokens if self.optimizer.rho else 0
        count = max(round(len(batch[0]) / size), 1) if size else 1
        shards = list(zip(*(part.tensor_split(count) for part in batch), strict=True))
        self.optimizer.zero_grad()
        closures = [functools.partial(self._loss, *shard) for shard in shards]
        return self.optimizer.step(closures, [len(heads) for heads, _, _ in shards])

    def _loss(self, *batch: Tensor) -> Tensor:
        loss = self.model.loss(self.model(*batch))
        loss.backward()
        return loss.detach()


def train(graph: Graph, settings: GraphSettings, out: Path, device: str = "cpu") -> dict[str, Any]:
    """Train into the run folder `out`, or resume there. Returns the best epoch and its MRR."""
    run = GraphRun.start(out, graph, settings)
    trainer = GraphTrainer(graph, settings, device)
    # Not the test facts: through the filter, they would have a say in when to stop.
    known = Answers(graph, ["train", "valid"])
    with locked(out):
        run.save()
        state: dict[str, Any] = {"epoch": 0, "best_epoch": 0, "best_mrr": -1.0}
        if run.checkpoint.exists():
            state = load_checkpoint(run.checkpoint)
            trainer.model.load_state_dict(state["model"])
            trainer.optimizer.load_state_dict(state["optimizer"])
        epochs, started = range(state["epoch"] + 1, settings.epochs + 1), time.monotonic()
        for epoch in track(epochs, "training", "epochs", len(epochs)):
            if state["epoch"] - state["best_epoch"] >= settings.patience * settings.validate_every:
                break
            try:
                loss = trainer.run_epoch(epoch)
            except FloatingPointError as error:
                raise UserError(
                    f"{error}, and the last checkpoint is intact: lower --lr or --rho"
                ) from None
            if epoch % settings.validate_every and epoch < settings.epochs:
                continue
            mrr = summarize(ranks_of_split(trainer.model, graph, "valid", known))["mrr"]
            state |= {
                "epoch": epoch,
                "history": [*state.get("history", []), (epoch, loss, mrr)],
                "model": trainer.model.state_dict(),
                "optimizer": trainer.optimizer.state_dict(),
            }
            if mrr > state["best_mrr"]:
                state |= {
                    "best_epoch": epoch,
                    "best_mrr": mrr,
                    "best_model": copy.deepcopy(state["model"]),
                }
            save_checkpoint(state, run.checkpoint)
            say(
                f"epoch {epoch} | loss {loss:.5f} | valid MRR {mrr:.4f} | "
                f"{time.monotonic() - started:.0f} s"
            )
    return {"epoch": state["best_epoch"], "mrr": state["best_mrr"]}
