"""Telling a run that has learned nothing, before its BLEU does."""

import logging
import math
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.data import LanguagePairDataset

logger = logging.getLogger(__name__)

BATCHES, SENTENCES = 8, 8
# A healthy model needs a while to look at the source: this many updates, and its warm-up.
PATIENCE = 1000
# The bits a token that the right source must save over a wrong one. Trained models save several.
MIN_GAIN = 0.05


def diagnose(trainer: Any, place: dict[str, Any]) -> str | None:
    """A warning, logged too, if it is plain by now that the model does not translate."""
    cfg, updates = trainer.cfg, trainer.get_num_updates()
    dataset = trainer.task.datasets.get(cfg.dataset.train_subset)
    is_last = (
        0 < cfg.optimization.max_update <= updates
        or 0 < cfg.optimization.max_epoch < place["epoch"]
    )
    is_due = updates >= max(PATIENCE, getattr(cfg.lr_scheduler, "warmup_updates", 0))
    if not (is_last or is_due) or type(dataset) is not LanguagePairDataset or len(dataset) < 2:
        return None
    if _gain_from_source(trainer, dataset) >= MIN_GAIN:
        return None
    warning = (
        f"after {updates:,} updates the model ignores its source: it has collapsed, or has not "
        "learned yet. Lower --lr or --rho, raise --warmup-updates or --max-update, or try "
        "--matrix-optimizer muon"
    )
    logger.warning(warning)
    return warning


@torch.no_grad()
def _gain_from_source(trainer: Any, dataset: Any) -> float:
    """How much likelier targets are after their own sources than after others of like length."""
    model, pad = trainer.get_model(), trainer.task.target_dictionary.pad()
    order = np.random.default_rng(0).permutation(len(dataset))[: 100 * BATCHES * SENTENCES]
    order, _ = dataset.filter_indices_by_size(order, trainer.task.max_positions())
    order = order[dataset.src_sizes[order].argsort(kind="stable")]
    was_training, gain, tokens = model.training, 0.0, 0
    model.eval()
    for part in filter(len, np.array_split(order, min(BATCHES, max(len(order) // 2, 1)))):
        sample = dataset.collater([dataset[n] for n in part[:SENTENCES]])
        sample = utils.move_to_cuda(sample) if trainer.cuda else sample
        own, target = sample["net_input"], sample["target"]
        swapped = {**own, **{name: own[name].roll(1, 0) for name in ("src_tokens", "src_lengths")}}
        for sign, inputs in (1, own), (-1, swapped):
            log_probabilities = model.get_normalized_probs(model(**inputs), log_probs=True)
            gain += (
                sign * log_probabilities.gather(-1, target[..., None])[target != pad].sum().item()
            )
        tokens += sample["ntokens"]
    model.train(was_training)
    return gain / max(tokens, 1) / math.log(2)
