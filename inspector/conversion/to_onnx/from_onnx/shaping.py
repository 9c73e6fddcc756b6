"""Ops that measure, move or copy values."""

from itertools import repeat

import numpy as np

from inspector.conversion.registry import Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.conversion.to_onnx.idioms import counting, sliced, transposed
from inspector.conversion.to_onnx.sizes import Extent, product
from inspector.graph import Node, Tensor

_MOST_PLACES = 4096


@rule("Identity", "Dropout")
def identity(node: Node, b: OnnxBuilder) -> Results:
    """Its result is its operand."""

    def dropped() -> Results | None:
        x, has_mask = b.value(node.inputs[0]), any(map(b.is_used, node.outputs[1:]))
        if b.setting(node, "training_mode") or (has_mask and b.source.native.opsets[""] < 12):
            return None
        return [x, b.op("ConstantOfShape", [b.vector(b.dims(x))], value=np.ones(1, bool)) if has_mask else None]

    return lower(node, b, dropped)


@rule("Shape")
def shape(node: Node, b: OnnxBuilder) -> Results:
    """A Slice of the whole shape."""
    start, end = node.attrs.get("start", 0), node.attrs.get("end", 2**31 - 1)
    return lower(node, b, lambda: b.op("Slice", [b.op("Shape", b.inputs(node))], starts=[start], ends=[end]))


@rule("Flatten", "Squeeze", "Unsqueeze")
def reshaping(node: Node, b: OnnxBuilder) -> Results:
    """It only changes the shape, so it is a Reshape."""
    x, y = b.value(node.inputs[0]), b.output(node)

    def as_a_reshape() -> Tensor | None:
        if y.is_fixed:
            return b.reshape(x, y.dims) if y.size else None
        sizes = b.dims(x)
        if node.op == "Flatten":
            return b.reshape(x, [product(sizes[: (axis := b.setting(node, "axis"))]), product(sizes[axis:])])
        if not (axes := b.setting(node, "axes")):
            return None
        if node.op == "Squeeze":
            return b.reshape(x, [size for at, size in enumerate(sizes) if {at, at - len(sizes)}.isdisjoint(axes)])
        for axis in sorted(axis % (len(sizes) + len(axes)) for axis in axes):
            sizes.insert(axis, 1)
        return b.reshape(x, sizes)

    return lower(node, b, as_a_reshape)


def permuted(b: OnnxBuilder, x: Tensor, sizes: list[Extent], order: list[int], result: list[Extent]) -> Tensor:
    """x, seen in the shape `sizes`, transposed, and reshaped to `result`.

    Where the target has too few axes for that, one axis at a time is moved, which takes at most four.
    """
    if b.target.max_rank is None or len(sizes) <= b.target.max_rank:
        return b.reshape(transposed(b, b.reshape(x, sizes), order), result)
    now = [axis for axis in range(len(sizes)) if sizes[axis] != 1]
    wanted = [axis for axis in order if sizes[axis] != 1]
    while now != wanted:
        place = next(at for at, axis in enumerate(wanted) if axis != now[at])
        start = end = now.index(wanted[place])
        while end < len(now) and now[start : end + 1] == wanted[place : place + end + 1 - start]:
            end += 1
        groups = [now[:place], now[place:start], now[start:end], now[end:]]
        view = b.reshape(x, [product([sizes[axis] for axis in group]) for group in groups])
        x, now = transposed(b, view, [0, 2, 1, 3]), groups[0] + groups[2] + groups[1] + groups[3]
    return b.reshape(x, result)


@rule("Reshape")
def reshape(node: Node, b: OnnxBuilder) -> Results:
    """The same values in another shape."""
    x, view = b.value(node.inputs[0]), b.output(node)

    def with_its_transpose() -> Tensor | None:
        """With the Transpose and the Reshape after it, it only reorders values, which takes fewer axes."""
        transpose = b.follower(node, "Transpose")
        last = transpose and b.follower(transpose, "Reshape", "Flatten")
        if not (transpose and last and view.is_fixed and b.output(last).is_fixed):
            return None
        b.fuse(transpose)
        b.fuse(last)
        order = transpose.attrs.get("perm", list(range(len(view.dims)))[::-1])
        return permuted(b, x, list(view.dims), order, list(b.output(last).dims))

    return lower(node, b, with_its_transpose)


