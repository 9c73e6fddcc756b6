"""Models in float16 and in integers, made by onnxruntime's own tools and judged by onnxruntime."""

import json
import logging
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16

import inspector
from benchmarks import planting
from inspector.cli import main
from tests.comparison.models import node, normal, proto

X = {"x": normal(4, 3, 8, 8)}
ROWS = {"x": normal(2, 6, 32)}


def convnet():
    """One filter of `middle` is far larger than the rest, and spoils a scale that they share. Nothing reads it."""
    middle, third = normal(8, 8, 3, 3, scale=0.15), normal(8, 8, 1, 1, scale=0.4)
    middle[0], third[:, 0] = -9, 0
    weights = {"w1": normal(8, 3, 3, 3, scale=0.3), "b1": normal(8, scale=0.1), "w2": middle, "w3": third}
    nodes = [
        node("Conv", "x w1 b1", "first", pads=[1] * 4),
        node("Relu", "first", "relu1"),
        node("Conv", "relu1 w2", "middle", pads=[1] * 4),
        node("Relu", "middle", "relu2"),
        node("Conv", "relu2 w3", "third"),
        node("Add", "third relu1", "sum"),
        node("MaxPool", "sum", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "pool", "flat"),
        node("Gemm", "flat w4 b4", "y", transB=1),
    ]
    weights |= {"w4": normal(10, 128, scale=0.1), "b4": normal(10)}
    return proto(nodes, {"x": ("n", 3, 8, 8)}, weights=weights, opset=17)


def attention(gain=1.0):
    """An RMS norm, and attention under a mask that is computed from the input."""
    weights = {f"w{name}": normal(32, 32, seed=seed, scale=0.2) for seed, name in enumerate("pqkv")}
    weights |= {"wp": weights["wp"] * gain, "two": 2.0, "eps": 1e-12, "lowest": -3.4e38, "edge": 1.0}
    nodes = [
        node("MatMul", "x wp", "project"),
        node("Pow", "project two", "square"),
        node("ReduceMean", "square", "mean", axes=[-1]),
        node("Add", "mean eps", "shifted"),
        node("Sqrt", "shifted", "root"),
        node("Div", "project root", "normed"),
        *(node("MatMul", f"normed w{name}", name) for name in "qkv"),
        node("Transpose", "k", "turned", perm=[0, 2, 1]),
        node("MatMul", "q turned", "scores"),
        node("ReduceMax", "x", "peak", axes=[-1]),
        node("Transpose", "peak", "row", perm=[0, 2, 1]),
        node("ReduceMax", "row", "top", axes=[-1]),
        node("Less", "row top", "is_hidden"),
        node("Cast", "is_hidden", "hidden", to=1),
        node("Mul", "hidden lowest", "mask"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    return proto(nodes, {"x": (2, 6, 32)}, weights=weights, opset=17)


def static(a, b, inputs, **options):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([inputs])

        def get_next(self):
            return next(self.samples, None)

    # With signed weights, integer kernels saturate on processors without VNNI.
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    quantization.quantize_static(a, b, Reader(), **types, **options)


def four_bits(a, b, _):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(a), block_size=16)
    quantizer.process()
    quantizer.model.topological_sort()
    onnx.save(quantizer.model.model, b)


def fused(a, b, _):
    quantization.quantize_dynamic(a, loose := b.with_name("loose.onnx"), weight_type=QuantType.QUInt8)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(b)
    onnxruntime.InferenceSession(
        loose, options, disabled_optimizers=["MatmulTransposeFusion", "SimplifiedLayerNormFusion"]
    )


FORMS = {
    "QDQ": static,
    "QOperator": lambda *args, **options: static(*args, quant_format=QuantFormat.QOperator, **options),
    "dynamic": lambda a, b, _, **options: quantization.quantize_dynamic(a, b, weight_type=QuantType.QUInt8, **options),
}


@pytest.fixture
def quantized(tmp_path):
    def make(how, model=None, inputs=X, name="b", **options):
        a, b = tmp_path / "a.onnx", tmp_path / f"{name}.onnx"
        if not a.exists():
            onnx.save(model or convnet(), a)
        FORMS.get(how, how)(a, b, inputs, **options)
        return a, b

    logging.disable(logging.WARNING)
    yield make
    logging.disable(logging.NOTSET)


def snr(a, b, inputs):
    want, got = (onnxruntime.InferenceSession(path).run(None, inputs)[0] for path in (a, b))
    return 10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2))


