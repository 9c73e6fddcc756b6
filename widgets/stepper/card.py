"""One step as HTML: why it emits what it does, what it emits, and how the fields and weights were carried over."""

from collections.abc import Sequence

from inspector import formats
from inspector.base.text import count, escape, for_notebook
from inspector.comparison import Culprit, Layer
from inspector.conversion import Conversion, Status, Step
from inspector.conversion.mapping import OpSetting, Weight, attribute_maps, weight_maps
from inspector.conversion.templates import has_template
from inspector.drawing import markup, report_markup
from inspector.drawing.colouring import STATUS_MARKS
from inspector.drawing.labels import clipped, value_text
from inspector.graph import FORMATS, Graph, Node

MAX_TEXTS = 24
"""How many of a step's ops are shown, on each side."""


def headline(step: Step) -> str:
    """The status, the title, and the reason for what happened."""
    edit = markup.button("Edit the rule" if step.rule else "Write a rule", "edit") if has_template(step) else ""
    title = f'<b class="gi-grow">{escape(step.title)}</b>'
    bar = f'<div class="gi-bar">{markup.badge(STATUS_MARKS[step.status])}{title}{edit}</div>'
    if step.status.converted:
        cost = f" {markup.muted(f'Cost: {step.cost}.')}" if step.status is Status.EMULATED else ""
        repair = f"<p><b>Repair:</b> {escape(step.repair)}</p>" if step.repair else ""
        return f'{bar}<p class="gi-why">{escape(step.why)}{cost}</p>{repair}'
    blocker = f" {markup.link(f'Go to {step.blocked_by}', 'op', step.blocked_by)}" if step.blocked_by else ""
    reason, way_out = (escape(for_notebook(text)) for text in (step.reason, step.way_out))
    return f'{bar}<p class="gi-why">{reason}</p><p><b>Way out:</b> {way_out}{blocker}</p>'


def own_error(step: Step, layer: Layer | None, culprit: Culprit | None, is_compared: bool) -> str:
    """What the comparison found for this step alone."""
    if not step.emitted:
        return ""
    if not is_compared:
        found = markup.muted("not measured yet ") + markup.link("Measure every step", "measure")
    elif layer is None:
        found = markup.muted("it has no result of its own to compare")
    else:
        found = f"{report_markup.error_line(layer)} {markup.link('See the values', 'values', layer.index)}"
    clues = report_markup.clue_list(culprit) if culprit else ""
    return f'<div class="gi-own-error"><b>Its own error:</b> {found}{clues}</div>'


def rule_source(step: Step) -> str:
    if step.rule is None:
        return ""
    title = f"Rule: {step.rule.name} ({'built in' if step.rule.builtin else 'yours'})"
    return markup.section(title, markup.code(step.rule.source_code), is_open=False)


def details(conversion: Conversion, step: Step) -> str:
    is_mapped = has_template(step) and step.status.converted
    declined = "".join(f"<li><b>{escape(form.form)}:</b> {escape(form.reason)}</li>" for form in step.declined)
    parts = [
        markup.section("Forms that were turned down", declined and f"<ul>{declined}</ul>"),
        markup.section("Attributes", _attributes(conversion, step) if is_mapped else ""),
        markup.section("Weights", _weights(conversion, step) if is_mapped else ""),
    ]
    return f'<div class="gi-step-details">{_texts(conversion, step)}<div>{"".join(parts)}</div></div>'


def _texts(conversion: Conversion, step: Step) -> str:
    if step.kind == "expand":
        before, after = conversion.source, _text("Becomes", conversion.prepared, step.expanded)
    else:
        before, after = conversion.prepared, _text("Emits", conversion.result, step.emitted)
    taken = _text("Takes", before, step.consumed)
    return f'<div class="gi-texts"><div class="gi-taken">{taken}</div><div class="gi-emitted">{after}</div></div>'


def _text(verb: str, graph: Graph, nodes: Sequence[Node]) -> str:
    """An op from an inlined body that was itself inlined is in no graph, so only its name is shown."""
    texts = (
        formats.node_text(graph, node).rstrip() if node.name in graph.by_name else f"{node.op} {node.name}"
        for node in nodes[:MAX_TEXTS]
    )
    more = [f"… and {count(len(nodes) - MAX_TEXTS, 'more op')}"] * (len(nodes) > MAX_TEXTS)
    body = markup.code("\n\n".join([*texts, *more])) if nodes else markup.muted("Nothing")
    return f"<h4>{verb}, in {FORMATS[graph.format].title}</h4><div>{body}</div>"


def _attributes(conversion: Conversion, step: Step) -> str:
    rows = [
        (
            _fields(found.source, len(step.consumed) > 1) or markup.muted("set by the rule"),
            _fields(found.target, len(step.emitted) > 1) or markup.muted("not traced"),
        )
        for found in attribute_maps(conversion, step)
    ]
    return _arrows(rows)


def _fields(fields: Sequence[OpSetting], with_op: bool) -> str:
    def line(field: OpSetting) -> str:
        setting = escape(f"{field.name} = {clipped(value_text(field.value), 60)}")
        default = "" if field.is_set else f" {markup.muted('(default)')}"
        return f"{_owner(field.node, with_op)}<code>{setting}</code>{default}"

    return "<br>".join(dict.fromkeys(map(line, fields)))


def _weights(conversion: Conversion, step: Step) -> str:
    def side(weight: Weight | None, with_op: bool) -> str:
        return f"{_owner(weight.node, with_op)}<code>{escape(weight)}</code> " if weight else ""

    rows = [
        (
            side(found.source, len(step.consumed) > 1) or markup.muted("–"),
            side(found.target, len(step.emitted) > 1) + markup.muted(found.change),
        )
        for found in weight_maps(conversion, step)
    ]
    return _arrows(rows)


def _owner(node: Node, is_shown: bool) -> str:
    return f"{markup.muted(node.op)} " if is_shown else ""


def _arrows(rows: Sequence[tuple[str, str]]) -> str:
    body = "".join(f'<tr><td>{source}</td><td class="gi-muted">→</td><td>{target}</td></tr>' for source, target in rows)
    return body and f'<table class="gi-mapping">{body}</table>'
