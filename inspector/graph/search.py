"""Finding ops by name, type, attribute or tensor."""

import re
from collections.abc import Callable

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.graph.graph import Graph
from inspector.graph.node import Node


def _value_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_value_text, value[:64]))
    if isinstance(value, dict):
        return " ".join(f"{key}={_value_text(inner)}" for key, inner in value.items())
    return str(value)[:200] if isinstance(value, str | int | float) else ""


FIELDS: dict[str, Callable[[Graph, Node], list[str]]] = {
    "name": lambda graph, node: [node.name],
    "op": lambda graph, node: [node.op],
    "attr": lambda graph, node: [f"{key}={_value_text(value)}" for key, value in node.attrs.items()],
    "tensor": lambda graph, node: [*node.reads, *node.writes],
    "shape": lambda graph, node: [shape_text(graph.tensors[name].shape).replace("×", "x") for name in node.writes],
}
"""What can be searched: for each prefix, the texts of an op."""


def search(graph: Graph, query: str) -> list[Node]:
    """The ops that match every word of the query, in topological order.

    A word is a regular expression, in any case. A prefix keeps it to one field: `name:`, `op:`, `attr:`
    (as `strides=2,2`), `tensor:` (read or written) or `shape:` (of a result, as `1x64x56x56`).
    """
    found = list(graph.nodes) if query.strip() else []
    for word in query.split():
        prefix, _, rest = word.partition(":")
        fields, expression = ([FIELDS[prefix]], rest) if prefix in FIELDS else (list(FIELDS.values()), word)
        try:
            matches = re.compile(expression.replace("×", "x"), re.IGNORECASE).search
        except re.error as error:
            raise InputError(f"{expression!r} is not a regular expression: {error.msg}.") from error
        found = [node for node in found if any(any(map(matches, field(graph, node))) for field in fields)]
    return found