def rounded_snr(a, b, inputs):
    """ONNX's reference evaluator really computes in each tensor's type."""
    with np.errstate(all="ignore"):
        want, got = (ReferenceEvaluator(model).run(None, inputs)[0] for model in (a, onnx.load(b)))
    return 10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2))


def halved(model):
    half = convert_float_to_float16(onnx.ModelProto.FromString(model.SerializeToString()), keep_io_types=True)
    half.graph.node.sort(key=lambda op: ("graph_output" in op.name) - ("graph_input" in op.name))
    return half


def changed(path, name, change):
    model = onnx.load(path)
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(values), values.dtype), name))
    return model


@pytest.mark.parametrize("how", FORMS)
def test_a_sound_model_passes_and_its_worst_layer_is_ranked_first_under_any_names(how, quantized):
    a, b = quantized(how)
    report = inspector.compare(a, b, X)
    assert report.ok, report.summary()
    assert report.precision.snr_db == pytest.approx(snr(a, b, X), abs=0.5)
    damage = report.precision.damage[report.ranked[0].index]
    assert report.ranked[0].a[0] == "middle" and damage.weights > 0.5 > damage.activations
    assert max(len(layer.a) for layer in report.layers) <= 2
    renamed = inspector.compare(planting.renamed(inspector.load(a)), planting.renamed(inspector.load(b)), X["x"])
    assert renamed.ok and [layer.index for layer in renamed.ranked] == [layer.index for layer in report.ranked]
    assert not inspector.compare(a, b, X, min_snr=report.precision.snr_db + 1).ok


def test_advice_gains_what_it_says(quantized):
    a, b = quantized("QDQ")
    advice = {advice.kind: advice for advice in inspector.compare(a, b, X).precision.advice}
    _, per_channel = quantized("QDQ", name="c", per_channel=True)
    _, excluded = quantized("QDQ", name="d", nodes_to_exclude=list(advice["exclude"].nodes))
    assert advice["per-channel"].gain_db == pytest.approx(snr(a, per_channel, X) - snr(a, b, X), abs=2)
    assert advice["exclude"].gain_db == pytest.approx(snr(a, excluded, X) - snr(a, b, X), abs=2)
    assert advice["per-channel"].gain_db > 6 and "calibration" not in advice
    assert advice["exclude"].gain_db > 6  # With `middle` alone excluded, onnxruntime would quantize it again.


def test_calibration_on_other_data_shows_as_clipping(quantized):
    a, b = quantized("QDQ", inputs={"x": X["x"] / 2}, per_channel=True)
    found = inspector.compare(a, b, X).precision
    _, right = quantized("QDQ", name="c", per_channel=True)
    (advice,) = (advice for advice in found.advice if advice.kind == "calibration")
    assert advice.gain_db == pytest.approx(snr(a, right, X) - snr(a, b, X), abs=2)
    assert max(damage.clipped for damage in found.damage.values()) > 0.01


@pytest.mark.parametrize(
    ("how", "name", "change", "op", "words"),
    [
        ("QDQ", "w3_scale", lambda x: x * 1.05, "third", "scale of the weights"),
        ("QOperator", "w3_zero_point", lambda x: x + 2, "third", "zero point"),
        ("dynamic", "w3_scale", lambda x: x * 2, "third", "scale of the weights"),
        ("QDQ", "third_scale", lambda x: x / 8, "third", "clipped"),
        ("QOperator", "third_scale", lambda x: x * 64, "third", "too large"),
        ("QDQ", "relu1_zero_point", lambda x: x + 60, "first", "Relu"),
    ],
)
def test_a_wrong_scale_or_zero_point_is_a_culprit(how, name, change, op, words, quantized):
    a, b = quantized(how)
    (culprit,) = inspector.compare(a, changed(b, name, change), X).culprits
    assert op in culprit.a and words in culprit.explanation


