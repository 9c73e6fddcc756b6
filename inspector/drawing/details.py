"""The side panel, as HTML: the model, an op, a tensor, or several ops."""

import html
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from inspector import formats, schemas
from inspector.base.text import bytes_text, count, escape, for_notebook, shape_text
from inspector.drawing.colouring import STATUS_MARKS, Colouring
from inspector.drawing.costs import Costs, time_text
from inspector.drawing.labels import clipped, type_text, value_text
from inspector.drawing.markup import action, badge, button, code, link, muted, note, section, table
from inspector.drawing.weights import weights_html
from inspector.graph import FORMATS, Graph, Missing, Node, Problem, Tensor

if TYPE_CHECKING:
    from inspector.comparison import Report
    from inspector.conversion import Conversion
    from inspector.runtimes.headroom import OpHeadroom

_MOST_ROWS = 60
_MOST_TEXT = 6000


@dataclass(eq=False)
class Details:
    """All that is known about a graph's ops, and the panels that show it."""

    costs: Costs
    conversion: "Conversion | None" = None
    colouring: Colouring | None = None
    report: "Report | None" = None
    seconds: Mapping[str, float] = field(default_factory=dict)
    headroom: Mapping[str, "OpHeadroom"] = field(default_factory=dict)
    is_live: bool = True
    """Whether a kernel is there to answer. A saved page only has links to ops."""
    can_reshape: bool = False
    values: Callable[[Sequence[str]], str] | None = None
    """Gives the HTML for the activations of these tensors."""

    @property
    def graph(self) -> Graph:
        return self.costs.graph

    def model(self) -> str:
        graph = self.graph
        weights = bytes_text(sum(tensor.nbytes for tensor in graph.weights))
        figures = [*self._figures(None), ("Weights", weights)]
        return "".join(
            [
                heading(
                    "model",
                    f"<b>{escape(graph.title)}</b>",
                    f"{FORMATS[graph.format].title}, {count(len(graph.nodes), 'op')}",
                ),
                problems_html(graph.problems),
                *map(note, graph.notes),
                self._faulty_ops(),
                section("Inputs", self._tensors(graph.inputs, self.can_reshape)),
                section("Outputs", self._tensors(graph.outputs)),
                section("Cost", table(figures)),
                section("Ops", self._tally(graph.nodes)),
                section("Metadata", _some((key, _long(text)) for key, text in graph.metadata.items())),
            ]
        )

    def op(self, node: Node, blocks: Sequence[str] = (), with_doc: bool = True) -> str:
        """`blocks` names those that the op is in, outermost first."""
        described = schemas.describe(self.graph, node)
        domain = f" {muted(node.domain)}" if node.domain else ""
        inside = self._buttons((f"Enter {name}", "enter", name) for name in formats.bodies(self.graph, node))
        return "".join(
            [
                heading(f"op {node.name}", f"<b>{escape(node.op)}</b>{domain}{self._mark(node)}", node.name),
                problems_html(node.problems),
                *map(note, schemas.validate(self.graph, node) if node.domain else ()),
                self._outcome(node),
                self._finding(node),
                self._values(node.writes),
                inside,
                self._buttons([("↑ What feeds it", "trace", "up"), ("↓ What it feeds", "trace", "down")]),
                section("Attributes", _attributes(described.attributes)),
                section("Inputs", self._operands(described.inputs)),
                section("Weights", self._operands(described.weights)),
                section("Outputs", self._operands(described.outputs, are_outputs=True)),
                section("Cost", table(self._figures([node.name]))),
                section(
                    "Fold a block around it", "<br>".join(link(name, "fold", name) for name in blocks), is_open=False
                ),
                documentation(described.doc) if with_doc else "",
                section("Source", code(formats.node_text(self.graph, node)[:_MOST_TEXT]), is_open=False),
            ]
        )

    def tensor(self, name: str) -> str:
        """A live panel reads a constant's values here."""
        graph, tensor = self.graph, self.graph.tensor(name)
        roles = {"Input": name in graph.inputs, "Output": name in graph.outputs, "Constant": tensor.is_constant}
        role = next((role for role, holds in roles.items() if holds), "Tensor")
        producer = graph.producers.get(name)
        rows = [
            ("Type", escape(type_text(tensor))),
            ("Size", f"{tensor.size:,} elements, {bytes_text(tensor.nbytes)}" if tensor.is_fixed else ""),
            ("Name in the file", escape(tensor.label)),
            ("Written by", self._op_links([producer] if producer else [])),
            ("Read by", self._op_links(graph.readers[name])),
        ]
        head = heading(f"tensor {name}", f"<b>{role}</b>", name) + self._values([name])
        head += section("Facts", table(r for r in rows if r[1]))
        if not (tensor.is_constant and self.is_live):
            return head
        if isinstance(tensor.data, Missing):
            return head + note(tensor.data.reason)
        return head + self._buttons([("Save as .npy", "save_weights", name)]) + weights_html(tensor)

    def several(self, names: Sequence[str], block: str = "") -> str:
        """A folded block, or a selection of more than one op."""
        nodes = [self.graph.by_name[name] for name in names]
        actions = [("↑ What feeds them", "trace", "up"), ("↓ What they feed", "trace", "down")]
        marks = self.colouring.marks if self.colouring else {}
        tally = Counter(marks[name] for name in names if name in marks).most_common()
        return "".join(
            [
                heading(f"block {block}", f"<b>{'Block of ' * bool(block)}{count(len(names), 'op')}</b>", block),
                " ".join(badge(mark, f"{mark.label}: {number:,}") for mark, number in tally),
                self._buttons([("Unfold", "unfold", block)] * bool(block) + actions),
                self._values(nodes[-1].writes) if block else "",
                section("Cost", table(self._figures(names))),
                section("Ops", self._op_links(nodes)),
            ]
        )

    def _values(self, tensors: Sequence[str]) -> str:
        return self.values(tensors) if self.values else ""

    def _buttons(self, actions: Iterable[tuple[str, str, str]]) -> str:
        buttons = "".join(button(*entry) for entry in actions) if self.is_live else ""
        return buttons and f'<div class="gi-buttons">{buttons}</div>'

    def _mark(self, node: Node) -> str:
        marks = [STATUS_MARKS[self.conversion.status[node.name]]] if self.conversion else []
        if self.colouring and (mark := self.colouring.marks.get(node.name)) and mark not in marks:
            marks.append(mark)
        return "".join(map(badge, marks))

    def _outcome(self, node: Node) -> str:
        if self.conversion is None:
            return ""
        step = self.conversion.step_of[node.name]
        text = escape(for_notebook(f"For {self.conversion.target.name}: {self.conversion.detail(node.name)}"))
        onward = f" · {link(f'Step {step.index}', 'step', step.index)}" * self.is_live
        return f'<div class="{"gi-error" if step.status.is_blocker else "gi-note"}">{text}{onward}</div>'

    def _finding(self, node: Node) -> str:
        culprits = [found for found in self.report.culprits if node.name in found.nodes_a] if self.report else []
        return "".join(note(f"Culprit: {culprit.finding}. {culprit.explanation}", True) for culprit in culprits)

    def _figures(self, names: Sequence[str] | None) -> list[tuple[str, str]]:
        rows = [row for row in self.costs.totals(names) if row[1] != "0"]
        if names and len(names) == 1 and (row := self.headroom.get(names[0])):
            rows.append(("Headroom", escape(str(row))))
        timed = [self.seconds[name] for name in names or self.seconds if name in self.seconds]
        return [*rows, ("Time", time_text(sum(timed)))] if timed else rows

    def _faulty_ops(self) -> str:
        faulty = [node for node in self.graph.nodes if node.problems]
        return section(f"⚠ {count(len(faulty), 'op')} with a problem", self._op_links(faulty))

    def _tally(self, nodes: Sequence[Node]) -> str:
        tally = Counter(node.op for node in nodes).most_common()
        names = [(link(op, "find_op", op) if self.is_live else escape(op), number) for op, number in tally[:200]]
        return " ".join(f'<span class="gi-count">{name} {number:,}</span>' for name, number in names)

    def _tensor_link(self, tensor: Tensor) -> str:
        name = clipped(tensor.file_name, 80, keep_end=True)
        return link(name, "tensor", tensor.name) if self.is_live else escape(name)

    def _tensors(self, names: Sequence[str], are_editable: bool = False) -> str:
        def row(tensor: Tensor) -> str:
            kind = f"{muted(tensor.dtype)} {_shape_field(tensor)}" if are_editable else muted(type_text(tensor))
            return f'<div class="gi-port">{self._tensor_link(tensor)} {kind}</div>'

        return "".join(row(self.graph.tensors[name]) for name in names[:_MOST_ROWS]) + _more(len(names))

    def _operands(self, operands: Sequence[schemas.Operand], are_outputs: bool = False) -> str:
        def cell(tensor: Tensor | None) -> str:
            if tensor is None:
                return muted("not given")
            producer = None if are_outputs else self.graph.producers.get(tensor.name)
            origin = f" from {link(producer.op, 'select', producer.name)}" if producer else ""
            kind = ", constant" * (tensor.is_constant and not producer)
            return f"{self._tensor_link(tensor)}<br>{muted(type_text(tensor) + kind)}{origin}"

        return _some((operand.name, cell(operand.tensor)) for operand in operands)

    def _op_links(self, nodes: Sequence[Node]) -> str:
        rows = (f"<div>{link(node.name, 'select', node.name)} {muted(node.op)}</div>" for node in nodes[:_MOST_ROWS])
        return "".join(rows) + _more(len(nodes))


