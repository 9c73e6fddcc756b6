"""Finding ops by name, type, attribute, tensor or block."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.graph.blocks import Block, find_blocks, walk
from inspector.graph.format import FORMATS
from inspector.graph.graph import Graph
from inspector.graph.node import Node

Texts = Mapping[str, Sequence[str]]
"""What can be searched in one op, by prefix."""


def _value_text(value: object) -> str:
    """Numbers read as the side panel shows them, so a float32 has no more digits than it holds."""
    if isinstance(value, np.ndarray) and value.size <= 16:
        value = value.tolist()
    if isinstance(value, list | tuple):
        return ",".join(map(_value_text, value[:64]))
    if isinstance(value, dict):
        return " ".join(f"{key}={_value_text(inner)}" for key, inner in value.items())
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(value)[:200] if isinstance(value, str | int) else ""


FIELDS: dict[str, Callable[[Graph, Node], list[str]]] = {
    "name": lambda graph, node: [node.name],
    "op": lambda graph, node: [node.op],
    "attr": lambda graph, node: [f"{key}={_value_text(value)}" for key, value in node.attrs.items()],
    "tensor": lambda graph, node: [*node.reads, *node.writes],
    "shape": lambda graph, node: [shape_text(graph.tensors[name].shape).replace("×", "x") for name in node.writes],
}
"""For each prefix but `block`, the texts of an op."""

_TEXTS: WeakKeyDictionary[Graph, dict[str, list[Texts]]] = WeakKeyDictionary()


def search_texts(graph: Graph, blocks: Iterable[Block] | None = None) -> dict[str, list[Texts]]:
    """For each op, its own texts, and then those of every op in its bodies."""
    around: dict[str, list[str]] = {}
    for block in walk(find_blocks(graph.nodes)) if blocks is None else blocks:
        for node in block.nodes:
            around.setdefault(node.name, []).append(block.name)
    if graph not in _TEXTS:
        _TEXTS[graph] = {node.name: list(_texts(graph, node)) for node in graph.nodes}
    return {name: [{**own, "block": around.get(name, [])}, *inner] for name, (own, *inner) in _TEXTS[graph].items()}


def _texts(graph: Graph, node: Node) -> Iterator[Texts]:
    yield {prefix: texts(graph, node) for prefix, texts in FIELDS.items()}
    for body in FORMATS[graph.format].bodies(graph, node).values():
        for inner in body.nodes:
            yield from _texts(body, inner)


def search(graph: Graph, query: str, blocks: Iterable[Block] | None = None, in_bodies: bool = True) -> list[Node]:
    """The ops that match every word of the query, or whose bodies hold an op that does, in topological order.

    A word is plain text or a regular expression, in any case. A prefix keeps it to one field: `name:`, `op:`, `attr:`
    (as `strides=2,2`), `tensor:` (read or written), `shape:` (of a result, as `1x64x56x56`) or `block:`.
    """
    if not query.strip():
        return []
    texts, words = search_texts(graph, blocks), re.sub(r",\s+", ",", query).split()
    found = [(node, one) for node in graph.nodes for one in texts[node.name][: None if in_bodies else 1]]
    for word in words:
        prefix, colon, rest = word.partition(":")
        is_narrowed = colon and prefix.lower() in (*FIELDS, "block")
        prefixes, expression = ([prefix.lower()], rest) if is_narrowed else ([*FIELDS, "block"], word)
        expression, fault = expression.replace("×", "x"), None
        tests = [re.compile(re.escape(expression), re.IGNORECASE).search]
        try:
            tests += [re.compile(expression, re.IGNORECASE).search] * (re.escape(expression) != expression)
        except re.error as error:
            fault = InputError(f"{expression!r} is not a regular expression: {error.msg}.")
        found = [
            (node, one)
            for node, one in found
            if any(test(t) for p in prefixes for t in one.get(p, ()) for test in tests)
        ]
        if fault and not found and in_bodies:
            raise fault
    return list(dict.fromkeys(node for node, _ in found))
