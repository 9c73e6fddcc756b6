"""From what a user names to a Graph: which files belong together, and which reader takes them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inspector.base.collector import collector_paused
from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path
from inspector.formats.detect import kind_of
from inspector.graph import FORMATS, Format, Graph
from inspector.graph.format import InputShapes

if TYPE_CHECKING:
    from onnx import ModelProto

Shapes = Mapping[str, Sequence[int | str] | str]

_TITLES = {"onnx": "an ONNX model", "prototxt": "a prototxt", "caffemodel": "a caffemodel"}


def load(
    model: "PathLike | ModelProto",
    weights: PathLike | bool | None = None,
    *,
    shapes: Shapes | None = None,
    dialect: str | None = None,
    random_weights: int | None = None,
    phase: str = "TEST",
    stages: Sequence[str] | str = (),
    level: int = 0,
) -> Graph:
    """Open an ONNX file or ModelProto, or a Caffe prototxt, caffemodel or both, in either order, or an added format.

    `weights` defaults to the caffemodel beside the prototxt, and False opens the prototxt alone. `shapes` sets input
    shapes by name; a letter makes that axis dynamic. The rest is for Caffe: the fork that the file was written for, a
    seed for random weights, and the phase, stages and level that choose its layers.
    """
    given = parse_shapes(shapes) if shapes else None
    if isinstance(random_weights, bool):
        random_weights = 0 if random_weights else None
    if not isinstance(model, str | os.PathLike):
        if type(model).__name__ != "ModelProto":
            raise InputError(f"A model is the path of a file or an onnx.ModelProto, not {type(model).__name__}.")
        return _load_onnx(model, given)

    paths = [as_path(model)]
    if weights and weights is not True:
        paths.append(as_path(weights))
    files = {kind_of(path): path for path in paths}
    if len(paths) == 2 and files.keys() != {"prototxt", "caffemodel"}:
        kinds = " and ".join(f"{path} is {_title(kind_of(path))}" for path in paths)
        raise InputError(f"{kinds}. Only a prototxt and a caffemodel go together.")
    kind, path = next(iter(files.items()))
    if kind not in ("prototxt", "caffemodel"):
        if random_weights is not None:
            raise InputError(f"{path}: is {_title(kind)}, which has its own weights. Random ones are for a prototxt.")
        return _load_onnx(path, given) if kind == "onnx" else _load_added(FORMATS[kind], path, given)

    stages = [stages] if isinstance(stages, str) else stages
    options: dict[str, Any] = {"shapes": given, "dialect": dialect, "random_weights": random_weights}
    options |= {"phase": phase, "stages": stages, "level": level}
    find_weights = weights in (None, True) and random_weights is None
    return _load_caffe(files.get("prototxt"), files.get("caffemodel"), find_weights, options)


def _title(kind: str) -> str:
    return _TITLES.get(kind) or f"a model in {FORMATS[kind].title} format"


@collector_paused()
def _load_onnx(model: "Path | ModelProto", shapes: InputShapes | None) -> Graph:
    from inspector.formats import onnx

    return onnx.read(model, shapes=shapes)


def _load_added(format: Format, path: Path, shapes: InputShapes | None) -> Graph:
    if path.suffix.lower() != format.suffixes[0]:
        path = path.with_suffix(format.suffixes[0])
    try:
        graph = format.read(path)
    except InputError:
        raise
    except Exception as error:  # Another package's reader can raise anything on a bad file.
        raise InputError(f"{path}: cannot be read as {_title(format.name)}: {type(error).__name__}: {error}") from error
    graph = replace(graph, files=graph.files or (path, *filter(Path.exists, format.companions(path))), basis=None)
    if not shapes:
        return graph
    if unknown := shapes.keys() - set(graph.inputs):
        raise InputError(f"{path}: has no input named {min(unknown)!r}. It has {', '.join(graph.inputs)}.")
    return replace(format.with_given_shapes(graph, shapes), given=frozenset(shapes), basis=None)


@collector_paused()
def _load_caffe(prototxt: Path | None, caffemodel: Path | None, find_weights: bool, options: dict[str, Any]) -> Graph:
    from inspector.formats import caffe

    candidates, note = [], ""
    if prototxt and find_weights:
        candidates = _beside(prototxt, ".caffemodel")
        candidates = [path for path in candidates if path.stem == prototxt.stem] or candidates
        if len(candidates) == 1:
            caffemodel = _checked(candidates[0], "caffemodel")
            if caffemodel.stem != prototxt.stem:
                note = f"The weights are from {caffemodel.name}, the only caffemodel beside {prototxt.name}."
    elif caffemodel and not prototxt:
        prototxt = next((path for path in _beside(caffemodel, ".prototxt") if path.stem == caffemodel.stem), None)
        if prototxt:
            note = f"The layers are from {_checked(prototxt, 'prototxt').name}, which lies beside {caffemodel.name}."
    graph = caffe.read(prototxt, caffemodel, **options)
    if len(candidates) > 1 and (graph.weights or any(node.problems for node in graph.nodes)):
        raise InputError(
            f"{prototxt}: which weights belong to it: {', '.join(path.name for path in candidates)}? Name them with "
            "--weights (weights= in Python), or open it alone with --no-weights (weights=False)."
        )
    return replace(graph, notes=(note, *graph.notes)) if note else graph


def _checked(path: Path, kind: str) -> Path:
    if (found := kind_of(path)) != kind:
        raise InputError(f"{path}: is {_title(found)}, in spite of its name.")
    return path


def parse_shapes(shapes: Shapes) -> dict[str, tuple[int | str, ...]]:
    if not isinstance(shapes, Mapping):
        raise InputError(
            f'Shapes go by the name of the input, as in shapes={{"data": (1, 3, 224, 224)}}, not {shapes}.'
        )
    return {name: parse_shape(name, shape) for name, shape in shapes.items()}


def parse_shape(name: str, shape: Sequence[int | str] | str) -> tuple[int | str, ...]:
    """A shape from a sequence or from text such as "N,3,224,224"."""
    if isinstance(shape, str):
        parts = [part.strip() for part in shape.strip("[]() ").replace("×", ",").split(",")]
        if len(parts) == 1 and any(map(str.isdigit, parts[0])):
            is_spaced = " " in parts[0] and " x " not in parts[0]
            parts = parts[0].split() if is_spaced else [part.strip() for part in parts[0].split("x")]
        shape = [int(part) if part.isdecimal() else part for part in (parts if parts[-1] else parts[:-1])]
    elif not isinstance(shape, Iterable):
        raise InputError(f"The shape of {name!r} is {shape!r}. Give a size for each axis, as in (1, 3, 224, 224).")
    for size in shape:
        if not (size.isidentifier() if isinstance(size, str) else isinstance(size, Integral) and size >= 0):
            raise InputError(
                f"The shape of {name!r} has the size {size!r}. Each is a whole number from 0 up, or a letter for a "
                "dynamic axis, as in N,3,224,224."
            )
    return tuple(size if isinstance(size, str) else int(size) for size in shape)


def _beside(path: Path, suffix: str) -> list[Path]:
    # Hidden files include the "._name" companions that macOS leaves on other systems' disks.
    try:
        named = (other for other in path.parent.iterdir() if other.suffix.lower() == suffix and other != path)
        found = (other for other in named if not other.is_dir())
        return sorted(other for other in found if not other.name.startswith(".") or other.stem == path.stem)
    except OSError as error:
        raise InputError(f"{path.parent}: cannot be listed ({error.strerror}). Name both files.") from error
