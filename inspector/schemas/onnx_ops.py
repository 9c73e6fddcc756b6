"""Schemas of ONNX's ops, read from `onnx.defs`."""

import inspect
import re
from functools import cache

import numpy as np
import onnx
from onnx.defs import OpSchema

from inspector.schemas import contrib_ops
from inspector.schemas.schema import Attribute, Kind, Port, Schema, is_onnx_domain

_KINDS: dict[str, Kind] = {"INT": "int", "FLOAT": "float", "STRING": "string", "TENSOR": "tensor", "GRAPH": "graph"}

# ONNX types these as strings, and lists their values only in prose. "" stands for every op that has the attribute.
_CHOICES = {
    ("", "auto_pad"): "NOTSET SAME_UPPER SAME_LOWER VALID",
    ("", "approximate"): "none tanh",
    ("", "direction"): "forward reverse bidirectional",
    ("", "reduction"): "none sum mean",
    ("BitShift", "direction"): "LEFT RIGHT",
    ("DepthToSpace", "mode"): "DCR CRD",
    ("GridSample", "mode"): "linear nearest cubic bilinear bicubic",
    ("GridSample", "padding_mode"): "zeros border reflection",
    ("Pad", "mode"): "constant reflect edge wrap",
    ("Resize", "coordinate_transformation_mode"): "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
    "asymmetric tf_half_pixel_for_nn tf_crop_and_resize",
    ("Resize", "keep_aspect_ratio_policy"): "stretch not_larger not_smaller",
    ("Resize", "mode"): "nearest linear cubic",
    ("Resize", "nearest_mode"): "round_prefer_floor round_prefer_ceil floor ceil",
    ("RoiAlign", "coordinate_transformation_mode"): "half_pixel output_half_pixel",
    ("RoiAlign", "mode"): "avg max",
    ("ScatterElements", "reduction"): "none add mul max min",
    ("ScatterND", "reduction"): "none add mul max min",
    ("SpaceToDepth", "mode"): "DCR CRD",
}


@cache
def _ops() -> dict[str, tuple[str, ...]]:
    found: dict[str, set[str]] = {}
    for definition in onnx.defs.get_all_schemas():
        if is_onnx_domain(definition.domain):
            found.setdefault(definition.domain, set()).add(definition.name)
    for domain, op in contrib_ops.ops():
        found.setdefault(domain, set()).add(op)
    return {domain: tuple(sorted(names)) for domain, names in found.items()}


def domains() -> list[str]:
    return list(_ops())


def names(domain: str) -> tuple[str, ...]:
    return _ops().get(domain, ())


def find(op: str, domain: str, opset: int | None) -> Schema | None:
    """The op as it is in that opset, or in the newest."""
    try:
        definition = onnx.defs.get_schema(op, domain) if opset is None else onnx.defs.get_schema(op, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # The TypeError is for an opset or a name that C++ cannot hold.
        return contrib_ops.find(op, domain)
    return _read(op, domain, definition.since_version)


@cache
def _read(op: str, domain: str, since: int) -> Schema:
    definition = onnx.defs.get_schema(op, since, domain)
    return Schema(
        op=op,
        namespace=domain or "onnx",
        doc=_prose(definition.doc or ""),
        inputs=tuple(map(_port, definition.inputs)),
        outputs=tuple(map(_port, definition.outputs)),
        attributes={name: _attribute(op, each) for name, each in sorted(definition.attributes.items())},
        since=since,
    )


def _port(formal: OpSchema.FormalParameter) -> Port:
    options = OpSchema.FormalParameterOption
    elements = [name[len("tensor(") : -1].upper() for name in formal.types if name.startswith("tensor(")]
    dtypes = (onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name)) for name in elements)
    return Port(
        formal.name,
        _prose(formal.description),
        optional=formal.option == options.Optional or formal.min_arity == 0,
        repeatable=formal.option == options.Variadic,
        dtypes=tuple(sorted(dtype.name for dtype in dtypes)),
        type_variable=formal.type_str,
    )


def _attribute(op: str, formal: OpSchema.Attribute) -> Attribute:
    type_name = str(formal.type).removeprefix("AttrType.")
    is_list = type_name.endswith("S")
    kind: Kind = _KINDS.get(type_name.removesuffix("S"), "value")
    choices = _CHOICES.get((op, formal.name)) or _CHOICES.get(("", formal.name), "") if kind == "string" else ""
    default = onnx.helper.get_attribute_value(formal.default_value) if formal.default_value.type else None
    return Attribute(
        formal.name,
        "enum" if choices else kind,
        [_plain(item) for item in default] if is_list and default is not None else _plain(default),
        _prose(formal.description),
        is_list=is_list,
        required=formal.required,
        choices=tuple(choices.split()),
    )


def _prose(doc: str) -> str:
    """ONNX's documentation without the escapes and tags that are meant for its web pages."""
    text = re.sub(r"[ \t]*<br/?>[ \t]*\n?", "\n", inspect.cleandoc(doc))
    return re.sub(r'\\(?=["\[\]<])|</?i>', "", text).strip()


def _plain(value: object) -> object:
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 0.01, and not 0.009999999776482582.
    return value.decode() if isinstance(value, bytes) else value
