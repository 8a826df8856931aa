"""sacreBLEU and chrF with their signatures, and its paired bootstrap between outputs.

sacreBLEU would hold every reference's n-grams and every resample at once, so its own statistics
are taken a part at a time.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import _compute_p_value

from hyper_mt.errors import UserError
from hyper_mt.runs.conventions import check_scoring

LINES_AT_ONCE, RESAMPLES = 1000, 1000

Array = np.ndarray[Any, Any]
# One reference for each line. Among several, it may lack some.
Reference = Sequence[str | None]


@dataclass(frozen=True)
class Score:
    """The p-values, by paired bootstrap, are against the first output; it has none itself."""

    name: str
    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str
    bleu_p_value: float | None = None
    chrf_p_value: float | None = None
    checkpoint: str | None = None  # if the output is a run's

    def __str__(self) -> str:
        lines = [f"{self.name}, by {self.checkpoint}" if self.checkpoint else self.name]
        for metric, score, p_value, signature in (
            ("BLEU", self.bleu, self.bleu_p_value, self.bleu_signature),
            ("chrF", self.chrf, self.chrf_p_value, self.chrf_signature),
        ):
            significance = "" if p_value is None else f" (p = {p_value:.4f} against the first)"
            lines.append(f"  {metric} {score:.2f}{significance}  {signature}")
        return "\n".join(lines)


def score(
    references: Sequence[Reference],
    outputs: Sequence[tuple[str, list[str]]],
    tokenize: str = "13a",
    lowercase: bool = False,
) -> list[Score]:
    """Score each (name, lines) against the references."""
    check_scoring(tokenize, lowercase)
    count = len(references[0])
    if not count:
        raise UserError("the reference is empty: there is nothing to score")
    for name, lines in *outputs, *(("a later reference", other) for other in references):
        if len(lines) != count:
            raise UserError(
                f"{name} has {len(lines)} lines but the reference has {count}: "
                "they must match line for line"
            )
    try:
        # `force` silences a warning about tokenised text, which would come for each part.
        metrics = BLEU(lowercase, force=True, tokenize=tokenize), CHRF(lowercase=lowercase)
    except RuntimeError:
        raise UserError(
            f"{tokenize} is not installed: pip install 'sacrebleu[{tokenize[:2]}]'"
        ) from None
    systems = [lines for _, lines in outputs]
    bleu, chrf = (_measure(metric, references, systems) for metric in metrics)
    return [
        Score(
            name,
            bleu.scores[n],
            chrf.scores[n],
            bleu.signature,
            chrf.signature,
            bleu.p_values[n],
            chrf.p_values[n],
        )
        for n, (name, _) in enumerate(outputs)
    ]


@dataclass(frozen=True)
class _Measured:
    scores: list[float]
    p_values: list[float | None]
    signature: str


def _measure(metric: Any, references: Sequence[Reference], systems: list[list[str]]) -> _Measured:
    statistics = _statistics(metric, references, systems)
    scores = [metric._compute_score_from_stats(rows.sum(0).tolist()).score for rows in statistics]
    counts = {sum(line is not None for line in lines) for lines in zip(*references, strict=True)}
    metric.num_refs = counts.pop() if len(counts) == 1 else -1
    signature = metric.get_signature()
    if len(systems) == 1:
        return _Measured(scores, [None], str(signature))
    seed = os.environ.get("SACREBLEU_SEED", "12345").lower()
    signature.update("seed", seed)
    signature.update("bs", RESAMPLES)
    resampled = _resample(metric, statistics, None if seed == "none" else int(seed))
    gaps = np.abs(resampled[1:] - resampled[0])
    p_values = [
        _compute_p_value(gap - gap.mean(), abs(own - scores[0]))
        for gap, own in zip(gaps, scores[1:], strict=True)
    ]
    return _Measured(scores, [None, *p_values], str(signature))


def _statistics(metric: Any, references: Sequence[Reference], systems: list[list[str]]) -> Array:
    """(systems, lines, the metric's counts)."""
    parts = []
    for start in range(0, len(references[0]), LINES_AT_ONCE):
        part = slice(start, start + LINES_AT_ONCE)
        metric._ref_cache = metric._cache_references([lines[part] for lines in references])
        parts.append(
            np.array([metric._extract_corpus_statistics(lines[part], None) for lines in systems])
        )
    return np.concatenate(parts, 1)


def _resample(metric: Any, statistics: Array, seed: int | None) -> Array:
    """(systems, resamples) scores, from sacreBLEU's random numbers and in its precision."""
    rng, by_line = (
        np.random.default_rng(seed),
        statistics.swapaxes(0, 1).astype(np.float32, order="C"),
    )
    totals = (
        by_line.take(rng.choice(len(by_line), len(by_line)), 0).sum(0) for _ in range(RESAMPLES)
    )
    return np.array(
        [[metric._compute_score_from_stats(own).score for own in total] for total in totals]
    ).T.copy()
