"""A model without its bulk weights.

The file's wire format is scanned, and the values of each large tensor are replaced by a *stub*: an `external_data`
entry that says where in the file they lie. Protobuf then parses only what is left. The writer fills the stubs again.
"""

from collections.abc import Callable, Iterator

from onnx import TensorProto

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.formats import wire
from inspector.formats.onnx.values import check_depth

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
_NODE_TAGS = {"graph": 1 << 3 | wire.LENGTH, "function": 7 << 3 | wire.LENGTH}
_LIST_TAGS = (7 << 3 | wire.FIXED32, 8 << 3 | wire.VARINT, 9 << 3 | wire.LENGTH)
"""An attribute's floats, ints and strings. It then holds no tensor, and may have a field for each of millions."""

NUMBER_FIELDS = {4, 5, 7, 9, 10, 11}
"""The fields of TensorProto that hold its values, if those are numbers."""

_STRING_FIELD = 6

Rewrite = Callable[[wire.Buffer, int, int], list[wire.Part]]
"""Takes the place of a TensorProto in a buffer, and returns what stands for it."""


def skeleton(buffer: wire.Buffer) -> bytes:
    """The ModelProto in `buffer`, with stubs."""
    parts = _Rewriter(buffer, BULK_BYTES, _stub).parts("model", 0, len(buffer))
    return b"".join(part for part in parts if isinstance(part, bytes))


def refill(message: bytes, kind: str, fill: Rewrite, always: bool) -> list[wire.Part]:
    """A serialised message, with `fill` applied to its tensors: `always`, or if any has its values elsewhere."""
    if not always and b"location" not in message:  # The key of both a stub and external data.
        return [message]
    return _Rewriter(message, 0, fill).parts(kind, 0, len(message))


class _Rewriter:
    """Applies `rewrite` to every tensor of at least `least` bytes within a message."""

    def __init__(self, buffer: wire.Buffer, least: int, rewrite: Rewrite) -> None:
        self.buffer, self.least, self.rewrite = buffer, least, rewrite
        self.nodes = 0

    def parts(self, kind: str, start: int, end: int, depth: int = 0) -> list[wire.Part]:
        if kind == "tensor":
            return self.rewrite(self.buffer, start, end)
        if kind == "graph":
            check_depth(depth, limits.MAX_SUBGRAPH_NESTING)
            depth += 1
        parts: list[wire.Part] = []
        for field in self._holders(kind, start, end):
            inner = self.parts(_HOLDERS[kind][field.number], field.value, field.end, depth)
            parts += [self.buffer[start : field.start], *wire.nested(field.number, inner)]
            start = field.end
        return [*parts, self.buffer[start:end]]

    def _holders(self, kind: str, at: int, end: int) -> Iterator[wire.WireField]:
        """The fields that can lead to a tensor, and are long enough."""
        buffer, node_tag, skips_short = self.buffer, _NODE_TAGS.get(kind), self.least > 0x7F
        last_tags = _LIST_TAGS if skips_short and kind == "attribute" else ()
        for _ in range(_MAX_FIELDS):
            if at == end or buffer[at] in last_tags:
                return
            tag = buffer[at]
            if tag == node_tag:
                self.nodes += 1
                if self.nodes > limits.MAX_NODES:
                    break
            # Most fields are short messages, and stepping over them here is four times as fast as decoding them.
            if skips_short and tag & 0x87 == wire.LENGTH and at + 0x81 < end and buffer[at + 1] < 0x80:
                at += buffer[at + 1] + 2
                continue
            field = wire.read_field(buffer, at, end)
            at = field.end
            if field.kind == wire.LENGTH and field.number in _HOLDERS[kind] and at - field.value >= self.least:
                yield field
        raise InputError(f"it has more than the limit of {limits.MAX_NODES:,} ops, or of tensors.")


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
