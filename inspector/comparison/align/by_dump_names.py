"""Which entry of a dump holds which tensor, going by names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import file_name, portable_name
from inspector.comparison.execute.dump_files import DumpEntry, Reader, dump_names
from inspector.graph import Graph, Tensor


class NamedDump(NamedTuple):
    readers: dict[str, Reader]
    """By name in the dump."""
    keys: dict[str, str]
    """For each tensor that was dumped, its name in the dump."""
    notes: list[str]


def name_entries(graph: Graph, entries: Sequence[DumpEntry], title: str) -> NamedDump:
    """Where several entries name one tensor, all are read, and reading fails unless they agree."""
    tensor_of = _tensors(graph, entries)
    groups = defaultdict(list)
    for entry in entries:
        if entry.read:
            tensor = tensor_of.get(entry.name)
            groups[tensor, None if tensor else entry.name].append(entry)
    readers: dict[str, Reader] = {group[0].name: partial(_read_all, title, group) for group in groups.values()}
    keys = {tensor: group[0].name for (tensor, _), group in groups.items() if tensor}
    unread = [entry.source for entry in entries if not entry.read and tensor_of.keys() & {entry.name, entry.source}]
    notes = [f"Not read, as a dump's files end in .npy, .raw, .txt or the like: {', '.join(map(repr, unread))}."]
    return NamedDump(readers, keys, notes if unread else [])


def _tensors(graph: Graph, entries: Sequence[DumpEntry]) -> dict[str, str]:
    """For each name in the dump that stands for a tensor, that tensor."""
    layers = {node.file_name: node.writes[0] for node in graph.nodes if len(node.writes) == 1}
    layers |= {text: name for clean in (file_name, portable_name) for name, text in dump_names(graph, clean).items()}
    layers |= {f"{n.position}:{graph.tensors[name].file_name}": name for n in graph.nodes for name in n.writes}
    # A blob that is changed in place holds only its last value.
    blobs = {graph.tensors[name].file_name: name for name in (*graph.inputs, *graph.producers)}
    layers, blobs = ({file_name(text): name for text, name in names.items()} | names for names in (layers, blobs))

    def matched(known: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
        found = {key: known.get(key) or known.get(file_name(key)) for key in keys}
        return {key: name for key, name in found.items() if name and not graph.tensors[name].is_constant}

    def covered(known: Mapping[str, str]) -> int:
        return len(set(matched(known, [entry.name for entry in entries if entry.read]).values()))

    # `conv1` is the layer's own result if the dump goes by layers, and the ReLU's after it if it goes by blobs.
    by_blob = (covered(layers | blobs), covered(blobs)) >= (covered(blobs | layers), covered(layers))
    keys = [*(entry.name for entry in entries), *(entry.source for entry in entries if not entry.read)]
    return matched(layers | blobs if by_blob else blobs | layers, keys)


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
