"""Giving every input a fixed shape, for a target that needs one."""

import shlex
from dataclasses import replace

from inspector import formats
from inspector.base.errors import InputError
from inspector.base.text import printable, shape_text
from inspector.graph import Dim, Graph, Tensor


def with_fixed_inputs(graph: Graph, target: str) -> Graph:
    """The graph with each dynamic batch axis set to 1, and a note that says so. Any other dynamic axis is an error."""
    inputs = [graph.tensors[name] for name in graph.inputs]
    free = [tensor for tensor in inputs if not tensor.is_fixed]
    if not free:
        return graph
    batch_names = {tensor.shape[0] for tensor in inputs if tensor.shape and isinstance(tensor.shape[0], str)}

    def fixed(axis: int, size: Dim) -> Dim:
        is_batch = axis == 0 or size in batch_names
        return 1 if is_batch and not isinstance(size, int) else size

    guesses = [replace(t, shape=t.shape and tuple(fixed(*axis) for axis in enumerate(t.shape))) for t in free]
    if unsettled := [guess for guess in guesses if not guess.is_fixed]:
        found = " and ".join(f"{t.name!r} is {shape_text(graph.tensors[t.name].shape)}" for t in unsettled)
        flags = " ".join(f"--shape {shlex.quote(_example(tensor))}" for tensor in unsettled)
        raise InputError(
            printable(
                f"{graph.title}: {target} needs a fixed size for every axis, and the input {found}. Give the sizes, "
                f"as in {flags}, or with shapes= in Python."
            )
        )
    shaped = formats.with_shapes(graph, {tensor.name: tensor.dims for tensor in guesses})
    notes = (
        f"The dynamic batch axis of {tensor.name!r} is set to 1, making it {shape_text(tensor.shape)}. "
        "For another size, give --shape (shapes= in Python)."
        for tensor in guesses
    )
    return replace(shaped, notes=(*shaped.notes, *notes))


def _example(tensor: Tensor) -> str:
    shape = (1, 3, None, None) if tensor.shape is None else tensor.shape
    is_image = len(shape) == 4
    sizes = (size if isinstance(size, int) else 3 if is_image and axis == 1 else 224 for axis, size in enumerate(shape))
    return f"{tensor.name}={','.join(map(str, sizes))}"
