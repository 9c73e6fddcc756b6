"""Conversions with a fault in them, for the tests of the stepper and of the comparison's views."""

from onnx import helper

import inspector
from tests.drawing.models import HOSTILE, model_of

FORMULA = "$\\oops{a$"


def wrong_tanh():
    """Rules that turn Tanh into Sigmoid."""
    rules = inspector.Registry()

    @rules.rule("Tanh", to="caffe")
    def tanh(node, b):
        return b.layer("Sigmoid", b.inputs(node))

    return rules


def chain(names, wrong=()):
    """A conversion of one op after another, of which those in `wrong` become another function."""
    tensors = ["x", *(f"{name} out" for name in names)]
    nodes = [
        helper.make_node("Tanh" if name in wrong else "Neg", [tensors[index]], [tensors[index + 1]], name)
        for index, name in enumerate(names)
    ]
    return inspector.convert(model_of(nodes, {"x": [1, 2, 4, 4]}, tensors[-1:]), "caffe", rules=wrong_tanh())


def numbered(length, wrong=()):
    return chain([f"op{index}" for index in range(length)], {f"op{index}" for index in wrong})


def hostile(length=0):
    """Its two culprits have markup and a formula for names."""
    return chain([HOSTILE, *(f"op{index}" for index in range(length)), FORMULA], {HOSTILE, FORMULA})