def test_a_wrong_op_is_a_culprit(quantized):
    a, b = quantized("QDQ")
    model = onnx.load(b)
    next(op for op in model.graph.node if op.name == "sum").op_type = "Sub"
    (culprit,) = inspector.compare(a, model, X).culprits
    assert culprit.a == ("sum",) and "Add in A and Sub in B" in culprit.explanation


def test_an_op_that_differs_where_no_input_shows_it_is_listed():
    a, b = (proto([node("LeakyRelu", "x", "y", alpha=alpha)], {"x": (1, 8)}) for alpha in (0.1, 0.2))
    report = inspector.compare(a, halved(b), np.abs(normal(1, 8)))
    assert not report.culprits and "alpha" in report.differences[0]


def activated(*ops, six=6.0, gain=0.15):
    nodes = [node("Conv", "x w", "conv"), *ops, node("Conv", f"{ops[-1].output[0]} v", "y")]
    weights = {"w": normal(4, 3, 3, 3, scale=gain), "v": normal(4, 4, 1, 1), "zero": 0.0, "six": six}
    return proto(
        nodes, {"x": ("n", 3, 8, 8)}, weights=weights | {"fixed": [1, 4, 6, -1], "free": [0, 4, 6, 6]}, opset=17
    )


RELU, RELU6 = node("Relu", "conv", "act"), node("Clip", "conv zero six", "act")


@pytest.mark.parametrize("wrong", [activated(RELU), activated(RELU6, six=5.0)])
def test_a_wrong_bound_in_float16_is_found_though_usual_inputs_stay_below_it(wrong):
    (culprit,) = inspector.compare(activated(RELU6), halved(wrong)).culprits
    assert culprit.a == ("act",)
    assert inspector.compare(activated(RELU6), halved(wrong), {"x": X["x"] / 2}).differences
    sound = inspector.compare(activated(RELU6), halved(activated(RELU6)))
    assert sound.ok and not sound.differences


def test_a_wrong_row_of_a_float16_table_is_found():
    table = normal(5000, 4)
    other = np.where(np.arange(5000)[:, None] == 4321, 0, table)
    a, b = (proto([node("Gather", "t i", "y")], {"i": ((1, 3), np.int64)}, weights={"t": t}) for t in (table, other))
    assert inspector.compare(a, halved(b)).culprits


def test_a_float16_copy_is_tried_at_other_sizes():
    a, b = (activated(node("Reshape", f"conv {shape}", "act")) for shape in ("free", "fixed"))
    assert not inspector.compare(a, halved(b)).ok


def test_a_range_must_do_the_work_of_the_clip_that_it_replaces(quantized):
    loud = {"x": X["x"] * 5}
    _, b = quantized("QDQ", activated(RELU), loud)
    (culprit,) = inspector.compare(activated(RELU6), b).culprits
    assert "no Clip here" in culprit.explanation
    sound = inspector.compare(activated(RELU), b, loud)
    assert sound.ok and not sound.differences


@pytest.mark.parametrize("factor", [300, 1 / 30])
def test_a_range_that_ruins_seeded_inputs_is_no_pass(factor, quantized):
    a, b = quantized("QDQ")
    assert inspector.compare(a, b).ok
    report = inspector.compare(a, changed(b, "third_scale", lambda x: x * factor))
    assert not report.ok and not report.culprits and [layer.name for layer in report.not_compared] == ["third"]


