"""The types and shapes of one op's results, from its schema. Ops that are alike are inferred once."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto, TypeProto, helper, numpy_helper, shape_inference

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.formats.onnx.attrs import Attributes
from inspector.formats.onnx.folding import SMALL, small_value
from inspector.formats.onnx.model import LIBRARY_ERRORS, Model
from inspector.formats.onnx.shape_rules import SHAPE_RULES, Impossible
from inspector.formats.onnx.values import Container, Sizes, check_size, from_type, type_bytes, type_proto
from inspector.graph import Node, Problem, Tensor

_INT64 = np.dtype(np.int64)

_SHAPED_BY_ANY_TYPE = frozenset(
    """AffineGrid BlackmanWindow CenterCropPad DFT HammingWindow HannWindow MelWeightMatrix OneHot Pad Range Resize
    STFT Slice SplitToSequence Upsample""".split()  # noqa: SIM905
)
"""Other ops' shapes depend only on the values of int64 operands."""

_SHAPE_OPERANDS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}


@dataclass(frozen=True, slots=True)
class Inferred:
    results: tuple[Tensor, ...] = ()
    """Unnamed, and none at all when inference failed."""
    problems: tuple[Problem, ...] = ()
    is_known: bool = True
    """Whether anything describes the op and its operands' types."""


class OpInference:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._opsets = [helper.make_opsetid(*entry) for entry in model.opsets.items() if 0 <= entry[1] < 2**31]
        self._known: dict[Hashable, Inferred] = {}

    def __call__(self, node: Node, attrs: Attributes, operands: Sequence[Tensor | None]) -> Inferred:
        any_type = node.op in _SHAPED_BY_ANY_TYPE
        key: list[Hashable] = [node.op, node.domain, attrs.key(), len(node.outputs)]
        values = {}
        for index, tensor in enumerate(operands):
            if tensor is None:
                key.append(None)
            elif type(tensor) is not Tensor:
                key.append((type_bytes(tensor), tensor.sizes if isinstance(tensor, Sizes) else None))
            else:
                key.append((tensor.dtype, tensor.shape))
                if tensor.data is not None and (any_type or tensor.dtype == _INT64) and len(tensor.dims) <= 1:
                    value = small_value(tensor) if index or node.op not in ("Pad", "Slice") else None
                    if value is not None and value.dtype != object:
                        values[index] = value
                        key.append(value.tobytes())
        if "" in node.outputs:
            key.append(tuple(map(bool, node.outputs)))
        inferred = self._known.get(whole := tuple(key))
        if inferred is None:
            inferred = self._known[whole] = self._infer(node, attrs, operands, values)
        return inferred

    def _infer(
        self, node: Node, attrs: Attributes, operands: Sequence[Tensor | None], values: dict[int, np.ndarray]
    ) -> Inferred:
        schema, complaints = self.model.schema(node), []
        if node.domain not in self.model.opsets:
            complaints.append(f"The model does not import its domain, {node.domain}.")
        if schema is None:
            if not node.domain:
                complaints.append(f"Opset {self.model.opsets['']} of ONNX has no op {node.op}.")
            return Inferred((), _complaints(complaints), is_known=False)
        if schema.deprecated:
            complaints.append(f"{node.op} was withdrawn from ONNX in opset {schema.since_version}.")
        declared = schema.attributes
        complaints += [f"{node.op} has no attribute {name}." for name in attrs if name not in declared]
        _check_ranks(node, attrs, operands)
        operands, values = _as_onnx_expects(node, operands, values)

        # Plain names keep one answer good for every op that is alike.
        inputs = [f"input {index}" if tensor else "" for index, tensor in enumerate(operands)]
        outputs = [f"output {index}" if name else "" for index, name in enumerate(node.outputs)]
        kept = [proto for name, proto in attrs.protos.items() if name in declared]
        proto = NodeProto(op_type=node.op, domain=node.domain, input=inputs, output=outputs, attribute=kept)
        types = {name: type_proto(tensor) for name, tensor in zip(inputs, operands, strict=True) if tensor}
        data = {inputs[index]: numpy_helper.from_array(value) for index, value in values.items()}
        if not all(kind.WhichOneof("value") for kind in types.values()):
            return Inferred((), _complaints(complaints), is_known=False)
        try:
            found = shape_inference.infer_node_outputs(schema, proto, types, data, None, self._opsets)
        except LIBRARY_ERRORS as error:
            return Inferred((), _complaints([*complaints, _sentence(error)]))
        results = [from_type("", found.get(name, TypeProto())) for name in outputs]
        try:
            results = _improved(node, operands, results)
        except Impossible as error:
            return Inferred(
                tuple(Tensor("", t.dtype) for t in results), (*_complaints(complaints), Problem(str(error)))
            )
        for tensor in results:
            check_size(f"the result of the op {node.name!r}", tensor.shape)
        return Inferred(tuple(results), _complaints(complaints), schema.has_type_and_shape_inference_function)


def _as_onnx_expects(
    node: Node, operands: Sequence[Tensor | None], values: dict[int, np.ndarray]
) -> tuple[Sequence[Tensor | None], dict[int, np.ndarray]]:
    """ONNX's inference rejects two things that runtimes take, and that its own functions and tests use."""
    if node.op == "Range":
        scalars = {at: value.reshape(()) for at, value in values.items() if value.size == 1}
        return [replace(t, shape=()) if t and t.shape == (1,) else t for t in operands], values | scalars
    if node.op == "Pad" and 3 in values and values[3].dtype == np.int32:
        return operands, values | {3: values[3].astype(np.int64)}
    return operands, values


def _improved(node: Node, operands: Sequence[Tensor | None], results: list[Tensor]) -> list[Tensor]:
    if node.domain or node.op not in SHAPE_RULES or any(isinstance(tensor, Container) for tensor in operands):
        return results
    try:
        shape = SHAPE_RULES[node.op](node, operands, results[0].shape)
    except (ArithmeticError, LookupError, ValueError) as error:  # ONNX checks little where it lacks a shape.
        raise Impossible("Its attributes and operands do not fit together.") from error
    if any(isinstance(size, int) and size < 0 for size in shape or ()):
        raise Impossible("Its result would have a negative size.")
    return [Tensor("", tensor.dtype, shape) for tensor in results]


def _check_ranks(node: Node, attrs: Attributes, operands: Sequence[Tensor | None]) -> None:
    """ONNX would build a result with as many axes, or parts, as the file asks for."""
    index = _SHAPE_OPERANDS.get(node.op, len(operands))
    sizes = operands[index] if index < len(operands) else None
    if sizes is not None and sizes.is_fixed and sizes.size > limits.MAX_RANK:
        raise InputError(f"the op {node.name!r} asks for {sizes.size:,} axes, past the limit of {limits.MAX_RANK}.")
    if (
        node.op == "Split"
        and isinstance(parts := attrs.get("num_outputs"), int)
        and parts > max(SMALL, len(node.outputs))
    ):
        raise InputError(f"the op {node.name!r} asks for {parts:,} parts, and has {len(node.outputs)} outputs.")


def _complaints(sentences: list[str]) -> tuple[Problem, ...]:
    return tuple(Problem(sentence, blocks=False) for sentence in sentences)


def _sentence(error: Exception) -> str:
    said = re.sub(r"\[\w+Error\] |Node\(\) with schema\(.*?\) |\s*==> Context.*", "", str(error), flags=re.DOTALL)
    return f"ONNX's checker says: {' '.join(said.split()).rstrip('.')}."
