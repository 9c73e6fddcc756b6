"""A model's inputs: read from where users keep them, and checked against the model."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, file_name, reading
from inspector.base.text import count, shape_text, suggestion
from inspector.graph import FORMATS, Graph, Tensor
from inspector.graph.sizes import shapes_differ
from inspector.runtimes.array_files import ARRAY_SUFFIXES, is_litter, read_arrays
from inspector.runtimes.filling import FilledInputs, filled_in
from inspector.runtimes.flat_files import FLAT_SUFFIXES, RAW_SUFFIXES, TEXT_SUFFIXES, is_garbled, read_raw, read_text
from inspector.runtimes.images import IMAGE_SUFFIXES, ImageOptions, read_image
from inspector.runtimes.polygraphy_files import holds_samples, read_samples
from inspector.runtimes.seeding import seeded_inputs

__all__ = ["ImageOptions", "Inputs", "fit_inputs", "read_inputs", "seeded_inputs"]

Inputs = PathLike | np.ndarray | Mapping[str, ArrayLike | PathLike] | Sequence["Inputs"]
"""What `read_inputs` takes."""


def read_inputs(graph: Graph, source: Inputs, images: ImageOptions | None = None) -> list[dict[str, np.ndarray]]:
    """One or more samples, each fitted to the model.

    A sample is an array, a mapping from input names to arrays or files, an .npy, .npz or .pb file, a picture, or a
    `test_data_set` folder; or a raw or text file. Many are a list or a folder of those, Polygraphy's JSON, or arrays
    with more items than the model's batch. Inputs that a sample lacks are filled in to agree with the others.
    """
    samples = []
    for origin, arrays in _joined(_samples(graph, source, images or ImageOptions())):
        try:
            samples += [_whole(graph, sample) for sample in _unstacked(graph, arrays)]
        except InputError as error:
            raise InputError(f"{origin}: {error}" if origin else str(error)) from error
    if not samples:
        raise InputError("The inputs hold no sample.")
    return samples


def _whole(graph: Graph, arrays: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    given = fit_inputs(graph, arrays, partial=bool(arrays))
    if len(given) < len(graph.inputs):
        return filled_in(graph, given)
    return FilledInputs(given, arrays.filled) if isinstance(arrays, FilledInputs) else given


def fit_inputs(graph: Graph, arrays: Mapping[str, ArrayLike], *, partial: bool = False) -> dict[str, np.ndarray]:
    """The arrays in the model's order and types. Raises InputError when a name, a shape or a value does not fit.

    A scalar fits an input of shape [1], which is how a target with no scalars declares one.
    """
    if unknown := [name for name in arrays if name not in graph.inputs]:
        hint = suggestion(str(unknown[0]), graph.inputs) or f" Its inputs are {_listed(graph)}."
        raise InputError(f"{graph.title} has no input named {unknown[0]!r}.{hint}")
    if not partial and (missing := [name for name in graph.inputs if name not in arrays]):
        raise InputError(f"{graph.title} also needs the input {missing[0]!r}. Its inputs are {_listed(graph)}.")
    fitted = {name: _typed(graph.tensors[name], arrays[name]) for name in graph.inputs if name in arrays}
    sizes: dict[str, int] = {}
    for name, values in fitted.items():
        if graph.tensors[name].shape == (1,):
            fitted[name] = np.atleast_1d(values)
        _check_shape(graph, graph.tensors[name], fitted[name].shape, sizes)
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
    if not arrays or not set(arrays) <= set(graph.inputs) or isinstance(arrays, FilledInputs):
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


class _Part(dict[str, ArrayLike]):
    """One input of several, from a file that is named after it."""


def _joined(
    samples: Iterable[tuple[Path | None, Mapping[str, ArrayLike]]],
) -> list[tuple[Path | None, Mapping[str, ArrayLike]]]:
    """Files that are named after different inputs, and follow each other, are one sample."""
    joined: list[tuple[Path | None, Mapping[str, ArrayLike]]] = []
    for origin, arrays in samples:
        last = joined[-1][1] if joined else None
        if isinstance(last, _Part) and isinstance(arrays, _Part) and last.keys().isdisjoint(arrays):
            joined[-1] = origin and origin.parent, _Part(last | arrays)
        else:
            joined.append((origin, arrays))
    return joined


def _samples(
    graph: Graph, source: Inputs, images: ImageOptions
) -> Iterator[tuple[Path | None, Mapping[str, ArrayLike]]]:
    if isinstance(source, str | os.PathLike):
        yield from _from_path(graph, as_path(source), images)
    elif isinstance(source, np.ndarray):
        yield None, {_only_input(graph, "One array"): source}
    elif isinstance(source, FilledInputs):
        yield None, source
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
    if path.suffix.lower() in FLAT_SUFFIXES:
        return _read_flat(path, graph.tensor(name))
    arrays = next(iter(read_samples(path)), {}) if path.suffix.lower() == ".json" else read_arrays(path)
    if name not in arrays and len(arrays) != 1:
        raise InputError(f"{path}: has no array named {name!r}.{suggestion(name, arrays)}")
    return arrays[name] if name in arrays else next(iter(arrays.values()))


def _read_flat(path: Path, tensor: Tensor) -> np.ndarray:
    """A file that holds no shape takes the input's. The batch is 1 unless it is the only dynamic axis."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        values = read_text(path, tensor)
    elif (values := read_raw(path, tensor)).dtype.kind in "iu" and (tensor.dtype or values.dtype).kind == "f":
        raise InputError(
            f"{path}: holds integers of {8 * values.itemsize} bits, and the input {tensor.name!r} takes "
            f"{tensor.dtype}. Scale them as the model expects, and save them as floats."
        )
    elif values.dtype.kind == "f" and is_garbled(values):
        raise InputError(f"{path}: does not seem to hold {values.dtype} values, which the input {tensor.name!r} takes.")
    if tensor.shape is None:
        raise InputError(f"{path}: holds no shape, and the model has none for {tensor.name!r}. Give one (--shape).")
    dims = [size if isinstance(size, int) else -1 for size in tensor.shape]
    if dims.count(-1) > 1 and dims[0] == -1:
        dims[0] = 1
    if dims.count(-1) > 1:
        raise InputError(
            f"{path}: holds no shape, and {tensor.name!r} has several dynamic axes ({shape_text(tensor.shape)}). "
            "Give their sizes (--shape)."
        )
    size = abs(math.prod(dims))
    if not (values.size and size) or values.size % size:
        raise InputError(
            f"{path}: holds {count(values.size, 'value')}, which do not fill the input {tensor.name!r} "
            f"({shape_text(tensor.shape)})."
        )
    return values.reshape(dims if -1 in dims or values.size == size else [-1, *dims])


