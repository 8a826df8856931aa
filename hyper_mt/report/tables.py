"""The tables of a study of translation runs."""

import statistics

from hyper_mt.report.cells import MISSING, Cell, Spread, Table
from hyper_mt.report.study import Group, Result, Study

SHARPNESS_RADIUS = 0.1


def summary(study: Study) -> Table:
    """A row for each group: means, with the standard deviation over its seeds."""
    heading: list[Cell] = ["Runs", "Seeds", "BLEU", "chrF", "Parameters", "Minutes", "Sharpness"]
    return [heading, *map(_summary_row, study.groups)]


def _summary_row(group: Group) -> list[Cell]:
    scores = [result.score for result in group.results if result.score]
    rises = [r.sharpness.ascent[SHARPNESS_RADIUS] for r in group.results if r.sharpness]
    return [
        group.name,
        len(group.results),
        Spread([score.bleu for score in scores], 2),
        Spread([score.chrf for score in scores], 2),
        group.first.parameters,
        statistics.fmean(result.record.minutes for result in group.results),
        Spread(rises, 3),
    ]


def each_run(study: Study) -> Table:
    heading: list[Cell] = ["Run", "Seed", "Checkpoint", "Updates", "BLEU", "p", "chrF", "p"]
    return [heading, *(_run_row(result) for group in study.groups for result in group.results)]


def _run_row(result: Result) -> list[Cell]:
    checkpoint, score = result.record.checkpoint, result.score
    row: list[Cell] = [
        result.name,
        str(result.record.seed),
        checkpoint.path.name,
        f"{checkpoint.updates:,}",
    ]
    if score is None:
        return [*row, *[MISSING] * 4]
    for value, p_value in (score.bleu, score.bleu_p_value), (score.chrf, score.chrf_p_value):
        row += [f"{value:.2f}", MISSING if p_value is None else f"{p_value:.3f}"]
    return row


def notices(study: Study) -> Table:
    """What a reader must know of single runs."""
    rows: Table = [["Run", "Note"]]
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
