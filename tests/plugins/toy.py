"""A third format, with its runtime and a target, made only of what the manual offers.

A model is a JSON file of ops, with its weights in a second file beside it.
"""

import json
from dataclasses import dataclass, replace

import numpy as np

import inspector
from inspector import Graph, Node, Tensor
from inspector.conversion import Builder

FLOAT = np.dtype(np.float32)
FORWARD = {
    "dense": lambda x, weight: x @ weight,
    "rectify": lambda x: np.maximum(x, 0),
    "gain": lambda x, by: x * np.float32(by),
    "plus": np.add,
}


def shape_of(op, operands):
    return (*operands[0].shape[:-1], operands[1].shape[1]) if op == "dense" else operands[0].shape


class Toy(inspector.Format):
    name, title, suffixes = "toy", "Toy", (".toy", ".toyweights")
    traits = inspector.TraitTable()
    traits.add("dense", family="Gemm", category="matrix", heavy=True, linear=True)
    traits.add("dense", multiply_adds=lambda node, operands, result: int(np.prod(operands[0])) * result[-1])
    traits.add("rectify", family="Relu", category="activation", activation=True, pointwise=True)
    traits.add("gain plus", category="arithmetic", linear=True, pointwise=True)

    def read(self, path):
        try:
            model = json.loads(path.read_bytes())
        except ValueError as error:
            raise inspector.InputError(f"{path}: is not a Toy model: {error}.") from error
        with np.load(self.companions(path)[0]) as weights:
            tensors = {name: Tensor.of(values, name=name) for name, values in weights.items()}
        tensors |= {name: Tensor(name, FLOAT) for name in model["inputs"]}
        nodes = [
            Node(name, op, tuple(reads), (result,), attrs, position=position)
            for position, (name, op, reads, result, attrs) in enumerate(model["ops"])
        ]
        graph = Graph("toy", path.stem, tuple(nodes), tensors, tuple(model["inputs"]), tuple(model["outputs"]))
        return self.with_shapes(graph, model["inputs"])

    def with_shapes(self, graph, shapes):
        tensors = {**graph.tensors, **{name: Tensor(name, FLOAT, tuple(shape)) for name, shape in shapes.items()}}
        for node in graph.nodes:
            shape = shape_of(node.op, [tensors[name] for name in node.inputs])
            tensors[node.outputs[0]] = Tensor(node.outputs[0], FLOAT, shape)
        return replace(graph, tensors=tensors)

    def write(self, graph, path):
        inputs = {name: graph.tensors[name].shape for name in graph.inputs}
        ops = [(node.name, node.op, node.inputs, node.outputs[0], dict(node.attrs)) for node in graph.nodes]
        path.write_text(json.dumps({"inputs": inputs, "ops": ops, "outputs": graph.outputs}))
        with self.companions(path)[0].open("wb") as stream:
            np.savez(stream, **{tensor.name: tensor.read() for tensor in graph.weights})


class ToyRuntime(inspector.StagedRuntime):
    name, formats = "toy-vm", ("toy",)
    forward = FORWARD

    def load(self, graph):
        def run(inputs):
            values = {**{tensor.name: tensor.read() for tensor in graph.weights}, **inputs}
            for node in graph.nodes:
                values[node.outputs[0]] = self.forward[node.op](*(values[name] for name in node.inputs), **node.attrs)
            return [values[name] for name in graph.outputs]

        return run


class ToyBuilder(Builder):
    def op(self, op, operands, **attrs):
        operands = [replace(t, name=self.scratch_name()) if t.is_constant else t for t in operands]
        result = Tensor(self.scratch_name(), FLOAT, shape_of(op, operands))
        node = Node(self.scratch_name(), op, tuple(t.name for t in operands), (result.name,), attrs)
        self.add(node, [*(t for t in operands if t.is_constant), result])
        return result

    def declare(self, tensor):
        return Tensor(tensor.name, FLOAT, tensor.shape)

    def copy(self, value):
        return self.op("gain", [value], by=1.0)

    def finish(self, graph):
        return graph


@dataclass(frozen=True, kw_only=True)
class ToyTarget(inspector.Target):
    format = "toy"

    def builder(self, source, rules):
        return ToyBuilder(source, rules, "toy")


def target():
    rules = inspector.Registry()
    same_ops = {"MatMul": "dense", "Relu": "rectify", "Add": "plus"}

    @rules.rule(*same_ops, to="toy", source="onnx")
    def same_op(node, b):
        return b.op(same_ops[node.op], b.inputs(node))

    return ToyTarget(name="toy-chip", rules=rules)
