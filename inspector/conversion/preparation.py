"""The steps before any rule runs: expand functions and fixed branches, fold constants, drop dead ops."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.base.text import count
from inspector.conversion.registry import ANY_OP, Registry
from inspector.conversion.steps import Status, Step
from inspector.graph import Graph, Node, Tensor

_WHY_EXPANDED = {
    "If": "Its condition is fixed, so the branch that it always takes stands in its place",
    "Loop": "It runs a fixed number of times, so its body is written out once for each turn",
    "Scan": "Its sequence has a fixed length, so its body is written out once for each item",
}


class Preparation:
    """`graph` is the source after expansion, and `pending` those of its nodes that need a rule."""

    def __init__(self, source: Graph, rules: Registry, to: str) -> None:
        self._rules, self._to = rules, to
        self._origins: dict[str, str] = {}
        self.steps: list[Step] = []
        self.graph = self._expand(source) if source.format == "onnx" else source
        constant = [node for node in self.graph.nodes if _is_constant(self.graph, node)]
        self.pending = _live(self.graph, set(constant))
        handled = {*constant, *self.pending}
        self._record(
            "fold",
            "Fold constants",
            constant,
            "do not depend on the values of the inputs. Their results are worked out now, and become settings or "
            "weights of the ops that read them.",
        )
        dead = [node for node in self.graph.nodes if node not in handled]
        self._record("drop", "Drop unused ops", dead, "do not lead to an output, and are left out.")

    def origins(self, nodes: Iterable[Node]) -> tuple[str, ...]:
        """The names of the source's nodes that these are, or came out of."""
        return tuple(dict.fromkeys(self._origins.get(node.name, node.name) for node in nodes))

    def _record(self, kind: Literal["fold", "drop"], title: str, nodes: list[Node], predicate: str) -> None:
        if nodes:
            why = f"These ops ({len(nodes):,}) {predicate}"
            self.steps.append(
                Step(len(self.steps), kind, title, Status.FOLDED, tuple(nodes), self.origins(nodes), why=why)
            )

    def _expand(self, source: Graph) -> Graph:
        nodes: list[Node] = []
        tensors: dict[str, Tensor] = dict(source.tensors)
        waiting = [(source, node, 0) for node in reversed(source.nodes)]
        while waiting:
            graph, node, depth = waiting.pop()
            body = self._body(graph, node)
            if body is None:
                nodes.append(node)
                continue
            if depth >= limits.MAX_NESTING or len(nodes) + len(waiting) + len(body.nodes) > limits.MAX_NODES:
                raise InputError(
                    f"{source.title}: {node.name!r} expands past the limit of {limits.MAX_NESTING} levels or "
                    f"{limits.MAX_NODES:,} ops."
                )
            for name, tensor in body.tensors.items():
                tensors.setdefault(name, tensor)
            origins = self.origins([node])
            self._origins.update({inner.name: origins[0] for inner in body.nodes})
            waiting += [(body, inner, depth + 1) for inner in reversed(body.nodes)]
            reason = _WHY_EXPANDED.get(node.op, f"{node.op} is defined as a function, so its body stands in its place")
            title, why = f"Expand {node.name} ({node.op})", f"{reason}: {count(len(body.nodes), 'op')}."
            self.steps.append(
                Step(len(self.steps), "expand", title, Status.FOLDED, (node,), origins, expanded=body.nodes, why=why)
            )
        if not self.steps:
            return source
        from inspector.formats import onnx

        expanded = replace(source, nodes=tuple(nodes), tensors=tensors)
        return expanded if all(tensor.is_fixed for tensor in tensors.values()) else onnx.infer(expanded)

    def _body(self, graph: Graph, node: Node) -> Graph | None:
        from inspector.formats import onnx

        rule = self._rules.find(graph.format, node.domain, node.op, self._to)
        if _is_constant(graph, node) or node.blocking or (rule and not rule.builtin):
            return None
        if rule is None or rule.key.op == ANY_OP or onnx.is_expandable(graph, node):
            return onnx.expand(graph, node)
        return None


def _is_constant(graph: Graph, node: Node) -> bool:
    return bool(node.writes) and not node.blocking and all(graph.tensors[name].is_constant for name in node.writes)


def _live(graph: Graph, constant: set[Node]) -> list[Node]:
    """The ops that an output needs at run time. A faulty op stays too: what it would do is not known."""
    needed, live = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node not in constant and (not needed.isdisjoint(node.writes) or node.blocking):
            live.append(node)
            needed.update(node.reads)
    return live[::-1]
