"""What a report says of low precision, as HTML."""

import html
from collections.abc import Callable

from inspector.base.text import count, escape
from inspector.comparison import Layer, Report
from inspector.comparison.precision.snr import snr_text
from inspector.drawing import markup
from inspector.drawing.report_markup import COLUMNS, Anchor
from inspector.drawing.tables import TableColumn, figure, table_html

_WORST = 6


def damage_table(report: Report, anchor: Anchor) -> str:
    """The layers that make the most noise at the outputs."""
    damage = report.precision.damage if report.precision else {}

    def column(title: str, field: str, text: str = "{:.0%}") -> TableColumn[Layer]:
        def value(layer: Layer) -> float:
            return float(getattr(damage[layer.index], field))

        return figure(title, value, text.format)

    figures = (column("Noise", "share"), column("Weights", "weights"), column("Activations", "activations"))
    columns = (COLUMNS[1], *figures, column("Clipped", "clipped", "{:.2%}"))
    worst = [layer for layer in report.ranked if layer.index in damage][:_WORST]
    return f'<div class="gi-layers">{table_html(columns, worst, anchor)}</div>' if worst else ""


def advice_list(report: Report) -> str:
    items = []
    for advice in report.precision.advice if report.precision else ():
        sentence, _, names = advice.text.partition("\n")
        items.append(f"<li>{escape(sentence)}{markup.code(names) if names else ''}</li>")
    return f'<ul class="gi-clues gi-advice">{"".join(items)}</ul>' if items else ""


class MixChart:
    """The curve of accuracy against the share left in low precision, drawn once, with a button on each point."""

    def __init__(self, report: Report, anchor: Callable[[int], str]) -> None:
        from inspector.drawing.plots.figures import inline_svg
        from inspector.drawing.plots.mixing import accuracy_by_share, heights

        plot, self._anchor = accuracy_by_share(report), anchor
        self._svg = inline_svg(plot, "Accuracy against the share left in low precision")
        to_figure = plot.axes[0].transData + plot.transFigure.inverted()
        self._dots = []
        for point, height in zip(report.search.curve, heights(report), strict=True):
            left, bottom = to_figure.transform((point.share, height))
            tip = f"{count(point.layers, 'layer')} in float32, {point.share:.0%} left: about {snr_text(point.snr_db)}"
            self._dots.append(f'title="{html.escape(tip)}" style="left:{left:.2%};bottom:{bottom:.2%}"')

    def html(self, chosen: int | None = None) -> str:
        dots = (
            f"<button {self._anchor(index)} {dot}{markup.states(is_pressed=index == chosen)}></button>"
            for index, dot in enumerate(self._dots)
        )
        return f'<div class="gi-curve">{self._svg}{"".join(dots)}</div>'