def _from_path(graph: Graph, path: Path, images: ImageOptions) -> Iterator[tuple[Path, Mapping[str, ArrayLike]]]:
    with reading(path):
        is_folder = path.is_dir()
    if is_folder:
        yield from _from_folder(graph, path, images)
    elif path.suffix.lower() == ".json":
        yield from ((path, arrays) for arrays in read_samples(path))
    elif path.suffix.lower() in IMAGE_SUFFIXES | FLAT_SUFFIXES:
        what = "a picture" if path.suffix.lower() in IMAGE_SUFFIXES else "one array"
        name = _named_after(graph, path) or _only_input(graph, f"{path}: {what}")
        yield path, _Part({name: _value(graph, name, path, images)})
    elif list(arrays := read_arrays(path)) in ([""], ["arr_0"]) and arrays.keys().isdisjoint(graph.inputs):
        name = _named_after(graph, path) or _only_input(graph, f"{path}: one array")
        yield path, _Part({name: next(iter(arrays.values()))})
    else:
        yield path, arrays


def _named_after(graph: Graph, path: Path) -> str | None:
    return next((name for name in graph.inputs if file_name(name) == path.stem), None)


def _from_folder(graph: Graph, folder: Path, images: ImageOptions) -> Iterator[tuple[Path, Mapping[str, ArrayLike]]]:
    with reading(folder):
        entries = sorted((entry for entry in folder.iterdir() if not is_litter(entry)), key=natural_order)
    if protos := [entry for entry in entries if entry.match("input_*.pb")]:
        named = [next(iter(read_arrays(proto).items())) for proto in protos]
        by_position = len(named) == len(graph.inputs) and {name for name, _ in named} != set(graph.inputs)
        yield folder, dict(zip(graph.inputs, (values for _, values in named), strict=True) if by_position else named)
        return
    sets = [entry for entry in entries if entry.match("test_data_set_*")]
    files = sets or [entry for entry in entries if entry.suffix.lower() in ARRAY_SUFFIXES | IMAGE_SUFFIXES]
    # Beside those, a text file is a list of labels or files; and so it is beside raw files.
    for suffixes in (RAW_SUFFIXES, TEXT_SUFFIXES):
        beside = [entry for entry in entries if entry.suffix.lower() in suffixes]
        named_ones = [entry for entry in beside if len(graph.inputs) > 1 and _named_after(graph, entry)]
        files += named_ones if files else beside
    files = files or [entry for entry in entries if entry.suffix.lower() == ".json" and holds_samples(entry)]
    if not files:
        raise InputError(
            f"{folder}: holds no .npy, .npz or .pb files, raw or text files, pictures or test_data_set folders."
        )
    for file in files:
        yield from _from_path(graph, file, images)


def natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name)
