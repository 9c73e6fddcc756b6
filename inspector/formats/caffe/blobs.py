"""A BlobProto in any of its encodings, as a lazy Tensor, and back."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from inspector.base.limits import MAX_ELEMENTS, MAX_RANK
from inspector.base.text import count, shape_text
from inspector.formats import wire
from inspector.graph import Computed, Held, Missing, OpenedFile, Stored, Tensor

FLOAT, DOUBLE = np.dtype("<f4"), np.dtype("<f8")

LEGACY_AXES = ("num", "channels", "height", "width")
"""Fields 1 to 4: the shape in files from before blobs had any number of axes."""

DATA, DIFF, SHAPE, DOUBLE_DATA, RAW_TYPE, RAW_DATA = 5, 6, 7, 8, 10, 12
_RAW_TYPES: dict[int, np.dtype] = {0: DOUBLE, 1: FLOAT, 2: np.dtype("<f2")}
_UNPACKED = {(DATA, wire.FIXED32), (DIFF, wire.FIXED32), (DOUBLE_DATA, wire.FIXED64)}
_PROBE = 1 << 16


class Run(NamedTuple):
    """Values in a file. Packed ones have no tag; in an unpacked run each follows a one-byte `tag`."""

    start: int
    end: int
    tag: int | None = None


@dataclass(frozen=True, slots=True)
class Encoded:
    """Values that do not lie in the file as one float32 array: unpacked, in pieces, or of another precision."""

    file: OpenedFile
    runs: tuple[Run, ...]
    dtype: np.dtype
    shape: tuple[int, ...]
    raw: bool = False
    """Whether they are NVCaffe's `raw_data`."""

    def read(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.exact().astype(FLOAT, copy=False)

    def exact(self) -> np.ndarray:
        tagged = np.dtype([("tag", np.uint8), ("value", self.dtype)])
        pieces = [np.empty(0, self.dtype)]
        with self.file.open() as stream:
            for run in self.runs:
                stream.seek(run.start)
                values = np.frombuffer(stream.read(run.end - run.start), self.dtype if run.tag is None else tagged)
                if run.tag is not None and (values["tag"] != run.tag).any():
                    raise wire.WireError(f"{self.file.path}: the weights at byte {run.start:,} are damaged.")
                pieces.append(values if run.tag is None else values["value"])
        return np.concatenate(pieces).reshape(self.shape)


@dataclass(frozen=True, slots=True)
class Legacy:
    """A blob with the four legacy axes, whose layer has not yet said how many of them it really has."""

    tensor: Tensor

    def read(self) -> np.ndarray:
        return self.tensor.read()


@dataclass(frozen=True, slots=True)
class Permissive:
    """A blob that layers share with `share_mode: PERMISSIVE`: each sees it in its own shape, of the same size."""

    tensor: Tensor

    def read(self) -> np.ndarray:
        return self.tensor.read()


def unwrapped(tensor: Tensor) -> Tensor:
    return unwrapped(tensor.data.tensor) if isinstance(tensor.data, Legacy | Permissive) else tensor


def in_shape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A blob in another shape of the same size, as lazy as before and under the same name."""
    plain = unwrapped(tensor)
    data = replace(plain.data, shape=shape) if isinstance(plain.data, Encoded) else plain.reshaped(shape).data
    return Tensor(tensor.name, tensor.dtype, shape, data)


def scan_blob(buffer: wire.Buffer, start: int, end: int, file: OpenedFile) -> Tensor:
    """The BlobProto in `buffer[start:end]`, without reading its values."""
    legacy: dict[int, int] = {}
    dims: list[int] = []
    runs: dict[int, list[Run]] = {}
    raw_type = 0
    while start < end:
        field = wire.read_field(buffer, start, end)
        start = field.end
        if field.kind == wire.VARINT and field.number <= len(LEGACY_AXES):
            legacy[field.number] = wire.signed(field.value)
        elif field.kind == wire.VARINT and field.number == RAW_TYPE:
            raw_type = field.value
        elif field.kind == wire.LENGTH and field.number == SHAPE:
            dims += _dims(buffer, field)
        elif field.kind == wire.LENGTH and field.end > field.value:
            runs.setdefault(field.number, []).append(Run(field.value, field.end))
        elif (field.number, field.kind) in _UNPACKED:
            if field.value != field.start + 1:
                raise wire.WireError(f"the tag at byte {field.start:,} is padded")
            expected = math.prod(legacy.values()) if len(legacy) == len(LEGACY_AXES) else 0
            start = _run_end(buffer, field, end, 0 if field.number in runs else expected)
            runs.setdefault(field.number, []).append(Run(field.start, start, buffer[field.start]))

    shape = tuple(legacy.get(number, 0) for number in range(1, 5)) if legacy else tuple(dims)
    number = next((n for n in (DOUBLE_DATA, DATA, RAW_DATA) if n in runs), DATA)
    dtype = _RAW_TYPES.get(raw_type) if number == RAW_DATA else FLOAT if number == DATA else DOUBLE
    if dtype is None:
        return _faulty("holds integers")
    found = tuple(runs.get(number, ()))
    sizes = [divmod(run.end - run.start, dtype.itemsize + (run.tag is not None)) for run in found]
    if any(rest for _, rest in sizes):
        raise wire.WireError(f"the weights before byte {end:,} end within a number")
    if number == DATA and len(found) == 1 and found[0].tag is None:
        data: Stored | Encoded = Stored(file, found[0].start, FLOAT, shape)
    else:
        data = Encoded(file, found, dtype, shape, raw=number == RAW_DATA)
    return _checked(Tensor("", FLOAT, shape, data), sum(size for size, _ in sizes), bool(legacy))


def _dims(buffer: wire.Buffer, shape: wire.WireField) -> list[int]:
    if shape.end - shape.value > 12 * MAX_RANK:
        raise wire.WireError(f"the blob at byte {shape.start:,} has more than {MAX_RANK} axes")
    dims: list[int] = []
    for field in wire.fields(buffer, shape.value, shape.end):
        if field.number == 1:
            dims += [field.value] if field.kind == wire.VARINT else wire.packed_varints(buffer, field.value, field.end)
    return [wire.signed(size) for size in dims]


def _run_end(buffer: wire.Buffer, first: wire.WireField, end: int, expected: int) -> int:
    """Where the unpacked values that start with `first` end."""
    step, tag = first.end - first.start, buffer[first.start : first.start + 1]
    at = first.start + expected * step
    # When the shape tells how many there are, the tags between are checked only when the values are read.
    if not (expected > 0 and at <= end and buffer[at - step] == tag[0]):
        at = first.start
    probe = 1
    while tags := buffer[at : min(at + probe * step, end - step + 1) : step]:
        at += (len(tags) - len(rest := tags.lstrip(tag))) * step
        if rest:
            break
        probe = min(2 * probe, _PROBE)
    return at


def written_blob(plain: dict[str, Any]) -> Tensor:
    """A blob that is given in a prototxt, from its plain fields."""
    legacy = any(axis in plain for axis in LEGACY_AXES)
    shape = tuple([plain.get(axis, 0) for axis in LEGACY_AXES] if legacy else plain.get("shape", {}).get("dim", ()))
    with np.errstate(over="ignore"):
        values = np.array(plain.get("double_data") or plain.get("data", ()), FLOAT)
    if len(shape) <= MAX_RANK and min(shape, default=1) > 0 and values.size == math.prod(shape):
        return _checked(Tensor("", FLOAT, shape, Held(values.reshape(shape))), values.size, legacy)
    return _faulty(f"has {count(values.size, 'value')} for the shape {shape_text(shape[:MAX_RANK])}")


def _checked(tensor: Tensor, values: int, legacy: bool) -> Tensor:
    dims = tensor.dims
    if len(dims) > MAX_RANK or not all(0 <= size <= MAX_ELEMENTS for size in dims) or tensor.size != values:
        return _faulty(f"has {count(values, 'value')} for the shape {shape_text(tensor.dims[:MAX_RANK])}")
    return replace(tensor, data=Legacy(tensor)) if legacy else tensor


def _faulty(clause: str) -> Tensor:
    return Tensor("", FLOAT, None, Missing(f"One of its stored blobs {clause}."))


def blob_parts(tensor: Tensor, *, keep_doubles: bool) -> list[wire.Part]:
    """The content of a BlobProto."""
    plain = unwrapped(tensor)
    if isinstance(plain.data, Encoded) and plain.data.dtype == DOUBLE and keep_doubles:
        values = wire.nested(DOUBLE_DATA, [Tensor("", DOUBLE, plain.shape, Computed(plain.data.exact))])
    else:
        values = wire.nested(DATA, [plain if plain.dtype == FLOAT else plain.derive(np.asarray, dtype=FLOAT)])
    if isinstance(tensor.data, Legacy):
        return [*(wire.int_field(number, size) for number, size in enumerate(plain.dims, 1)), *values]
    dims = b"".join(map(wire.varint, plain.dims))
    return [*values, wire.bytes_field(SHAPE, wire.bytes_field(1, dims) if dims else b"")]
