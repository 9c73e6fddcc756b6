"""Two models that were made apart: the culprit is named, and a correct copy raises no alarm."""

import numpy as np
import onnx
import pytest

import inspector
from benchmarks import planting
from inspector import examples
from inspector.base.errors import InputError
from inspector.comparison import Verdict
from inspector.comparison.execute import activations
from tests.comparison.models import WEIGHTS, blamed, kinds, model, node, normal, residual_net

W2, B2 = WEIGHTS["w2"], WEIGHTS["b2"]
ORDER = [1, 2, 3, 4, 5, 0]
POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
NORM = node("BatchNormalization", "conv1 gain shift mean variance", "norm", epsilon=1e-3)

FAULTS = {
    "shifted pad": ({"conv2": [node("Conv", "relu1 w2 b2", "conv2", pads=[2, 2, 0, 0])]}, "conv2", "shift"),
    "border": ({"pool": [node("AveragePool", "relu2", "pool", count_include_pad=1, **POOL)]}, "pool", "border"),
    "transposed": ({"weights": {"w2": W2.swapaxes(0, 1)}}, "conv2", "transposed weights"),
    "transposed and folded": ({"weights": {"w1": WEIGHTS["w1"].swapaxes(2, 3)}}, "conv1", "transposed weights"),
    "flipped": ({"weights": {"w2": W2[..., ::-1, ::-1]}}, "conv2", "flipped weights"),
    "permuted": ({"weights": {"w2": W2[ORDER], "b2": B2[ORDER]}}, "conv2", "channels permuted"),
    "factor": ({"weights": {"w2": W2 * 1.001, "b2": B2 * 1.001}}, "conv2", "factor"),
    "offset": ({"weights": {"b2": B2 + 0.01}}, "conv2", "offset"),
    "one channel": ({"weights": {"b2": B2 + np.eye(6)[3]}}, "conv2", "one channel"),
    "epsilon": ({"norm": [NORM]}, "norm", "attribute"),
    "bias of a product": ({"weights": {"b4": WEIGHTS["b4"][::-1]}}, "logits", "weights"),
    "other op": ({"relu1": [node("Elu", "norm", "relu1")]}, "relu1", "op"),
    "missing op": ({"relu1": [node("Identity", "norm", "relu1")]}, "relu1", "missing op"),
    "missing last op": ({"scores": []}, "scores", "missing op"),
    "extra op": ({"relu2": [node("Relu", "sum", "r"), node("Sqrt", "r", "relu2")]}, "relu2", "extra op"),
    "wrong operand": ({"sum": [node("Add", "conv3 conv2", "sum")]}, "sum", "wiring"),
    "branch left out": ({"sum": [node("Add", "relu1 relu1", "sum")]}, "sum", "wiring"),
    "NaN": ({"weights": {"b2": B2 * np.array([np.nan, 1, 1, 1, 1, 1])}}, "conv2", "NaN"),
}
FUSED = [{"conv1", "norm"}, {"product", "logits"}]


@pytest.fixture(params=["as it is", "fused", "channels last"])
def disguise(request, tmp_path):
    if request.param == "as it is":
        return lambda graph: graph
    return lambda graph: planting.disguise(graph, tmp_path, move_channels=request.param == "channels last").path


def test_a_clean_copy_raises_no_alarm(disguise):
    report = inspector.compare(residual_net(), disguise(residual_net()))
    assert report.ok
    assert {name for layer in report.layers for name in layer.a} >= {"conv1", "norm", "conv3", "pool", "scores"}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_explained(fault, disguise):
    changes, site, kind = FAULTS[fault]
    report = inspector.compare(residual_net(), disguise(residual_net(**changes)))
    assert blamed(report) in ([{site}], *([group] for group in FUSED if site in group))
    assert kind in kinds(report.culprits[0])


@pytest.mark.parametrize("second", [{"w3": WEIGHTS["w3"][ORDER]}, {"w4": WEIGHTS["w4"] * 2}], ids=["touching", "apart"])
def test_two_faults_give_two_culprits_in_order(second, disguise):
    report = inspector.compare(residual_net(), disguise(residual_net({"w2": W2.swapaxes(0, 1), **second})))
    first, last = blamed(report)
    assert first == {"conv2"}
    assert last in (({"conv3"},) if "w3" in second else ({"product"}, {"product", "logits"}))


