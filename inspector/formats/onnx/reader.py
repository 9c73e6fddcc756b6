"""ONNX to Graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, defs

from inspector.base import limits
from inspector.base.collector import collector_paused
from inspector.base.errors import InputError
from inspector.formats import wire
from inspector.formats.onnx.body import Body, check_closed, check_text, read_body, standard
from inspector.formats.onnx.functions import check_calls
from inspector.formats.onnx.input_shapes import Shapes, inferred
from inspector.formats.onnx.metadata import as_text, metadata_of
from inspector.formats.onnx.model import Model
from inspector.formats.onnx.skeleton import skeleton
from inspector.formats.onnx.storage import STRIPPED, Storage
from inspector.graph import Graph, OpenedFile, Problem, Tensor


def read(source: Path | ModelProto, *, shapes: Shapes | None = None) -> Graph:
    """Open a model, reading none of its large weights. `shapes` replaces those of the inputs that it names."""
    with _opening("The ModelProto" if isinstance(source, ModelProto) else str(source)):
        if isinstance(source, ModelProto):
            proto, storage = ModelProto(), Storage()
            proto.CopyFrom(source)
        else:
            storage = Storage(file := OpenedFile.at(Path(source)))
            proto = _parse(file)
        graph = _unshaped(proto, storage)
        graph = inferred(graph, shapes or {}, graph.native.body.declared)
    files = [file.path for file in (storage.file, *storage.external.values()) if file]
    problems = (*graph.problems, *storage.absent)
    return replace(graph, given=frozenset(shapes or ()), files=tuple(dict.fromkeys(files)), problems=problems)


def with_shapes(graph: Graph, shapes: Shapes) -> Graph:
    """The same model, with all shapes and constants inferred again for these input shapes."""
    with _opening(graph.title):
        return inferred(graph, shapes, graph.tensors.get)


def infer(graph: Graph) -> Graph:
    """The graph with its shapes and constants inferred from its inputs and weights."""
    return with_shapes(graph, {})


@contextmanager
def _opening(title: str) -> Iterator[None]:
    """Errors gain the file's name."""
    try:
        with collector_paused():
            yield
    except DecodeError as error:
        cause = f"is damaged, or its graphs are nested past the limit of {limits.MAX_SUBGRAPH_NESTING} levels"
        raise InputError(f"{title}: {cause}. Download or export it again.") from error
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(f"{title}: ") else f"{title}: {error}") from error


def _parse(file: OpenedFile) -> ModelProto:
    try:
        with wire.mapped(file) as buffer:
            return ModelProto.FromString(skeleton(buffer))
    except wire.WireError as error:
        raise InputError(f"is cut off or damaged: {error}. Download or export it again.") from error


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
    body = _with_removed_weights(read_body(proto.graph, storage), storage)
    check_closed(body)

    notes = [] if body.was_sorted else ["The file's ops are not in an order in which they can run, and were sorted."]
    problems = []
    if opsets[""] > (newest := defs.onnx_opset_version()):
        reason = f"Its opset, {opsets['']}, is newer than the installed onnx package's, {newest}: ops may have changed."
        problems.append(Problem(reason, "Upgrade onnx."))
    elif opsets[""] < 7:
        reason = f"Its opset, {opsets['']}, is older than 7, where broadcasting took its present meaning."
        problems.append(Problem(reason, "Convert it with `--to onnx`, which raises its opset."))
    return Graph(
        "onnx",
        as_text(proto.graph.name),
        body.nodes,
        {tensor.name: tensor for tensor in body.inputs} | dict(body.weights),
        tuple(tensor.name for tensor in body.inputs),
        body.outputs,
        metadata=metadata_of(proto),
        notes=tuple(notes),
        problems=tuple(problems),
        native=Model(opsets, functions, storage, proto, body),
    )


def _with_removed_weights(body: Body, storage: Storage) -> Body:
    """In a file whose initializers were deleted, what nothing defines is a weight of which only the name is left.

    Unless the file still gives its shape, it is an input, since every constant has one.
    """
    lost = set(body.captures)
    if not lost or body.weights or not any(node.traits.heavy and lost & set(node.inputs[1:]) for node in body.nodes):
        return body
    tensors = [body.declared(name) or Tensor(name) for name in body.captures if name not in body.outputs]
    weights = {t.name: replace(t, data=storage.lacking(t.name, STRIPPED)) for t in tensors if t.is_fixed}
    storage.absent[STRIPPED] = None
    inputs = (*body.inputs, *(tensor for tensor in tensors if tensor.name not in weights))
    return replace(body, weights=weights, inputs=inputs, captures=tuple(lost.intersection(body.outputs)))
