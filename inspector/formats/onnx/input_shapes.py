"""A graph's shapes for other input shapes, and which of those that its file declares still hold then."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from inspector.base.errors import InputError
from inspector.base.text import count, shape_text, suggestion
from inspector.formats.onnx.inference import Declared, GraphInference
from inspector.formats.onnx.values import Container, check_size
from inspector.graph import Dim, Graph, Shape, Tensor

Shapes = Mapping[str, Sequence[int | str]]


def inferred(graph: Graph, shapes: Shapes, declared: Declared) -> Graph:
    tensors = {name: tensor for name, tensor in graph.tensors.items() if name not in graph.producers}
    bound, sizes = _set_inputs(graph, shapes, tensors)
    is_changed = any(tensors[name].shape != graph.tensors[name].shape for name in graph.inputs)
    if is_changed:
        declared = _rebound(declared, bound)
    trusts_bodies = not is_changed and not graph.is_edited and graph.native.has_own_inputs(tensors)
    nodes = GraphInference(graph.native, trusts_bodies).run(graph.nodes, tensors, declared)
    return replace(graph, nodes=nodes, tensors=tensors, sizes={**graph.sizes, **sizes}, basis=None)


def _set_inputs(
    graph: Graph, shapes: Shapes, tensors: dict[str, Tensor]
) -> tuple[dict[str, Dim] | None, dict[str, int]]:
    """Put the shapes into `tensors`. Another input's axis of the same name follows.

    Returns each dynamic axis's new size (None if a fixed one changed too), and the old size of each made dynamic.
    """
    bound: dict[str, Dim] = {}
    sizes, only_binds = {}, True
    for name, shape in shapes.items():
        if name not in graph.inputs or isinstance(tensors[name], Container):
            inputs = ", ".join(map(repr, graph.inputs)) or "none"
            raise InputError(f"has no input tensor {name!r}.{suggestion(name, graph.inputs)} Its inputs: {inputs}.")
        check_size(f"the input {name!r}", tuple(shape))
        old = tensors[name].shape
        if old is not None and len(old) != len(shape):
            raise InputError(
                f"the input {name!r} has {count(len(old), 'axis', 'axes')} ({shape_text(old)}), and the shape "
                f"{shape_text(shape)} has {len(shape)}."
            )
        for was, size in zip(old or (), shape, strict=False):
            if isinstance(was, str):
                bound[was] = size if bound.get(was, size) == size else None
            elif was != size:
                only_binds = False
                if isinstance(was, int) and isinstance(size, str):
                    sizes[size] = was
        tensors[name] = Tensor(name, tensors[name].dtype, tuple(shape))
    for name in graph.inputs:
        if name not in shapes and (old := tensors[name].shape):
            followed = tuple(new or size for size, new in zip(old, _substituted(old, bound), strict=True))
            tensors[name] = replace(tensors[name], shape=followed)
    return bound if only_binds else None, sizes


def _rebound(declared: Declared, bound: Mapping[str, Dim] | None) -> Declared:
    """Declared shapes after the inputs changed. Only one that is written in terms of their dynamic axes still holds."""

    def lookup(name: str) -> Tensor | None:
        tensor = declared(name)
        if tensor is None:
            return None
        if bound is None or not any(size in bound for size in tensor.shape or ()):
            return Tensor(name, tensor.dtype)
        return Tensor(name, tensor.dtype, _substituted(tensor.shape or (), bound))

    return lookup


def _substituted(shape: Shape, bound: Mapping[str, Dim]) -> Shape:
    return tuple(bound.get(size, size) if isinstance(size, str) else size for size in shape)
