"""A model without its bulk weights.

The file's wire format is scanned, and the values of each large tensor are replaced by a *stub*: an `external_data`
entry that says where in the file they lie. Protobuf then parses only what is left. The writer fills the stubs again.
"""

from collections.abc import Callable

from onnx import TensorProto

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.formats import wire

STUB_KEY = "\0location"
"""Its value is the number of the field that held the values, their offset and their length."""

BULK_BYTES = 1024
"""Smaller tensors, which include nearly all that shapes depend on, stay in the skeleton."""

_MAX_FIELDS = 4 * limits.MAX_NODES

# For each kind of message, the fields that can lead to a tensor.
_HOLDERS = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
NUMBER_FIELDS = {4, 5, 7, 9, 10, 11}
"""The fields of TensorProto that hold its values, if those are numbers."""

_STRING_FIELD = 6

Rewrite = Callable[[wire.Buffer, int, int], list[wire.Part]]
"""Takes the place of a TensorProto in a buffer, and returns what stands for it."""


def skeleton(buffer: wire.Buffer) -> bytes:
    """The ModelProto in `buffer`, with stubs."""
    parts = _rewrite(buffer, 0, len(buffer), "model", BULK_BYTES, _stub, 0)
    return b"".join(part for part in parts if isinstance(part, bytes))


def refill(message: bytes, kind: str, fill: Rewrite, always: bool) -> list[wire.Part]:
    """A serialised message, with `fill` applied to its tensors: `always`, or if any has its values elsewhere."""
    if not always and b"location" not in message:  # The key of both a stub and external data.
        return [message]
    return _rewrite(message, 0, len(message), kind, 0, fill, 0)


def _rewrite(
    buffer: wire.Buffer, start: int, end: int, kind: str, least: int, rewrite: Rewrite, depth: int
) -> list[wire.Part]:
    """Apply `rewrite` to every tensor of at least `least` bytes within a message."""
    if kind == "tensor":
        return rewrite(buffer, start, end)
    if kind == "graph" and (depth := depth + 1) > limits.MAX_NESTING:
        raise InputError(f"its graphs are nested past the limit of {limits.MAX_NESTING} levels.")
    holders, parts, copied = _HOLDERS[kind], [], start
    at, seen, nodes = start, 0, 0
    while at < end:
        tag = buffer[at]
        seen += 1
        nodes += tag == 0x0A
        if seen > _MAX_FIELDS or (nodes > limits.MAX_NODES and kind == "graph"):
            raise InputError(f"it has more than the limit of {limits.MAX_NODES:,} ops, or of tensors.")
        # Most fields are short messages, and stepping over them here is four times as fast as decoding them.
        if (
            least > 0x7F
            and tag & 0x87 == 2
            and at + 1 < end
            and (size := buffer[at + 1]) < 0x80
            and at + size + 1 < end
        ):
            at += size + 2
            continue
        field = wire.read_field(buffer, at, end)
        at = field.end
        if field.kind == wire.LENGTH and field.number in holders and field.end - field.value >= least:
            inner = _rewrite(buffer, field.value, field.end, holders[field.number], least, rewrite, depth)
            parts += [buffer[copied : field.start], *wire.nested(field.number, inner)]
            copied = field.end
    return [*parts, buffer[copied:end]]


def _stub(buffer: wire.Buffer, start: int, end: int) -> list[wire.Part]:
    found = []
    for seen, field in enumerate(wire.fields(buffer, start, end)):
        if field.number in NUMBER_FIELDS:
            found.append(field)
        # Strings and unpacked numbers take one field for each value, and are left to protobuf.
        if len(found) > 1 or field.number == _STRING_FIELD or seen > 4 * limits.MAX_RANK:
            return [buffer[start:end]]
    if not found or found[0].end - found[0].start < BULK_BYTES:
        return [buffer[start:end]]
    (values,) = found
    stub = TensorProto()
    stub.external_data.add(key=STUB_KEY, value=f"{values.number} {values.value} {values.end - values.value}")
    return [buffer[start : values.start] + buffer[values.end : end] + stub.SerializeToString()]
