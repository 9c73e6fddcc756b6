"""Shapes and constants through If, Loop and Scan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from inspector.formats.onnx.body import Body, attributes_of
from inspector.formats.onnx.folding import small_value
from inspector.formats.onnx.values import Container, check_size, variable
from inspector.graph import Dim, Node, Problem, Tensor

if TYPE_CHECKING:
    from inspector.formats.onnx.inference import GraphInference

MAX_TURNS = 256
"""A loop of more turns is not unrolled."""

_MAX_VISITS = 20_000
"""Nor is one that takes the ops gone through in a model's inner bodies past this."""

_TRUE = Tensor.of(True)

Around = Mapping[str, Tensor]
Operands = Sequence[Tensor | None]


class Malformed(Exception):
    """The op does not fit its bodies."""


def infer(
    inference: "GraphInference", node: Node, operands: Operands, around: Around
) -> tuple[list[Tensor], tuple[Problem, ...]]:
    try:
        return RULES[node.op](inference, node, operands, around)
    except Malformed as error:
        return [], (Problem(str(error)),)


def problems_inside(nodes: Iterable[Node]) -> tuple[Problem, ...]:
    """The first problem in a body, or its first certain one, as one of the op that holds it."""
    found = ((node, problem) for node in nodes for problem in node.problems)
    for node, problem in sorted(found, key=lambda pair: not pair[1].is_certain):
        return (replace(problem, reason=f"In {node.name} ({node.op}): {problem.reason}"),)
    return ()


def body_of(inference: "GraphInference", node: Node, name: str) -> Body:
    body = attributes_of(node, inference.model.storage).bodies.get(name)
    if body is None:
        raise Malformed(f"It has no {name}.")
    return body


def _scalar(tensor: Tensor | None) -> int | None:
    value = small_value(tensor)
    return None if value is None or value.size != 1 or value.dtype.kind not in "biu" else int(value.item())


def either(a: Tensor, b: Tensor) -> Tensor:
    """What is sure of a value that may be one or the other."""
    if isinstance(a, Container) or isinstance(b, Container):
        return variable(a if isinstance(a, Container) else b, "")
    dtype = b.dtype if a.dtype is None else a.dtype
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Tensor("", dtype)
    return Tensor("", dtype, tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)))


def branches(inference: "GraphInference", node: Node, operands: Operands) -> list[Body]:
    """The branches that an If can take."""
    both = [body_of(inference, node, name) for name in ("then_branch", "else_branch")]
    if len(operands) != 1 or any(body.inputs or len(body.outputs) != len(node.outputs) for body in both):
        raise Malformed("It needs one condition, and branches with no inputs and as many outputs as it has.")
    condition = _scalar(operands[0])
    return both if condition is None else [both[not condition]]


def _if(
    inference: "GraphInference", node: Node, operands: Operands, around: Around
) -> tuple[list[Tensor], tuple[Problem, ...]]:
    results, problems = [], list[Problem]()
    for body in branches(inference, node, operands):
        nodes, tensors = inference.enter(body, (), around)
        results.append([tensors[name] for name in body.outputs])
        problems += problems_inside(nodes)
    if len(results) == 1:
        return results[0], tuple(problems)
    # A branch may be impossible at these shapes, and never taken.
    return list(map(either, *results)), tuple(
        replace(problem, blocks=False, is_certain=False) for problem in problems[:1]
    )


@dataclass(frozen=True)
class Repetition:
    """A Loop or a Scan: a body, the values that it carries from turn to turn, and those that it stacks."""

    body: Body
    start: list[Tensor]
    """The carried values before the first turn. A Loop's condition is the first."""
    items: list[Tensor]
    """What a Scan reads in each turn."""
    turns: Dim
    """For a Loop, the most that it may take."""
    stack_axes: list[int]
    is_loop: bool

    def inputs(self, carried: list[Tensor], turn: int | None) -> list[Tensor]:
        if not self.is_loop:
            return [*carried, *self.items]
        return [Tensor("", np.dtype(np.int64), ()) if turn is None else Tensor.of(turn, np.int64), *carried]

    def results(self, carried: list[Tensor], stacked: Sequence[Tensor], turns: Dim) -> list[Tensor]:
        results = carried[self.is_loop :]
        for tensor, axis in zip(stacked, self.stack_axes, strict=True):
            shape = None if tensor.shape is None else list(tensor.shape)
            if shape is not None:
                shape.insert(axis % (len(shape) + 1), turns)
                check_size("the result of a loop", tuple(shape))
            results.append(Tensor("", tensor.dtype, None if shape is None else tuple(shape)))
        return results


def repetition(inference: "GraphInference", node: Node, operands: Operands) -> Repetition:
    body = body_of(inference, node, "body")
    if node.op == "Scan":
        return _scan(node, operands, body)
    limit, condition, *rest = list[Tensor | None]((*operands, None, None))
    carried = [tensor for tensor in rest if tensor is not None]
    if len(body.inputs) != len(carried) + 2 or not len(carried) <= len(node.outputs) == len(body.outputs) - 1:
        raise Malformed("Its inputs and outputs do not fit those of its body.")
    stack_axes = [0] * (len(node.outputs) - len(carried))
    turns = 2**63 if limit is None else _scalar(limit)
    return Repetition(body, [condition or _TRUE, *carried], [], turns, stack_axes, is_loop=True)


