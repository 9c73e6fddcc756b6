"""Working out every tensor's shape, and fitting the blobs to the shapes that their layers need."""

import math
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inspector.base.collector import collector_paused
from inspector.base.errors import InputError
from inspector.base.limits import MAX_ELEMENTS, MAX_RANK
from inspector.base.text import count, shape_text, suggestion
from inspector.formats.caffe.blobs import FLOAT, Legacy, Permissive, in_shape
from inspector.formats.caffe.decoding import check
from inspector.formats.caffe.fillers import Pending
from inspector.formats.caffe.layers import Layer, LayerError
from inspector.formats.caffe.layers.sizes import fixed, product
from inspector.formats.caffe.problems import UNSHAPED_WEIGHTS, ShapeProblem
from inspector.graph import Dim, Graph, Missing, Node, Shape, Tensor
from inspector.graph.sizes import shapes_differ


def check_size(shape: Sequence[Dim]) -> None:
    if len(shape) > MAX_RANK:
        raise LayerError(f"It has a blob with more than {MAX_RANK} axes.")
    sizes = [size for size in shape if isinstance(size, int)]
    if min(sizes, default=0) < 0:
        raise LayerError(f"A size in the shape {shape_text(shape)} is negative.")
    if math.prod(size or 1 for size in sizes) > MAX_ELEMENTS:
        raise LayerError(f"The shape {shape_text(shape)} is past the limit of {MAX_ELEMENTS:,} elements.")


def fit(
    layer: Layer, bottoms: Sequence[Shape | None], blobs: Sequence[Tensor], *, loose: bool = False
) -> tuple[Sequence[Shape | None], list[Tensor]]:
    """The shapes of a layer's tops, and its blobs in the shapes that it needs. Raises LayerError if Caffe would.

    With `loose`, a blob may have more or fewer axes of size 1, as it may in the forks' own layers.
    """
    check(layer)
    if None not in bottoms:
        return _fit(layer, [shape for shape in bottoms if shape is not None], blobs, loose)
    rank = layer.assumed_rank(bottoms, [blob.shape for blob in blobs])
    if rank is not None and rank <= MAX_RANK:
        try:
            return _fit(layer, [(None,) * rank if shape is None else shape for shape in bottoms], blobs, loose)
        except LayerError:
            pass  # The assumption may be what is wrong.
    return [None] * layer.top_count, list(blobs)


def _fit(
    layer: Layer, bottoms: list[Shape], blobs: Sequence[Tensor], loose: bool
) -> tuple[Sequence[Shape | None], list[Tensor]]:
    fitted = list(blobs)
    if (roles := layer.fillers()) is not None:
        if len(blobs) != len(roles):
            raise LayerError(f"It has {count(len(blobs), 'blob')}, and takes {', '.join(roles) or 'none'}.")
        wanted = zip(roles, blobs, layer.blob_shapes(bottoms), strict=True)
        fitted = [_fit_blob(role, blob, shape, loose or bool(layer.dialects)) for role, blob, shape in wanted]
    tops = layer.shapes(bottoms, [blob.shape or () for blob in fitted])
    for top in tops:
        check_size(top or ())
    return tops, fitted


def _fit_absent(blob: Tensor, wanted: Shape) -> Tensor:
    """A blob that no file holds takes the shape that is wanted, and then the values of its filler if it has one."""
    if blob.shape == wanted and blob.is_fixed and isinstance(blob.data, Missing):
        return blob
    check_size(wanted)
    shaped = replace(blob, shape=tuple(size if isinstance(size, int) else None for size in wanted))
    if not shaped.is_fixed:
        return blob if blob.is_fixed else shaped
    return replace(shaped, data=blob.data.make(shaped.dims)) if isinstance(blob.data, Pending) else shaped


def _fit_blob(role: str, blob: Tensor, wanted: Shape, loose: bool) -> Tensor:
    data = blob.data
    if isinstance(data, Missing | Pending):
        return _fit_absent(blob, wanted)
    if isinstance(data, Permissive):
        size = product(wanted)
        if size == blob.size:
            return in_shape(blob, fixed(wanted))
        if not isinstance(size, int):
            return blob
    if blob.shape == wanted and not isinstance(data, Legacy):
        return blob
    stored = blob.dims
    if isinstance(data, Legacy):
        # Caffe compares a legacy shape after padding the wanted one with ones on the left.
        extra = max(len(stored) - len(wanted), 0)
        if set(stored[:extra]) <= {1} and not shapes_differ(stored[extra:], wanted):
            return in_shape(blob, stored[extra:])
    elif not shapes_differ(stored, wanted):
        return blob
    sizes, needed = [size for size in stored if size != 1], [size for size in wanted if size != 1]
    if loose and not all(isinstance(size, int) for size in wanted):
        return blob
    if loose and sizes == needed:
        return in_shape(blob, fixed(wanted))
    raise LayerError(
        f"It needs its {role} to be {shape_text(wanted)}, and the stored one is {shape_text(stored)}.",
        "Check the shapes of the inputs, and that the weights belong to this prototxt.",
    )


