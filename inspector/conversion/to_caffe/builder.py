"""What a rule to Caffe emits its layers through."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from inspector import schemas
from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.conversion.builder import Builder, is_scratch
from inspector.conversion.registry import Refusal, Registry
from inspector.conversion.to_caffe.budget import Budget
from inspector.conversion.to_caffe.constants import constant_layer
from inspector.conversion.to_caffe.discontinuities import find_jumps
from inspector.conversion.to_caffe.finishing import finished
from inspector.conversion.to_caffe.floats import FLOAT, as_float, check_types, notes_on_types
from inspector.conversion.to_caffe.precision import check_precision
from inspector.conversion.to_caffe.ranges import Range, Ranges
from inspector.formats import caffe
from inspector.graph import Graph, Node, Tensor
from inspector.graph.traversal import ancestors

if TYPE_CHECKING:
    from inspector.conversion.to_caffe.target import CaffeTarget

_MAX_COUNT = 2**31 - 1
"""Caffe counts a blob's elements in a signed 32-bit integer."""

_OTHER_TARGET = "Choose a target that can, or write a rule with the layers that this one has."


class Emitted(NamedTuple):
    """A layer of the current step."""

    node: Node
    bottoms: Sequence[Tensor]
    fields: Mapping[str, Any]


class CaffeBuilder(Builder):
    """The `b` of a rule to Caffe. Every value is float32, and has a fixed shape, `dims`.

    >>> def max_pool(node, b):
    ...     (x,) = b.inputs(node)
    ...     return b.layer("Pooling", [x], pool="MAX", kernel_size=3, stride=2)
    """

    def __init__(self, source: Graph, rules: Registry, target: "CaffeTarget") -> None:
        super().__init__(source, rules, "caffe")
        self.target = target
        self.budget = Budget()
        self._outer = source, self.values
        """`source` and `values` are another graph's while that is inlined."""
        self._operands: list[str] = []
        """The names of the current op's operands, in the outer graph."""
        self._wants_doubles = any(source.tensors[name].dtype == np.float64 for name in source.outputs)
        self.ranges = Ranges(source)
        """What each tensor of an ONNX source can hold, by name."""
        self._jumps = find_jumps(source, self.ranges, {}) if source.format == "onnx" else {}

    @overload
    def layer(self, type: str, bottoms: Any = (), blobs: Any = (), /, *, tops: int, **fields: Any) -> list[Tensor]: ...

    @overload
    def layer(self, type: str, bottoms: Any = (), blobs: Any = (), /, **fields: Any) -> Tensor: ...

    def layer(self, type: str, bottoms: Any = (), blobs: Any = (), /, **fields: Any) -> Tensor | list[Tensor]:
        """Emit one layer and return its top, or a list of tops if `tops=` gives their number.

        Keywords are the fields of its `*_param` block. `blobs` are its weights, as constants or arrays, and can be a
        keyword too. A constant bottom gets a layer that holds it. With `main=True` this layer takes the op's name,
        which otherwise goes to the last. Raises Refusal if the target cannot have the layer, or Caffe would reject it.
        """
        given = [_tensor(bottom) for bottom in ([bottoms] if isinstance(bottoms, Tensor) else bottoms)]
        tops = self._layer(type, given, [_tensor(blob) for blob in fields.pop("blobs", blobs)], fields)
        return tops if "tops" in fields else tops[0]

    def _layer(self, type: str, bottoms: list[Tensor], blobs: list[Tensor], fields: dict[str, Any]) -> list[Tensor]:
        self._check_fixed(type, bottoms)
        fields = self.target.respelled(type, fields, bottoms)
        main = fields.pop("main", False)
        self._check_allowed(type, fields, bottoms)
        self.budget.spend_links(len(bottoms) + fields.get("tops", 1))
        operands = [self.computed(bottom) for bottom in bottoms]
        fences = {fence.side for fence in self.target.fences if fence.layer == type and fence.applies(fields)}
        if "before" in fences and len(operands) == 1:
            operands = [self.layer("Split", operands)]
        emit = partial(self._emit, type, operands, blobs, fields, main=main)
        tops = emit() if blobs else self.once((type, *(x.name for x in operands), repr(fields)), emit)
        return [self.layer("Split", [top]) if "after" in fences else top for top in tops]

    def has(self, layer: str, field: str = "") -> bool:
        """Whether the target has the layer, and that field of it."""
        return self.target.has(layer, field)

    @property
    def can_drop_tops(self) -> bool:
        """Whether a top that nothing reads is kept from becoming an output."""
        return self.has("Silence") or self.target.outputs_are_layers

    def need(self, layer: str) -> None:
        """Refuse unless the target has the layer."""
        if layer not in self.target.layers:
            raise Refusal(f"It needs the layer {layer}, which {self.target.name} does not have.", _OTHER_TARGET)

    def need_float32(self, trick: str) -> None:
        """Refuse a form that counts on float32's rounding or range, if the target may compute in float16."""
        if self.target.float16:
            raise Refusal(
                f"It {trick}, which does not survive the float16 that {self.target.name} may compute in.",
                "Export the model without it, or cut the model there. A chip's toolchain quantizes the float model.",
            )

    def attrs(self, node: Node) -> dict[str, Any]:
        """An ONNX op's attributes, with the defaults of those that it does not set."""
        from inspector.formats import onnx

        return onnx.attributes(self.source, node)

    @property
    def opset(self) -> int:
        from inspector.formats import onnx

        return onnx.opset(self.source)

    def jump_after(self, name: str) -> Node | None:
        """The later op, such as a comparison or a Floor, for which the last bit of this source tensor counts."""
        jump = self._jumps.get(name)
        return jump.node if jump and not jump.at_zero else None

    def setting(self, operand: Tensor, name: str) -> np.ndarray:
        """The values of an operand that becomes a layer's setting, such as a shape or axes. It must be a constant."""
        if not operand.is_constant:
            raise Refusal(
                f"Its operand {name!r} depends on the data, and Caffe needs it fixed when the net is loaded.",
                "Make it a constant when exporting the model.",
            )
        return operand.read()

    def computed(self, x: Tensor) -> Tensor:
        """`x` as the top of a layer, which a constant is not."""
        if not x.is_constant:
            return x
        self._check_blob(x)
        return self.once(x, lambda: constant_layer(self, as_float(x)))

    def any_computed(self) -> Tensor:
        """The op's smallest computed operand, or else input, for a layer that needs a bottom but not its values."""
        source, values = self._outer
        for names in (self._operands, source.inputs):
            if usable := [name for name in names if not values[name].is_constant and values[name].nbytes]:
                name = min(usable, key=lambda name: values[name].size)
                self.draft.inputs.append((values[name].name, name))
                return values[name]
        raise Refusal(f"It gives a constant, and {self.target.name} has no layer to hold one.", _OTHER_TARGET)

    def inline(self, body: Graph, operands: Mapping[str, Tensor]) -> list[Tensor]:
        source, ranges, jumps = self.source, self.ranges, self._jumps

        def given(name: str) -> Range | None:
            if source.format == "caffe":
                return Range()  # Its layers already treat infinities as Caffe does.
            return ranges[name] if name in source.tensors else None

        self.ranges = Ranges(body, given)
        self._jumps = find_jumps(body, self.ranges, jumps) if body.format == "onnx" else {}
        try:
            return super().inline(body, operands)
        finally:
            self.ranges, self._jumps = ranges, jumps

    def inline_definition(self, node: Node) -> list[Tensor | None]:
        """Convert an ONNX op by the function that ONNX defines it as."""
        from inspector.formats import onnx

        body = onnx.expand(self.source, node)
        if body is None:
            raise Refusal(f"It needs what ONNX's {node.op} does, which no Caffe layers can say here.", _OTHER_TARGET)
        return self.inline_outputs(node, body.cut(outputs=[name for name in node.writes if self.is_used(name)]))

    def inline_outputs(self, node: Node, body: Graph) -> list[Tensor | None]:
        """The op's results, from a graph that computes some of them from its operands under the same names."""
        values = self.inline(body, {name: self.value(name) for name in body.inputs})
        results = dict(zip(body.outputs, values, strict=True))
        return [results.get(name) for name in node.outputs]

    def maker(self, x: Tensor) -> Emitted | None:
        """The layer that computes `x`, if this step emitted it."""
        return self.draft.made.get(x.name)

    def _make(
        self, layer: str, bottoms: list[Tensor], blobs: list[Tensor], fields: Mapping[str, Any]
    ) -> tuple[Node, list[Tensor]]:
        names = [self.scratch_name() for _ in range(fields.get("tops", 1))]
        settings = {name: value for name, value in fields.items() if name not in ("main", "tops")}
        try:
            return caffe.make_node(self.scratch_name(), layer, bottoms, names, blobs, settings, self.target.dialect)
        except InputError as error:
            raise Refusal(f"Caffe would reject the {layer} layer that it needs: {error}") from error

    def _emit(
        self, layer: str, bottoms: list[Tensor], blobs: list[Tensor], fields: dict[str, Any], *, main: bool
    ) -> list[Tensor]:
        blobs = [self._blob(blob, index) for index, blob in enumerate(blobs)]
        node, tops = self._make(layer, bottoms, blobs, fields)
        for top in tops:
            self._check_blob(top)
        self.add(node, [*blobs, *tops], main=main)
        self.draft.made.update(dict.fromkeys(node.outputs, Emitted(node, bottoms, fields)))
        return tops

    def _blob(self, blob: Tensor, index: int) -> Tensor:
        if not blob.is_constant:
            raise Refusal(
                "A layer's blobs are stored in the file, and one of these depends on the data.",
                "Make it a constant when exporting the model.",
            )
        return replace(as_float(blob), name=self.scratch_name(), label=f"blob{index}")

    def _check_fixed(self, layer: str, bottoms: Sequence[Tensor]) -> None:
        """Only a Split, which copies, can take a blob such as a list of detections."""
        for bottom in bottoms:
            if not bottom.is_fixed and layer != "Split":
                raise _size_depends_on_data(bottom)

    def _check_allowed(self, layer: str, fields: Mapping[str, Any], bottoms: Sequence[Tensor]) -> None:
        self.need(layer)
        for bottom in bottoms:
            self._check_blob(bottom)
        if not all(bottom.is_fixed for bottom in bottoms):
            return
        if objection := self.target.objection(layer, fields, [bottom.dims for bottom in bottoms]):
            raise Refusal(f"The {layer} layer of {self.target.name} {objection}.", _OTHER_TARGET)

    def _check_blob(self, blob: Tensor) -> None:
        if not blob.is_fixed:
            return
        if not self.target.min_rank <= len(blob.dims) <= self.target.max_rank:
            reason = f"those of {self.target.name} have {self.target.min_rank} to {self.target.max_rank} axes"
            way_out = "Cut the model before this op, or choose another target, such as caffe."
        elif not blob.size:
            reason, way_out = "Caffe's layers do not work on empty blobs", "Remove the op, or give it other shapes."
        elif blob.size > _MAX_COUNT:
            reason, way_out = f"Caffe's have at most {_MAX_COUNT:,} elements", "Use a smaller input."
        else:
            return
        raise Refusal(f"It needs a blob with the shape {shape_text(blob.shape)}, and {reason}.", way_out)

    # For the driver

    def apply(self, node: Node) -> dict[str, Tensor]:
        if self._inlining:
            return self._results(node)
        self.budget.next_op()
        self._operands = [name for name in node.reads if name in self.values]
        values = self._results(node)
        self._drop_unused(values)
        values |= {name: self._output(node, name, values) for name in values if name in self.outputs}
        self.budget.spend_bytes(sum(tensor.nbytes for tensor in self.draft.tensors if tensor.is_constant))
        return values

    def _results(self, node: Node) -> dict[str, Tensor]:
        rule = self.rules.find(self.source.format, node.domain, node.op, "caffe")
        if rule is None:
            # The driver expands such ops, but not those inside a graph that a rule inlines.
            pairs = zip(node.outputs, self.inline_definition(node), strict=True)
            return {name: value for name, value in pairs if value}
        tensors = [self.source.tensors[name] for name in (*node.reads, *node.writes)]
        if rule.builtin:
            check_types(node, tensors, wants_doubles=self._wants_doubles)
        if rule.builtin and self.source.format == "onnx":
            _check_choices(self.source, node)
            check_precision(self.source, self.ranges, node, lambda name: self.jump_after(name) is not None)
        results = [self.source.tensors[name] for name in node.writes if self.is_used(name)]
        if results and all(result.is_fixed and not result.size for result in results):
            self.explain("Its result is empty, so there is nothing to compute.")
            return {result.name: Tensor.of(np.empty(result.dims, FLOAT)) for result in results}
        for name in node.inputs:
            # An empty result of an earlier op is a constant, which only a Concat can do without.
            if (value := self.values.get(name)) and (not value.is_constant or (node.op != "Concat" and not value.size)):
                self._check_blob(value)
        try:
            return super().apply(node)
        except InputError as error:
            if loose := next((tensor for tensor in tensors if not tensor.is_fixed), None):
                raise _size_depends_on_data(loose) from error
            raise

    def _output(self, node: Node, name: str, values: Mapping[str, Tensor]) -> Tensor:
        """An output of the model, copied if the step itself goes on to use it, or if it needs a layer of its name."""
        value = values[name]
        if self.target.outputs_are_layers and (node.name != name or len(self.draft.nodes) != 1 or len(values) > 1):
            self.draft.main.extend(layer.name for layer in self.draft.nodes[-1:])
            return self.copy(value)
        is_read = any(value.name in layer.inputs for layer in self.draft.nodes)
        is_shared = any(other is value for key, other in values.items() if key != name)
        return self.copy(value) if is_read or is_shared else value

    def _drop_unused(self, values: Mapping[str, Tensor]) -> None:
        """Forms leave layers behind, such as a Reshape that a later one replaced."""
        needed = {value.name for value in values.values()}
        self.draft.nodes[:] = ancestors(self.draft.nodes, needed, keep=lambda node: not node.writes)
        needed.update(name for node in self.draft.nodes for name in (node.name, *node.reads, *node.writes))
        self.draft.tensors[:] = [tensor for tensor in self.draft.tensors if tensor.name in needed]
        self.draft.main[:] = [name for name in self.draft.main if name in needed]

    def declare(self, tensor: Tensor) -> Tensor:
        return Tensor(tensor.name, FLOAT, tensor.shape)

    def copy(self, value: Tensor) -> Tensor:
        self.budget.next_op()
        self.draft.made.clear()  # Each copy needs a top of its own.
        if self.target.outputs_are_layers:
            return self.layer("Split", [value])  # A layer that computes could be merged with its neighbours.
        return self.computed(value) if value.is_constant else self.layer("Power", [value])

    def needs_copy(self, name: str) -> bool:
        """Caffe's outputs are the blobs that no layer reads."""
        return bool(self.source.readers[name]) and not self.target.outputs_are_layers

    def finish(self, graph: Graph) -> Graph:
        net = finished(graph, self.target)
        return replace(net, notes=(*net.notes, *notes_on_types(self.source)))


def _check_choices(graph: Graph, node: Node) -> None:
    """Refuse a mode or the like that ONNX does not define, which a rule would take for one that it knows."""
    for name, value in node.attrs.items():
        if isinstance(value, str) and value and (schema := schemas.of(graph, node)) and name in schema.attributes:
            choices = schema.attributes[name].choices
            if choices and value not in choices:
                raise Refusal(f"Its {name} is {value!r}, and not one of {', '.join(choices)}.", "Correct the model.")


def _size_depends_on_data(tensor: Tensor) -> Refusal:
    title = "a blob that it needs" if is_scratch(tensor.name) else repr(tensor.name)
    return Refusal(
        f"The shape of {title}, {shape_text(tensor.shape)}, depends on the data, and Caffe fixes every shape "
        "when loading.",
        "Cut the model before this op, and do the rest in your own code.",
    )


def _tensor(value: Any) -> Tensor:
    if value is None:
        raise TypeError("a layer's bottoms and blobs are tensors or arrays, and an operand that is left out is None")
    return value if isinstance(value, Tensor) else Tensor.of(value, FLOAT)
