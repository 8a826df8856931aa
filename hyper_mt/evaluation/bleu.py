"""sacreBLEU and chrF with their signatures, and a paired bootstrap between outputs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from hyper_mt.errors import UserError
from hyper_mt.evaluation.tokenizers import TOKENIZERS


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
    reference: list[str],
    outputs: Sequence[tuple[str, list[str]]],
    tokenize: str = "13a",
    lowercase: bool = False,
) -> list[Score]:
    """Score each (name, lines) against the reference."""
    if not reference:
        raise UserError("the reference is empty: there is nothing to score")
    if tokenize not in TOKENIZERS:
        raise UserError(f"unknown tokenizer {tokenize!r}: choose from {', '.join(TOKENIZERS)}")
    for name, lines in outputs:
        if len(lines) != len(reference):
            raise UserError(
                f"{name} has {len(lines)} lines but the reference has {len(reference)}: "
                "they must match line for line"
            )
    metrics: dict[str, Any] = {
        # `force` silences the warning about tokenised text, which is what "none" asks for.
        "bleu": BLEU(
            lowercase, force=tokenize == "none", tokenize=tokenize, references=[reference]
        ),
        "chrf": CHRF(lowercase=lowercase, references=[reference]),
    }
    if len(outputs) == 1:
        bleu, chrf = (metric.corpus_score(outputs[0][1], None).score for metric in metrics.values())
        bleu_signature, chrf_signature = (str(m.get_signature()) for m in metrics.values())
        return [Score(outputs[0][0], bleu, chrf, bleu_signature, chrf_signature)]
    logging.getLogger("sacrebleu").setLevel(logging.WARNING)
    # Numbered, because sacreBLEU would drop a later output that has the first one's name.
    numbered: list[Any] = [(str(number), lines) for number, (_, lines) in enumerate(outputs)]
    signatures, results = PairedTest(numbered, metrics, None, test_type="bs")()
    columns: list[Any] = [results[key] for key in signatures]
    bleu_signature, chrf_signature = map(str, signatures.values())
    return [
        Score(
            name, bleu.score, chrf.score, bleu_signature, chrf_signature, bleu.p_value, chrf.p_value
        )
        for (name, _), bleu, chrf in zip(outputs, *columns, strict=True)
    ]
