"""Which bodies of an If, a Loop or a Scan run on given inputs, those nested in other bodies and in functions too."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from inspector import formats
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Runner, Value
from inspector.graph import FORMATS, Graph, Node

BodyPath = tuple[tuple[str, str], ...]
"""The way to a body, from the outermost op inwards: each op's name, and the name of its body."""

_FOLLOWED_ITERATIONS = 64


def all_bodies(graph: Graph, node: Node) -> list[BodyPath]:
    """Every body in the op, at any depth, apart from the branches that a constant condition rules out."""
    return [path for name, body in _bodies(graph, node).items() for path in _under(node, name, _nested(body))]


def bodies_run(runner: Runner, node: Node, feeds: Mapping[str, Value]) -> set[BodyPath]:
    """Those of `all_bodies` that run when the op gets these feeds."""
    values, bodies = _operands(runner.graph, node, feeds), _bodies(runner.graph, node)
    if node.op == "If":
        bodies = {name: body for name, body in bodies.items() if name == _branch(values[node.inputs[0]])}
    found: set[BodyPath] = set()
    for name, body in bodies.items():
        inner = Runner(body, runner.runtime)
        holders = {holder: paths for holder in body.nodes if (paths := all_bodies(body, holder))}
        for cache in islice(_iterations(runner.graph, node, inner, values), _FOLLOWED_ITERATIONS):
            paths = [path for holder in holders for path in bodies_run(inner, holder, cache.feeds((holder,)))]
            found.update(_under(node, name, paths))
            if len(found) > sum(map(len, holders.values())):
                break
        inner.release()
    return found


def forced_into(runner: Runner, node: Node, name: str, feeds: Mapping[str, Value]) -> ActivationCache | None:
    """The tensors of one of the op's bodies on its first run, whatever the condition or the trip count says."""
    values, bodies = _operands(runner.graph, node, feeds), formats.bodies(runner.graph, node)
    if node.op == "Loop":
        values.update(zip(node.inputs[:2], (np.array(1), np.array(True)), strict=False))
        values.pop("", None)
    body = bodies.get(name) or next(iter(bodies.values()), None)  # A converted function may have another name.
    return next(_iterations(runner.graph, node, Runner(body, runner.runtime), values), None) if body else None


def _operands(graph: Graph, node: Node, feeds: Mapping[str, Value]) -> dict[str, Value]:
    tensors = graph.tensors
    return {name: tensors[name].read() if tensors[name].is_constant else feeds[name] for name in node.reads}


def _bodies(graph: Graph, node: Node) -> Mapping[str, Graph]:
    bodies = formats.bodies(graph, node)
    if node.op == "If" and (condition := graph.tensors[node.inputs[0]]).is_constant:
        return {name: body for name, body in bodies.items() if name == _branch(condition.read())}
    return bodies


def _nested(body: Graph) -> list[BodyPath]:
    return [path for node in body.nodes for path in all_bodies(body, node)]


def _under(node: Node, name: str, paths: list[BodyPath]) -> list[BodyPath]:
    return [((node.name, name), *path) for path in ((), *paths)]


def _branch(condition: Value) -> str | None:
    if not isinstance(condition, np.ndarray):
        return None
    return "then_branch" if condition.all() else "else_branch"


def _iterations(graph: Graph, node: Node, body: Runner, values: Mapping[str, Value]) -> Iterator[ActivationCache]:
    """The body's tensors, each time that it runs."""
    inner = zip(FORMATS[graph.format].captures(node), node.captures, strict=True)
    values = {**values, **{name: values[outer] for name, outer in inner}}
    if node.op == "If":
        yield ActivationCache(body, values)
    elif "body" not in node.attrs:  # A function. It has an input for each operand that is not constant.
        operands = (values[name] for name in node.inputs if name and not graph.tensors[name].is_constant)
        yield ActivationCache(body, {**values, **dict(zip(body.graph.inputs, operands, strict=False))})
    elif node.op == "Loop":
        yield from _loop(node, body, values)
    else:
        yield from _scan(node, body, values)


def _entered(node: Node, body: Runner, around: Mapping[str, Value], operands: list[Value]) -> ActivationCache:
    names = (port.name for port in node.attrs["body"].input)
    return ActivationCache(body, {**around, **dict(zip(names, operands, strict=False))})


def _loop(node: Node, body: Runner, values: Mapping[str, Value]) -> Iterator[ActivationCache]:
    limit_name, condition_name = (*node.inputs, "", "")[:2]
    limit = values.get(limit_name, np.array(_FOLLOWED_ITERATIONS))
    carried = [values.get(condition_name, np.array(True)), *(values[name] for name in node.inputs[2:])]
    for iteration in range(limit.item() if isinstance(limit, np.ndarray) else 0):
        if _branch(carried[0]) != "then_branch":
            return
        yield (cache := _entered(node, body, values, [np.array(iteration, np.int64), *carried]))
        carried = [cache[name] for name in body.graph.outputs[: len(carried)]]


def _scan(node: Node, body: Runner, values: Mapping[str, Value]) -> Iterator[ActivationCache]:
    operands = [values[name] for name in node.inputs if name]
    number = node.attrs.get("num_scan_inputs", 1)
    carried, scanned = operands[:-number], operands[-number:]
    axes, directions = (node.attrs.get(key, [0] * number) for key in ("scan_input_axes", "scan_input_directions"))
    sequences = [
        np.moveaxis(items, axis, 0)[:: -1 if is_reversed else 1] if isinstance(items, np.ndarray) else items
        for items, axis, is_reversed in zip(scanned, axes, directions, strict=True)
    ]
    for items in zip(*(each if isinstance(each, Iterable) else () for each in sequences), strict=False):
        yield (cache := _entered(node, body, values, [*carried, *map(np.asarray, items)]))
        carried = [cache[name] for name in body.graph.outputs[: len(carried)]]
