"""`--optimizer riemannian_adam` and `--optimizer rsam`.

fairseq's trainer reduces the gradient, divides it by the update's token count, clips it and
steps. SAM's second pass goes between dividing and clipping, where the gradient is that of the
mean loss over all workers and accumulated batches.
"""

import ast
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.logging import metrics
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor, nn
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from hyper_mt.errors import UserError
from hyper_mt.geometry import lorentz
from hyper_mt.geometry.manifold import Hyperboloid, manifold_of
from hyper_mt.ops.cuda.capture import capturable
from hyper_mt.optim.adam import RiemannianAdam
from hyper_mt.optim.muon import muon_groups
from hyper_mt.optim.sam import RiemannianSAM
from hyper_mt.support.settings import setting

# docs/results.md has the sweeps behind these.
PLAIN_RHO, NORMALIZED_RHO, SHARDED_RHO = 0.003, 0.05, 0.2

MatrixOptimizer: Any = ChoiceEnum(["adam", "muon"])


@dataclass
class RiemannianAdamConfig(FairseqDataclass):
    adam_betas: Any = setting((0.9, 0.998), "Adam's betas")
    adam_eps: float = setting(1e-8, "Adam's epsilon")
    weight_decay: float = setting(0.0, "decoupled weight decay, on Euclidean parameters")
    point_lr_scale: float = setting(1.0, "multiplies the points' learning rate; 1 is the paper's")
    matrix_optimizer: MatrixOptimizer = setting("adam", "what moves the linear layers' weights")
    lr: list[float] = II("optimization.lr")


@dataclass
class RiemannianSAMConfig(RiemannianAdamConfig):
    rho: Optional[float] = setting(  # noqa: UP045
        None,
        f"how far to ascend (default: {PLAIN_RHO}; {NORMALIZED_RHO} if normalised; "
        f"{SHARDED_RHO} by shards)",
    )
    rsam_normalize: bool = setting(False, "ascend by rho·g/|g| in place of rho·g")
    rsam_ascent_fraction: float = setting(1.0, "find the ascent on this part of each batch")
    rsam_shard_tokens: int = setting(
        0, "each shard of about this many tokens ascends alone, normalised"
    )
    sentence_avg: bool = II("optimization.sentence_avg")


@register_optimizer("riemannian_adam", dataclass=RiemannianAdamConfig)
class FairseqRiemannianAdam(FairseqOptimizer):
    def __init__(self, cfg: RiemannianAdamConfig, params: Iterable[Tensor]) -> None:
        super().__init__(cfg)
        try:
            self._optimizer = RiemannianAdam(params, cfg.lr[0], **self.optimizer_config)
        except (SyntaxError, TypeError) as error:
            raise UserError("write --adam-betas as two numbers, such as '(0.9, 0.998)'") from error
        except ValueError as error:
            raise UserError(f"bad optimizer flag: {error}") from error
        self.tables = [p for p in self.params if isinstance(manifold_of(p), Hyperboloid)]

    def find_matrices(self, model: nn.Module) -> None:
        """fairseq hands an optimizer the parameters alone, so the trainer calls this."""
        if str(self.cfg.matrix_optimizer) == "muon":
            (everything,), (_, matrices) = self.param_groups, muon_groups(model)
            moved = set(matrices["params"])
            everything["params"] = [p for p in everything["params"] if p not in moved]
            self.optimizer.add_param_group({**everything, **matrices})

    @property
    def optimizer_config(self) -> dict[str, Any]:
        betas = self.cfg.adam_betas
        return {
            "betas": tuple(ast.literal_eval(betas) if isinstance(betas, str) else betas),
            "eps": self.cfg.adam_eps,
            "weight_decay": self.cfg.weight_decay,
            "point_lr_scale": self.cfg.point_lr_scale,
        }

    def load_state_dict(
        self, state_dict: dict[str, Any], optimizer_overrides: dict[str, Any] | None = None
    ) -> None:
        """Flags given on resuming win over the saved ones, as --rho and --lr do."""
        super().load_state_dict(
            state_dict, {**self.optimizer_config, **(optimizer_overrides or {})}
        )

    def multiply_grads(self, c: float) -> None:
        torch._foreach_mul_(self._gradients(), c)

    def clip(self, max_norm: float) -> Tensor:
        norm = get_total_norm(self._gradients(), foreach=True)
        if max_norm > 0:
            clip_grads_with_norm_(self.params, max_norm, norm, foreach=True)
        return norm

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        check_norm(norm := self.clip(max_norm))
        return norm

    def step(self, closure: None = None) -> None:
        self._descend()
        if self.tables:
            radius, drift = _extremes([(p.detach(), manifold_of(p).c) for p in self.tables])
            metrics.log_scalar("radius", radius, weight=0, priority=410, round=3)
            metrics.log_scalar("off_manifold", drift, weight=0, priority=420, round=8)

    def _descend(self) -> None:
        self.optimizer.step(check=False)  # `clip_grad_norm` has

    def _gradients(self) -> list[Tensor]:
        return [p.grad for p in self.params if p.grad is not None]


