from contextlib import suppress

import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st

from inspector.base.errors import InputError
from inspector.formats.onnx import bodies, expand, node_text, read, to_proto
from tests.onnx_format import hostile
from tests.onnx_format.models import normal, parse, saved
from tests.onnx_format.test_expansion import BRANCHES, CALLS, DEFINED, FOR, SCAN
from tests.onnx_format.test_shapes import HEADS
from tests.onnx_format.test_writing import rich_model

LAYERS = """g (float[1,2,8,8] x) => (y) <int64[8] pads = {0,0,1,1,0,0,1,1}, float[4] scales = {1,1,2,2}> {
    p = Pad(x, pads)
    c = Conv <strides = [1, 1], dilations = [1, 1], pads = [1, 1, 1, 1], group = 1> (p, w)
    m = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (c)
    r = Resize(m, "", scales)
    d = DepthToSpace <blocksize = 2> (r)
    a, b = Split <axis = 1> (d)
    y = Transpose <perm = [0, 2, 3, 1]> (a)
}"""
MODELS = [rich_model(), parse(LAYERS, weights={"w": normal(16, 2, 3, 3)})]
MODELS += map(parse, (BRANCHES, CALLS, DEFINED, FOR, SCAN, HEADS))


@pytest.mark.linux
def test_each_is_refused_under_a_cap_on_memory(tmp_path):
    files = hostile.files(tmp_path)
    for (path, expected), (said, _) in zip(files.items(), hostile.opened_under_cap(files), strict=True):
        assert expected in said.removeprefix(f"{path}: "), path.name
        assert said == "opened" or said.startswith(f"{path}: ")


@pytest.mark.linux
def test_no_op_aborts_onnxs_own_inference(tmp_path):
    """That is compiled code, and it runs in the user's process."""
    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]
    paths = [
        saved(hostile.extreme_op(schema, seed), tmp_path, f"{schema.name}-{schema.since_version}-{seed}.onnx")
        for schema in schemas
        for seed in range(6 if schema.attributes else 1)
    ]
    for path, (said, _) in zip(paths, hostile.opened_under_cap(paths), strict=True):
        assert said == "opened" or said.startswith(f"{path}: ")


@pytest.mark.parametrize("depth", [31, 40, 3000])
def test_a_proto_in_memory_that_is_nested_too_deeply(depth):
    model = parse("g (bool c) => (c) {}")
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "branch"
    with pytest.raises(InputError, match="nested past the limit of 30 levels"):
        read(model)


def use(source):
    """Whatever the bytes, each of these works or raises our own error."""
    with suppress(InputError):
        graph = read(source)
        assert all(name in graph.tensors for node in graph.nodes for name in (*node.reads, *node.writes))
        for node in graph.nodes:
            for action in (node_text, bodies, expand):
                with suppress(InputError):
                    action(graph, node)
        for tensor in graph.tensors.values():
            if tensor.is_constant and tensor.nbytes < 1 << 20:
                tensor.read()
        to_proto(graph)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("mutants") / "model.onnx"


@settings(max_examples=400)
@given(st.sampled_from(MODELS), st.randoms(use_true_random=True))
def test_mutated_bytes(path, model, random):
    path.write_bytes(mutated_bytes(model, random))
    use(path)


@settings(max_examples=400)
@given(st.sampled_from(MODELS), st.randoms(use_true_random=True))
def test_mutated_fields(model, random):
    use(mutated_fields(model, random))


def mutated_bytes(model, random):
    content = bytearray(model.SerializeToString())
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(content))
        content[at : at + random.choice([1, 1, 1, 1, 0, 9])] = random.randbytes(1)
    return content


def mutated_fields(model, random):
    """Still valid protobuf, with a few fields dropped, repeated or changed."""
    copy = type(model).FromString(model.SerializeToString())
    for _ in range(random.randint(1, 3)):
        fields = list(_fields(copy))
        message, field, value = random.choice(fields)
        texts = [v for _, _, v in fields if isinstance(v, str)]
        choices = {FieldDescriptor.TYPE_STRING: texts, FieldDescriptor.TYPE_FLOAT: [0, -1, 1e30, float("nan")]}
        new = random.choice(choices.get(field.type, hostile.NUMBERS))
        with suppress(TypeError, ValueError, AttributeError):  # Protobuf refuses a value of the wrong type.
            if random.random() < 0.15:
                message.ClearField(field.name)
            elif not hasattr(value, "extend"):
                setattr(message, field.name, new)
            elif random.random() < 0.2:
                value.append(value[0])
            elif random.random() < 0.2:
                del value[random.randrange(len(value))]
            else:
                value[random.randrange(len(value))] = new
    return copy


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in value if hasattr(value, "extend") else [value]:
                yield from _fields(inner)
