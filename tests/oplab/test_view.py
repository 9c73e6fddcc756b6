"""The view's form, without a browser."""

import numpy as np
import pytest

from inspector import oplab, schemas
from inspector.oplab.catalog import ENTRIES
from widgets.oplab import OpLab
from widgets.oplab.fields import operand_of, operand_text


@pytest.fixture
def lab():
    view = OpLab("Relu", runtimes=["onnxruntime", "numpy"])
    yield view
    view.close()


def test_every_op_opens_and_each_that_has_a_rule_opens_on_a_valid_case(lab):
    ruled = {(entry.format, entry.op) for entry in ENTRIES}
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
