"""Schemas of onnxruntime's contrib ops, read from the signatures of their definitions."""

from functools import cache
from inspect import Parameter
from types import UnionType
from typing import get_args

from inspector.formats.onnx.contrib import DEFINITIONS
from inspector.schemas.schema import KINDS, Attribute, Port, Schema, is_onnx_domain


def ops() -> list[tuple[str, str]]:
    """The domain and name of each that is not in one of ONNX's own domains."""
    return [(domain, op) for domain, op in DEFINITIONS if not is_onnx_domain(domain)]


def find(op: str, domain: str) -> Schema | None:
    return _read(op, domain) if (domain, op) in DEFINITIONS else None


@cache
def _read(op: str, domain: str) -> Schema:
    definition = DEFINITIONS[domain, op]
    _, *parameters = definition.signature.parameters.values()
    return Schema(
        op=op,
        namespace=domain or "onnx",
        doc=f"{definition.function.__doc__}\n\nThis op is onnxruntime's own.",
        inputs=tuple(_port(each) for each in parameters if each.kind != each.KEYWORD_ONLY),
        outputs=tuple(Port(name, optional=index > 0) for index, name in enumerate(definition.outputs)),
        attributes={each.name: _attribute(each) for each in parameters if each.kind == each.KEYWORD_ONLY},
    )


def _port(parameter: Parameter) -> Port:
    is_optional = isinstance(parameter.annotation, UnionType)
    return Port(parameter.name, optional=is_optional, repeatable=parameter.kind == parameter.VAR_POSITIONAL)


def _attribute(parameter: Parameter) -> Attribute:
    kind = get_args(parameter.annotation)[0] if isinstance(parameter.annotation, UnionType) else parameter.annotation
    items, is_required = get_args(kind), parameter.default is parameter.empty
    default = None if is_required or parameter.default in ((), "") else parameter.default
    return Attribute(
        parameter.name, KINDS[items[0] if items else kind], default, is_list=bool(items), required=is_required
    )