@pytest.mark.parametrize("last", [node("Relu", "product", "y"), node("Add", "product turned", "y")])
def test_a_quantized_table_may_feed_an_integer_product(last, quantized):
    nodes = [node("Gather", "t i", "rows"), node("Transpose", "rows", "turned", perm=[1, 0, 2])]
    weights, ids = {"t": normal(50, 16), "w": normal(16, 16)}, {"i": np.arange(12).reshape(2, 6)}
    model = proto([*nodes, node("MatMul", "turned w", "product"), last], {"i": ((2, 6), np.int64)}, weights=weights)
    a, b = quantized("dynamic", model)
    report = inspector.compare(a, b, ids)
    assert report.ok and report.precision.snr_db == pytest.approx(snr(a, b, ids), abs=0.5), report.summary()
    for name, op in (("t_scale", "rows"), ("w_scale", "product")):
        assert inspector.compare(a, changed(b, name, lambda x: x * 1.1), ids).culprits[0].a == (op,)


def test_a_folded_batch_norm_is_no_fault(quantized, tmp_path):
    a = inspector.examples.classifier()
    inputs = inspector.read_inputs(a, inspector.examples.classifier_inputs())[0]
    inspector.convert(a, "onnx").save(tmp_path / "a.onnx", verify=False)
    report = inspector.compare(a, quantized("QOperator", inputs=inputs)[1], inputs)
    assert report.ok, report.summary()
    assert report.layer("norm1").a[0] == "conv1" and report.precision.damage[report.layer("norm1").index].weights


@pytest.mark.parametrize("how", ["dynamic", four_bits, fused])
def test_sibling_products_pair_by_their_weights(how, quantized):
    a, b = quantized(how, attention(), ROWS)
    report = inspector.compare(a, planting.renamed(inspector.load(b)), ROWS)
    assert report.ok, report.summary()
    assert {report.layer(name).a for name in "qv"} == {("q",), ("v",)} and report.ranked[0].name in ("project", "v")
    assert report.mix(report.precision.snr_db + 2).snr_db >= report.precision.snr_db + 2


@pytest.mark.parametrize("how", FORMS)
def test_mix_puts_back_only_the_damaging_layer(how, quantized, tmp_path, capsys):
    a, b = quantized(how)
    np.savez(inputs := tmp_path / "x.npz", **X)
    aim, out = snr(a, b, X) + 6, tmp_path / "out.onnx"
    assert main(list(map(str, ["mix", a, b, "--inputs", inputs, "--min-snr", aim, "-o", out]))) == 0
    assert "In float32: middle" in capsys.readouterr().out and snr(a, out, X) >= aim
    kernels = {tensor.name for tensor in onnx.load(out).graph.initializer if len(tensor.dims) > 1}
    assert {"w1_quantized", "w2"} <= kernels
    assert inspector.compare(a, out, X).ok
    assert main(list(map(str, ["mix", a, b, "--inputs", inputs, "--min-snr", aim, "-o", b]))) == 2


def test_mix_refuses_what_it_cannot_do(quantized):
    a, b = quantized("QDQ")
    with pytest.raises(inspector.InputError, match="float32 model first"):
        inspector.mix(b, a, X, min_snr=20)
    with pytest.raises(inspector.InputError, match="decibels"):
        inspector.mix(a, b, X, min_snr=float("nan"))
    assert "seeded" in inspector.mix(a, b, min_snr=5).summary()


@pytest.mark.parametrize(("gain", "kind"), [(300, "overflow"), (1e-4, "underflow")])
def test_the_first_op_out_of_range_is_the_first_culprit(gain, kind):
    a = attention(gain)
    report = inspector.compare(a, planting.renamed(inspector.load(halved(a))), ROWS)
    first = report.culprits[0]
    assert (first.a, first.clues[0].kind) == (("square",), kind)
    assert any("hides damage" in note for note in report.notes) or kind == "underflow"
    assert json.loads(report.to_json())["precision"]["kind"] == "float16"
    assert "square" in {row.name for row in inspector.headroom(a, ROWS).ops if row.risk}
    assert inspector.headroom(a, ROWS, dtype="bfloat16").ok
    assert "square" in report.mix(40).float_ops


