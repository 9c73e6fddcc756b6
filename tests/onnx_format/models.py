"""Small ONNX models for the tests, and onnxruntime as their judge, used directly."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

from tests.conftest import SHARED

_CORPUS = SHARED / "corpus" / "onnx"
CORPUS = sorted(folder.name for folder in _CORPUS.glob("*/") if any(folder.glob("*.onnx")))


def parse(text, opset=17, weights=None, **domains):
    """A model in ONNX's text syntax. The domain `local` is imported for functions."""
    imports = ", ".join(f'"{name}": {version}' for name, version in {"": opset, "local": 1, **domains}.items())
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in (weights or {}).items())
    return model


def function(text, opset=17):
    return f'\n<domain: "local", opset_import: ["": {opset}, "local": 1]>\n{text}'


def one_op(op, opset, operands, outputs=1, *, constants=False, **attrs):
    """A model of one op, and its inputs. Only the first operand is an input, and with `constants` none is."""
    names = ["" if values is None else f"x{index}" for index, values in enumerate(operands)]
    given = {name: np.asarray(values) for name, values in zip(names, operands, strict=True) if name}
    inputs = {} if constants else {"x0": given.pop("x0")}
    node = helper.make_node(op, names, [f"y{index}" for index in range(outputs)], **attrs)
    graph = helper.make_graph(
        [node],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
        [numpy_helper.from_array(values, name) for name, values in given.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), inputs


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def saved(model, folder, name="model.onnx", **options):
    onnx.save(model, folder / name, **options)
    return folder / name


def judged(model, inputs):
    """Every tensor that the model's nodes write, by onnxruntime."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name]
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(exposed.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_agrees(graph, values):
    """Every tensor has onnxruntime's shape and type, and every constant its values."""
    for name, want in values.items():
        if isinstance(want, np.ndarray):
            tensor = graph.tensors[name]
            assert (tensor.shape, tensor.dtype) == (want.shape, want.dtype), name
            if tensor.is_constant:
                np.testing.assert_allclose(tensor.read(), want, rtol=1e-6, atol=1e-7, err_msg=name)
