"""A comparison as one HTML file that needs no kernel, no network and no other file."""

from collections.abc import Sequence

from inspector.base.errors import InspectorError
from inspector.base.progress import track
from inspector.base.text import count, escape
from inspector.comparison import Culprit, Layer, Report, Verdict
from inspector.comparison.report import badness
from inspector.drawing import markup, report_markup
from inspector.drawing.colouring import report_mark
from inspector.drawing.export import details_of
from inspector.drawing.page import document, packed_html, viewer_html
from inspector.drawing.pair import Pair
from inspector.drawing.precision_markup import advice_list, damage_table
from inspector.drawing.scene import build_scene
from inspector.drawing.tables import table_html

MAX_PICTURED = 5
"""How many culprits, the worst ones, get plots of their values. Each runs the models again."""

MAX_ROWS = 500
"""A browser takes seconds over a very long table, so more layers than this come in sections."""

_KINDS_OF_ERROR = (
    "Accumulated: both models run from the input. Isolated: the layer alone is fed the reference's own tensors, so "
    "only a layer that is itself at fault stands out. Both are relative to the tensor's largest magnitude."
)


def html_report(report: Report) -> str:
    """The verdict, each culprit with its evidence, error against depth, the coloured graph, and every layer."""
    title = f"{report.titles[0]} against {report.titles[1]}"
    parts = [
        f"<h1>{escape(title)}</h1>",
        f'<div class="gi-verdict">{markup.badge(report_mark(report), report.verdict)}</div>',
        report_markup.provenance(report),
        report_markup.remarks(report),
    ]
    if report.layers:
        parts += [
            "<h2>Error against depth</h2>",
            f"<p>{markup.muted(_KINDS_OF_ERROR)}</p>",
            report_markup.DepthChart(report, _link).html(),
        ]
    if report.precision and report.precision.damage:
        parts += ["<h2>Damage at the outputs</h2>", damage_table(report, _link), advice_list(report)]
    if report.culprits:
        parts += [f"<h2>{count(len(report.culprits), 'culprit')}</h2>", _culprits(report)]
    parts += ["<h2>The graph</h2>", viewer_html(build_scene(report.a), details_of(report.a, None, report), height=560)]
    if report.layers:
        parts += ["<h2>Every layer</h2>", _layers(report.layers)]
    return document(title, '<main class="gi gi-report">\n' + "\n".join(parts) + "\n</main>")


def _link(layer: Layer) -> str:
    return f'href="#layer-{layer.index}"'


def _layers(layers: Sequence[Layer]) -> str:
    """Sections in which all is well are folded and packed."""
    if len(layers) <= MAX_ROWS:
        return _table(layers)
    sections = []
    for start in range(0, len(layers), MAX_ROWS):
        part = layers[start : start + MAX_ROWS]
        title = f"Layers {part[0].index:,} to {part[-1].index:,}"
        if troubled := sum(layer.verdict is not Verdict.OK for layer in part):
            sections.append(markup.section(f"{title}: {troubled:,} not ok", _table(part)))
        else:
            sections.append(markup.section(f"{title}: all ok", packed_html(_table(part)), is_open=False))
    return "".join(sections)


def _table(layers: Sequence[Layer]) -> str:
    table = table_html(report_markup.COLUMNS, layers, lambda layer: f'id="layer-{layer.index}"')
    return f'<div class="gi-layers">{table}</div>'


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
    limits = report_markup.limits_of(report, layer)
    figures = report_markup.figures_line(layer.isolated if is_isolated else layer.accumulated)
    worst = f"<p>Worst element, at {escape(pair.describe(pair.worst()))}.</p>" if pair.is_comparable else ""
    return figures + worst + report_markup.maps_html(pair) + report_markup.spread_html(pair, limits)
