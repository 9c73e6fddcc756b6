"""A .caffemodel: where its blobs lie, and what its own copy of the net says."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from inspector.base.errors import InputError
from inspector.base.files import reading
from inspector.base.limits import MAX_NODES
from inspector.formats import wire
from inspector.formats.caffe.binary import decode_message, is_undecoded
from inspector.formats.caffe.blobs import scan_blob
from inspector.formats.caffe.dialects import dialect_named, every_dialect, tells_dialect
from inspector.formats.caffe.layers import BUILTIN
from inspector.formats.caffe.schema import schema_of
from inspector.formats.caffe.text import Message, as_text
from inspector.graph import OpenedFile, Tensor


class FieldNumbers(NamedTuple):
    """The numbers of the fields that every dialect agrees on, in one generation of the layer message."""

    message: str
    name: int
    type: int
    bottom: int
    top: int
    blobs: int


V2 = FieldNumbers("LayerParameter", name=1, type=2, bottom=3, top=4, blobs=7)
V1 = FieldNumbers("V1LayerParameter", name=4, type=0, bottom=2, top=3, blobs=6)
V0 = FieldNumbers("V0LayerParameter", name=1, type=2, bottom=0, top=0, blobs=50)
NET_NAME, NET_V1_LAYERS, NET_LAYERS = 1, 2, 100
V0_INSIDE_V1 = 1


@dataclass(frozen=True, slots=True, eq=False)
class StoredLayer:
    layout: FieldNumbers
    common: Message
    """Its name, bottoms and tops, and its type unless that is an enum."""
    rest: bytes
    """Its other fields but for the blobs, whose numbers depend on the dialect."""
    blobs: tuple[Tensor, ...]

    @property
    def name(self) -> str:
        return self.common.get("name", [""])[-1]

    @property
    def type(self) -> str:
        return self.common.get("type", [""])[-1]


@dataclass(frozen=True, eq=False)
class Caffemodel:
    file: OpenedFile
    header: bytes
    """The net's fields other than its layers."""
    layers: tuple[StoredLayer, ...]


def scan(path: Path) -> Caffemodel:
    """Find every layer and blob, reading no weights."""
    header: list[bytes] = []
    layers: list[StoredLayer] = []
    file = OpenedFile.at(path)
    try:
        with reading(path), wire.mapped(file) as buffer:
            fields = list(itertools.islice(wire.fields(buffer), MAX_NODES + 1))
            if len(fields) > MAX_NODES:
                raise InputError(f"{path}: has more than {MAX_NODES:,} layers.")
            for field in fields:
                if field.number in (NET_NAME, NET_V1_LAYERS, NET_LAYERS) and field.kind != wire.LENGTH:
                    raise InputError(f"{path}: holds no Caffe net. It may be a solver's state or a mean image.")
                if field.number in (NET_V1_LAYERS, NET_LAYERS):
                    layers.append(_scan_layer(buffer, field, V2 if field.number == NET_LAYERS else V1, file))
                else:
                    header.append(buffer[field.start : field.end])
    except wire.WireError as error:
        raise InputError(f"{path}: is cut off, or is not a caffemodel: {error}. Fetch it again.") from error
    return Caffemodel(file, b"".join(header), tuple(layers))


def _scan_layer(buffer: wire.Buffer, whole: wire.WireField, layout: FieldNumbers, file: OpenedFile) -> StoredLayer:
    names = {layout.name: "name", layout.type: "type", layout.bottom: "bottom", layout.top: "top"}
    common: Message = {}
    rest, blobs, inner = [], [], None
    for field in wire.fields(buffer, whole.value, whole.end):
        number = field.number if field.kind == wire.LENGTH else -1
        if number in names:
            common.setdefault(names[number], []).append(as_text(buffer[field.value : field.end]))
        elif number == layout.blobs:
            blobs.append(scan_blob(buffer, field.value, field.end, file))
        elif layout is V1 and number == V0_INSIDE_V1:
            inner = _scan_layer(buffer, field, V0, file)
        else:
            rest.append(buffer[field.start : field.end])
    if inner:
        return StoredLayer(V0, common | inner.common, inner.rest, inner.blobs)
    return StoredLayer(layout, common, b"".join(rest), tuple(blobs))


def net_message(model: Caffemodel, dialect: str) -> Message:
    """The net as a prototxt would give it, by this dialect's numbers."""
    schema = schema_of(dialect)
    decoded = cache(lambda content, kind: decode_message(content, kind, schema))
    net = decode_message(model.header, "NetParameter", schema)
    for layer in model.layers:
        message = layer.common | decoded(layer.rest, layer.layout.message)
        if layer.layout is V0:
            message = {key: message.pop(key) for key in ("bottom", "top") if key in message} | {"layer": [message]}
        net.setdefault("layer" if layer.layout is V2 else "layers", []).append(message)
    return net


def likely_dialects(model: Caffemodel) -> list[str]:
    """The dialects whose numbers fit the file best: one for each different net that they make of it."""
    distinct = list(dict.fromkeys((layer.type, layer.layout.message, layer.rest) for layer in model.layers))
    distinct.append(("", "NetParameter", model.header))
    found: dict[str, str] = {}
    fewest = None
    for dialect in every_dialect():
        messages, misfits = [], 0
        for layer_type, kind, content in distinct:
            messages.append(decode_message(content, kind, dialect.schema))
            misfits += sum(1 for _ in _misfits(layer_type, messages[-1], dialect.name))
            if fewest is not None and misfits > fewest:
                break
        else:
            if misfits != fewest:
                found, fewest = {}, misfits
            found.setdefault(repr(messages), dialect.name)
    return list(found.values())


def _misfits(layer_type: str, message: Message, dialect: str) -> Iterator[str]:
    """Signs that a layer was decoded by the wrong numbers."""
    if tells_dialect(layer_type):
        own = {block for cls in BUILTIN.get(layer_type, ()) for block in cls.blocks} or {f"{layer_type.lower()}_param"}
        yield from (name for name in message if name.endswith("_param") and name not in own)
        if layer_type in BUILTIN and layer_type not in dialect_named(dialect).layers:
            yield layer_type
    for name, values in message.items():
        if is_undecoded(name):
            yield from (name, name)  # Worse than a block that is whole but out of place.
        elif name in ("hole_w", "hole_h", "dilation_w", "dilation_h"):
            if not {name[:-1] + "h", name[:-1] + "w"} <= message.keys():
                yield name
        else:
            yield from (sign for value in values if isinstance(value, dict) for sign in _misfits("", value, dialect))