def scan_setting(node: Node, name: str, length: int) -> list[int]:
    values = node.attrs.get(name, [0] * length)
    if not isinstance(values, list) or len(values) != length or not all(isinstance(value, int) for value in values):
        raise Malformed(f"Its {name} must list {length} numbers.")
    return values


def _scan(node: Node, operands: Operands, body: Body) -> Repetition:
    given, scanned = [tensor for tensor in operands if tensor is not None], node.attrs.get("num_scan_inputs")
    if not isinstance(scanned, int) or not 0 < scanned <= len(given) == len(operands) == len(body.inputs):
        raise Malformed("Its inputs do not fit those of its body.")
    start, items, turns = given[:-scanned], [], None
    if not len(start) <= len(node.outputs) == len(body.outputs):
        raise Malformed("Its outputs do not fit those of its body.")
    for tensor, axis in zip(given[-scanned:], scan_setting(node, "scan_input_axes", scanned), strict=True):
        shape = None if tensor.shape is None else list(tensor.shape)
        if shape is not None:
            if not -len(shape) <= axis < len(shape):
                raise Malformed(f"It scans axis {axis} of a tensor with {len(shape)} axes.")
            length = shape.pop(axis)
            turns = turns if isinstance(turns, int) else length
        items.append(Tensor("", tensor.dtype, None if shape is None else tuple(shape)))
    stack_axes = scan_setting(node, "scan_output_axes", len(node.outputs) - len(start))
    return Repetition(body, start, items, turns, stack_axes, is_loop=False)


def unrolled(inference: "GraphInference", loop: Repetition, around: Around) -> tuple[int, list[Tensor]] | None:
    """Go through the turns one by one. Returns their number and the results, if that number is fixed and small."""
    if not isinstance(loop.turns, int) or MAX_TURNS < loop.turns < 2**31 - 1:
        return None
    carried, stacked, turn = loop.start, None, 0
    while turn < loop.turns:
        goes_on = _scalar(carried[0]) if loop.is_loop else True
        if goes_on is None or inference.visits > _MAX_VISITS:
            return None
        if not goes_on:
            break
        if turn == MAX_TURNS:
            return None
        outputs = inference.outputs(loop.body, loop.inputs(carried, turn), around)
        carried, latest = outputs[: len(carried)], outputs[len(carried) :]
        stacked = latest if stacked is None else list(map(either, stacked, latest))
        turn += 1
    if stacked is None and loop.stack_axes:
        return None
    return turn, loop.results(carried, stacked or (), turn)


def any_turn(
    inference: "GraphInference", loop: Repetition, around: Around
) -> tuple[tuple[Node, ...], dict[str, Tensor]]:
    """The body's nodes and tensors, with the shapes that hold in every turn."""
    carried = [variable(tensor, "") for tensor in loop.start]
    inference.loop_depth += 1
    try:
        # Every further try multiplies the work of the loops inside, so deep ones start with no shapes.
        for _ in range(3 if inference.loop_depth <= 3 else 0):
            nodes, tensors = inference.enter(loop.body, loop.inputs(carried, None), around)
            widened = [either(tensor, tensors[name]) for tensor, name in zip(carried, loop.body.outputs, strict=False)]
            if all(a.shape == b.shape for a, b in zip(carried, widened, strict=True)):
                return nodes, tensors
            carried = widened
        carried = [either(tensor, Tensor("")) for tensor in carried]
        return inference.enter(loop.body, loop.inputs(carried, None), around)
    finally:
        inference.loop_depth -= 1


def _repeat(
    inference: "GraphInference", node: Node, operands: Operands, around: Around
) -> tuple[list[Tensor], tuple[Problem, ...]]:
    if node.op == "Scan" and inference.model.opsets[""] < 9:  # Its first form had a batch axis, and other operands.
        return [], ()
    loop = repetition(inference, node, operands)
    if exact := unrolled(inference, loop, around):
        return exact[1], ()
    nodes, tensors = any_turn(inference, loop, around)
    outputs = [tensors[name] for name in loop.body.outputs]
    carried = list(map(either, loop.start, outputs))
    turns = loop.turns if not loop.is_loop or _never_breaks(loop, nodes, outputs[0]) else None
    return loop.results(carried, outputs[len(carried) :], turns), problems_inside(nodes)


def _never_breaks(loop: Repetition, nodes: Iterable[Node], condition: Tensor) -> bool:
    """Whether a Loop takes all the turns that it may: its condition starts true, and is true or handed on."""
    copies = {loop.body.inputs[1].name}
    for node in nodes:
        if node.op == "Identity" and copies.intersection(node.inputs):
            copies.update(node.outputs)
    is_bounded = isinstance(loop.turns, int) and 0 <= loop.turns < 2**31 - 1
    return is_bounded and bool(_scalar(loop.start[0])) and (condition.name in copies or bool(_scalar(condition)))


RULES = {"If": _if, "Loop": _repeat, "Scan": _repeat}
