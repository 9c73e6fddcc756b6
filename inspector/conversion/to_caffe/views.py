"""The builder for accelerators, whose blobs have few axes and never change their batch axis."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from inspector.base.text import shape_text
from inspector.conversion.registry import Refusal, Registry
from inspector.conversion.to_caffe.builder import CaffeBuilder, Emitted
from inspector.conversion.to_caffe.floats import as_float
from inspector.conversion.to_caffe.forms.layout import Dims, around, resized, split, uniform
from inspector.graph import Graph, Node, Tensor
from inspector.graph.traversal import ancestors

if TYPE_CHECKING:
    from inspector.conversion.to_caffe.target import CaffeTarget

_POINTWISE = frozenset({"AbsVal", "BNLL", "Eltwise", "ELU", "Exp", "Log", "Power", "ReLU", "Sigmoid", "TanH"})

_NEVER_LAST = frozenset({"Power", "Slice"})
"""MNN names a Power's top after the layer. A Slice can need a Silence, which Rockchip's importer rejects at the end."""

_FOLDABLE = frozenset({"BatchNorm", "Concat", "Crop", "Eltwise", "Flatten", "Power", "Reshape", "Scale"})
"""Layers that an optimizer may fold into the convolution before them, or move out of its way. An Eltwise if it sums."""


class _Call(NamedTuple):
    """One way to write a layer: the shapes to give its bottoms, and the blobs and fields that go with those."""

    shapes: Sequence[Dims]
    blobs: Sequence[Tensor]
    fields: Mapping[str, Any]


class ViewBuilder(CaffeBuilder):
    """Rules see every value in its own shape, which may be only a view of the blob that holds it.

    A Reshape makes a view, and emits nothing. A layer is then written for a shape that its bottoms can really have:
    the axes that it does not work along are merged behind the batch.
    """

    def __init__(self, source: Graph, rules: Registry, target: "CaffeTarget") -> None:
        super().__init__(source, rules, target)
        self._blobs: dict[str, Tensor] = {}
        self._grouped: set[str] = set()
        """The blobs and source tensors that may be a grouped convolution's top once Rockchip has optimized the net."""
        self._batches = {size for name in source.inputs for size in (source.tensors[name].shape or ())[:1]}

    def declare(self, tensor: Tensor) -> Tensor:
        return replace(super().declare(tensor), shape=(1,)) if tensor.shape == () else super().declare(tensor)

    def finish(self, graph: Graph) -> Graph:
        net = super().finish(graph)
        needed = {name for node in ancestors(net.nodes, net.outputs) for name in node.reads}
        notes = []
        for name in self.source.inputs:
            if self.source.tensors[name].shape == ():
                notes.append(f"The scalar input {name!r} has the shape [1], as importers need a batch axis.")
            if name not in needed:
                notes.append(
                    f"No output needs the input {name!r}. Rockchip's importer drops it and takes the others by "
                    "position, so leave it out there."
                )
        return replace(net, notes=(*net.notes, *notes))

    def value(self, name: str) -> Tensor:
        value, seen = super().value(name), self.source.tensors[name]
        if name in self._grouped:
            self._grouped.add(value.name)
        return self._view(value, seen.dims) if value.is_fixed and seen.is_fixed and not value.is_constant else value

    def apply(self, node: Node) -> dict[str, Tensor]:
        values = super().apply(node)
        self._grouped.update(name for name, value in values.items() if value.name in self._grouped)
        return values

    def maker(self, x: Tensor) -> Emitted | None:
        return super().maker(x) if x.shape == self._held(x).shape else None

    def computed(self, x: Tensor) -> Tensor:
        return self.once(x, partial(self._constant, as_float(x))) if x.is_constant else x

    def copy(self, value: Tensor) -> Tensor:
        self.budget.next_op()
        self.draft.made.clear()
        blob = self._as_output(self.computed(value))
        try:
            return self._emit_reshape(blob, blob.dims)
        except Refusal:
            return super()._layer("Power", [blob], [], {})[0]

    def _held(self, x: Tensor) -> Tensor:
        """The blob that `x` is a view of."""
        return x if x.is_constant else self._blobs.setdefault(x.name, x)

    def _view(self, x: Tensor, dims: Dims) -> Tensor:
        blob = self._held(x)
        return blob if blob.dims == dims else replace(blob, shape=dims)

    def _reshaped(self, x: Tensor, dims: Dims) -> Tensor:
        """A blob that really has this shape."""
        blob = self._held(x)
        if blob.dims == dims:
            return blob
        if dims[:1] != blob.dims[:1]:
            raise _changes_the_batch(self, blob, f"the shape {shape_text(dims)}")
        try:
            return self._emit_reshape(blob, dims)
        except Refusal:
            # MNN's Flatten keeps four axes, so it is only for a target whose Reshape cannot give two.
            if not len(dims) == 2 < len(blob.dims):
                raise
            return super()._layer("Flatten", [blob], [], {})[0]

    def _as_output(self, x: Tensor) -> Tensor:
        """An output must have its own shape, even three axes on a target whose Reshape cannot give them."""
        try:
            return self._reshaped(x, x.dims)
        except Refusal:
            if len(x.dims) != 3 or x.dims[0] != self._held(x).dims[0]:
                raise
            return super()._layer("Flatten", [self._reshaped(x, (*x.dims, 1))], [], {"axis": 2})[0]

    def _emit_reshape(self, blob: Tensor, dims: Dims) -> Tensor:
        return super()._layer("Reshape", [blob], [], {"shape": {"dim": (0, *dims[1:])}})[0]

    def _emit(
        self, layer: str, bottoms: list[Tensor], blobs: list[Tensor], fields: dict[str, Any], *, main: bool
    ) -> list[Tensor]:
        tops = super()._emit(layer, bottoms, blobs, fields, main=main)
        # Rockchip turns an average into a depthwise convolution.
        is_grouped = (layer == "Convolution" and fields.get("group", 1) > 1) or fields.get("pool") == "AVE"
        folds = layer in _FOLDABLE and fields.get("operation", "SUM") == "SUM"
        if is_grouped or (folds and any(x.name in self._grouped for x in bottoms)):
            self._grouped.update(top.name for top in tops)
        return tops

    def _check_blob(self, blob: Tensor) -> None:
        super()._check_blob(blob.reshaped([1, blob.size]) if blob.is_constant else self._blobs.get(blob.name, blob))

    def _layer(self, type: str, bottoms: list[Tensor], blobs: list[Tensor], fields: dict[str, Any]) -> list[Tensor]:
        self.need(type)
        bottoms = [self.computed(bottom) for bottom in bottoms]
        if not all(bottom.is_fixed for bottom in bottoms):
            return super()._layer(type, bottoms, blobs, fields)
        blobs = [self._blob(blob, index) for index, blob in enumerate(blobs)]
        node, seen = self._make(type, bottoms, blobs, fields)
        if type in ("Flatten", "Reshape"):
            return [self._view(bottoms[0], seen[0].dims)]
        refusal = None
        for call in self._calls(node, bottoms, _Call([x.dims for x in bottoms], blobs, fields), seen):
            try:
                shaped = [self._reshaped(*pair) for pair in zip(bottoms, call.shapes, strict=True)]
                tops = super()._layer(
                    type, self._guarded(type, shaped, call.fields), list(call.blobs), dict(call.fields)
                )
            except Refusal as error:
                refusal = error
            else:
                return [self._view(top, x.dims) if x.is_fixed else top for top, x in zip(tops, seen, strict=True)]
        raise refusal or _changes_the_batch(self, self._held(bottoms[0]), f"a {type} across its first axis")

    def _guarded(self, layer: str, bottoms: list[Tensor], fields: Mapping[str, Any]) -> list[Tensor]:
        """The bottoms, behind a layer that changes nothing where an importer mishandles what comes before this one."""
        if layer == "InnerProduct" and fields.get("axis", 1) != 1:
            return [self._emit_reshape(bottoms[0], bottoms[0].dims)]  # MNN deletes the last Reshape.
        if layer == "Slice" and bottoms[0].name in self._grouped:
            # Rockchip folds a new order of channels into a convolution's filters, even across its groups.
            return [self._fenced(bottoms[0])]
        if layer == "Concat":
            # Rockchip's optimizer fails on a Concat that repeats a Reshape's top. An earlier step may end in one.
            counts = Counter(x.name for x in bottoms)
            for x in bottoms:
                if counts[x.name] > 1 and (not (maker := self.maker(x)) or maker.node.op == "Reshape"):
                    same = self._fenced(x)
                    return [same if bottom.name == x.name else bottom for bottom in bottoms]
        return bottoms

    def _fenced(self, blob: Tensor) -> Tensor:
        """The same values, from a layer that Rockchip's optimizer does not see through.

        An Eltwise MAX will not do: on the shape 1×C×1 that optimizer never ends.
        """
        return super()._layer("ReLU", [blob], [], {"negative_slope": 1.0})[0]

    def _calls(self, node: Node, bottoms: list[Tensor], asked: _Call, tops: list[Tensor]) -> Iterator[_Call]:
        """The ways to write a layer, those that need no Reshape first."""
        held = self._held(bottoms[0]).dims
        if node.op in _POINTWISE:
            yield asked._replace(shapes=[held] * len(bottoms))
            yield asked._replace(shapes=[(held[0], math.prod(held[1:]), 1, 1)] * len(bottoms))
        elif node.op in ("Concat", "Slice", "Softmax") and not {"concat_dim", "slice_dim"} & asked.fields.keys():
            for call in _along_one_axis(asked, held):
                if call.fields["axis"] or node.op != "Concat" or tops[0].dims[0] in self._batches:
                    yield call
        else:
            yield asked
            if len(bottoms) == 1 and node.op in _BEHIND_THE_BATCH:
                yield from _BEHIND_THE_BATCH[node.op](asked, held[0])

    def _constant(self, constant: Tensor) -> Tensor:
        """The bias of an InnerProduct whose bottom is one 0. A constant with a batch takes one for each item."""
        self._check_blob(constant)
        blob = self._held(self.any_computed())
        self._check_blob(blob)
        batch, each = blob.dims[0], blob.size // blob.dims[0]
        one = self._view(blob, (batch, each, 1, 1))
        for axis, size in ((1, each), (0, batch)):
            one = split(self, one, axis, [1, size - 1])[0] if size > 1 else one
        zero = self.layer("Power", [one], scale=0.0)
        items = batch if math.prod(constant.dims[:1]) % batch == 0 else 1
        size = constant.size // items
        rows = [
            self.layer("InnerProduct", [zero], [uniform([size, 1], 0), part], num_output=size)
            for part in split(self, constant.reshaped([constant.size]), 0, [size] * items)
        ]
        whole = super()._layer("Concat", rows, [], {"axis": 0})[0] if items > 1 else rows[0]
        return self._view(whole, constant.dims)

    def _results(self, node: Node) -> dict[str, Tensor]:
        """A result stays a view only if no blob can have its shape. An output of the model must have it."""
        values = super()._results(node)
        for name, value in values.items():
            if self._inlining or value.is_constant or not value.is_fixed:
                continue
            if name in self.outputs:
                values[name] = self._as_output(value)
                continue
            with suppress(Refusal):
                values[name] = self._reshaped(value, value.dims)
            if values[name].dims != self._held(values[name]).dims and not self.draft.nodes:
                self.explain(
                    f"No blob of {self.target.name} can have the shape {shape_text(value.dims)}, so later layers work "
                    f"on the same values as {shape_text(self._held(value).dims)}."
                )
        return values

    def _output(self, node: Node, name: str, values: Mapping[str, Tensor]) -> Tensor:
        value = super()._output(node, name, values)
        if last := next((layer for layer in self.draft.nodes if value.name in layer.outputs), None):
            with suppress(Refusal):
                if last.op in _NEVER_LAST:
                    value = self._emit_reshape(value, value.dims)
                    self.draft.main.append(last.name)
        return value


