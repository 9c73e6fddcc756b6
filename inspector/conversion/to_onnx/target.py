"""The ONNX targets, as data: an opset, the ops that may be used, and limits on those."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.conversion.fixed_inputs import with_fixed_inputs
from inspector.conversion.preparation import Pass, Preparation, drop_unused, expand, fold_constants
from inspector.conversion.registry import ANY_OP, Registry, Rule
from inspector.conversion.steps import Step
from inspector.conversion.target import Limit, Target, add_target
from inspector.conversion.to_onnx import operators
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.known_faults import KnownFault, Repair
from inspector.conversion.to_onnx.op_lists import checked_names, read_op_list, standard_ops
from inspector.formats import onnx
from inspector.graph import Graph, Node, Tensor

OLDEST_OPSET = 11
DEFAULT_OPSET = 17

MAX_FOLDED_BYTES = 2**20
"""An op that makes a constant larger than this, and larger than its operands, is not folded."""


def _drop_unused(work: Preparation) -> None:
    if isinstance(work.target, OnnxTarget) and work.target.simplify:
        drop_unused(work)


@dataclass(frozen=True, kw_only=True, repr=False)
class OnnxTarget(Target):
    """What a runtime or a toolchain takes of ONNX. Rules use whichever of their forms fits.

    >>> chip = OnnxTarget(opset=13).derive("my-chip", remove=["HardSigmoid"], max_rank=4, fixed_shapes=True)
    >>> chip.has("Conv"), chip.has("HardSigmoid")
    (True, False)
    """

    format: ClassVar[str] = "onnx"
    example: ClassVar[str] = 'b.op("Mul", [{operand}, 2.0])'
    name: str = "onnx"
    description: str = "Standard ONNX operators, for onnxruntime, OpenCV 5 and other runtimes."
    passes: tuple[Pass, ...] = (expand, fold_constants, _drop_unused)
    opset: int | None = None
    """By default an ONNX model's own, as far as `max_opset` allows, and 17 for any other."""
    max_opset: int = operators.NEWEST_OPSET
    ops: frozenset[str] | None = None
    """Those that may be used, as in "Conv" or "com.microsoft.Gelu". None means all, and lets custom ops through."""
    limits: tuple[Limit, ...] = ()
    """Their tests get the attributes with their defaults, small constant operands by name, and the `dtype`."""
    max_rank: int | None = None
    types: frozenset[str] | None = None
    """The element types, such as "float32", of the tensors that ops compute. Constants may have any."""
    bool_constants: bool = True
    """Whether a constant may hold truth values. If not, it holds 0 and 1, and a comparison reads it."""
    fixed_shapes: bool = False
    functions: bool = True
    """Whether a model may have local functions. They are inlined anyway if the target restricts ops."""
    simplify: bool = True
    faults: tuple[KnownFault, ...] = ()
    """Patterns of ops that its runtime gets wrong. Wherever the converted model has one, it is repaired."""
    repairs: Mapping[str, Repair] = field(default_factory=dict, hash=False)
    """By the name of the op in `conversion.prepared`."""

    def __post_init__(self) -> None:
        if self.opset is not None and not (
            isinstance(self.opset, Integral) and OLDEST_OPSET <= self.opset <= self.max_opset
        ):
            raise InputError(f"Opset {self.opset!r} cannot be written. Choose from {OLDEST_OPSET} to {self.max_opset}.")
        if self.ops is not None:
            object.__setattr__(self, "ops", checked_names(self.ops))
        if self.types is not None:
            object.__setattr__(self, "types", _type_names(self.types))
        object.__setattr__(self, "limits", tuple(self.limits))
        checked_names(
            {limit.layer for limit in self.limits} - {ANY_OP, *(op.rpartition(".")[2] for op in self.ops or ())}
        )

    def derive(
        self,
        name: str,
        description: str = "",
        *,
        add: Iterable[str] = (),
        remove: Iterable[str] = (),
        limits: Iterable[Limit] = (),
        **changes: Any,
    ) -> Self:
        """A target like this one, with ops added and removed, further limits, and any other field changed."""
        description = description or f"Derived from {self.name}."
        derived = replace(self, name=name, description=description, limits=(*self.limits, *limits), **changes)
        added, removed = checked_names(add), checked_names(remove)
        if not (added or removed):
            return derived
        return replace(derived, ops=((standard_ops() if derived.ops is None else derived.ops) | added) - removed)

    def with_options(self, *, opset: int | None = None, ops: Any = None, simplify: bool = True) -> Self:
        changes: dict[str, Any] = {} if simplify else {"simplify": False}
        if opset is not None:
            changes["opset"] = opset
        if ops is not None:
            changes["ops"] = read_op_list(ops) if isinstance(ops, str | PathLike) else ops
        return replace(self, **changes) if changes else self

    def opset_for(self, graph: Graph) -> int:
        own = onnx.opset(graph) if graph.format == "onnx" else DEFAULT_OPSET
        return self.opset or min(own, self.max_opset)

    def has(self, op: str, domain: str = "") -> bool:
        """Whether the op may be used, provided that the opset has it."""
        return not domain if self.ops is None else (f"{domain}.{op}" if domain else op) in self.ops

    @property
    def is_restricted(self) -> bool:
        """Whether it asks for more than an opset."""
        return bool(self.limits) or self.fixed_shapes or (self.ops, self.max_rank, self.types) != (None, None, None)

    def objection(
        self, node: Node, opset: int, operands: Sequence[Tensor | None], results: Sequence[Tensor]
    ) -> str | None:
        """Why it cannot have this node, as a sentence."""
        if not self.is_restricted:
            return None
        if self.ops is not None and not self.has(node.op, node.domain):
            return f"{self.name} does not have {node.op}."
        for tensor in (t for t in (*operands, *results) if t and not t.is_constant):
            shape = f"It needs a tensor of the shape {shape_text(tensor.shape)}, and {self.name}"
            if self.max_rank is not None and (tensor.shape is None or len(tensor.shape) > self.max_rank):
                return f"{shape} takes at most {self.max_rank} axes."
            if self.fixed_shapes and not tensor.is_fixed:
                return f"{shape} needs a fixed size for every axis."
            if self.types is not None and tensor.dtype is not None and tensor.dtype.name not in self.types:
                return f"It needs a tensor of {tensor.dtype}, which {self.name} does not have."
        if limits := [limit for limit in self.limits if limit.layer in (node.op, f"{node.domain}.{node.op}", ANY_OP)]:
            settings, shapes = operators.settings(node, opset, operands), [t and t.shape for t in operands]
            broken = (limit for limit in limits if limit.is_broken_by(settings, shapes))
            return next((f"The {node.op} of {self.name} {limit.reason}." for limit in broken), None)
        return None

    @property
    def keeps_functions(self) -> bool:
        return self.functions and not self.is_restricted

    def shaped(self, graph: Graph) -> Graph:
        if self.fixed_shapes:
            return with_fixed_inputs(graph, self.name)
        if graph.format != "caffe":
            return graph
        from inspector.conversion.to_onnx.batch import with_free_batch

        return with_free_batch(graph)

    def expands(self, graph: Graph, node: Node, rule: Rule | None) -> bool:
        if graph.format != "onnx":
            return super().expands(graph, node, rule)
        if graph.native.function(node) is not None:
            return not self.keeps_functions
        is_wanted = (node.op == "If" and self.simplify) or not self.has(node.op)
        return is_wanted and onnx.is_expandable(graph, node)

    def foldable(self, graph: Graph, nodes: Sequence[Node]) -> list[Node]:
        """Quantized weights stay quantized, and a small file stays small."""
        constant = super().foldable(graph, nodes)
        if graph.format != "onnx":
            return constant
        folded, quantized, large = [], set[str](), set[str]()
        for node in constant if self.simplify else ():
            is_quantized = node.op in ("QuantizeLinear", "DequantizeLinear") or not quantized.isdisjoint(node.reads)
            written = sum(graph.tensors[name].nbytes for name in node.writes)
            read = sum(graph.tensors[name].nbytes for name in node.reads if name not in large)
            if is_quantized and not node.traits.reads_shape:
                quantized.update(node.writes)
            elif node.reads and written > max(MAX_FOLDED_BYTES, read):
                large.update(node.writes)
            else:
                folded.append(node)
        return folded

    def with_repairs(self, repairs: Iterable[tuple[str, Repair]]) -> Self:
        """With these repairs, by the names of their ops, on top of those that it has."""
        merged = dict(self.repairs)
        for name, repair in repairs:
            merged[name] = merged[name].then(repair) if name in merged else repair
        return replace(self, repairs=merged)

    def revised(self, result: Graph, steps: Sequence[Step]) -> Self | None:
        """Faults are looked for in the result, since simplifying and decomposing ops can make their patterns."""
        found = [
            (step.consumed[0].name, fault.repair)
            for fault in self.faults
            for step in steps
            for node in step.emitted
            if node.op == fault.op and step.consumed and not step.repair and fault.matches(result, node)
        ]
        return self.with_repairs(found) if found else None

    def builder(self, source: Graph, rules: Registry) -> OnnxBuilder:
        return OnnxBuilder(source, rules, self)

    def __repr__(self) -> str:
        ops = "every op" if self.ops is None else f"{len(self.ops)} ops"
        return f"<OnnxTarget {self.name!r}: {ops}, opset {self.opset or 'of the model'}>"


def _type_names(types: Iterable[Any]) -> frozenset[str]:
    try:
        return frozenset(np.dtype(kind).name for kind in ([types] if isinstance(types, str) else types))
    except TypeError as error:
        raise InputError(f'types= takes NumPy\'s names, such as "float32": {error}.') from error


ONNX = OnnxTarget()
add_target(ONNX)
