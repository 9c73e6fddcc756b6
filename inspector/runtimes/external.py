"""The runtimes that users install themselves: real Caffe, OpenCV 4 and 5, and Rockchip's simulator."""

import importlib.util
import os
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from inspector.base.errors import InputError, RunError
from inspector.formats import with_shapes
from inspector.graph import Graph, Tensor
from inspector.runtimes.runtime import Arrays, WholeModel
from inspector.runtimes.staging import Loaded, StagedRuntime, fitted
from inspector.workers import Process, RemoteNet, process_for


class _External(StagedRuntime):
    stage_bytes = 1 << 30
    library: str
    variable: str
    """The environment variable that names its Python."""

    @property
    def process(self) -> Process:
        return process_for(self.library, self.variable)

    def describe(self) -> str:
        return self.title if self.absence() else f"{self.title.split()[0]} {self.process.about()['version']}"

    def absence(self) -> str | None:
        python = os.environ.get(self.variable)
        if not python:
            return f"{self.title} is absent: set {self.variable} to a Python that can import {self.library}."
        return None if shutil.which(python) else f"{self.variable} is {python}, which is not a program."


def _load_caffe(graph: Graph, net: RemoteNet, header: str = "", files: Sequence[Path] = (), **options: bool) -> None:
    """From `files`, or else from a scratch copy."""
    from inspector.formats import caffe

    for node in graph.nodes:
        if node.blocking:  # Caffe would carry on with random weights, or with a field left out.
            raise RunError(str(node.blocking[0]), node.name)
        if node.op == "Python":
            raise RunError(
                "It would import the module that the model names, and a model's code is never run", node.name
            )
    with tempfile.TemporaryDirectory(prefix="graph-inspector-") as folder:
        model, weights = files or (Path(folder, "model.prototxt"), Path(folder, "model.caffemodel"))
        if not files:
            caffe.write(graph, model, bare=True)
        if header:
            model.write_text(header + model.read_text("utf-8"), "utf-8")
        net.call("load", model=str(model.absolute()), weights=str(weights.absolute()), **options)


def _load_onnx(graph: Graph, net: RemoteNet, **options: str) -> None:
    from inspector.formats.onnx.model import standalone
    from inspector.formats.onnx.writer import model_file

    with model_file(graph, lambda: standalone(graph)) as path:
        net.call("load", model=str(path), **options)


class _ExternalOnnx(_External):
    formats: tuple[str, ...] = ("onnx",)
    needs_context = True

    def open_whole(self, graph: Graph) -> WholeModel:
        self.check(graph)
        loaded, outputs = self.load(graph), [name for name in graph.outputs if name in graph.producers]
        return lambda inputs: dict(zip(outputs, loaded(inputs), strict=True))


def _check_ports(graph: Graph) -> None:
    from inspector.formats.onnx.values import is_foreign

    for name in (*graph.inputs, *graph.outputs):
        dtype = graph.tensors[name].dtype
        if dtype is None or dtype.kind not in "biuf" or is_foreign(dtype):
            raise RunError(f"it cannot exchange {name!r}, whose type is {dtype or 'not a known tensor type'}")


def _load_in_opencv(graph: Graph, process: Process) -> Loaded:
    _check_ports(graph)
    outputs = {name: name for name in graph.outputs if name in graph.producers}
    return partial(_run_opencv, RemoteNet(process, partial(_load_onnx, graph)), graph, "tensors", outputs)


def _top(graph: Graph, name: str) -> tuple[str, int]:
    return graph.producers[name].name, graph.producers[name].outputs.index(name)


def _has_state(graph: Graph) -> bool:
    return any(node.op in ("LSTM", "RNN") for node in graph.nodes)


