"""Setting attributes, weights and input shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from inspector import formats
from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.edits.checking import checked, finished, opened
from inspector.graph import FORMATS, Graph, Tensor


def set_attribute(graph: Graph, op: str, name: str, value: Any, *, check: bool = True) -> Graph:
    """Set an attribute, under the name that the side panel shows. None removes it, which leaves its default."""
    graph = opened(graph)
    node = graph.node(op)
    try:
        changed = FORMATS[graph.format].with_attribute(graph, node, name, value)
    except InputError as error:
        raise InputError(f"{graph.title}: the op {op!r}: {error}") from error
    what = f"removing {name}" if value is None else f"setting {name} to {value!r:.60}"
    return finished(graph, changed, what, check)


def set_weight(graph: Graph, tensor: str, values: ArrayLike, *, check: bool = True) -> Graph:
    """Replace the values of a weight or another constant, or supply those that the files lack.

    They are copied, and cast to its type. They may have another shape, if the ops that read them can take it.
    """
    graph = opened(graph)
    old = graph.tensor(tensor)
    if not old.is_constant:
        raise InputError(f"{graph.title}: {tensor!r} is not a weight: it depends on the model's inputs.")
    new = Tensor.of(_cast(values, old, graph.title), name=tensor)
    changed = replace(graph, tensors={**graph.tensors, tensor: new})
    if writer := graph.producers.get(tensor):
        if len(writer.writes) > 1:
            raise InputError(f"{graph.title}: {writer.name!r} writes {tensor!r} and others. Set what that op reads.")
        changed = replace(changed, nodes=tuple(node for node in graph.nodes if node is not writer))
    return finished(graph, changed, f"giving {tensor!r} values of shape {shape_text(new.shape)}", check)


def _cast(values: ArrayLike, old: Tensor, title: str) -> np.ndarray:
    """Floats may be rounded. Any other loss is refused."""
    try:
        given = np.asarray(values)
        if old.dtype is None or old.dtype.kind == "O":
            return np.array(given, old.dtype)
        if given.dtype.kind in "OSU" or (given.dtype.kind == "c" and old.dtype.kind != "c"):
            raise TypeError(f"they are of type {given.dtype}")
        with np.errstate(all="ignore"):
            cast = np.array(given, old.dtype, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{title}: {old.name!r} holds {old.dtype}, and cannot take these values: {error}.") from error
    if (lost := cast != given if old.dtype.kind in "biu" else np.isfinite(given) != np.isfinite(cast)).any():
        raise InputError(f"{title}: {old.name!r} holds {old.dtype}, which cannot hold {given[lost].flat[0]}.")
    return cast


def set_shape(graph: Graph, input: str, shape: Sequence[int | str] | str, *, check: bool = True) -> Graph:
    """Give an input another shape, in which a letter is a dynamic axis. Inputs that share an axis with it follow."""
    graph = opened(graph)
    after = formats.with_given_shapes(graph, {input: shape})
    what = f"the shape {shape_text(after.tensors[input].shape)} for {input!r}"
    return checked(graph, after, what) if check else after
