"""How the inputs and outputs of two models differ, to a program that calls one in place of the other."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from inspector.base.text import shape_text
from inspector.comparison.align.layouts import SAME
from inspector.comparison.segments import Link, Segment
from inspector.graph import FORMATS, Graph
from inspector.graph.quantization import is_half

OTHER_INTERFACE = "B's inputs or outputs differ in form"


def output_links(a: Graph, b: Graph, segments: Sequence[Segment]) -> list[Link]:
    """In the order of side a's outputs."""
    links = {k.a: k for segment in segments for k in segment.results if k.a in a.outputs and k.b in b.outputs}
    return [links[name] for name in a.outputs if name in links]


def type_problems(a: Graph, b: Graph, outputs: Sequence[Link]) -> Iterator[str]:
    """An output must keep its element type, unless that is a float of another precision."""
    for link in outputs:
        if (types := _other_types(a, b, link)) and not _is_other_precision(*types):
            yield f"B gives the output {link.b!r} as {types[1]}, not {types[0]}."


def lost_inputs(a: Graph, b: Graph, names: Mapping[str, str]) -> list[str]:
    """The inputs that only side a gives back as outputs. `names` maps side b's inputs to side a's."""
    if any(FORMATS[graph.format].only_float32 for graph in (a, b)):  # In Caffe, an input that is read is no output.
        return []
    origins = dict(names)
    for node in (node for node in b.nodes if node.traits.identity and node.inputs[0] in origins):
        origins[node.writes[0]] = origins[node.inputs[0]]
    kept = {origins.get(name) for name in b.outputs}
    return [name for name in a.outputs if name in a.inputs and name not in kept]


def interface_notes(a: Graph, b: Graph, inputs: Sequence[Link], outputs: Sequence[Link]) -> Iterator[str]:
    """The differences that a caller can make up for."""
    for link in (*inputs, *outputs):
        if link.layout != SAME:
            yield f"B holds {link.a!r} in another layout, as {link.b!r}."
        if (types := _other_types(a, b, link)) and (link in inputs or _is_other_precision(*types)):
            yield f"B holds {link.b!r} as {types[1]}, not {types[0]}."
    for link in inputs if not FORMATS[b.format].reshapes_to_inputs else ():
        ours, theirs = a.tensors[link.a], b.tensors[link.b]
        if ours.shape is not None and theirs.shape is not None and _dynamic(theirs.shape) < _dynamic(ours.shape):
            yield f"B takes {link.b!r} only as {shape_text(theirs.shape)}, and A takes {shape_text(ours.shape)}."
    fed = sorted(inputs, key=lambda link: a.inputs.index(link.a))
    for links, order, what, use in (
        (fed, b.inputs, "takes its inputs", "feeds"),
        (outputs, b.outputs, "gives its outputs", "reads"),
    ):
        if a.format == b.format and (names := [link.b for link in links]) != sorted(names, key=order.index):
            yield f"B {what} in another order, which breaks a program that {use} them by position."


def _other_types(a: Graph, b: Graph, link: Link) -> tuple[np.dtype, np.dtype] | None:
    """Both types, if they differ. A format that has only float32 holds anything in that."""
    ours, theirs = a.tensors[link.a].dtype, b.tensors[link.b].dtype
    if ours is None or theirs is None or ours == theirs or any(FORMATS[g.format].only_float32 for g in (a, b)):
        return None
    return ours, theirs


def _is_other_precision(ours: np.dtype, theirs: np.dtype) -> bool:
    return any(map(is_half, (ours, theirs))) and all(is_half(dtype) or dtype.kind == "f" for dtype in (ours, theirs))


def _dynamic(shape: Sequence[object]) -> int:
    return sum(not isinstance(size, int) for size in shape)
