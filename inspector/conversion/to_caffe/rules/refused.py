"""Ops that no Caffe net can say, each with the reason. Where their operands are constants, they are folded instead."""

from typing import NoReturn

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.rules.support import rule
from inspector.graph import Node

_CUT = "Cut the model before it, and do the rest in your own code."

_COUNTED = {"NonMaxSuppression": "boxes that it keeps", "NonZero": "values that are not 0", "Unique": "distinct values"}


@rule(*_COUNTED)
def data_dependent_size(node: Node, b: CaffeBuilder) -> NoReturn:
    """Refused: the size of its result depends on the data."""
    raise Refusal(
        f"The size of its result depends on the data: it is the number of {_COUNTED[node.op]}. Caffe fixes every "
        "shape when loading.",
        _CUT,
    )


@rule("Loop", "Scan")
def loop(node: Node, b: CaffeBuilder) -> NoReturn:
    """Unrolled when it runs a fixed, small number of times. Otherwise refused, as Caffe has no control flow."""
    computed = [name for name in node.inputs[:2] if name and not b.source.tensors[name].is_constant]
    if node.op == "Loop" and computed:
        cause = f"How often the Loop runs depends on the data, through {computed[0]!r}"
    else:
        cause = f"How often the {node.op} runs depends on the data, or is too often to write out"
    raise Refusal(f"{cause}, and Caffe runs each layer once.", "Export the model with a fixed, small number of turns.")


@rule("If")
def if_(node: Node, b: CaffeBuilder) -> NoReturn:
    """Replaced by one branch when its condition is fixed. Otherwise refused, as Caffe has no control flow."""
    raise Refusal(
        f"Its condition, {node.inputs[0]!r}, depends on the data, and Caffe runs every layer.",
        "Make the condition a constant when exporting, or compute both branches and choose with Where.",
    )


@rule("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(node: Node, b: CaffeBuilder) -> NoReturn:
    """Refused: no two runtimes draw the same random numbers."""
    raise Refusal("It draws random numbers, which no Caffe layer would draw alike.", "Make them an input of the model.")


@rule("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift", "BitCast")
def bitwise(node: Node, b: CaffeBuilder) -> NoReturn:
    """Refused: Caffe has only float32 values, and no access to their bits."""
    raise Refusal("It works on bits, and Caffe's layers only on float32 values.", _CUT)


@rule("ConstantOfShape", "Range")
def computed_size(node: Node, b: CaffeBuilder) -> NoReturn:
    """Folded when its operands are constants. Otherwise refused: the size of its result depends on the data."""
    computed = [name for name in node.inputs if not b.source.tensors[name].is_constant]
    if not computed:
        raise Refusal("Its result is too large for constant folding.", "Use a smaller input.")
    raise Refusal(
        f"The size of its result depends on the data, through {computed[0]!r}. Caffe fixes every shape when loading.",
        "Make that a constant when exporting the model.",
    )
