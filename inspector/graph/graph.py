"""A model: ops in topological order, and the tensors between them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from inspector.base.errors import InputError
from inspector.base.text import bytes_text, count, html_summary, shape_text, suggestion
from inspector.graph.format import FORMATS
from inspector.graph.node import Node, Problem
from inspector.graph.tensor import Tensor
from inspector.graph.traversal import ancestors, descendants

if TYPE_CHECKING:
    import networkx


class Basis(NamedTuple):
    """The ops and tensors of a graph when its shapes and constants were last known to agree with them."""

    nodes: tuple[Node, ...]
    tensors: Mapping[str, Tensor]
    ports: tuple[tuple[str, ...], tuple[str, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    format: str
    """The name of a Format."""
    name: str
    nodes: tuple[Node, ...]
    """In topological order. Layers that only feed the model are `inputs`, not nodes."""
    tensors: Mapping[str, Tensor]
    """Every tensor that a node, `inputs` or `outputs` names."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """For a dynamic axis, a size at which the model is known to work."""
    given: frozenset[str] = frozenset()
    """The inputs whose shapes came from the user and not from the file."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """What was decided on the user's behalf while opening it."""
    problems: tuple[Problem, ...] = ()
    """Those of the model as a whole, such as having no weights. Ops hold their own."""
    files: tuple[Path, ...] = ()
    """What it was read from, the main file first."""
    native: Any = None
    """The format's own record of all that is not a node or a tensor: opsets and functions, or the dialect."""
    is_edited: bool = False
    """Whether it was changed after it was read, so that `files` hold another model."""
    basis: Basis | None = None
    """`dataclasses.replace` carries it over, which is how `refreshed` sees a change. None vouches for the graph."""

    def __post_init__(self) -> None:
        if not all(node.format for node in self.nodes):
            nodes = tuple(node if node.format else replace(node, format=self.format) for node in self.nodes)
            object.__setattr__(self, "nodes", nodes)
        if self.basis is None:
            object.__setattr__(self, "basis", Basis(self.nodes, self.tensors, (self.inputs, self.outputs)))
        elif self.nodes is not self.basis.nodes and self.native is not None:
            object.__setattr__(self, "nodes", FORMATS[self.format].synced(self))

    @property
    def refreshed(self) -> "Graph":
        """This graph; or, if `dataclasses.replace` changed it, a copy whose shapes and constants are inferred again.

        Every function of `inspector` that takes a model goes by it.
        """
        return self._inferred_again if self._is_stale else self

    @property
    def _is_stale(self) -> bool:
        assert self.basis is not None
        nodes, tensors, ports = self.basis
        return nodes is not self.nodes or tensors is not self.tensors or ports != (self.inputs, self.outputs)

    @cached_property
    def _inferred_again(self) -> "Graph":
        from inspector.graph.refreshing import refreshed

        return refreshed(self)

    def with_node(self, old: Node, new: Node) -> "Graph":
        """The graph with one op in place of another."""
        return replace(self, nodes=tuple(new if node is old else node for node in self.nodes))

    @cached_property
    def by_name(self) -> Mapping[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.writes}

    @cached_property
    def readers(self) -> Mapping[str, tuple[Node, ...]]:
        """For every tensor, the nodes that read it."""
        found: dict[str, list[Node]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                found[name].append(node)
        return {name: tuple(nodes) for name, nodes in found.items()}

    @cached_property
    def order(self) -> Mapping[str, int]:
        """Each node's index in `nodes`."""
        return {node.name: index for index, node in enumerate(self.nodes)}

    @cached_property
    def nx(self) -> "networkx.MultiDiGraph":
        """A frozen networkx view: ops are nodes, by name, and tensors are edges, keyed by the reader's operand index.

        Nodes carry `op`, `attrs` and `node`. Edges carry `tensor` (its name), `shape` and `dtype`.
        """
        import networkx

        view: networkx.MultiDiGraph = networkx.MultiDiGraph(name=self.name, format=self.format)
        view.add_nodes_from((n.name, {"op": n.op, "attrs": n.attrs, "node": n}) for n in self.nodes)
        for node in self.nodes:
            for index, name in enumerate((*node.inputs, *node.captures)):
                if producer := self.producers.get(name):
                    tensor = self.tensors[name]
                    view.add_edge(producer.name, node.name, index, tensor=name, shape=tensor.shape, dtype=tensor.dtype)
        networkx.freeze(view)
        return view

    @property
    def title(self) -> str:
        """What messages call the model."""
        return self.name_as_read + " (edited)" * self.is_edited

    @property
    def name_as_read(self) -> str:
        return self.files[0].name if self.files else self.name or "the model"

    @property
    def weights(self) -> list[Tensor]:
        """The constants that no op computes."""
        return [t for name, t in self.tensors.items() if t.is_constant and name not in self.producers]

    @property
    def blocking(self) -> tuple[Problem, ...]:
        """The problems of the whole model that stop it from being run or written."""
        return tuple(problem for problem in self.problems if problem.blocks)

    def node(self, name: str) -> Node:
        if name not in self.by_name:
            raise InputError(f"{self.title} has no op named {name!r}.{suggestion(name, self.by_name)}")
        return self.by_name[name]

    def tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise InputError(f"{self.title} has no tensor named {name!r}.{suggestion(name, self.tensors)}")
        return self.tensors[name]

    def check_usable(self) -> None:
        """Raise if a problem of the whole model stops it from being run or written."""
        if self.blocking:
            raise InputError(f"{self.title}: {self.blocking[0]}")

    def part(self, nodes: Iterable[Node], outputs: Iterable[str] | None = None) -> "Graph":
        """These nodes as a model of their own, in time proportional to their number.

        What they read from other nodes becomes an input, or a weight if it is constant. The outputs default to all
        that they write.
        """
        chosen = tuple(sorted(nodes, key=lambda node: self.order[node.name]))
        written = dict.fromkeys(name for node in chosen for name in node.writes)
        results = tuple(written if outputs is None else outputs)
        names = dict.fromkeys((*(name for node in chosen for name in node.reads), *written, *results))
        tensors = {name: self.tensors[name] for name in names}
        inputs = tuple(name for name, tensor in tensors.items() if name not in written and not tensor.is_constant)
        basis = self.basis if self._is_stale else None
        return replace(self, nodes=chosen, tensors=tensors, inputs=inputs, outputs=results, basis=basis)

    def cut(self, inputs: Iterable[str] | str = (), outputs: Iterable[str] | str = ()) -> "Graph":
        """The model from the tensors `inputs` to the tensors `outputs`. Either defaults to the model's own."""
        if self._is_stale:
            return self.refreshed.cut(inputs, outputs)
        starts = dict.fromkeys(self._known(inputs))
        ends = self._known(outputs) or self.outputs
        kept = ancestors(self.nodes, ends, stops=starts)
        needed = {*ends, *(name for node in kept for name in node.reads)} if starts else ()
        for name in starts:
            if name not in needed:
                raise InputError(f"{self.title}: {name!r} does not lead to {', '.join(map(repr, ends))}.")
            if self.producers.get(name) in kept:
                raise InputError(
                    f"{self.title}: {self.producers[name].name!r} writes {name!r} and other tensors that the part "
                    "needs. Cut at all of them."
                )
        part = self.part(kept, ends)
        # A constant that becomes an input takes with it all that was computed from it.
        freed = {name for name in starts if self.tensors[name].is_constant}
        freed.update(name for node in descendants(part.nodes, freed) for name in node.writes)
        tensors = {name: replace(t, data=None) if name in freed else t for name, t in part.tensors.items()}
        tensors |= {name: replace(tensors[name], label="") for name in (*starts, *ends)}
        return replace(part, tensors=tensors, inputs=tuple(dict.fromkeys((*starts, *part.inputs))), basis=None)

    def _known(self, names: Iterable[str] | str) -> tuple[str, ...]:
        return tuple(self.tensor(name).name for name in ([names] if isinstance(names, str) else names))

    def _ports(self, names: Iterable[str]) -> str:
        return ", ".join(f"{name} ({shape_text(self.tensors[name].shape)})" for name in names) or "none"

    def __repr__(self) -> str:
        ports = f"{self._ports(self.inputs)} → {self._ports(self.outputs)}"
        return f"<{FORMATS[self.format].title} graph {self.title!r}: {count(len(self.nodes), 'op')}, {ports}>"

    def _repr_html_(self) -> str:
        ops = Counter(node.op for node in self.nodes).most_common()
        rows = [
            ("Inputs", self._ports(self.inputs)),
            ("Outputs", self._ports(self.outputs)),
            ("Ops", ", ".join(f"{number} {op}" for op, number in ops[:12]) + ", …" * (len(ops) > 12)),
            ("Weights", bytes_text(sum(tensor.nbytes for tensor in self.weights))),
            *(("Note", note) for note in self.notes),
            *(("Problem", str(problem)) for problem in self.problems),
        ]
        return html_summary(f"{self.title}: {FORMATS[self.format].title}, {count(len(self.nodes), 'op')}", rows)
