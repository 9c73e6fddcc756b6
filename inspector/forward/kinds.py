"""What a tensor holds, told from its shape and from the ops that led to it."""

from collections.abc import Mapping
from enum import StrEnum

import numpy as np

from inspector.graph import Graph, Node


class TensorKind(StrEnum):
    MAPS = "feature maps"
    TOKENS = "tokens"
    ATTENTION = "attention"
    SCORES = "scores"
    DETECTIONS = "detections"
    VALUES = "values"


def lineage(graph: Graph) -> dict[str, TensorKind]:
    """For each tensor, what the last op that mixed its values gives: maps, tokens or attention."""
    kinds: dict[str, TensorKind] = {}
    for node in graph.nodes:
        computed = [name for name in node.inputs if name and not graph.tensors[name].is_constant]
        earlier = [kinds[name] for name in computed if name in kinds]
        if node.traits.family == "Gemm" or node.traits.category in ("matrix", "recurrent"):
            is_scoring = node.traits.family in ("Gemm", "Einsum") and len(computed) == 2
            kind = TensorKind.ATTENTION if is_scoring and TensorKind.ATTENTION not in earlier else TensorKind.TOKENS
        elif node.traits.heavy:
            kind = TensorKind.MAPS
        elif earlier:
            kind = earlier[0]
        else:
            continue
        kinds.update(dict.fromkeys(node.writes, kind))
    return kinds


def kind_of(graph: Graph, lineages: Mapping[str, TensorKind], name: str, values: np.ndarray, batch: int) -> TensorKind:
    shape, inherited = values.shape, lineages.get(name)
    if box_form(graph, name, values):
        return TensorKind.DETECTIONS
    long_axes = sum(size > 1 for size in (shape[1:] if len(shape) > 1 and shape[0] == batch else shape))
    if not (values.size and long_axes):
        return TensorKind.VALUES
    if long_axes == 1 or (len(shape) == 4 and shape[2:] == (1, 1)):
        return TensorKind.SCORES
    if inherited is TensorKind.ATTENTION:
        return TensorKind.ATTENTION
    if len(shape) <= 3:
        is_picture = name in graph.inputs and len(shape) == 3 and {shape[0], shape[2]} & {3, 4}
        return TensorKind.MAPS if is_picture else TensorKind.TOKENS
    return TensorKind.TOKENS if inherited is TensorKind.TOKENS and not is_channels_last(shape) else TensorKind.MAPS


def is_channels_last(shape: tuple[int, ...]) -> bool:
    """No format records it. A square of rows and columns, or three colours, before or after the rest tells it."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    return (first == middle != last and first > 1) or (last in (1, 3) and first > 4 and middle not in (1, last))


def channel_axis(producer: Node | None, kind: TensorKind, shape: tuple[int, ...], before: int | None) -> int | None:
    """None for a tensor that has no channels with several values each.

    `before` is the axis of the producer's first operand, if that has as many axes as this.
    """
    if kind not in (TensorKind.MAPS, TensorKind.TOKENS):
        return None
    if producer and producer.traits.family in ("Conv", "ConvTranspose"):
        return 1
    keeps_axes = producer and producer.traits.family not in ("Gemm", "Reshape", "Transpose", "Einsum")
    if keeps_axes and before is not None and (kind is TensorKind.MAPS or len(shape) == 3):
        return before
    if kind is TensorKind.TOKENS or (len(shape) <= 4 and is_channels_last(shape)):
        return len(shape) - 1
    return 1 if len(shape) > 3 else 0


def box_form(graph: Graph, name: str, values: np.ndarray) -> str:
    """How the rows give boxes, as in `Traits.boxes`; empty if they are none.

    A detector that was converted has no op of its own for them, and keeps the shape and the columns of SSD's rows.
    """
    producer = graph.producers.get(name)
    if producer and producer.traits.boxes and name == producer.writes[0]:
        form = producer.traits.boxes(producer)
        return form if values.shape[-1:] == (5 if form == "regions" else 7,) else ""
    if name in graph.outputs and values.ndim == 4 and (*values.shape[:2], values.shape[3]) == (1, 1, 7):
        return "corners" if (values[..., :2] == np.round(values[..., :2])).all() else ""
    return ""
