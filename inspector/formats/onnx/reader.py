"""ONNX to Graph."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, defs

from inspector.base.collector import collector_paused
from inspector.base.errors import InputError
from inspector.base.text import count, shape_text, suggestion
from inspector.formats import wire
from inspector.formats.onnx.body import check_closed, check_text, read_body
from inspector.formats.onnx.functions import check_calls
from inspector.formats.onnx.inference import Declared, Inference
from inspector.formats.onnx.model import Model, standard
from inspector.formats.onnx.skeleton import skeleton
from inspector.formats.onnx.storage import Storage
from inspector.formats.onnx.values import Container, check_size
from inspector.graph import Dim, Graph, OpenedFile, Problem, Tensor

Shapes = Mapping[str, Sequence[int | str]]


def read(source: Path | ModelProto, *, shapes: Shapes | None = None) -> Graph:
    """Open a model, reading none of its large weights. `shapes` replaces those of the inputs that it names."""
    with _opening("The ModelProto" if isinstance(source, ModelProto) else str(source)):
        if isinstance(source, ModelProto):
            proto, storage = ModelProto(), Storage()
            proto.CopyFrom(source)
        else:
            storage = Storage(file := _open(Path(source)))
            proto = _parse(file)
        graph = _unshaped(proto, storage)
        graph = _inferred(graph, shapes or {}, graph.native.body.declared)
    files = [file.path for file in (storage.file, *storage.external.values()) if file]
    return replace(graph, given=frozenset(shapes or ()), files=tuple(dict.fromkeys(files)))


def with_shapes(graph: Graph, shapes: Shapes) -> Graph:
    """The same model, with all shapes and constants worked out again for these input shapes."""
    with _opening(graph.title):
        return _inferred(graph, shapes, graph.tensors.get)


def infer(graph: Graph) -> Graph:
    """The graph with its shapes and constants worked out from its inputs and weights."""
    return with_shapes(graph, {})


@contextmanager
def _opening(title: str) -> Iterator[None]:
    """Errors gain the file's name."""
    try:
        with collector_paused():
            yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(f"{title}: ") else f"{title}: {error}") from error


def _open(path: Path) -> OpenedFile:
    try:
        return OpenedFile.at(path)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from error


def _parse(file: OpenedFile) -> ModelProto:
    try:
        with wire.mapped(file) as buffer:
            return ModelProto.FromString(skeleton(buffer))
    except wire.WireError as error:
        raise InputError(f"is cut off or damaged: {error}. Download or export it again.") from error
    except DecodeError as error:
        raise InputError(
            "is damaged, or its graphs are nested more deeply than protobuf allows. Download or export it again."
        ) from error


def _unshaped(proto: ModelProto, storage: Storage) -> Graph:
    # Opsets follow the graph in a file, so a file that is cut off between two fields lacks them.
    if not proto.HasField("graph") or (not proto.opset_import and proto.ir_version >= 3):
        lacking = "opset" if proto.HasField("graph") else "graph"
        raise InputError(f"has no {lacking}, so it is cut off or is not an ONNX model. Download or export it again.")
    functions = {(standard(f.domain), f.name, f.overload): f for f in proto.functions}
    if len(functions) < len(proto.functions):
        raise InputError("two of its functions have the same name.")
    if functions:
        check_calls(proto.graph.node, functions)
    imports = (*(entry for function in proto.functions for entry in function.opset_import), *proto.opset_import)
    opsets = {"": 1 if proto.ir_version < 3 else 17} | {standard(entry.domain): entry.version for entry in imports}
    check_text(opsets)
    body = read_body(proto.graph, storage)
    check_closed(body)

    notes = [] if body.was_sorted else ["The file's ops are not in an order in which they can run, and were sorted."]
    problems = []
    if opsets[""] > (newest := defs.onnx_opset_version()):
        reason = f"Its opset, {opsets['']}, is newer than the installed onnx package's, {newest}: ops may have changed."
        problems.append(Problem(reason, "Upgrade onnx."))
    elif opsets[""] < 7:
        reason = f"Its opset, {opsets['']}, is older than 7, where broadcasting took its present meaning."
        problems.append(Problem(reason, "Upgrade the model with onnx.version_converter."))
    return Graph(
        "onnx",
        _text(proto.graph.name),
        body.nodes,
        {tensor.name: tensor for tensor in body.inputs} | dict(body.weights),
        tuple(tensor.name for tensor in body.inputs),
        body.outputs,
        metadata=_metadata(proto),
        notes=tuple(notes),
        problems=tuple(problems),
        native=Model(opsets, functions, storage, proto, body),
    )


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def _metadata(proto: ModelProto) -> dict[str, str]:
    fields = {
        "producer": f"{_text(proto.producer_name)} {_text(proto.producer_version)}".strip(),
        "IR version": str(proto.ir_version),
        "opsets": ", ".join(f"{entry.domain or 'ai.onnx'} {entry.version}" for entry in proto.opset_import),
        "functions": ", ".join(_text(function.name) for function in proto.functions),
        "domain": _text(proto.domain),
        "version": str(proto.model_version or ""),
        "description": _text(proto.doc_string or proto.graph.doc_string),
    }
    own = {_text(entry.key): _text(entry.value) for entry in (*proto.graph.metadata_props, *proto.metadata_props)}
    return {key: value for key, value in fields.items() if value} | own


