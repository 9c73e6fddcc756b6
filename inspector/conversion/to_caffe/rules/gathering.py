"""Ops that move elements to or from places that an operand gives."""

import math
from functools import partial

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms import logic
from inspector.conversion.to_caffe.forms.arithmetic import add, maximum, minimum, multiply
from inspector.conversion.to_caffe.forms.indexing import rearrange, take
from inspector.conversion.to_caffe.forms.layout import around, concat, flat, folded, on_axis, reshape, resized, split
from inspector.conversion.to_caffe.forms.reduction import Binary, total
from inspector.conversion.to_caffe.forms.tables import check_countable, counting, lookup, read_index
from inspector.conversion.to_caffe.forms.transposition import move_axis
from inspector.conversion.to_caffe.rules.support import axis_of, is_float, require_fixed, rule, unsupported
from inspector.graph import Node, Tensor

_MAX_COLLISIONS = 64


def _within(index: np.ndarray, sizes: int | tuple[int, ...]) -> np.ndarray:
    """Fixed indices, counted from the front."""
    if (outside := (index < np.negative(sizes)) | (index >= sizes)).any():
        raise unsupported("index", int(index[outside][0]), f"outside an axis of {sizes}", "Correct the model.")
    return index.astype(np.int64) % sizes


@rule("Gather")
def gather(node: Node, b: CaffeBuilder) -> Tensor:
    """Fixed indices are slices. Computed ones pick rows: with Embed from weights, and with BatchReindex from a blob."""
    x, index = b.inputs(node)
    axis = axis_of(x, b.attrs(node)["axis"])
    outer, size, inner = around(x.dims, axis)
    if index.is_constant:
        return reshape(b, take(b, x, axis, _within(read_index(index), size)), b.output(node).dims)
    check_countable(size)
    rows = reshape(b, move_axis(b, reshape(b, x, [outer, size, inner]), 1, 0), [size, outer * inner])
    index = logic.from_the_front(b, index, size)

    def embed_layer() -> Tensor:
        return b.layer("Embed", [index], [rows], input_dim=size, num_output=outer * inner, bias_term=False, main=True)

    def batch_reindex() -> Tensor:
        return lookup(b, rows, index)

    picked = b.first(embed_layer, batch_reindex) if x.is_constant else batch_reindex()
    return reshape(b, move_axis(b, reshape(b, picked, [index.size, outer, inner]), 0, 1), b.output(node).dims)


@rule("GatherElements")
def gather_elements(node: Node, b: CaffeBuilder) -> Tensor:
    """Each index, with its own position along the other axes, gives a place in the flattened input."""
    x, index = b.inputs(node)
    axis = axis_of(x, b.attrs(node)["axis"])
    check_countable(x.size)
    if index.is_constant:
        _within(read_index(index), x.dims[axis])
    corner = resized(index.dims, axis, 1)
    starts = folded(lambda: np.arange(x.size).reshape(x.dims)[tuple(map(slice, corner))], [], corner)
    steps = multiply(b, logic.from_the_front(b, index, x.dims[axis]), math.prod(x.dims[axis + 1 :]))
    return logic.pick(b, x, add(b, steps, starts))


