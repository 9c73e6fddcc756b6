"""Narrowing the ops of a converted model to a 16-bit float type, where their measured ranges allow it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from inspector import runtimes
from inspector.base.names import Names
from inspector.conversion.steps import Status, Step
from inspector.conversion.to_onnx import operators
from inspector.formats import onnx
from inspector.formats.onnx.dequantizing import FLOAT, recoded
from inspector.formats.onnx.values import code_of
from inspector.graph import Graph, Node, Tensor
from inspector.graph.data import Computed
from inspector.graph.quantization import finfo
from inspector.runtimes.headroom import MARGIN, SEEDED, Headroom, measure_headroom
from inspector.runtimes.inputs import read_inputs, seeded_inputs

if TYPE_CHECKING:
    from inspector.conversion.conversion import Conversion

_BOUNDING = ("Clip", "Max", "Min")
"""A constant of theirs that is beyond the type's range can be brought within it."""


def narrowed(conversion: "Conversion", precision: np.dtype, inputs: Any, kept: Mapping[str, str]) -> "Conversion":
    graph = conversion.result
    if conversion.source.blocking:
        ranges = Headroom(graph, precision, {}, frozenset(), is_seeded=False)
    else:
        samples = [seeded_inputs(graph)] if inputs is None else read_inputs(graph, inputs)
        runtime = runtimes.choose(graph, None)
        ranges = measure_headroom(graph, runtime, samples, precision, is_seeded=inputs is None)
    narrowing = _Narrowing(ranges, kept)
    steps = tuple(narrowing.step(step) for step in conversion.steps)
    return replace(conversion, result=narrowing.result(), steps=steps)