def _inferred(graph: Graph, shapes: Shapes, declared: Declared) -> Graph:
    tensors = {name: tensor for name, tensor in graph.tensors.items() if name not in graph.producers}
    bound, sizes = _set_inputs(graph, shapes, tensors)
    is_changed = any(tensors[name].shape != graph.tensors[name].shape for name in graph.inputs)
    if is_changed:
        declared = _rebound(declared, bound)
    trusts_bodies = not is_changed and graph.native.has_own_inputs(tensors)
    nodes = Inference(graph.native, trusts_bodies).run(graph.nodes, tensors, declared)
    return replace(graph, nodes=nodes, tensors=tensors, sizes={**graph.sizes, **sizes})


def _set_inputs(
    graph: Graph, shapes: Shapes, tensors: dict[str, Tensor]
) -> tuple[dict[str, Dim] | None, dict[str, int]]:
    """Put the shapes into `tensors`. Another input's axis of the same name follows.

    Returns what each free axis became (None if a fixed one changed too), and the old size of each that was freed.
    """
    bound: dict[str, Dim] = {}
    sizes, only_binds = {}, True
    for name, shape in shapes.items():
        if name not in graph.inputs or isinstance(tensors[name], Container):
            inputs = ", ".join(map(repr, graph.inputs)) or "none"
            raise InputError(f"has no input tensor {name!r}.{suggestion(name, graph.inputs)} Its inputs: {inputs}.")
        check_size(f"the input {name!r}", tuple(shape))
        old = tensors[name].shape
        if old is not None and len(old) != len(shape):
            raise InputError(
                f"the input {name!r} has {count(len(old), 'axis', 'axes')} ({shape_text(old)}), and the shape "
                f"{shape_text(shape)} has {len(shape)}."
            )
        for was, size in zip(old or (), shape, strict=False):
            if isinstance(was, str):
                bound[was] = size if bound.get(was, size) == size else None
            elif was != size:
                only_binds = False
                if isinstance(was, int) and isinstance(size, str):
                    sizes[size] = was
        tensors[name] = Tensor(name, tensors[name].dtype, tuple(shape))
    for name in graph.inputs:
        if name not in shapes and (old := tensors[name].shape):
            followed = tuple(bound.get(size) or size if isinstance(size, str) else size for size in old)
            tensors[name] = replace(tensors[name], shape=followed)
    return bound if only_binds else None, sizes


def _rebound(declared: Declared, bound: Mapping[str, Dim] | None) -> Declared:
    """Declared shapes after the inputs changed. Only one that is written in terms of their free axes still holds."""

    def lookup(name: str) -> Tensor | None:
        tensor = declared(name)
        if tensor is None:
            return None
        if bound is None or not any(size in bound for size in tensor.shape or ()):
            return Tensor(name, tensor.dtype)
        shape = tuple(bound.get(size, size) if isinstance(size, str) else size for size in tensor.shape or ())
        return Tensor(name, tensor.dtype, shape)

    return lookup
