"""A declared op as ONNX's checker, shape inference and reference evaluator need it."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from inspector.schemas.schema import Attribute, Port, Schema

VERSION = 1

_TYPES = {"int": "INT", "bool": "INT", "float": "FLOAT", "string": "STRING", "enum": "STRING", "tensor": "TENSOR"}

_MAX_TRIAL_ELEMENTS = 2**26


def register(schema: Schema) -> None:
    """Tell ONNX about the op, in place of any earlier declaration."""
    ports = schema.inputs + schema.outputs
    every_type = sorted(onnx.defs.get_schema("Shape").inputs[0].types)
    definition = OpSchema(
        schema.op,
        schema.domain,
        VERSION,
        schema.doc,
        inputs=[_formal(port) for port in schema.inputs],
        outputs=[_formal(port) for port in schema.outputs],
        type_constraints=[(f"T_{port.name}", every_type, "") for port in ports],
        attributes=[_attribute(attribute) for attribute in schema.attributes.values()],
    )
    if schema.forward:
        definition.set_type_and_shape_inference_function(partial(_infer, schema))
    unregister(schema)
    onnx.defs.register_schema(definition)


def unregister(schema: Schema) -> None:
    if onnx.defs.has(schema.op, schema.domain):
        onnx.defs.deregister_schema(schema.op, VERSION, schema.domain)


def reference_op(schema: Schema) -> type:
    from onnx.reference.op_run import OpRun

    def run(_: OpRun, *inputs: np.ndarray | None, **attributes: Any) -> tuple[np.ndarray, ...]:
        return _forward(schema, inputs, attributes)

    return type(schema.op, (OpRun,), {"op_domain": schema.domain, "_run": run})


def _formal(port: Port) -> OpSchema.FormalParameter:
    options = OpSchema.FormalParameterOption
    option = options.Variadic if port.repeatable else options.Optional if port.optional else options.Single
    return OpSchema.FormalParameter(port.name, f"T_{port.name}", port.doc, param_option=option, is_homogeneous=False)


def _attribute(attribute: Attribute) -> OpSchema.Attribute:
    kind = _TYPES[attribute.kind] + "S" * attribute.is_list
    if attribute.default is None:
        return OpSchema.Attribute(
            attribute.name, getattr(OpSchema.AttrType, kind), attribute.doc, required=attribute.required
        )
    value = attribute.default
    if attribute.kind == "tensor":
        from_array = onnx.numpy_helper.from_array
        value = list(map(from_array, value)) if attribute.is_list else from_array(value)
    default = onnx.helper.make_attribute(attribute.name, value, attr_type=getattr(onnx.AttributeProto, kind))
    return OpSchema.Attribute(attribute.name, default, attribute.doc)


def _forward(schema: Schema, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[np.ndarray, ...]:
    assert schema.forward
    given = {name: value for name, value in attributes.items() if name in schema.attributes and value is not None}
    values = {name: schema.attributes[name].check(value, schema.op) for name, value in given.items()}
    return tuple(schema.apply(schema.forward, inputs, values))


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _infer(schema: Schema, context: Any) -> None:
    """Find the results' types and shapes by running `forward` on ones.

    Dynamic axes are tried at two sizes. An axis of a result that follows one of them in both trials takes its name.
    """
    kinds = {i: context.get_input_type(i) for i in range(context.get_num_inputs()) if context.has_input(i)}
    if not all(kind and kind.tensor_type.HasField("shape") and kind.tensor_type.elem_type for kind in kinds.values()):
        return
    dims = (dim for kind in kinds.values() for dim in kind.tensor_type.shape.dim)
    free = list(dict.fromkeys(dim.dim_param for dim in dims if not dim.HasField("dim_value")))
    sizes = [{name: step * (place + 1) for place, name in enumerate(free)} for step in (8, 12)[: 1 + bool(free)]]
    protos = {name: context.get_attribute(name) for name in schema.attributes}
    attributes = {name: _plain(onnx.helper.get_attribute_value(proto)) for name, proto in protos.items() if proto}
    try:
        trials = [_forward(schema, _trial_inputs(context, each), attributes) for each in sizes]
    except _TooLarge:
        return
    except Exception as error:  # The user's code, on values that it may not expect.
        if free:
            return
        raise onnx.shape_inference.InferenceError(f"The forward function of {schema.op} failed: {error}") from error
    names = {(sizes[0][name], sizes[-1][name]): name for name in free if name}
    for index, first, last in zip(range(context.get_num_outputs()), trials[0], trials[-1], strict=False):
        pairs = zip(first.shape, last.shape, strict=False)
        shape = [a if a == b else names.get((a, b)) for a, b in pairs] if first.ndim == last.ndim else None
        element = onnx.helper.np_dtype_to_tensor_dtype(first.dtype)
        context.set_output_type(index, onnx.helper.make_tensor_type_proto(element, shape))


class _TooLarge(Exception):
    """A trial run is not worth its memory."""


def _trial_inputs(context: Any, sizes: Mapping[str, int]) -> list[np.ndarray | None]:
    inputs: list[np.ndarray | None] = []
    for index in range(context.get_num_inputs()):
        if not context.has_input(index):
            inputs.append(None)
        elif (constant := context.get_input_data(index)) is not None and not constant.external_data:
            inputs.append(onnx.numpy_helper.to_array(constant))
        else:
            kind = context.get_input_type(index).tensor_type
            shape = [dim.dim_value if dim.HasField("dim_value") else sizes[dim.dim_param] for dim in kind.shape.dim]
            if math.prod(shape) > _MAX_TRIAL_ELEMENTS:
                raise _TooLarge
            inputs.append(np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)))
    return inputs
