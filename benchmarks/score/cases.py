"""The small cases in tests/cases, each a known way for a conversion to go wrong, converted to the other format."""

import json
import re
from pathlib import Path

import numpy as np
import onnx.parser

from benchmarks.score.judging import Refused, Wrong, fetch, inspector, run_in, run_onnx, run_written_onnx, shape_flags

CASES = Path(__file__).parents[2] / "tests" / "cases"


def entries():
    return {entry["case"]: entry for entry in json.loads((CASES / "manifest.json").read_text("utf-8"))["cases"]}


def check(entry, work):
    folder, name = CASES / entry["format"] / entry["case"], entry.get("reason_names")
    try:
        (_from_onnx if entry["format"] == "onnx" else _from_caffe)(folder, folder / "inputs.npz", work)
    except Refused as refusal:
        if entry["expectation"] == "match":
            raise
        if not re.search(rf"\b{re.escape(name)}\b", str(refusal).replace(str(folder), "")):
            raise Wrong(f"the refusal does not name {name!r}") from None
        if any(work.glob("out.*")):
            raise Wrong("a refused conversion left a file") from None
    else:
        if entry["expectation"] != "match":
            raise Wrong("it should have been refused")


def _from_onnx(folder, inputs, work):
    onnx.save(onnx.parser.parse_model((folder / "model.onnxtxt").read_text("utf-8")), work / "model.onnx")
    inspector(work, "convert", "model.onnx", "--to", "caffe", "-o", "out.prototxt", *shape_flags(inputs))
    want = run_onnx(work / "model.onnx", inputs)
    _check_close(run_in("caffe", work, "out.prototxt", inputs, want), want)


def _from_caffe(folder, inputs, work):
    inspector(work, "convert", folder / "model.prototxt", "--to", "onnx", "-o", "out.onnx", *shape_flags(inputs))
    want = dict(np.load(folder / "expected.npz")) if (folder / "expected.npz").exists() else {}
    _check_close(run_written_onnx(work / "out.onnx", inputs), want)
    inspector(work, "run", folder / "model.prototxt", "--inputs", inputs, "-o", "got.npz")
    _check_close(dict(np.load(work / "got.npz")), want)


def _check_close(got, want):
    for name, value in want.items():
        if not np.allclose(fetch(got, name, value.shape), value, rtol=1e-4, atol=1e-5, equal_nan=True):
            raise Wrong(f"{name!r} differs")
