"""Dumps as each vendor's tool leaves them, and at each precision. Devices are simulated with onnxruntime."""

import base64
import io
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import inspector
from inspector import InputError, Tensor, runtimes
from tests.comparison.models import WEIGHTS, blamed, model, node, normal, proto, residual_net

X = normal(1, 3, 12, 12)
FUSED = ("conv1", "norm", "sum", "product", "flat")


def half(values):
    return values.astype(np.float16).astype(np.float32)


def integers(values, bits=8):
    low, high = min(values.min(), 0), max(values.max(), 0)
    step = np.float32((high - low) / (2**bits - 1))
    return np.rint(values / step) * step


def symmetric(weights):
    step = np.abs(weights).max() / 127
    return np.rint(weights / step) * step


def same(values):
    return values


DEVICES = {
    "float32": (same, same),
    "float32 with its weights rounded to float16": (same, half),
    "float16": (half, half),
    "int8": (integers, symmetric),
    "int16 with 8-bit weights": (lambda values: integers(values, 16), symmetric),
}


def device(graph, precision="float32", x=X, fused=FUSED):
    """The tensors of a device that rounds its weights and results, and keeps some of those to itself."""
    results, weights = DEVICES[precision]
    rounded = {t.name: replace(t, data=Tensor.of(weights(t.read())).data) for t in graph.weights if len(t.shape) > 1}
    graph, values = replace(graph, tensors={**graph.tensors, **rounded}), {"x": results(x)}
    if results is same:
        values |= runtimes.get("onnxruntime").run(graph, values, list(graph.producers))
    for op in () if results is same else graph.nodes:
        for name, result in runtimes.get("onnxruntime").run(graph.part([op]), values).items():
            values[name] = result if name in fused else results(result)
    return {name: result for name, result in values.items() if name not in (*fused, "x")}


def with_gain(gain):
    return residual_net({"w2": WEIGHTS["w2"] * gain})


@pytest.mark.parametrize(
    ("precision", "fault"), list(zip(DEVICES, (1e-4, 3e-3, 1e-2, 5e-2, 5e-2), strict=True)), ids=list(DEVICES)
)
def test_a_clean_run_passes_at_its_precision_and_a_small_fault_does_not(precision, fault):
    report = inspector.compare(residual_net(), device(residual_net(), precision), X)
    assert report.ok and report.runtimes[1] == f"the device in {precision}"
    one_channel = residual_net({"b2": WEIGHTS["b2"] + np.eye(6, dtype=np.float32)[2] * fault * 8})
    for graph in (with_gain(1 + fault), one_channel):
        assert blamed(inspector.compare(residual_net(), device(graph, precision), X)) == [{"conv2"}]


def test_errors_of_the_size_of_rounding_are_faults_where_the_values_are_not_rounded():
    tensors = enumerate(device(residual_net()).items())
    noisy = {name: values * (1 + normal(*values.shape, seed=n, scale=2e-4)) for n, (name, values) in tensors}
    assert len(inspector.compare(residual_net(), noisy, X).culprits) == len(noisy)


@pytest.mark.parametrize("rounding", [half, integers, np.rint])
def test_one_rounded_tensor_does_not_set_the_precision(rounding):
    tensors = device(residual_net())
    tensors["conv2"] = rounding(tensors["conv2"])
    assert blamed(inspector.compare(residual_net(), tensors, X))[0] == {"conv2"}


def test_an_int8_device_may_saturate_only_slightly_or_where_nothing_sees_it():
    graph, x = model([node("Neg", "x", "y"), node("HardSigmoid", "y", "z")], {"x": X.shape}), 2 * X
    z = integers(np.clip(-x * 0.2 + 0.5, 0, 1))
    assert inspector.compare(graph, {"y": integers(np.clip(-x, -2.5, 2.5)), "z": z}, x).ok
    graph = graph.cut(outputs=["y"])
    report = inspector.compare(graph, {"y": integers(np.minimum(-x, np.sort(-x, None)[-3]))}, x)
    assert report.ok and "calibrated" in report.summary()
    assert "saturates" in inspector.compare(graph, {"y": integers(np.minimum(-x, 2))}, x).culprits[0].explanation
    assert not inspector.compare(graph, {"y": integers(np.minimum(-x, 6))}, x * (6.6 / -x.min())).ok


def last(values):
    return values.transpose(0, 2, 3, 1) if values.ndim == 4 else values


