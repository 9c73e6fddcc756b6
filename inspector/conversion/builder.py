"""What a rule works with. Each target format's subclass adds the call that emits one of its ops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from inspector.base.text import count, shape_text
from inspector.conversion.registry import Refusal, Registry, Results
from inspector.conversion.steps import Declined
from inspector.graph import Graph, Node, Tensor
from inspector.graph.sizes import shapes_differ

T = TypeVar("T")


def is_scratch(name: str) -> bool:
    """Whether a name is one of `Builder.scratch_name`'s, which last only until the step ends."""
    return name.startswith("\0")


@dataclass
class Draft:
    """What the current step has done so far. A rule only adds to it, so a form can be rolled back."""

    nodes: list[Node] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    main: list[str] = field(default_factory=list)
    names: list[tuple[str, str]] = field(default_factory=list)
    """Emitted nodes that want a name of their own, with that name."""
    fused: list[Node] = field(default_factory=list)
    inputs: list[tuple[str, str]] = field(default_factory=list)
    why: list[str] = field(default_factory=list)
    emulations: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    expected_errors: list[float] = field(default_factory=list)
    declined: list[Declined] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    made: dict[object, Any] = field(default_factory=dict)
    """What the step has emitted and may need again, under keys of the builder's choice."""

    @property
    def main_node(self) -> str | None:
        """The node that takes the source op's name: the first that asked for it, or else the last."""
        if self.main:
            return self.main[0]
        return self.nodes[-1].name if self.nodes else None

    def mark(self) -> list[int]:
        return [len(items) for items in vars(self).values()]

    def roll_back(self, mark: Sequence[int]) -> None:
        """Forget all that was added since the mark."""
        for items, length in zip(vars(self).values(), mark, strict=True):
            while len(items) > length:
                items.popitem() if isinstance(items, dict) else items.pop()


