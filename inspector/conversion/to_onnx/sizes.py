"""Arithmetic on sizes, written once for fixed and dynamic axes.

A fixed size is an int. A free one is a `Size`, which adds, subtracts, multiplies and divides like an int, and emits
the ops for that only if its value is used. So a rule comes out as constants at fixed shapes, with no Shape in sight.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from inspector.graph import Tensor

if TYPE_CHECKING:
    from inspector.conversion.to_onnx.builder import OnnxBuilder

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


class Size:
    """A whole number that is known only when the model runs. It belongs to the step that made it."""

    def __init__(self, b: "OnnxBuilder", emit: Callable[[], Tensor], origin: tuple[str, int] | None = None) -> None:
        self._b, self._emit = b, emit
        self.origin = origin
        """The tensor and the axis whose size this is, until arithmetic is done on it."""

    @property
    def tensor(self) -> Tensor:
        """The number, as an int64 tensor of one element."""
        return self._b.once(self, self._emit)

    def _combined(self, op: str, left: "Extent", right: "Extent") -> "Size":
        if right == _NEUTRAL[op]:
            return self
        return Size(self._b, lambda: self._b.op(op, [self._b.vector([left]), self._b.vector([right])]))

    def __add__(self, other: "Extent") -> "Size":
        return self._combined("Add", self, other)

    def __sub__(self, other: "Extent") -> "Size":
        return self._combined("Sub", self, other)

    def __rsub__(self, other: int) -> "Size":
        return self._combined("Sub", other, self)

    def __mul__(self, other: "Extent") -> "Size":
        return self._combined("Mul", self, other)

    def __floordiv__(self, other: "Extent") -> "Size":
        """For sizes that are not negative: ONNX divides integers towards zero."""
        return self._combined("Div", self, other)

    def __rfloordiv__(self, other: int) -> "Size":
        return self._combined("Div", other, self)

    __radd__, __rmul__ = __add__, __mul__


Extent = int | Size


def product(sizes: Sequence[Extent]) -> Extent:
    """The fixed sizes are multiplied first, so that they cost one op at most."""
    total: Extent = 1
    for size in sorted(sizes, key=lambda size: isinstance(size, Size)):
        total = total * size
    return total
