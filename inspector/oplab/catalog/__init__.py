"""The one table of sample cases for the built-in rules: a grid or more for each op, by family.

The rule tests run all of it, the support table converts a part of it, and the view opens each op on its first case.
So an op's first case is a typical one.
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
from inspector.oplab.catalog.entry import CatalogEntry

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

ENTRIES: tuple[CatalogEntry, ...] = tuple(entry for family in _FAMILIES for group in family.TABLE for entry in group)


def entries_of(op: str, format: str) -> list[CatalogEntry]:
    return [entry for entry in ENTRIES if (entry.op, entry.format) == (op, format)]


__all__ = ["ENTRIES", "CatalogEntry", "entries_of"]