class Builder(ABC):
    """A rule reads its operands from the builder, emits ops through it, and returns their results.

    Values are Tensors. One that `is_constant` belongs to no graph until an emitted op uses it. Emitted nodes and
    tensors have scratch names until the step ends; the driver then names them after the source op.
    """

    def __init__(self, source: Graph, rules: Registry, to: str) -> None:
        self.source, self.rules, self.to = source, rules, to
        self.values: dict[str, Tensor] = {}
        """The converted counterpart of each source tensor so far."""
        self.outputs = frozenset(source.outputs)
        self.draft = Draft()
        self._inlining = False
        self._serial = 0

    # For rules

    def value(self, name: str) -> Tensor:
        """A source tensor's counterpart in the converted model."""
        tensor = self.source.tensors[name]
        if tensor.is_constant:
            return tensor
        value = self.values[name]
        if not self._inlining and not value.is_constant:
            self.draft.inputs.append((value.name, name))
        return value

    def inputs(self, node: Node, at_least: int = 0) -> list[Any]:
        """The op's operands, with None for those left out, and padded with None to a length of `at_least`."""
        names = (*node.inputs, *[""] * (at_least - len(node.inputs)))
        return [self.value(name) if name else None for name in names]

    def weights(self, node: Node) -> list[Tensor]:
        """The constants that the op owns apart from its operands, such as a layer's blobs."""
        return [self.source.tensors[name] for name in node.weights]

    def output(self, node: Node, index: int = 0) -> Tensor:
        """The source op's own result, for its shape and type."""
        return self.source.tensors[node.outputs[index]]

    def is_used(self, name: str) -> bool:
        return bool(name) and (bool(self.source.readers[name]) or name in self.outputs)

    def follower(self, node: Node, *ops: str) -> Node | None:
        """The op, of one of these types, that alone reads the node's one result and could be fused with it."""
        if len(node.writes) != 1 or (name := node.writes[0]) in self.outputs:
            return None
        readers = self.source.readers[name]
        if len(readers) != 1 or (reader := readers[0]).op not in ops or reader.domain or reader.problems:
            return None
        rule = self.rules.find(self.source.format, reader.domain, reader.op, self.to)
        ready = all(n == name or n in self.values or self.source.tensors[n].is_constant for n in reader.reads)
        return reader if ready and (rule is None or rule.builtin) else None

    def fuse(self, follower: Node) -> None:
        """Take a `follower` into this step. The rule then returns the results of the last op that it took."""
        self.draft.fused.append(follower)

    def explain(self, sentence: str) -> None:
        """Say why the step emits what it does. Without this, the rule's docstring says it."""
        self.draft.why.append(sentence)

    def emulate(self, sentence: str) -> None:
        """Mark the step as emulated, saying what with: an index table, or an approximation and its error."""
        self.draft.emulations.append(sentence)

    def expect_error(self, rtol: float) -> None:
        """Say that the step's results may be off by this fraction of their largest magnitude."""
        self.draft.expected_errors.append(rtol)

    def note(self, sentence: str) -> None:
        """Tell the user something about the converted model as a whole."""
        self.draft.notes.append(sentence)

    def first(self, *forms: Callable[[], T]) -> T:
        """Try the forms in order. What a form did before it raised Refusal is undone, and the next is tried."""
        for form in forms[:-1]:
            mark = self.draft.mark()
            try:
                return form()
            except Refusal as refusal:
                self.draft.roll_back(mark)
                self.draft.declined.append(Declined(form_title(form), refusal.reason))
        return forms[-1]()

    def inline(self, body: Graph, operands: Mapping[str, Tensor]) -> list[Tensor]:
        """Convert a whole graph, of any format, within this step. `operands` are its inputs."""
        outer = self.source, self.values, self.outputs, self._inlining
        self.source, self.values, self.outputs, self._inlining = body, dict(operands), frozenset(body.outputs), True
        try:
            done: set[Node] = set()
            for node in body.nodes:
                if node not in done and not all(body.tensors[name].is_constant for name in node.writes):
                    self.values.update(self.apply(node))
                    done.update(fused for fused in self.draft.fused if body.by_name.get(fused.name) is fused)
            return [self.value(name) for name in body.outputs]
        finally:
            self.draft.fused[:] = [node for node in self.draft.fused if body.by_name.get(node.name) is not node]
            self.source, self.values, self.outputs, self._inlining = outer

    # For subclasses and the driver

    def scratch_name(self) -> str:
        self._serial += 1
        return f"\0{self._serial}"

    def once(self, key: object, emit: Callable[[], T]) -> T:
        """What `emit` gives. It is called only if the step does not already hold a result for this key."""
        if key not in self.draft.made:
            self.draft.made[key] = emit()
        return cast(T, self.draft.made[key])

    def add(self, node: Node, tensors: Sequence[Tensor], *, main: bool = False) -> None:
        """Record an emitted node with the tensors that it brings: its results, and the constants that it uses.

        Their names are scratch names, except for a constant of the source that is used as it is. A new
        constant's `label`, such as "weight", ends its final name. The `main` node, or else the last, takes the source
        op's name.
        """
        self.draft.nodes.append(node)
        self.draft.tensors.extend(tensors)
        if main:
            self.draft.main.append(node.name)

    def apply(self, node: Node) -> dict[str, Tensor]:
        """Run the node's rule, and check what it returns. The result maps source tensors to their values."""
        rule = self.rules.find(self.source.format, node.domain, node.op, self.to)
        if rule is None:
            raise Refusal(f"It needs {node.op}, for which there is no rule.")
        fused = len(self.draft.fused)
        returned: Results = rule.function(node, self)
        last = self.draft.fused[-1] if len(self.draft.fused) > fused else node
        results = [returned] if isinstance(returned, Tensor) else returned
        if not isinstance(results, Sequence) or not all(r is None or isinstance(r, Tensor) for r in results):
            raise TypeError(f"a rule returns the tensors that it emitted, not {type(returned).__name__}")
        values = {name: value for name, value in zip(last.outputs, results, strict=False) if name and value}
        for name in last.writes:
            if name in values:
                _check_shape(self.source.tensors[name], values[name])
            elif self.is_used(name):
                raise ValueError(f"it returned {count(len(values), 'tensor')}, and none for {name!r}")
        return values

    @abstractmethod
    def declare(self, tensor: Tensor) -> Tensor:
        """The input of the converted model, of the same name, for this source tensor."""

    @abstractmethod
    def copy(self, value: Tensor) -> Tensor:
        """Emit an op whose result equals `value`, which may be a constant."""

    def needs_copy(self, name: str) -> bool:
        """Whether this output of the model needs a copy of its own, though an op of this step computes it."""
        return False

    @abstractmethod
    def finish(self, graph: Graph) -> Graph:
        """Turn the emitted nodes into a whole model of the format. Those that stay keep their names."""


def form_title(form: Callable[[], object]) -> str:
    """A form's name in words. It may be a `functools.partial`."""
    name = getattr(getattr(form, "func", form), "__name__", "")
    return "a form" if name == "<lambda>" else name.strip("_").replace("_", " ")


def _check_shape(wanted: Tensor, got: Tensor) -> None:
    if wanted.shape is not None and got.shape is not None and shapes_differ(wanted.shape, got.shape):
        raise ValueError(f"it gave {wanted.name!r} the shape {shape_text(got.shape)}, not {shape_text(wanted.shape)}")
