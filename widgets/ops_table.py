"""The columns of the table of ops below the drawing."""

from collections.abc import Mapping

from inspector.base.text import escape, shape_text
from inspector.drawing.colouring import STATUS_MARKS, Mark
from inspector.drawing.costs import FIGURES, time_text
from inspector.drawing.details import Details
from inspector.drawing.markup import badge
from inspector.drawing.tables import TableColumn, figure
from inspector.graph import Node
from inspector.runtimes.headroom import magnitude


def op_columns(details: Details, shows_colours: bool) -> list[TableColumn[Node]]:
    """`shows_colours` adds one for the colouring, where no other column says the same."""
    graph, costs = details.graph, details.costs

    def cost(index: int, title: str) -> TableColumn[Node]:
        return figure(title, lambda node: costs.by_op[node.name][index] or None, FIGURES[title])

    def elements(node: Node) -> int:
        return sum(graph.tensors[name].size for name in node.writes if graph.tensors[name].is_fixed)

    def shapes(node: Node) -> str:
        return escape(", ".join(shape_text(graph.tensors[name].shape) for name in node.writes[:3]))

    columns: list[TableColumn[Node]] = [
        figure("#", lambda node: graph.order[node.name], str, starts_high=False),
        TableColumn("Name", lambda node: node.name),
        TableColumn("Op", lambda node: node.op),
        TableColumn("Output", elements, shapes, starts_high=True),
        *(cost(index, title) for index, title in enumerate(FIGURES)),
    ]
    if details.seconds:
        columns.append(figure("Time", lambda node: details.seconds.get(node.name), time_text))
    if rows := details.headroom:
        columns.append(figure("Largest", lambda node: getattr(rows.get(node.name), "largest", None), magnitude))
        times = {name: row.headroom for name, row in rows.items()}
        columns.append(figure("Headroom", lambda node: times.get(node.name), "{:.3g}×".format, starts_high=False))
    if details.conversion:
        columns.append(_badges("Status", {name: STATUS_MARKS[s] for name, s in details.conversion.status.items()}))
    if details.colouring and shows_colours:
        columns.append(_badges("Colour", details.colouring.marks))
    return columns


def _badges(title: str, marks: Mapping[str, Mark]) -> TableColumn[Node]:
    def value(node: Node) -> tuple[float, str] | None:
        return (mark.rank, mark.label) if (mark := marks.get(node.name)) else None

    return TableColumn(title, value, lambda node: badge(marks[node.name]), starts_high=True)
