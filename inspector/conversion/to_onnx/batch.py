"""Freeing the batch axis, wherever the net allows it.

A prototxt states one batch size, but Caffe runs most nets at any. Whether this one does is found by working out its
shapes for a batch of one more.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from inspector.base.errors import InputError
from inspector.formats.caffe import with_shapes
from inspector.graph import Dim, Graph, Node, Shape

Axes = Mapping[str, int]
"""For some of a model's inputs, one axis of each."""

_RECURRENT = ("LSTM", "RNN")


def with_free_batch(graph: Graph) -> Graph:
    """The net with its batch axis named N, or else as it is. A note says which. Shapes that the user gave stay."""
    axes = _batch_axes(graph)
    regions = {name: axes.pop(name) for name in _region_lists(graph) if name in axes}
    if not axes or any(tensor.shape is None for tensor in graph.tensors.values()):
        return graph
    first, size = next((name, _shape(graph, name)[axis]) for name, axis in axes.items())
    batch = {name: axis for name, axis in axes.items() if _shape(graph, name)[axis] == size}
    # An input with the batch's size along its first axis may be something else, such as a factor for each channel.
    for group in [batch] if len(batch) == 1 else [batch, {first: batch[first]}]:
        if not (obstacle := _obstacle(graph, group)):
            graph = _freed(graph, group, "N", "batch axis")
            break
    else:
        graph = replace(graph, notes=(*graph.notes, f"The batch size stays {size}: {obstacle}"))
    if regions and not _obstacle(graph, regions):
        graph = _freed(graph, regions, "R", "number of regions")
    return graph


def _shape(graph: Graph, name: str) -> Shape:
    return graph.tensors[name].shape or ()


def _batch_axes(graph: Graph) -> dict[str, int]:
    """The batch axis of each input that the file fixes. What feeds a recurrent layer has time first, then the batch."""
    recurrent = [_shape(graph, name)[:2] for node in graph.nodes if node.op in _RECURRENT for name in node.inputs[:2]]
    sequences = {*recurrent}
    states = {(1, *leading[1:]) for leading in recurrent}
    axes = {}
    for name in graph.inputs:
        shape = _shape(graph, name)
        readers = {reader.op for reader in graph.readers[name]}
        is_state = len(shape) == 3 and shape[:2] in states and not readers.isdisjoint(_RECURRENT)
        axis = int(
            (shape[:2] in sequences or is_state) and "Convolution" not in readers and not _is_static(graph, name)
        )
        if name not in graph.given and len(shape) > axis and isinstance(shape[axis], int):
            axes[name] = axis
    return axes


def _is_static(graph: Graph, name: str) -> bool:
    """Whether this is a recurrent layer's static input, which has no time axis."""
    return any(
        node.op in _RECURRENT and node.inputs[2:3] == (name,) and len(_shape(graph, name)) == 2
        for node in graph.readers[name]
    )


def _region_lists(graph: Graph) -> list[str]:
    """The tensors that list regions of interest, whose number has nothing to do with the batch."""
    return list(dict.fromkeys(node.inputs[-1] for node in graph.nodes if node.op == "ROIPooling" and node.inputs))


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
    is_recurrent = any(node.op in _RECURRENT for node in graph.nodes)
    for node in graph.nodes:
        if len(grown.by_name[node.name].problems) > len(node.problems):
            return f"{node.name!r} ({node.op}) works at no other."
        if _pins_batch(node, graph, grown, is_recurrent):
            return f"{node.name!r} ({node.op}) has it written in, and would mix the items of a larger batch."
    return ""


def _pins_batch(node: Node, graph: Graph, grown: Graph, is_recurrent: bool) -> bool:
    """Caffe would run these at another size, with a result that nobody means: a Reshape to (1, -1, 4), say."""

    def grew(name: str, axes: int | None = None) -> bool:
        return _shape(graph, name)[:axes] != _shape(grown, name)[:axes]

    if node.op == "Reshape":  # Before a recurrent layer, it moves the batch behind the time axis.
        return grew(node.inputs[0], 1) and not grew(node.outputs[0], 2 if is_recurrent else 1)
    return node.op == "Slice" and grew(node.inputs[0]) and not all(map(grew, node.outputs))


def _freed(graph: Graph, axes: Axes, letter: str, meaning: str) -> Graph:
    shapes = [_shape(graph, name) for name in graph.inputs]
    taken = {size for shape in shapes for size in shape[1:]}
    symbol = next(name for number in count(1) if (name := f"{letter}{number if number > 1 else ''}") not in taken)
    freed = _resized(graph, axes, symbol)
    if any(len(freed.by_name[node.name].problems) > len(node.problems) for node in graph.nodes):
        return graph
    note = f"The {meaning} of {', '.join(map(repr, axes))} is left free, as {symbol}. Give a shape to fix it."
    return replace(freed, notes=(*graph.notes, note))
