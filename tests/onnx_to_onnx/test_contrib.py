"""onnxruntime's contrib ops: shapes, costs, dynamic axes and whole models. Their values are in the op lab's grids."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import inspector
from inspector import examples, oplab
from inspector.conversion import Status
from inspector.conversion.to_onnx import ONNX
from inspector.drawing.costs import Costs
from inspector.formats.onnx import contrib, to_proto
from inspector.formats.onnx.decomposition import decompose
from inspector.oplab import tensor
from inspector.oplab.catalog import ENTRIES
from inspector.oplab.catalog.entry import ALWAYS
from inspector.oplab.catalog.onnx_contrib import BLOCKS, HEADS, PROJECTION, PROMPT
from tests.onnx_to_onnx import models

DEFINED = [e for e in ENTRIES if (e.domain, e.op) in contrib.DEFINITIONS and e.refusal in ("", ALWAYS)]


def model(signature, body, opset=14, **weights):
    proto = models.model(signature, body, opset, **weights)
    proto.opset_import[1].domain = "com.microsoft"
    return proto


def test_the_definitions_have_the_inputs_of_onnxruntimes_schemas():
    theirs = {(schema.domain, schema.name): schema for schema in get_all_operator_schema()}
    for (domain, op), definition in contrib.DEFINITIONS.items():
        _, *parameters = definition.signature.parameters.values()
        ours = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
        pairs = list(zip(ours, (formal.name for formal in theirs[domain, op].inputs), strict=False))
        assert pairs and all(a == b for a, b in pairs), op


@pytest.mark.parametrize("entry", DEFINED, ids=lambda entry: entry.op)
def test_shapes_and_types_are_onnxruntimes_and_costs_those_of_the_standard_ops(entry):
    for case in entry.grid:
        graph, (node,) = case.graph, case.graph.nodes
        for name, values in zip(graph.outputs, models.run(to_proto(graph), case.data.inputs), strict=True):
            assert (graph.tensors[name].dtype, graph.tensors[name].shape) == (values.dtype, values.shape)
        standard = Costs(decompose(graph, node, node.writes).body).by_op.values()
        if "past_key" in node.inputs and graph.tensor("past_key").shape[2] == 7:
            continue  # Shapes cannot tell a cache with room to spare from a full one.
        assert Costs(graph)[node.name].multiply_adds == sum(cost.multiply_adds for cost in standard)


def test_an_encoder_keeps_its_dynamic_axes():
    source = model(
        "(int32[B, S] ids, int32[B, S] mask) => (float[B, S, 8] y)",
        """e, lengths = com.microsoft.EmbedLayerNormalization (ids, "", words, places, "", gamma, beta, mask)
        a = com.microsoft.Attention <num_heads = 2, unidirectional = 1> (e, qkv, bias, lengths)
        s = com.microsoft.SkipLayerNormalization (a, e, gamma, beta)
        g = com.microsoft.BiasGelu (s, beta)
        y = LayerNormalization (g, gamma, beta)""",
        opset=11,
        **{"words": (5, 8), "places": (128, 8), "gamma": (8,), "beta": (8,), "qkv": (8, 24), "bias": (24,)},
    )
    graph = inspector.load(source)
    assert [graph.tensor(name).shape for name in "easgy"] == [("B", "S", 8)] * 5
    for opset in (None, 17):
        _, proto = models.converted(source, opset=opset)
        assert [entry.domain for entry in proto.opset_import] == [""]


DECODER = """count = ReduceSum <keepdims = 0> (attention_mask, one)
    last = Sub (count, one)
    lengths = Cast <to = 6> (last)
    width = Shape <start = 1> (attention_mask)
    total = Cast <to = 6> (width)
    x = Gather (words, input_ids)
    n = SimplifiedLayerNormalization (x, gamma)
    qkv = MatMul (n, w)
    y, present_key, present_value = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (qkv, "", "", past_key, past_value, lengths, total, cos, sin)"""


def test_a_decoder_is_verified_on_seeded_inputs_and_generates_alike():
    source = model(
        "(int64[batch, S] input_ids, int64[batch, T] attention_mask, float[batch, 1, past, D] past_key, "
        "float[batch, 1, past, D] past_value) => (float[batch, S, 32] y, float[batch, 1, T, 16] present_key, "
        "float[batch, 1, T, 16] present_value)",
        DECODER,
        opset=17,
        **{"words": (9, 8), "gamma": (8,), "cos": (128, 8), "sin": (128, 8), "one": np.int64([1])},
        w=np.random.default_rng(0).normal(0, 0.3, (8, 64)).astype(np.float32),
    )
    conversion = inspector.convert(source, "onnx")
    report = inspector.compare(conversion)
    assert report.ok, report.summary()
    assert not any(node.domain for node in conversion.result.nodes)
    mask, cache = np.int64([[1, 1, 1], [1, 1, 0]]), [np.zeros((2, 1, 0, 16), np.float32)] * 2
    for tokens in ([[1, 2, 3], [4, 5, 0]], [[6], [7]], [[8], [2]]):
        inputs = {"input_ids": np.int64(tokens), "attention_mask": mask, "past_key": cache[0], "past_value": cache[1]}
        want = models.run(source, inputs)
        for a, b in zip(models.run(to_proto(conversion.result), inputs), want, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)
        mask, cache = np.pad(mask, [(0, 0), (0, 1)], constant_values=1), want[1:]


def test_the_scores_of_multi_head_attention():
    graph = oplab.build("com.microsoft.MultiHeadAttention", **HEADS, attention_bias=(1, 2, 3, 4), qk=True)
    models.converted(to_proto(graph))


@pytest.mark.parametrize("target", ["onnx", "caffe"])
def test_a_model_as_onnxruntime_saves_it(target, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(to_proto(examples.classifier()).SerializeToString(), options)
    graph = inspector.load(path)
    assert "FusedConv" in {node.op for node in graph.nodes}
    assert dict(Costs(graph).totals())["Multiply-adds"] == dict(Costs(examples.classifier()).totals())["Multiply-adds"]
    assert inspector.compare(inspector.convert(graph, target)).ok


def test_quantized_weights_stay_integers():
    result = inspector.convert(oplab.build("com.microsoft.MatMulNBits", **BLOCKS), "onnx").result
    assert max(result.weights, key=lambda weight: weight.size).dtype == np.uint8


def test_activations_that_onnxruntime_rounds_are_an_expected_error():
    conversion = inspector.convert(oplab.build("com.microsoft.MatMulNBits", **BLOCKS, accuracy_level=4), "onnx")
    assert list(conversion.status.values()) == [Status.EMULATED]
    assert inspector.compare(conversion).ok


def test_a_tie_may_round_the_other_way_and_a_wrong_step_may_not():
    def added(zero):
        grids = {"A_scale": 0.01, "B_scale": 0.03, "C_scale": 0.02, "C_zero_point": tensor(zero, "uint8")}
        zeros = dict.fromkeys(("A_zero_point", "B_zero_point"), tensor(101, "uint8"))
        return oplab.build(
            "com.microsoft.QLinearAdd", **dict.fromkeys("AB", tensor((40, 40), "uint8")), **grids, **zeros
        )

    conversion = inspector.convert(added(127), "onnx")
    report = inspector.compare(conversion)
    assert report.ok, report.summary()
    assert not inspector.compare(added(128), conversion.result).ok


@pytest.mark.parametrize(
    ("op", "choices", "words"),
    [
        ("Attention", PROJECTION | {"do_rotary": 1}, "do_rotary"),
        ("Attention", PROJECTION | {"past_present_share_buffer": 1}, "in place"),
        ("Attention", PROJECTION | {"mask_index": tensor((8,), "int32")}, "mask of this shape"),
        ("MultiHeadAttention", {"query": (2, 3, 2, 3, 4), "num_heads": 2}, "packed"),
        ("GroupQueryAttention", PROMPT | {"k_quant_type": "PER_TENSOR"}, "quantized cache"),
        ("GroupQueryAttention", PROMPT | {"qk_output": 1, "output_qk": True}, "output_qk"),
        ("MatMulNBits", BLOCKS | {"bits": 3}, "3 bits"),
        ("MatMulNBits", BLOCKS | {"N": 6}, "does not hold"),
    ],
)
def test_a_form_that_is_not_covered_is_refused_or_stays_with_a_note(op, choices, words):
    graph = oplab.build(f"com.microsoft.{op}", **choices)
    for target in ("caffe", "onnx-opencv"):
        (blocker,) = inspector.convert(graph, target).blockers
        assert blocker.status is Status.UNSUPPORTED and words in blocker.reason
    result = inspector.convert(graph, "onnx").result
    assert [node.op for node in result.nodes] == [op] and words in " ".join(result.notes)


def test_an_unknown_attribute_is_not_ignored():
    source = model("(float[2] x) => (float[2] y)", "y = com.microsoft.FastGelu <newer = 1> (x)")
    assert "newer" in inspector.convert(source, "caffe").blockers[0].reason


def test_a_target_that_lists_the_op_keeps_it():
    graph, target = oplab.build("com.microsoft.Gelu", X=(2, 3)), ONNX.derive("own", add=["com.microsoft.Gelu"])
    assert [node.domain for node in inspector.convert(graph, target).result.nodes] == ["com.microsoft"]


def test_a_classifier_with_names_for_labels():
    settings = {"coefficients": [1.0, -1.0, -1.0, 1.0], "intercepts": [0.0, 0.1], "classlabels_strings": ["a", "b"]}
    graph = oplab.build("ai.onnx.ml.LinearClassifier", X=(2, 2), **settings)
    proto, inputs = to_proto(inspector.convert(graph, "onnx").result), {"X": np.float32([[0, 1], [1, 0]])}
    onnx.checker.check_model(proto, full_check=True)
    assert "LinearClassifier" not in models.ops(proto)
    assert models.run(proto, inputs)[0].tolist() == models.run(to_proto(graph), inputs)[0].tolist() == ["b", "a"]
