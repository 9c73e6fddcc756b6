"""A node's attributes as plain Python values, and back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, SparseTensorProto, TensorProto, defs, helper, numpy_helper

from inspector.base.errors import InputError
from inspector.formats.onnx.storage import Storage
from inspector.graph import Tensor

TENSOR_FIELDS = {AttributeProto.TENSOR: "t", AttributeProto.SPARSE_TENSOR: "sparse_tensor"}

_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.GRAPH: "g",
    AttributeProto.TYPE_PROTO: "tp",
    **TENSOR_FIELDS,
}
_LIST_FIELDS = {
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}


class Attributes(Mapping[str, Any]):
    """Values are decoded when they are asked for, since a Constant's can be a whole weight.

    They are ints, floats, strs, arrays, GraphProtos, TypeProtos, and lists of them.
    """

    __slots__ = ("bodies", "protos", "storage")

    def __init__(self, protos: dict[str, AttributeProto], storage: Storage) -> None:
        self.protos, self.storage = protos, storage
        self.bodies: dict[str, Any] = {}
        """The Body of each graph attribute."""

    def __getitem__(self, name: str) -> Any:
        return value_of(self.protos[name], self.storage)

    def __contains__(self, name: object) -> bool:
        return name in self.protos

    def __iter__(self) -> Iterator[str]:
        return iter(self.protos)

    def __len__(self) -> int:
        return len(self.protos)

    def __repr__(self) -> str:
        return repr({name: self.lazy(name) for name in self})

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.protos else default

    def lazy(self, name: str) -> Any:
        """The value, but an unread Tensor in place of an array."""
        proto = self.protos[name]
        if proto.type in TENSOR_FIELDS:
            return self.storage.tensor(getattr(proto, TENSOR_FIELDS[proto.type]), name)
        return self[name]

    def key(self) -> tuple[bytes, ...]:
        """Equal for equal attributes."""
        return tuple([proto.SerializeToString() for proto in self.protos.values()])


def graphs_in(attribute: AttributeProto) -> Sequence[GraphProto]:
    return (attribute.g,) if attribute.HasField("g") else attribute.graphs


def value_of(proto: AttributeProto, storage: Storage) -> Any:
    kind = proto.type
    if kind == AttributeProto.INT:
        return proto.i
    if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        return getattr(proto, _LIST_FIELDS[kind])[:]
    if kind in _LIST_FIELDS:
        return [_plain(item, proto.name, storage) for item in getattr(proto, _LIST_FIELDS[kind])]
    return _plain(getattr(proto, _FIELDS[kind]), proto.name, storage) if kind in _FIELDS else None


def _plain(value: Any, name: str, storage: Storage) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return storage.tensor(value, name).read() if isinstance(value, TensorProto | SparseTensorProto) else value


def make_attributes(op: str, domain: str, values: Mapping[str, Any], storage: Storage) -> Attributes:
    """The op's schema decides each type where it can, so 1 serves for 1.0. A value of None is left unset."""
    declared = defs.get_schema(op, domain).attributes if values and defs.has(op, domain) else {}
    protos = {}
    for name, value in values.items():
        if value is not None:
            kind = declared[name].type.value if name in declared else None  # type: ignore[attr-defined]
            try:
                protos[name] = make_attribute(name, value, kind)
            except (TypeError, ValueError) as error:
                raise InputError(f"{op}: the attribute {name} cannot be {value!r}: {error}") from error
    return Attributes(protos, storage)


def make_attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    if isinstance(value, Tensor):
        value = value.read()
    if isinstance(value, np.ndarray | np.generic):
        is_tensor = kind == AttributeProto.TENSOR or (kind is None and isinstance(value, np.ndarray))
        value = numpy_helper.from_array(np.asarray(value)) if is_tensor else value.tolist()
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    elif isinstance(value, Sequence) and not isinstance(value, bytes):
        value = [numpy_helper.from_array(item) if isinstance(item, np.ndarray) else item for item in value]
        if kind is None and not value:
            kind = AttributeProto.INTS
    return helper.make_attribute(name, value, attr_type=kind)