class _ExternalCaffe(_External):
    formats: tuple[str, ...] = ("caffe",)

    @abstractmethod
    def outputs(self, net: RemoteNet, graph: Graph, blobs: Mapping[str, str], inputs: Arrays) -> list[np.ndarray]:
        """Run the whole net. `blobs` names the blob that holds each computed output."""

    def open_whole(self, graph: Graph) -> WholeModel:
        from inspector.formats.caffe.naming import blob_names
        from inspector.formats.caffe.writing import own_files

        @lru_cache(1)
        def load(*shapes: tuple[int, ...]) -> tuple[RemoteNet, Graph, dict[str, str]]:
            """The net is loaded at the sizes of its inputs, as some layers take theirs once and for all."""
            sizes = dict(zip(graph.inputs, shapes, strict=True))
            is_same = all(graph.tensors[name].shape == shape for name, shape in sizes.items())
            sized = graph if is_same else with_shapes(graph, sizes)
            files, outputs = own_files(sized), [name for name in sized.outputs if name in sized.producers]
            blobs = {name: sized.tensors[name].file_name for name in outputs} if files else blob_names(sized)
            net = RemoteNet(self.process, partial(_load_caffe, sized, files=files))
            return net, sized, {name: blobs[name] for name in outputs}

        def run(inputs: Arrays) -> dict[str, np.ndarray]:
            net, sized, blobs = load(*(inputs[name].shape for name in graph.inputs))
            return dict(zip(blobs, self.outputs(net, sized, blobs, inputs), strict=True))

        self.check(graph)
        return run


class Caffe(_ExternalCaffe):
    name = library = "caffe"
    title = "Caffe"
    variable = "CAFFE_PYTHON"

    def supports(self, graph: Graph) -> bool:
        """Whether BVLC's release 1.0 has all the graph's layers and fields."""
        from inspector.formats.caffe import dialect_named

        release = dialect_named("bvlc-1.0")
        return not any(node.op != "Alias" and release.lacks(node) for node in graph.nodes)

    def load(self, graph: Graph) -> Loaded:
        # Each top is fetched as soon as it is written, so layers may work in place as they do in the model's file.
        ends = tuple(name for name in graph.outputs if not graph.readers[name])
        net = RemoteNet(self.process, partial(_load_caffe, replace(graph, outputs=ends)))

        def run(inputs: Arrays) -> Iterator[np.ndarray]:
            net.prepare(afresh=_has_state(graph))
            net.call("feed", inputs=inputs)
            for name in graph.outputs:
                layer, top = _top(graph, name)
                yield net.call("forward", layer=layer, top=top)

        return run

    def outputs(self, net: RemoteNet, graph: Graph, blobs: Mapping[str, str], inputs: Arrays) -> list[np.ndarray]:
        net.prepare(afresh=_has_state(graph))
        return net.call("outputs", inputs=inputs, wanted=[*blobs.values()])

    def backward(self, graph: Graph, inputs: Arrays, gradients: Arrays) -> dict[str, np.ndarray]:
        """From the gradients of the graph's outputs, Caffe's gradients of its inputs and weights, by name.

        An output that `gradients` leaves out has none.
        """
        self.check(graph)
        values = fitted(graph, inputs)
        graph = with_shapes(graph, {name: array.shape for name, array in values.items()})
        for name in gradients:
            if name not in graph.producers or graph.readers[name]:
                raise InputError(
                    f"{graph.title}: Caffe takes a gradient only for a top that no layer reads, not {name!r}."
                )
        blobs = {name: (node.name, index) for node in graph.nodes for index, name in enumerate(node.weights)}
        net = RemoteNet(self.process, partial(_load_caffe, graph, header="force_backward: true\n"))
        try:
            net.prepare()
            net.call("feed", inputs=values)
            tops = [(*_top(graph, name), np.asarray(gradient, np.float32)) for name, gradient in gradients.items()]
            return net.call("backward", tops=tops, blobs=blobs)
        except RunError as error:
            raise RunError(f"{graph.title}: Caffe's backward pass fails: {error}.", error.node) from error


