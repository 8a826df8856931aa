"""The page of a study of translation runs."""

from collections.abc import Callable, Mapping
from typing import Any

from hyper_mt.data.dictionary import WORD_START
from hyper_mt.report import plots, tables
from hyper_mt.report.cells import differences
from hyper_mt.report.page import fill
from hyper_mt.report.study import SHARPNESS_PAIRS, Result, Study

SAMPLES = 8


def render(study: Study) -> str:
    def lines(of: Callable[[Result], Mapping[Any, float]]) -> plots.Lines:
        return [[of(result) for result in group.results] for group in study.groups]

    firsts, count = [group.first for group in study.groups], len(study.references)
    rise = "radius", "rise of the loss, nats per token"
    curves = [
        ("Training NLL", "update", "bits per token", lines(lambda r: r.record.training_loss)),
        ("Validation NLL", "update", "bits per token", lines(lambda r: r.record.validation_loss)),
        ("Validation BLEU", "update", "BLEU", lines(lambda r: r.record.validation_bleu)),
    ]
    sharpness = [
        ("Along the ascent", *rise, lines(lambda r: r.sharpness.ascent if r.sharpness else {})),
        (
            "Along a random direction",
            *rise,
            lines(lambda r: r.sharpness.random if r.sharpness else {}),
        ),
    ]
    return fill(
        "translation.html",
        [group.name for group in study.groups],
        study=study,
        split=study.split,
        summary=tables.summary(study),
        each_run=tables.each_run(study),
        differences=differences([(g.name, g.first.record.settings) for g in study.groups]),
        notices=tables.notices(study),
        signature=next((first.score.bleu_signature for first in firsts if first.score), None),
        samples=range(0, count, max(count // SAMPLES, 1))[:SAMPLES],
        curves=plots.line_charts(curves),
        sharpness=plots.line_charts(sharpness),
        sharpness_radius=tables.SHARPNESS_RADIUS,
        sharpness_pairs=SHARPNESS_PAIRS,
        attention=[
            (first.name, plots.attention(first.attention)) for first in firsts if first.attention
        ],
        embeddings=[(first.name, images) for first in firsts if (images := _embeddings(first))],
    )


def _embeddings(result: Result) -> list[str]:
    if result.points is None:
        return []
    dictionary = result.record.run.dictionary(result.record.run.target)
    # What goes on a word is told from what starts one by a hyphen.
    names = [
        symbol[1:] if symbol.startswith(WORD_START) else "-" * dictionary.is_sentencepiece + symbol
        for symbol in dictionary.symbols
    ]
    return plots.embeddings(result.points, names, dictionary.counts)
