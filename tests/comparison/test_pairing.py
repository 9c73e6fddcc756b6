"""Which tensor is paired with which: by names and wiring, by values, or as the user says."""

import cProfile
import pstats

import numpy as np
import onnx
import pytest

import inspector
from benchmarks import planting
from inspector.base.errors import InputError
from tests.comparison.models import WEIGHTS, blamed, kinds, model, node, normal, residual_net, transformer

KERNELS = [normal(4, 4, 3, 3, seed=seed, scale=0.25) for seed in range(6)]
END = node("Identity", "end", "copy")


def tower(kernels, *more):
    """Convolutions with a Relu each, numbered from 0 whichever kernels they have."""
    nodes, last = [], "x"
    for number in range(len(kernels)):
        nodes.append(node("Conv", f"{last} w{number}", f"conv{number}", pads=[1] * 4))
        nodes.append(node("Relu", f"conv{number}", last := f"relu{number}"))
    weights = {f"w{number}": kernel for number, kernel in enumerate(kernels)} | {"scales": [1.0, 1.0, 2.0, 2.0]}
    return model([*nodes, node("Neg", last, "end"), *more], {"x": (1, 4, 6, 6)}, weights=weights)


def pairs_of(report):
    return {(layer.tensor_a, layer.tensor_b) for layer in report.layers}


@pytest.mark.parametrize("more", [[], [END]], ids=["one wiring", "a further op"])
@pytest.mark.parametrize("names", [lambda graph: graph, planting.renamed], ids=["names kept", "names stripped"])
def test_two_layers_with_their_neighbours_weights_are_two_culprits(names, more):
    spoilt = tower([KERNELS[1], KERNELS[2], *KERNELS[2:]], *more)
    assert blamed(inspector.compare(tower(KERNELS), names(spoilt))) == [{"conv0"}, {"conv1"}]


def test_a_missing_layer_is_found_though_a_resize_has_become_a_deconvolution():
    resize = onnx.helper.make_node("Resize", ["end", "", "scales"], ["large"], "large", mode="nearest")
    a, b = tower(KERNELS, resize), inspector.convert(tower([KERNELS[0], *KERNELS[2:]], resize), "caffe").result
    assert [op.op for op in b.nodes].count("Deconvolution") == 1
    assert blamed(inspector.compare(a, planting.renamed(b))) == [{"conv1", "relu1"}]


def test_what_a_nan_does_in_fused_ops_is_no_further_culprit():
    kernel = normal(16, 16, 3, 3)
    spoilt = np.where(kernel == kernel.max(), np.nan, kernel)
    nodes = [node("Conv", "x w", "conv"), node("MaxPool", "conv", "pool", kernel_shape=[3, 3], strides=[3, 3])]
    a, b = (model(nodes, {"x": (1, 16, 14, 14)}, weights={"w": w}) for w in (kernel, spoilt))
    assert blamed(inspector.compare(a, b)) == [{"conv"}]


def test_numbered_names_that_have_shifted_are_not_trusted():
    report = inspector.compare(tower(KERNELS), tower([KERNELS[0], *KERNELS[2:]]))
    assert blamed(report) == [{"conv1", "relu1"}]
    assert ("conv5", "conv4") in pairs_of(report)
    report = inspector.compare(tower([KERNELS[0], *KERNELS[2:]]), tower(KERNELS))
    assert blamed(report, "b") == [{"conv1", "relu1"}]


@pytest.mark.parametrize("factor", [1, 1.5])
def test_a_name_that_stays_after_folding_stands_for_the_folded_value(factor):
    gain = WEIGHTS["gain"] / np.sqrt(WEIGHTS["variance"] + 1e-5)
    weights = {"w1": WEIGHTS["w1"] * gain[:, None, None, None] * factor}
    weights["b1"] = (WEIGHTS["b1"] - WEIGHTS["mean"]) * gain + WEIGHTS["shift"]
    report = inspector.compare(residual_net(), residual_net(weights, norm=[], relu1=[node("Relu", "conv1", "relu1")]))
    assert ("norm", "conv1") in pairs_of(report)
    assert blamed(report) == [{"conv1", "norm"}] * (factor != 1)


def test_weights_that_make_up_for_each_other_are_no_fault():
    assert inspector.compare(tower(KERNELS), tower([KERNELS[0] * 4, KERNELS[1] / 4, *KERNELS[2:]])).ok


