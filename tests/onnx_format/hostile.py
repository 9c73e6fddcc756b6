"""Broken and hostile ONNX files, and a way to open files under a cap on memory."""

import json
import os
import subprocess
import sys

from onnx import TensorProto

from inspector.formats import wire
from tests.onnx_format.models import function, normal, parse, saved

_OPEN = """
import json, resource, sys, time
from pathlib import Path
from inspector.base.errors import InputError
from inspector.formats.onnx import read
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    start, said = time.process_time(), "opened"
    try:
        read(Path(path))
    except InputError as error:
        said = str(error)
    print(json.dumps([said, time.process_time() - start]))
"""


def opened_under_cap(paths):
    """For each file, the error or "opened", and the seconds that it took, in a process limited to 1 GB."""
    command, environment = [sys.executable, "-c", _OPEN, *paths], {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    return [json.loads(line) for line in subprocess.check_output(command, env=environment).splitlines()]


def three_gigabytes(folder):
    """A sound model of 192 matrix products. Its weights are all zero, so their file takes no room on most disks."""
    lines = " ".join(f"t{index + 1} = MatMul(t{index}, w{index})" for index in range(192))
    model, size = parse(f"g (float[1,2048] t0) => (t192) {{ {lines} }}"), 4 * 2048 * 2048
    for index in range(192):
        weights = model.graph.initializer.add(name=f"w{index}", dims=[2048, 2048], data_type=TensorProto.FLOAT)
        weights.data_location = TensorProto.EXTERNAL
        for key, value in {"location": "large.bin", "offset": index * size, "length": size}.items():
            weights.external_data.add(key=key, value=str(value))
    with (folder / "large.bin").open("wb") as stream:
        stream.truncate(192 * size)
    return saved(model, folder, "large.onnx")


def _text(body, ports="(float[2] x) => (y)", rest=""):
    return parse(f"g {ports} {{ {body} }}{rest}", 18).SerializeToString()


def _weighted(**fields):
    model = parse("g (float[300] x) => (y) { y = Add(x, w) }", weights={"w": normal(300)})
    for name in fields:
        model.graph.initializer[0].ClearField(name)
    model.graph.initializer[0].MergeFrom(TensorProto(**fields))
    return model.SerializeToString()


def _external(location, **more):
    entries = [{"key": key, "value": value} for key, value in {"location": location, **more}.items()]
    return _weighted(raw_data=None, data_location=TensorProto.EXTERNAL, external_data=entries)


def _around(graph):
    return _text("") + wire.bytes_field(7, graph)


def _nested(depth):
    graph = b""
    for _ in range(depth):
        graph = wire.bytes_field(1, wire.bytes_field(5, wire.bytes_field(6, graph)))
    return _around(graph)


def _calls(levels, each):
    calls = " ".join(f"t{i + 1} = local.F{{below}}(t{i})" for i in range(each))
    rest = [function(f"F{n} (t0) => (t{each}) {{ {calls.format(below=n - 1)} }}") for n in range(1, levels + 1)]
    return _text(f"y = local.F{levels}(x)", rest=function("F0 (a) => (b) { b = Neg(a) }") + "".join(rest))


def _loops(depth, turns):
    body = "w0 = Add(v0, v0)"
    for n in range(1, depth + 1):
        ports = f"(int64 i{n}, bool c{n}, float[?] v{n - 1}) => (bool c{n}, float[?] w{n - 1})"
        body = f'w{n} = Loop(turns, "", v{n}) <body = b {ports} {{ {body} }}>'
    return _text(body, f"(float[2] v{depth}) => (w{depth}) <int64 turns = {{{turns}}}>")


def files(folder):
    """Write the files. Returns each path with what its error must say."""
    (inner := folder / "models").mkdir()
    for place in (folder / "secret.bin", inner / "weights.bin"):
        place.write_bytes(bytes(1200))
    (inner / "link.bin").symlink_to(folder / "secret.bin")
    (inner / "linked").symlink_to(folder)
    (inner / "endless.bin").symlink_to("endless.bin")
    os.mkfifo(inner / "pipe.bin")
    huge = "(float[2] x) => (y) <int64[2] s = {1000000, 1000000}>"
    cases = {
        "cycle": (_text("a = Add(x, b)  b = Neg(a)  y = Neg(b)"), "part of a cycle"),
        "own input": (_text("y = Neg(y)"), "part of a cycle"),
        "dangling input": (_text("y = Add(x, ghost)"), "reads 'ghost', which nothing defines"),
        "dangling output": (_text("z = Neg(x)"), "an output is 'y', which nothing defines"),
        "written twice": (_text("y = Neg(x)  y = Abs(x)"), "already has that name"),
        "input twice": (_text("y = Neg(x)", "(float[2] x, float[3] x) => (y)"), "more than one input"),
        "huge input": (_text("y = Neg(x)", "(float[1000000,1000000] x) => (y)"), "past the limit"),
        "huge result": (_text("y = ConstantOfShape(s)", huge), "past the limit"),
        "many axes": (_text("y = Neg(x)", f"(float[{'1,' * 40}1] x) => (y)"), "41 axes"),
        "axes from an input": (_text("y = ConstantOfShape(x)", "(int64[4000000000] x) => (y)"), "past the limit"),
        "many parts": (_text("y = Split <num_outputs = 4000000000> (x)"), "parts"),
        "huge weight": (_weighted(dims=[2**40]), "past the limit"),
        "negative size": (_weighted(dims=[-300]), "negative size"),
        "short weight": (_weighted(dims=[2**30]), "but it holds 1,200"),
        "cut off": (_weighted()[:700], "cut off"),
        "cut between fields": (_weighted()[:2], "cut off"),
        "length past the end": (b"\x08\x08" + wire.tag(7, wire.LENGTH) + wire.varint(2**60) + bytes(9), "cut off"),
        "nested": (_nested(40), "nested"),
        "deeply nested": (_nested(3000), "nested"),
        "many ops": (_around(wire.bytes_field(1, b"") * 5_000_000), "1,000,000 ops"),
        "recursion": (_text("y = local.F(x)", rest=function("F (a) => (b) { b = local.F(a) }")), "calls itself"),
        "deep calls": (_calls(2000, 1), "nested past the limit"),
        "multiplying calls": (_calls(40, 2), "1,000,000 ops"),
        "many calls within the limit": (_calls(19, 2), "opened"),
        "loops in loops": (_loops(20, 200), "opened"),
        "missing data": (_external("absent.bin"), "'absent.bin', which is missing"),
        "data above": (_external("../secret.bin"), "outside the model's folder"),
        "data at a full path": (_external(str(folder / "secret.bin")), "outside the model's folder"),
        "data by a link": (_external("link.bin"), "outside the model's folder"),
        "data by a linked folder": (_external("linked/secret.bin"), "outside the model's folder"),
        "data by an endless link": (_external("endless.bin"), "'endless.bin'"),
        "data in a pipe": (_external("pipe.bin"), "'pipe.bin'"),
        "data with a null": (_external("a\0b"), "external data"),
        "data past the end": (_external("weights.bin", offset="8"), "cut off"),
        "data before the start": (_external("weights.bin", offset="-8"), "offset or length"),
    }
    for name, (content, _) in cases.items():
        (inner / f"{name}.onnx").write_bytes(content)
    return {inner / f"{name}.onnx": said for name, (_, said) in cases.items()}
