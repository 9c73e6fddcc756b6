"""A custom op with a right rule and a wrong one, and a runtime that misbehaves to order."""

import numpy as np

from inspector import Registry, oplab, runtimes
from inspector.runtimes.runtime import Runtime

BUILT_IN = ["onnxruntime", "numpy"]


def star_relu(x, scale, bias):
    return scale * np.maximum(x, 0) ** 2 + bias


def declared(forward=star_relu):
    return oplab.declare("StarRelu", "tests.lab", scale=1.0, bias=0.0, forward=forward, replace=True)


def star_rules(right):
    """The wrong rule forgets that Power scales before it squares, which is the same only at the defaults."""
    rules = Registry()

    @rules.rule("StarRelu", domain="tests.lab", to="caffe")
    def rule(node, b):
        attrs, positive = b.attrs(node), b.layer("ReLU", b.inputs(node))
        if right:
            return b.layer("Power", b.layer("Power", positive, power=2), scale=attrs["scale"], shift=attrs["bias"])
        return b.layer("Power", positive, power=2, scale=attrs["scale"], shift=attrs["bias"])

    return rules


def rule_for(op, function):
    rules = Registry()
    rules.rule(op, to="caffe")(function)
    return rules


class Tampering(Runtime):
    """onnxruntime, with `change` applied to each output."""

    name, formats = "tampering", ("onnx",)

    def __init__(self, change, absence=None):
        self.change, self._absence = change, absence

    def describe(self):
        return self.name

    def absence(self):
        return self._absence

    def open(self, graph, tensors=None):
        session = runtimes.get("onnxruntime").open(graph, tensors)
        return lambda inputs: ((name, self.change(values)) for name, values in session(inputs))


def verdicts(results, route):
    return [check.verdict for check in results if str(check.route) == route]