@rule("GatherND")
def gather_nd(node: Node, b: CaffeBuilder) -> Tensor:
    """Each tuple of indices is turned into the number of a row, which is then picked."""
    x, index = b.inputs(node)
    shared, depth = b.attrs(node).get("batch_dims", 0), index.dims[-1]
    batch, size, inner = around(x.dims, shared, shared + depth)
    sizes = x.dims[shared : shared + depth]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(depth)]
    rows, starts = reshape(b, x, [batch * size, inner]), counting(batch)[:, None] * size
    tuples = reshape(b, index, [batch, index.size // batch // depth, depth])
    if index.is_constant:
        picked = take(b, rows, 0, _within(read_index(tuples), sizes) @ strides + starts)
    else:
        steps = multiply(b, logic.from_the_front(b, tuples, Tensor.of(sizes)), Tensor.of(strides))
        picked = lookup(b, rows, add(b, total(b, steps, [2]), Tensor.of(starts[..., None])))
    return reshape(b, picked, b.output(node).dims)


@rule("ScatterND", "ScatterElements", "Scatter")
def scatter(node: Node, b: CaffeBuilder) -> Tensor:
    """No layer writes to chosen places. With fixed indices, each place can instead pick its old or its new value."""
    x, index, updates = b.inputs(node)
    check_countable(x.size + updates.size)
    places = _written_places(node, b, x, b.setting(index, "indices"))
    reduction = node.attrs.get("reduction", "none")
    if reduction == "none" or not places.size:
        return _overwrite(b, x, places, updates)
    if np.bincount(places).max() > _MAX_COLLISIONS:
        reason = f"and more than {_MAX_COLLISIONS} updates go to one place"
        raise unsupported("reduction", reduction, reason, "Combine the updates with a reduction or a MatMul first.")
    nan = is_float(b, node.inputs[0])
    forms: dict[str, Binary] = {
        "add": add,
        "mul": multiply,
        "max": partial(maximum, nan=nan),
        "min": partial(minimum, nan=nan),
    }
    return _accumulate(b, x, places, updates, forms[reduction])


def _written_places(node: Node, b: CaffeBuilder, x: Tensor, indices: np.ndarray) -> np.ndarray:
    """Where in the flattened input each update goes."""
    places = np.arange(x.size, dtype=np.int32).reshape(x.dims)
    if node.op == "ScatterND":
        grid = list(np.moveaxis(_within(indices, x.dims[: indices.shape[-1]]), -1, 0))
    else:
        axis = axis_of(x, b.attrs(node)["axis"])
        grid = list(np.indices(indices.shape, sparse=True))
        grid[axis] = _within(indices, x.dims[axis])
    return places[tuple(grid)].ravel()


def _accumulate(b: CaffeBuilder, x: Tensor, places: np.ndarray, updates: Tensor, combine: Binary) -> Tensor:
    """Each round combines every place that still has updates with its next one. The busiest places are kept first."""
    order = np.argsort(places, kind="stable")
    targets, starts, counts = np.unique(places[order], return_index=True, return_counts=True)
    busiest = np.argsort(-counts, kind="stable")
    values = take(b, flat(b, x), 0, targets[busiest])
    for turn in range(counts.max()):
        active = busiest[: np.count_nonzero(counts > turn)]
        waiting, *settled = split(b, values, 0, [size for size in (len(active), len(targets) - len(active)) if size])
        arriving = take(b, flat(b, updates), 0, order[starts[active] + turn])
        values = concat(b, [combine(b, waiting, arriving), *settled], 0)
    return _overwrite(b, x, targets[busiest], values)


def _overwrite(b: CaffeBuilder, x: Tensor, places: np.ndarray, updates: Tensor) -> Tensor:
    def write(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        result = old.copy()
        result.flat[places] = new.ravel()
        return result

    return rearrange(b, write, x, updates)


@rule("OneHot")
def one_hot(node: Node, b: CaffeBuilder) -> Tensor:
    """Each index is compared with every position along the new axis, and the result chooses one of the two values."""
    index, _, values = b.inputs(node)
    require_fixed(b, node, "depth", 1)
    dims = b.output(node).dims
    axis = axis_of(b.output(node), b.attrs(node)["axis"])
    if is_float(b, node.inputs[0]):
        index = index.derive(np.trunc) if index.is_constant else logic.truncate(b, index)
    column = reshape(b, logic.from_the_front(b, index, dims[axis]), resized(dims, axis, 1))
    is_hot = logic.equal(b, column, logic.positions(b, on_axis(dims[axis], axis, len(dims))), nan=False)
    off, on = split(b, values, 0, [1, 1])
    is_finite = values.is_constant and np.isfinite(values.read()).all()
    return (logic.blend if is_finite else logic.select)(b, is_hot, on, off)


@rule("Compress")
def compress(node: Node, b: CaffeBuilder) -> Tensor:
    """With a fixed condition, it is a Gather of the positions where that holds."""
    x, condition = b.inputs(node)
    if not condition.is_constant:
        raise Refusal(
            "The size of its result depends on the data: its condition decides how many elements are kept.",
            "Use Where, which keeps the shape, or cut the model before it.",
        )
    x, axis = (x, axis_of(x, node.attrs["axis"])) if "axis" in node.attrs else (flat(b, x), 0)
    return take(b, x, axis, _within(np.flatnonzero(read_index(condition)), x.dims[axis]))
