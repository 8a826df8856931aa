"""A study's pictures, each as the address of an image that holds its own data."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

from hyper_mt.geometry import lorentz
from hyper_mt.report.study import Group, Result

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then Tol's.
COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #000000 #882255 #999933 #332288".split()
LABELLED_WORDS = 16
STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 9,
    "grid.alpha": 0.3,
    "svg.fonttype": "none",  # the browser has fonts for more scripts
    "svg.hashsalt": "",  # the same runs give the same page
    "text.parse_math": False,  # a word may hold a $
}

Line = Callable[[Result], Mapping[Any, float]]


def colour(group_number: int) -> str:
    return COLOURS[group_number % len(COLOURS)]


@matplotlib.rc_context(STYLE)
def learning_curves(groups: Sequence[Group]) -> str | None:
    panels: list[tuple[str, str, str, Line]] = [
        ("Training NLL", "update", "bits a token", lambda r: r.record.training_loss),
        ("Validation NLL", "update", "bits a token", lambda r: r.record.validation_loss),
        ("Validation BLEU", "update", "BLEU", lambda r: r.record.validation_bleu),
    ]
    figure = _line_charts(groups, panels)
    for axes in figure.axes:
        if "NLL" in axes.get_title("left"):
            # The first updates' losses would flatten all that follows.
            losses = torch.cat([torch.tensor(line.get_ydata()) for line in axes.lines])
            lowest, usual = losses.min().item(), losses.quantile(0.8).item()
            if usual > lowest:
                axes.set_ylim(lowest - 0.1 * (usual - lowest), usual + 0.6 * (usual - lowest))
    return _address(figure) if figure.axes else None


@matplotlib.rc_context(STYLE)
def sharpness(groups: Sequence[Group]) -> str | None:
    labels = "radius", "rise of the loss, nats a token"
    panels: list[tuple[str, str, str, Line]] = [
        ("Along the ascent", *labels, lambda r: r.sharpness.ascent if r.sharpness else {}),
        ("Along a random direction", *labels, lambda r: r.sharpness.random if r.sharpness else {}),
    ]
    figure = _line_charts(groups, panels)
    return _address(figure) if figure.axes else None


@matplotlib.rc_context(STYLE)
def embeddings(points: Tensor, words: Sequence[str], counts: Sequence[int]) -> str:
    """The Poincaré disk, and radius against frequency. Every count is above 0."""
    figure = Figure((10, 4.4), layout="constrained")
    disk, chart = figure.subplots(1, 2)
    frequency = torch.tensor(counts)
    order = frequency.argsort(stable=True)  # frequent words are drawn on top
    place, radius = disk_coordinates(points), lorentz.radius(points)
    dots = {"c": frequency[order], "norm": LogNorm(), "s": 7, "linewidths": 0, "rasterized": True}
    disk.add_patch(Circle((0, 0), 1, facecolor="#f4f5f7", edgecolor="#888888"))
    disk.scatter(*place[order].T, **dots)
    for index in _spread_out(place, order.flip(0)):
        outward = 14 * torch.nn.functional.normalize(place[index], dim=0)
        offset = {"xytext": outward.tolist(), "textcoords": "offset points"}
        disk.annotate(words[index], place[index].tolist(), ha="center", va="center", **offset)
    disk.set(title="Poincaré disk", aspect=1, xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
    disk.set_axis_off()
    chart.scatter(frequency[order], radius[order], **dots)
    chart.set(title="Radius against frequency", xscale="log", ylim=(0, 1.05 * radius.max().item()))
    chart.set(xlabel="occurrences in the training data", ylabel="distance from the origin")
    chart.xaxis.set_major_formatter("{x:,.0f}")
    chart.tick_params(which="minor", labelbottom=False)
    chart.grid()
    return _address(figure)


def disk_coordinates(points: Tensor) -> Tensor:
    """(n, d) → (n, 2): each point at its true radius, and at its angle in the principal plane."""
    space = torch.nn.functional.pad(points[:, 1:], (0, 1))  # at least two columns
    centred = space - space.mean(0)
    plane = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -2:]
    directions = torch.nn.functional.normalize(centred @ plane, dim=1)
    return (lorentz.radius(points) / 2).tanh()[:, None] * directions


def _spread_out(place: Tensor, candidates: Tensor) -> list[int]:
    """The first few candidates whose labels will not overlap."""
    chosen: list[int] = []
    for index in candidates[: 20 * LABELLED_WORDS].tolist():
        if all((place[index] - place[other]).norm() > 0.17 for other in chosen):
            chosen.append(index)
    return chosen[:LABELLED_WORDS]


def _line_charts(groups: Sequence[Group], panels: list[tuple[str, str, str, Line]]) -> Figure:
    """A chart for each panel that has data, with a line for each run."""
    runs = [(colour(n), result) for n, group in enumerate(groups) for result in group.results]
    panels = [panel for panel in panels if any(panel[-1](result) for _, result in runs)]
    figure = Figure((10, 3.4), layout="constrained")
    for number, (title, across, up, line) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), number, title=title, xlabel=across, ylabel=up)
        axes.grid()
        for shade, result in runs:
            if values := line(result):
                marker = "." if len(values) < 10 else ""
                axes.plot(*zip(*values.items(), strict=True), color=shade, lw=1.1, marker=marker)
    return figure


def _address(figure: Figure) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # which only the browser needs
        figure.savefig(image, format="svg", dpi=170, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
