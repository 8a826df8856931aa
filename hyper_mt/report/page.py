"""A study as HTML that loads nothing else."""

import jinja2

from hyper_mt.data.subwords import SPECIAL_IDS
from hyper_mt.data.text import read_lines
from hyper_mt.errors import UserError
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
    path, points = result.record.run.dictionary, result.points[SPECIAL_IDS:]
    entries = [line.rpartition(" ") for line in read_lines(path)]
    if len(entries) != len(points) or not all(count.isdecimal() for _, _, count in entries):
        raise UserError(f"{path} is damaged: copy it from the prepared data")
    seen = [(n, word, int(count)) for n, (word, _, count) in enumerate(entries) if int(count)]
    rows, words, counts = zip(*seen, strict=True)
    return plots.embeddings(points[list(rows)], [w.lstrip("▁") for w in words], counts)
