"""A row of the table, and the choices that many rows share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, nan
from typing import Any

from inspector.oplab.grid import Choices, Grid

ALWAYS = "always"
"""The refusal of an op that has no form which converts."""

IMAGE = (1, 4, 5, 6)

CUBE = (2, 3, 4)

RANKS = [IMAGE, (), (5,), (2, 3), (2, 3, 4), (2, 1, 3, 2, 2)]

NOT_FINITE = [nan, inf, -inf, 0.0, 1.0, -1.5, 2.0, 0.25]
"""Values that a form which multiplies by a mask, or sums with zero weights, spreads to their neighbours."""

FAR = [-1e4, -200.0, -90.0, -20.0, 20.0, 90.0, 200.0, 1e4]
"""Values at which an exponential overflows or vanishes."""

FAINT = (-1e-3, 1e-3)
"""A variance near epsilon, where it matters whether that goes under the root."""

TIES = [-1.0, 0.0, 1.0, 2.0]

HALVES = [number / 2 for number in range(-9, 10)] + [0.49999997, -0.49999997, 1e-30, -1e-30, 0.99999994, 1.0000001]


@dataclass(frozen=True, eq=False)
class CatalogEntry:
    op: str
    format: str
    tables: tuple[Choices, ...]
    options: Mapping[str, Any]
    refusal: str = ""
    """When set, the default target must refuse every case, and this says which they are. Else it must convert all."""
    domain: str = ""

    @property
    def name(self) -> str:
        """As the op lab takes it, such as "onnx.Conv" or "com.microsoft.Gelu"."""
        return f"{self.domain or self.format}.{self.op}"

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.name, self.tables, **self.options)


def onnx(ops: str, *tables: Choices, refusal: str = "", domain: str = "", **options: Any) -> list[CatalogEntry]:
    """The same grid for each of these ONNX ops. The other arguments are those of Grid."""
    return [CatalogEntry(op, "onnx", tables, options, refusal, domain) for op in ops.split()]


def caffe(layers: str, *tables: Choices, refusal: str = "", **options: Any) -> list[CatalogEntry]:
    """The same grid for each of these Caffe layers."""
    return [CatalogEntry(layer, "caffe", tables, options, refusal) for layer in layers.split()]
