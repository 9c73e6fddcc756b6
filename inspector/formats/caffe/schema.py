"""The messages of each Caffe dialect: every field's name, number, type and default, from the tables beside this file.

`bvlc` is complete. Every other dialect is an overlay on it, whose rows add, replace or remove fields.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.formats.caffe.text import Message, Word, format_scalar

_RANGES = {"int32": range(-(2**31), 2**31), "uint32": range(2**32), "int64": range(-(2**63), 2**63)}
_TRUTHS: dict[object, bool] = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}
_TRUTHS |= {1: True, 0: False}
_NON_FINITE = ("inf", "infinity", "nan")


class Field(NamedTuple):
    name: str
    number: int
    """0 where it is not known: such a field is read and written only as text."""
    kind: str
    """A protobuf scalar type, `enum` or `message`; or `number`, which some dialects take to be whole."""
    type: str
    """The name of the enum or the message."""
    repeated: bool
    packed: bool
    default: str


@dataclass(frozen=True, eq=False)
class ProtoSchema:
    messages: Mapping[str, Mapping[str, Field]]
    enums: Mapping[str, Mapping[str, int]]

    def fields(self, message: str) -> Mapping[str, Field]:
        return self.messages.get(message, {})

    def enum_name(self, enum: str, number: int) -> Word | None:
        return next((Word(name) for name, value in self.enums[enum].items() if value == number), None)

    def unknown(self, message: Message, kind: str) -> Iterator[str]:
        """The dotted path of each field, at any depth, that this schema lacks."""
        known = self.fields(kind)
        for name, values in message.items():
            if (field := known.get(name)) is None or (len(values) > 1 and not field.repeated):
                yield name
            elif field.kind == "message":
                inner = (value for value in values if isinstance(value, dict))
                yield from (f"{name}.{path}" for value in inner for path in self.unknown(value, field.type))
            elif field.kind == "enum" and any(isinstance(v, str) and v not in self.enums[field.type] for v in values):
                yield name


@cache
def _table(name: str) -> dict[str, list[list[str]]]:
    rows: dict[str, list[list[str]]] = {}
    for line in Path(__file__).with_name("tables").joinpath(name).read_text("utf-8").splitlines()[1:]:
        dialect, *row = line.split("\t")
        rows.setdefault(dialect, []).append(row)
    return rows


def dialect_names() -> list[str]:
    return list(_table("fields.tsv"))


def _field(name: str, number: str, label: str, full_type: str, packed: str, default: str) -> Field:
    kind, _, type_name = full_type.partition(":")
    return Field(name, int(number), kind, type_name, label == "repeated", packed == "true", default)


@cache
def schema_of(dialect: str) -> ProtoSchema:
    if dialect not in (names := dialect_names()):
        raise InputError(
            f"There is no Caffe dialect named {dialect!r}.{suggestion(dialect, names)} "
            f"The dialects are {', '.join(names)}."
        )
    base = ProtoSchema({}, {}) if dialect == "bvlc" else schema_of("bvlc")
    messages = {name: dict(fields) for name, fields in base.messages.items()}
    enums = {name: dict(values) for name, values in base.enums.items()}
    for message, *row in _table("fields.tsv")[dialect]:
        if row[2] == "absent":
            del messages[message][row[0]]
        else:
            messages.setdefault(message, {})[row[0]] = _field(*row)
    for enum, name, number in _table("enums.tsv").get(dialect, ()):
        enums.setdefault(enum, {})[name] = int(number)
    return ProtoSchema(messages, enums)


@cache
def any_schema() -> ProtoSchema:
    """Every dialect's fields by name, the earliest winning. It serves text only: its numbers collide."""
    messages: dict[str, dict[str, Field]] = {}
    enums: dict[str, dict[str, int]] = {}
    for rows in _table("fields.tsv").values():
        for message, *row in rows:
            if row[2] != "absent" and row[0] not in messages.setdefault(message, {}):
                messages[message][row[0]] = _field(*row)
            elif row[3] == "float" and (earlier := messages[message][row[0]]).kind in _RANGES:
                messages[message][row[0]] = earlier._replace(kind="number")
    for rows in _table("enums.tsv").values():
        for enum, name, number in rows:
            enums.setdefault(enum, {}).setdefault(name, int(number))
    return ProtoSchema(messages, enums)