def documentation(text: str) -> str:
    return section("Documentation", text.strip() and f'<div class="gi-doc">{escape(text.strip())}</div>', False)


def heading(subject: str, title: str, subtitle: str) -> str:
    return (
        f'<div class="gi-heading" data-subject="{html.escape(subject)}">{title}</div>'
        f'<div class="gi-subheading">{escape(subtitle)}</div>'
    )


def problems_html(problems: Iterable[Problem]) -> str:
    return "".join(note(problem, is_error=problem.blocks) for problem in problems)


def _shape_field(tensor: Tensor) -> str:
    name, shape = html.escape(tensor.name), html.escape(shape_text(tensor.shape))
    return (
        f'<input {action("shape")} data-key="{name}" value="{shape}" aria-label="Shape of {name}" '
        'title="Type another shape; a letter is a dynamic axis">'
    )


def _long(text: str) -> str:
    return escape(text) if len(text) <= 200 else section(clipped(text, 24), code(text[:_MOST_TEXT]), is_open=False)


def _more(total: int) -> str:
    return muted(f"and {total - _MOST_ROWS:,} more") if total > _MOST_ROWS else ""


def _some(rows: Iterable[tuple[str, str]]) -> str:
    every = list(rows)
    return table(every[:_MOST_ROWS]) + _more(len(every))


def _attributes(settings: Sequence[schemas.Setting]) -> str:
    """Those that have neither a value nor a default are only named: Caffe's layers have many."""
    rows = "".join(
        f'<tr class="{"gi-set" if setting.is_set else "gi-default"}" title="{html.escape(setting.doc)}">'
        f'<th>{escape(setting.name)}</th><td><span class="gi-aside">{escape(setting.type)}'
        f"{'' if setting.is_set else ', default'}</span>{escape(clipped(value_text(setting.value), 600))}</td></tr>"
        for setting in settings
        if setting.is_set or _has_value(setting.value)
    )
    unset = ", ".join(setting.name for setting in settings if not (setting.is_set or _has_value(setting.value)))
    return (rows and f'<table class="gi-facts">{rows}</table>') + (unset and muted(f"Not set: {unset}"))


def _has_value(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | tuple | Mapping) and not value)
