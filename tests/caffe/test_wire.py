"""The wire scanner and encoder, held to protobuf's own."""

import io

import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from hypothesis import given
from hypothesis import strategies as st

from inspector.formats import wire
from inspector.graph import OpenedFile, Stored, Tensor


@given(st.integers(-(2**63), 2**63 - 1), st.binary(max_size=300))
def test_fields_are_encoded_and_found_as_protobuf_has_them(number, content):
    encoded = descriptor_pb2.UninterpretedOption(negative_int_value=number, string_value=content).SerializeToString()
    assert wire.int_field(5, number) + wire.bytes_field(7, content) == encoded
    first, second = wire.fields(encoded)
    assert (first.number, wire.signed(first.value)) == (5, number)
    assert (second.number, encoded[second.value : second.end]) == (7, content)


@pytest.mark.parametrize("content", [b"\x0a\x05abc", b"\x08\x80", b"\x08", b"\x00", b"\x0b", b"\x08" + b"\xff" * 11])
def test_what_is_not_a_message_is_refused(content):
    with pytest.raises(wire.WireError):
        list(wire.fields(content))


def test_tensors_are_streamed_from_a_file_or_from_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "COPY_BYTES", 10)
    values = np.arange(6, dtype="<f4").reshape(2, 3)
    (tmp_path / "weights").write_bytes(b"abc" + values.tobytes() + b"def")
    stored = Tensor("", values.dtype, (2, 3), Stored(OpenedFile.at(tmp_path / "weights"), 3, values.dtype, (2, 3)))
    stream = io.BytesIO()
    wire.write_parts(stream, wire.nested(1, [stored, Tensor.of(values.T)]))
    assert stream.getvalue() == wire.bytes_field(1, values.tobytes() + values.T.tobytes())
