"""ONNX's own node tests, through the exporter and real Caffe."""

from collections import Counter

import numpy as np
import pytest

from inspector import runtimes
from inspector.base.errors import InputError
from inspector.conversion import Status, convert
from inspector.formats import load
from tests.to_caffe.judges import run
from tests.to_caffe.node_cases import node_cases


def is_right(got, wanted):
    """The tests' own relative tolerance. Those in half precision were rounded at every op, and get their type's."""
    is_half = "float" in wanted.dtype.name and wanted.dtype.itemsize <= 2
    rtol, atol = (2e-2, 2e-3) if is_half else (1e-3, 1e-5)
    return got.shape == wanted.shape and np.allclose(got, wanted.astype(np.float64), rtol, atol, equal_nan=True)


def outcome(model, inputs, outputs, judge):
    try:
        conversion = convert(load(model), "caffe")
        conversion.source.check_usable()
    except InputError as error:
        return "refused" if "needs a fixed size" in str(error) else f"failed: {error}"
    if conversion.blockers:
        is_reasoned = all(step.status is not Status.CRASHED and step.reason for step in conversion.blockers)
        return "refused" if is_reasoned else f"crashed: {conversion.blockers}"
    got = run(conversion, inputs, judge)
    return "passed" if all(is_right(got[name], wanted) for name, wanted in outputs.items()) else "wrong"


@pytest.mark.caffe
def test_each_node_test_passes_or_is_refused_with_a_reason():
    judge, floats, faults = runtimes.get("caffe"), Counter(), {}
    for name, model, inputs, outputs, is_float in node_cases():
        result = outcome(model, inputs, outputs, judge)
        floats[result] += is_float
        if result not in ("passed", "refused"):
            faults[name] = result
    print(f"With float data and results: {dict(floats)}")
    assert not faults
    assert floats["passed"] >= 795
