"""Tiny models of huge shapes. Each is converted or refused, in a process that may take 1 GB."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from inspector.conversion import convert
from inspector.conversion.to_caffe import budget
from tests.to_caffe.models import parsed

_CONVERT = """
import json, resource, sys
from inspector.conversion import convert
from tests.to_caffe.models import parsed
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
said = {}
for name, (signature, body) in json.load(sys.stdin).items():
    conversion = convert(parsed(signature, body, 23), "caffe")
    for tensor in conversion.result.tensors.values():
        if conversion.ok and tensor.is_constant:
            tensor.read()
    said[name] = conversion.blockers[0].reason if conversion.blockers else "converted"
print(json.dumps(said))
"""

MILLION, BILLION = 2**20, 2**30
TOO_LONG, TOO_HEAVY, TOO_MANY = "exact only up to 16,777,216", "Caffe reads at most 2 GiB", "added bottoms and tops"


def case(inputs, body, said, **constants):
    """`constants` are lists of int64."""
    lists = (f"{name} = Constant<value_ints = {values}>()" for name, values in constants.items())
    return f"({inputs}) => (y)", " ".join([*lists, body]), said


def resize(shape, sizes, attributes, said):
    return case(f"float{shape} x", f"y = Resize<{attributes}>(x, , , s)", said, s=sizes)


def grus(steps, hidden, count=1):
    ops = (f"s{i} = GRU<hidden_size = {hidden}>(t{i}, w, w) t{i + 1} = Squeeze(s{i}, a)" for i in range(count))
    body = f"w = ConstantOfShape(s) {' '.join(ops)} y = Relu(t{count})"
    return case(f"float[{steps}, 1, {hidden}] t0", body, "past the limit", s=[1, 3 * hidden, hidden], a=[1])


_TRUTHS = "c = ConstantOfShape<value = bool[1] {1}>(s)"
_ONES = "i = ConstantOfShape<value = int32[1] {1}>(s)"
_PRODUCTS = "w = ConstantOfShape(s) " + " ".join(f"t{i + 1} = MatMul(t{i}, w)" for i in range(6))

CASES = {
    "nearest": resize([1, 1, 1, 1], [1, 1, 40000, 40000], 'mode = "nearest"', TOO_HEAVY),
    "bilinear": resize([1, 1, 1, 1], [1, 1, 40000, 40000], 'mode = "linear"', TOO_HEAVY),
    "antialias": resize([1, 1, 1, 100000], [1, 1, 1, 3], 'mode = "linear", antialias = 1', "converted"),
    "transpose": case("float[40009, 40013] x", "y = Transpose(x)", "40,009 slices"),
    "tile": case("float[1, 1] x", "y = Tile(x, r)", "converted", r=[40000, 40000]),
    "broadcast": case("float[40000, 1] x, float[40000] z", "y = Add(x, z)", "converted"),
    "where": case("float[40000] x, float z", f"{_TRUTHS} y = Where(c, x, z)", TOO_HEAVY, s=[40000, 1]),
    "reflect": case("float[2, 2] x", 'y = Pad<mode = "reflect">(x, p)', TOO_HEAVY, p=[20000] * 4),
    "cut and pad": case(f"float[{BILLION}] x", 'y = Pad<mode = "edge">(x, p)', TOO_LONG, p=[2 - BILLION, BILLION - 2]),
    "one hot": case("int64[2] x, float[2] v", "y = OneHot(x, d, v)", TOO_LONG, d=[BILLION // 2]),
    "gather": case("float[9] x", f"{_ONES} y = Gather(x, i)", TOO_LONG, s=[100 * MILLION]),
    "gather elements": case("float[9] x", f"{_ONES} y = GatherElements(x, i)", TOO_LONG, s=[100 * MILLION]),
    "gather nd": case(f"float[{BILLION}, 1] x, int64[{BILLION}, 1] i", "y = GatherND<batch_dims = 1>(x, i)", TOO_LONG),
    "compress": case(f"float[{BILLION}] x", f"{_TRUTHS} y = Compress(x, c)", TOO_LONG, s=[200 * MILLION]),
    "scatter": case(
        "float[100, 100000] x, float[65, 1] u",
        f'{_ONES} y = ScatterElements<reduction = "add">(x, i, u)',
        "more than 64 updates",
        s=[65, 1],
    ),
    "recurrent weights": grus(2048, 256),
    "dilated pooling": case(
        f"float[1, 1, {16 * MILLION}] x", f"y = MaxPool<kernel_shape = [{8 * MILLION}], dilations = [2]>(x)", TOO_MANY
    ),
    "computed kernel": case("float[1, 1, 4000, 4000] x, float[1, 1, 2000, 2000] w", "y = Conv(x, w)", TOO_MANY),
    "fourier": case("float[1, 5000, 1] x", "y = DFT(x)", "converted"),
    "heads": case(f"float[1, {BILLION}, 1, 1] q, float[1, 1, 1, 1] k", "y = Attention(q, k, k)", TOO_LONG),
    "groups": case(
        f"float[1, {BILLION}, 1] x, float[{BILLION}] s", "y = GroupNormalization<num_groups = 1>(x, s, s)", TOO_LONG
    ),
    "division": case(
        f"float[1, {BILLION}, 1, 1] x", "d = Constant<value_float = 0.3>() q = Div(x, d) y = Floor(q)", TOO_HEAVY
    ),
    "corners": case(
        f"float{[1] * 22} x, float{[1] * 21 + [20]} g", 'y = GridSample<padding_mode = "border">(x, g)', "neighbours"
    ),
    "shared weights": case("float[1, 10000] t0", f"{_PRODUCTS} y = Relu(t6)", TOO_HEAVY, s=[10000, 10000]),
}


@pytest.fixture(scope="module")
def said():
    models = json.dumps({name: (signature, body) for name, (signature, body, _) in CASES.items()})
    environment, root = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}, Path(__file__).parents[2]
    command = [sys.executable, "-c", _CONVERT]
    return json.loads(subprocess.check_output(command, input=models, text=True, env=environment, cwd=root))


@pytest.mark.linux
@pytest.mark.parametrize("name", CASES)
def test_huge_shapes_take_little_memory(said, name):
    assert CASES[name][2] in said[name]


def test_the_ops_of_a_model_share_one_limit_on_layers(monkeypatch):
    monkeypatch.setattr(budget, "_SPARE_LINKS", 1000)
    signature, body, _ = grus(20, 2, count=4)
    conversion = convert(parsed(signature, body), "caffe")
    assert [step.consumed[0].outputs for step in conversion.blockers] == [("s1",), ("s2",), ("s3",)]
    assert all(TOO_MANY in step.reason for step in conversion.blockers)