def test_a_mask_is_no_overflow():
    report = inspector.compare(attention(), halved(attention()), ROWS)
    assert report.ok and not report.differences, report.summary()
    assert inspector.headroom(attention(), ROWS).ok


@pytest.mark.parametrize(("gain", "kept"), [(1, set()), (300, {"square", "mean", "shifted", "root"})])
def test_the_float16_target_keeps_only_what_overflows(gain, kept, tmp_path):
    a = attention(gain)
    conversion = inspector.convert(a, "onnx-float16", inputs=ROWS)
    assert {step.origins[0] for step in conversion.steps if "65,504" in step.kept} == kept
    path = tmp_path / "half.onnx"
    assert "Only seeded" not in conversion.save(path)
    assert rounded_snr(a, path, ROWS) > 40
    casts = [op for op in onnx.load(path).graph.node if op.op_type == "Cast" and op.name != "hidden"]
    assert len(casts) == 2 + 2 * bool(kept)


def test_a_higher_ratio_keeps_more_in_float32(tmp_path):
    conversion = inspector.convert(a := convnet(), "onnx-float16")
    assert "Only seeded inputs" in conversion.save(tmp_path / "half.onnx")
    aim = inspector.compare(conversion, inputs=X).precision.snr_db + 4
    conversion.save(path := tmp_path / "better.onnx", inputs=X, min_snr=aim)
    types = {tensor.data_type for tensor in onnx.load(path).graph.initializer}
    assert types == {onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16}
    assert inspector.compare(a, path, X, min_snr=aim).ok


@pytest.mark.parametrize("target", ["onnx-float16", "onnx-bfloat16"])
def test_a_caffe_model_converts_too(target, tmp_path):
    inspector.convert(inspector.examples.classifier("caffe"), target).save(tmp_path / "half.onnx")
    half = inspector.load(tmp_path / "half.onnx")
    assert {str(tensor.dtype) for tensor in half.weights if len(tensor.shape) > 1} == {target.removeprefix("onnx-")}
    assert {str(half.tensors[name].dtype) for name in (*half.inputs, *half.outputs)} == {"float32"}
    assert inspector.compare(inspector.convert(inspector.examples.classifier("caffe"), "onnx").result, half).ok


def test_a_loop_stays_in_float32(tmp_path):
    case = Path(__file__).parent.parent / "cases" / "onnx" / "loop-data-dependent"
    model = onnx.parser.parse_model((case / "model.onnxtxt").read_text("utf-8"))
    conversion = inspector.convert(model, "onnx-float16", inputs=case / "inputs.npz")
    conversion.save(tmp_path / "half.onnx")
    assert any("Loop" in step.kept for step in conversion.steps)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "kept"])
def test_a_relu6_in_place_of_a_relu_is_found_on_seeded_inputs(form, tmp_path):
    weights = {"w1": normal(8, 3, 3, 3, scale=0.6), "w2": normal(8, 8, 1, 1), "zero": 0.0, "six": 6.0}
    for name, middle in (("relu", node("Relu", "c", "r")), ("relu6", node("Clip", "c zero six", "r"))):
        nodes = [node("Conv", "x w1", "c"), middle, node("Conv", "r w2", "y")]
        onnx.save(proto(nodes, {"x": ("n", 3, 8, 8)}, weights=weights, opset=17), tmp_path / f"{name}.onnx")
        options = {"extra_options": {"QDQKeepRemovableActivations": form == "kept"}}
        FORMS.get(form, static)(tmp_path / f"{name}.onnx", tmp_path / f"{name}-int8.onnx", X, **options)
        inspector.compare(tmp_path / f"{name}.onnx", tmp_path / f"{name}-int8.onnx").assert_ok()
    (culprit,) = inspector.compare(tmp_path / "relu.onnx", tmp_path / "relu6-int8.onnx").culprits
    assert "r" in culprit.a and "The op is Relu in A" in culprit.explanation
