"""`--lr-scheduler noam` (Vaswani et al., 2017), in which `--lr` is a factor, not a rate."""

from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from hyper_mt.errors import UserError
from hyper_mt.support.settings import setting


@dataclass
class NoamConfig(FairseqDataclass):
    warmup_updates: int = setting(8000, "the update at which the learning rate peaks")
    lr: list[float] = II("optimization.lr")
    encoder_embed_dim: int = II("oc.select:model.encoder_embed_dim,${model.decoder_embed_dim}")


@register_lr_scheduler("noam", dataclass=NoamConfig)
class NoamSchedule(FairseqLRScheduler):
    """lr(n) = factor · d^−½ · min(n^−½, n · warmup^−1.5), with n counted from 1."""

    def __init__(self, cfg: NoamConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if cfg.warmup_updates < 1 or len(cfg.lr) != 1:
            raise UserError("noam needs one factor as --lr, and --warmup-updates of 1 or more")
        self.factor = cfg.lr[0] * cfg.encoder_embed_dim**-0.5
        self.warmup = cfg.warmup_updates

    def step_update(self, num_updates: int) -> float:
        n = num_updates + 1
        rate: float = self.factor * min(n**-0.5, n * self.warmup**-1.5)
        self.optimizer.set_lr(rate)
        return rate
