"""Graph to ONNX. The file is a stream of small serialised messages and weights, one weight in memory at a time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from inspector.base.errors import InputError
from inspector.base.progress import track
from inspector.base.text import bytes_text
from inspector.formats import wire
from inspector.formats.onnx.attrs import graphs_in
from inspector.formats.onnx.body import attributes_of, captures_of, standard, unique_names
from inspector.formats.onnx.metadata import metadata_of
from inspector.formats.onnx.model import Model, first_version
from inspector.formats.onnx.skeleton import BULK_BYTES, refill
from inspector.formats.onnx.storage import RAW_DATA, Storage, without_values
from inspector.formats.onnx.values import code_of, dim_of, from_type, is_packed, type_bytes
from inspector.graph import FORMATS, Graph, Missing, Node, Tensor

PROTOBUF_BYTES = 2**31 - 1
"""The most that protobuf will parse."""

_ALIGNMENT = 64
_PAGE_ALIGNMENT = 1 << 16
"""Runtimes map a large external tensor straight into memory when its offset is a multiple of this."""


def write(graph: Graph, path: Path) -> None:
    """Write the model. Weights go to `<name>.data` beside it when it is over 2 GB, or when they were external."""
    location = f"{path.name}.data"
    encoder = _Encoder(graph, location)
    if wire.size_of(parts := encoder.model()) > PROTOBUF_BYTES:
        encoder = _Encoder(graph, location, all_outside=True)
        parts = encoder.model()
    for target, content in ((path.with_name(location), encoder.outside), (path, parts)):
        if content:
            with target.open("wb") as stream:
                wire.write_parts(stream, track(content, f"Writing {target.name}"))


@contextmanager
def model_file(graph: Graph, rewritten: Callable[[], Graph]) -> Iterator[Path]:
    """A file for a runtime to load: the graph's own while that still holds it, or else a scratch one of `rewritten`."""
    if graph.files and (own := graph.native.storage.file) and _is_in_file(graph):
        with own.open():  # It raises if the file has changed.
            yield own.path
        return
    with tempfile.TemporaryDirectory(prefix="graph-inspector-", ignore_cleanup_errors=True) as folder:
        write(rewritten(), path := Path(folder, "model.onnx"))
        yield path


def to_bytes(graph: Graph) -> bytes:
    """The whole model, serialised."""
    parts = _Encoder(graph).model()
    if (size := wire.size_of(parts)) > PROTOBUF_BYTES:
        raise InputError(f"{graph.title}: takes {bytes_text(size)}, and a ModelProto holds 2 GB. Save it to a file.")
    stream = BytesIO()
    wire.write_parts(stream, parts)
    return stream.getvalue()


def to_proto(graph: Graph) -> ModelProto:
    """The whole model, with its weights, in memory."""
    return ModelProto.FromString(to_bytes(graph))


