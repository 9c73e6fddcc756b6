"""An edit as data, which can be applied and shown as the Python that repeats it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import as_path, reading
from inspector.graph import Graph


@dataclass(frozen=True)
class ArrayFile:
    """An argument that is the array in an .npy file."""

    path: str

    def read(self) -> np.ndarray:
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

    def __call__(self, graph: Graph) -> Graph:
        arguments = (item.read() if isinstance(item, ArrayFile) else item for item in self.arguments)
        return self.function(graph, *arguments, **self.options)

    @property
    def code(self) -> str:
        options = (f"{name}={_source(value)}" for name, value in self.options.items())
        return f"edits.{self.function.__name__}({', '.join(['graph', *map(_source, self.arguments), *options])})"


def script(calls: Iterable[EditCall], opening: str) -> str:
    """A program that repeats the edits. `opening` is the line that sets `graph`."""
    lines = [opening, *(f"graph = {call.code}" for call in calls)]
    imports = ["import numpy as np"] * any("np." in line for line in lines)
    imports += ["import inspector"] * ("inspector." in opening)
    return "\n".join([*imports, "from inspector import edits", "", *lines])


def _source(value: Any) -> str:
    if isinstance(value, ArrayFile):
        return f"np.load({str(as_path(value.path))!r})"
    if isinstance(value, np.ndarray | np.generic):
        return f"np.array({_source(value.tolist())}, {str(value.dtype)!r})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_source(item)}" for key, item in value.items()) + "}"
    return f"float({str(value)!r})" if isinstance(value, float) and not np.isfinite(value) else repr(value)
