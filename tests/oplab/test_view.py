"""The view's form, without a browser."""

import numpy as np
import pytest

from inspector import oplab, schemas
from inspector.oplab.catalog import ENTRIES
from inspector.oplab.first_cases import _UNRULED
from widgets.oplab import OpLab
from widgets.oplab.fields import operand_of, operand_text


@pytest.fixture
def lab():
    view = OpLab("Relu", runtimes=["onnxruntime", "numpy"])
    yield view
    view.close()


def test_every_op_opens_and_each_that_has_a_rule_opens_on_a_valid_case(lab):
    ruled = {(entry.domain or entry.format, entry.op) for entry in ENTRIES}
    for namespace in ("onnx", "caffe"):
        for op in schemas.names(namespace):
            lab._choose_op(f"{namespace}.{op}")
            assert lab.activity.error is None, op
            if (namespace, op) in ruled:
                assert len(lab.results.by_case) == 1 and not lab.results.invalid and not lab.results.failures, op


@pytest.mark.parametrize("value", [(1, 3, 8), (5,), (), 6, 0.5, [1, 2], [[np.inf, -np.inf], [np.nan, 1.5]], [True]])
def test_an_operand_reads_back_from_its_text(value):
    port = schemas.Port("x")
    again = operand_of("x", operand_text(value, port), port)
    assert type(again) is type(value)
    np.testing.assert_equal(again, value)


def test_names_stay_text(lab):
    oplab.declare("<i>Op", "tests.<b>", '<u>"x', doc="<script>", forward=np.abs, replace=True, **{"<s>": "<em>"})
    try:
        lab._choose_op("tests.<b>.<i>Op")
        lab._edit(["<s>", "<em> | <q>"])
        lab._open("1")
        shown = "".join(part.html for part in (lab._header, lab._fields, lab._matrix, lab._outcome))
        assert "&lt;q&gt;" in shown
        assert not [tag for tag in ("<i>", "<u>", "<s>", "<em>", "<q>", "<script>") if tag in shown]
    finally:
        schemas.forget("<i>Op", "tests.<b>")


def verdicts(lab):
    return {str(check.verdict) for check in lab.results}


@pytest.mark.parametrize("op", [op for op in (*_UNRULED, "Loop") if schemas.find(op)])
def test_an_op_with_no_rule_opens_on_a_case_that_runs(op):
    lab = OpLab(op, runtimes=["onnxruntime", "reference"])
    assert "baseline" in verdicts(lab) and not verdicts(lab) & {"fail", "invalid"}, list(lab.results)
    lab.close()


@pytest.mark.parametrize(
    ("op", "old"),
    [("ReduceMean", 13), ("Pad", 10), ("Clip", 6), ("TopK", 9), ("Slice", 9), ("Unsqueeze", 11), ("Resize", 10)],
)
def test_the_form_follows_the_opset_there_and_back(lab, op, old):
    lab._choose_op(op)
    expected = lab.check.expected
    for opsets in (str(old), f"{old} | 21", "21"):
        lab._edit(["opset", opsets])
        assert lab.results, lab._outcome.html
        assert "pass" in verdicts(lab) and not verdicts(lab) & {"fail", "invalid"}, list(lab.results)
        for check in lab.results:
            np.testing.assert_allclose(next(iter(check.expected.values())), next(iter(expected.values())), atol=1e-6)


@pytest.mark.parametrize(
    ("op", "field", "text", "words"),
    [
        ("PRelu", "slope", "7", "For the number, write = 7."),
        ("Relu", "opset", "999", "There is no opset 999."),
        ("SequenceAt", "position", "= 0", "is a sequence"),
    ],
)
def test_a_form_that_cannot_run_says_why(lab, op, field, text, words):
    lab._choose_op(op)
    lab._edit([field, text])
    assert lab.activity.error is None and words in lab._outcome.html and "status code" not in lab._outcome.html


def test_bare_numbers_are_the_values_of_a_shape_operand(lab):
    lab._choose_op("Reshape")
    for field, text in (("data", "2, 6"), ("shape", "3, 4")):
        lab._edit([field, text])
    assert lab.check.outputs["reshaped"].shape == (3, 4)
