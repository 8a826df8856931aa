"""Cutting and padding fairseq's batches."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.errors import UserError

Sample = dict[str, Any]
Batch = tuple[Tensor, Tensor, Tensor]  # source, previous target tokens, target

# A CPU is no faster on more tokens at once, and their activations are most of its memory.
CPU_TOKENS = 5120
_PLAIN_KEYS = {"id", "nsentences", "ntokens", "net_input", "target"}


def split_batch(sample: Sample, pad: int) -> Iterator[Sample]:
    """Parts of about CPU_TOKENS at most, whose gradients add up to the batch's."""
    if not sample or sample.keys() != _PLAIN_KEYS:
        yield sample
        return
    tokens = max(sample["target"].numel(), sample["net_input"]["src_tokens"].numel())
    for rows in torch.arange(sample["nsentences"]).chunk(-(-tokens // CPU_TOKENS)):
        yield _take(sample, rows, pad)


def draw_part(sample: Sample, fraction: float, pad: int) -> Sample:
    """That fraction of the sentences, rounded up, at random."""
    if sample.keys() != _PLAIN_KEYS:
        raise UserError(
            "--rsam-ascent-fraction works on plain translation batches only: leave it out"
        )
    sentences = sample["nsentences"]
    return _take(sample, torch.randperm(sentences)[: math.ceil(fraction * sentences)], pad)


def _take(sample: Sample, rows: Tensor, pad: int) -> Sample:
    target = sample["target"][rows]
    return {
        "id": sample["id"][rows],
        "nsentences": len(rows),
        "ntokens": int((target != pad).sum()),
        "net_input": {name: value[rows] for name, value in sample["net_input"].items()},
        "target": target,
    }


def pad_to_bucket(sample: Sample, pad: int) -> Batch:
    """One of a few shapes. Added rows repeat the last sentence, but their targets do not count."""
    sentences, inputs = sample["nsentences"], sample["net_input"]
    rows = torch.arange(_round_up(sentences), device=sample["target"].device).clamp_max(
        sentences - 1
    )
    source, previous, target = (
        functional.pad(tokens, (0, _round_up(tokens.shape[1]) - tokens.shape[1]), value=pad)[rows]
        for tokens in (inputs["src_tokens"], inputs["prev_output_tokens"], sample["target"])
    )
    target[sentences:] = pad
    return source, previous, target


def _round_up(size: int) -> int:
    """The next multiple of 8, or of an eighth of the next power of two if that is more."""
    step = 1 << max(size.bit_length() - 3, 3)
    return -(-size // step) * step
