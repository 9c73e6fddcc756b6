"""A comparison as one HTML file that needs no kernel, no network and no other file."""

import html

from inspector.base.errors import InspectorError
from inspector.base.progress import track
from inspector.base.text import count, escape
from inspector.comparison import Culprit, Layer, Report
from inspector.comparison.report import badness
from inspector.drawing import markup, report_markup
from inspector.drawing.colouring import CULPRIT, by_error
from inspector.drawing.page import document, viewer_html
from inspector.drawing.pair import Pair

MAX_PICTURED = 5
"""How many culprits, the worst ones, get plots of their values. Each runs the models again."""


def html_report(report: Report) -> str:
    """The verdict, each culprit with its evidence, error against depth, the coloured graph, and every layer."""
    title = f"{report.titles[0]} against {report.titles[1]}"
    parts = [
        f"<h1>{escape(title)}</h1>",
        f'<div class="gi-verdict">{markup.badge(report_markup.FINE if report.ok else CULPRIT, report.verdict)}</div>',
        report_markup.provenance(report),
        report_markup.remarks(report),
    ]
    if report.layers:
        parts += [
            "<h2>Error against depth</h2>",
            f"<p>{markup.muted(_KINDS_OF_ERROR)}</p>",
            report_markup.DepthChart(report, _link).html(),
        ]
    if report.culprits:
        parts += [f"<h2>{count(len(report.culprits), 'culprit')}</h2>", _culprits(report)]
    parts += ["<h2>The graph</h2>", viewer_html(report.a, by_error(report))]
    if report.layers:
        parts += ["<h2>Every layer</h2>", report_markup.layer_table(report.layers, _row, lambda column: column.title)]
    return document(title, '<main class="gi gi-report">\n' + "\n".join(parts) + "\n</main>")


_KINDS_OF_ERROR = (
    "Accumulated: both models run from the input. Isolated: the layer alone is fed the reference's own tensors, so "
    "only a layer that is itself at fault stands out. Both are relative to the tensor's largest magnitude."
)


def _link(layer: Layer) -> str:
    return f'href="#layer-{layer.index}"'


def _row(layer: Layer) -> str:
    return f'id="layer-{layer.index}"' + f' title="{html.escape(layer.note)}"' * bool(layer.note)


def _culprits(report: Report) -> str:
    worst = sorted(report.culprits, key=lambda culprit: badness(culprit.layer), reverse=True)[:MAX_PICTURED]
    values = {culprit.layer.index: _values(report, culprit) for culprit in track(worst, "Plotting the culprits")}
    return "".join(
        report_markup.culprit_card(culprit, _link) + values.get(culprit.layer.index, "") for culprit in report.culprits
    )


def _values(report: Report, culprit: Culprit) -> str:
    layer = culprit.layer
    is_isolated = report_markup.can_isolate(layer)
    try:
        pair = Pair(*report.tensors(layer, isolated=is_isolated))
    except InspectorError as error:
        return markup.note(f"There are no values to show. {error}")
    figures = report_markup.figures_line(layer.isolated if is_isolated else layer.accumulated)
    worst = f"<p>Worst element, at {escape(pair.describe(pair.worst()))}.</p>" if pair.is_comparable else ""
    return figures + worst + report_markup.maps_html(pair) + report_markup.spread_html(pair)