class _Encoder:
    """`model()` gives the parts of the main file, and leaves those of the external data file in `outside`."""

    def __init__(self, graph: Graph, location: str | None = None, all_outside: bool = False) -> None:
        self.graph, self.location, self.all_outside = graph, location, all_outside
        self.native: Model = graph.native
        self.is_as_read = _is_as_read(graph)
        self.outside: list[wire.Part] = []
        self._outside_size = 0

    def model(self) -> list[wire.Part]:
        header = self._header()
        rest = header.graph.SerializeToString()
        header.ClearField("graph")
        graph = [*self._nodes(), *self._weights(), rest, self._value_infos()]
        fields = self._filled(header.SerializeToString(), "model", self.native.storage)
        return [*fields, *wire.nested(ModelProto.GRAPH_FIELD_NUMBER, graph)]

    def _header(self) -> ModelProto:
        if self.native.proto is None:
            header = ModelProto(producer_name="graph-inspector", functions=self.native.functions.values())
            header.graph.name = self.graph.name or "model"
            helper.set_model_props(header, dict(self.graph.metadata))
        else:
            header = ModelProto.FromString(self.native.header)
            as_read = metadata_of(self.native.proto)
            if changed := {key: text for key, text in self.graph.metadata.items() if as_read.get(key) != text}:
                helper.set_model_props(header, {entry.key: entry.value for entry in header.metadata_props} | changed)
            if self.graph.name and isinstance(header.graph.name, str):
                header.graph.name = self.graph.name
        if not self.is_as_read:
            opsets = {node.domain: first_version(node.domain) for node in self.graph.nodes} | dict(self.native.opsets)
            imported = {standard(entry.domain) for entry in header.opset_import}
            header.opset_import.extend(helper.make_opsetid(d, v) for d, v in opsets.items() if d not in imported)
            header.ir_version = max(header.ir_version, lowest_ir(header, opsets))
            header.ClearField("training_info")
        return header

    def _nodes(self) -> Iterator[wire.Part]:
        nodes = self.graph.nodes
        labels = [node.file_name for node in nodes]
        # Empty and repeated names are kept, provided that reading them back names every node as it is named now.
        keep = self.native.proto is not None and unique_names(labels, [n.op for n in nodes]) == [n.name for n in nodes]
        for node in nodes:
            attrs = attributes_of(node, self.native.storage)
            proto = node_proto(node, self.native, node.file_name if keep else node.name)
            if attrs.bodies and (self.graph.is_edited or self.graph.given):
                _redeclare(self.graph, node, proto := NodeProto.FromString(proto.SerializeToString()))
            message = proto.SerializeToString()
            yield from wire.nested(GraphProto.NODE_FIELD_NUMBER, self._filled(message, "node", attrs.storage))

    def _weights(self) -> Iterator[wire.Part]:
        body = self.native.body
        for tensor in self.graph.weights:
            if self.native.storage.absent and isinstance(tensor.data, Missing):
                raise InputError(tensor.data.reason)
            original = body.weights.get(tensor.name) if body else None
            if not (body and original and original.data is tensor.data and original.shape == tensor.shape):
                yield from wire.nested(GraphProto.INITIALIZER_FIELD_NUMBER, self._new_tensor(tensor))
            elif isinstance(record := body.records[tensor.name], TensorProto):
                yield from wire.nested(GraphProto.INITIALIZER_FIELD_NUMBER, self._tensor(record, self.native.storage))
            else:
                parts = self._filled(record.SerializeToString(), "sparse", self.native.storage)
                yield from wire.nested(GraphProto.SPARSE_INITIALIZER_FIELD_NUMBER, parts)

    def _new_tensor(self, tensor: Tensor) -> list[wire.Part]:
        if tensor.dtype is None or is_packed(tensor.dtype):
            values = tensor.read()
            proto = numpy_helper.from_array(values.astype(object) if values.dtype.kind in "SU" else values, tensor.name)
            return self._tensor(proto, self.native.storage)
        proto = TensorProto(name=tensor.name, dims=tensor.dims, data_type=code_of(tensor.dtype))
        return self._with_values(proto, RAW_DATA, tensor, was_outside=False)

    def _filled(self, message: bytes, kind: str, storage: Storage) -> list[wire.Part]:
        def fill(buffer: wire.Buffer, start: int, end: int) -> list[wire.Part]:
            return self._tensor(TensorProto.FromString(buffer[start:end]), storage)

        return refill(message, kind, fill, always=self.all_outside)

    def _tensor(self, proto: TensorProto, storage: Storage) -> list[wire.Part]:
        if self.all_outside and (values := storage.tensor(proto, proto.name)).nbytes >= BULK_BYTES:
            assert values.dtype is not None
            if not is_packed(values.dtype):
                return self._with_values(without_values(proto), RAW_DATA, values, was_outside=False)
        if place := storage.place(proto, proto.name):
            return self._with_values(without_values(proto), place.number, place.part, place.is_external)
        return [proto.SerializeToString()]

    def _with_values(self, proto: TensorProto, number: int, values: Tensor, was_outside: bool) -> list[wire.Part]:
        goes_outside = was_outside or (self.all_outside and number == RAW_DATA and values.nbytes >= BULK_BYTES)
        if not (self.location and goes_outside):
            return [proto.SerializeToString(), *wire.nested(number, [values])]
        gap = -self._outside_size % (_PAGE_ALIGNMENT if values.nbytes >= 1 << 20 else _ALIGNMENT)
        offset = self._outside_size + gap
        self.outside += [bytes(gap), values]
        self._outside_size = offset + values.nbytes
        proto.data_location = TensorProto.EXTERNAL
        for key, value in (("location", self.location), ("offset", offset), ("length", values.nbytes)):
            proto.external_data.add(key=key, value=str(value))
        return [proto.SerializeToString()]

    def _value_infos(self) -> bytes:
        graph, read = self.graph, self.native.body.proto if self.native.body else GraphProto()
        if self.is_as_read:
            return GraphProto(input=read.input, output=read.output, value_info=read.value_info).SerializeToString()
        outputs = set(graph.outputs)
        # An op that no schema describes leaves no other trace of its results' shapes.
        opaque = (name for node in graph.nodes if node.domain for name in node.writes)
        inner = dict.fromkeys((*(info.name for info in read.value_info if info.name in graph.producers), *opaque))
        typed = [name for name in inner if name not in outputs and type_bytes(graph.tensors[name])]
        return GraphProto(
            input=self._described(graph.inputs, read.input),
            output=self._described(graph.outputs, read.output),
            value_info=self._described(typed, ()),
        ).SerializeToString()

    def _described(self, names: Iterable[str], originals: Iterable[ValueInfoProto]) -> Iterator[ValueInfoProto]:
        known = {info.name: info for info in originals}
        for name in names:
            info = ValueInfoProto(name=name)
            if name in known:
                info.CopyFrom(known[name])
                info.ClearField("type")
            if encoded := type_bytes(self.graph.tensors[name]):
                info.type.ParseFromString(encoded)
                if name in known:
                    _keep_labels(known[name].type, info.type)
            yield info


