"""Messages to and from the wire format, by one dialect's field numbers."""

import re
import struct
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from inspector.formats import wire
from inspector.formats.caffe.schema import Field, ProtoSchema, scalar_of, short_float
from inspector.formats.caffe.text import Message, as_text

_FLOATS = {"float": (wire.FIXED32, struct.Struct("<f")), "double": (wire.FIXED64, struct.Struct("<d"))}
_BY_LENGTH = ("string", "bytes", "message")
_UNDECODED = re.compile(r"field_\d+")


def is_undecoded(name: str) -> bool:
    """Whether this is the name under which `decode_message` keeps a field that the schema does not describe."""
    return bool(_UNDECODED.fullmatch(name))


@cache
def _by_number(schema: ProtoSchema, kind: str) -> Mapping[int, Field]:
    return {field.number: field for field in schema.fields(kind).values() if field.number}


def decode_message(content: bytes, kind: str, schema: ProtoSchema) -> Message:
    """A small message. A field that does not fit the schema is kept as `field_<number>`, with its bytes in hex."""
    message: Message = {}
    known = _by_number(schema, kind)
    for found in wire.fields(content):
        field = known.get(found.number)
        try:
            values = list(_values(content, found, field, schema)) if field else None
        except (wire.WireError, struct.error):
            values = None
        if field is None or values is None:
            message.setdefault(f"field_{found.number}", []).append(content[found.start : found.end].hex())
        elif field.repeated:
            message.setdefault(field.name, []).extend(values)
        else:
            message[field.name] = values
    return message


def _values(content: bytes, found: wire.WireField, field: Field, schema: ProtoSchema) -> Iterator[Any]:
    kind = wire.LENGTH if field.kind in _BY_LENGTH else _FLOATS[field.kind][0] if field.kind in _FLOATS else wire.VARINT
    if found.kind != kind and not (field.repeated and found.kind == wire.LENGTH):
        raise wire.WireError("it is of another kind")
    if field.kind in _BY_LENGTH:
        inner = content[found.value : found.end]
        yield decode_message(inner, field.type, schema) if field.kind == "message" else as_text(inner)
    elif field.kind in _FLOATS:
        for (number,) in _FLOATS[field.kind][1].iter_unpack(content[found.value : found.end]):
            yield short_float(number) if field.kind == "float" else number
    else:
        numbers = [found.value] if found.kind == wire.VARINT else wire.packed_varints(content, found.value, found.end)
        for number in map(wire.signed, numbers):
            if (value := scalar_of(number, field, schema)) is None:
                raise wire.WireError("it is out of range")
            yield schema.enum_name(field.type, number) if field.kind == "enum" else value


def encode_message(message: Message, kind: str, schema: ProtoSchema) -> bytes:
    """The inverse of `decode_message`. Raises WireError for a field that the schema has no number for."""
    pieces = []
    known = schema.fields(kind)
    for name, values in message.items():
        field = known.get(name)
        if field is None or not field.number or (len(values) > 1 and not field.repeated):
            raise wire.WireError(f"{name} has no number")
        if field.packed:
            pieces.append(wire.bytes_field(field.number, b"".join(_encoded(v, field, schema)[1] for v in values)))
        else:
            pieces += (
                wire.tag(field.number, k) + content for k, content in (_encoded(v, field, schema) for v in values)
            )
    return b"".join(pieces)


def _encoded(written: Any, field: Field, schema: ProtoSchema) -> tuple[int, bytes]:
    """A value's kind, and what follows its tag."""
    if field.kind == "message" and isinstance(written, dict):
        content = encode_message(written, field.type, schema)
    elif (value := scalar_of(written, field, schema)) is None:
        raise wire.WireError(f"{field.name} is not a {field.kind}")
    elif field.kind in _FLOATS:
        kind, layout = _FLOATS[field.kind]
        return kind, layout.pack(short_float(value) if field.kind == "float" else value)
    elif field.kind in _BY_LENGTH:
        content = value.encode("utf-8", "replace")
    else:
        return wire.VARINT, wire.varint(schema.enums[field.type][value] if field.kind == "enum" else int(value))
    return wire.LENGTH, wire.varint(len(content)) + content