class OpenCV4(_ExternalCaffe, _ExternalOnnx):
    name = "opencv4"
    formats = ("caffe", "onnx")
    title = "OpenCV 4"
    library = "cv2"
    variable = "OPENCV4_PYTHON"

    def open_whole(self, graph: Graph) -> WholeModel:
        return (_ExternalOnnx if graph.format == "onnx" else _ExternalCaffe).open_whole(self, graph)

    def load(self, graph: Graph) -> Loaded:
        if graph.format == "onnx":
            return partial(_with_inner_truths_as_floats, graph, _load_in_opencv(graph, self.process))
        # OpenCV calls some layers after their tops, so both get the same new name. No layer then works in place.
        names = {name: name for name in graph.inputs}
        for index, node in enumerate(graph.nodes):
            names.update((name, f"layer@{index}" + f"@{top}" * bool(top)) for top, name in enumerate(node.outputs))
        apart = _renamed(graph, names)
        net = RemoteNet(self.process, partial(_load_caffe, apart, fuses=False))
        return partial(_run_opencv, net, graph, "tops", {old: (*_top(apart, names[old]), "") for old in graph.outputs})

    def outputs(self, net: RemoteNet, graph: Graph, blobs: Mapping[str, str], inputs: Arrays) -> list[np.ndarray]:
        tops = {name: (*_top(graph, name), blob) for name, blob in blobs.items()}
        return _run_opencv(net, graph, "tops", tops, inputs)


def _with_inner_truths_as_floats(graph: Graph, loaded: Loaded, inputs: Arrays) -> Iterable[np.ndarray]:
    """OpenCV 4 takes no bool array, and holds truth values as floats. A part of a model is fed them that way."""
    own = {tensor.name for tensor in graph.native.body.inputs} if graph.native.body else graph.inputs
    return loaded({n: x.astype(np.float32) if x.dtype == bool and n not in own else x for n, x in inputs.items()})


def _renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    def new(old: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    nodes = [replace(node, inputs=new(node.inputs), outputs=new(node.outputs)) for node in graph.nodes]
    tensors = zip(new(graph.tensors), graph.tensors.values(), strict=True)
    return replace(
        graph,
        nodes=tuple(replace(node, name=(*node.outputs, node.name)[0]) for node in nodes),
        tensors={name: replace(tensor, name=name, label="") for name, tensor in tensors},
        outputs=new(graph.outputs),
    )


class OpenCV(_ExternalOnnx):
    name = "opencv"
    title = "OpenCV"
    library = "cv2"
    runs_in_background = True

    @property
    def process(self) -> Process:
        return process_for(self.library)

    def absence(self) -> str | None:
        return None if importlib.util.find_spec("cv2") else "OpenCV is absent: install opencv-python-headless."

    def load(self, graph: Graph) -> Loaded:
        return _load_in_opencv(graph, self.process)


class Rknn(_ExternalOnnx):
    """The simulator of rknn-toolkit2, for an RK3588 and without quantization."""

    name = library = "rknn"
    title = "RKNN"
    variable = "RKNN_PYTHON"
    precision = np.dtype(np.float16)

    def load(self, graph: Graph) -> Loaded:
        def send(net: RemoteNet) -> None:
            with tempfile.TemporaryDirectory(prefix="graph-inspector-") as folder:
                _load_onnx(graph, net, folder=folder)

        def run(inputs: Arrays) -> list[np.ndarray]:
            net.prepare()
            results = net.call("outputs", inputs=[inputs[name] for name in graph.inputs])
            if len(results) != len(graph.outputs):
                raise RunError(f"it gives {len(results)} outputs, not {len(graph.outputs)}")
            named = zip(graph.outputs, results, strict=True)
            return [_restored(graph.tensors[name], values) for name, values in named if name in graph.producers]

        _check_ports(graph)
        net = RemoteNet(self.process, send)
        return run


def _run_opencv(
    net: RemoteNet, graph: Graph, method: str, wanted: Mapping[str, object], inputs: Arrays
) -> list[np.ndarray]:
    """`wanted` says, for each tensor, how `method` is asked for it."""
    net.prepare()
    results = net.call(method, inputs=inputs, wanted=[*wanted.values()])
    return [_restored(graph.tensors[name], values) for name, values in zip(wanted, results, strict=True)]


def _restored(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """Runtimes add and drop axes of size 1, and widen some types. Any other difference is a fault, and stays."""
    if tensor.dtype is not None and (values.dtype.kind == tensor.dtype.kind or tensor.dtype == bool or not values.size):
        values = values.astype(tensor.dtype, copy=False)
    if tensor.is_fixed and (
        values.squeeze().shape == tuple(n for n in tensor.dims if n != 1) or values.size == tensor.size == 0
    ):
        return values.reshape(tensor.dims)
    if tensor.shape is not None and len(tensor.shape) == 1 and values.ndim == 2 and 1 in values.shape:
        return values.ravel()
    return values
