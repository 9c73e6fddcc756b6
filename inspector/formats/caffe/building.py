"""Making layers and nets from Python."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from inspector.formats.caffe.blobs import FLOAT
from inspector.formats.caffe.decoding import Counts, Decoded, Evidence, check, decode, nested
from inspector.formats.caffe.editing import synced
from inspector.formats.caffe.layers import Layer, LayerError
from inspector.formats.caffe.net import Net
from inspector.formats.caffe.schema import from_plain, schema_of
from inspector.formats.caffe.shapes import fit
from inspector.graph import Graph, Node, Tensor


def make_node(
    name: str,
    type: str,
    bottoms: Sequence[Tensor],
    tops: Sequence[str],
    blobs: Sequence[Tensor] = (),
    fields: Mapping[str, Any] | None = None,
    dialect: str = "bvlc",
) -> tuple[Node, list[Tensor]]:
    """A layer, and its tops with their shapes. Raises LayerError, an InputError, where Caffe would reject it.

    `fields` are as in `node.attrs`; a shape may be a plain list of sizes. The dialect chooses among a type's meanings.
    Whether it has the layer at all is for `Dialect.lacks` to say.
    """
    layer, attrs, problems = _decode(type, fields or {}, Counts(len(bottoms), len(tops), len(blobs) or None), dialect)
    shapes, _ = fit(layer, [bottom.shape for bottom in bottoms], blobs)
    inputs, weights = tuple(bottom.name for bottom in bottoms), tuple(blob.name for blob in blobs)
    node = Node(
        name,
        type,
        inputs,
        tuple(tops),
        attrs,
        weights=weights,
        problems=problems,
        native=layer,
        format="caffe",
        acts_as=layer.acts_as,
    )
    return node, [Tensor(top, FLOAT, shape) for top, shape in zip(tops, shapes, strict=True)]


def make_layer(type: str, fields: Mapping[str, Any], bottoms: int = 1, tops: int = 1, dialect: str = "bvlc") -> Layer:
    """A layer with no shapes or blobs yet, to ask it which blobs it needs. Raises LayerError as `make_node` does."""
    layer = _decode(type, fields, Counts(bottoms, tops), dialect).layer
    check(layer)
    return layer


def _decode(layer_type: str, fields: Mapping[str, Any], counts: Counts, dialect: str) -> Decoded:
    written = from_plain(nested(layer_type, fields, dialect), "LayerParameter")
    decoded = decode(layer_type, written, counts, Evidence(dialect, True, (dialect,)))
    if blocking := [problem for problem in decoded.problems if problem.blocks]:
        raise LayerError(blocking[0].reason)
    return decoded


def make_graph(
    name: str,
    nodes: Iterable[Node],
    tensors: Mapping[str, Tensor] | Iterable[Tensor],
    inputs: Iterable[str],
    outputs: Iterable[str],
    dialect: str = "bvlc",
) -> Graph:
    """A net of layers from `make_node`, or from other Caffe graphs, in topological order."""
    schema_of(dialect)
    by_name = dict(tensors) if isinstance(tensors, Mapping) else {tensor.name: tensor for tensor in tensors}
    net = Net(dialect, is_settled=True)
    return Graph(
        "caffe",
        name,
        synced(tuple(nodes), net),
        by_name,
        tuple(inputs),
        tuple(outputs),
        metadata={"dialect": dialect},
        native=net,
    )
