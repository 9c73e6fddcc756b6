"""What each op takes: read from `onnx.defs`, from the Caffe layers, or declared by a user."""

from inspector.schemas.declared import declare, forget, one_of, reference_ops
from inspector.schemas.description import Description, Operand, Setting, describe, validate
from inspector.schemas.registry import find, get, names, namespaces, of
from inspector.schemas.schema import Attribute, Port, Schema

__all__ = [
    "Attribute",
    "Description",
    "Operand",
    "Port",
    "Schema",
    "Setting",
    "declare",
    "describe",
    "find",
    "forget",
    "get",
    "names",
    "namespaces",
    "of",
    "one_of",
    "reference_ops",
    "validate",
]
