"""An edit as data, which can be applied and shown as the Python that repeats it."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import as_path, reading
from inspector.base.text import shape_text
from inspector.graph import Graph

_MOST_PRINTED = 4096


@dataclass(frozen=True)
class ArrayFile:
    """An argument that is the array in an .npy file."""

    path: str
    _digests: list[str] = field(default_factory=list, compare=False, repr=False)

    @property
    def has_changed(self) -> bool:
        """Whether the file no longer holds what was last read from it."""
        try:
            return bool(self._digests) and _digest(self._load()) != self._digests[-1]
        except InputError:
            return True

    def read(self) -> np.ndarray:
        self._digests.append(_digest(values := self._load()))
        return values

    def _load(self) -> np.ndarray:
        with reading(path := as_path(self.path)), path.open("rb") as stream:
            try:
                return np.lib.format.read_array(stream, allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise InputError(f"{path}: is not an .npy file of numbers. Save it with numpy.save.") from error


@dataclass(frozen=True)
class EditCall:
    """A function of `inspector.edits`, and its arguments after the graph."""

    function: Callable[..., Graph]
    arguments: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """The caller may go on to change an array or a list of its own."""
        kept = (deepcopy(item) if isinstance(item, np.ndarray | list | dict) else item for item in self.arguments)
        object.__setattr__(self, "arguments", tuple(kept))

    def __call__(self, graph: Graph) -> Graph:
        arguments = (item.read() if isinstance(item, ArrayFile) else item for item in self.arguments)
        return self.function(graph, *arguments, **self.options)

    @cached_property
    def code(self) -> str:
        options = (f"{name}={_source(value)}" for name, value in self.options.items())
        return f"edits.{self.function.__name__}({', '.join(['graph', *map(_source, self.arguments), *options])})"


def script(calls: Iterable[EditCall], opening: str) -> str:
    """A program that repeats the edits. `opening` is the line that sets `graph`."""
    lines = [opening]
    for call in calls:
        lines += [*filter(None, map(_remark, (*call.arguments, *call.options.values()))), f"graph = {call.code}"]
    imports = ["import numpy as np"] * any("np." in line for line in lines)
    imports += ["import inspector"] * ("inspector." in opening)
    return "\n".join([*imports, "from inspector import edits", "", *lines])


def _remark(value: Any) -> str:
    if isinstance(value, ArrayFile) and value.has_changed:
        return f"# {value.path!r} has changed since this edit read it, so the next line no longer repeats it."
    if _is_large(value):
        return f"# Set {_source(value)} to the {value.dtype} {shape_text(value.shape)} array that you gave."
    return ""


def _is_large(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > _MOST_PRINTED


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(f"{values.dtype}{values.shape}".encode() + values.tobytes()).hexdigest()


def _source(value: Any) -> str:
    if _is_large(value):
        return f"array_{_digest(value)[:6]}"
    if isinstance(value, ArrayFile):
        return f"np.load({str(as_path(value.path))!r})"
    if isinstance(value, np.ndarray | np.generic):
        return f"np.array({_source(value.tolist())}, {str(value.dtype)!r})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_source(item)}" for key, item in value.items()) + "}"
    return f"float({str(value)!r})" if isinstance(value, float) and not np.isfinite(value) else repr(value)
