"""onnxruntime sessions from graphs."""

import ctypes
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, defs, numpy_helper

from inspector.base.errors import InputError, RunError
from inspector.formats.onnx.body import make_node
from inspector.formats.onnx.engines.feeding import Loaded, weights_as_inputs, with_untyped_results
from inspector.formats.onnx.model import make_graph, ops_used, standalone
from inspector.formats.onnx.values import code_of, dtype_of, is_foreign, is_packed, variable
from inspector.formats.onnx.writer import to_bytes
from inspector.graph import Graph, Node, Tensor

CPU = "CPUExecutionProvider"

_ONE_THREAD_BYTES = 1 << 18
"""For less than this, starting threads takes longer than the work."""

_KERNELS: dict[Hashable, bool] = {}


def plain_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # Each result is then freed on its own. Reuse also trusts ONNX's inferred shapes, which ceil_mode makes wrong.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def load(graph: Graph, provider: str = CPU, options: onnxruntime.SessionOptions | None = None) -> Loaded:
    return Session(graph, provider, options or plain_options())


class Session:
    def __init__(self, graph: Graph, provider: str, options: onnxruntime.SessionOptions) -> None:
        if all(t.is_fixed for t in graph.tensors.values()) and _size(graph) < _ONE_THREAD_BYTES:
            options.intra_op_num_threads = 1
        self.outputs = list(graph.outputs)
        self.is_raw = any(is_foreign(graph.tensors[name].dtype) for name in graph.outputs)
        self.weights: dict[str, Any] = {}
        opset = usable_opset(graph)
        if opset is None:
            raise RunError(f"it has ops of opset {graph.native.opsets['']}, and onnxruntime stops at {newest_opset()}")
        # Optimisers need to see the weights.
        if options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL:
            graph, self.weights = weights_as_inputs(graph)
        self.session = _start(with_untyped_results(standalone(graph, opset)), provider, options)

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        with _as_run_error():
            feed = {name: _to_runtime(value, self.is_raw) for name, value in (*inputs.items(), *self.weights.items())}
            if self.is_raw:
                return [_from_runtime(value) for value in self.session.run_with_ort_values(self.outputs, feed)]
            return self.session.run(self.outputs, feed)


def _size(graph: Graph) -> int:
    return sum(tensor.nbytes for tensor in graph.tensors.values())


def _start(graph: Graph, provider: str, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    encoded = to_bytes(graph)
    with _as_run_error():
        return onnxruntime.InferenceSession(encoded, options, providers=[provider], enable_fallback=0)


@contextmanager
def _as_run_error() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Its errors share no base class.
        said = re.sub(
            r"\[ONNXRuntimeError\] : \d+ : (FAIL : )?|\S*onnxruntime\S*\.(?:cc|h):\d+ (?:.*?\) )?", "", str(error)
        )
        raise RunError(" ".join(said.split())[:600].rstrip(".")) from error


def _to_runtime(value: Any, is_raw: bool) -> Any:
    """onnxruntime exchanges the types that are not NumPy's own only as raw memory."""
    if not isinstance(value, np.ndarray) or not (is_raw or is_foreign(value.dtype)):
        return value
    made = onnxruntime.OrtValue.ortvalue_from_shape_and_type(value.shape, code_of(value.dtype))
    content = numpy_helper.from_array(value).raw_data if is_packed(value.dtype) else value.tobytes()
    ctypes.memmove(made.data_ptr(), content, min(len(content), made.tensor_size_in_bytes()))
    return made


def _from_runtime(value: onnxruntime.OrtValue) -> np.ndarray:
    if not is_foreign(dtype_of(value.element_type())):
        return value.numpy()
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=content))


@cache
def newest_opset() -> int:
    """onnxruntime trails the onnx package, and says by how much only when it refuses a model."""
    node, tensor = make_node("copy", "Identity", ["x"], ["y"]), Tensor("x", np.dtype(np.float32), ())
    for opset in range(defs.onnx_opset_version(), 7, -1):
        if _error_of(make_graph("probe", [node], [tensor], ["x"], ["y"], opset)) is None:
            return opset
    return 7


def _error_of(graph: Graph) -> str | None:
    options = plain_options()
    options.intra_op_num_threads = 1
    try:
        _start(with_untyped_results(graph), CPU, options)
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
    if (key := (node.domain, node.op, opset, types, node.attrs.get("layout") == 1)) not in _KERNELS or getattr(
        node.attrs, "bodies", None
    ):
        operands = {name: variable(graph.tensors[name], name) for name in node.reads}
        results = {name: Tensor(name) for name in node.writes}
        alone = replace(graph, nodes=(node,), tensors=operands | results, inputs=tuple(operands), outputs=node.writes)
        error = _error_of(standalone(alone, opset)) or ""
        _KERNELS[key] = not re.search(
            "NOT_IMPLEMENTED|are not supported|not a registered function|No Op registered", error
        )
    return _KERNELS[key]
