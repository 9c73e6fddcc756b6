"""A model's inputs: read from where users keep them, and checked against the model."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, reading
from inspector.base.text import count, shape_text, suggestion
from inspector.graph import FORMATS, Graph, Tensor
from inspector.graph.sizes import shapes_differ
from inspector.runtimes.array_files import ARRAY_SUFFIXES, read_arrays
from inspector.runtimes.images import IMAGE_SUFFIXES, ImageOptions, read_image
from inspector.runtimes.seeding import seeded_inputs

__all__ = ["ImageOptions", "Inputs", "fit_inputs", "read_inputs", "seeded_inputs"]

Inputs = PathLike | np.ndarray | Mapping[str, ArrayLike | PathLike] | Sequence["Inputs"]
"""What `read_inputs` takes."""


def read_inputs(graph: Graph, source: Inputs, images: ImageOptions | None = None) -> list[dict[str, np.ndarray]]:
    """One or more samples, each fitted to the model.

    A sample is an array, a mapping from input names to arrays or files, an .npy, .npz or .pb file, a picture, or a
    `test_data_set` folder. Many are a list or a folder of those, or arrays with more items than the model's batch.
    """
    samples = []
    for origin, arrays in _samples(graph, source, images or ImageOptions()):
        try:
            samples += [fit_inputs(graph, sample) for sample in _unstacked(graph, arrays)]
        except InputError as error:
            raise InputError(f"{origin}: {error}" if origin else str(error)) from error
    if not samples:
        raise InputError("The inputs hold no sample.")
    return samples


def fit_inputs(graph: Graph, arrays: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """The arrays in the model's order and types. Raises InputError when a name, a shape or a value does not fit."""
    if unknown := [name for name in arrays if name not in graph.inputs]:
        hint = suggestion(str(unknown[0]), graph.inputs) or f" Its inputs are {_listed(graph)}."
        raise InputError(f"{graph.title} has no input named {unknown[0]!r}.{hint}")
    if missing := [name for name in graph.inputs if name not in arrays]:
        raise InputError(f"{graph.title} also needs the input {missing[0]!r}. Its inputs are {_listed(graph)}.")
    fitted = {name: _typed(graph.tensors[name], arrays[name]) for name in graph.inputs}
    sizes: dict[str, int] = {}
    for name, values in fitted.items():
        _check_shape(graph, graph.tensors[name], values.shape, sizes)
    return fitted


def _listed(graph: Graph) -> str:
    return ", ".join(f"{name!r} ({shape_text(graph.tensors[name].shape)})" for name in graph.inputs) or "none"


def _typed(tensor: Tensor, given: ArrayLike) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError as error:
        raise InputError(f"The values for {tensor.name!r} are not an array: their rows differ in length.") from error
    dtype = tensor.dtype
    if dtype is None or dtype == values.dtype:
        return np.asarray(values, order="C")
    if (values.dtype.kind in "OSU", values.dtype.kind == "c") != (dtype.kind in "OSU", dtype.kind == "c"):
        raise InputError(f"The input {tensor.name!r} takes {dtype}, not {values.dtype}.")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, order="C")
        kept = cast == values if dtype.kind in "biuOSU" else np.isfinite(cast) == np.isfinite(values)
    if not kept.all():
        raise InputError(f"The input {tensor.name!r} takes {dtype}, which cannot hold {values[~kept].flat[0]}.")
    return cast


def _is_binding(graph: Graph, tensor: Tensor) -> bool:
    """Whether an input must have its declared sizes. In a net that reshapes, those of the file are only defaults."""
    return tensor.name in graph.given or not FORMATS[graph.format].reshapes_to_inputs


