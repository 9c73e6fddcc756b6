"""Which inputs and outputs of one model stand for which of another's."""

from collections.abc import Iterator, Mapping

from inspector import formats
from inspector.base.errors import InputError
from inspector.base.text import count, shape_text
from inspector.comparison.align.alignment import Alignment
from inspector.comparison.align.fingerprints import equal_layout
from inspector.comparison.align.layouts import SAME, Dims, Layout, channel_orders, layouts
from inspector.graph import FORMATS, Graph, Shape


def input_names(a: Graph, b: Graph, given: Mapping[str, str]) -> dict[str, str]:
    """For each input of `b`, the one of `a`: as given, else by name, else the next of that shape, else the next."""
    names = {name: given[name] for name in b.inputs if name in given}
    names = {name: name for name in b.inputs if name in a.inputs and name not in names.values()} | names
    spare = [name for name in a.inputs if name not in names.values()]
    for is_strict in (True, False):
        for name in b.inputs:
            fitting = (n for n in spare if not is_strict or a.tensors[n].shape == b.tensors[name].shape)
            if name not in names and (other := next(fitting, None)):
                names[name] = other
                spare.remove(other)
    if lacking := [name for name in b.inputs if name not in names and b.readers[name]]:
        raise InputError(
            f"{b.title} has {count(len(b.inputs), 'input')} and {a.title} has {len(a.inputs)}, so nothing can feed "
            f"{lacking[0]!r}."
        )
    return names


def sized_like(a: Graph, b: Graph, names: Mapping[str, str]) -> Graph:
    """Model `a` with the input sizes that it leaves open taken from `b`, so that seeded inputs fit both."""
    shapes = {}
    for theirs, ours in names.items():
        own, other = a.tensors[ours].shape, b.tensors[theirs].shape
        if own is None or other is None or len(own) != len(other):
            own = own if own is not None else other
        elif _reshapes(a) and ours not in a.given and not _reshapes(b) and own[1:2] == other[1:2]:
            own = tuple(y if isinstance(y, int) else x for x, y in zip(own, other, strict=True))
        else:
            orders = (tuple(other[axis] for axis in axes) for axes in channel_orders(len(other)))
            other = next((shape for shape in (other, *orders) if _fits(shape, own)), own)
            own = tuple(y if isinstance(y, int) else x for x, y in zip(own, other, strict=True))
        if own is not None and own != a.tensors[ours].shape:
            shapes[ours] = [f"{ours}[{axis}]" if size is None else size for axis, size in enumerate(own)]
    return formats.with_shapes(a, shapes) if shapes else a


def _reshapes(graph: Graph) -> bool:
    return FORMATS[graph.format].reshapes_to_inputs


def _fits(shape: Shape, declared: Shape) -> bool:
    sizes = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(x == y for x, y in sizes if isinstance(x, int) and isinstance(y, int))


def input_layout(b: Graph, name: str, shape: Dims) -> Layout:
    """How an array of side a's must be arranged to feed this input of `b`."""
    tensor = b.tensors[name]
    if tensor.shape is None or _fits(shape, tensor.shape):
        return SAME
    for axes in channel_orders(len(shape)):
        if _fits(tuple(shape[axis] for axis in axes), tensor.shape):
            return Layout(axes)
    if _reshapes(b) and len(shape) == len(tensor.shape):
        return SAME
    if tensor.is_fixed and (layout := next(layouts(shape, tensor.dims), None)):
        return layout
    raise InputError(
        f"The models take different inputs: {b.title} takes {shape_text(tensor.shape)} as {name!r}, and the other "
        f"{shape_text(shape)}. Give both one shape."
    )


def pair_outputs(alignment: Alignment) -> Iterator[str]:
    """Make a segment end at each pair of outputs. Yields the outputs of side a that side b has nothing for."""
    a, b = alignment.a.graph, alignment.b.graph
    ends = {name: name for name in a.outputs if name in b.outputs and name not in alignment.given}
    ends |= {ours: theirs for theirs, ours in alignment.given.items() if ours in a.outputs}
    spare = [name for name in b.outputs if name not in ends.values() and name not in alignment.given]

    def is_equal(ours: str, theirs: str) -> bool:
        link = alignment.partners.get(theirs)
        return link is not None and (
            link.a == ours or bool(equal_layout(alignment.cache_a[ours], alignment.cache_a[link.a]))
        )

    def is_same_size(ours: str, theirs: str) -> bool:
        return getattr(alignment.cache_a[ours], "size", None) == getattr(alignment.cache_b[theirs], "size", None)

    for fits in (is_equal, is_same_size, lambda ours, theirs: True):
        for name in a.outputs:
            if name not in ends and name not in a.inputs and (other := next((n for n in spare if fits(name, n)), None)):
                ends[name] = other
                spare.remove(other)
    for name in a.outputs:
        if name in ends:
            _end(alignment, name, ends[name])
        elif name not in a.inputs:
            yield name


def _end(alignment: Alignment, ours: str, theirs: str) -> None:
    """An output may be NHWC or reshaped. In any other arrangement it is wrong."""
    known, link = alignment.partners.get(theirs), alignment.link(ours, theirs)
    if known == link:
        return
    if known and known.a == ours and theirs in alignment.segment_of:
        alignment.unpair(theirs)
    alignment.pair(link)