class _Narrowing:
    def __init__(self, ranges: Headroom, asked: Mapping[str, str]) -> None:
        self.graph, self.half, self.ranges = ranges.graph, ranges.dtype, ranges
        self.opset = onnx.opset(self.graph)
        self.sizes = _sizes(self.graph)
        reasons = {
            node: asked.get(node.name) or self._reason(node) for node in self.graph.nodes if self._floats(node.writes)
        }
        self.kept = {node: reason for node, reason in reasons.items() if reason}
        self.narrow = reasons.keys() - self.kept.keys()
        self._spare_casts()
        self.tensors, self.nodes = dict(self.graph.tensors), dict[str, Node]()
        self.names = Names([*self.graph.tensors, *self.graph.by_name])
        self.copies: dict[str, str] = {}
        """For a tensor, the one with its values in the other type."""

    def _floats(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name and self.graph.tensors[name].dtype == FLOAT]

    def _takes_half(self, node: Node, index: int, *, is_input: bool = True) -> bool:
        if node.domain or node.captures:
            return False
        probe = [*[None] * index, Tensor("", self.half)]
        return not operators.wrong_type(node.op, self.opset, *((probe, ()) if is_input else ((), probe)))

    def _reason(self, node: Node) -> str:
        """Why the op stays in float32, if it does."""
        tensors, results = self.graph.tensors, self._floats(node.writes)
        if node.domain or node.traits.category == "control" or node.traits.quantized or "dtype" in node.attrs:
            return f"{node.op} is not converted to {self.half}"
        if not all(self._takes_half(node, node.outputs.index(name), is_input=False) for name in results[:1]):
            return f"opset {self.opset} has no {node.op} for {self.half}"
        if not self._floats(node.inputs) and node.op not in ("Cast", "ConstantOfShape"):
            return "its type follows from its attributes"
        if all(tensors[name].is_constant for name in results):
            return "it computes a constant"
        if not self.sizes.isdisjoint(results):
            return "it computes sizes or indices, which must be exact"
        for name in (*results, *self._floats(node.inputs)):
            is_clamped = tensors[name].is_constant and node.op in _BOUNDING and self.ranges.ranges[name].largest > 1
            if (risk := self.ranges.risk(name)) and not is_clamped:
                return f"its {'result' if name in results else f'operand {name!r}'} {risk}"
        return ""

    def _spare_casts(self) -> None:
        """An op that only moves values from float32 to float32 gains nothing from two casts."""
        graph = self.graph
        wide = set(graph.inputs) | {name for node in self.kept for name in node.writes}
        for node in graph.nodes:
            operands = [name for name in self._floats(node.inputs) if not graph.tensors[name].is_constant]
            if node in self.narrow and node.traits.copies and wide.issuperset(operands):
                wide.update(node.writes)
        for node in reversed(graph.nodes):
            readers = [reader for name in node.writes for reader in graph.readers[name]]
            is_movable = node in self.narrow and wide.issuperset(node.writes)
            if is_movable and not any(reader in self.narrow for reader in readers):
                self.narrow.remove(node)
                self.kept[node] = "it only moves values between tensors in float32"

    def step(self, step: Step) -> Step:
        emitted, inputs = list[Node](), dict(step.inputs)
        for node in step.emitted:
            emitted += self._nodes(node)
        self.nodes.update((node.name, node) for node in emitted)
        written = {name for node in emitted for name in node.writes}
        inputs |= {self.copies[name]: source for name, source in step.inputs.items() if name in self.copies}
        inputs = {name: source for name, source in inputs.items() if name not in written}
        why = [f"It stays in float32: {reason}." for node in step.emitted if (reason := self.kept.get(node))][:1]
        if is_narrow := not self.narrow.isdisjoint(step.emitted):
            why.append(f"It runs in {self.half}.")
        return replace(
            step,
            emitted=tuple(emitted),
            inputs=inputs,
            status=Status.COMPOSED if step.status is Status.DIRECT and len(emitted) > 1 else step.status,
            why=" ".join([*why, step.why]),
            kept=" ".join(why[:1]) if any(node in self.kept for node in step.emitted) else "",
            expected_error=max(step.expected_error, float(finfo(self.half).eps) * is_narrow),
        )

    def _nodes(self, node: Node) -> list[Node]:
        """The op, with the casts that it is the first to need."""
        is_narrow, before, after = node in self.narrow, list[Node](), list[Node]()
        floats = self._floats(node.inputs)
        # An op with no float result, such as a comparison, takes its operands as they come.
        follows = not self._floats(node.writes) or node.op == "Cast"
        computed = [name for name in floats if not self.tensors[name].is_constant]
        if follows:
            is_safe = not any(self.ranges.risk(name) for name in floats)
            is_narrow = is_safe and bool(computed) and all(self.tensors[name].dtype == self.half for name in computed)
        inputs = tuple(
            self._operand(name, self.half if is_narrow and self._takes_half(node, index) else FLOAT, before)
            if name in floats
            else name
            for index, name in enumerate(node.inputs)
        )
        captures = tuple(self._operand(n, FLOAT, before) if self._floats((n,)) else n for n in node.captures)
        outputs = list(node.outputs)
        for index, name in enumerate(node.outputs if node in self.narrow else ()):
            if (
                self._floats((name,))
                and self._takes_half(node, index, is_input=False)
                and not self._is_stashed(node, index)
            ):
                if name in self.graph.outputs:
                    outputs[index] = self._copy(name, self.half).name
                    after += self._cast(self.tensors[outputs[index]], self.tensors[name])
                else:
                    self.tensors[name] = replace(self.tensors[name], dtype=self.half)
        attrs = node.attrs
        if node in self.narrow and node.op == "Cast":
            attrs = {**attrs, "to": code_of(self.half)}
        elif node in self.narrow and node.op == "ConstantOfShape":
            attrs = {"value": self._narrowed(attrs.get("value", np.zeros(1, FLOAT)))}
        attrs = attrs if attrs is node.attrs else onnx.make_node(node.name, node.op, (), (), attrs).attrs
        return [*before, replace(node, inputs=inputs, outputs=tuple(outputs), captures=captures, attrs=attrs), *after]

    def _is_stashed(self, node: Node, index: int) -> bool:
        return index > 0 and node.op == "LayerNormalization"

    def _operand(self, name: str, dtype: np.dtype, casts: list[Node]) -> str:
        tensor = self.tensors[name]
        if tensor.dtype == dtype:
            return name
        if name not in self.copies:
            copy = self._copy(name, dtype)
            if name in self.graph.producers or not tensor.is_constant:
                casts += self._cast(tensor, copy)
        return self.copies[name]

    def _copy(self, name: str, dtype: np.dtype) -> Tensor:
        tensor = self.tensors[name]
        data = tensor.data and Computed(lambda: self._narrowed(tensor.read()))
        self.copies[name] = copy = self.names.fresh(f"{name}.{dtype}")
        return self.tensors.setdefault(copy, Tensor(copy, dtype, tensor.shape, data))

    def _cast(self, source: Tensor, result: Tensor) -> list[Node]:
        return recoded(self.names.fresh(f"{result.name}/cast"), source, result, None)[0]

    def _narrowed(self, values: np.ndarray) -> np.ndarray:
        """Only masks and bounds are still beyond the limit here. They stay finite, with room to be added to."""
        most = self.ranges.limit / MARGIN
        if max(-values.min(initial=0), values.max(initial=0)) > most:
            values = np.where(np.isfinite(values), np.clip(values, -most, most), values)
        return values.astype(self.half)

    def result(self) -> Graph:
        nodes = tuple(self.nodes.values())
        used = {
            *self.graph.inputs,
            *self.graph.outputs,
            *(name for node in nodes for name in (*node.reads, *node.writes)),
        }
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        notes = [f"Ops in {self.half}: {len(self.narrow):,}. Kept in float32: {len(self.kept):,}."]
        notes += [SEEDED] * self.ranges.is_seeded
        return replace(self.graph, nodes=nodes, tensors=tensors, notes=(*self.graph.notes, *notes), basis=None)


def _sizes(graph: Graph) -> set[str]:
    """The floats that come from no float input or weights, and end as integers or as a Resize's scales."""
    tensors = graph.tensors
    data = {name for name in graph.inputs if tensors[name].dtype == FLOAT}
    for node in graph.nodes:
        has_weights = node.traits.heavy or node.traits.roles.get(1) == "index"
        if not node.traits.reads_shape and (
            not data.isdisjoint(node.reads) or (has_weights and tensors[node.reads[0]].dtype == FLOAT)
        ):
            data.update(node.writes)
    found: set[str] = set()
    for node in reversed(graph.nodes):
        if node.op in ("Resize", "Upsample", "Range"):
            found.update(node.inputs[node.op != "Range" :])
        ends = node.op == "Cast" and (tensors[node.outputs[0]].dtype or FLOAT).kind in "iu"
        if ends or not found.isdisjoint(node.writes):
            found.update(name for name in node.reads if name not in data)
    return found