def _changes_the_batch(b: CaffeBuilder, blob: Tensor, need: str) -> Refusal:
    return Refusal(
        f"It needs {need} for a blob of {shape_text(blob.dims)}, and {b.target.name} keeps the first axis for the "
        "batch.",
        "Give every input and output the batch as its first axis, best of size 1, or cut the model before this op.",
    )


def _along_one_axis(asked: _Call, held: Dims) -> Iterator[_Call]:
    """Any shape will do that has the same elements before, along and after the axis."""
    dims = asked.shapes[0]
    axis = asked.fields.get("axis", 1) % len(dims)
    outer, size, inner = around(dims, axis)
    choices = [(dims, axis)] if dims == held else []
    if asked.fields.get("tops", 1) > 2 and len(dims) == 3 and axis and dims[0] % held[0] == 0:
        # One Reshape before a Slice spares one for each of its many tops.
        choices.append(((held[0], dims[0] // held[0], *dims[1:]), axis + 1))
    choices += [(held, place) for place in range(1, len(held)) if around(held, place) == (outer, size, inner)]
    choices += [(dims, axis)] if dims[0] == held[0] else []
    rows, rest = divmod(outer, held[0])
    if not rest:
        choices.append(((held[0], rows, size, inner), 2) if rows > 1 else ((held[0], size, inner, 1), 1))
    for shape, place in choices:
        shapes = [resized(shape, place, each[axis]) for each in asked.shapes]
        yield _Call(shapes, asked.blobs, {**asked.fields, "axis": place})


def _repeated(blob: Tensor, times: int, dims: Dims) -> Tensor:
    return blob.derive(lambda values: np.tile(values.ravel(), times), dims) if times > 1 else blob.reshaped(dims)


def _per_channel(asked: _Call, batch: int) -> Iterator[_Call]:
    """The first two blobs have a value for each channel. The axes before the channels join them."""
    (dims,), fields = asked.shapes, dict(asked.fields)
    if not asked.blobs or not dims or fields.get("channel_shared") or not fields.get("use_global_stats", True):
        return
    size = asked.blobs[0].size
    outer = math.prod(dims[: fields.pop("axis", 1)])
    fields.pop("num_axes", None)
    if outer % batch == 0:
        rows = outer // batch
        blobs = [_repeated(blob, rows, (rows * size,)) for blob in asked.blobs[:2]]
        yield _Call([(batch, rows * size, math.prod(dims) // outer // size, 1)], [*blobs, *asked.blobs[2:]], fields)


def _inner_product(asked: _Call, batch: int) -> Iterator[_Call]:
    (dims,), axis = asked.shapes, asked.fields.get("axis", 1)
    (rows, rest), depth = divmod(math.prod(dims[:axis]), batch), math.prod(dims[axis:])
    if not rest:
        shape, axis = ((batch, 1, rows, depth), 3) if rows > 1 else ((batch, depth, 1, 1), 1)
        yield _Call([shape], asked.blobs, {**asked.fields, "axis": axis})


def _images(asked: _Call, batch: int) -> Iterator[_Call]:
    """Further images become further channels, and for a convolution further groups with the same weights."""
    (dims,), fields = asked.shapes, dict(asked.fields)
    times, rest = divmod(dims[0], batch)
    if times > 1 and not rest:
        if asked.blobs:
            fields |= {"num_output": fields["num_output"] * times, "group": fields.get("group", 1) * times}
        blobs = [_repeated(blob, times, resized(blob.dims, 0, blob.dims[0] * times)) for blob in asked.blobs]
        yield _Call([(batch, times * dims[1], *dims[2:])], blobs, fields)


_BEHIND_THE_BATCH: Mapping[str, Callable[[_Call, int], Iterator[_Call]]] = {
    **dict.fromkeys(("BatchNorm", "PReLU", "Scale"), _per_channel),
    **dict.fromkeys(("Convolution", "Deconvolution", "Pooling"), _images),
    "InnerProduct": _inner_product,
}