def to_plain(message: Message, kind: str, faults: list[str]) -> dict[str, Any]:
    """A message as plain values: a list for a repeated field, a dict for a block, a name for an enum.

    What Caffe's parser would reject stays as it is written, and adds a sentence to `faults`.
    """
    known, plain = any_schema().fields(kind), {}
    for name, values in message.items():
        field = known.get(name)
        items = [_untyped(v) if field is None else _typed(v, field, faults) for v in values]
        repeated = field is not None and field.repeated
        if field and not repeated and len(items) != 1:
            faults.append(f"It gives {name} {len(items)} times, and Caffe takes it once.")
        plain[name] = items if repeated or len(items) != 1 else items[0]
    return plain


def _untyped(value: Any) -> Any:
    if isinstance(value, dict):
        return to_plain(value, "", [])
    return _TRUTHS[value] if isinstance(value, Word) and value in ("true", "false") else value


def _typed(value: Any, field: Field, faults: list[str]) -> Any:
    if field.kind == "message" and isinstance(value, dict):
        return to_plain(value, field.type, faults)
    if (typed := scalar_of(value, field, any_schema())) is not None:
        return typed
    if field.name == "engine":  # Forks add their own, and none changes a result.
        return _untyped(value)
    wanted = f"one of {', '.join(any_schema().enums[field.type])}" if field.kind == "enum" else f"a {field.kind}"
    found = "a block" if isinstance(value, dict) else format_scalar(value)[:40]
    faults.append(f"Its {field.name} is {found}, and must be {wanted.replace('a int', 'an int')}.")
    return _untyped(value)


def scalar_of(value: Any, field: Field, schema: ProtoSchema) -> Any:
    """A written value as the field's type, or None if it is not one."""
    kind, is_word = field.kind, isinstance(value, Word)
    if kind in ("string", "bytes"):
        return value if isinstance(value, str) and not is_word else None
    if kind in _RANGES:
        return int(value) if isinstance(value, int) and int(value) in _RANGES[kind] else None
    if kind == "number":
        return (int(value) if value % 1 == 0 else value) if isinstance(value, int | float) else None
    if kind in ("float", "double"):
        return float(value) if isinstance(value, int | float) or (is_word and value.lower() in _NON_FINITE) else None
    if not (is_word or isinstance(value, int)) or kind == "message":
        return None
    if kind == "bool":
        return _TRUTHS.get(value)
    name = value if is_word else schema.enum_name(field.type, value)
    return str(name) if name in schema.enums[field.type] else None


def from_plain(plain: Mapping[str, Any], kind: str) -> Message:
    """The inverse of `to_plain`. It also takes NumPy values, a list of sizes for a shape, and None for "not set"."""
    known, message = any_schema().fields(kind), {}
    for name, given in plain.items():
        field = known.get(name)
        items = list(given) if isinstance(given, list | tuple | range) or np.ndim(given) else [given]
        if field and field.type == "BlobShape" and all(isinstance(item, int | np.integer) for item in items):
            items = [{"dim": items}]
        if given is not None and items:
            message[name] = [_written(item, field) for item in items]
    return message


def _written(value: Any, field: Field | None) -> Any:
    if isinstance(value, Mapping):
        return from_plain(value, field.type if field else "")
    if isinstance(value, np.generic | np.ndarray):
        value = value.item()
    if isinstance(value, float):
        return short_float(value)
    if not isinstance(value, str | int):
        raise InputError(f"A Caffe field cannot hold a {type(value).__name__}.")
    is_name = field and field.kind == "enum" and isinstance(value, str) and value.isidentifier()
    return Word(value) if is_name else value


def short_float(value: float) -> float:
    """The shortest decimal that is the same float32, as a person would have typed it."""
    if abs(value) >= 2.0**128 - 2.0**103:
        return math.copysign(math.inf, value)
    shortest = float(str(np.float32(value)))
    largest = float(np.finfo(np.float32).max)
    # The shortest form of the largest float32 is just above it, and protobuf reads that as infinity.
    return math.copysign(largest, value) if abs(shortest) > largest else shortest
