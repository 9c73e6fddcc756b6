"""Activations from Python and from the command."""

import tracemalloc

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import inspector
from inspector import examples
from inspector.cli import main
from inspector.drawing.activations import pictures
from inspector.drawing.activations.colourings import by_dead_channels, by_nan, by_range
from inspector.drawing.activations.panel import Focus, activation_html
from inspector.formats import caffe
from inspector.forward import spill
from inspector.forward.statistics import statistics_of
from tests.forward.models import logarithm, parsed, transformer


@pytest.mark.parametrize("format", ["onnx", "caffe"])
def test_the_values_are_those_of_onnxruntime(format):
    inputs = examples.classifier_inputs()
    [expected] = onnxruntime.InferenceSession(examples.classifier().files[0]).run(None, inputs)
    seen = inspector.activations(examples.classifier(format), inputs)
    np.testing.assert_allclose(seen["softmax"], expected, atol=1e-5)
    assert seen.ok and seen["relu1"].min() == 0 > seen["conv1"].min()
    seen["relu1"][:] = 7
    assert seen["relu1"].min() == 0
    with pytest.raises(inspector.InputError, match="Did you mean 'relu1'"):
        seen["relu11"]


def test_memory_follows_the_width_and_what_does_not_fit_is_computed_again(monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY", 2**16)
    monkeypatch.setattr(spill, "ON_DISK", 30 * 2**20)
    layers = (
        f'layer {{ name: "add{i}" type: "Power" bottom: "x" top: "x" power_param {{ shift: 1 }} }}' for i in range(60)
    )
    net = caffe.parse('input: "x" input_shape { dim: [1, 4, 256, 256] }' + "".join(layers))
    x = np.zeros((1, 4, 256, 256), "f4")
    tracemalloc.start()
    seen = inspector.activations(net, x)
    means = [seen[f"add{i}"].mean() for i in (59, 3, 45, 29, 30)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert means == [60, 4, 46, 30, 31]
    assert peak < 25 * x.nbytes


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_statistics_leave_out_what_is_not_finite(dtype):
    figures = statistics_of(np.array([np.nan, np.inf, -np.inf, 0, 0, 1, 3], dtype))
    assert (figures.nans, figures.infinities, figures.zeros, figures.least, figures.greatest) == (1, 2, 2, 0, 3)
    assert (figures.mean, figures.deviation) == pytest.approx((1, np.std([0, 0, 1, 3])))
    assert list(figures.histogram) == np.histogram([0, 0, 1, 3], 48)[0].tolist()


def test_each_tensor_gets_the_picture_that_suits_it():
    seen = inspector.activations(transformer())
    kinds = {name: seen.summary(name).kind for name in ("query", "scores", "attention", "mixed", "merge")}
    assert list(kinds.values()) == ["tokens", "attention", "attention", "tokens", "tokens"]
    seen = inspector.activations(examples.classifier(), examples.classifier_inputs(3), labels=examples.CLASSES)
    assert [seen.summary(name).kind for name in ("relu1", "softmax")] == ["feature maps", "scores"]
    for item, label in enumerate(examples.pictures(3, seed=0)[1]):
        assert seen.plot("softmax", item=item).axes[0].get_yticklabels()[0].get_text() == examples.CLASSES[label]
    assert len(seen.plot("relu1").axes[0].images) == 8
    assert "channel 3" in seen.plot("relu1", channel=3).axes[0].get_title()
    assert "0 NaN" in seen.histogram("relu1").axes[0].get_title()
    with pytest.raises(inspector.InputError, match="no channel 8"):
        seen.plot("relu1", channel=8)


def test_a_fused_attention_op_gives_its_weights():
    graph = parsed("(float[1, 2, 5, 4] x) => (float[1, 2, 5, 4] y) { [fused] y = Attention (x, x, x) }", opset=23)
    seen = inspector.activations(graph)
    x = seen["x"]
    scores = np.exp(x @ x.swapaxes(2, 3) / 2)
    name = seen.attention_name("fused")
    np.testing.assert_allclose(seen[name], scores / scores.sum(-1, keepdims=True), atol=1e-6)
    assert "each head" in seen.plot(name).axes[0].get_title()


def test_channels_stay_where_a_convolution_put_them():
    weights = np.array([1, 1, -1, 1], "f4").reshape(4, 1, 1, 1)
    graph = parsed("(float[1, 1, 4, 9] x) => (float[1, 4, 4, 9] y) { c = Conv (x, w) y = Relu (c) }", w=weights)
    assert inspector.activations(graph, np.ones((1, 1, 4, 9))).dead_channels("y") == (2,)


def test_boxes_lie_on_the_picture_as_it_was_given(tmp_path):
    detector = examples.detector()
    height, width = detector.tensor(detector.inputs[0]).shape[2:]
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="u1")
    Image.fromarray(pixels).save(tmp_path / "noise.png")
    options = inspector.ImageOptions(order="bgr", mean=(104, 117, 123), scale=1 / 64)
    for model in (detector, inspector.convert(detector, "onnx").result):
        seen = inspector.activations(model, tmp_path / "noise.png", images=options)
        rows = seen.tensor(model.outputs[0]).reshape(-1, 7)
        picture = pictures.picture_of(seen, model.outputs[0], rows[None, None])
        np.testing.assert_array_equal(picture.backdrop, pixels)
        np.testing.assert_allclose(picture.boxes[0][2], rows[rows[:, 2].argmax(), 3:])
        assert len(seen.plot(model.outputs[0]).axes[0].patches) == len(picture.boxes)


@pytest.mark.parametrize(
    "shape",
    [(), (0,), (5,), (3, 5), (1, 1), (2, 3, 5), (7, 1, 5), (1, 0, 4, 4), (2, 6, 6, 3), (1, 2, 3, 4, 5), (1, 3, 1, 9)],
)
@pytest.mark.parametrize("dtype", ["float16", "int64", "bool"])
def test_any_tensor_can_be_shown(shape, dtype):
    kind = f"{dtype}[{', '.join(map(str, shape))}]".removesuffix("[]")
    graph = parsed(f"({kind} x) => ({kind} y) {{ [same] y = Identity (x) }}")
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    seen = inspector.activations(graph, x)
    np.testing.assert_array_equal(seen["y"], x, strict=True)
    assert all("gi-activation" in activation_html(seen, name, Focus(item=1, plane=1)) for name in "xy")
    assert by_range(seen).marks.keys() == {"same"}


def test_one_nan_in_a_large_map_stays_in_its_small_picture():
    plane = np.ones((500, 500))
    plane[333, 77] = np.nan
    assert (pictures.painted(plane, 1, 100) == list(bytes.fromhex(pictures.NAN[1:]))).all(axis=-1).sum() == 1


def test_dead_channels():
    x = np.ones((1, 4, 5, 5), "f4") * np.array([1, -1, -1, 1], "f4")[:, None, None]
    x[0, 2, 4, 4] = 1
    graph = parsed("""(float[1, 4, 5, 5] x) => (float[1, 5, 5, 4] y) {
        [relu] r = Relu (x)
        [last] y = Transpose <perm = [0, 2, 3, 1]> (r) }""")
    seen = inspector.activations(graph, x)
    assert seen.dead_channels("relu") == seen.dead_channels("last") == (1,)
    assert by_dead_channels(seen).marks["relu"].label == "up to 50% dead"


@pytest.mark.parametrize(
    ("body", "x", "index", "words"),
    [
        ("[it] t = Log (x)", [1, -2], 1, ["logarithm of a negative", "'x' is -2"]),
        ("[it] t = Log (x)", [0, 2], 0, ["logarithm of zero"]),
        ("[it] t = Sqrt (x)", [1, -2], 1, ["square root"]),
        ("[it] t = Div (x, x)", [1, 0], 1, ["zero by zero"]),
        ("[it] t = Reciprocal (x)", [1, 0], 1, ["divides by zero"]),
        ("[it] t = Pow (x, x)", [-0.5, 1], 0, ["negative number to a power"]),
        ("[it] t = Acos (x)", [0, 2], 1, ["no finite value for 2"]),
        ("[it] e = Exp (x) [minus] t = Sub (e, e)", [1, 99], 1, ["overflows", "minus (Sub) turns"]),
        ("[it] h = Cast <to = 10> (x) t = Cast <to = 1> (h)", [1, 7e4], 1, ["float16 holds nothing beyond 65504"]),
        ("[it] t = Abs (x)", [1, np.nan], 1, ["reads the input 'x' with 1 NaN"]),
        ("[it] t = Mul (x, bad)", [1, 1], 0, ["reads the weight 'bad'"]),
    ],
)
def test_first_nan_names_the_op_and_the_cause(body, x, index, words):
    graph = parsed(f"(float[2] x) => (float[2] y) {{ {body} y = Neg (t) }}", bad=np.array([np.nan, 1], "f4"))
    origin = inspector.activations(graph, np.array(x, "f4")).first_nan
    assert (origin.op, origin.index, origin.outputs) == ("it", (index,), ("y",))
    assert all(word in str(origin) for word in words), origin


def test_a_mask_is_no_fault_and_hides_none():
    assert inspector.activations(transformer()).ok
    seen = inspector.activations(transformer(), np.full((1, 9, 16), 1e25, "f4"))
    assert seen.first_nan.op == "scores" and "overflows" in seen.first_nan.reason
    assert [by_nan(seen).marks[op].label for op in ("query", "scores", "merge")] == [
        "finite",
        "where it begins",
        "holds NaN",
    ]


def test_what_spoils_an_output_comes_before_what_is_discarded():
    text = """(float[2] x) => (float[2] y) {{
        [log] l = Log (x)
        bad = IsNaN (l)
        w = Where (bad, x, l)
        [last] y = {} (w) }}"""
    harmless, harmful = (
        inspector.activations(parsed(text.format(op)), np.array([-1, 2], "f4")) for op in ("Abs", "Sqrt")
    )
    assert (harmless.first_nan.op, harmless.first_nan.outputs) == ("log", ())
    assert harmful.first_nan.op == "last"


@pytest.mark.parametrize(
    "body",
    [
        "l = Log (x) c = Greater (x, zero) [it] s = Sqrt (x) y = Where (c, l, s)",
        "l = Log (x) [it] s = Sqrt (x) c = Concat <axis = 0> (s, l) y = Gather (c, first)",
        "m = Neg (x) a = Add (m, right) [it] e = Mul (a, huge) y = Softmax (e)",
        "[it] l = Log (x) s = SequenceConstruct (l) y = SequenceAt (s, start)",
        "[it] a = Add (x, left) b = Add (a, right) y = Softmax (b)",
    ],
)
def test_first_nan_is_the_one_whose_values_spoil_the_output(body):
    floats = {"zero": 0, "huge": 1e38, "left": [-np.inf, 0], "right": [0, -np.inf]}
    weights = {name: np.array(x, "f4") for name, x in floats.items()} | {"first": np.arange(2), "start": np.array(0)}
    graph = parsed(f"(float[2] x) => (float[2] y) {{ {body} }}", **weights)
    origin = inspector.activations(graph, np.array([-10, 2], "f4")).first_nan
    assert (origin.op, origin.outputs) == ("it", ("y",)), origin


def test_nan_in_an_input_is_found_though_its_reader_hides_it():
    graph = parsed("(float[2] x) => (int64[1] y) { [it] y = ArgMax (x) }")
    seen = inspector.activations(graph, np.array([1, np.nan], "f4"))
    assert not seen.ok and (seen.first_nan.op, seen.first_nan.index) == ("it", (1,))


def test_first_nan_in_caffe():
    net = caffe.parse("""input: "x" input_shape { dim: [1, 2] }
        layer { name: "keep" type: "AbsVal" bottom: "x" top: "y" }
        layer { name: "root" type: "Power" bottom: "y" top: "y" power_param { power: 0.5 shift: -2 } }""")
    origin = inspector.activations(net, np.array([[3, 1]], "f4")).first_nan
    assert (origin.op, origin.index) == ("root", (0, 1)) and "negative number" in origin.reason


def test_an_op_that_cannot_run_is_never_a_pass():
    graph = parsed("""(float[2] x, int64[1] i) => (float[1] y) {
        [abs] a = Abs (x)
        [pick] g = Gather (a, i)
        [neg] y = Neg (g) }""")
    seen = inspector.activations(graph, {"x": np.ones(2), "i": np.array([5])})
    assert not seen.ok and list(seen.failures) == ["pick"] and seen["abs"].tolist() == [1, 1]
    with pytest.raises(inspector.RunError, match="pick"):
        seen["neg"]


def test_the_command(tmp_path, capsys):
    model, samples, out = (str(tmp_path / name) for name in ("log.onnx", "x.npy", "y.npz"))
    inspector.save(logarithm(), model)
    np.save(samples, np.ones((2, 2, 4, 4), "f4"))
    assert main(["run", model, "--check", "--inputs", samples]) == 0
    assert "On all 2 samples: None of the 3 ops" in capsys.readouterr().out
    np.save(samples, np.ones((2, 2, 4, 4), "f4") * np.array([1, -1], "f4")[:, None, None, None])
    assert main(["run", model, "--check", "--inputs", samples, "-o", out]) == 1
    assert "Sample 1: log (Log) gives 32 NaN" in capsys.readouterr().out
    assert np.isnan(np.load(out)["y"][1]).all()
    assert main(["run", model]) == 2


@pytest.mark.parametrize(("format", "name"), [("onnx", "epsilon"), ("caffe", "eps")])
def test_a_negative_epsilon_is_the_reason(format, name):
    graph = inspector.edits.set_attribute(inspector.examples.classifier(format), "norm1", name, -100.0)
    found = inspector.activations(graph).first_nan
    assert found.op == "norm1" and "epsilon is -100" in found.reason
