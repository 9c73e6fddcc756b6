"""Writing a Graph as a prototxt with its caffemodel."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.formats import wire
from inspector.formats.caffe.binary import encode_message
from inspector.formats.caffe.blobs import blob_parts
from inspector.formats.caffe.caffemodel import NET_LAYERS, V2
from inspector.formats.caffe.definition import REMARK, RULES, Definition, Entry
from inspector.formats.caffe.layers.shaping import Alias
from inspector.formats.caffe.naming import blob_names
from inspector.formats.caffe.net import Net, Original, contents, outline
from inspector.formats.caffe.problems import NO_WEIGHTS, SourceProblem
from inspector.formats.caffe.schema import ProtoSchema, schema_of
from inspector.formats.caffe.text import Message, format_message, format_scalar
from inspector.formats.caffe.wiring import names_beside
from inspector.graph import Graph, Missing, Node, Tensor

_INPUT_FIELDS = ("input", "input_dim", "input_shape")


def write(graph: Graph, path: Path, *, bare: bool = False) -> None:
    """Write the prototxt to `path`, and the weights beside it as a .caffemodel, unless the graph has none at all.

    A graph that is still wired as it was read keeps the rest of its files: other phases' layers, data layers and
    unused weights. If no layer has changed either, its caffemodel is copied. With `bare` none of that is kept, and
    every input is one that Caffe can be fed through.
    """
    weights = path.with_suffix(".caffemodel")
    if weights == path:
        raise InputError(f"{path.name}: give the name of the .prototxt, and the weights are written beside it.")
    for problem in (*graph.problems, *(problem for node in graph.nodes for problem in node.problems)):
        if isinstance(problem, SourceProblem):
            raise InputError(f"{graph.title} cannot be saved as it is. {problem}")
    net: Net = graph.native
    has_weights = NO_WEIGHTS not in graph.problems
    original = net.original if net.original and not bare and net.original.outline == outline(graph) else None
    definition = _restore(graph, original) if original else _describe(graph)
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as text:
        text.writelines(f"{REMARK}{name}: {format_scalar(value)}\n" for name, value in _remarks(graph, original))
        text.write(format_message(definition.header))
        for entry in definition.entries:
            text.write(format_message({"layer": [_message(entry) | {"blobs": [] if has_weights else entry.inline}]}))
    if original and original.weights_file and original.contents == contents(graph):
        with original.weights_file.open() as source, weights.open("wb") as stream:
            shutil.copyfileobj(source, stream)
    elif has_weights:
        spare = [Entry(-1, old.name, old.type, (), (), {}, old.blobs) for old in original.spare] if original else []
        with weights.open("wb") as stream:
            wire.write_parts(stream, _parts(definition, spare, schema_of(net.dialect), keep_doubles=bool(original)))


def own_files(graph: Graph) -> tuple[Path, ...]:
    """The prototxt and the caffemodel, if Caffe would make just this net of them, with inputs to feed it by."""
    original: Original | None = graph.native.original
    if not (original and original.weights_file and len(graph.files) == 2):
        return ()
    if original.outline != outline(graph) or original.contents != contents(graph):
        return ()
    layers, entries = {node.position for node in graph.nodes}, original.definition.entries
    is_plain = all(e.written.keys().isdisjoint(RULES) and (e.position in layers or e.type == "Input") for e in entries)
    is_sized = all(known.shape == graph.tensors[name].shape for name, known in original.inputs.items())
    if not (is_plain and is_sized) or any(node.label is not None or node.position < 0 for node in graph.nodes):
        return ()
    with original.weights_file.open():  # It raises if the file has changed.
        return graph.files


def node_text(graph: Graph, node: Node) -> str:
    """The layer as a prototxt has it."""
    bottoms, tops = (tuple(graph.tensors[name].file_name for name in names) for names in (node.inputs, node.outputs))
    return format_message({"layer": [_message(Entry(-1, node.file_name, node.op, bottoms, tops, node.native.written))]})


def _message(entry: Entry) -> Message:
    wired = {"name": [entry.name], "type": [entry.type], "bottom": list(entry.bottoms), "top": list(entry.tops)}
    return wired | entry.written


def _remarks(graph: Graph, original: Original | None) -> Iterator[tuple[str, str]]:
    if graph.native.is_settled:
        yield "dialect", graph.native.dialect
    if original:
        yield from (("output", name) for name in original.outputs)
        return
    read = {name for node in graph.nodes for name in (node.inputs[:1] if node.op == "Alias" else node.inputs)}
    if graph.producers.keys() - read != set(graph.outputs) or not graph.inputs:
        yield from (("output", name) for name in graph.outputs)


def _blobs(graph: Graph, node: Node) -> tuple[Tensor, ...]:
    """A layer that lacks weights is written without any, and so reads back as lacking them."""
    blobs = tuple(graph.tensors[name] for name in node.weights)
    return () if any(isinstance(blob.data, Missing) or not blob.is_fixed for blob in blobs) else blobs


def _dims(graph: Graph, name: str) -> Message:
    shape = graph.tensors[name].shape
    sizes = [graph.sizes.get(size) if isinstance(size, str) else size for size in shape or ()]
    if shape is None or None in sizes:
        way_out = "Give it with --shape (shapes= in Python)."
        raise InputError(f"{graph.title}: Caffe needs the shape of {name!r}, which is {shape_text(shape)}. {way_out}")
    return {"dim": sizes} if sizes else {}


def _input_layer(graph: Graph, name: str, tops: Sequence[str]) -> Entry:
    return Entry(-1, name, "Input", (), tuple(tops), {"input_param": [{"shape": [_dims(graph, top) for top in tops]}]})


def _input_fields(graph: Graph, names: Sequence[str]) -> Message:
    return {"input": list(names), "input_shape": [_dims(graph, name) for name in names]}


def _describe(graph: Graph) -> Definition:
    """The net that has just the graph's layers."""
    header: Message = {"name": [graph.name]} if graph.name else {}
    entries = []
    if "input_param" in schema_of(graph.native.dialect).fields(V2.message):
        names = names_beside(graph.by_name)
        entries += [_input_layer(graph, names.fresh(name), [name]) for name in graph.inputs]
    else:
        header |= _input_fields(graph, graph.inputs)
    blobs = blob_names(graph)
    for node in graph.nodes:
        bottoms, tops = (tuple(blobs[name] for name in names) for names in (node.inputs, node.outputs))
        if isinstance(node.native, Alias):
            written: Message = {"reshape_param": [{"shape": [_dims(graph, node.outputs[0])]}]}
            entries.append(Entry(-1, node.name, "Reshape", bottoms[:1], tops, written))
        else:
            entry = Entry(-1, node.name, node.op, bottoms, tops, node.native.written, _blobs(graph, node))
            entries.append(entry if entry.written.keys().isdisjoint(RULES) else entry.without(*RULES))
    return Definition(header, tuple(entries))


