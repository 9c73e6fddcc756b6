"""Writing layer outputs in the forms that vendors' tools use: an .npz, or a folder of .npy, raw or text files."""

import filecmp
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import (
    PathLike,
    as_path,
    check_absent,
    file_name,
    files_in,
    make_folder,
    portable_name,
    staged,
)
from inspector.base.names import Names
from inspector.base.npz import savable, write_npz
from inspector.base.progress import track
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import computed
from inspector.comparison.execute.samples import only_sample
from inspector.comparison.options import Choice, side_for
from inspector.graph import FORMATS, Graph
from inspector.runtimes.inputs import Inputs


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
