"""What layers share to infer and check shapes."""

import math
from collections.abc import Iterable, Sequence
from typing import cast

from inspector.base.text import count, shape_text
from inspector.formats.caffe.layers.layer import LayerError, require
from inspector.graph import Dim, Shape
from inspector.graph import sizes as symbolic
from inspector.graph.sizes import shapes_differ


def axis_of(axis: int, shape: Sequence[Dim]) -> int:
    """An axis counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise LayerError(f"Its axis {axis} is not one of a bottom of shape {shape_text(shape)}.")
    return axis % len(shape)


def with_rank(shape: Shape, rank: int) -> Shape:
    if len(shape) != rank:
        raise LayerError(f"It needs a bottom with {count(rank, 'axis', 'axes')}, and has {shape_text(shape)}.")
    return shape


def fixed(shape: Shape) -> tuple[int, ...]:
    """A shape that is known to hold only numbers."""
    return cast(tuple[int, ...], shape)


def known_rank(shapes: Iterable[Shape | None]) -> int | None:
    return next((len(shape) for shape in shapes if shape is not None), None)


def as_4d(shape: Shape) -> Shape:
    """Number, channels, height and width as Caffe's older layers see them: missing axes at the end are 1."""
    if len(shape) > 4:
        raise LayerError(f"It takes at most 4 axes, and has a bottom of shape {shape_text(shape)}.")
    return shape + (1,) * (4 - len(shape))


def channel_blob(shape: Shape, *, shared: bool) -> Shape:
    """The shape of a blob with a number for each channel of a bottom, or one that they share."""
    require(len(shape) >= 2, "It needs a bottom with 2 to 4 axes.")
    channels = as_4d(shape)[1]
    return () if shared else (channels,)


def replaced(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def product(sizes: Iterable[Dim]) -> Dim:
    sizes = list(sizes)
    numbers = [size for size in sizes if isinstance(size, int)]
    return math.prod(numbers) if numbers == sizes or 0 in numbers else _plain(symbolic.quotient(sizes))


def total(sizes: Sequence[Dim]) -> Dim:
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) == len(sizes):
        return sum(numbers)
    return sizes[0] if len(sizes) == 1 else None


def plus(size: Dim, amount: int) -> Dim:
    return total([size, amount]) if amount else size


def quotient(above: Sequence[Dim], below: Sequence[Dim], reason: str) -> Dim:
    """One product over another, with dynamic axes cancelled. Raises `reason` if it is known not to divide."""
    top, bottom = symbolic.factors(above), symbolic.factors(below)
    if not top or not bottom or top[1] != bottom[1]:
        return _plain(symbolic.quotient(above, below))
    require(bottom[0] != 0 and top[0] % bottom[0] == 0, reason)
    return top[0] // bottom[0]


def _plain(size: Dim) -> Dim:
    """A size such as 2*N counts as unknown: the rules can only look up an axis that an input has."""
    return None if isinstance(size, str) and "*" in size else size


def best_known(a: Dim, b: Dim) -> Dim:
    """Of two sizes that must be equal, the one that says more."""
    return b if a is None or (isinstance(b, int) and not isinstance(a, int)) else a


def common(shapes: Sequence[Shape], what: str = "bottoms") -> Shape:
    """The one shape that all of these must have."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shapes_differ(result, shape):
            raise LayerError(f"Its {what} must be alike, and are {shape_text(result)} and {shape_text(shape)}.")
        result = tuple(map(best_known, result, shape))
    return result


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The shape that NumPy would stretch these to."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        wide = {size for size in sizes if size != 1}
        numbers = {size for size in wide if isinstance(size, int)}
        if len(numbers) > 1:
            raise LayerError(f"Its bottoms do not broadcast: {' and '.join(map(shape_text, shapes))}.")
        choices = numbers or wide or {1}
        result.append(next(iter(choices)) if len(choices) == 1 else None)
    return tuple(result)
