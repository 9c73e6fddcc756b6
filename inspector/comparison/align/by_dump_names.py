"""Which entry of a dump holds which tensor, going by names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import file_name, portable_name
from inspector.base.names import Names
from inspector.comparison.execute.dump_files import dump_names
from inspector.comparison.execute.dump_tools import DumpEntry
from inspector.comparison.report import some
from inspector.graph import FORMATS, Graph, Tensor

_DOCUMENTS = (".md", ".log", ".html", ".pdf", ".png", ".jpg", ".svg", ".py", ".sh", ".yaml")
"""Files that are plainly no tensors. Nor are models."""


class NamedDump(NamedTuple):
    entries: dict[str, DumpEntry]
    """Those that can be read, by a name of their own."""
    keys: dict[str, str]
    """For each tensor that was dumped, the name of its entry."""
    notes: list[str]


def name_entries(graph: Graph, entries: Sequence[DumpEntry], title: str) -> NamedDump:
    """Where several entries name one tensor, all are read, and reading fails unless they agree."""
    tensor_of = _tensors(graph, entries)
    groups, scaled = defaultdict(list), []
    for entry in (entry for entry in entries if entry.read):
        tensor = _output(graph, tensor_of.get(entry.name), entry.output)
        dtype = graph.tensors[tensor].dtype if tensor else None
        if entry.form == "integers" and (dtype is None or dtype.kind == "f"):
            scaled.append((tensor, entry))
        else:
            groups[tensor, None if tensor else entry.source].append(entry)
    for tensor, entry in scaled:
        if (tensor, None) not in groups and (tensor or not groups):
            raise unscaled(f"{title}: {entry.source!r}")
    named, keys, names = {}, {}, Names(separator="~")
    for (tensor, _), (first, *others) in groups.items():
        key = names.fresh(first.name or first.source)
        named[key] = replace(first, read=partial(_read_all, title, [first, *others]))
        keys.update({tensor: key} if tensor else {})
    no_tensors = (*_DOCUMENTS, *(suffix for format in FORMATS.usable() for suffix in format.suffixes))
    unread = {
        "they hold integers whose scale is not in the dump": [entry for _, entry in scaled],
        "a dump's files end in .npy, .raw, .txt or the like": [
            entry for entry in entries if not entry.read and not entry.source.lower().endswith(no_tensors)
        ],
    }
    notes = [f"Not read, as {why}: {some([repr(e.source) for e in files])}." for why, files in unread.items() if files]
    return NamedDump(named, keys, notes)


def unscaled(place: str) -> InputError:
    return InputError(
        f"{place} holds quantized integers, and their scale and zero point are not in the dump. Have the tool write "
        "floats, or save (q - zero_point) * scale."
    )


def _output(graph: Graph, tensor: str | None, number: int | None) -> str | None:
    """The tensor itself, or another output of its op."""
    if not (tensor and number):
        return tensor
    writes = graph.producers[tensor].writes if tensor in graph.producers else ()
    return writes[number] if number < len(writes) else None


def _bare(name: str) -> str:
    """What is left of a name in every tool: most turn `/` into `_`, and some every sign."""
    return re.sub(r"\W", "_", name).lstrip("_")


def _tensors(graph: Graph, entries: Sequence[DumpEntry]) -> dict[str, str]:
    """For each name in the dump that stands for a tensor, that tensor."""
    numbers_outputs = any(entry.output is not None for entry in entries)
    layers = {n.file_name: n.writes[0] for n in graph.nodes if n.writes and (numbers_outputs or len(n.writes) == 1)}
    layers |= {text: name for clean in (file_name, portable_name) for name, text in dump_names(graph, clean).items()}
    layers |= {f"{n.position}:{graph.tensors[name].file_name}": name for n in graph.nodes for name in n.writes}
    # A blob that is changed in place holds only its last value.
    blobs = {graph.tensors[name].file_name: name for name in (*graph.inputs, *graph.producers)}
    layers, blobs = ({file_name(text): name for text, name in names.items()} | names for names in (layers, blobs))
    layers, blobs = _with_bare_names(layers), _with_bare_names(blobs)
    ports = {"in": graph.inputs, "out": graph.outputs}  # pnnx renames them by position.
    blobs = {f"{kind}{place}": name for kind in ports for place, name in enumerate(ports[kind])} | blobs

    def matched(known: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
        found = {key: known.get(key) or known.get(file_name(key)) or known.get(_bare(key)) for key in keys if key}
        return {key: name for key, name in found.items() if name and not graph.tensors[name].is_constant}

    def covered(known: Mapping[str, str]) -> int:
        return len(set(matched(known, [entry.name for entry in entries if entry.read]).values()))

    # `conv1` is the layer's own result if the dump goes by layers, and the ReLU's after it if it goes by blobs.
    by_blob = (covered(layers | blobs), covered(blobs)) >= (covered(blobs | layers), covered(layers))
    keys = [*(entry.name for entry in entries), *(entry.source for entry in entries if not entry.read)]
    return matched(layers | blobs if by_blob else blobs | layers, keys)


def _with_bare_names(names: dict[str, str]) -> dict[str, str]:
    """A bare name counts only if it stands for one tensor."""
    meanings = defaultdict(set)
    for text, name in names.items():
        meanings[_bare(text)].add(name)
    return {text: found.pop() for text, found in meanings.items() if len(found) == 1} | names


def _read_all(title: str, entries: Sequence[DumpEntry], tensor: Tensor) -> np.ndarray:
    first, *others = (entry.read(tensor) for entry in entries if entry.read)
    for entry, values in zip(entries[1:], others, strict=True):
        if not _are_equal(first, values):
            raise InputError(
                f"{title}: {entries[0].source!r} and {entry.source!r} both hold the tensor {tensor.name!r}, with "
                "different values. Remove the one that is not from the device."
            )
    return first


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    """Raw and text files are flat, and text is read as float64, whatever was written to it."""
    if a.dtype.kind == b.dtype.kind == "f" and max(a.itemsize, b.itemsize) == 8:
        a, b = (x.astype(min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)) for x in (a, b))
    return np.array_equal(a.ravel(), b.ravel(), equal_nan=a.dtype.kind == b.dtype.kind == "f")
