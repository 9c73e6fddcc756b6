"""Error against depth: where in the model the two sides part."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from inspector.comparison import Layer, Metrics, Report
from inspector.drawing.labels import clipped
from inspector.drawing.plots.figures import BLUE, GREY, ORANGE, RED, drawn_on, figure_of, say

MAX_DOTS = 200
"""With more layers than this the dots are small, and are saved as pixels."""

MAX_NAMED = 24
"""Up to this many layers are named along the axis."""

MAX_LABELLED_CULPRITS = 4

_LARGEST = 1e12
_LETTER = 0.013
"""The width of a letter of a culprit's name, as a share of the axis."""


def error_by_depth(report: Report, *, ax: Axes | None = None) -> Figure:
    """Each layer's accumulated and isolated error, relative to its scale, with the culprits ringed."""
    with drawn_on(ax, (6.6, 2.9)) as axes:
        if report.layers:
            _draw(axes, report)
        else:
            say(axes, "No layer was compared.")
        return figure_of(axes)


def _draw(ax: Axes, report: Report) -> None:
    layers = report.layers
    accumulated = _errors([layer.accumulated for layer in layers])
    isolated = _errors([layer.isolated for layer in layers])
    tolerance = np.array([layer.tolerance or np.nan for layer in layers])
    floor, ceiling = _scale(ax, np.concatenate([accumulated, isolated]), tolerance)
    depth, dots = np.arange(len(layers)), len(layers) <= MAX_DOTS

    ax.plot(depth, tolerance, color=GREY, ls="--", lw=0.9, drawstyle="steps-mid", label="tolerance")
    ax.plot(depth, np.maximum(accumulated, floor), color=ORANGE, lw=1.5, marker="s" * dots, ms=3, label="accumulated")
    # Exact layers alternate with rounded ones, and a strong line between them would hide all else.
    ax.plot(depth, np.maximum(isolated, floor), color=BLUE, lw=0.8, alpha=0.3, rasterized=not dots)
    size = 4 if dots else 2
    ax.plot(depth, np.maximum(isolated, floor), "o", color=BLUE, ms=size, mew=0, rasterized=not dots, label="isolated")

    # A fault that has no figure, such as a wrong shape, is marked along the top.
    faults = [culprit.layer for culprit in report.culprits]
    heights = [max(isolated[f.index], floor) if np.isfinite(isolated[f.index]) else ceiling for f in faults]
    if faults:
        ax.plot([f.index for f in faults], heights, "o", ms=9, mfc="none", mec=RED, mew=1.5, label="culprit")
    if len(layers) > MAX_NAMED:
        _name_culprits(ax, faults, heights, len(layers))
    if skipped := [layer.index for layer in report.not_compared]:
        ax.plot(skipped, [floor] * len(skipped), "x", ms=4, color=GREY, label="not compared")

    ax.set_xlim(-0.5 - len(layers) / 100, len(layers) - 0.5 + len(layers) / 100)
    if len(layers) <= MAX_NAMED:
        names = [clipped(layer.name, 14, keep_end=True) for layer in layers]
        ax.set_xticks(depth, names, rotation=40, ha="right", rotation_mode="anchor", parse_math=False, size=8)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("layer, in topological order")
    ax.set_ylabel("relative error")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0.1, columnspacing=1.2, handlelength=1.6)


def _errors(metrics: Sequence[Metrics | None]) -> np.ndarray:
    return np.array([min(found.max_rel, _LARGEST) if found else np.nan for found in metrics])


def _scale(ax: Axes, errors: np.ndarray, tolerance: np.ndarray) -> tuple[float, float]:
    """Make the axis logarithmic. Its lowest tick stands for all that is negligible. Returns that and the highest."""
    low = math.floor(math.log10(np.nanmin([1e-6, *tolerance]))) - 3
    high = math.ceil(math.log10(np.nanmax([1e-4, *errors, *tolerance])))
    floor = 10.0**low
    stride = 1 + (high - low) // 6
    ax.set_yscale("log")
    ax.set_ylim(floor / 2.5, 10.0**high * 4)
    ax.yaxis.set_major_locator(
        FixedLocator([floor, *(10.0**power for power in range(high, low + stride - 1, -stride))])
    )
    ax.yaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: "≤ " * int(value <= floor) + _power(value)))
    ax.grid(axis="y", color=GREY, alpha=0.2, lw=0.6)
    return floor, 10.0**high


def _power(value: float) -> str:
    power = round(math.log10(value))
    return f"{value:g}" if -2 <= power <= 2 else f"1e{power}"


def _name_culprits(ax: Axes, faults: Sequence[Layer], heights: Sequence[float], total: int) -> None:
    """The worst few, leaving out any whose name would run into that of a worse one."""
    named: list[tuple[float, float]] = []
    for height, layer in sorted(zip(heights, faults, strict=True), key=lambda pair: -pair[0]):
        name, place = clipped(layer.name, 28, keep_end=True), layer.index / total
        on_left, width = place > 0.3, (len(name) + 3) * _LETTER
        left, right = (place - width, place) if on_left else (place, place + width)
        if len(named) < MAX_LABELLED_CULPRITS and all(right < start or left > end for start, end in named):
            named.append((left, right))
            ax.annotate(
                name,
                (layer.index, height),
                (-8 if on_left else 8, 5),
                textcoords="offset points",
                ha="right" if on_left else "left",
                color=RED,
                size=8,
                parse_math=False,
            )