@pytest.mark.parametrize("wrong", ["LeakyRelu", "Identity"])
def test_faults_in_an_op_and_in_its_activation_are_two(wrong, disguise):
    copy = residual_net({"w1": WEIGHTS["w1"].swapaxes(2, 3)}, relu1=[node(wrong, "norm", "relu1")])
    report = inspector.compare(residual_net(), disguise(copy))
    assert {"relu1"} in [names - {"conv1", "norm"} for names in blamed(report)]
    assert len(report.culprits) == 2


def test_a_branch_that_is_gone_is_named_without_the_activation_after_it():
    short = residual_net(conv2=[], conv3=[], sum=[], relu2=[node("Relu", "relu1", "relu2")])
    report = inspector.compare(residual_net(), planting.renamed(short))
    assert blamed(report) == [{"conv2", "conv3", "sum"}]
    assert report.culprits[0].explanation.startswith("B lacks the op Conv + Conv + Add.")
    assert "extra op" in kinds(inspector.compare(short, residual_net()).culprits[0])


def test_a_wrong_op_on_a_constant_is_named_with_its_reader():
    def net(order, w):
        nodes = [node("Transpose", "w", "turned", perm=order), node("Neg", "turned", "k"), node("Conv", "x k", "y")]
        return model(nodes, {"x": (1, 6, 5, 5)}, weights={"w": w})

    (culprit,) = inspector.compare(net([1, 0, 2, 3], W2), planting.renamed(net([1, 0, 3, 2], W2))).culprits
    assert culprit.a == ("turned", "y")
    assert "The attribute perm" in culprit.explanation
    assert blamed(inspector.compare(net([1, 0, 2, 3], W2), net([1, 0, 2, 3], 2 * W2))) == [{"y"}]


def test_accumulated_error_spreads_and_isolated_error_does_not():
    a, b, x = residual_net(), residual_net({"b2": B2 + 1}), normal(1, 3, 12, 12)
    report = inspector.compare(a, b, x)
    last = report.layer("scores")
    expected = np.abs(inspector.run(a, x)["scores"] - inspector.run(b, x)["scores"]).max()
    assert last.accumulated.max_abs == pytest.approx(expected)
    assert last.isolated.max_abs == 0
    assert report.layer("conv2").isolated.max_abs == pytest.approx(1, abs=1e-5)


def test_an_op_that_was_split_pairs_with_all_its_parts():
    whole = model([node("Gelu", "x", "gelu"), node("Neg", "gelu", "y")], {"x": (4, 64)})

    def split(root):
        steps = ["Div x root a", "Erf a b", "Add b one c", "Mul x c d", "Mul d half e", "Neg e y"]
        nodes = [node(step.split()[0], step[4:-2], step[-1]) for step in steps]
        return model(nodes, {"x": (4, 64)}, weights={"root": root, "one": 1.0, "half": 0.5})

    assert inspector.compare(whole, split(2**0.5)).ok
    assert inspector.compare(split(2**0.5), whole).ok
    report = inspector.compare(whole, split(1.5))
    assert (blamed(report), blamed(report, "b")) == ([{"gelu"}], [set("abcde")])
    assert blamed(inspector.compare(split(1.5), whole), "b") == [{"gelu"}]


def test_tanh_for_erf_in_gelu_is_caught_among_large_values():
    exact, rough = (model([node("Gelu", "x", "y", approximate=how)], {"x": (4096,)}) for how in ("none", "tanh"))
    assert blamed(inspector.compare(exact, rough, normal(4096, scale=20))) == [{"y"}]


def test_a_fault_that_a_tiny_factor_hides_is_still_found():
    def net(w, *extra):
        nodes = [node("MatMul", "x w", "mix"), node("Mul", "mix tiny", "small"), node("Add", "x small", "y"), *extra]
        return model(nodes, {"x": (8, 8)}, weights={"w": w, "tiny": 1e-8})

    assert blamed(inspector.compare(net(normal(8, 8)), net(normal(8, 8).T, node("Identity", "y", "z")))) == [{"mix"}]


@pytest.mark.parametrize("wrong", [[0, 1, 2, 4, 3], [0, 2, 1, 4, 3], [0, 1, 2, 3, 4]])
def test_a_wrong_rearrangement_is_not_taken_for_a_layout(wrong):
    def shuffle(order, *extra):
        nodes = [node("Reshape", "x groups", "split"), node("Transpose", "split", "swap", perm=order)]
        nodes += [node("Reshape", "swap whole", "joined"), node("Conv", "joined w2", "y"), *extra]
        return model(nodes, {"x": (1, 6, 5, 5)}, weights={"groups": [1, 2, 3, 5, 5], "whole": [1, 6, 5, 5], "w2": W2})

    assert blamed(inspector.compare(shuffle([0, 2, 1, 3, 4]), shuffle(wrong, node("Identity", "y", "z")))) == [{"swap"}]


