"""The passes that run before any rule: inlining, constant folding and dead code elimination."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from inspector import formats
from inspector.base import limits
from inspector.base.errors import InputError
from inspector.base.text import count
from inspector.conversion.registry import Registry
from inspector.conversion.steps import Status, Step
from inspector.graph import FORMATS, Graph, Node, Tensor
from inspector.graph.traversal import ancestors

if TYPE_CHECKING:
    from inspector.conversion.target import Target

_WHY_EXPANDED = {
    "If": "Its condition is constant, so it is replaced by the branch that it always takes",
    "Loop": "It runs a fixed number of times, so it is unrolled",
    "Scan": "Its sequence has a fixed length, so it is unrolled",
}


class Preparation:
    """What a target's passes work on, in turn. A pass may replace `graph`, `pending` and `target`."""

    def __init__(self, source: Graph, target: "Target", rules: Registry) -> None:
        self.graph, self.target, self.rules = source, target, rules
        self.pending = list(source.nodes)
        """The nodes of `graph` that are left for the rules."""
        self.steps: list[Step] = []
        self.origin_of: dict[str, str] = {}
        """For a node that a pass made, the source's node that it came out of."""

    def origins(self, nodes: Iterable[Node]) -> tuple[str, ...]:
        """The names of the source's nodes that these are, or came out of."""
        return tuple(dict.fromkeys(self.origin_of.get(node.name, node.name) for node in nodes))

    def record(self, kind: str, title: str, nodes: Collection[Node], why: str, **fields: Any) -> None:
        """Add a step that deals with these nodes."""
        step = Step(len(self.steps), kind, title, Status.FOLDED, tuple(nodes), self.origins(nodes), why=why, **fields)
        self.steps.append(step)

    def remove(self, kind: str, title: str, nodes: Collection[Node], why: str) -> None:
        """Take these nodes, if there are any, out of `pending`, in one step."""
        if removed := set(nodes):
            self.record(kind, title, nodes, f"These ops ({len(nodes):,}) {why}")
            self.pending = [node for node in self.pending if node not in removed]


Pass = Callable[[Preparation], None]


def expand(work: Preparation) -> None:
    """Inline functions and fixed branches, and unroll short loops, as far as the target asks. It must come first."""
    source = work.graph
    nodes: list[Node] = []
    tensors: dict[str, Tensor] = dict(source.tensors)
    waiting = [(source, node, 0) for node in reversed(source.nodes)]
    while waiting:
        graph, node, depth = waiting.pop()
        body = _body(work, graph, node)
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
        work.origin_of.update(dict.fromkeys(body.by_name, work.origins([node])[0]))
        waiting += [(body, inner, depth + 1) for inner in reversed(body.nodes)]
        reason = _WHY_EXPANDED.get(node.op, f"{node.op} is defined as a function, so its body is inlined")
        why = f"{reason}: {count(len(body.nodes), 'op')}."
        work.record("expand", f"Expand {node.name} ({node.op})", [node], why, expanded=body.nodes)
    if nodes != work.pending:
        expanded = replace(source, nodes=tuple(nodes), tensors=tensors)
        work.graph = expanded if all(t.is_fixed for t in tensors.values()) else formats.with_shapes(expanded, {})
        work.pending = list(work.graph.nodes)


def _body(work: Preparation, graph: Graph, node: Node) -> Graph | None:
    rule = work.rules.find(graph.format, node.domain, node.op, work.target.format)
    if is_constant(graph, node) or node.blocking or (rule and not rule.builtin):
        return None
    return FORMATS[graph.format].expand(graph, node) if work.target.expands(graph, node, rule) else None


def is_constant(graph: Graph, node: Node) -> bool:
    """Whether the op's results are known without running the model."""
    return bool(node.writes) and not node.blocking and all(graph.tensors[name].is_constant for name in node.writes)


def fold_constants(work: Preparation) -> None:
    why = "do not depend on the values of the inputs. Their results become constants of the ops that read them."
    work.remove("fold", "Fold constants", work.target.foldable(work.graph, work.pending), why)


def drop_unused(work: Preparation) -> None:
    """Dead code elimination. A faulty op stays, since what it would do is not known."""
    used = set(ancestors(work.pending, work.graph.outputs, keep=lambda node: node.blocking))
    dead = [node for node in work.pending if node not in used]
    work.remove("drop", "Drop unused ops", dead, "do not lead to an output, and are left out.")
