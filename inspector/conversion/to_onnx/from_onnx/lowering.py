"""The forms that every ONNX op has, and the order in which they are tried with those of its rule."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import defs

from inspector.base.text import first_paragraph
from inspector.conversion.builder import form_title
from inspector.conversion.registry import ANY_OP, Refusal, Results, builtin
from inspector.conversion.steps import Declined
from inspector.conversion.to_onnx import operators
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx import equivalents, simplification
from inspector.conversion.to_onnx.from_onnx.bodies import with_converted_bodies, with_converted_function
from inspector.conversion.to_onnx.from_onnx.versions import restated
from inspector.formats import onnx
from inspector.graph import Node, Tensor

rule = partial(builtin, to="onnx", source="onnx")

Form = Callable[[], Results | None]
"""It returns None where it does not apply, and raises Refusal where the target cannot have it."""

_EXACT_IN_FLOATS = frozenset({"ArgMax", "ArgMin", "Clip", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu"})
_EXACT_IN_INTEGERS = frozenset({"Add", "Div", "Equal", "Greater", "Less", "Mul", "Pad", "Sub", "Where"})


@rule(ANY_OP)
def any_op(node: Node, b: OnnxBuilder) -> Results:
    """An op that the target has passes through. Any other is decomposed as ONNX defines it."""
    if node.domain and b.target.ops is None and b.source.native.function(node) is None:
        if (results := by_its_definition(node, b)) is not None:
            return results
        if not node.domain.startswith("ai.onnx"):
            b.note(f"{node.op} of the domain {node.domain} is no standard op. It stays, and the runtime must have it.")
        b.explain("It is of another domain, so it stays as it is.")
        return _emitted(with_converted_bodies(node, b), b, b.inputs(node))
    return lower(node, b)


def lower(node: Node, b: OnnxBuilder, *forms: Form, defined: bool = True) -> Results:
    """The results of the first form that the target can have. The docstring of a form says why it is right.

    They are tried in this order: a simplification, the op as it is, these `forms`, ONNX's own definition of the op
    unless `defined` is false, the op in a wider type, and the op with its operands or its axis written another way.
    """
    if b.lowering.count(node.op) > 1:  # One of its own forms needs it, and must not lead back to that form.
        return as_it_is(node, b)
    if b.target.simplify and not b.repair and (results := simplification.simplified(node, b)) is not None:
        return results
    general = (partial(form, node, b) for form in [by_its_definition] * defined + [in_a_wider_type])
    offered: list[Form] = [partial(as_it_is, node, b), partial(folded, node, b), *forms, *general]
    offered += equivalents.forms(node, b)
    if node.op == "If" and b.source is not b.model and onnx.is_expandable(b.source, node):
        del offered[0]  # In a definition, the branch that is not taken need not even fit the shapes.
    skip = b.repair.skip if b.repair and len(b.lowering) == 1 else 0
    refusals: list[Refusal] = []
    for form in offered:
        function, mark = getattr(form, "func", form), b.draft.mark()
        try:
            if (results := form()) is not None:
                if (skip := skip - 1) >= 0:
                    raise Refusal(b.repair.why if b.repair else "")
                if function is not as_it_is and function.__doc__:
                    b.explain(first_paragraph(function.__doc__))
                return simplification.recorded(node, b, results)
            b.draft.roll_back(mark)
        except Refusal as refusal:
            b.draft.roll_back(mark)
            refusals.append(refusal)
            b.draft.declined.append(Declined(f"{node.op}, {form_title(form)}", refusal.reason))
    first, *others = refusals
    others = [other for other in others if other.reason != first.reason and len(b.lowering) == 1]
    raise Refusal(" Nor does another form fit: ".join(one.reason for one in (first, *others[:1])), first.way_out)


def as_it_is(node: Node, b: OnnxBuilder) -> Results:
    operands = b.inputs(node)
    if b.source.native.function(node) is not None:
        if not b.target.keeps_functions:
            raise Refusal(f"{b.target.name} has no functions.")
        b.explain("The call stays, and its function is converted with it.")
        call, operands = with_converted_function(node, b, operands)
        return _emitted(call, b, operands)
    if node.domain:
        if not b.target.has(node.op, node.domain):
            raise Refusal(f"{b.target.name} does not have {node.op} of the domain {node.domain}.")
        b.explain(f"{b.target.name} has this op, so it passes through.")
        return _emitted(with_converted_bodies(node, b), b, operands)
    made, operands = restated(node, b, operands)
    if b.repair and b.repair.barriers:
        b.explain("The op stays, and a barrier follows it.")
    elif b.repair and b.repair.fences:
        b.explain("The op stays, and a barrier comes before it.")
    elif made is node:
        b.explain(f"{b.target.name} has this op at opset {b.opset}, so it passes through.")
    else:
        b.explain(f"It is the same op, with its attributes and operands as opset {b.opset} has them.")
    return _emitted(with_converted_bodies(made, b), b, operands)


def _emitted(node: Node, b: OnnxBuilder, operands: list[Tensor | None]) -> list[Tensor]:
    like = [b.source.tensors[name] if name else None for name in node.outputs]
    return b.emit(node, [*operands, *map(b.value, node.captures)], like, main=True)


def folded(node: Node, b: OnnxBuilder) -> Results | None:
    """The target cannot have the op, and its result is constant, so it is folded."""
    results = [b.source.tensors[name] if name else None for name in node.outputs]
    return results if all(tensor is None or tensor.is_constant for tensor in results) else None


def by_its_definition(node: Node, b: OnnxBuilder) -> Results | None:
    """It is decomposed into the ops of its definition."""
    part = b.source.part([node])
    for opset in _opsets_with_the_op(node, b):
        model = replace(part.native, opsets={**part.native.opsets, "": opset})
        if body := onnx.expand(replace(part, native=model), node):
            results = iter(b.inline(body, {name: b.value(name) for name in body.inputs}))
            return [next(results) if name else None for name in node.outputs]
    return None


def _opsets_with_the_op(node: Node, b: OnnxBuilder) -> Iterator[int]:
    """The source's opset; then 18, for which ONNX defined many older ops, if this one has not changed by then."""
    yield (own := onnx.opset(b.source))
    if own < 18 and not node.domain and operators.is_unchanged(node.op, own, 18):
        yield 18