def _redeclare(graph: Graph, node: Node, proto: NodeProto) -> None:
    """Correct the types and shapes that the op's bodies declare, where they no longer hold."""
    bodies = FORMATS[graph.format].bodies(graph, node)
    for attribute in (attribute for attribute in proto.attribute if attribute.name in bodies):
        body, written = bodies[attribute.name], attribute.g
        for info in (*written.input, *written.output, *written.value_info):
            if (tensor := body.tensors.get(info.name)) and _contradicts(from_type(info.name, info.type), tensor):
                info.type.ParseFromString(type_bytes(tensor))
        for inner in written.node:
            if inner.output and inner.output[0] in body.producers and any(x.HasField("g") for x in inner.attribute):
                _redeclare(body, body.producers[inner.output[0]], inner)


def _contradicts(declared: Tensor, inferred: Tensor) -> bool:
    if declared.dtype is None or inferred.dtype is None:
        return False
    old, new = declared.shape, inferred.shape
    if declared.dtype != inferred.dtype or old is None or new is None:
        return declared.dtype != inferred.dtype
    return len(old) != len(new) or any(isinstance(x, int) and y not in (x, None) for x, y in zip(old, new, strict=True))


def _keep_labels(old: TypeProto, new: TypeProto) -> None:
    """Copy what a Tensor does not hold: denotations, and names such as "?" that tell no axes apart."""
    if old.denotation:
        new.denotation = old.denotation
    if len(before := old.tensor_type.shape.dim) == len(after := new.tensor_type.shape.dim):
        for was, now in zip(before, after, strict=True):
            if was.denotation:
                now.denotation = was.denotation
            if not now.WhichOneof("value") and was.dim_param and dim_of(was) is None:
                now.dim_param = was.dim_param


