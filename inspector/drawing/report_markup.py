"""The parts of a comparison as HTML, for the Compare tab and the exported report alike."""

import html
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from inspector.base.text import count, escape, shape_text
from inspector.comparison import Culprit, Layer, Metrics, Report, Verdict
from inspector.comparison.report import badness, some
from inspector.drawing import markup
from inspector.drawing.colouring import CULPRIT, FINE, NOT_COMPARED, Mark
from inspector.drawing.tables import TableColumn, figure

if TYPE_CHECKING:
    from inspector.drawing.pair import Pair

MAX_STRIPS = 240
"""The chart has at most this many places to click. With more layers, each stands for the worst of its own."""

Anchor = Callable[[Layer], str]
"""Gives the attributes of an element that leads to a layer."""


def verdict_mark(verdict: Verdict) -> Mark:
    return CULPRIT if verdict.is_fault else FINE if verdict is Verdict.OK else NOT_COMPARED


def remarks(report: Report) -> str:
    """What is wrong with the pair as a whole, what was left out, and what was decided on the user's behalf."""
    problems = "".join(markup.note(problem, is_error=True) for problem in report.problems)
    notes = [f"{label}: {text}" for label, text in report.remarks if label != "Ops differ"]
    if report.flipped:
        cause = "A tie went the other way, or the model magnified rounding. No op is at fault for that."
        notes.insert(0, f"Outputs differ in {count(report.flipped, 'element')}. {cause}")
    listed = "".join(f"<li>{escape(text)}</li>" for text in report.differences)
    title = f"{count(len(report.differences), 'difference')} between the ops that no input showed"
    differences = markup.section(title, listed and f'<ul class="gi-clues gi-scroll">{listed}</ul>')
    return problems + "".join(markup.note(note) for note in notes) + differences


def provenance(report: Report) -> str:
    """Which side is which, what ran it, and on what."""
    titles = (report.a.title,) * 2 if report.a is report.b else report.titles  # Those would name the runtimes again.
    sides = zip("AB", titles, report.runtimes, strict=True)
    parts = [f"<b>{side}</b> {escape(title)}, on {escape(runtime)}" for side, title, runtime in sides]
    parts.append(f"<b>Inputs</b> {escape(some(report.samples, '; '))}")
    return f'<div class="gi-provenance gi-muted">{"".join(f"<span>{part}</span>" for part in parts)}</div>'


def clue_list(culprit: Culprit) -> str:
    return f'<ul class="gi-clues">{"".join(f"<li>{escape(clue.text)}</li>" for clue in culprit.clues)}</ul>'


def culprit_card(culprit: Culprit, anchor: Anchor, buttons: str = "") -> str:
    """`buttons` is HTML."""
    title = f'<a class="gi-link" {anchor(culprit.layer)}><b>{escape(culprit.title)}</b></a>'
    is_joint = any(clue.kind == "together" for clue in culprit.clues)
    joint = f"{markup.badge(CULPRIT, 'fail only together')} " * is_joint
    found = f'<span class="gi-grow">{title} {joint}{escape(culprit.finding)}</span>'
    is_obvious = culprit.a == culprit.b == (culprit.layer.name,)
    nodes = "" if is_obvious else markup.muted(f"In A: {some(culprit.a)}. In B: {some(culprit.b)}.")
    return f'<div class="gi-culprit"><div class="gi-bar">{found}{buttons}</div>{clue_list(culprit)}{nodes}</div>'


def can_isolate(layer: Layer) -> bool:
    """A dump that lacks a layer's inputs gives only its accumulated error."""
    return layer.isolated is not None or layer.accumulated is None


def number(value: float) -> str:
    """An error to two figures, as `0.31` or `2.4e-7`."""
    if math.isnan(value):
        return "–"
    return f"{value:.2g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("inf", "∞")


def decibels(value: float) -> str:
    return f"{value:.1f}".replace("inf", "∞").replace("nan", "–")


def error_line(layer: Layer) -> str:
    """A layer's verdict with its figures."""
    figures = [
        f"{kind} {number(found.max_rel)}"
        for kind, found in (("isolated", layer.isolated), ("accumulated", layer.accumulated))
        if found
    ]
    if layer.isolated:
        figures.insert(1, f"tolerance {number(layer.tolerance)}")
    badge = markup.badge(verdict_mark(layer.verdict), layer.verdict.value)
    return f"{badge} {escape(', '.join(figures))} {markup.muted(layer.note)}"


