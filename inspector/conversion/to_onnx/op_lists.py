"""Lists of the ops that a target has, as users and vendors write them."""

from collections.abc import Iterable
from functools import cache

from onnx import defs

from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, reading
from inspector.base.text import suggestion


@cache
def standard_ops() -> frozenset[str]:
    return frozenset(schema.name for schema in defs.get_all_schemas() if not schema.domain)


def _name(text: str, place: str = "") -> str:
    """An op of another domain is written as `domain.Op` or `domain::Op`."""
    name = text.replace("::", ".").removeprefix("ai.onnx.") if "ai.onnx.ml" not in text else text.replace("::", ".")
    if name not in standard_ops() and ("." not in name or not name.replace(".", "_").isidentifier()):
        raise InputError(f"{place}ONNX has no op {text[:80]!r}.{suggestion(name, standard_ops())}")
    return name


def checked_names(ops: Iterable[str]) -> frozenset[str]:
    return frozenset(_name(str(op)) for op in ([ops] if isinstance(ops, str) else ops))


def read_op_list(file: PathLike) -> frozenset[str]:
    """The ops in a text file, one to a line. Blank lines, and what follows a `#`, are left out."""
    with reading(path := as_path(file)):
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    names = ((number, line.partition("#")[0].strip()) for number, line in enumerate(lines, 1))
    if ops := frozenset(_name(name, f"{path}, line {number}: ") for number, name in names if name):
        return ops
    raise InputError(f"{path}: names no op. Write one to a line.")