def test_swapped_axes_are_blamed_where_they_begin(disguise):
    def block(order):
        nodes = [node("Transpose", "x", "last", perm=order), node("MatMul", "last w", "mix"), node("Tanh", "mix", "t")]
        nodes += [node("MatMul", "t w", "again"), node("Transpose", "again", "first", perm=[0, 3, 1, 2])]
        nodes += [node("Add", "first x", "sum"), node("Conv", "sum w2", "y")]
        return model(nodes, {"x": (1, 6, 5, 5)}, weights={"w": normal(6, 6), "w2": W2})

    assert blamed(inspector.compare(block([0, 2, 3, 1]), disguise(block([0, 3, 2, 1])))) == [{"last"}]


def test_a_shape_mismatch_is_a_finding_and_the_rest_is_still_compared(tmp_path):
    def net(ceil):
        pool = node("MaxPool", "a", "pool", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=ceil)
        nodes = [node("Relu", "x", "a"), pool, node("Conv", "pool w2", "c"), node("GlobalMaxPool", "c", "y")]
        return model([*nodes, *[node("Identity", "y", "z")] * ceil], {"x": (1, 6, 12, 12)}, weights=WEIGHTS)

    report = inspector.compare(net(0), net(1))
    assert blamed(report) == [{"pool"}]
    assert (report.layer("pool").shape_a, report.layer("pool").shape_b) == ((1, 6, 5, 5), (1, 6, 6, 6))
    assert "ceil_mode is 0 in A and 1 in B" in report.culprits[0].explanation
    assert [report.layer(name).verdict for name in ("a", "pool", "c")] == [Verdict.OK, Verdict.SHAPE, Verdict.OK]


@pytest.mark.parametrize("side", ["a", "b"])
def test_a_model_that_stops_midway_is_a_finding_there(side):
    broken = residual_net(conv3=[node("Gather", "conv2 rows", "conv3", axis=1)], weights={"rows": [0, 1, 2, 3, 4, 99]})
    sound = residual_net(conv3=[node("Gather", "conv2 rows", "conv3", axis=1)], weights={"rows": ORDER})
    report = inspector.compare(*((broken, sound) if side == "a" else (sound, broken)))
    assert blamed(report) == [{"conv3"}]
    assert report.layer("conv3").verdict is Verdict.STOPPED
    assert report.layer("conv2").accumulated.max_abs == 0
    assert report.layer("scores").accumulated is None


def test_outputs_that_changed_places_or_are_missing_are_not_ok():
    def net(first, second, outputs="pq"):
        return model([node(first, "x", "p"), node(second, "x", "q")], {"x": (9,)}, list(outputs))

    assert not inspector.compare(net("Relu", "Tanh"), net("Tanh", "Relu")).ok
    assert inspector.compare(net("Relu", "Tanh"), net("Relu", "Tanh", "p")).problems == ("B has no output for 'q'.",)


def test_caffe_against_onnx_in_both_directions():
    caffe, onnx = examples.classifier("caffe"), examples.classifier("onnx")
    assert inspector.compare(caffe, onnx).ok
    site = [op for op in onnx.nodes if op.op == "Conv"][-1]
    faulty = planting.renamed(planting.flipped_kernel(onnx, site))
    for report, side in ((inspector.compare(caffe, faulty), "a"), (inspector.compare(faulty, caffe), "b")):
        (culprit,) = report.culprits
        assert getattr(culprit, side)[0] == [op.name for op in caffe.nodes if op.op == "Convolution"][-1]
        assert "flipped weights" in kinds(culprit)


def test_a_detector_matches_its_onnx_form_in_both_directions():
    caffe = examples.detector()
    onnx = planting.renamed(inspector.convert(caffe, "onnx").result)
    inspector.compare(caffe, onnx).assert_ok()
    inspector.compare(onnx, caffe).assert_ok()


def test_one_model_on_two_runtimes():
    report = inspector.compare(residual_net(), runtimes=("onnxruntime", "reference"))
    assert report.ok
    assert "onnxruntime" in report.runtimes[0] and "reference" in report.runtimes[1]
    with pytest.raises(InputError, match="cannot run"):
        inspector.compare(residual_net(), runtimes=("onnxruntime", "numpy"))


