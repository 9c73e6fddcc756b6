"""Repair by evidence: on a runtime with planted faults, and on the real ones."""

import numpy as np
import onnx
import pytest

import inspector
from inspector import runtimes
from inspector.base import limits
from inspector.base.errors import InputError, RunError, VerificationError
from inspector.conversion.to_onnx import ONNX
from inspector.formats.onnx import to_proto
from tests.onnx_to_onnx.models import model, ops, run, seeded

IMAGE = "(float[1, 4, 6, 6] x) => (float[1, 4, 6, 6] y)"


class Planted(runtimes.StagedRuntime):
    """onnxruntime, after `fault` has been at each op with the op that gives its first operand."""

    name, formats, needs_context = "planted", ("onnx",), True

    def __init__(self, fault, drops_identities=False):
        self.fault, self.drops_identities = fault, drops_identities

    def spoiled(self, proto):
        producers = {name: node for node in proto.graph.node for name in node.output}
        for node in proto.graph.node:
            before = producers.get(node.input[0]) if node.input else None
            while self.drops_identities and before and before.op_type == "Identity":
                before = producers.get(before.input[0])
            self.fault(before or onnx.NodeProto(), node)
        return proto

    def load(self, graph):
        proto = self.spoiled(to_proto(graph))
        return lambda inputs: run(proto, dict(inputs))


def skips(first, second):
    """A fusion that loses the first op."""

    def fault(before, node):
        if (before.op_type, node.op_type) == (first, second):
            node.input[0] = before.input[0]

    return fault


def rejects(op, when=lambda node: True):
    def fault(before, node):
        if node.op_type == op and when(node):
            raise RunError(f"no {op}")

    return fault


def both(*faults):
    return lambda before, node: [fault(before, node) for fault in faults]


@pytest.fixture
def chip():
    def target(fault, **options):
        runtime = inspector.add_runtime(Planted(fault, **options))
        return ONNX.derive("chip", runtime="planted"), runtime

    yield target
    runtimes.RUNTIMES.remove("planted")


CHAIN = """a = Tanh (x)  b = Relu (a)  c = Mul (b, w)  d = HardSwish (c)
           e = Tanh (d)  f = Relu (e)  y = Softmax <axis = -3> (f)"""


@pytest.mark.parametrize(
    ("fault", "options", "repairs", "emitted"),
    [
        (skips("Tanh", "Relu"), {}, 2, "Tanh Identity Relu Mul HardSwish Tanh Identity Relu Softmax"),
        (skips("Tanh", "Relu"), {"drops_identities": True}, 2, None),
        (skips("Mul", "HardSwish"), {"drops_identities": True}, 1, None),
        (rejects("HardSwish"), {}, 1, "Tanh Relu Mul HardSigmoid Mul Tanh Relu Softmax"),
        (rejects("Softmax", lambda node: any(a.i < 0 for a in node.attribute)), {}, 1, None),
        (both(rejects("HardSwish"), rejects("HardSigmoid"), rejects("Clip")), {}, 1, None),
        (both(rejects("HardSwish"), skips("Mul", "Tanh")), {}, None, None),
        (both(rejects("Softmax"), skips("Tanh", "Relu"), skips("Relu", "Mul")), {}, None, None),
    ],
)
def test_a_planted_fault_is_repaired(chip, fault, options, repairs, emitted, tmp_path):
    source, (target, runtime) = model(IMAGE, CHAIN, w=(4, 1, 1)), chip(fault, **options)
    conversion = inspector.convert(source, target)
    assert not inspector.compare(conversion).ok
    said = conversion.save(tmp_path / "out.onnx")
    saved, inputs = onnx.load(tmp_path / "out.onnx"), seeded(source, 3)
    assert emitted in (None, ops(saved)) and "Repair: " in said and "planted" in said
    np.testing.assert_allclose(run(runtime.spoiled(saved), inputs)[0], run(source, inputs)[0], rtol=1e-5)
    if repairs:
        assert len(inspector.repair(conversion).repairs) == repairs


def test_a_fusion_that_no_other_form_escapes_gets_a_barrier_that_stays(chip):
    target, _ = chip(skips("Sin", "Cos"), drops_identities=True)
    repaired = inspector.repair(inspector.convert(model(IMAGE, "a = Sin (x)  y = Cos (a)"), target))
    assert ops(to_proto(repaired.result)) == "Sin Neg Neg Cos"
    assert repaired.repairs[0].repair.startswith("planted gives wrong values for Sin + Cos, so ")


def test_if_nothing_helps_it_refuses_and_offers_the_minimal_model(chip, tmp_path):
    target, _ = chip(rejects("Sin"))
    conversion = inspector.convert(model(IMAGE, "a = Relu (x)  b = Sin (a)  y = Tanh (b)"), target)
    with pytest.raises(VerificationError, match="no other form of these ops helped") as caught:
        conversion.save(tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())
    inspector.compare(caught.value.conversion).export_culprit(tmp_path / "report")
    assert {ops(onnx.load(file)) for file in (tmp_path / "report").rglob("*.onnx")} == {"Sin"}


def test_a_wrong_rule_is_not_blamed_on_the_runtime(chip):
    rules = inspector.Registry()
    rules.rule("Tanh", to="onnx", source="onnx")(lambda node, b: b.op("Sigmoid", b.inputs(node)))
    conversion = inspector.convert(model(IMAGE, "y = Tanh (x)"), chip(both())[0], rules=rules)
    with pytest.raises(VerificationError) as caught:
        inspector.repair(conversion)
    assert "The fault is in" not in str(caught.value)


def test_repair_needs_a_target_with_a_runtime():
    with pytest.raises(InputError, match="a target that has a runtime"):
        inspector.repair(inspector.convert(model(IMAGE, "y = Tanh (x)"), "onnx"))


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_REDUCTION_SECONDS", "ops at fault ended after 0 s"), ("MAX_REPAIR_SECONDS", "helped within 0 s")],
)
def test_a_search_that_takes_too_long_ends_in_a_refusal(chip, limit, message, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, limit, 0)
    with pytest.raises(VerificationError, match=message):
        inspector.convert(model(IMAGE, CHAIN, w=(4, 1, 1)), chip(skips("Tanh", "Relu"))[0]).save(tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())
