"""Cutting and joining fairseq's batches."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hyper_mt.errors import UserError

Sample = dict[str, Any]
Grids = tuple[tuple[int, int] | None, ...]

# A CPU is no faster on more tokens at once, and their activations are most of its memory.
CPU_TOKENS = 3584
_PLAIN_KEYS = {"id", "nsentences", "ntokens", "net_input", "target"}


class Bundle:
    """Batches that run as one. Being no dict, it is left on the CPU by fairseq's trainer."""

    def __init__(self, samples: list[Sample], pad: int) -> None:
        self.samples, self.pad = samples, pad

    def as_sample(self) -> Sample:
        sizes = {name: sum(s[name] for s in self.samples) for name in ("ntokens", "nsentences")}
        return {"bundle": self, **sizes}

    @functools.cached_property
    def rows(self) -> Tensor:
        """(5, rows): source, previous and target tokens, then each side's sentence numbers.

        A CUDA graph is bound to its shapes, so padding tokens, each a sentence of its own, bring
        the rows to one of 16 sizes in each doubling.
        """
        inputs = [sample["net_input"] for sample in self.samples]
        source, source_lengths = self._pack([part["src_tokens"] for part in inputs])
        previous, _ = self._pack([part["prev_output_tokens"] for part in inputs])
        target, target_lengths = self._pack([sample["target"] for sample in self.samples])
        size = _round_up(max(len(source), len(target)), 16, 128)
        rows = np.full((5, size), self.pad, np.int32)
        for row, tokens in zip(rows[:3], (source, previous, target), strict=True):
            row[: len(tokens)] = tokens
        for row, lengths in zip(rows[3:], (source_lengths, target_lengths), strict=True):
            lengths = np.append(lengths, np.ones(size - lengths.sum(), lengths.dtype))
            row[:] = np.arange(len(lengths)).repeat(lengths)
        return torch.from_numpy(rows)

    @property
    def grids(self) -> Grids:
        """Room to pad each side again: sentences and length, in few sizes."""
        sentences = min(
            _round_up(sum(s["nsentences"] for s in self.samples), 4, 4), self.rows.shape[1]
        )
        sides = (
            [s["net_input"]["src_tokens"] for s in self.samples],
            [s["target"] for s in self.samples],
        )
        return tuple((sentences, _round_up(max(x.shape[1] for x in side), 4, 4)) for side in sides)

    def _pack(self, batches: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """All tokens but padding, and the length of each sentence."""
        arrays = [batch.numpy() for batch in batches]
        tokens = np.concatenate([array[array != self.pad] for array in arrays])
        return tokens, np.concatenate([(array != self.pad).sum(1) for array in arrays])


def join_batches(samples: list[Sample], pad: int, max_tokens: float) -> list[Sample]:
    """Bundles of at most that many tokens, or of one batch. Unusual batches stay as they are."""
    if not all(map(_is_plain, samples)):
        return samples
    size = max(int(min(max_tokens / max(map(_padded_tokens, samples)), len(samples))), 1)
    starts = range(0, len(samples), size)
    return [Bundle(samples[start : start + size], pad).as_sample() for start in starts]


def split_batch(sample: Sample, pad: int) -> Iterator[Sample]:
    """Parts of about CPU_TOKENS at most, whose gradients add up to the batch's."""
    if not _is_plain(sample):
        yield sample
        return
    for rows in torch.arange(sample["nsentences"]).chunk(-(-_padded_tokens(sample) // CPU_TOKENS)):
        yield _take(sample, rows, pad)


def cut_shards(sample: Sample, tokens: int, pad: int) -> list[Sample]:
    """Of about that many target tokens each. Dealt in turn, as a batch is sorted by length."""
    if not _is_plain(sample):
        raise UserError("--rsam-shard-tokens works on plain batches only: leave it out")
    count = min(max(round(sample["ntokens"] / tokens), 1), sample["nsentences"])
    rows = torch.arange(sample["nsentences"])
    return [_take(sample, rows[first::count], pad) for first in range(count)]


def draw_part(sample: Sample, fraction: float, pad: int) -> Sample:
    """That fraction of the sentences, rounded up, at random."""
    if "bundle" in sample:
        parts = [draw_part(batch, fraction, pad) for batch in sample["bundle"].samples]
        return Bundle(parts, pad).as_sample()
    if not _is_plain(sample):
        raise UserError(
            "--rsam-ascent-fraction works on plain translation batches only: leave it out"
        )
    sentences = sample["nsentences"]
    return _take(sample, torch.randperm(sentences)[: math.ceil(fraction * sentences)], pad)


def report(losses: Tensor, batches: list[Sample], by_sentence: bool) -> tuple[int, dict[str, Any]]:
    """What the label-smoothed criterion would return with these batches' loss and NLL."""
    counts = {name: sum(batch[name] for batch in batches) for name in ("ntokens", "nsentences")}
    size = counts["nsentences" if by_sentence else "ntokens"]
    return size, {"loss": losses[0], "nll_loss": losses[1], **counts, "sample_size": size}


def _round_up(number: int, sizes: int, finest: int) -> int:
    """To one of that many sizes in each doubling, which are at least `finest` apart."""
    return number + -number % max((1 << number.bit_length()) // (2 * sizes), finest)


def _is_plain(sample: Sample | None) -> bool:
    return sample is not None and len(sample) > 0 and sample.keys() == _PLAIN_KEYS


def _padded_tokens(sample: Sample) -> int:
    return max(sample["target"].numel(), sample["net_input"]["src_tokens"].numel())


def _take(sample: Sample, rows: Tensor, pad: int) -> Sample:
    target = sample["target"][rows]
    return {
        "id": sample["id"][rows],
        "nsentences": len(target),
        "ntokens": int((target != pad).sum()),
        "net_input": {name: value[rows] for name, value in sample["net_input"].items()},
        "target": target,
    }
