"""Building small ONNX models, and running them in onnxruntime, which is what conversions are held to."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from inspector.formats import load


class Model:
    """An ONNX model under construction. Tensors go by name, and `values` holds what each is for `inputs`."""

    def __init__(self, opset=19):
        self.opset = opset
        self.nodes, self.constants, self.inputs, self.values = [], {}, {}, {}

    def input(self, values, dtype=np.float32):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.values[name] = np.asarray(values, dtype)
        return name

    def constant(self, values):
        array, name = np.asarray(values), f"c{len(self.constants)}"
        self.constants[name] = self.values[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def op(self, op, *operands, outputs=None, **attributes):
        """Add a node. An operand is a name, None for one left out, or the values of a constant."""
        names = [o if isinstance(o, str) else "" if o is None else self.constant(o) for o in operands]
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs or 1)]
        node = helper.make_node(op, names, results, f"{op.lower()}{len(self.nodes)}", **attributes)
        fed = {name: self.values[name] for name in names if name}
        alone = self._proto([node], fed, {}, [helper.make_empty_tensor_value_info(name) for name in results])
        self.values.update(zip(results, run_onnx(alone, fed), strict=True))
        self.nodes.append(node)
        return results if outputs else results[0]

    def shape(self, name):
        return self.values[name].shape

    def proto(self, *outputs):
        return self._proto(self.nodes, self.inputs, self.constants, [_info(n, self.values[n]) for n in outputs])

    def graph(self, *outputs):
        return load(self.proto(*outputs))

    def _proto(self, nodes, inputs, constants, outputs):
        weights = [numpy_helper.from_array(values, name) for name, values in constants.items()]
        graph = helper.make_graph(nodes, "model", [_info(*pair) for pair in inputs.items()], outputs, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def parsed(signature, body, opset=19):
    """The graph of a model in ONNX's text form."""
    return load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> m {signature} {{ {body} }}'))


def _info(name, values):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)


def run_onnx(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, inputs)
