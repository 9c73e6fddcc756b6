"""The built-in Caffe runtime: each layer's own forward pass, in NumPy."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from inspector.base.errors import InputError, RunError
from inspector.base.progress import track
from inspector.base.text import shape_text
from inspector.formats.caffe import LayerError, with_shapes
from inspector.formats.caffe.shapes import fit
from inspector.graph import Graph, Held, Node, Shape, Tensor
from inspector.graph.sizes import shapes_differ
from inspector.graph.traversal import ReadsLeft
from inspector.runtimes.runtime import Arrays, Runtime, Session
from inspector.runtimes.staging import fitted

_BUFFER = 1024
"""NumPy copies a broadcast operand into its buffer where planes are smaller than that, which doubles the time of Scale
and BatchNorm at the default of 8192. The setting ends with the `errstate` block that it is made in."""


class Interpreter(Runtime):
    name = "numpy"
    formats = ("caffe",)
    optimises = False
    runs_in_background = True

    def describe(self) -> str:
        return f"the built-in Caffe interpreter (NumPy {np.__version__})"

    def open(self, graph: Graph, tensors: Sequence[str] | None = None) -> Session:
        return _NetSession(graph, tensors, keep_weights=True)

    def run(self, graph: Graph, inputs: Arrays, tensors: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        return dict(_NetSession(graph, tensors, keep_weights=False)(inputs))

    def profile(self, graph: Graph, inputs: Arrays, repeat: int) -> list[tuple[str, float]]:
        """Each layer runs when its first top is asked for, so the time between two yields is that layer's."""
        session, samples = self.open(graph, [node.writes[0] for node in graph.nodes if node.writes]), []
        for _ in range(repeat):
            start = time.perf_counter()
            for name, _values in session(inputs):
                samples.append((graph.producers[name].name, time.perf_counter() - start))
                start = time.perf_counter()
        return samples


class _NetSession:
    """Runs the layers that the wanted tensors need. As a Caffe net does, it reshapes to the arrays that it is given."""

    def __init__(self, graph: Graph, tensors: Sequence[str] | None, *, keep_weights: bool) -> None:
        if graph.format != "caffe":
            raise RunError(f"{graph.title} is not a Caffe model, and the NumPy interpreter runs no other kind.")
        graph.check_usable()
        self.wanted = dict.fromkeys(graph.tensor(name).name for name in (graph.outputs if tensors is None else tensors))
        self.graph = self.shaped = graph.cut(outputs=self.wanted) if self.wanted else graph.part(())
        self.keep_weights = keep_weights
        self.weights: dict[Tensor, np.ndarray] = {}

    def __call__(self, inputs: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        live = {name: np.asarray(values, np.float32) for name, values in fitted(self.graph, inputs).items()}
        if any(self.shaped.tensors[name].shape != values.shape for name, values in live.items()):
            self.shaped = with_shapes(self.graph, {name: values.shape for name, values in live.items()})
            kept = set(self.shaped.tensors.values())
            self.weights = {tensor: values for tensor, values in self.weights.items() if tensor in kept}
        graph = self.shaped
        yield from ((name, self._value(graph, name, live)) for name in self.wanted if name not in graph.producers)

        reads_left = ReadsLeft(name for node in graph.nodes for name in node.inputs)
        for node in track(graph.nodes, "Running"):
            for name, values in zip(node.outputs, self._forward(graph, node, live), strict=True):
                if reads_left[name]:
                    live[name] = values
                if name in self.wanted:
                    yield name, values
            reads_left.release(node.inputs, live)

    def _value(self, graph: Graph, name: str, live: Arrays) -> np.ndarray:
        return live[name] if name in live else self._read(graph.tensors[name])

    def _read(self, tensor: Tensor) -> np.ndarray:
        if tensor in self.weights:
            return self.weights[tensor]
        values = np.asarray(tensor.read(), np.float32)
        if self.keep_weights and self.shaped.tensors.get(tensor.name) is tensor:
            # A Parameter layer hands its blob to the caller, who must not change what later runs use.
            self.weights[tensor] = values = Held(values).read()
        return values

    def _forward(self, graph: Graph, node: Node, live: Arrays) -> Sequence[np.ndarray]:
        try:
            if blocking := node.blocking:
                raise LayerError(blocking[0].reason, blocking[0].way_out)
            bottoms = [self._value(graph, name, live) for name in node.inputs]
            blobs = [graph.tensors[name] for name in node.weights]
            shapes: Sequence[Shape | None] = [graph.tensors[name].shape for name in node.outputs]
            if any(graph.tensors[name].shape != x.shape for name, x in zip(node.inputs, bottoms, strict=True)):
                # The sizes depend on the data, so they could not be checked before.
                shapes, blobs = fit(node.native, [x.shape for x in bottoms], blobs, loose=graph.native.dialect == "ppl")
            return _compute(node, bottoms, [self._read(blob) for blob in blobs], shapes)
        except (LayerError, MemoryError) as error:
            cause = "There is not enough memory for it." if isinstance(error, MemoryError) else error
            raise RunError(
                f"{graph.title}: cannot run the {node.op} layer {node.name!r}. {cause}", node.name
            ) from error


def _compute(
    node: Node, bottoms: list[np.ndarray], blobs: list[np.ndarray], shapes: Sequence[Shape | None]
) -> list[np.ndarray]:
    empty = [Tensor("", shape=shape) for shape in shapes if shape and 0 in shape and None not in shape]
    if len(empty) == len(shapes):
        return [np.empty(top.dims, np.float32) for top in empty]
    try:
        with np.errstate(all="ignore"):  # Caffe gives NaN and infinity without a word, and comparing reports them.
            np.setbufsize(_BUFFER)
            tops = [np.asarray(top, np.float32) for top in node.native.forward(bottoms, blobs)]
    except InputError:
        raise
    except (ValueError, IndexError, ZeroDivisionError) as error:
        # An empty bottom, or scratch space past NumPy's limit.
        raise LayerError(f"NumPy cannot compute it at these sizes: {error}.") from error
    for top, shape in zip(tops, shapes, strict=True):
        if shape is not None and shapes_differ(top.shape, shape):
            raise LayerError(f"Its forward pass gave {shape_text(top.shape)}, and its shapes say {shape_text(shape)}.")
    return tops
