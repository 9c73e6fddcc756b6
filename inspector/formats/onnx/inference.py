"""Shapes and constants for every tensor, in one pass over the nodes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.formats.onnx import contrib, control, sequences, sizes
from inspector.formats.onnx.attrs import Attributes
from inspector.formats.onnx.body import Body, attributes_of, captures_of
from inspector.formats.onnx.folding import Folder, small_value
from inspector.formats.onnx.functions import definition, fits, function_body
from inspector.formats.onnx.model import Model
from inspector.formats.onnx.op_inference import OpInference
from inspector.formats.onnx.values import Container, Sizes, check_depth, check_size, renamed, variable
from inspector.graph import Node, Problem, Tensor

Declared = Callable[[str], Tensor | None]
"""What the file says of a tensor."""

Outcome = tuple[list[Tensor], tuple[Problem, ...]]

_LITERALS: dict[str, type] = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
_LITERALS |= {f"{name}s": dtype for name, dtype in _LITERALS.items()}


class GraphInference:
    def __init__(self, model: Model, trusts_bodies: bool = True) -> None:
        self.model = model
        self.trusts_bodies = trusts_bodies
        """Whether the shapes that inner bodies declare still hold, as they do until an input's shape changes."""
        self.visits = 0
        """Ops of inner bodies gone through so far, which is what bounds the unrolling of loops."""
        self.loop_depth = 0
        self._depth = 0
        self._ops = OpInference(model)
        self._folder = Folder(model.opsets[""])
        self._bodies: dict[Hashable, Body] = {}
        self._calls: dict[Hashable, tuple[Outcome, Sequence[Tensor | None]]] = {}
        self._defined: dict[Hashable, list[Tensor] | None] = {}

    def run(self, nodes: Iterable[Node], tensors: dict[str, Tensor], declared: Declared) -> tuple[Node, ...]:
        """Add the nodes' results to `tensors`, which holds all that they read. Returns them with their problems."""
        done, opaque = [], set[str]()
        for node in nodes:
            operands = [tensors[name] if name else None for name in node.inputs]
            results, problems, is_known = self._results(node, operands, tensors)
            for name, tensor in zip(node.outputs, results, strict=True):
                if name:
                    if tensor.data is None and not tensor.is_fixed:
                        if not is_known or not opaque.isdisjoint(node.inputs):
                            opaque.add(name)
                        tensor = _completed(tensor, declared(name), name in opaque)
                    tensors[name] = tensor
            done.append(node if problems == node.problems else replace(node, problems=problems))
        return tuple(done)

    def add(self, node: Node, tensors: dict[str, Tensor]) -> Node:
        """`run` for one node, of which no file says anything."""
        return self.run([node], tensors, lambda name: None)[0]

    def enter(
        self, body: Body, inputs: Sequence[Tensor], around: Mapping[str, Tensor]
    ) -> tuple[tuple[Node, ...], dict[str, Tensor]]:
        """The nodes and tensors of a body, given its inputs and, under its own names, what it captures."""
        tensors = {name: around[name] for name in body.captures} | dict(body.weights)
        tensors |= {
            formal.name: renamed(actual, formal.name) for formal, actual in zip(body.inputs, inputs, strict=True)
        }
        self.visits += len(body.nodes) + 1
        if self.visits > 2 * limits.MAX_NODES:
            raise InputError(f"its functions and loops expand to more than the limit of {limits.MAX_NODES:,} ops.")
        self._depth += 1
        try:
            check_depth(self._depth)
            declared = body.declared if self.trusts_bodies else lambda name: _type_only(body.declared(name))
            return self.run(body.nodes, tensors, declared), tensors
        finally:
            self._depth -= 1

    def outputs(self, body: Body, inputs: Sequence[Tensor], around: Mapping[str, Tensor]) -> list[Tensor]:
        tensors = self.enter(body, inputs, around)[1]
        return [tensors[name] for name in body.outputs]

    def called(self, node: Node) -> Body | None:
        """The body of the local function that the node calls."""
        function = self.model.function(node)
        if function is None or not fits(node, function):
            return None
        key = (
            id(function),
            attributes_of(node, self.model.storage).key(),
            tuple(map(bool, node.inputs)),
            tuple(map(bool, node.outputs)),
        )
        if key not in self._bodies:
            self._bodies[key] = function_body(self.model, node, function)
        return self._bodies[key]

    def _results(
        self, node: Node, operands: list[Tensor | None], tensors: Mapping[str, Tensor]
    ) -> tuple[list[Tensor], tuple[Problem, ...], bool]:
        """The op's results, its problems, and whether anything describes it."""
        attrs = attributes_of(node, self.model.storage)
        if self.model.function(node) is not None:
            results, problems = self._call(node, operands)
            return _written(node, results), problems, all(result.shape is not None for result in results)
        if (node.domain, node.op) in contrib.DEFINITIONS and (found := self._by_contrib(node, attrs, operands)):
            return _named(node, found), (), all(x.shape is not None for x in found if x.dtype is not None)
        if not node.domain:
            if node.op == "Constant" and (constant := _constant(node, attrs)):
                return [constant], (), True
            if node.op in control.RULES:
                results, problems = control.infer(self, node, operands, captured(node, attrs, tensors))
                return _named(node, results), problems, True
        inferred = self._ops(node, attrs, operands)
        results = _named(node, inferred.results)
        if not inferred.is_known and not inferred.problems and (body := definition(self.model, node, operands)):
            results = _written(node, self.outputs(body, [tensor for tensor in operands if tensor], {}))
        elif inferred.results and not inferred.problems and not node.domain and not attrs.bodies:
            valued = self._with_values(node, operands, results)
            if isinstance(valued, Problem):
                return results, (valued,), True
            results = valued
        return results, inferred.problems, inferred.is_known

    @cached_property
    def _standard(self) -> "GraphInference":
        return GraphInference(Model({"": contrib.OPSET}))

    def _by_contrib(self, node: Node, attrs: Attributes, operands: list[Tensor | None]) -> list[Tensor] | None:
        """The results of the op's definition in standard ops, if that covers it. Ops that are alike share them."""
        if node.domain not in self.model.opsets:
            return None
        wanted = tuple(map(bool, node.outputs))
        key = (node.domain, node.op, attrs.key(), wanted, *(x and _shaping_key(x) for x in operands))
        if key not in self._defined:
            f = contrib.Function(self._standard.add, operands, wanted)
            try:
                results = contrib.DEFINITIONS[node.domain, node.op].apply(f, node, operands)
                self._defined[key] = [variable(result or Tensor(""), "") for result in results]
            except contrib.NotCovered:
                self._defined[key] = None
        return self._defined[key]

    def _with_values(self, node: Node, operands: list[Tensor | None], results: list[Tensor]) -> list[Tensor] | Problem:
        first = operands[0] if operands else None
        if first is not None and node.op in ("Shape", "Size"):
            return [sizes.measure(node, first, results[0])]
        if node.op in sequences.RULES:
            return _named(node, sequences.RULES[node.op](node, operands, results[0]))
        if any(type(tensor) is Sizes for tensor in operands) and node.op != "CastLike":
            return sizes.propagate(node, operands, results)
        if node.op == "Concat" and _may_be_shape(results[0]) and not all(t and t.is_constant for t in operands):
            return sizes.propagate(node, operands, results)
        if first is not None and first.data is None and node.op != "EyeLike":
            return results
        folded = self._folder.fold(node, operands, [tensor for tensor in results if tensor.name])
        return _written(node, folded) if isinstance(folded, list) and len(folded) < len(results) else folded

    def _call(self, node: Node, operands: list[Tensor | None]) -> Outcome:
        body = self.called(node)
        if body is None:
            return [], (Problem(f"It has more inputs or outputs than the function {node.op} has."),)
        given = [tensor for tensor in operands if tensor is not None]
        key = (id(body), *map(_operand_key, given))
        if key not in self._calls:
            nodes, tensors = self.enter(body, given, {})
            # The operands are kept so that the ids in the key stay theirs.
            self._calls[key] = ([tensors[name] for name in body.outputs], control.problems_inside(nodes)), operands
        return self._calls[key][0]