def _restore(graph: Graph, original: Original) -> Definition:
    """The net as its file had it, with the graph's settings, weights and input shapes."""
    header, entries = original.definition.header, {entry.position: entry for entry in original.definition.entries}
    if graph.name and header.get("name") != [graph.name]:
        header = header | {"name": [graph.name]}
    for node in graph.nodes:
        if entry := entries.get(node.position):
            blobs = _blobs(graph, node)
            # Stored weights go to the first layer of a name, so a later one needs a name of its own.
            name = node.name if blobs else entry.name
            entries[node.position] = replace(entry, name=name, type=node.op, written=node.native.written, blobs=blobs)
    reshaped = (known for name in graph.inputs if (known := original.inputs[name]).shape != graph.tensors[name].shape)
    for feeder in dict.fromkeys(known.entry for known in reshaped):
        if feeder is None:
            header = {key: values for key, values in header.items() if key not in _INPUT_FIELDS}
            header |= _input_fields(graph, original.definition.header["input"])
        else:
            layer = _input_layer(graph, feeder.name, [top for top in feeder.tops if top in graph.inputs])
            rules = {key: values for key, values in feeder.written.items() if key in RULES}
            entries[feeder.position] = replace(layer, written=rules | layer.written)
    return Definition(header, tuple(entries.values()))


def _parts(
    definition: Definition, spare: Sequence[Entry], schema: ProtoSchema, *, keep_doubles: bool
) -> Iterator[wire.Part]:
    """The caffemodel. Like Caffe's own it repeats the net, so that it opens alone, or else it holds only weights."""
    keep_doubles = keep_doubles and "double_data" in schema.fields("BlobProto")
    header, layers = (None if spare else _whole_net(definition, schema)) or (b"", {})
    if not layers:
        # A layer with no blobs stands in when there are none, since an empty file looks like a failed download.
        for entry in [entry for entry in (*spare, *definition.entries) if entry.blobs] or definition.entries[:1]:
            layers[entry] = encode_message({"name": [entry.name], "type": [entry.type]}, V2.message, schema)
    yield header
    for entry, fields in layers.items():
        sound = (blob for blob in entry.blobs if not isinstance(blob.data, Missing))
        blobs = (part for blob in sound for part in wire.nested(V2.blobs, blob_parts(blob, keep_doubles=keep_doubles)))
        yield from wire.nested(NET_LAYERS, [fields, *blobs])


def _whole_net(definition: Definition, schema: ProtoSchema) -> tuple[bytes, dict[Entry, bytes]] | None:
    """The net's own fields and each layer's, encoded; None if a copy of the net would do harm.

    Caffe stops at a stored layer that has no blobs and the name of one that needs some. And without a field that the
    dialect has no number for, the copy would be another net.
    """
    weighted = {entry.name for entry in definition.entries if entry.blobs}
    if any(entry.name in weighted and not entry.blobs for entry in definition.entries):
        return None
    try:
        header = encode_message(definition.header, "NetParameter", schema)
        return header, {entry: encode_message(_message(entry), V2.message, schema) for entry in definition.entries}
    except wire.WireError:
        return None