def figures_line(metrics: Metrics | None) -> str:
    """Every figure of one kind of error."""
    if metrics is None:
        return ""
    figures = {
        "Largest error": number(metrics.max_abs),
        "Relative": number(metrics.max_rel),
        "Cosine": f"{metrics.cosine:.6f}",
        "Signal to noise": f"{decibels(metrics.snr_db)} dB",
        "NaN": f"{metrics.nan_a:,} in A, {metrics.nan_b:,} in B" * bool(metrics.nan_a or metrics.nan_b),
        "Infinite": f"{metrics.inf_a:,} in A, {metrics.inf_b:,} in B" * bool(metrics.inf_a or metrics.inf_b),
    }
    parts = (f"<span>{markup.muted(label)} {text}</span>" for label, text in figures.items() if text)
    return f'<div class="gi-provenance">{"".join(parts)}</div>'


def _metric(kind: str, field: str) -> Callable[[Layer], float | None]:
    def value(layer: Layer) -> float | None:
        found = getattr(getattr(layer, kind), field, math.nan)
        return None if math.isnan(found) else found

    return value


def _name(layer: Layer) -> str:
    return f'<bdi title="{html.escape(f"{layer.name} ({layer.op})")}">{escape(layer.name)}</bdi>'


def _verdict(layer: Layer) -> str:
    mark, text = verdict_mark(layer.verdict), layer.verdict.value + ", weak" * layer.weak
    shown = markup.muted(f"{mark.glyph} {text}") if layer.verdict is Verdict.OK else markup.badge(mark, text)
    return f"<span{markup.states(layer.note)}>{shown}</span>" if layer.note else shown


COLUMNS: tuple[TableColumn[Layer], ...] = (
    figure("#", lambda layer: layer.index, str, "gi-muted", starts_high=False),
    TableColumn("Layer", lambda layer: layer.name, _name, "gi-name"),
    TableColumn("Op", lambda layer: layer.op, classes="gi-op"),
    TableColumn(
        "Shape", lambda layer: math.prod(layer.shape_a or ()), lambda layer: shape_text(layer.shape_a), "gi-extra"
    ),
    figure("Isolated", _metric("isolated", "max_rel"), number),
    figure("Accumulated", _metric("accumulated", "max_rel"), number),
    figure("Cosine", _metric("isolated", "cosine"), "{:.5f}".format, "gi-extra", starts_high=False),
    figure("SNR, dB", _metric("isolated", "snr_db"), decibels, "gi-spare", starts_high=False),
    TableColumn("Verdict", badness, _verdict, starts_high=True),
)
"""Sorting by a figure or by the verdict puts the worst layers first."""


class DepthChart:
    """The plot of error against depth, drawn once, under strips that lead to the layers."""

    def __init__(self, report: Report, anchor: Anchor) -> None:
        from inspector.drawing.plots import error_by_depth
        from inspector.drawing.plots.figures import inline_svg

        plot = error_by_depth(report)
        self._svg = inline_svg(plot, "Error against depth")
        self._box, self._limits = plot.axes[0].get_position(), plot.axes[0].get_xlim()
        size = math.ceil(len(report.layers) / MAX_STRIPS) or 1
        self._strips = ""
        for start in range(0, len(report.layers), size):
            group = report.layers[start : start + size]
            worst = max(group, key=badness)
            error = f": isolated {number(worst.isolated.max_rel)}" if worst.isolated else f": {worst.verdict}"
            tip, place = html.escape(worst.name + error), self._place(start, len(group))
            self._strips += f'<a {anchor(worst)} title="{tip}" tabindex="-1" style="{place}"></a>'

    def _place(self, start: int, size: int) -> str:
        box, (low, high) = self._box, self._limits
        unit = box.width / (high - low)
        left = box.x0 + (start - 0.5 - low) * unit
        return f"left:{left:.3%};width:{size * unit:.3%};bottom:{box.y0:.2%};height:{box.height:.2%}"

    def html(self, chosen: Layer | None = None) -> str:
        band = f'<i style="{self._place(chosen.index, 1)}"></i>' if chosen else ""
        return f'<div class="gi-depth">{self._svg}{band}{self._strips}</div>'


def maps_html(pair: "Pair", channel: int | None = None) -> str:
    from inspector.drawing.plots.figures import inline_svg
    from inspector.drawing.plots.layer import draw_maps

    return f'<div class="gi-maps">{inline_svg(draw_maps(pair, channel), "Feature maps")}</div>'


def limits_of(report: Report, layer: Layer) -> tuple[float, ...]:
    """The ends of the range in which side b holds a layer's result, if it has a lower precision."""
    return report.precision.ranges.get(layer.index, ()) if report.precision else ()


def spread_html(pair: "Pair", limits: tuple[float, ...] = ()) -> str:
    """The histograms, the scatter plot and the error by channel."""
    from inspector.drawing.plots.figures import inline_svg
    from inspector.drawing.plots.layer import draw_channels, draw_histograms, draw_scatter

    plots = (
        inline_svg(draw_histograms(pair, limits=limits), "Histograms"),
        inline_svg(draw_scatter(pair), "Scatter plot"),
        inline_svg(draw_channels(pair), "Error by channel"),
    )
    return f'<div class="gi-spread">{"".join(plots)}</div>'
