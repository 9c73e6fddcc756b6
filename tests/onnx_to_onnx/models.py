"""Small models in ONNX's text form, and plain onnxruntime as the judge of their conversions."""

import numpy as np
import onnx
import onnxruntime

import inspector
from inspector.formats.onnx import to_proto


def model(signature, body, opset=18, extra="", **weights):
    """A weight is an array, or a shape for seeded positive values."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    proto = onnx.parser.parse_model(f"{header} g {signature} {{ {body} }} {extra}")
    random = np.random.default_rng(1)
    for name, values in weights.items():
        array = random.uniform(0.5, 1.5, values).astype(np.float32) if isinstance(values, tuple) else np.asarray(values)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def run(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)


def seeded(proto, size):
    """Inputs in which the dynamic axes have different sizes, from this one up."""
    random, sizes = np.random.default_rng(size), {}

    def values(info):
        kind = info.type.tensor_type
        shape = [dim.dim_value or sizes.setdefault(dim.dim_param, size + len(sizes)) for dim in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        return np.asarray(random.normal(size=shape) if dtype.kind == "f" else np.full(shape, size % 2 * 3), dtype)

    return {info.name: values(info) for info in proto.graph.input}


def converted(source, to="onnx", **options):
    """The conversion and its file, which passes ONNX's checker, onnxruntime at two sizes, and our own comparison."""
    conversion = inspector.convert(source, to, **options)
    conversion.check_complete()
    proto = to_proto(conversion.result)
    onnx.checker.check_model(proto, full_check=True)
    for size in (3, 6):
        inputs = seeded(source, size)
        for got, want in zip(run(proto, inputs), run(source, inputs), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
    report = inspector.compare(conversion)
    assert report.ok, report.summary()
    return conversion, proto


def ops(proto):
    return " ".join(node.op_type for node in proto.graph.node)
