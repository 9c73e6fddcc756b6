"""A tensor of a forward pass as a matplotlib figure."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from inspector.base.text import count, shape_text
from inspector.drawing.activations import pictures
from inspector.drawing.activations.pictures import Bars, Detections, Planes
from inspector.drawing.plots.figures import BLUE, drawn_on, figure_of, say
from inspector.forward.forward_pass import ForwardPass
from inspector.forward.statistics import Statistics

_MOST_PLANES = 64


def picture_figure(run: ForwardPass, name: str, item: int, channel: int | None, ax: Any) -> Figure:
    values = run.tensor(name)
    picture = pictures.picture_of(run, name, values, item)
    with drawn_on(ax, (5.6, 0.9 + 0.25 * len(picture.rows) if isinstance(picture, Bars) else 4)) as ax:
        about = ""
        if isinstance(picture, Planes):
            is_alone = channel is not None or len(picture.values) == 1
            about = _plane(ax, picture, channel or 0) if is_alone else _grid(ax, picture)
        elif isinstance(picture, Bars):
            about = _bars(ax, picture)
        elif isinstance(picture, Detections):
            about = _detections(ax, picture)
        else:
            say(ax, np.array2string(values, threshold=20))
        title = run.graph.producers[name].name if name in run.graph.producers else name
        ax.set_title(f"{title} ({shape_text(values.shape)}){about and ': '}{about}", parse_math=False, wrap=True)
        return figure_of(ax)


def _plane(ax: Axes, picture: Planes, index: int) -> str:
    plane = picture.plane(index)
    limit = pictures.magnitude(plane) or 1
    extent = (-0.5, plane.shape[1] - 0.5, plane.shape[0] - 0.5, -0.5)
    aspect: Any = "equal" if picture.is_spatial else "auto"
    ax.imshow(pictures.painted(plane, limit, 1000), aspect=aspect, extent=extent, interpolation="nearest")
    ramp = LinearSegmentedColormap.from_list("activations", pictures.RAMP)
    figure_of(ax).colorbar(ScalarMappable(Normalize(-limit, limit), ramp), ax=ax)
    ax.set(ylabel=picture.axes[0], xlabel=picture.axes[1])
    return f"{picture.noun} {index}" if len(picture.values) > 1 else ""


def _grid(ax: Axes, picture: Planes) -> str:
    planes = picture.values[:_MOST_PLANES]
    columns = min(len(planes), math.ceil(math.sqrt(1.5 * len(planes))))
    height = planes.shape[1] / planes.shape[2] if picture.is_spatial else 1
    for index, plane in enumerate(planes):
        left, top = index % columns * 1.06, index // columns * (height + 0.06)
        pixels = pictures.painted(plane, pictures.magnitude(plane), 224)
        ax.imshow(pixels, extent=(left, left + 1, top + height, top), interpolation="nearest")
        ax.text(left + 0.03, top + 0.03, str(index), va="top", color="white", size=6)
    ax.set(xlim=(0, columns * 1.06), ylim=(math.ceil(len(planes) / columns) * (height + 0.06), 0))
    ax.set_axis_off()
    return f"the first {len(planes)}, " * (len(planes) < len(picture.values)) + f"each {picture.noun} on its own scale"


def _bars(ax: Axes, picture: Bars) -> str:
    labels, scores = zip(*picture.rows, strict=True)
    bars = ax.barh(range(len(scores)), np.nan_to_num(scores, posinf=0, neginf=0), color=BLUE)
    ax.bar_label(bars, [f"{score:.3g}" for score in scores], padding=3)
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.margins(x=0.15)
    ax.invert_yaxis()
    return f"the greatest {len(scores)}" * (len(scores) < picture.total)


def _detections(ax: Axes, picture: Detections) -> str:
    height, width = picture.backdrop.shape[:2]
    ax.imshow(picture.backdrop, extent=(0, width, height, 0))
    for index, (label, colour, corners) in reversed(list(enumerate(picture.boxes))):
        left, top, right, bottom = np.clip(corners, 0, 1) * (width, height, width, height)
        box = Rectangle((left, top), right - left, bottom - top, fill=False, edgecolor=colour, linewidth=1.5)
        ax.add_patch(box)
        if index < picture.strong:
            plate = {"facecolor": colour, "pad": 1, "linewidth": 0}
            ax.text(left, top, label, va="top", size=7, color="black", bbox=plate, parse_math=False)
        else:
            box.set(linewidth=0.75, linestyle="--")
    ax.set_axis_off()
    return f"the best {len(picture.boxes)} of " * (len(picture.boxes) < picture.total) + count(
        picture.total, "detection"
    )


def histogram_figure(figures: Statistics, title: str, ax: Any) -> Figure:
    with drawn_on(ax, (5.6, 2.6)) as ax:
        if figures.histogram:
            margin = 0.5 * (figures.least == figures.greatest) * max(figures.magnitude, 1)
            edges = np.linspace(figures.least - margin, figures.greatest + margin, len(figures.histogram) + 1)
            ax.stairs(figures.histogram, edges, fill=True, color=BLUE)
            ax.set(yscale="log", xlabel="value", ylabel="count")
        else:
            say(ax, "No value is finite.")
        counts = f"{figures.zeros:,} zero, {figures.nans:,} NaN and {figures.infinities:,} infinite"
        ax.set_title(f"{title}: {counts} of {figures.size:,}", parse_math=False)
        return figure_of(ax)
