"""ONNX's reference evaluator, with the ops that it gets wrong replaced or refused."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ValueInfoProto
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from inspector.base.errors import InputError, RunError
from inspector.base.text import shape_text
from inspector.formats.onnx.model import standalone
from inspector.formats.onnx.values import type_proto
from inspector.formats.onnx.writer import to_proto
from inspector.graph import Graph, Tensor
from inspector.runtimes.engines.corrections import corrected_ops
from inspector.runtimes.engines.feeding import weights_as_inputs
from inspector.runtimes.staging import Loaded


def load(graph: Graph, new_ops: Sequence[type[OpRun]] = ()) -> Loaded:
    fed, unread = weights_as_inputs(graph)
    weights = {name: tensor.read() for name, tensor in unread.items()}
    proto, opset = to_proto(standalone(fed)), graph.native.opsets[""]
    # It needs to know the type of each tensor that goes into an op defined as a function.
    typed = (tensor for tensor in fed.tensors.values() if tensor.dtype is not None)
    proto.graph.value_info.extend(ValueInfoProto(name=tensor.name, type=type_proto(tensor)) for tensor in typed)
    try:
        evaluator = _evaluator([*corrected_ops(opset), *new_ops])(proto)
    except Exception as error:
        raise RunError(_said(error)) from error

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                values = evaluator.run(list(graph.outputs), {**inputs, **weights})
        except InputError:
            raise
        except Exception as error:
            raise RunError(_said(error)) from error
        return [_checked(graph.tensors[name], value) for name, value in zip(graph.outputs, values, strict=True)]

    return run


def _evaluator(ops: list[type[OpRun]]) -> type[ReferenceEvaluator]:
    class Corrected(ReferenceEvaluator):
        """The evaluators of functions are made from this class, and are not handed the `new_ops` of the model's."""

        def __init__(self, proto: Any, *arguments: Any, **options: Any) -> None:
            options["new_ops"] = ops
            super().__init__(proto, *arguments, **options)

    return Corrected


def _checked(expected: Tensor, value: Any) -> Any:
    if expected.dtype is None or not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value).astype(expected.dtype, copy=False)
    if expected.is_fixed and array.shape != expected.shape:
        raise RunError(
            f"it gives {expected.name!r} the shape {shape_text(array.shape)}, not {shape_text(expected.shape)}"
        )
    return array


def _said(error: BaseException) -> str:
    cause = error.__cause__ or error
    return f"{type(cause).__name__}: {' '.join(str(cause).split())[:400].rstrip('.')}"
