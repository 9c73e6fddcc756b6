"""A net's inputs: the `input` fields, Input layers, and the tops of data layers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from inspector.base.errors import InputError
from inspector.formats.caffe.decoding import Counts, Evidence, decode
from inspector.formats.caffe.definition import Entry
from inspector.formats.caffe.layers import LayerError
from inspector.formats.caffe.layers.custom import DECLARED, Custom
from inspector.graph import Shape

_BLOCKS = ("data_param", "image_data_param", "window_data_param", "memory_data_param", "transform_param")
_IMAGE_READERS = ("Data", "ImageData", "WindowData", "MemoryData", "AnnotatedData")


class Input(NamedTuple):
    name: str
    shape: Shape | None
    entry: Entry | None = None
    """The layer whose top it is, unless the net's own `input` field declares it."""

    @property
    def items(self) -> str | None:
        """If it is a later top of a data layer, which is to say a label: the first top."""
        if self.entry is None or self.entry.type in ("Input", "DummyData") or self.name == self.entry.tops[0]:
            return None
        return self.entry.tops[0]


def declared_inputs(header: Mapping[str, Any]) -> list[Input]:
    """Those of the net's own fields, given as plain values."""
    names, dims = header.get("input", []), header.get("input_dim", [])
    shapes = [shape.get("dim", ()) for shape in header.get("input_shape", ())]
    if dims and (shapes or len(dims) != 4 * len(names)):
        raise InputError("each `input` takes one input_shape, or exactly four input_dim.")
    if shapes and len(shapes) != len(names):
        raise InputError(f"has {len(shapes)} input_shape for {len(names)} input; each takes one.")
    shapes = shapes or [dims[start : start + 4] for start in range(0, len(dims), 4)]
    return [Input(name, _shape(shapes[index]) if shapes else None) for index, name in enumerate(names)]


def _shape(dims: Sequence[int]) -> Shape:
    """Caffe rejects a negative size. Files for other runtimes use -1 for one that is left to the user."""
    return tuple(None if size == -1 else size for size in dims)


def is_feeder(entry: Entry, *, dummies: bool) -> bool:
    """Whether a layer only brings data in. With `dummies`, a DummyData layer counts even if its values are fixed."""
    if entry.bottoms or entry.type in DECLARED:
        return False
    if entry.type in ("DummyData", "Python"):
        layer: Any = decode(entry.type, entry.written, Counts(0, len(entry.tops)), Evidence()).layer
        if entry.type == "Python":
            return isinstance(layer, Custom) and layer.key not in DECLARED
        return dummies or any(filler.type != "constant" for filler in layer.data_filler)
    return entry.type == "Input" or entry.type.endswith("Data")


def fed_inputs(entry: Entry) -> list[Input]:
    shapes = list(_top_shapes(entry))
    shapes += [None] * (len(entry.tops) - len(shapes))
    return [Input(top, shape, entry) for top, shape in zip(entry.tops, shapes, strict=False)]


def _top_shapes(entry: Entry) -> Iterator[Shape | None]:
    if entry.type == "Input":
        shapes = entry.plain("input_param").get("input_param", {}).get("shape", [])
        if len(shapes) not in (0, 1, len(entry.tops)):
            raise InputError(f"{entry.title} needs one shape, or one for each top.")
        yield from (
            _shape(shape.get("dim", ())) for shape in (shapes * len(entry.tops) if len(shapes) == 1 else shapes)
        )
    elif entry.type == "DummyData":
        entry.plain("dummy_data_param")
        try:
            yield from decode(entry.type, entry.written, Counts(0, len(entry.tops)), Evidence()).layer.shapes([], [])
        except LayerError as error:
            raise InputError(f"{entry.title}: {error}") from error
    elif entry.type in _IMAGE_READERS:
        fields = {name: value for block in entry.plain(*_BLOCKS).values() for name, value in block.items()}
        sizes = {name: value or None for name, value in fields.items() if type(value) is int}
        batch = sizes.get("batch_size", 1 if entry.type == "ImageData" else None)
        channels = (3 if fields.get("is_color", True) else 1) if entry.type in ("ImageData", "WindowData") else None
        height, width = (
            sizes.get(name) or sizes.get("crop_size") or sizes.get(f"new_{name}") for name in ("height", "width")
        )
        yield batch, sizes.get("channels", channels), height, width
        yield None if entry.type == "AnnotatedData" else (batch,)


def feeder_note(entry: Entry) -> str:
    """What a user must know of a layer that was replaced by inputs."""
    preprocesses = " Its transform_param is not applied to them." * ("transform_param" in entry.written)
    return f"The tops of the {entry.type} {entry.title} are inputs.{preprocesses}"