@rule("DepthToSpace", "SpaceToDepth")
def blocks(node: Node, b: OnnxBuilder) -> Results:
    """A Transpose between two Reshapes."""
    (x,), attrs = b.inputs(node), b.attrs(node)

    def as_a_transpose() -> Tensor:
        (n, c, h, w), size, is_dcr = b.dims(x), attrs["blocksize"], attrs.get("mode", "DCR") == "DCR"
        if node.op == "SpaceToDepth":
            order = [0, 3, 5, 1, 2, 4] if is_dcr else [0, 1, 3, 5, 2, 4]
            view = [n, c, h // size, size, w // size, size]
            return permuted(b, x, view, order, [n, c * size**2, h // size, w // size])
        depth = c // size**2
        view = [n, size, size, depth, h, w] if is_dcr else [n, depth, size, size, h, w]
        order = [0, 3, 4, 1, 5, 2] if is_dcr else [0, 1, 4, 2, 5, 3]
        return permuted(b, x, view, order, [n, depth, h * size, w * size])

    return lower(node, b, as_a_transpose, defined=False)


@rule("Split")
def split(node: Node, b: OnnxBuilder) -> Results:
    """Each part is a Slice."""
    x, given = b.inputs(node, 2)

    def as_slices() -> list[Tensor | None]:
        axis, count = b.axis(x, b.setting(node, "axis")), len(node.outputs)
        if given and not b.source.tensors[node.inputs[1]].is_constant:
            ends = b.op("CumSum", [given, np.array(0)])
            bounds = [[0], *(b.op("Gather", [ends, [at]]) for at in range(count))]
            return [b.op("Slice", [x, bounds[at], bounds[at + 1]], axes=[axis]) for at in range(count)]
        sizes = b.setting(node, "split") or [(b.dims(x)[axis] + count - 1) // count] * count
        parts: list[Tensor | None] = []
        start: Extent = 0
        for name, size in zip(node.outputs, sizes, strict=True):
            parts.append(sliced(b, x, {axis: (start, start + size)}) if b.is_used(name) else None)
            start = start + size
        return parts

    return lower(node, b, as_slices)


@rule("Slice")
def slicing(node: Node, b: OnnxBuilder) -> Results:
    """Evenly spaced items along some axes."""

    def as_gathers() -> Tensor | None:
        """Its bounds are constants and its axes have fixed sizes, so the places are listed for a Gather."""
        y = b.value(node.inputs[0])
        starts, ends, axes, steps = (b.setting(node, name) for name in ("starts", "ends", "axes", "steps"))
        for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or repeat(1), strict=False):
            if not isinstance(size := b.dims(y)[axis], int):
                return None
            # Unlike Python's, a start before the axis is moved to its first item, whatever the direction.
            places = range(size)[max(start, -size) : end : step]
            if not 0 < len(places) <= _MOST_PLACES or len(places) != b.dims(b.output(node))[axis]:
                return None
            y = b.op("Gather", [y, np.array(places, np.int64)], axis=b.axis(y, axis))
        return y

    return lower(node, b, as_gathers)


@rule("Gather")
def gather(node: Node, b: OnnxBuilder) -> Results:
    """The items at some places along an axis."""
    x, indices = b.inputs(node)

    def as_slices() -> Tensor | None:
        """The indices are a few constants, so each run of them is a Slice."""
        axis = b.axis(x, b.setting(node, "axis"))
        if (
            not indices.is_constant
            or not 0 < indices.size <= _MOST_PLACES
            or not isinstance(size := b.dims(x)[axis], int)
        ):
            return None
        places = indices.read().ravel() % size
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        if len(runs) > 64:
            return None
        parts = [sliced(b, x, {axis: (int(run[0]), int(run[-1]) + 1)}) for run in runs]
        joined = b.op("Concat", parts, axis=axis) if parts[1:] else parts[0]
        return b.reshape(joined, [*b.dims(joined)[:axis], *indices.dims, *b.dims(joined)[axis + 1 :]])

    return lower(node, b, as_slices)


@rule("GatherND")
def gather_nd(node: Node, b: OnnxBuilder) -> Results:
    """The indices are constant, so it is a Gather along the axes that they index, taken as one."""
    x, indices = b.inputs(node)

    def as_a_gather() -> Tensor | None:
        if b.setting(node, "batch_dims") or not (indices.is_constant and x.is_fixed and x.size):
            return None
        sizes, rest = x.dims[: indices.dims[-1]], x.dims[indices.dims[-1] :]
        places = np.ravel_multi_index(tuple(np.moveaxis(indices.read(), -1, 0)), sizes, mode="wrap")
        return b.op("Gather", [b.reshape(x, [-1, *rest]), np.asarray(places, np.int64)], axis=0)

    return lower(node, b, as_a_gather)


@rule("Scatter")
def scatter(node: Node, b: OnnxBuilder) -> Results:
    """ScatterElements is its new name."""
    return lower(node, b, lambda: b.op("ScatterElements", b.inputs(node), **node.attrs))


@rule("Expand")
def expand(node: Node, b: OnnxBuilder) -> Results:
    """x, repeated along the axes that it lacks."""
    x, y = b.value(node.inputs[0]), b.output(node)

    def as_a_tile() -> Tensor | None:
        """Both shapes are fixed, so it is a Tile."""
        if not (x.is_fixed and y.is_fixed and y.size):
            return None
        sizes = [1] * (len(y.dims) - len(x.dims)) + list(x.dims)
        return b.op("Tile", [b.reshape(x, sizes), np.array(y.dims) // sizes])

    def by_broadcasting() -> Tensor:
        """A product with ones broadcasts it."""
        return b.op("Mul", [x, b.op("ConstantOfShape", [b.value(node.inputs[1])], value=np.ones(1, x.dtype))])

    return lower(node, b, as_a_tile, by_broadcasting)


@rule("Tile")
def tile(node: Node, b: OnnxBuilder) -> Results:
    """x is joined to itself along each axis."""

    def by_joining() -> Tensor | None:
        x, repeats = b.value(node.inputs[0]), b.setting(node, "repeats")
        if not all(0 < count <= 64 for count in repeats):
            return None
        for axis, count in enumerate(repeats):
            x = b.op("Concat", [x] * count, axis=axis) if count > 1 else x
        return x

    return lower(node, b, by_joining)


@rule("Pad")
def pad(node: Node, b: OnnxBuilder) -> Results:
    """The padding is made apart, and joined on."""
    x, _, value = b.inputs(node, 3)[:3]
    mode = b.setting(node, "mode")

    def sides(y: Tensor, axis: int, before: int, after: int) -> list[Tensor | None]:
        sizes = b.dims(y)
        if mode == "constant":
            fill = value or Tensor.of(node.attrs.get("value", 0), x.dtype)
            return [
                b.op("Expand", [fill, [*sizes[:axis], n, *sizes[axis + 1 :]]]) if n else None for n in (before, after)
            ]
        # On a dynamic axis, the places at the far end are counted back from it, and no side is longer than the axis.
        size, reach = sizes[axis], max(before, after) + 1
        line = np.arange(size) if isinstance(size, int) else np.r_[0:reach, -reach:0]
        places = np.pad(line, (before, after), mode)
        ends = places[:before], places[before + len(line) :]
        return [b.op("Gather", [y, end], axis=axis) if end.size else None for end in ends]

    def by_joining() -> Tensor | None:
        y, pads = x, np.reshape(b.setting(node, "pads"), (2, -1)).tolist()
        for given, before, after in zip(b.setting(node, "axes") or range(b.rank(x)), *pads, strict=True):
            axis = b.axis(x, given)
            start, end, size = max(-before, 0), min(after, 0), b.dims(y)[axis]
            if isinstance(size, int) and start > size + end:
                return None
            y = sliced(b, y, {axis: (start, size + end)}) if start or end else y
            if max(before, after) > 0:
                head, tail = sides(y, axis, max(before, 0), max(after, 0))
                y = b.op("Concat", [part for part in (head, y, tail) if part], axis=axis)
        return y

    return lower(node, b, by_joining)


@rule("Trilu")
def triangle(node: Node, b: OnnxBuilder) -> Results:
    """Each element is kept or zeroed, by how far it is from the diagonal."""
    x, k = b.inputs(node, 2)

    def by_selecting() -> Tensor:
        rows, columns = (counting(b, size, np.int64) for size in b.dims(x)[-2:])
        diagonal = b.op("Unsqueeze", [b.op("Add", [rows, k]) if k else rows], axes=[1])
        outside = b.op("Less" if b.setting(node, "upper") else "Greater", [columns, diagonal])
        if x.dtype == bool:
            return b.op("And", [b.op("Not", [outside]), x])
        return b.op("Where", [outside, 0, x])

    return lower(node, b, by_selecting)
