"""A study's pictures, each as the address of an image that holds its own data."""

import base64
import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor
from torch.nn import functional

from hyper_mt.decoding.inside import Attention
from hyper_mt.geometry.points import Points

# Okabe and Ito's colours, which colour-blind readers can tell apart, and then Tol's.
COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #000000 #882255 #999933 #332288".split()
CENTRES, NEIGHBOURS, BACKGROUND, LABEL_WIDTH = 6, 8, 1500, 12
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

# For each group, a line for each of its runs.
Lines = list[list[Mapping[Any, float]]]


def colour(group_number: int) -> str:
    return COLOURS[group_number % len(COLOURS)]


@matplotlib.rc_context(STYLE)
def line_charts(panels: Sequence[tuple[str, str, str, Lines]]) -> str | None:
    """A chart for each (title, across, up, lines) that has data."""
    panels = [panel for panel in panels if any(map(any, panel[-1]))]
    figure = Figure((10, 3.4), layout="constrained")
    for number, (title, across, up, groups) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), number, title=title, xlabel=across, ylabel=up)
        axes.grid()
        for n, group in enumerate(groups):
            for values in filter(None, group):
                marker = "." if len(values) < 10 else ""
                axes.plot(
                    *zip(*values.items(), strict=True), color=colour(n), lw=1.1, marker=marker
                )
        if "NLL" in title:
            # The first updates' losses would flatten all that follows.
            losses = torch.cat([torch.tensor(line.get_ydata()) for line in axes.lines])
            lowest, usual = losses.min().item(), losses.quantile(0.8).item()
            if usual > lowest:
                axes.set_ylim(lowest - 0.1 * (usual - lowest), usual + 0.6 * (usual - lowest))
    return _address(figure) if panels else None


@matplotlib.rc_context(STYLE)
def attention(found: Attention) -> str:
    """Of the last three layers, averaged over heads."""
    layers = list(enumerate(found.weights.mean(1), 1))[-3:]
    figure = Figure((10, min(1.4 + 0.18 * len(found.target), 8)), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for axes in panels[len(layers) :]:
        axes.set_axis_off()
    for axes, (number, weights) in zip(panels, layers, strict=False):
        axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
        axes.set_title(f"Layer {number}")
        axes.set_xticks(range(len(found.source)), found.source, rotation=90)
        axes.set_yticks(range(len(found.target)), found.target)
    return _address(figure)


@matplotlib.rc_context(STYLE)
def embeddings(points: Points, names: Sequence[str], counts: Sequence[int]) -> list[str]:
    """A few neighbourhoods, and radius against frequency, of the points that training saw."""
    order = [n for n in sorted(range(len(names)), key=lambda n: -counts[n]) if counts[n]]
    if len(order) < 2:
        return []
    points, names, counts = points[order], [names[n] for n in order], [counts[n] for n in order]
    words = [n for n, name in enumerate(names) if len(name) > 3 and name[0].isalnum()] or [0]
    # From frequent to middling: the rarest have learned little.
    ranks = dict.fromkeys(
        int((len(words) / 4) ** ((k + 2) / (CENTRES + 1))) for k in range(CENTRES)
    )
    rows = -(-len(ranks) // 3)
    disks = Figure((10, 2.4 * rows), layout="constrained")
    for number, rank in enumerate(ranks, 1):
        _neighbourhood(disks.add_subplot(rows, 3, number), points, names, words[rank])
    figure, radii = Figure((10, 2.6), layout="constrained"), points.radii()
    chart = figure.add_subplot(title="Radius against frequency", xscale="log")
    chart.scatter(counts, radii, s=6, linewidths=0, alpha=0.5, color=colour(0), rasterized=True)
    chart.set(xlabel="occurrences in the training data", ylabel="distance from the origin")
    chart.set_ylim(0, 1.05 * radii.max().item())
    chart.xaxis.set_major_formatter("{x:,.0f}")
    chart.tick_params(which="minor", labelbottom=False)
    chart.grid()
    return [_address(disks), _address(figure)]


def disk_coordinates(points: Points, guides: Tensor) -> Tensor:
    """(n, 2): each point at its true radius, and at its angle in the guides' principal plane."""
    directions = functional.normalize(functional.pad(points.space, (0, 1)), dim=1)
    centred = directions - directions[guides].mean(0)
    plane = torch.linalg.eigh(centred[guides].T @ centred[guides]).eigenvectors[:, -2:]
    radii = points.radii()
    # Flat space has no rim, so there the farthest point is put near it.
    lengths = (points.c**0.5 * radii / 2).tanh() if points.c else 0.95 * radii / radii.max()
    return lengths[:, None] * functional.normalize(centred @ plane, dim=1)


def _neighbourhood(disk: Any, points: Points, names: Sequence[str], centre: int) -> None:
    moved = points.centred_on(points[centre])
    order = moved.radii().argsort()
    nearest = order[order != centre][:NEIGHBOURS]
    place = disk_coordinates(moved, nearest)
    disk.add_patch(
        Circle((0, 0), 1, facecolor="#f7f8fa", edgecolor="#888888" if points.c else "none")
    )
    others = order[1 + NEIGHBOURS :: len(order) // BACKGROUND + 1]
    disk.scatter(*place[others].T, s=2, linewidths=0, color="#c3c9d1", rasterized=True)
    disk.scatter(*place[nearest].T, s=14, linewidths=0, color=colour(0))
    disk.scatter(0, 0, s=24, linewidths=0, color=colour(1))
    disk.annotate(_label(names[centre]), (0, 0.06), ha="center", weight="bold")
    # Labels stand in two columns, in the order of their points, so that none covers another.
    for side in -1, 1:
        own = sorted(
            (n for n in nearest.tolist() if (place[n, 0] >= 0) == (side > 0)),
            key=lambda n: place[n, 1],
        )
        for row, n in enumerate(own):
            height = (2 * row + 1 - len(own)) * min(0.2, 0.9 / len(own))
            link = {"arrowstyle": "-", "lw": 0.5, "color": "#888888"}
            align = {"ha": "left" if side > 0 else "right", "va": "center"}
            label = _label(names[n])
            disk.annotate(label, place[n].tolist(), (0.85 * side, height), arrowprops=link, **align)
    for text in disk.texts:  # or long names would shrink the disk
        text.set_in_layout(False)
    disk.set(aspect=1, xlim=(-1.75, 1.75), ylim=(-1.05, 1.05))
    disk.set_axis_off()


def _label(name: str) -> str:
    return "\n".join(textwrap.wrap(name.replace("_", " "), LABEL_WIDTH)[:2])


def _address(figure: Figure) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # which only the browser needs
        figure.savefig(image, format="svg", dpi=170, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
