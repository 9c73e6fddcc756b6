"""Seeded random ONNX models, mutations that may change what one computes, and rewrites that do not."""

import copy
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper, numpy_helper

CHANNELS, VOCABULARY = 4, 300
UNARY = ["Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Softsign", "HardSwish", "Erf", "Softplus", "Floor", "Gelu"]
BINARY = ["Add", "Sub", "Mul", "Max", "Min"]
SWAPS = [UNARY, BINARY, ["MaxPool", "AveragePool"], ["Softmax", "LogSoftmax"], ["ReduceMean", "ReduceMax"]]
SWAPS += [["Greater", "GreaterOrEqual", "Less"], ["LeakyRelu", "Elu"]]
SETTINGS = {
    "alpha": [0.01, 0.1, 0.2, 1.0],
    "beta": [0.4, 0.5],
    "epsilon": [1e-12, 1e-5, 1e-3],
    "axis": [1, 2, 3],
    "ceil_mode": [0, 1],
    "count_include_pad": [0, 1],
    "mode": ["constant", "edge", "reflect"],
    "approximate": ["none", "tanh"],
    "perm": [[0, 1, 3, 2], [0, 1, 2, 3]],
    "coordinate_transformation_mode": ["half_pixel", "asymmetric", "align_corners"],
}
AXES = [[2, 3], [0, 2, 3], [1], [3]]


@dataclass
class Op:
    type: str
    operands: list
    """Names of tensors, and arrays for constants."""
    name: str
    attrs: dict = field(default_factory=dict)
    bodies: dict = field(default_factory=dict)
    """By attribute, the ops inside; the last one's result is the body's."""


@dataclass
class Net:
    ops: list
    shape: list
    outputs: list

    def everything(self):
        """Each list of ops, those in bodies too."""
        return [self.ops, *(body for op in self.ops for body in op.bodies.values())]