def _check_shape(graph: Graph, tensor: Tensor, shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    declared = tensor.shape
    if declared is None:
        return
    if len(declared) != len(shape) or (_is_binding(graph, tensor) and shapes_differ(declared, shape)):
        raise InputError(f"The input {tensor.name!r} takes the shape {shape_text(declared)}, not {shape_text(shape)}.")
    for axis, size in zip(declared, shape, strict=True):
        # Exporters reuse names such as "?" for unrelated axes, so only those that the user gave must agree.
        if isinstance(axis, str) and tensor.name in graph.given and sizes.setdefault(axis, size) != size:
            raise InputError(f"The axis {axis} is {size} in the input {tensor.name!r}, and {sizes[axis]} elsewhere.")


def _unstacked(graph: Graph, arrays: Mapping[str, ArrayLike]) -> list[Mapping[str, ArrayLike]]:
    """Arrays that hold many samples, along an extra first axis or along a fixed batch axis, are cut into them."""
    if not arrays or set(arrays) != set(graph.inputs):
        return [arrays]
    stacks = {name: _stack(graph, graph.tensors[name], _typed(graph.tensors[name], arrays[name])) for name in arrays}
    number = max(map(len, stacks.values()), default=0)
    if not {len(stack) for stack in stacks.values()} <= {1, number}:
        return [arrays]
    return [{name: stack[index % len(stack)] for name, stack in stacks.items()} for index in range(number)]


def _stack(graph: Graph, tensor: Tensor, values: np.ndarray) -> np.ndarray:
    shape = tensor.shape
    if shape is not None and values.ndim == len(shape) + 1:
        return values
    if shape and values.ndim == len(shape) and _is_binding(graph, tensor):
        batch = shape[0]
        if isinstance(batch, int) and len(values) > batch > 0 and len(values) % batch == 0:
            return values.reshape(-1, batch, *values.shape[1:])
    return values[None]


def _samples(
    graph: Graph, source: Inputs, images: ImageOptions
) -> Iterator[tuple[Path | None, Mapping[str, ArrayLike]]]:
    if isinstance(source, str | os.PathLike):
        yield from _from_path(graph, as_path(source), images)
    elif isinstance(source, np.ndarray):
        yield None, {_only_input(graph, "One array"): source}
    elif isinstance(source, Mapping):
        yield None, {name: _value(graph, name, value, images) for name, value in source.items()}
    elif isinstance(source, Sequence) and not isinstance(source, bytes):
        for item in source:
            yield from _samples(graph, item, images)
    else:
        raise InputError(f"Inputs are arrays, a mapping of names to arrays, or files; not {type(source).__name__}.")


def _only_input(graph: Graph, what: object) -> str:
    if len(graph.inputs) != 1:
        raise InputError(
            f"{what} cannot fill the {count(len(graph.inputs), 'input')} of {graph.title}: {_listed(graph)}. "
            "Give them by name, as an .npz does."
        )
    return graph.inputs[0]


def _value(graph: Graph, name: str, value: ArrayLike | PathLike, images: ImageOptions) -> ArrayLike:
    if not isinstance(value, str | os.PathLike):
        return value
    path = as_path(value)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return read_image(path, graph.tensor(name), images)
    arrays = read_arrays(path)
    if name not in arrays and len(arrays) != 1:
        raise InputError(f"{path}: has no array named {name!r}.{suggestion(name, arrays)}")
    return arrays[name] if name in arrays else next(iter(arrays.values()))


def _from_path(graph: Graph, path: Path, images: ImageOptions) -> Iterator[tuple[Path, Mapping[str, ArrayLike]]]:
    with reading(path):
        is_folder = path.is_dir()
    if is_folder:
        yield from _from_folder(graph, path, images)
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        name = _only_input(graph, f"{path}: a picture")
        yield path, {name: read_image(path, graph.tensors[name], images)}
    elif list(arrays := read_arrays(path)) in ([""], ["arr_0"]) and arrays.keys().isdisjoint(graph.inputs):
        yield path, {_only_input(graph, f"{path}: one array"): next(iter(arrays.values()))}
    else:
        yield path, arrays


def _from_folder(graph: Graph, folder: Path, images: ImageOptions) -> Iterator[tuple[Path, Mapping[str, ArrayLike]]]:
    with reading(folder):
        entries = sorted(folder.iterdir(), key=_natural_order)
    if protos := [entry for entry in entries if entry.match("input_*.pb")]:
        named = [next(iter(read_arrays(proto).items())) for proto in protos]
        by_position = len(named) == len(graph.inputs) and {name for name, _ in named} != set(graph.inputs)
        yield folder, dict(zip(graph.inputs, (values for _, values in named), strict=True) if by_position else named)
        return
    sets = [entry for entry in entries if entry.match("test_data_set_*")]
    files = sets or [entry for entry in entries if entry.suffix.lower() in ARRAY_SUFFIXES | IMAGE_SUFFIXES]
    if not files:
        raise InputError(f"{folder}: holds no .npy, .npz or .pb files, pictures or test_data_set folders.")
    for file in files:
        yield from _from_path(graph, file, images)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name)