@register_optimizer("rsam", dataclass=RiemannianSAMConfig)
class FairseqRiemannianSAM(FairseqRiemannianAdam):
    def __init__(self, cfg: RiemannianSAMConfig, params: Iterable[Tensor]) -> None:
        super().__init__(cfg, params)
        self.has_shards = cfg.rsam_shard_tokens > 0
        whole_rho = NORMALIZED_RHO if cfg.rsam_normalize else PLAIN_RHO
        default_rho = SHARDED_RHO if self.has_shards else whole_rho
        rho = default_rho if cfg.rho is None else cfg.rho
        if not 0 <= rho < math.inf:
            raise UserError(f"--rho must be 0 or more, not {rho}")
        if not 0 < cfg.rsam_ascent_fraction <= 1:
            raise UserError("--rsam-ascent-fraction must be above 0 and at most 1")
        if cfg.rsam_shard_tokens < 0:
            raise UserError("--rsam-shard-tokens must be 1 or more, or 0 for no shards")
        if self.has_shards and cfg.rsam_ascent_fraction < 1:
            raise UserError("give --rsam-shard-tokens or --rsam-ascent-fraction, not both")
        self.has_shards = self.has_shards and rho > 0
        self.sam = RiemannianSAM(self.optimizer, rho, cfg.rsam_normalize or self.has_shards)
        self.sam.checks_gradients = False  # `clip_grad_norm` does
        # Set by the trainer for each update: computes that update's gradient again, summed over
        # its batches and averaged over workers, and returns the loss in the same scale.
        # Shards have had their second passes by then, so it only returns their loss.
        self.replay: Callable[[], Tensor] | None = None
        self._ready = False

    @property
    def fraction_of_pass(self) -> float:
        """How much of each batch the pass now running needs."""
        is_ascent = self.replay is not None and self.sam.rho > 0
        return self.cfg.rsam_ascent_fraction if is_ascent else 1

    def multiply_grads(self, c: float) -> None:
        super().multiply_grads(c)
        replay, self.replay = self.replay, None
        if replay is None:
            return
        if self.sam.rho > 0:
            if self.has_shards:
                loss = replay()
            else:
                with self.sam.ascended():
                    loss = replay()
                super().multiply_grads(c)
            # In bits and weighted by tokens, like fairseq's own `loss`.
            metrics.log_scalar(
                "sam_loss", loss * c / math.log(2), weight=1 / c, priority=11, round=3
            )
            metrics.log_derived("sam_gap", _gap, priority=12)
        self._ready = True

    def _descend(self) -> None:
        if not self._ready:
            raise RuntimeError(
                "rsam stepped without its second pass: it needs fairseq's own Trainer"
            )
        self._ready = False
        self.sam.descend()


def check_norm(norm: Tensor) -> None:
    if not norm.isfinite():
        raise UserError(
            "the gradient is NaN or infinite, so training stopped; the last checkpoint is "
            "intact. Resume with a lower --lr or --rho, or with --precision fp32"
        )


@capturable
def _extremes(tables: list[tuple[Tensor, float]]) -> Tensor:
    """The largest radius, and the largest distance off the manifold."""
    measures = lorentz.radius, lorentz.drift
    return torch.stack(
        [torch.cat([measure(*table) for table in tables]).max() for measure in measures]
    )


def _gap(meters: Any) -> float:
    """How much the loss rises on the way uphill."""
    return round(float(meters["sam_loss"].avg - meters["loss"].avg), 4) if "loss" in meters else 0.0
