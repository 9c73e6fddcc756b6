"""Making layers and nets from Python."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from inspector.formats.caffe.blobs import FLOAT
from inspector.formats.caffe.decoding import HARMLESS, Counts, Decoded, Evidence, check, decode
from inspector.formats.caffe.dialects import dialect_named
from inspector.formats.caffe.layers import BUILTIN, Layer, LayerError
from inspector.formats.caffe.layers.custom import DECLARED
from inspector.formats.caffe.net import Net
from inspector.formats.caffe.schema import any_schema, from_plain, schema_of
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
    written = from_plain(_nested(layer_type, fields, dialect), "LayerParameter")
    decoded = decode(layer_type, written, counts, Evidence(dialect, True, (dialect,)))
    if blocking := [problem for problem in decoded.problems if problem.blocks]:
        raise LayerError(blocking[0].reason)
    return decoded


def _nested(layer_type: str, fields: Mapping[str, Any], dialect: str) -> dict[str, Any]:
    """The fields with the layer's own settings back in their `*_param` blocks."""
    schema = any_schema()
    outer = schema.fields("LayerParameter")
    if layer_type in BUILTIN and layer_type not in DECLARED:
        blocks = dialect_named(dialect).layers.get(layer_type, BUILTIN[layer_type][0]).blocks
    else:
        blocks = (_block_name(layer_type),)
    nested: dict[str, Any] = {}
    for name, value in fields.items():
        block = next((b for b in blocks if b in outer and name in schema.fields(outer[b].type)), None)
        if block is None and blocks and not (name in outer or name in HARMLESS or name.endswith("_param")):
            block = blocks[0]
        if block is None:
            nested[name] = value
        elif value is not None:
            nested[block] = {**nested.get(block, {}), name: value}
    return nested


def _block_name(layer_type: str) -> str:
    """The block in which, by Caffe's custom, a type has its settings: `house_warp_param` for HouseWarp."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z0-9]*", layer_type)
    return "_".join([*(word.lower() for word in words or ["custom"]), "param"])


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
        "caffe", name, tuple(nodes), by_name, tuple(inputs), tuple(outputs), metadata={"dialect": dialect}, native=net
    )
