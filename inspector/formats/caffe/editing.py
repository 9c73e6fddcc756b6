"""Keeping a net's decoded layers and its problems true to its nodes and tensors, once those have been changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from inspector.base.errors import InputError
from inspector.base.names import Names
from inspector.formats.caffe.blobs import FLOAT, Permissive
from inspector.formats.caffe.decoding import SOURCES, Counts, Evidence, decode, nested
from inspector.formats.caffe.fillers import filled
from inspector.formats.caffe.net import Net
from inspector.formats.caffe.problems import NO_WEIGHTS, SourceProblem
from inspector.formats.caffe.schema import from_plain
from inspector.formats.caffe.text import Message
from inspector.graph import Graph, Missing, Node, Problem, Tensor

_WINDOW_FIELDS = (("kernel", "kernel_size", None), ("stride", "stride", 1), ("pad", "pad", 0))


class LacksBlobs(SourceProblem):
    """A layer has values for only some of its blobs, which a caffemodel cannot hold."""

    __slots__ = ()


class Unweighted(Problem):
    """A layer has no weights, in a net that was opened with none and has been given some."""

    __slots__ = ()


def synced(nodes: tuple[Node, ...], net: Net) -> tuple[Node, ...]:
    """The nodes, each with the layer that its type and attributes now describe."""
    stale = {node for node in nodes if _is_stale(node)}
    return tuple(_decoded_again(node, net) if node in stale else node for node in nodes) if stale else nodes


def _is_stale(node: Node) -> bool:
    source = None if node.native is None else SOURCES.get(node.native)
    return source is not None and (source[0] != node.op or source[1] is not node.attrs)


def _decoded_again(node: Node, net: Net) -> Node:
    old = node.native
    op, attrs = SOURCES[old]
    changes = {name: None for name in attrs if name not in node.attrs}
    changes |= {name: value for name, value in node.attrs.items() if attrs.get(name) is not value}
    if op == node.op:
        written = _merged(old.written, op, changes, net.dialect)
    else:
        written = from_plain(nested(node.op, node.attrs, net.dialect), "LayerParameter")
    counts = Counts(len(node.inputs), len(node.outputs), old.stored_count)
    evidence = Evidence(net.dialect if net.is_settled else None, net.is_settled, (net.dialect,))
    mended = decode(op, old.written, counts, evidence).problems
    layer, attrs, problems = decode(node.op, written, counts, evidence)
    problems = tuple(dict.fromkeys((*(problem for problem in node.problems if problem not in mended), *problems)))
    return replace(node, attrs=attrs, native=layer, problems=problems, acts_as=layer.acts_as)


def _merged(written: Message, op: str, changes: Mapping[str, Any], dialect: str) -> Message:
    """The layer as it was written, with these fields set, or left out where their value is None."""
    result = dict(written)
    for name, value in changes.items():
        (place,) = nested(op, {name: 0}, dialect)
        new = from_plain(nested(op, {name: value}, dialect), "LayerParameter")
        if place == name or name in result:
            result = {key: values for key, values in result.items() if key != name or key in new} | new
        else:
            block: Message = next(iter(result.get(place, ())), {})
            given: Message = next(iter(new.get(place, ())), {})
            result[place] = [{key: values for key, values in block.items() if key != name or key in given} | given]
    return result


def with_attribute(graph: Graph, node: Node, name: str, value: Any) -> Graph:
    """A field such as `bias_term` also takes a blob away, or adds one with its filler's values."""
    attrs = {key: item for key, item in {**node.attrs, **_respelled(node, name, value)}.items() if item is not None}
    new = _decoded_again(replace(node, attrs=attrs), graph.native)
    before, after = node.native.fillers(), new.native.fillers()
    if before is None or after is None or list(before) == list(after):
        return graph.with_node(node, new)
    blobs, tensors, names = dict(zip(before, node.weights, strict=False)), dict(graph.tensors), Names(graph.tensors)
    for role, filler in after.items():
        if role not in blobs:
            blob = blobs[role] = names.fresh(f"{node.name}.{role}")
            data = filled(filler) if filler.type == "constant" else Missing(f"{blob!r} has not been given values.")
            tensors[blob] = Tensor(blob, FLOAT, None, data)
    return replace(graph, tensors=tensors).with_node(node, replace(new, weights=tuple(blobs[role] for role in after)))