def _is_as_read(graph: Graph) -> bool:
    """Whether the file's own declarations of inputs, outputs and shapes still hold."""
    if not _has_ops_as_read(graph):
        return False
    declared = (*graph.native.body.inputs, *graph.native.body.weights.values())
    return all((now := graph.tensors[was.name]).dtype == was.dtype and now.shape == was.shape for was in declared)


def _is_in_file(graph: Graph) -> bool:
    """Whether the file has the graph's ops and weights, and takes inputs of the graph's shapes."""
    if not _has_ops_as_read(graph):
        return False
    for was in graph.native.body.inputs:
        shape = graph.tensors[was.name].shape or ()
        sizes = zip(was.shape or (), shape, strict=False)
        if was.shape is not None and (len(was.shape) != len(shape) or any(a != b for a, b in sizes if type(a) is int)):
            return False
    return all(graph.tensors[name].data is was.data for name, was in graph.native.body.weights.items())


def _has_ops_as_read(graph: Graph) -> bool:
    body = graph.native.body
    if body is None or graph.outputs != body.outputs or len(graph.nodes) != len(body.nodes):
        return False
    if graph.inputs != tuple(tensor.name for tensor in body.inputs) or not graph.tensors.keys() >= body.weights.keys():
        return False
    return all(
        (a.op, a.domain, a.inputs, a.outputs, a.captures) == (b.op, b.domain, b.inputs, b.outputs, b.captures)
        and a.attrs is b.attrs
        for a, b in zip(graph.nodes, body.nodes, strict=True)
    )


def lowest_ir(header: ModelProto, opsets: Mapping[str, int]) -> int:
    """The oldest IR version that has these opsets, and the header's functions."""
    return max(_opset_ir(opsets[""]), _function_ir(header), 8 * (opsets.get("ai.onnx.ml", 0) > 2))


@cache
def _opset_ir(opset: int) -> int:
    """Before version 4, every weight had to be an input too."""
    return max(4, min((row[1] for row in helper.VERSION_TABLE if row[2] >= opset), default=onnx.IR_VERSION))


def _function_ir(header: ModelProto) -> int:
    return max(
        (10 if f.overload or f.value_info else 9 if f.attribute_proto else 8 for f in header.functions), default=0
    )


def node_proto(node: Node, model: Model, name: str) -> NodeProto:
    """The node's record from the file, with the names and attributes that it has now."""
    proto, attrs = NodeProto(), attributes_of(node, model.storage)
    if isinstance(node.native, NodeProto):
        proto.CopyFrom(node.native)
    was_moved = node.native is not None and tuple(proto.output) != node.outputs
    proto.input[:], proto.output[:], proto.op_type = node.inputs, node.outputs, node.op
    if proto.name != name:
        proto.name = name
    if standard(proto.domain) != node.domain:
        proto.domain = node.domain
    del proto.attribute[:]
    proto.attribute.extend(attrs.protos.values())
    if attrs.bodies and (was_moved or captures_of(attrs) != node.captures):
        _rename_inside(proto, dict(zip(captures_of(attrs), node.captures, strict=True)), f"{node.name}/")
    return proto


def _rename_inside(node: NodeProto, outer: dict[str, str], prefix: str) -> None:
    """Rewire the bodies' captures. Their own tensors take a prefix, so that none hides a tensor around them."""
    for attribute in node.attribute:
        for graph in graphs_in(attribute):
            weights: list[Any] = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
            own = [item.name for item in (*graph.input, *weights)]
            own += [name for inner in graph.node for name in inner.output]
            names = outer | {name: prefix + name for name in own if name}
            for item in (*graph.input, *graph.output, *graph.value_info, *weights):
                item.name = names.get(item.name, item.name)
            for inner in graph.node:
                inner.input[:] = [names.get(name, name) for name in inner.input]
                inner.output[:] = [names.get(name, name) for name in inner.output]
                _rename_inside(inner, names, prefix)
