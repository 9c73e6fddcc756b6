"""Where the values of a TensorProto are: in the proto, behind a stub in the model's file, or in external data."""

import math
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.base.text import bytes_text, count, shape_text
from inspector.formats import wire
from inspector.formats.detect import check_fetched
from inspector.formats.onnx.skeleton import NUMBER_FIELDS, STUB_KEY
from inspector.formats.onnx.values import bits_of, check_size, dtype_of, is_packed
from inspector.graph import Computed, Data, Missing, OpenedFile, Problem, Stored, Tensor

RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER
_VALUE_FIELDS = [name for name in TensorProto.DESCRIPTOR.fields_by_name if name.endswith("_data")]
_BYTE = np.dtype(np.uint8)

# The fields whose packed values are laid out as raw_data's are, by element type.
_PLAIN_FIELDS: dict[int, int] = {
    TensorProto.FLOAT: TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE: TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}

STRIPPED = Problem("Its weights have been stripped from the file.", "Open the model that it was made from.")


class AbsentFile(InputError):
    """External data that is not there. The model can be opened without it."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(str(problem))
        self.problem = problem


@dataclass(frozen=True, slots=True)
class Place:
    """The bytes of a tensor that are not in its proto, and the field of TensorProto that they would fill."""

    number: int
    content: Stored
    is_external: bool

    @property
    def part(self) -> Tensor:
        return Tensor("", _BYTE, self.content.shape, self.content)


@dataclass(frozen=True, eq=False)
class Storage:
    """The files of one model. A model that came from memory has none."""

    file: OpenedFile | None = None
    external: dict[str, OpenedFile] = field(default_factory=dict)
    """The external data that has been met so far, by its location in the model."""
    absent: dict[Problem, None] = field(default_factory=dict)
    """Why weights that have been met so far have no values."""

    def tensor(self, proto: TensorProto | SparseTensorProto, name: str) -> Tensor:
        """A constant whose values are read on demand. Their number is checked now."""
        if isinstance(proto, SparseTensorProto):
            return self._sparse(proto, name)
        shape, dtype = _shape(proto, name), dtype_of(proto.data_type)
        if dtype is None:
            reason = f"{name!r} has the element type {proto.data_type}, which this onnx package does not know."
            return Tensor(name, None, shape, self._missing(reason))
        return Tensor(name, dtype, shape, self._data(proto, name, dtype, shape))

    def _data(self, proto: TensorProto, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Data:
        try:
            place, size = self.place(proto, name), math.prod(shape)
        except AbsentFile as error:
            return self.lacking(name, error.problem)
        if place is None and size and _is_empty(proto):
            return self.lacking(name, STRIPPED)
        needed = -(-size * bits_of(dtype) // 8)
        if place is None:
            if proto.HasField("raw_data"):
                _check_length(name, shape, needed, len(proto.raw_data))
            elif not is_packed(dtype) and dtype.kind != "c":
                held = len(getattr(proto, helper.tensor_dtype_to_field(proto.data_type)))
                _check_length(name, shape, needed, held * dtype.itemsize)
        elif place.number in (RAW_DATA, _PLAIN_FIELDS.get(proto.data_type)):
            _check_length(name, shape, needed, place.content.shape[0])
            if not is_packed(dtype):
                return Stored(place.content.file, place.content.offset, dtype, shape)
        return Computed(partial(_decode, proto, place, name))

    def _sparse(self, proto: SparseTensorProto, name: str) -> Tensor:
        shape, values, indices = _shape(proto, name), self.tensor(proto.values, name), self.tensor(proto.indices, name)
        tensor = Tensor(name, values.dtype, shape, Computed(partial(_densify, values, indices, shape)))
        if tensor.nbytes > limits.MAX_GENERATED_BYTES:
            size, limit = bytes_text(tensor.nbytes), bytes_text(limits.MAX_GENERATED_BYTES)
            reason = f"The sparse tensor {name!r} takes {size} in full, past the limit of {limit} of added constants."
            return Tensor(name, values.dtype, shape, self._missing(reason))
        return tensor

    def lacking(self, name: str, problem: Problem) -> Missing:
        """The data of a weight whose values are not there. The problem becomes one of the whole model."""
        self.absent[problem] = None
        return self._missing(f"{name!r} has no values. {problem}")

    def _missing(self, reason: str) -> Missing:
        return Missing(f"{self.file.path}: {reason}" if self.file else reason)

    def place(self, proto: TensorProto, name: str) -> Place | None:
        """Where the tensor's bytes are, unless the proto holds them."""
        is_external = proto.data_location == TensorProto.EXTERNAL
        if not proto.external_data and not is_external:
            return None
        entries = {entry.key: str(entry.value) for entry in proto.external_data}
        if is_external:
            number, file = RAW_DATA, self._external_file(entries.get("location", ""), name)
            dtype = dtype_of(proto.data_type) or _BYTE
            (offset,) = _numbers(entries.get("offset", "0"), 1, name)
            (length,) = _numbers(entries.get("length", str(-(-math.prod(proto.dims) * bits_of(dtype) // 8))), 1, name)
        elif STUB_KEY in entries and self.file:
            file, (number, offset, length) = self.file, _numbers(entries[STUB_KEY], 3, name)
            if number not in NUMBER_FIELDS:
                return None
        else:
            return None
        if offset + length > file.size:
            raise InputError(
                f"{name!r} ends at byte {offset + length:,} of {file.path.name}, which has only {file.size:,}. "
                "That file is cut off, or belongs to another model: download it again."
            )
        return Place(number, Stored(file, offset, _BYTE, (length,)), is_external)

    def _external_file(self, location: str, name: str) -> OpenedFile:
        if location in self.external:
            return self.external[location]
        said = f"the values of {name!r} are in the external data file {location!r}"
        lacking = f"Its weights are in the external data file {location!r}"
        if self.file is None:
            reason = f"{lacking}, and a ModelProto does not say in which folder."
            raise AbsentFile(Problem(reason, "Open the model by its path."))
        model = self.file.path
        path = model.parent / location
        try:
            # Hugging Face's cache links a model and its data to files in one other folder.
            folders = (model.parent.resolve(), model.resolve().parent)
            if Path(location).is_absolute() or not any(map(path.resolve().is_relative_to, folders)):
                raise InputError(f"{said}, which is outside the model's folder and is not read. Copy it in.")
            if path.exists() and not path.is_file():
                raise InputError(f"{said}, which is not a regular file.")
            if not path.is_file():
                raise AbsentFile(Problem(f"{lacking}, which is missing.", "Put it beside the model."))
            check_fetched(path)
            self.external[location] = OpenedFile.at(path)
        except InputError:
            raise
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{said}, which cannot be read: {error}.") from error
        return self.external[location]


def _shape(proto: TensorProto | SparseTensorProto, name: str) -> tuple[int, ...]:
    shape = tuple(proto.dims[:])
    check_size(repr(name), shape)
    if min(shape, default=0) < 0:
        raise InputError(f"{name!r} has the shape {shape_text(shape)}, with a negative size.")
    return shape


def _is_empty(proto: TensorProto) -> bool:
    return not proto.raw_data and not any(getattr(proto, name) for name in _VALUE_FIELDS)


def _numbers(text: str, how_many: int, name: str) -> list[int]:
    words = text.split()
    if len(words) != how_many or not all(re.fullmatch("[0-9]{1,19}", word) for word in words):
        raise InputError(f"the external data of {name!r} has {text[:40]!r} as its offset or length.")
    return [int(word) for word in words]


def _check_length(name: str, shape: tuple[int, ...], needed: int, held: int) -> None:
    if held != needed:
        raise InputError(
            f"{name!r} has the shape {shape_text(shape)}, which takes {count(needed, 'byte')}, but it holds {held:,}."
        )


def without_values(proto: TensorProto) -> TensorProto:
    """A copy with no values, and no word of where they are."""
    copy = TensorProto()
    copy.CopyFrom(proto)
    for name in _VALUE_FIELDS:
        copy.ClearField(name)  # type: ignore[arg-type]
    if copy.data_location == TensorProto.EXTERNAL:
        copy.ClearField("data_location")
    return copy


def _decode(proto: TensorProto, place: Place | None, name: str) -> np.ndarray:
    content = place.content.read().tobytes() if place else b""
    try:
        if place:
            proto = without_values(proto)
            proto.MergeFromString(wire.bytes_field(place.number, content))
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError, IndexError, DecodeError) as error:
        raise InputError(f"The values of {name!r} are damaged: {error}") from error


def _densify(values: Tensor, indices: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    stored, places = values.read(), indices.read()
    dense = np.full(shape, "", object) if stored.dtype == object else np.zeros(shape, stored.dtype)
    try:
        dense.reshape(-1)[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), shape)] = stored
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"The indices of the sparse tensor {values.name!r} are damaged: {error}") from error
    return dense
