"""Every form of the rules, over the op lab's grids: at old opsets, and for a target that lacks the op itself."""

import pytest

from inspector.conversion import Registry
from inspector.conversion.to_onnx import ONNX, OnnxTarget
from inspector.formats.onnx.contrib import DEFINITIONS
from inspector.oplab.catalog import ENTRIES

RULED = {rule.key.op for rule in Registry() if rule.key.source == rule.key.to == "onnx" and not rule.key.domain}

ALSO_WITHOUT = {
    "Clip": ["Max"],
    "GlobalAveragePool": ["AveragePool"],
    "GlobalMaxPool": ["MaxPool"],
    "Expand": ["Tile"],
    "LeakyRelu": ["PRelu"],
    "MatMul": ["Gemm"],
    "Max": ["Clip"],
    "Relu": ["Clip"],
    "Sigmoid": ["Exp"],
}
"""Ops whose absence leads to a later form."""

DETERMINISTIC = [entry for entry in ENTRIES if entry.format == "onnx" and entry.op != "Bernoulli"]


@pytest.mark.parametrize("entry", DETERMINISTIC, ids=lambda entry: entry.op)
def test_no_form_is_wrong(entry):
    targets = [OnnxTarget(opset=11)]
    if entry.op in RULED and (entry.domain, entry.op) not in DEFINITIONS:
        targets.append(ONNX.derive("without", remove=[entry.op]))
    if entry.op in ALSO_WITHOUT:
        targets.append(ONNX.derive("barest", remove=[entry.op, *ALSO_WITHOUT[entry.op]]))
    results = entry.grid.run(targets, ["onnxruntime"])
    assert not results.failures, "\n".join(map(str, results.failures[:6]))
