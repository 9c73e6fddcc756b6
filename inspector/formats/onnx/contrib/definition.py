"""How an op is defined: a Python function whose signature is the op's, and which emits standard ops."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from inspector.base.errors import Objection
from inspector.formats.onnx.body import make_node
from inspector.formats.onnx.values import renamed
from inspector.graph import Dim, Node, Tensor

OPSET = 23
"""That of the ops in a definition, whatever the model's own."""

MICROSOFT = "com.microsoft"

Infer = Callable[[Node, dict[str, Tensor]], Node]
"""Adds the node's results to the tensors, and returns it with its problems."""

Define = TypeVar("Define", bound=Callable[..., Any])


class NotCovered(Objection):
    """The op has a form that its definition leaves out."""


class Function:
    """The `f` of a definition. Calling it emits a standard op, and gives the result with its type and shape."""

    def __init__(self, infer: Infer, operands: Sequence[Tensor | None], wanted: Sequence[bool]) -> None:
        self.nodes: list[Node] = []
        self.tensors = {tensor.name: tensor for tensor in operands if tensor}
        self.quantized: set[str] = set()
        """Constants that a converted file should hold as they are, since what is computed from them is much larger."""
        self.approximation: tuple[str, float] | None = None
        """How onnxruntime departs from the definition, and by what fraction of the result's largest magnitude."""
        self._infer, self._wanted = infer, wanted

    def __call__(self, op: str, *operands: Any, **attrs: Any) -> Tensor:
        return self.several(1, op, *operands, **attrs)[0]

    def several(self, count: int, op: str, *operands: Any, **attrs: Any) -> list[Tensor]:
        """Among the operands, a plain float takes the type of the first tensor that is not bool, and ints are int64."""
        like = next((x.dtype for x in operands if isinstance(x, Tensor) and x.dtype != bool), None)
        inputs = ["" if x is None else self.tensor(x, like if isinstance(x, float) else None).name for x in operands]
        name = f"\1{len(self.tensors)}"
        node = self._infer(make_node(name, op, inputs, [f"{name}.{at}" for at in range(count)], attrs), self.tensors)
        if node.problems:
            raise NotCovered(
                f"Its operands and attributes do not fit its {op}. {node.problems[0]}", "Correct the model."
            )
        self.nodes.append(node)
        return [self.tensors[result] for result in node.outputs]

    def tensor(self, values: Any, dtype: Any = None) -> Tensor:
        """A tensor of this function, which may be a new constant."""
        tensor = values if isinstance(values, Tensor) else Tensor.of(values, dtype)
        if not tensor.name:
            tensor = renamed(tensor, f"\1{len(self.tensors)}")
            self.tensors[tensor.name] = tensor
        return tensor

    def wants(self, output: int) -> bool:
        return any(self._wanted[output : output + 1])

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return x if x.dtype == dtype else self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def plus(self, x: Tensor, addend: Tensor | None) -> Tensor:
        return self("Add", x, addend) if addend else x

    def permuted(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if list(order) == sorted(order) else self("Transpose", x, perm=list(order))

    def split(self, x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
        return self.several(len(sizes), "Split", x, list(sizes), axis=axis % rank(x))

    def size(self, x: Tensor, axis: int) -> Tensor:
        """The size of an axis, as a scalar."""
        return self("Gather", self("Shape", x), axis)

    def positions(self, x: Tensor, axis: int) -> Tensor:
        """0, 1, 2 and so on, for each place along an axis."""
        return self("Range", 0, self.size(x, axis), 1)

    def known_as(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        """Record a shape that inference loses, as where two names of one dynamic axis meet."""
        if x.is_constant:
            return x
        pairs = zip(x.shape or shape, shape, strict=True)
        self.tensors[x.name] = replace(x, shape=tuple(a if isinstance(a, int) or b is None else b for a, b in pairs))
        return self.tensors[x.name]


def shape_of(x: Tensor) -> tuple[Dim, ...]:
    if x.shape is None:
        raise NotCovered(f"The number of axes of {x.name!r} is not known.", "Give the shapes of the model's inputs.")
    return x.shape


def rank(x: Tensor) -> int:
    return len(shape_of(x))


def fixed(x: Tensor, axis: int) -> int:
    """The size of an axis that must not be dynamic."""
    if not isinstance(size := shape_of(x)[axis], int):
        raise NotCovered("The number of its channels is not known.", "Give the shapes of the model's inputs.")
    return size


def refuse(reason: str, **settings: Any) -> None:
    """Raise if any of these operands or attributes is set. The reason completes "It has do_rotary, which ..."."""
    for name, value in settings.items():
        if value:
            raise NotCovered(f"It has {name}, which {reason}.", "Convert the model as it was before it was optimised.")


@dataclass(frozen=True)
class Definition:
    op: str
    domain: str
    outputs: tuple[str, ...]
    """Their names. All but the first are optional."""
    function: Callable[..., Any]
    """It takes a Function, then the op's inputs, and its attributes as keyword-only parameters."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def apply(self, f: Function, node: Node, operands: Sequence[Tensor | None]) -> list[Tensor | None]:
        """A result for each of the node's outputs that is wanted."""
        if untyped := [x.name for x in operands if x and x.dtype is None]:
            raise NotCovered(f"The type of {untyped[0]!r} is not known.")
        given = list(operands)
        while given and given[-1] is None:
            given.pop()
        try:
            bound = self.signature.bind(f, *given, **node.attrs)
        except TypeError as error:
            raise NotCovered(f"It is not the {self.op} that is known here: {error}.") from error
        for name, value in bound.arguments.items():
            if value is None and self.signature.parameters[name].annotation is Tensor:
                raise NotCovered(f"It lacks its input {name}.", "Correct the model.")
        try:
            made = self.function(*bound.args, **bound.kwargs)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise NotCovered(
                f"Its operands and attributes do not fit together: {error}.", "Correct the model."
            ) from error
        results = [*([made] if isinstance(made, Tensor) else made), *[None] * len(node.outputs)][: len(node.outputs)]
        for index, result in enumerate(results):
            if result is None and f.wants(index):
                name = self.outputs[index] if index < len(self.outputs) else str(index)
                raise NotCovered(f"Its output {name} is used, and has no definition in standard ops for this form.")
        return results


DEFINITIONS: dict[tuple[str, str], Definition] = {}
"""By domain and op."""


def defines(op: str, outputs: str = "Y", domain: str = MICROSOFT) -> Callable[[Define], Define]:
    def register(function: Define) -> Define:
        DEFINITIONS[domain, op] = Definition(op, domain, tuple(outputs.split()), function)
        return function

    return register
