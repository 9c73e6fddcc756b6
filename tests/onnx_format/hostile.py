"""Broken and hostile ONNX files, and a way to open files under a cap on memory."""

import json
import os
import random
import subprocess
import sys

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from inspector.formats import wire
from tests.onnx_format.models import function, normal, parse, saved

NUMBERS = [0, 1, -1, 2, 3, 7, -5, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]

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


def _text(body, ports="(float[2] x) => (y)", rest="", opset=18):
    return parse(f"g {ports} {{ {body} }}{rest}", opset).SerializeToString()


def _shaping(body, constants):
    """A model in which a shape depends on the constant `c`, so that opening it has a reason to work `c` out."""
    tail = "most = ReduceMax <keepdims = 0> (c)  axis = Cast <to = 7> (most)  y = Unsqueeze(x, axis)"
    return _text(f"{body}  {tail}", f"(float[2] x) => (y) <{constants}>", opset=21)


def _repeated(line, times):
    return "  ".join(line.format(n=n, next=n + 1) for n in range(times))


def _costly_constants():
    """Each of these would take hours or gigabytes if its constants were worked out."""
    million = "int64[1] s = {1000000}, int64[1] z = {0}"
    picks = _repeated("g{n} = Gather(t400, z)  i{n} = Cast <to = 7> (g{n})  u{n} = Unsqueeze(x, i{n})", 2000)
    divisions = _repeated("t{next} = Div(t{n}, t0)", 400)
    boxes = "b = ConstantOfShape(s)  p = ConstantOfShape(t)  c = NonMaxSuppression(b, p, n)"
    return {
        "doubling text": _shaping(
            _repeated("t{next} = StringConcat(t{n}, t{n})", 40) + "  c = Equal(t40, t0)", 'string[1] t0 = {"ab"}'
        ),
        "repeated text": _shaping(
            "t = Expand(a, n)  c = Equal(t, t)", f'int64[1] n = {{4096}}, string[1] a = {{"{"a" * 500_000}"}}'
        ),
        "tiles of nothing": _shaping("c = Tile(a, n)", f"int64[1,1] a = {{1}}, int64[2] n = {{{2**30}, 0}}"),
        "many boxes": _shaping(boxes, "int64[3] s = {1,250000,4}, int64[3] t = {1,1,250000}, int64 n = {250000}"),
        "wide window": _shaping(
            f"c = AveragePool <kernel_shape = [{2**30}], pads = [{2**29}, {2**29}]> (a)", "double[1,1,1] a = {1}"
        ),
        "many sorts": _shaping("c = ConstantOfShape(s)  " + _repeated("u{n} = Unique(c)", 5000), million),
        "long chain read often": _shaping(
            f"t0 = ConstantOfShape <value = int8[1] {{1}}> (s)  {divisions}  {picks}  c = Neg(z)", million
        ),
        "many kept results": _shaping(
            _repeated("t{next} = Neg(t{n})", 20_000) + "  c = Gather(t20000, z)",
            f"int64[1] z = {{0}}, int64[8000] t0 = {{{'0,' * 7999}0}}",
        ),
    }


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


def _branches(number, ops):
    """Graphs that each stay within the limit on ops."""
    branch = wire.bytes_field(1, wire.bytes_field(5, wire.bytes_field(6, wire.bytes_field(1, b"") * ops)))
    return _around(branch * number)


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
    (inner / "pointer.bin").write_bytes(b"version https://git-lfs.github.com/spec/v1\n".ljust(1200))
    (inner / "page.bin").write_bytes(b"<!DOCTYPE html><title>Not found</title>".ljust(1200))
    os.mkfifo(inner / "pipe.bin")
    huge = "(float[2] x) => (y) <int64[2] s = {1000000, 1000000}>"
    branch, long = "b () => (t) { t = Neg(ghost) }", "".join(random.Random(0).choices("abcdefgh", k=100_000))
    cases = {
        "cycle": (_text("a = Add(x, b)  b = Neg(a)  y = Neg(b)"), "part of a cycle"),
        "own input": (_text("y = Neg(y)"), "part of a cycle"),
        "dangling input": (_text("y = Add(x, ghost)"), "reads 'ghost', which nothing defines"),
        "dangling output": (_text("z = Neg(x)"), "an output is 'y', which nothing defines"),
        "written twice": (_text("y = Neg(x)  y = Abs(x)"), "already has that name"),
        "input twice": (_text("y = Neg(x)", "(float[2] x, float[3] x) => (y)"), "more than one input"),
        "weight twice": (_text("y = Neg(w)", "() => (y) <float w = {1}, float w = {2}>"), "more than one initializer"),
        "attribute twice": (_text("y = Elu <alpha = 1.0, alpha = 2.0> (x)"), "more than one attribute"),
        "function twice": (_text("y = local.F(x)", rest=function("F (a) => (b) { b = Neg(a) }") * 2), "same name"),
        "dangling in a branch": (_text(f"y = If(x) <then_branch = {branch}, else_branch = {branch}>"), "'ghost'"),
        "long names": (_text(f"{long} = Neg(x)  y = Neg({long[::-1]})"), "which nothing defines"),
        "huge input": (_text("y = Neg(x)", "(float[1000000,1000000] x) => (y)"), "past the limit"),
        "huge result": (_text("y = ConstantOfShape(s)", huge), "past the limit"),
        "huge range": (_text("y = Range(a, b, a)", "() => (y) <float a = {1}, float b = {1e30}>"), "past the limit"),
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
        "many ops in branches": (_branches(12, 900_000), "1,000,000 ops"),
        "recursion": (_text("y = local.F(x)", rest=function("F (a) => (b) { b = local.F(a) }")), "calls itself"),
        "deep calls": (_calls(2000, 1), "nested past the limit"),
        "multiplying calls": (_calls(40, 2), "1,000,000 ops"),
        "many calls within the limit": (_calls(19, 2), "opened"),
        "loops in loops": (_loops(20, 200), "opened"),
        "missing data": (_external("absent.bin"), "opened"),
        "data that is a pointer": (_external("pointer.bin"), "is a Git LFS pointer"),
        "data that is a page": (_external("page.bin"), "is an HTML page"),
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
    cases |= {name: (content, "opened") for name, content in _costly_constants().items()}
    for name, (content, _) in cases.items():
        (inner / f"{name}.onnx").write_bytes(content)
    return {inner / f"{name}.onnx": said for name, (_, said) in cases.items()}


def extreme_op(schema, seed):
    """A model of one op of this schema, whose ranks, constants and attributes are at random and at their extremes."""
    choose = random.Random(seed).choice

    def numbers():
        return [choose(NUMBERS) for _ in range(choose([0, 1, 1, 2, 4]))]

    graph = helper.make_graph([], "g", [], [])
    for port in schema.inputs:
        if "tensor(float)" in port.types or "tensor(int64)" not in port.types:
            shape = [choose([0, 1, 2, 3, "N"]) for _ in range(choose(range(6)))]
            graph.input.append(helper.make_tensor_value_info(port.name, TensorProto.FLOAT, shape))
        else:
            graph.initializer.append(numpy_helper.from_array(np.int64(numbers()), port.name))
    outputs = [f"result {port.name}" for port in schema.outputs]
    node = graph.node.add(op_type=schema.name, input=[port.name for port in schema.inputs], output=outputs)
    for name, attribute in sorted(schema.attributes.items()):
        kind = attribute.type.value
        if kind in (AttributeProto.INT, AttributeProto.INTS) and (attribute.required or choose([True, False])):
            value = choose(NUMBERS) if kind == AttributeProto.INT else numbers()
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", schema.since_version)])