@pytest.mark.parametrize("strip", [False, True], ids=["names kept", "names stripped"])
@pytest.mark.parametrize("how", ["dynamic", "QDQ"])
def test_a_badly_quantized_transformer_is_paired_within_its_blocks(how, strip, tmp_path):
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        samples = iter([{"x": normal(1, 8, 32)}])

        def get_next(self):
            return next(self.samples, None)

    onnx.save(transformer(4 if how == "dynamic" and not strip else 2), plain := tmp_path / "float.onnx")
    if how == "dynamic":
        quantization.quantize_dynamic(plain, tmp_path / "int8.onnx")
    else:
        quantization.quantize_static(plain, tmp_path / "int8.onnx", Calibration())
    quantized = inspector.load(tmp_path / "int8.onnx")
    copy = planting.renamed(quantized) if strip else quantized
    own = {
        y: x
        for old, new in zip(quantized.nodes, copy.nodes, strict=True)
        for x, y in zip(old.writes, new.writes, strict=True)
    }
    report = inspector.compare(plain, copy, normal(1, 8, 32))
    pairs = {(ours, own[theirs].partition("_")[0]) for ours, theirs in pairs_of(report)}
    assert all(ours == theirs if not strip else ours[0] == theirs[0] for ours, theirs in pairs)
    assert max(len(layer.a) for layer in report.layers) < 4


def test_given_pairs_override_names_and_values():
    a, b = tower(KERNELS), tower([KERNELS[0], *KERNELS[2:]])
    report = inspector.compare(a, b, pairs={"conv1": "conv1", "relu1": "relu1"})
    assert pairs_of(report) >= {("conv1", "conv1"), ("relu1", "relu1")}
    assert blamed(report)[0] == {"conv1"}


def test_a_given_pair_is_compared_though_later_ops_make_up_for_it():
    b = planting.renamed(tower([KERNELS[0] * 4, KERNELS[1] / 4, *KERNELS[2:]]))
    report = inspector.compare(tower(KERNELS), b, pairs={"conv0": "n0"})
    assert blamed(report) == [{"conv0"}, {"conv1"}]
    assert "factor" in kinds(report.culprits[0])


def test_given_pairs_say_which_inputs_and_outputs_belong_together():
    def net(inputs, outputs):
        nodes = [node("Sub", inputs, outputs[0]), node("Tanh", inputs[0], outputs[1])]
        return model(nodes, {"u": (5,), "v": (5,)}, ["p", "q"])

    a, b = net("u v", "pq"), net("v u", "qp")
    assert not inspector.compare(a, b).ok
    inspector.compare(a, b, pairs={"u": "v", "p": "q"}).assert_ok()


@pytest.mark.parametrize(
    ("pairs", "words"),
    [
        ({"conv_1": "conv1"}, r"A \(test\) has no tensor or op named 'conv_1'. Did you mean 'conv1'"),
        ({"conv1": "nothing"}, r"B \(test\) has no tensor or op named 'nothing'"),
        ({"w0": "w0"}, "is a constant"),
        ({"x": "conv0"}, "an input pairs only with an input"),
        ({"conv0": "conv0", "conv1": "conv0"}, "already paired with A's 'conv0'"),
        (["conv0"], "as a mapping"),
    ],
)
def test_a_bad_pair_is_refused(pairs, words):
    with pytest.raises(InputError, match=words):
        inspector.compare(tower(KERNELS), tower(KERNELS), pairs=pairs)


@pytest.mark.parametrize("job", [inspector.compare, inspector.diff])
@pytest.mark.parametrize("shape", ["chain", "star"])
def test_work_grows_in_proportion_to_the_readers_of_one_tensor(job, shape):
    def net(size, *more):
        if shape == "chain":
            nodes = [node("Sub", f"s{n} x" if n else "x k0", f"s{n + 1}") for n in range(size)]
            nodes.append(node("Neg", f"s{size}", "end"))
        else:
            nodes = [node("Add", f"x k{n}", f"s{n}") for n in range(size)]
        outputs = None if shape == "chain" else [op.name for op in nodes[1:]] + ["copy" if more else "s0"]
        weights = {f"k{n}": normal(4, seed=n) for n in range(size)}
        return model([*nodes, *more], {"x": (1, 4)}, outputs, weights)

    def calls(size):
        copy = planting.renamed(net(size, node("Identity", "end" if shape == "chain" else "s0", "copy")))
        with cProfile.Profile() as profile:
            job(net(size), copy)
        return pstats.Stats(profile).total_calls

    _, small, large = map(calls, (3, 40, 240))
    assert large < 7.5 * small