class Generator:
    def __init__(self, seed):
        self.random, self.count = np.random.default_rng(seed), 0

    def one(self, choices):
        return choices[self.random.integers(len(choices))]

    def values(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def op(self, ops, type, *operands, **attrs):
        self.count += 1
        operands = [np.float32(x) if isinstance(x, float) else x for x in operands]
        ops.append(Op(type, operands, f"{type.lower()}{self.count}", attrs))
        return ops[-1].name

    def settings(self, *names):
        return {name: self.one(SETTINGS[name]) for name in names}

    def net(self):
        ops, live = [], ["x"]
        for _ in range(self.random.integers(3, 9)):
            if self.random.random() < 0.12:
                live = [self.resizing(ops, live[-1])]
            else:
                live.append(self.layer(ops, live[-1], self.one(live), nests=True))
        shape = self.one([["N", CHANNELS, "H", "W"], [2, CHANNELS, 8, 8]])
        others = [name for name in live[1:-1] if self.random.random() < 0.15]
        return Net(ops, shape, [live[-1], *others])

    def layer(self, ops, x, other, nests=False):
        """It keeps the shape."""
        op, channel = lambda *args, **attrs: self.op(ops, *args, **attrs), (CHANNELS, 1, 1)
        match self.random.integers(16 if nests else 13):
            case 0 | 1:
                return op(kind := self.one(UNARY), x, **self.settings(*["approximate"] * (kind == "Gelu")))
            case 2:
                return op(self.one(BINARY), x, self.one([other, self.values(*channel)]))
            case 3 | 4:
                weights = self.values(CHANNELS, CHANNELS, 3, 3, scale=0.2), self.values(CHANNELS)
                return op("Conv", x, *weights, pads=[1] * 4)
            case 5:
                kind = self.one(["LeakyRelu", "Elu", "HardSigmoid"])
                return op(kind, x, **self.settings("alpha", *["beta"] * (kind == "HardSigmoid")))
            case 6:
                return op("Clip", x, self.one([0.0, -1.0]), self.one([1.0, 6.0, 100.0]))
            case 7:
                return op(self.one(["Softmax", "LogSoftmax"]), x, **self.settings("axis"))
            case 8:
                gain, shift, mean = (self.values(CHANNELS) for _ in range(3))
                if self.one([0, 1]):
                    return op("InstanceNormalization", x, gain, shift, **self.settings("epsilon"))
                return op("BatchNormalization", x, gain, shift, mean, np.abs(mean) + 0.1, **self.settings("epsilon"))
            case 9:
                return op("Sub", x, op(self.one(["ReduceMean", "ReduceMax"]), x, np.int64(self.one(AXES))))
            case 10:
                return op("Where", op(self.one(["Greater", "Less"]), x, self.one([0.0, 0.5, 8.0])), other, x)
            case 11:
                return op("Div", x, self.one([3.0, 0.7, 255.0]))
            case 12:
                return op("Add", x, op("Gather", self.values(VOCABULARY, *channel), "ids"))
            case 13 | 14:
                gate = "flag" if self.one([0, 1]) else op("Greater", op("ReduceMean", "x", keepdims=0), 0.5)
                name = op("If", gate)
                ops[-1].bodies = {key: self.body(x, other) for key in ("then_branch", "else_branch")}
            case _:
                name = op("Loop", np.int64(self.one([2, 3])), "", x)
                ops[-1].bodies = {"body": self.body(f"{name}_state", other)}
        return name

    def body(self, x, other):
        ops = []
        self.layer(ops, self.layer(ops, x, other), other)
        return ops

    def resizing(self, ops, x):
        match self.random.integers(4):
            case 0:
                settings = self.settings("coordinate_transformation_mode")
                return self.op(ops, "Resize", x, "", np.float32([1, 1, 2, 2]), mode="linear", **settings)
            case 1:
                return self.op(ops, "Pad", x, np.int64([0, 0, 1, 1, 0, 0, 1, 0]), **self.settings("mode"))
            case 2:
                return self.op(ops, "Transpose", x, **self.settings("perm"))
        window = {"kernel_shape": [2, 2], "strides": [2, 2], **self.settings("ceil_mode")}
        return self.op(ops, self.one(["MaxPool", "AveragePool"]), x, **window)

    # Changes

    def mutated(self, net):
        """A copy with one change, and the kind of change; or None where the one that was drawn does not apply."""
        net = copy.deepcopy(net)
        ops = self.one(net.everything())
        op = ops[at := self.random.integers(len(ops))]
        kind = self.one(["attribute", "weights", "wiring", "op type"])
        constants = [index for index, x in enumerate(op.operands) if not isinstance(x, str)]
        tensors = [index for index, x in enumerate(op.operands) if isinstance(x, str) and x]
        if kind == "attribute" and (names := sorted(op.attrs.keys() & SETTINGS.keys())):
            name = self.one(names)
            op.attrs[name] = self.one([value for value in SETTINGS[name] if value != op.attrs[name]])
        elif kind == "weights" and constants:
            index = self.one(constants)
            op.operands[index] = self.spoilt(op, np.array(op.operands[index]))
        elif kind == "wiring" and len(op.operands) > 1 and self.one([0, 1]):
            op.operands[-2:] = op.operands[:-3:-1]
        elif kind == "wiring" and tensors and at:
            op.operands[self.one(tensors)] = self.one(ops[:at]).name
        elif kind == "op type" and (others := next((group for group in SWAPS if op.type in group), None)):
            op.type = self.one([other for other in others if other != op.type])
            op.attrs.pop("approximate", None)
        else:
            return None
        return net, kind if ops is net.ops else "body"

    def spoilt(self, op, values):
        if values.dtype.kind == "i":
            return np.int64(self.one(AXES)) if op.type.startswith("Reduce") else values + (values > 0)
        if self.one([0, 1]):
            return values * np.float32(self.one([1.01, 2, -1]))
        values.flat[self.random.integers(values.size)] += self.one([0.05, 1])
        return values

    def rewritten(self, net):
        """A copy that computes the same with other ops, and perhaps under other names."""
        net = copy.deepcopy(net)
        for ops in net.everything():
            old, ops[:] = list(ops), []
            for op in old:
                if self.random.random() < 0.4 and self.rewrite(ops, op):
                    ops[-1].name = op.name
                else:
                    ops.append(op)
        return self.renamed(net) if self.one([0, 1]) else net

    def rewrite(self, ops, old):
        op, (x, *rest) = lambda *args, **attrs: self.op(ops, *args, **attrs), old.operands
        match old.type:
            case "Add" | "Mul" | "Max" | "Min":
                return op(old.type, rest[0], x)
            case "Sub":
                return op("Add", x, op("Neg", rest[0]))
            case "Div":
                return op("Mul", x, 1 / rest[0])
            case "Relu":
                return op("Max", x, 0.0)
            case "Neg":
                return op("Mul", x, -1.0)
            case "Abs":
                return op("Max", x, op("Neg", x))
            case "Clip":
                return op("Min", op("Max", x, rest[0]), rest[1])
            case "HardSwish":
                return op("Mul", x, op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
            case "LeakyRelu":
                return op("PRelu", x, np.float32([old.attrs["alpha"]]))
            case "Gelu" if old.attrs["approximate"] == "none":
                return op("Mul", op("Mul", x, 0.5), op("Add", op("Erf", op("Div", x, 2**0.5)), 1.0))
            case "Conv":
                return op("Add", op("Conv", x, rest[0], **old.attrs), rest[1].reshape(-1, 1, 1))
            case "BatchNormalization":
                gain, shift, mean, variance = (values.reshape(-1, 1, 1) for values in rest)
                factor = gain / np.sqrt(variance + np.float32(old.attrs["epsilon"]))
                return op("Add", op("Mul", x, factor), shift - mean * factor)
            case "Softmax":
                axes = np.int64([old.attrs["axis"]])
                powers = op("Exp", op("Sub", x, op("ReduceMax", x, axes)))
                return op("Div", powers, op("ReduceSum", powers, axes))
            case "Sigmoid" | "Tanh" | "Erf":
                turned = op(old.type, op("Transpose", x, perm=[0, 2, 3, 1]))
                return op("Transpose", turned, perm=[0, 3, 1, 2])
            case "Softsign" | "Softplus" | "Floor":
                return op("Identity", op(old.type, x))
        return None

    def renamed(self, net):
        inner = [op for ops in net.everything() for op in ops if op.name not in net.outputs and op.type != "Loop"]
        names = {op.name: f"t{number}" for op, number in zip(inner, self.random.permutation(len(inner)), strict=True)}
        for op in (op for ops in net.everything() for op in ops):
            op.name = names.get(op.name, op.name)
            op.operands = [names.get(x, x) if isinstance(x, str) else x for x in op.operands]
        return net


def to_proto(net):
    constants = []

    def nodes(ops):
        for op in ops:
            names = [x if isinstance(x, str) else f"{op.name}_{at}" for at, x in enumerate(op.operands)]
            pairs = zip(names, op.operands, strict=True)
            constants.extend(numpy_helper.from_array(np.asarray(x), n) for n, x in pairs if not isinstance(x, str))
            bodies = {key: body(op, key, inner) for key, inner in op.bodies.items()}
            yield helper.make_node(op.type, names, [op.name], op.name, **op.attrs, **bodies)

    def body(op, key, ops):
        inner, inputs, outputs = list(nodes(ops)), [], [port(ops[-1].name)]
        if op.type == "Loop":
            go = port(f"{op.name}_go", TensorProto.BOOL, [])
            inputs = [port(f"{op.name}_turn", TensorProto.INT64, []), go, port(f"{op.name}_state")]
            inner.append(helper.make_node("Identity", [go.name], [f"{op.name}_on"], f"{op.name}_on"))
            outputs.insert(0, port(f"{op.name}_on", TensorProto.BOOL, []))
        return helper.make_graph(inner, key, inputs, outputs)

    def port(name, type=TensorProto.FLOAT, shape=(None,) * 4):
        return helper.make_tensor_value_info(name, type, shape)

    inputs = [port("x", shape=net.shape), port("ids", TensorProto.INT64, [1]), port("flag", TensorProto.BOOL, [])]
    graph = helper.make_graph(list(nodes(net.ops)), "random", inputs, list(map(port, net.outputs)), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
