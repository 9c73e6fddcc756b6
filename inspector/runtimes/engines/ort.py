"""onnxruntime sessions from graphs. They live in a process of their own, as some models make onnxruntime abort."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from onnx import TensorProto, defs, numpy_helper

from inspector.base.errors import RunError, VersionError
from inspector.formats.onnx.body import make_node
from inspector.formats.onnx.model import make_graph, ops_used, standalone
from inspector.formats.onnx.values import code_of, is_foreign, variable
from inspector.formats.onnx.writer import model_file, to_bytes
from inspector.graph import Graph, Node, Stored, Tensor
from inspector.runtimes.engines.feeding import weights_as_inputs, with_untyped_results
from inspector.workers import RemoteNet
from inspector.workers import onnxruntime_process as process

CPU = "CPUExecutionProvider"

_ONE_THREAD_BYTES = 1 << 18
"""For less than this, starting threads takes longer than the work."""

_PREPACKED_BYTES = 1 << 30
"""Prepacking copies every weight. Without it, larger ones stay mapped from their file."""

_KERNELS: dict[Hashable, bool] = {}


class GraphSession:
    """Runs each op as it is written, unless it is `optimised`. `profile` starts the path of a file for timings."""

    def __init__(self, graph: Graph, provider: str = CPU, *, optimised: bool = False, profile: str = "") -> None:
        opset = _opset_to_load(graph)
        self.outputs = graph.outputs
        self.raw = [name for name in graph.outputs if is_foreign(graph.tensors[name].dtype)]
        tensors = graph.tensors.values()
        is_small = all(t.is_fixed for t in tensors) and sum(t.nbytes for t in tensors) < _ONE_THREAD_BYTES
        fed, weights = (graph, {}) if optimised else weights_as_inputs(graph)  # Optimisers need to see the weights.

        def load(net: RemoteNet) -> None:
            _load(net, standalone(fed, opset), provider, optimised, threads=1 if is_small else 0, profile=profile)
            for name, weight in weights.items():
                if isinstance(data := weight.data, Stored) and not is_foreign(data.dtype):
                    with data.file.open():  # It raises if the file has changed.
                        place = {"path": data.file.path, "offset": data.offset, "dtype": data.dtype.str}
                        net.call("hold_from_file", name=name, shape=data.shape, **place)
                else:
                    net.call("hold", inputs={name: _to_runtime(weight.read())})

        self.net = RemoteNet(process(), load)
        self.net.prepare()

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        self.net.prepare()
        feeds = {name: _to_runtime(value) for name, value in inputs.items()}
        results = self.net.call("run", inputs=feeds, outputs=self.outputs, raw=self.raw)
        return [_from_raw(**v) if name in self.raw else v for name, v in zip(self.outputs, results, strict=True)]


class FileSession(GraphSession):
    """The model with onnxruntime's default options, from its own file if it has one."""

    def __init__(self, graph: Graph, provider: str = CPU) -> None:
        self.outputs = tuple(name for name in graph.outputs if name in graph.producers)
        self.raw = [name for name in self.outputs if is_foreign(graph.tensors[name].dtype)]
        is_large = sum(tensor.nbytes for tensor in graph.weights) > _PREPACKED_BYTES

        def load(net: RemoteNet) -> None:
            with model_file(graph, lambda: with_untyped_results(standalone(graph, _opset_to_load(graph)))) as path:
                net.call("load", model=str(path), provider=provider, prepacks=not is_large)

        self.net = RemoteNet(process(), load)
        try:
            self.net.prepare()
        except RunError as error:
            if re.search("Unsupported model IR version|support for domain \\S+ is till opset", str(error)):
                raise VersionError(str(error)) from error
            raise


def _opset_to_load(graph: Graph) -> int:
    if (opset := usable_opset(graph)) is None:
        raise RunError(f"it has ops of opset {graph.native.opsets['']}, and onnxruntime stops at {newest_opset()}")
    return opset


def _load(
    net: RemoteNet, graph: Graph, provider: str = CPU, optimised: bool = False, threads: int = 1, profile: str = ""
) -> None:
    model = np.frombuffer(to_bytes(with_untyped_results(graph)), np.uint8)
    net.call("load", model=model, provider=provider, optimised=optimised, threads=threads, profile=profile)


def _to_runtime(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or not is_foreign(value.dtype):
        return value
    content = np.frombuffer(numpy_helper.from_array(value).raw_data, np.uint8)
    return {"dims": value.shape, "data_type": code_of(value.dtype), "raw_data": content}


def _from_raw(dims: list[int], data_type: int, raw_data: np.ndarray) -> np.ndarray:
    return numpy_helper.to_array(TensorProto(dims=dims, data_type=data_type, raw_data=raw_data.tobytes()))


def newest_opset() -> int:
    return _newest_opset(process().python)


@cache
def _newest_opset(python: str) -> int:
    """onnxruntime trails the onnx package, and says by how much only when it refuses a model."""
    node, tensor = make_node("copy", "Identity", ["x"], ["y"]), Tensor("x", np.dtype(np.float32), ())
    for opset in range(defs.onnx_opset_version(), 7, -1):
        if _error_of(make_graph("probe", [node], [tensor], ["x"], ["y"], opset)) is None:
            return opset
    return 7


def _error_of(graph: Graph) -> str | None:
    process().start()  # If it cannot start, that is an error, and says nothing of the graph.
    try:
        RemoteNet(process(), partial(_load, graph=graph)).prepare()
    except RunError as error:
        return str(error)
    return None


def usable_opset(graph: Graph) -> int | None:
    """The graph's opset; or onnxruntime's newest, if the graph's is newer but has changed none of its ops."""
    opset = graph.native.opsets[""]
    if opset <= 21 or opset <= newest_opset():
        return opset
    ops = {op for domain, op, _ in ops_used(graph.native, graph.nodes) if not domain and defs.has(op)}
    is_same = all(defs.has(op, opset) and defs.get_schema(op, opset).since_version <= newest_opset() for op in ops)
    return newest_opset() if is_same else None


def can_run(graph: Graph) -> bool:
    """Whether onnxruntime takes the graph's opset, and has each standard op for the types that it is used with."""
    opset = usable_opset(graph)
    return opset is not None and all(_has_kernel(graph, node, opset) for node in graph.nodes)


def _has_kernel(graph: Graph, node: Node, opset: int) -> bool:
    if node.domain not in ("", "ai.onnx.preview", "ai.onnx.preview.training") or node.op == "Constant":
        return True
    types = tuple(graph.tensors[name].dtype for name in (*node.reads, *node.writes))
    if (
        key := (process().python, node.domain, node.op, opset, types, node.attrs.get("layout") == 1)
    ) not in _KERNELS or getattr(node.attrs, "bodies", None):
        operands = {name: variable(graph.tensors[name], name) for name in node.reads}
        results = {name: Tensor(name) for name in node.writes}
        alone = replace(graph, nodes=(node,), tensors=operands | results, inputs=tuple(operands), outputs=node.writes)
        error = _error_of(standalone(alone, opset)) or ""
        _KERNELS[key] = not re.search(
            "NOT_IMPLEMENTED|are not supported|not a registered function|No Op registered", error
        )
    return _KERNELS[key]
