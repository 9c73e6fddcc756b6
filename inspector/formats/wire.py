"""Protobuf's wire format, for files too large to hand to protobuf itself.

Scanning a message yields where its fields lie and reads none of their bytes. Writing takes a list of parts, some of
them tensors, so that no more than one tensor is in memory at a time.
"""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np

from inspector.base.errors import InputError
from inspector.graph import OpenedFile, Stored, Tensor

VARINT, FIXED64, LENGTH, FIXED32 = 0, 1, 2, 5
"""The kinds of field. Groups (3 and 4) are in neither of our formats."""

COPY_BYTES = 1 << 22

Buffer = bytes | mmap.mmap

Part = bytes | Tensor
"""A piece of a message. A constant Tensor stands for its values, as `nbytes` little-endian bytes."""


class WireError(InputError):
    """Bytes that are not a protobuf message. The message is a clause, for the caller to put after the file's name."""


class WireField(NamedTuple):
    number: int
    kind: int
    value: int
    """The number in a VARINT field, unsigned; for the other kinds, the offset of their content."""
    start: int
    """The offset of the field's tag: `buffer[start:end]` is the whole field."""
    end: int


@contextmanager
def mapped(file: OpenedFile) -> Iterator[Buffer]:
    """The file's bytes, for the length of the block. Keep no view of them: slices are copies, and are safe."""
    with file.open() as stream:
        if not file.size:
            yield b""
            return
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
            yield buffer


def read_varint(buffer: Buffer, offset: int, end: int) -> tuple[int, int]:
    """The unsigned number at `offset`, and the offset after it."""
    if offset + 1 < end and buffer[offset] >= 0x80 > buffer[offset + 1]:  # Two bytes: most lengths, and Caffe's tags.
        return buffer[offset] & 0x7F | buffer[offset + 1] << 7, offset + 2
    value = 0
    for at in range(offset, min(end, offset + 10)):
        value |= (buffer[at] & 0x7F) << 7 * (at - offset)
        if buffer[at] < 0x80:
            return value & 0xFFFF_FFFF_FFFF_FFFF, at + 1
    raise WireError(f"the number at byte {offset:,} does not end")


def read_field(buffer: Buffer, start: int, end: int) -> WireField:
    """The field at `start`, in a message that stops at `end`."""
    tag, at = buffer[start], start + 1
    if tag >= 0x80:
        tag, at = read_varint(buffer, start, end)
    number, kind = tag >> 3, tag & 7
    if not 0 < number < 1 << 29 or kind not in (VARINT, FIXED64, LENGTH, FIXED32):
        raise WireError(f"no field starts at byte {start:,}")
    if kind in (FIXED32, FIXED64):
        size = 4 if kind == FIXED32 else 8
    elif at < end and buffer[at] < 0x80:
        size, at = buffer[at], at + 1
    else:
        size, at = read_varint(buffer, at, end)
    if kind == VARINT:
        return WireField(number, kind, size, start, at)
    if at + size > end:
        raise WireError(f"the field at byte {start:,} needs {size:,} bytes, and only {end - at:,} are left")
    return WireField(number, kind, at, start, at + size)


def fields(buffer: Buffer, start: int = 0, end: int | None = None) -> Iterator[WireField]:
    """The fields of the message in `buffer[start:end]`. Those of a nested one: `fields(buffer, f.value, f.end)`."""
    end = len(buffer) if end is None else end
    while start < end:
        field = read_field(buffer, start, end)
        yield field
        start = field.end


def packed_varints(buffer: Buffer, start: int, end: int) -> Iterator[int]:
    while start < end:
        value, start = read_varint(buffer, start, end)
        yield value


def signed(value: int) -> int:
    """A varint as an int32 or int64."""
    return value - (1 << 64) if value >> 63 else value


def varint(value: int) -> bytes:
    value &= 0xFFFF_FFFF_FFFF_FFFF
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def tag(number: int, kind: int) -> bytes:
    return varint(number << 3 | kind)


def int_field(number: int, value: int) -> bytes:
    return tag(number, VARINT) + varint(value)


def bytes_field(number: int, content: bytes) -> bytes:
    return tag(number, LENGTH) + varint(len(content)) + content


def size_of(parts: Iterable[Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)


def nested(number: int, parts: Sequence[Part]) -> list[Part]:
    """A LENGTH field that holds these parts."""
    return [tag(number, LENGTH) + varint(size_of(parts)), *parts]


def write_parts(stream: BinaryIO, parts: Iterable[Part]) -> None:
    for part in parts:
        if isinstance(part, bytes):
            stream.write(part)
        elif isinstance(part.data, Stored) and part.data.dtype == part.dtype:
            _copy(part.data, part.nbytes, stream)
        else:
            values = np.ascontiguousarray(part.read(), part.dtype).reshape(-1)
            if values.nbytes != part.nbytes:
                raise ValueError(f"{part!r} gave {values.size:,} values.")
            stream.write(values.view(np.uint8).data)


def _copy(stored: Stored, size: int, stream: BinaryIO) -> None:
    with stored.file.open() as source:
        source.seek(stored.offset)
        for done in range(0, size, COPY_BYTES):
            stream.write(source.read(min(COPY_BYTES, size - done)))
