"""Small nets written in a line or two, for tests."""

from dataclasses import replace

import numpy as np

from inspector.formats import caffe, wire
from inspector.runtimes.interpreter import Interpreter


def inputs_text(**shapes):
    return "".join(f'input: "{name}" input_shape {{ dim: {list(shape)} }}\n' for name, shape in shapes.items())


def layer(kind, bottoms="x", tops="y", fields="", name=None):
    """A layer's text. Bottoms and tops are separated by spaces, and it is named after its first top."""
    wiring = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in tops.split()]
    name = name or (tops.split() or [kind])[0]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wiring)} {fields} }}\n'


def blobs_text(*arrays):
    """Weights as a prototxt can hold them."""
    arrays = [np.asarray(array, np.float32) for array in arrays]
    return " ".join(f"blobs {{ shape {{ dim: {list(a.shape)} }} data: {a.ravel().tolist()} }}" for a in arrays)


def run(text, dialect=None, **inputs):
    """The outputs of these layers on these arrays."""
    arrays = {name: np.asarray(values, np.float32) for name, values in inputs.items()}
    graph = caffe.parse(inputs_text(**{name: x.shape for name, x in arrays.items()}) + text, dialect=dialect)
    return Interpreter().run(graph, arrays)


def problems(graph):
    """All that blocks a graph, as one text."""
    found = [*graph.problems, *(problem for node in graph.nodes for problem in node.problems)]
    return " ".join(str(problem) for problem in found if problem.blocks)


def rewritten(graph):
    """The graph with equal blobs in place of its own, so that saving encodes them and does not copy their file."""
    return replace(graph, tensors={name: replace(tensor) for name, tensor in graph.tensors.items()})


def blob_bytes(array, values=None):
    """A BlobProto; `values` are its encoded values if they are not to be packed floats."""
    array = np.asarray(array, "<f4")
    shape = wire.bytes_field(7, wire.bytes_field(1, b"".join(map(wire.varint, array.shape))))
    return shape + (wire.bytes_field(5, array.tobytes()) if values is None else values)


def stored_layer(name, kind, *blobs, extra=b""):
    """One layer of a caffemodel. A blob is an array, or a BlobProto's bytes."""
    encoded = (wire.bytes_field(7, blob if isinstance(blob, bytes) else blob_bytes(blob)) for blob in blobs)
    head = wire.bytes_field(1, name.encode()) + wire.bytes_field(2, kind.encode())
    return wire.bytes_field(100, head + b"".join(encoded) + extra)


def opened(folder, text, *stored, **options):
    """Write a prototxt and a caffemodel, and read them."""
    (folder / "net.prototxt").write_text(text, "utf-8")
    (folder / "net.caffemodel").write_bytes(b"".join(stored))
    return caffe.read(folder / "net.prototxt", folder / "net.caffemodel", **options)
