"""Writing small Caffe nets, and running what they convert to."""

import cv2
import numpy as np
import onnx
import onnxruntime

from inspector.conversion import convert
from inspector.conversion.to_onnx import OnnxTarget
from inspector.formats import caffe
from inspector.formats.onnx import to_proto
from tests.caffe.nets import inputs_text


def net(inputs, *layers, **options):
    """A net with seeded weights. `inputs` maps names to the shapes that the prototxt states."""
    return caffe.parse(inputs_text(**inputs) + "".join(layers), **{"random_weights": 0, **options})


def converted(graph, opset=17, rules=None):
    """The converted ModelProto, once it has passed the full checker."""
    conversion = convert(graph, OnnxTarget(opset=opset), rules)
    conversion.check_complete()
    model = to_proto(conversion.result)
    onnx.checker.check_model(model, full_check=True)
    return model


def ops(model):
    return [node.op_type for node in model.graph.node]


def shape_of(port):
    return tuple(axis.dim_param or axis.dim_value or None for axis in port.type.tensor_type.shape.dim)


def session(model, optimized=False):
    """A function that runs a ModelProto, or a file, in onnxruntime itself."""
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    opened = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in opened.get_outputs()]
    return lambda inputs: dict(zip(names, opened.run(names, dict(inputs)), strict=True))


def opencv_session(model):
    """Likewise in OpenCV 5."""
    is_proto = isinstance(model, onnx.ModelProto)
    opened = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8) if is_proto else str(model))

    def run(inputs, outputs):
        for name, values in inputs.items():
            opened.setInput(values, name)
        return dict(zip(outputs, map(np.array, opened.forward(list(outputs))), strict=True))

    return run


def assert_same(got, want, tolerance=1e-4):
    """Relative to each tensor's largest finite value. The lowest float is what an empty maximum holds."""
    assert got.keys() == want.keys()
    for name, values in want.items():
        assert got[name].shape == values.shape, name
        scale = np.abs(values[np.abs(values) < 1e38]).max(initial=1e-2)
        np.testing.assert_allclose(got[name], values, rtol=0, atol=tolerance * scale, err_msg=name)
