"""ONNX's own node tests, made ready for a format whose shapes are fixed."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper

SHAPE_LIKE = {
    *("shape", "axes", "axis", "starts", "ends", "steps", "pads", "split", "repeats", "scales", "sizes", "roi", "K"),
    *("k", "depth", "size", "image_shape", "block_shape", "output_shape", "training_mode", "ratio"),
    *("dft_length", "frame_step", "frame_length"),
}


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _is_float(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype == np.float32


def node_cases():
    """For each test on plain tensors: its name, model, inputs and outputs, and whether data and result are float."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        given, wanted = ([_array(value) for value in side] for side in case.data_sets[0])
        if "_expanded" in case.name or not all(isinstance(v, np.ndarray | np.generic) for v in (*given, *wanted)):
            continue
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        inputs = {info.name: np.asarray(value) for info, value in zip(model.graph.input, given, strict=True)}
        _freeze(model, inputs)
        outputs = {info.name: np.asarray(value) for info, value in zip(model.graph.output, wanted, strict=True)}
        yield case.name, model, inputs, outputs, bool(given) and _is_float(given[0]) and _is_float(wanted[0])


def _freeze(model, inputs):
    """Turn the inputs that say a shape, axes or the like into constants."""
    for node in model.graph.node:
        formal = (
            onnx.defs.get_schema(node.op_type, node.domain).inputs if onnx.defs.has(node.op_type, node.domain) else []
        )
        for name, parameter in zip(node.input, formal, strict=False):
            is_place = parameter.name == "indices" and node.op_type.startswith("Scatter")
            if name in inputs and (parameter.name in SHAPE_LIKE or is_place) and name != node.input[0]:
                model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
                model.graph.input.remove(next(info for info in model.graph.input if info.name == name))
