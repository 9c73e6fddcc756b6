"""Freeing the batch axis, wherever the net allows it.

A prototxt states one batch size, but Caffe runs most nets at any. Whether this one does is found by working out its
shapes for a batch of one more.
"""

from collections.abc import Mapping
from dataclasses import replace

from inspector.base.errors import InputError
from inspector.base.names import Names
from inspector.formats.caffe import with_shapes
from inspector.formats.caffe.layers.decoders import CTCGreedyDecoder
from inspector.formats.caffe.layers.pooling import Regional
from inspector.formats.caffe.layers.proposals import Anchored
from inspector.formats.caffe.layers.recurrent import Lstm, Recurrent
from inspector.graph import Dim, Graph, Node, Shape

Axes = Mapping[str, int]
"""For some of a model's inputs, one axis of each."""


def with_free_batch(graph: Graph) -> Graph:
    """The net with its batch axis named N, or else as it is. A note says which. Shapes that the user gave stay."""
    if any(tensor.shape is None for tensor in graph.tensors.values()):
        return graph
    axes = _batch_axes(graph)
    sizes = {name: _shape(graph, name)[axis] for name, axis in axes.items()}
    fixed = {name: axis for name, axis in axes.items() if name not in graph.given and isinstance(sizes[name], int)}
    regions = {name: fixed.pop(name) for name in _region_lists(graph) if name in fixed}
    if fixed:
        named = (size for size in sizes.values() if isinstance(size, str))
        graph = _with_batch_named(graph, fixed, next(named, None) or _unused(graph, "N"))
    if regions and not _obstacle(graph, regions):
        graph = _freed(graph, regions, _unused(graph, "R"), "number of regions")
    return graph


def _with_batch_named(graph: Graph, axes: Axes, symbol: str) -> Graph:
    """The input with the most axes sets the batch size. Others of that size share it, unless they turn out not to."""
    main = max(axes, key=lambda name: len(_shape(graph, name)))
    size = _shape(graph, main)[axes[main]]
    alike = {name: axis for name, axis in axes.items() if _shape(graph, name)[axis] == size}
    for group in [alike] if len(alike) == 1 else [alike, {main: axes[main]}]:
        if not (obstacle := _obstacle(graph, group)):
            return _freed(graph, group, symbol, "batch axis")
    return replace(graph, notes=(*graph.notes, f"The batch size stays {size}: {obstacle}"))


def _shape(graph: Graph, name: str) -> Shape:
    return graph.tensors[name].shape or ()


def _recurrent(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.native, Recurrent | Lstm | CTCGreedyDecoder)]


def _batch_axes(graph: Graph) -> dict[str, int]:
    """The batch axis of each input that has one. What feeds a recurrent layer has time first, then the batch.

    A Proposal's `im_info` describes one image.
    """
    sequences = {_shape(graph, name)[:2] for node in _recurrent(graph) for name in node.inputs[:2]}
    described = {node.inputs[2] for node in graph.nodes if isinstance(node.native, Anchored) and node.inputs[2:]}
    axes = {name: int(_is_time_major(graph, name, sequences)) for name in graph.inputs if name not in described}
    return {name: axis for name, axis in axes.items() if axis < len(_shape(graph, name))}


def _is_time_major(graph: Graph, name: str, sequences: set[Shape]) -> bool:
    """`sequences` holds the steps and batch of each recurrent layer."""
    for node in graph.readers[name]:
        if node.op == "Convolution":
            return False
        if isinstance(node.native, Recurrent):
            return not (node.native.has_static and node.inputs[2] == name)
    return _shape(graph, name)[:2] in sequences


def _region_lists(graph: Graph) -> list[str]:
    """The tensors that list regions of interest, whose number has nothing to do with the batch."""
    return list(
        dict.fromkeys(node.inputs[-1] for node in graph.nodes if isinstance(node.native, Regional) and node.inputs)
    )


def _resized(graph: Graph, axes: Axes, size: Dim) -> Graph:
    shapes = {
        name: (*_shape(graph, name)[:axis], size, *_shape(graph, name)[axis + 1 :]) for name, axis in axes.items()
    }
    return with_shapes(graph, shapes)


def _obstacle(graph: Graph, axes: Axes) -> str:
    """What keeps these axes at their size, or nothing."""
    size = max(size for name, axis in axes.items() if isinstance(size := _shape(graph, name)[axis], int))
    try:
        grown = _resized(graph, axes, size + 1)
    except InputError:
        return "the net's shapes do not fit together at another."
    is_recurrent = bool(_recurrent(graph))
    for node in graph.nodes:
        if _breaks(node, grown):
            return f"{node.name!r} ({node.op}) works at no other."
        if _pins_batch(node, graph, grown, is_recurrent):
            return f"{node.name!r} ({node.op}) has it written in, and would mix the items of a larger batch."
    return ""


def _breaks(node: Node, resized: Graph) -> bool:
    return len(resized.by_name[node.name].problems) > len(node.problems)


def _pins_batch(node: Node, graph: Graph, grown: Graph, is_recurrent: bool) -> bool:
    """Caffe would run these at another size, with a result that nobody means: a Reshape to (1, -1, 4), say."""

    def grew(name: str, axes: int | None = None) -> bool:
        return _shape(graph, name)[:axes] != _shape(grown, name)[:axes]

    if node.op == "Reshape":  # Before a recurrent layer, it moves the batch behind the time axis.
        return grew(node.inputs[0], 1) and not grew(node.outputs[0], 2 if is_recurrent else 1)
    return node.op == "Slice" and grew(node.inputs[0]) and not all(map(grew, node.outputs))


def _unused(graph: Graph, letter: str) -> str:
    taken = {size for name in graph.inputs for size in _shape(graph, name) if isinstance(size, str)}
    return Names(taken, separator="").fresh(letter)


def _freed(graph: Graph, axes: Axes, symbol: str, meaning: str) -> Graph:
    freed = _resized(graph, axes, symbol)
    if any(_breaks(node, freed) for node in graph.nodes):
        return graph
    note = f"The {meaning} of {', '.join(map(repr, axes))} is dynamic, as {symbol}. Give a shape to fix it."
    return replace(freed, notes=(*graph.notes, note))