def _respelled(node: Node, name: str, value: Any) -> dict[str, Any]:
    """The fields to set. Caffe takes a window's `stride`, or else both `stride_h` and `stride_w`, and no mixture."""
    for stem, both, default in _WINDOW_FIELDS if hasattr(node.native, "windows") else ():
        sides = (f"{stem}_h", f"{stem}_w")
        if name == both and value is not None:
            return dict.fromkeys(sides) | {name: value}
        if name in sides and value is not None:
            old = node.attrs.get(both, default)
            sizes = list(old or [default]) if isinstance(old, list | tuple) else [old]
            kept = {side: node.attrs.get(side, size) for side, size in zip(sides, (sizes[0], sizes[-1]), strict=True)}
            return {both: None, **kept, name: value}
    return {name: value}


def with_weights(graph: Graph) -> Graph:
    """A layer that has been given the weights that it lacked no longer has that problem."""
    assert graph.basis is not None
    old, tensors, notes = graph.basis.tensors, dict(graph.tensors), list(graph.notes)
    given = {t.name for t in graph.weights if t.name in old and t.data is not old[t.name].data}
    for name in given:
        if isinstance(old[name].data, Permissive):
            raise InputError(f"{graph.title}: {name!r} is shared by layers that see it in different shapes.")
        if tensors[name].dtype != FLOAT:
            tensors[name] = replace(tensors[name].derive(lambda values: values, dtype=FLOAT), name=name)
    if not given:
        return graph
    nodes = []
    for node in graph.nodes:
        if not given.isdisjoint(node.weights):
            notes += _fill_bias(node, tensors)
            reasons = {data.reason for name in given if isinstance(data := old[name].data, Missing)}
            problems = [
                problem
                for problem in node.problems
                if not (isinstance(problem, LacksBlobs | Unweighted) or any(problem.reason in r for r in reasons))
            ]
            if lacking := _lacking(node, tensors):
                problems.append(LacksBlobs(f"The layer {node.name!r} still lacks {lacking}.", "Give it values too."))
            node = replace(node, problems=tuple(problems))
        elif NO_WEIGHTS in graph.problems and _lacking(node, tensors):
            node = replace(node, problems=(*node.problems, Unweighted(NO_WEIGHTS.reason, NO_WEIGHTS.way_out)))
        nodes.append(node)
    left = tuple(problem for problem in graph.problems if problem != NO_WEIGHTS)
    return replace(graph, nodes=tuple(nodes), tensors=tensors, problems=left, notes=tuple(notes))


def _lacking(node: Node, tensors: Mapping[str, Tensor]) -> str:
    return ", ".join(repr(name) for name in node.weights if isinstance(tensors[name].data, Missing))


def _fill_bias(node: Node, tensors: dict[str, Tensor]) -> list[str]:
    """A bias that no file holds keeps its filler's value, as it does when pycaffe sets only a layer's first blob."""
    fillers = node.native.fillers() or {}
    bias = dict(zip(fillers, node.weights, strict=False)).get("bias")
    if bias is None or _lacking(node, tensors) != repr(bias) or fillers["bias"].type != "constant":
        return []
    tensors[bias] = Tensor(bias, FLOAT, None, filled(fillers["bias"]))
    return [f"{bias!r} had no values, and has its filler's: all {fillers['bias'].value:g}."]


def with_input_renamed(graph: Graph, old: str, new: str) -> Graph:
    names = {old: new}
    labels = {names.get(label, label): names.get(items, items) for label, items in graph.native.labels.items()}
    return replace(graph, native=replace(graph.native, labels=labels))