def test_quantized_layers_are_ranked_by_their_damage():
    def rounded(source, result, step):
        return [
            node("QuantizeLinear", f"{source} {step} zero", f"q_{result}"),
            node("DequantizeLinear", f"q_{result} {step} zero", result),
        ]

    quantized = residual_net(
        {"fine": 0.05, "coarse": 1.0, "zero": np.int8(0)},
        relu1=[node("Relu", "norm", "r1"), *rounded("r1", "relu1", "fine")],
        relu2=[node("Relu", "sum", "r2"), *rounded("r2", "relu2", "coarse")],
    )
    report = inspector.compare(residual_net(), quantized)
    assert [layer.tensor_a for layer in report.ranked[:2]] == ["relu2", "relu1"]
    assert report.ok and not inspector.compare(residual_net(), quantized, min_snr=40).ok
    assert inspector.compare(residual_net(), quantized, tolerance=0.2).ok


def test_rows_of_a_quantized_table_are_compared_once_they_have_their_scale():
    table, ids = normal(50, 8), {"ids": ((1, 20), np.int64)}
    weights = {"table": table, "whole": np.round(table / 0.05 + 128).astype(np.uint8), "s": 0.05, "z": np.uint8(128)}
    plain = model([node("Gather", "table ids", "rows"), node("Tanh", "rows", "y")], ids, weights=weights)
    nodes = [node("Gather", "whole ids", "q"), node("DequantizeLinear", "q s z", "rows"), node("Sigmoid", "rows", "y")]
    report = inspector.compare(plain, model(nodes, ids, weights=weights))
    assert report.layer("rows").isolated.max_abs < 0.026


def test_the_worst_of_many_samples_is_reported():
    relu = model([node("Relu", "x", "y")], {"x": (1, 3)})
    clipped = model([node("Clip", "x low high", "y")], {"x": (1, 3)}, weights={"low": 0.0, "high": 6.0})
    samples = np.array([[1, 2, 3]] * 5 + [[1, 2, 8], [1, 2, 7]], np.float32)
    assert inspector.compare(relu, clipped, samples[:5]).ok
    layer = inspector.compare(relu, clipped, samples).layer("y")
    assert (layer.sample, layer.isolated.max_abs) == (5, 2)


def test_models_with_other_inputs_are_refused():
    with pytest.raises(InputError, match="different inputs"):
        inspector.compare(residual_net(), model([node("Relu", "x", "y")], {"x": (1, 5)}))


def test_a_file_that_has_changed_is_bad_input_and_no_culprit(tmp_path):
    inspector.save(
        model([node("MatMul", "x w", "y")], {"x": (1, 200)}, weights={"w": normal(200, 200)}),
        path := tmp_path / "m.onnx",
    )
    graph = inspector.load(path)
    path.write_bytes(b"")
    with pytest.raises(InputError, match="has changed"):
        inspector.compare(graph, graph)


def test_memory_follows_the_width_of_a_model_and_not_its_depth(monkeypatch):
    held, record = [], activations.ActivationCache._record

    def counting(self, *args):
        record(self, *args)
        held.append(len({*self._live, *self._spent, *self.pinned}))

    def chain(wrong, *extra):
        nodes = [node("Add", f"t{n} {'two' if n == wrong else 'one'}", f"t{n + 1}") for n in range(80)]
        return model([*nodes, *extra], {"t0": (4096,)}, weights={"one": 1.0, "two": 2.5})

    monkeypatch.setattr(activations, "KEPT_TENSORS", 0)
    monkeypatch.setattr(activations.ActivationCache, "_record", counting)
    assert blamed(inspector.compare(chain(None), chain(40, node("Identity", "t80", "y")))) == [{"t41"}]
    assert max(held) < 12
    assert len(held) < 80 * 15


def test_a_switch_that_an_older_opset_lacks_is_no_change_while_it_is_off():
    def pool(opset, more=""):
        header = f'<ir_version: 7, opset_import: ["" : {opset}]> g (float[1, 1, 5, 5] x) => (float[1, 1, h, w] y)'
        return onnx.parser.parse_model(f"{header} {{ y = MaxPool <kernel_shape = [2, 2]{more}> (x) }}")

    assert inspector.diff(pool(7), pool(13)).changes == ()
    assert "ceil_mode" in inspector.diff(pool(7), pool(13, ", ceil_mode = 1")).summary()
