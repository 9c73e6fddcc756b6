"""ONNX's own node tests, lowered, checked by ONNX's checker, and run in plain onnxruntime."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest

import inspector
from inspector import Status
from inspector.formats.onnx import to_proto
from inspector.formats.onnx.folding import is_random
from inspector.formats.onnx.values import is_foreign
from tests.onnx_to_onnx.models import run
from tests.to_caffe.node_cases import node_cases

FLOORS = {13: 1210, 11: 1203}


def is_right(got, wanted):
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    rtol, atol = (2e-2, 2e-3) if wanted.dtype == np.float16 else (1e-3, 1e-5)
    return got.dtype == wanted.dtype and np.allclose(got, wanted, rtol, atol, equal_nan=True)


def attempt(model, inputs):
    try:
        return run(model, inputs)
    except Exception as error:
        return str(error)


def outcome(model, inputs, outputs, opset):
    conversion = inspector.convert(model, "onnx", opset=opset)
    if conversion.blockers:
        is_reasoned = all(step.status is not Status.CRASHED and step.way_out for step in conversion.blockers)
        return "refused" if is_reasoned else f"crashed: {conversion.blockers}"
    onnx.checker.check_model(proto := to_proto(conversion.result), full_check=True)
    is_typed = any(is_foreign(values.dtype) for values in (*inputs.values(), *outputs.values()))
    if is_typed or any(map(is_random, conversion.source.nodes)):
        return "not judged"
    got = attempt(proto, inputs)
    if not isinstance(got, str) and all(map(is_right, got, outputs.values())):
        return "passed"
    # Where onnxruntime does not give the expected values for the test's own model, it must do no worse on ours.
    source = attempt(model, inputs)
    if isinstance(got, str):
        return "not judged" if isinstance(source, str) and re.search(RUNTIME_LACKS, got) else got
    return "not judged" if not isinstance(source, str) and all(map(is_right, got, source)) else "wrong"


RUNTIME_LACKS = "NOT_IMPLEMENTED|not a registered function|construct locale|ConvInteger node|Unsupported pooling size"


@pytest.fixture(scope="module")
def cases():
    return list(node_cases())


@pytest.mark.parametrize("opset", FLOORS)
def test_each_node_test_passes_or_is_refused_with_a_reason(opset, cases):
    results = {name: outcome(model, inputs, outputs, opset) for name, model, inputs, outputs, *_ in cases}
    assert not {name: said for name, said in results.items() if said not in ("passed", "refused", "not judged")}
    assert Counter(results.values())["passed"] >= FLOORS[opset]
