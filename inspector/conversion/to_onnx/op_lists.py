"""Lists of the ops that a target has, as users and vendors write them."""

import re
from collections.abc import Iterable
from functools import cache

from onnx import defs

from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, decoded
from inspector.base.text import suggestion

_PADDING = " \t\"'\xa0\u200b\ufeff"
"""What spreadsheets and web pages leave around a name."""


@cache
def standard_ops() -> frozenset[str]:
    return frozenset(schema.name for schema in defs.get_all_schemas() if not schema.domain)


def _name(text: str, place: str = "") -> str:
    """An op of another domain is written as `domain.Op` or `domain::Op`."""
    name = re.sub(r"^(ai\.)?onnx\.(?=\w+$)", "", text.replace("::", "."))
    if name not in standard_ops() and ("." not in name or not name.replace(".", "_").isidentifier()):
        raise InputError(f"{place}ONNX has no op {text[:80]!r}.{suggestion(name, standard_ops())}")
    return name


def checked_names(ops: Iterable[str]) -> frozenset[str]:
    return frozenset(_name(str(op)) for op in ([ops] if isinstance(ops, str) else ops))


def read_op_list(file: PathLike) -> frozenset[str]:
    """The ops in a text file, one to a line or between commas. What follows a `#` is left out."""
    lines = enumerate(decoded(path := as_path(file)).splitlines(), 1)
    names = (
        (number, cell.strip(_PADDING)) for number, line in lines for cell in re.split("[,;]", line.partition("#")[0])
    )
    if ops := frozenset(_name(name, f"{path}, line {number}: ") for number, name in names if name):
        return ops
    raise InputError(f"{path}: names no op. Write one to a line.")