def settle(nodes: Iterable[Node], tensors: MutableMapping[str, Tensor], dialect: str) -> tuple[Node, ...]:
    """Put the shapes of the nodes' tops and blobs into `tensors`. Returns the nodes with their problems renewed."""
    settled, is_sound = [], True
    for node in nodes:
        problems = tuple(problem for problem in node.problems if not isinstance(problem, ShapeProblem))
        bottoms, blobs = [tensors[name].shape for name in node.inputs], [tensors[name] for name in node.weights]
        try:
            tops, blobs = fit(node.native, bottoms, blobs, loose=dialect == "ppl")
        except LayerError as error:
            tops = _despite_blobs(node, bottoms)
            problems += (ShapeProblem(error.reason, error.way_out),)
        # After a layer with a problem, that is the cause of unknown sizes.
        if is_sound and not problems and any(isinstance(b.data, Pending) and b.data.is_seeded for b in blobs):
            problems = (UNSHAPED_WEIGHTS,)
        is_sound = is_sound and not problems
        tensors.update(zip(node.weights, blobs, strict=True))
        for name, shape in zip(node.outputs, tops, strict=True):
            if (old := tensors[name]).shape != shape:
                tensors[name] = Tensor(name, FLOAT, shape, old.data, old.label)
        settled.append(node if problems == node.problems else replace(node, problems=problems))
    return tuple(settled)


def _despite_blobs(node: Node, bottoms: Sequence[Shape | None]) -> Sequence[Shape | None]:
    """The tops of a layer that has a problem, if that is only with its stored weights."""
    try:
        return fit(node.native, bottoms, [Tensor("", data=Missing("")) for _ in node.weights])[0]
    except LayerError:
        return [None] * len(node.outputs)


@collector_paused()
def with_shapes(graph: Graph, shapes: Mapping[str, Sequence[Dim]]) -> Graph:
    """The same model, with every shape inferred again. A layer that these shapes do not suit gets a problem."""
    tensors, sizes = dict(graph.tensors), dict(graph.sizes)
    if unknown := shapes.keys() - graph.inputs:
        name, inputs = min(unknown), ", ".join(map(repr, graph.inputs)) or "none"
        near = suggestion(name, graph.inputs)
        raise InputError(f"{graph.title} has no input named {name!r}.{near} Its inputs: {inputs}.")
    for name, given in shapes.items():
        shape, old = _input_shape(graph, name, given), tensors[name].shape or ()
        if len(shape) == len(old):
            for size, before in zip(shape, old, strict=True):
                known = graph.sizes.get(before) if isinstance(before, str) else before
                if isinstance(size, str) and known is not None:
                    sizes.setdefault(size, known)
        tensors[name] = replace(tensors[name], shape=shape)
    free = {size for name in graph.inputs for size in tensors[name].shape or ()}
    nodes = settle(graph.nodes, tensors, graph.native.dialect)
    sizes = {name: sizes[name] for name in sizes if name in free}
    return replace(graph, nodes=nodes, tensors=tensors, sizes=sizes, basis=None)


def with_given_shapes(graph: Graph, shapes: Mapping[str, Sequence[Dim]] | None) -> Graph:
    """The model at the shapes that a user gives. A data layer's label follows the batch of its items."""
    if not shapes:
        return graph
    labels = graph.native.labels.items()
    following = {label: shapes[items][:1] for label, items in labels if label in graph.inputs and shapes.get(items)}
    return replace(with_shapes(graph, {**following, **shapes}), given=graph.given.union(shapes))


def _input_shape(graph: Graph, name: str, given: Any) -> Shape:
    try:
        shape = tuple(int(size) if isinstance(size, np.integer) else size for size in given)
        if not all(isinstance(size, int | str | None) for size in shape):
            raise LayerError("A shape holds whole numbers, and names for dynamic axes.")
        check_size(shape)
    except (LayerError, TypeError) as error:
        raise InputError(f"{graph.title}: the input {name!r} cannot have that shape. {error}") from error
    return shape
