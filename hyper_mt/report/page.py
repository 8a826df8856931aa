"""A study as HTML that loads nothing else."""

import jinja2

from hyper_mt.data.dictionary import WORD_START
from hyper_mt.report import plots, tables
from hyper_mt.report.study import SHARPNESS_PAIRS, Result, Study

SAMPLES = 8


def render(study: Study) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hyper_mt", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    firsts, lines = [group.first for group in study.groups], len(study.references)
    return environment.get_template("page.html").render(
        study=study,
        colour=plots.colour,
        summary=tables.summary(study),
        each_run=tables.each_run(study),
        differences=tables.differences(study),
        notices=tables.notices(study),
        signature=next((first.score.bleu_signature for first in firsts if first.score), None),
        samples=range(0, lines, max(lines // SAMPLES, 1))[:SAMPLES],
        curves=plots.learning_curves(study.groups),
        sharpness=plots.sharpness(study.groups),
        sharpness_radius=tables.SHARPNESS_RADIUS,
        sharpness_pairs=SHARPNESS_PAIRS,
        embeddings=[(first.name, image) for first in firsts if (image := _embeddings(first))],
    )


def _embeddings(result: Result) -> str | None:
    """Of the subwords that occur in the training data."""
    if result.points is None:
        return None
    dictionary = result.record.run.dictionary(result.record.run.target)
    seen = [n for n, count in enumerate(dictionary.counts) if count]
    words = [dictionary.symbols[n].lstrip(WORD_START) for n in seen]
    return (
        plots.embeddings(result.points[seen], words, [dictionary.counts[n] for n in seen])
        if seen
        else None
    )
