"""A study's tables, as rows of text. The first row is the heading."""

import re
import statistics
from collections.abc import Sequence

from hyper_mt.report.study import Group, Result, Study

Table = list[list[str]]

SHARPNESS_RADIUS = 0.1
MISSING = "–"


def summary(study: Study) -> Table:
    """A row for each group: means, with the standard deviation over its seeds."""
    heading = ["Runs", "Seeds", "BLEU", "chrF", "Parameters", "Minutes", "Sharpness"]
    return [heading, *map(_summary_row, study.groups)]


def _summary_row(group: Group) -> list[str]:
    scores = [result.score for result in group.results if result.score]
    rises = [r.sharpness.ascent[SHARPNESS_RADIUS] for r in group.results if r.sharpness]
    return [
        group.name,
        str(len(group.results)),
        _spread([score.bleu for score in scores], 2),
        _spread([score.chrf for score in scores], 2),
        f"{group.first.parameters:,}",
        f"{statistics.fmean(result.record.minutes for result in group.results):.1f}",
        _spread(rises, 3),
    ]


def _spread(values: Sequence[float], digits: int) -> str:
    if not values:
        return MISSING
    mean = f"{statistics.fmean(values):.{digits}f}"
    return f"{mean} ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else mean


def each_run(study: Study) -> Table:
    heading = ["Run", "Seed", "Checkpoint", "Updates", "BLEU", "p", "chrF", "p"]
    return [heading, *(_run_row(result) for group in study.groups for result in group.results)]


def _run_row(result: Result) -> list[str]:
    checkpoint, score = result.record.checkpoint, result.score
    row = [result.name, str(result.record.seed), checkpoint.path.name, f"{checkpoint.updates:,}"]
    if score is None:
        return row + [MISSING] * 4
    for value, p_value in (score.bleu, score.bleu_p_value), (score.chrf, score.chrf_p_value):
        row += [f"{value:.2f}", MISSING if p_value is None else f"{p_value:.3f}"]
    return row


def notices(study: Study) -> Table:
    """What a reader must know of single runs."""
    rows = [["Run", "Note"]]
    for result in (result for group in study.groups for result in group.results):
        if changes := result.record.settings.get("changed on resuming"):
            rows.append([result.name, f"changed on resuming: {changes}"])
        if not result.is_faithful:
            rows.append(
                [result.name, "trained by other code; any scores are from that code's translations"]
            )
        if warning := result.record.checkpoint.notes.get("warning"):
            rows.append([result.name, str(warning)])
    return rows


def differences(study: Study) -> Table:
    """The settings on which the groups disagree."""
    settings = [group.first.record.settings for group in study.groups]
    names = dict.fromkeys(name for own in settings for name in own)
    rows = [[name, *(str(own.get(name, MISSING)) for own in settings)] for name in names]
    heading = ["Setting", *(group.name for group in study.groups)]
    return [heading, *(row for row in rows if len(set(row[1:])) > 1)]


def as_markdown(table: Table) -> str:
    heading, *rows = ([re.sub(r"[\\|*`<\[]", r"\\\g<0>", cell) for cell in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
