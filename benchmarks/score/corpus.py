"""The suites on the public corpus. Each check takes a manifest's entry and a scratch folder, and raises a Miss."""

import json

import numpy as np
import onnx

from benchmarks.harness import CORPUS, corpus_model
from benchmarks.score.judging import (
    TOLERANCE,
    Wrong,
    check_error,
    check_outputs,
    compare,
    fetch,
    inspector,
    run_in,
    run_onnx,
    run_written_onnx,
    shape_flags,
)

HEAVY = {
    *("convnext_tiny", "fcn_resnet50", "vgg11", "alexnet", "caffenet_v0", "colorization", "densenet121", "fcn8s"),
    *("openpose_lightweight", "pspnet_se_resnet50", "se_resnet50", "vgg16_v1", "waifu2x_upconv7"),
}
"""The models that take longest to verify. The outside judge checks their files all the same."""


def entries(kind):
    """A Caffe model with no recorded outputs has nothing to be judged by."""
    listed = json.loads((CORPUS / kind / "manifest.json").read_text("utf-8"))
    return {entry["name"]: entry for entry in listed if kind != "caffe" or "outputs" in entry}


def _files(kind, entry):
    model = corpus_model(kind, entry["name"])
    return model, model.with_name("inputs.npz")


def _convert(entry, work, model, target, file, *flags):
    unverified = ["--no-verify"] if entry["quick"] and entry["name"] in HEAVY else []
    inspector(work, "convert", model, "--to", target, "-o", file, *flags, *unverified)


def _recorded(entry):
    return dict(np.load(CORPUS / "caffe" / entry["name"] / "expected.npz"))


def _check_recorded(entry, got, names):
    """Check the rows of expected.npz that `names` maps to a name in `got`."""
    rows = _recorded(entry)
    for i, name in names.items():
        if rows["type"][i] == "DetectionOutput":
            _check_detections(name, fetch(got, name), np.load(CORPUS / "caffe" / entry["name"] / "detections.npy"))
            continue
        values = fetch(got, name, [int(size) for size in rows["shape"][i] if size >= 0]).ravel()
        used = rows["index"][i] >= 0
        errors = [*np.abs(values[rows["index"][i][used]] - rows["value"][i][used]), abs(values.std() - rows["std"][i])]
        check_error(name, np.max(errors), rows["absmax"][i])


def _check_detections(name, got, want):
    """Rows may come in any order. Near ties can change a few, so nine in ten must pair up."""
    got = got.reshape(-1, 7)
    got = got[got[:, 2] > 0]
    paired = sum(np.isclose(got, row, rtol=1e-3, atol=1e-4).all(axis=1).any() for row in want)
    if paired < 0.9 * max(len(got), len(want)):
        raise Wrong(f"{name!r}: {paired} of {len(want)} detections found among {len(got)}")


def caffe_run(entry, work):
    (model, inputs), rows = _files("caffe", entry), _recorded(entry)
    inspector(work, "run", model, "--inputs", inputs, "--all-layers", "-o", "got.npz")
    names = [f"{position}:{top}" for position, top in zip(rows["position"], rows["top"], strict=True)]
    _check_recorded(entry, np.load(work / "got.npz"), dict(enumerate(names)))


def caffe_to_onnx(entry, work):
    model, inputs = _files("caffe", entry)
    _convert(entry, work, model, "onnx", "out.onnx", *shape_flags(inputs))
    last_row = {str(top): i for i, top in enumerate(_recorded(entry)["top"])}
    names = {last_row[name]: name for name in entry["outputs"]}
    _check_recorded(entry, run_written_onnx(work / "out.onnx", inputs), names)


def onnx_to_caffe(entry, work):
    model, inputs = _files("onnx", entry)
    _convert(entry, work, model, "caffe", "out.prototxt", *shape_flags(inputs))
    want = run_onnx(model, inputs)
    check_outputs(run_in("caffe", work, "out.prototxt", inputs, want), want, entry.get("tolerance", TOLERANCE))


def for_target(target, judge, tolerance, entry, work):
    (model, inputs), file = _files("onnx", entry), "out.prototxt" if target.startswith("caffe") else "out.onnx"
    _convert(entry, work, model, target, file, *shape_flags(inputs))
    want = run_onnx(model, inputs)
    check_outputs(run_in(judge, work, file, inputs, want), want, tolerance + entry.get("tolerance", 0), flat=True)


def _dynamic_axes(model):
    shapes = {port.name: port.type.tensor_type.shape.dim for port in model.graph.input}
    return {name: [not d.HasField("dim_value") or d.dim_value < 0 for d in dims] for name, dims in shapes.items()}


def at_opset(opset, entry, work):
    model, inputs = _files("onnx", entry)
    _convert(entry, work, model, "onnx", "out.onnx", "--opset", opset)
    got = run_written_onnx(work / "out.onnx", inputs)
    source, result = (onnx.load(path, load_external_data=False) for path in (model, work / "out.onnx"))
    if (opsets := {(each.domain or "ai.onnx", each.version) for each in result.opset_import}) != {("ai.onnx", opset)}:
        raise Wrong(f"it imports {sorted(opsets)}")
    if not _dynamic_axes(result).items() <= _dynamic_axes(source).items():
        raise Wrong("an input's dynamic axes have changed")
    check_outputs(got, run_onnx(model, inputs), entry.get("tolerance", TOLERANCE), flat=True)


def opencv_verdict(entry, work):
    (model, inputs), fault = _files("onnx", entry), None
    want = run_onnx(model, inputs)
    try:
        check_outputs(run_in("opencv", work, model, inputs, want), want, 1e-3 + entry.get("tolerance", 0), flat=True)
    except Wrong as wrong:
        fault = wrong
    report = compare(work, model, "--runtimes", "onnxruntime", "opencv", "--inputs", inputs)
    if report["ok"] is not (fault is None):
        raise Wrong(f"ok is {report['ok']}, and in OpenCV {fault or 'it is right'}")
    sizes = [len(culprit["a"]) for culprit in report["culprits"]]
    if fault and not (sizes and sizes[0] <= 12):
        raise Wrong(f"no small first culprit: the culprits hold {sizes} ops")


def dump(entry, work):
    folder, fault = CORPUS / "dumps" / entry["name"], entry["faulty_op"]
    report = compare(work, folder.with_name("model.onnx"), folder, "--inputs", folder.with_name("inputs.npz"))
    named = [culprit["a"] for culprit in report["culprits"]]
    if not (len(named) == 1 and fault in named[0] and len(named[0]) <= 4 if fault else report["ok"]):
        raise Wrong(f"the fault is in {fault}, and the culprits are {named}")


def wild(entry, work):
    inspector(work, "status", CORPUS / "wild" / f"{entry['name']}.prototxt", "--to", "onnx", "--no-weights")
