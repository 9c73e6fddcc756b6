"""Layer outputs in the forms that vendors' tools use: an .npz, or a folder of .npy, raw or text files."""

import filecmp
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from inspector.base.errors import InputError
from inspector.base.files import (
    PathLike,
    as_path,
    check_absent,
    file_name,
    files_in,
    make_folder,
    portable_name,
    reading,
    staged,
)
from inspector.base.names import Names
from inspector.base.npz import savable, write_npz
from inspector.base.progress import track
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import computed
from inspector.comparison.execute.samples import only_sample
from inspector.comparison.options import Choice, side_for
from inspector.graph import FORMATS, Graph, Tensor
from inspector.runtimes.array_files import reading_numpy
from inspector.runtimes.inputs import Inputs

Reader = Callable[[Tensor], np.ndarray]
"""Reads one dumped tensor. The model's own tensor says what to expect of a file that holds no type."""


class DumpEntry(NamedTuple):
    name: str
    source: str
    """What messages call it: the file's name with its ending, or the key."""
    read: Reader | None
    """None for a file of an unknown kind."""


_RAW, _TEXT = (".raw", ".bin", ".dat"), (".txt", ".tensor", ".csv")


def dump_names(graph: Graph, clean: Callable[[str], str] = portable_name) -> dict[str, str]:
    """The name under which each tensor is dumped."""
    wanted = {name: name for name in graph.inputs}
    for name, node in graph.producers.items():
        if not graph.tensors[name].is_constant:
            wanted[name] = FORMATS[graph.format].dump_name(graph, node, name)
    names = Names(separator="~", ignore_case=True)  # as some file systems do
    return {name: names.fresh(clean(text)) for name, text in wanted.items()}


def write_dump(
    graph: Graph,
    path: PathLike,
    inputs: Inputs | None = None,
    *,
    form: Literal["npy", "raw", "txt"] = "npy",
    runtime: Choice = None,
    keep: Iterable[Path] = (),
    force: bool = False,
) -> None:
    """Write the inputs and every layer's output on one sample, to an .npz or to a folder of files of this form."""
    if form not in ("npy", "raw", "txt"):
        raise InputError(f"A dump's form is npy, raw or txt, not {form!r}.")
    graph.check_usable()
    sample, path = only_sample(graph, inputs), as_path(path)
    keep = (*keep, *graph.files, *files_in(inputs))
    is_npz = path.suffix.lower() == ".npz"
    cache = ActivationCache(side_for(graph, runtime).runner, sample.arrays)
    names = dump_names(graph, portable_name if is_npz else file_name)
    values = ((names[name], computed(cache[name])) for name in track(names, "Dumping layers"))
    arrays = ((name, savable(array)) for name, array in values if isinstance(array, np.ndarray))
    if (first := next(arrays, None)) is None:
        raise InputError(f"{graph.title} has nothing to dump: no tensor of it depends on an input.")
    if is_npz:
        with staged(path, keep=keep) as scratch:
            write_npz(scratch, chain([first], arrays))
        return

    def check(files: list[Path]) -> None:
        is_earlier_dump = {file for file in path.iterdir() if not file.name.startswith(".")} == set(files)
        if not (force or is_earlier_dump):
            check_absent(f for f in files if f.exists() and not filecmp.cmp(f, scratch.with_name(f.name), False))

    make_folder(path)
    with staged(path / f"{first[0]}.{form}", keep=keep, check=check) as scratch:
        for name, array in chain([first], arrays):
            _write(scratch.with_name(f"{name}.{form}"), array)


def _write(file: Path, array: np.ndarray) -> None:
    if file.suffix == ".npy":
        np.save(file, array, allow_pickle=False)
    elif file.suffix == ".raw":
        array.tofile(file)
    else:
        formats = {"f": "%.17g" if array.itemsize > 4 else "%.9g", "U": "%s"}
        np.savetxt(file, array.reshape(-1), formats.get(array.dtype.kind, "%d"), encoding="utf-8")


def open_dump(dump: PathLike | Mapping[str, ArrayLike]) -> list[DumpEntry]:
    """Everything in a dump. Several entries may have one name. No values are read yet."""
    if isinstance(dump, Mapping):
        return [DumpEntry(name, name, partial(_given, values)) for name, values in dump.items()]
    path = Path(dump)
    if path.is_dir():
        return list(_in_folder(path))
    with reading_numpy(path), path.open("rb") as stream:
        if not hasattr(np.load(stream, allow_pickle=False), "files"):
            raise InputError(f"{path}: holds one array. A dump is an .npz, or a folder of files named after layers.")
        members = zipfile.ZipFile(stream).infolist()  # NumPy would show only the last of two with one name.
    return [DumpEntry(m.filename.removesuffix(".npy"), m.filename, partial(_read_member, path, m)) for m in members]


def _in_folder(folder: Path) -> Iterator[DumpEntry]:
    """Some tools keep the `/` of a name, and so make folders."""
    with reading(folder):
        next(folder.iterdir(), None)  # rglob passes over a folder that it may not read.
    readers = {".npy": _read_numpy} | dict.fromkeys(_RAW, _read_raw) | dict.fromkeys(_TEXT, _read_text)
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        inner, read = file.relative_to(folder), readers.get(file.suffix.lower())
        yield DumpEntry(inner.with_suffix("").as_posix(), inner.as_posix(), partial(read, file) if read else None)


def _given(values: ArrayLike, _: Tensor) -> np.ndarray:
    return np.asarray(values)


def _read_numpy(path: Path, _: Tensor) -> np.ndarray:
    with reading_numpy(path), path.open("rb") as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _read_member(path: Path, member: zipfile.ZipInfo, _: Tensor) -> np.ndarray:
    with reading_numpy(path), zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _read_raw(path: Path, tensor: Tensor) -> np.ndarray:
    """Little-endian values of the tensor's own type, or else of the float type that the file's size implies."""
    with reading(path):
        data = path.read_bytes()
    kinds = [np.dtype(kind) for kind in (tensor.dtype or np.float32, np.float32, np.float16, np.float64)]
    dtype = next((kind for kind in kinds if tensor.is_fixed and kind.itemsize * tensor.size == len(data)), kinds[0])
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def _read_text(path: Path, _: Tensor) -> np.ndarray:
    with reading(path):
        data = path.read_bytes()
    try:
        with warnings.catch_warnings(action="error"):  # Older NumPy only warns when it stops at a word.
            text = re.sub(r"#[^\r\n]*|[,\[\]]", " ", data.decode("utf-8-sig"))
            return np.fromstring(text, np.float64, sep=" ") if text.strip() else np.zeros(0)
    except (ValueError, DeprecationWarning) as error:
        raise InputError(f"{path}: holds something other than numbers.") from error
