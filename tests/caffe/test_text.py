"""The prototxt parser, and files as people save them."""

import math

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, text_format
from hypothesis import given
from hypothesis import strategies as st

from inspector.base.errors import InputError
from inspector.formats import caffe
from inspector.formats.caffe.schema import short_float
from inspector.formats.caffe.text import Word, format_message, format_scalar, parse_message
from tests.caffe.nets import inputs_text, layer

NET = "# réseau 网络\n" + inputs_text(x=(1, 2)) + layer("Power", fields="\npower_param { scale: 2 }  # größer\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1, b: 2; a: 3", {"a": [1, 3], "b": [2]}),
        ("a : [0x1F, 017, -3, - 4]", {"a": [31, 15, -3, -4]}),
        ("a: [1.5f, .5, 1., -2.5e-1F, 1E+2, -inf]", {"a": [1.5, 0.5, 1.0, -0.25, 100.0, -math.inf]}),
        ("a < b: { c: [] } > a: [{}, {}]", {"a": [{"b": [{"c": []}]}, {}, {}]}),
        ("""a: "x#" 'y"' # "z" }""", {"a": ['x#y"']}),
        (r'a: "\303" "\266\x41\n\\\"\u00e9"', {"a": ['öA\n\\"é']}),
    ],
)
def test_protobufs_syntax(text, message):
    assert parse_message(text) == message


def test_an_enum_is_told_from_a_string():
    message = parse_message('a: MAX b: "MAX"')
    assert [type(values[0]) for values in message.values()] == [Word, str]
    assert format_message(message) == 'a: MAX\nb: "MAX"\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: 1\n// b\n", "line 2: expected a field's name, found '/' (a comment starts with #)"),
        ("a {\nb: 1\n", "line 3: the file ends where a field's name or '}' should be"),
        ('a: "b\nc"', "line 1: a quoted string does not end"),
        ("\n\na 1", "line 3: expected ':' or '{' after 'a'"),
        ("a { b: 1 >", "found '>'"),
        ("a: 1.2.3", "expected a value, found '1.2.3'"),
        ("a: [1 2]", "expected ',' or ']'"),
        ("a: “b”", "expected a value, found '“'"),
    ],
)
def test_a_syntax_error_names_its_line(text, said):
    with pytest.raises(InputError) as error:
        parse_message(text)
    assert said in str(error.value)


@given(st.text())
def test_any_string_is_written_so_that_protobuf_and_we_read_it_back(text):
    written = f"name: {format_scalar(text)}"
    assert written.isprintable()
    assert parse_message(written) == {"name": [text]}
    assert text_format.Parse(written, descriptor_pb2.FileDescriptorProto()).name == text


@given(st.floats(width=32, allow_nan=False))
def test_a_float_is_written_with_enough_digits(number):
    read = float(format_scalar(short_float(number)))
    assert np.float32(read).tobytes() == np.float32(number).tobytes()
    assert math.isinf(number) or abs(read) <= float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    "content",
    [
        NET.encode("utf-8-sig"),
        NET.replace("\n", "\r\n").encode(),
        NET.replace("\n", "\r").encode(),
        NET.replace(" ", "\t").encode(),
        NET.encode("gbk", "ignore"),
        NET.encode("latin-1", "ignore"),
        NET.rstrip().encode() + b" # \xff\xfe\x81\\",
    ],
    ids=["bom", "crlf", "cr", "tabs", "gbk", "latin-1", "bytes"],
)
def test_a_file_as_people_save_it_gives_the_clean_files_net(content, tmp_path):
    path = tmp_path / "mon réseau.prototxt"
    path.write_bytes(content)
    graph = caffe.read(path)
    assert (graph.inputs, graph.outputs, graph.nodes[0].attrs) == (("x",), ("y",), {"scale": 2.0})


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf_16_is_named(encoding, tmp_path):
    (tmp_path / "net.prototxt").write_text(NET, encoding)
    with pytest.raises(InputError, match=r"net\.prototxt: .*UTF-16"):
        caffe.read(tmp_path / "net.prototxt")
