"""The one table of sample cases for the built-in rules: a grid or more for each op, by family.

The rule tests run all of it, the support table converts a part of it, and the view opens each op on its first case.
So an op's first case is an everyday one.
"""

from inspector.oplab.catalog import (
    caffe_arithmetic,
    caffe_images,
    caffe_shaping,
    onnx_elementwise,
    onnx_images,
    onnx_indexing,
    onnx_networks,
    onnx_refused,
    onnx_shaping,
)
from inspector.oplab.catalog.entry import Entry

_FAMILIES = (
    onnx_elementwise,
    onnx_shaping,
    onnx_indexing,
    onnx_images,
    onnx_networks,
    onnx_refused,
    caffe_arithmetic,
    caffe_images,
    caffe_shaping,
)

ENTRIES: tuple[Entry, ...] = tuple(entry for family in _FAMILIES for group in family.TABLE for entry in group)


def entries_of(op: str, format: str) -> list[Entry]:
    return [entry for entry in ENTRIES if (entry.op, entry.format) == (op, format)]


__all__ = ["ENTRIES", "Entry", "entries_of"]