def _operand_key(tensor: Tensor) -> Hashable:
    """Equal for operands that lead to the same results."""
    if type(tensor) is Tensor:
        return tensor.dtype, tensor.shape, id(tensor.data)
    return id(tensor)


def _shaping_key(tensor: Tensor) -> Hashable:
    """Equal for operands that lead to results of the same shapes, which only a single integer's value can change."""
    is_number = tensor.shape in ((), (1,)) and tensor.dtype in (np.int32, np.int64)
    value = small_value(tensor) if is_number else None
    held = tensor.sizes if isinstance(tensor, Sizes) else None if value is None else value.item()
    return tensor.dtype, tensor.shape, tensor.is_constant, held


def captured(node: Node, attrs: Attributes, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What the node's bodies read from around them, under the bodies' own names."""
    pairs = zip(captures_of(attrs), node.captures, strict=True)
    return {inner: renamed(tensors[outer], inner) for inner, outer in pairs}


def _named(node: Node, results: Sequence[Tensor]) -> list[Tensor]:
    """One tensor for each of the node's outputs, of which nothing is known where `results` ends."""
    if len(node.outputs) == 1 and results:
        return [renamed(results[0], node.outputs[0])]
    return [renamed(results[at], name) if at < len(results) else Tensor(name) for at, name in enumerate(node.outputs)]


def _written(node: Node, results: Sequence[Tensor]) -> list[Tensor]:
    """The same, from results for only those outputs that the node does not leave out."""
    by_name = dict(zip(node.writes, results, strict=False))
    return _named(node, [by_name.get(name, Tensor("")) for name in node.outputs])


def _may_be_shape(tensor: Tensor) -> bool:
    return tensor.dtype == np.int64 and tensor.shape is not None and len(tensor.shape) == 1


def _constant(node: Node, attrs: Attributes) -> Tensor | None:
    if len(attrs) != 1 or len(node.outputs) != 1 or node.inputs:
        return None
    ((name, proto),) = attrs.protos.items()
    if name == "value" and proto.HasField("t"):
        return attrs.storage.tensor(proto.t, node.outputs[0])
    if name == "sparse_value" and proto.HasField("sparse_tensor"):
        return attrs.storage.tensor(proto.sparse_tensor, node.outputs[0])
    if name in _LITERALS and proto.type == getattr(proto, name.removeprefix("value_").upper()):
        return Tensor.of(attrs[name], _LITERALS[name], node.outputs[0])
    return None


def _type_only(tensor: Tensor | None) -> Tensor | None:
    return tensor and Tensor(tensor.name, tensor.dtype)


def _completed(found: Tensor, declared: Tensor | None, is_opaque: bool) -> Tensor:
    """Fill in from the file what inference left open.

    Exporters write down the sizes of one traced run, so numbers are believed only where an unknown op hides them.
    """
    if declared is None or isinstance(found, Container):
        return found
    if isinstance(declared, Container):
        return declared if found.dtype is None else found
    shape = found.shape
    if declared.shape is not None and (shape is None or len(shape) == len(declared.shape)):
        offered = [size if is_opaque or isinstance(size, str) else None for size in declared.shape]
        shape = tuple(b if a is None else a for a, b in zip(shape or offered, offered, strict=True))
        check_size(repr(found.name), shape)
    return Tensor(found.name, declared.dtype if found.dtype is None else found.dtype, shape)