def tidl(folder, n, name, values):
    values.tofile(folder / f"tidl_trace{n + 70:04}_00001_00006_00012x00012_float.bin")
    values.astype(np.int8).tofile(folder / f"tidl_trace{n + 70:04}_00001_00006_00012x00012.y")
    with (folder / "net.bin.layer_info.txt").open("a") as index:
        print(n, n + 70, name, file=index)


def qnn(folder, n, name, values):
    for sample in (0, 1):
        (folder / f"output/Result_{sample}").mkdir(parents=True, exist_ok=True)
        last(values + sample).tofile(folder / f"output/Result_{sample}/_{name}.raw")


def nnie(folder, n, name, values):
    words = np.rint(values * 4096).astype(np.int32).view(np.uint32)
    np.savetxt(folder / f"seg0_layer{n}_output0_inst.linear.hex", words.ravel(), "%08x")


TOOLS = {
    "Rockchip's runtime": lambda d, n, name, x: np.save(d / f"{n:03}_ConvClip_{name}_shape_1_6_12_12_float.npy", x),
    "NNIE": nnie,
    "RuyiStudio": lambda d, n, name, x: np.savetxt(d / f"{name}_output0_6_12_12_caffe.linear.float", x.ravel(), "%f"),
    "SNPE or QNN": qnn,
    "Ascend": lambda d, n, name, x: np.save(d / f"{name}.0.1700000000{n:06}.npy", x),
    "Ascend, converted": lambda d, n, name, x: np.save(d / f"Conv2D.{name}.{n}.4.1700000000000000.output.0.npy", x),
    "TIDL": tidl,
    "MNN": lambda d, n, name, x: np.savetxt(d / f"{name}_0", x.reshape(-1, x.shape[-1]), "%g", "\t"),
    "ncnn": lambda d, n, name, x: np.save(d / ("out0" if name == "scores" else str(n)), x[0]),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tools_folder(tool, tmp_path):
    for gain, culprits in ((1, []), (1.05, [{"conv2"}])):
        (folder := tmp_path / str(gain)).mkdir()
        (folder / "._conv2.npy").write_bytes(b"\0\5")
        for number, (name, values) in enumerate(device(with_gain(gain)).items()):
            TOOLS[tool](folder, number, name, values)
        report = inspector.compare(residual_net(), folder, X)
        assert blamed(report) == culprits and report.ok == (gain == 1) and len(report.layers) == 7
        assert tool.split(",")[0] in report.runtimes[1] and "covers 7 of 12 layers" in report.summary()


FAULTS = {
    "conv1": {"weights": {"w1": WEIGHTS["w1"][:, ::-1]}},
    "conv2": {"weights": {"w2": WEIGHTS["w2"].transpose(0, 1, 3, 2)}},
    "conv3": {"weights": {"w3": -WEIGHTS["w3"]}},
    "pool": {"pool": [node("MaxPool", "relu2", "pool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)]},
    "scores": {"scores": [node("Sigmoid", "logits", "scores")]},
}


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("fault", FAULTS)
def test_nameless_files_are_paired_by_their_values(fault, precision, tmp_path):
    tensors = list(device(residual_net(**FAULTS[fault]), precision).values())
    for number, values in zip(np.random.default_rng(0).permutation(len(tensors)), tensors, strict=True):
        last(values).tofile(tmp_path / f"blob{number}.bin")
    report = inspector.compare(residual_net(), tmp_path, X)
    (culprit,) = blamed(report)
    assert fault in culprit and len(culprit) <= 3 and len(report.layers) == 7


def test_polygraphys_results_with_two_runners(tmp_path):
    def encoded(values):
        np.save(stream := io.BytesIO(), values)
        return {"array": base64.b64encode(stream.getvalue()).decode(), "polygraphy_class": "ndarray"}

    def run(graph):
        return [{"outputs": {name: {"values": encoded(values)} for name, values in device(graph).items()}}]

    results = {"lst": [["trt-runner-N0", run(with_gain(1.01))], ["onnxrt-runner-N0", run(residual_net())]]}
    (tmp_path / "outputs.json").write_text(json.dumps(results))
    (tmp_path / "inputs.json").write_text(json.dumps([{"x": encoded(X)}]))
    for dump, inputs in ((tmp_path, None), (tmp_path / "outputs.json", tmp_path / "inputs.json")):
        report = inspector.compare(residual_net(), dump, inputs)
        assert blamed(report) == [{"conv2"}] and "'trt-runner-N0' was compared" in report.summary()


@pytest.mark.parametrize(
    ("file", "dtype"),
    [
        ("conv2_native.raw", "u1"),
        *(("conv2.raw", t) for t in ("i1", "u2", "i4")),
        ("conv2.npy", "i1"),
        ("conv2.txt", "i1"),
    ],
)
def test_quantized_integers_are_refused(file, dtype, tmp_path):
    values = device(residual_net())["conv2"]
    values = np.rint((values / np.abs(values).max() + (dtype[0] == "u")) * (30_000 if dtype == "u2" else 127))
    write = {"raw": lambda path, x: x.tofile(path), "npy": np.save, "txt": np.savetxt}[file[-3:]]
    write(tmp_path / file, values.astype(dtype).ravel())
    with pytest.raises(InputError, match=f"{file}' holds quantized integers"):
        inspector.compare(residual_net(), tmp_path, X)


def test_a_dump_of_one_layer_says_how_little_it_covers():
    report = inspector.compare(residual_net(), {"x": X[:, ::-1], "norm": device(residual_net(), fused=())["norm"]}, X)
    assert "covers 1 of 12 layers; 1 was compared only together with a later one and 10 were not" in report.summary()
    assert "'x' is not the given input" in report.summary()


@pytest.mark.rknn
def test_a_dump_that_rockchips_toolkit_makes(tmp_path):
    nodes = [
        node("Conv", "x w1 b1", "/a.0/conv", pads=[1] * 4),
        node("Relu", "/a.0/conv", "relu"),
        node("Conv", "relu w2 b2", "/b.0/conv"),
        node("HardSwish", "/b.0/conv", "swish"),
        node("GlobalAveragePool", "swish", "y"),
    ]
    for name, gain in (("clean", 1), ("faulty", 1.06)):
        weights = WEIGHTS | {"w2": WEIGHTS["w2"] * gain}
        onnx.save(proto(nodes, {"x": X.shape}, weights=weights, opset=17), tmp_path / f"{name}.onnx")
    for name, values in (("x", X), ("other", normal(*X.shape, seed=1))):
        np.save(tmp_path / name, values)
    (tmp_path / "calibration.txt").write_text("x.npy\nother.npy\n")
    jobs = ["clean:float16", "clean:int8", "faulty:int8"]
    script = Path(__file__).with_name("rknn_dump.py")
    subprocess.run([os.environ["RKNN_PYTHON"], script, *jobs], cwd=tmp_path, check=True, capture_output=True)
    for name, precision in (job.split(":") for job in jobs):
        report = inspector.compare(tmp_path / "clean.onnx", tmp_path / f"{name}-{precision}")
        assert report.runtimes[1].startswith(f"the device in {precision} (dumped by Rockchip")
        assert report.ok if name == "clean" else blamed(report) == [{"/b.0/conv"}]


def test_a_fault_that_a_saturated_softmax_hides_is_found_in_nameless_files():
    sure = {"b4": np.array([99.0, 0, 0, 0, 0])}
    tensors = device(residual_net(sure | FAULTS["conv2"]["weights"]))
    report = inspector.compare(residual_net(sure), {f"b{n}": x for n, x in enumerate(tensors.values())}, X)
    assert blamed(report) == [{"conv2"}]


def test_a_device_with_a_scale_for_each_channel_is_not_allowed_the_error_of_one_scale():
    weights = {name: normal(16, 16, 1, 1, seed=seed, scale=0.2) for seed, name in enumerate("uvw")}
    for values in weights.values():
        values[0, 0] = -8  # Its input is all zero, so it only makes the steps coarse.
        values[0, 1:] = 0
    x = normal(1, 16, 8, 8) * (np.arange(16) > 0)[:, None, None].astype(np.float32)
    nodes = [node("Conv", "x u", "a"), node("Conv", "a v", "b"), node("Conv", "b w", "c")]
    graph = model(nodes, {"x": x.shape}, weights=weights)

    def culprits(rounding, gain):
        own = {name: rounding(values * (gain if name == "v" else 1)) for name, values in weights.items()}
        tensors, last = {}, x
        for result, name in zip("abc", "uvw", strict=True):
            last = tensors[result] = integers(np.einsum("oi,nihw->nohw", own[name][..., 0, 0], last))
        return blamed(inspector.compare(graph, tensors, x))

    def by_channel(values):
        return np.stack([symmetric(channel) for channel in values])

    assert culprits(by_channel, 1) == [] and culprits(by_channel, 1.1) == [{"b"}]
    assert culprits(symmetric, 1) == []