def in_a_wider_type(node: Node, b: OnnxBuilder) -> Results | None:
    """The target lacks the op for this type, so it is computed in one that holds every value of it, and cast back."""
    operands = b.inputs(node)
    data = operands[node.op == "Where"] if operands else None
    if data is None or data.dtype is None or data.dtype.kind not in "biuf" or node.domain or node.op == "Cast":
        return None
    wider: list[type] = [np.float32] if data.dtype == np.float16 else []
    selects = node.op in _EXACT_IN_FLOATS or node.traits.copies
    if data.dtype.kind != "f" and (selects or node.op in _EXACT_IN_INTEGERS):
        wider = [np.int32, np.int64, *([np.float32] if selects else [])]
    opset = onnx.opset(b.source)
    letters = [operators.parameter(node.op, opset, index)[1] for index in range(len(operands))]
    own = letters[node.op == "Where"]
    for dtype in (dtype for dtype in wider if dtype != data.dtype and np.can_cast(data.dtype, dtype)):
        probe = [
            Tensor("", np.dtype(dtype)) if x and letter == own else x
            for x, letter in zip(operands, letters, strict=True)
        ]
        is_allowed = b.target.types is None or np.dtype(dtype).name in b.target.types
        opsets = (at for at in (opset, b.opset) if defs.has(node.op, at))
        if is_allowed and not any(operators.wrong_type(node.op, at, probe) for at in opsets):
            cast = [x if x is wide else b.op("Cast", [x], to=dtype) for x, wide in zip(operands, probe, strict=True)]
            results = b.op(node.op, cast, opset=opset, outputs=len(node.outputs), **node.attrs)
            wanted = (b.source.tensors[name].dtype if name else None for name in node.outputs)
            return [
                y if to in (None, y.dtype) else b.op("Cast", [y], to=to) for y, to in zip(results, wanted, strict=True)
            ]
    return None
