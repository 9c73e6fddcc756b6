"""Keywords sorted into an op's inputs, weights, outputs and attributes, and checked against its schema."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inspector import schemas
from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.schemas import Attribute, Port, Schema

DEFAULT_OPSET = 21
"""The newest that every onnxruntime we support can run. An op that came later gets the opset that brought it."""

OPTIONS = {
    "onnx": ("dtype", "range", "constant", "quantized", "opset"),
    "caffe": ("range", "constant", "dialect"),
}
"""Keywords that describe the case and not the op. A name in the op's schema wins over these."""


def schema_of(op: str | Schema, opset: int | None = None, dialect: str | None = None) -> Schema:
    """An op is a Schema, "namespace.Name", or a bare name, which is looked for in ONNX first."""
    if opset is not None:
        _check_opset(opset)
    if isinstance(op, Schema):
        op = f"{op.namespace}.{op.op}"
    if not isinstance(op, str):
        raise InputError(f"Name the op, as in 'Conv' or 'caffe.Pooling', not {op!r:.60}.")
    namespace, _, name = op.rpartition(".")
    if not namespace and not schemas.find(name):
        homes = [home for home in schemas.namespaces() if name in schemas.names(home)]
        if len(homes) > 1:
            raise InputError(f"{name} is in several namespaces. Say {' or '.join(f'{h}.{name}' for h in homes)}.")
        if not homes:
            known = [known for home in schemas.namespaces() for known in schemas.names(home)]
            raise InputError(f"There is no op {name!r}.{suggestion(name, dict.fromkeys(known))}")
        namespace = homes[0]
    namespace = namespace or "onnx"
    if namespace != "onnx":
        return schemas.get(name, namespace, dialect=dialect)
    return schemas.get(name, namespace, usual_opset(schemas.get(name)) if opset is None else opset)


def _check_opset(opset: object) -> None:
    from onnx.defs import onnx_opset_version

    if not isinstance(opset, int) or opset < 1:
        raise InputError(f"An opset is a whole number from 1 up, not {opset!r}.")
    if opset > onnx_opset_version():
        raise InputError(
            f"There is no opset {opset}. The newest that the onnx package knows is {onnx_opset_version()}."
        )


def usual_opset(schema: Schema) -> int:
    opset = DEFAULT_OPSET
    while schema.namespace == "onnx" and not schemas.find(schema.op, opset=opset):
        opset += 1
    return opset


@dataclass(frozen=True, eq=False)
class Argument:
    """One operand: a port, or one item of a repeatable port."""

    name: str
    port: Port
    value: Any
    """As it was given; None when it is left out."""


@dataclass(frozen=True, eq=False)
class Call:
    schema: Schema
    inputs: tuple[Argument, ...]
    """In operand order, up to the last that is given."""
    weights: Mapping[str, Any]
    outputs: tuple[str, ...]
    """Tensor names, with "" for an optional output that is left out."""
    attrs: Mapping[str, Any]
    options: Mapping[str, Any]

    @classmethod
    def parse(cls, op: str | Schema, keywords: Mapping[str, Any]) -> "Call":
        """A keyword whose value is None counts as not given."""
        schema = schema_of(op, keywords.get("opset"), keywords.get("dialect"))
        left = {name: value for name, value in keywords.items() if value is not None}
        _check_names(schema, left)
        inputs = _inputs(schema, left)
        attrs = _attributes(schema, left)
        weights = {port.name: left.pop(key) for key, port in weight_keys(schema).items() if key in left}
        outputs = _outputs(schema, left)
        if schema.format == "onnx":
            left.setdefault("opset", usual_opset(schema))
        else:
            from inspector.formats.caffe import dialect_named

            left["dialect"] = dialect_named(left.get("dialect") or next(iter(schema.dialects), "bvlc")).name
        return cls(schema, inputs, weights, outputs, attrs, left)


def weight_keys(schema: Schema) -> dict[str, Port]:
    """The keyword of each Caffe blob: its name, followed by `_blob` where a bottom or a field has that name."""
    taken = {*(port.name for port in schema.inputs), *schema.attributes}
    return {port.name + "_blob" * (port.name in taken): port for port in schema.weights}


def keywords_of(schema: Schema) -> list[str]:
    ports = [port.name for port in schema.inputs + schema.outputs]
    return list(dict.fromkeys([*ports, *weight_keys(schema), *schema.attributes, *OPTIONS[schema.format]]))


def _check_names(schema: Schema, names: Iterable[str]) -> None:
    known = keywords_of(schema)
    for name in names:
        if name not in known and not schema.is_open:
            same = [other for other in known if other.lower() == name.lower()]
            hint = f" Did you mean {same[0]!r}?" if same else suggestion(name, known)
            raise InputError(f"{schema.op} has nothing named {name!r}.{hint or f' It is {schema.signature}.'}")


def _inputs(schema: Schema, left: dict[str, Any]) -> tuple[Argument, ...]:
    args = []
    for port in schema.inputs:
        value = left.pop(port.name, None)
        if not port.optional and (value is None or (port.repeatable and isinstance(value, list) and not value)):
            raise InputError(f"{schema.op} needs the input {port.name!r}. It is {schema.signature}.")
        if port.repeatable and isinstance(value, list):
            args += [Argument(f"{port.name}_{index}", port, item) for index, item in enumerate(value)]
        else:
            args.append(Argument(port.name, port, value))
    while args and args[-1].value is None:
        args.pop()
    return tuple(args)


def _attributes(schema: Schema, left: dict[str, Any]) -> dict[str, Any]:
    attrs = {}
    for name, attribute in schema.attributes.items():
        if name in left:
            attrs[name] = attribute.check(left.pop(name), schema.op)
        elif attribute.required:
            raise InputError(f"{schema.op} needs the attribute {name!r}, of the type {attribute.type}.")
    known = keywords_of(schema)
    for name in [name for name in left if name not in known]:
        attrs[name] = Attribute.like(name, left.pop(name)).default
    return attrs


def _outputs(schema: Schema, left: dict[str, Any]) -> tuple[str, ...]:
    """An output is given as a name, or as True. A repeatable one is given as a list of names, or as their number."""
    names: list[str] = []
    for index, port in enumerate(schema.outputs):
        value = left.pop(port.name, index == 0 or not port.optional)
        if isinstance(value, str | bool) and (value or port.optional):
            names.append(port.name if value is True else value or "")
        elif port.repeatable and isinstance(value, int) and 0 < value <= 1000:
            names += [f"{port.name}_{number}" for number in range(value)]
        elif port.repeatable and isinstance(value, Sequence) and value and all(isinstance(v, str) for v in value):
            names += value
        else:
            forms = "a list of names, or their number" if port.repeatable else "a name" + ", or True" * port.optional
            raise InputError(f"{schema.op}: the output {port.name!r} takes {forms}, not {value!r:.60}.")
    while names and not names[-1]:
        names.pop()
    return tuple(names)
