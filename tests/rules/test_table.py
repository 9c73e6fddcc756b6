"""Every built-in rule, over the grids of inspector.oplab.catalog.

ONNX ops are compared with NumPy or onnxruntime, and Caffe layers with real Caffe or else the interpreter.
The default target must convert every case of a row, or refuse every one. Other targets may refuse, and never be wrong.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import inspector
from inspector.conversion import ANY_OP, Registry
from inspector.formats import caffe
from inspector.oplab import support
from inspector.oplab.catalog import ENTRIES
from inspector.oplab.checking import GridRunner
from inspector.oplab.results import Results, Route

DEFAULT = {"onnx": "caffe", "caffe": "onnx"}

UNPOOLING = """<ir_version: 8, opset_import: ["" : 17]> g (float[1, 1, 2, 4] x) => (float[1, 1, 2, 4] y) {
    best, places = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
    y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (best, places) }"""


def rows(*formats):
    seen = Counter()
    for entry in ENTRIES:
        seen[name := entry.name] += 1
        if entry.format in formats:
            yield pytest.param(entry, id=f"{name}-{seen[name]}")


def assert_none(checks, what):
    assert not checks, f"{len(checks)} {what}:" + "".join(f"\n  {check}" for check in checks[:8])


def test_every_rule_has_a_case():
    ruled = {(rule.key.source, rule.key.op) for rule in Registry() if rule.key.op != ANY_OP}
    assert ruled - {(entry.format, entry.op) for entry in ENTRIES} == {("caffe", "Alias")}


def test_alias_which_no_file_names():
    """It arises when a layer works in place on a blob that shares its memory with another."""
    graph = caffe.parse("""
        input: "x" input_shape { dim: [1, 2, 2] }
        layer { name: "a" type: "Power" bottom: "x" top: "a" }
        layer { name: "flat" type: "Flatten" bottom: "a" top: "flat" }
        layer { name: "relu" type: "ReLU" bottom: "flat" top: "flat" }
        layer { name: "y" type: "Power" bottom: "a" top: "y" }""")
    assert "Alias" in [node.op for node in graph.nodes]
    for target in ("onnx", "caffe"):
        outputs = inspector.run(inspector.convert(graph, target).result, {"x": np.float32([[[1, -2], [-3, 4]]])})
        assert outputs["y"].tolist() == [[[1, 0], [0, 4]]]


def test_max_unpool_which_converts_only_after_its_pooling():
    graph = inspector.load(onnx.parser.parse_model(UNPOOLING))
    x = np.float32([[[[1, 2, 5, 0], [4, 3, 0, 0]]]])
    assert inspector.run(inspector.convert(graph, "caffe").result, {"x": x})["y"].tolist() == [
        [[[0, 0, 5, 0], [4, 0, 0, 0]]]
    ]


def is_left_as_it_is(check):
    result = check.conversion and check.conversion.result
    return result and result.format == check.case.format == "onnx" and any(n.op == check.case.op for n in result.nodes)


def assert_every_conversion_passes(results):
    """A skipped check is no pass. Only these excuse a route: a target's refusal, a case with no output, and an op that
    was left as it is and that the runtime lacks."""
    assert_none(results.failures, "failed")
    converted = [c for c in results if c.route.target and c.verdict != "invalid" and c.case.graph.outputs]
    lacking = {
        (c.case, c.route.runtime) for c in results if c.route.kind == "source" and c.verdict in ("skip", "refuse")
    }
    converted = [c for c in converted if not ((c.case, c.route.runtime) in lacking and is_left_as_it_is(c))]
    assert_none(
        [check for check in converted if check.verdict not in ("pass", "refuse", "known failure")], "did not pass"
    )
    assert_none([c for c in converted if c.verdict == "refuse" and c.conversion and c.conversion.ok], "did not run")


@pytest.mark.parametrize("entry", list(rows("onnx", "caffe")))
def test_on_the_built_in_runtimes(entry):
    # An op of another domain is decomposed into standard ops, whose own rows meet every target.
    targets = ["onnx", "caffe"] if entry.domain else "all"
    if entry.op == "Dropout" and entry.refusal:  # It is random, so no two runs of it agree.
        targets = inspector.conversion.targets("caffe")
    results = entry.grid.run(targets, ["onnxruntime", "numpy"])
    assert_every_conversion_passes(results)
    assert len(results.invalid) <= len(entry.grid) // 2, "Most of this grid tests nothing."
    assert all(check.reason for check in results.having("refuse"))
    main = [c for c in results if c.route.target == DEFAULT[entry.format] and c.verdict != "invalid"]
    assert main
    if entry.refusal:
        assert_none([check for check in main if check.verdict != "refuse"], "were not refused")
    else:
        assert_none([check for check in main if check.verdict == "refuse"], "were refused")


@pytest.mark.caffe
@pytest.mark.parametrize("entry", list(rows("onnx", "caffe")))
def test_on_real_caffe(entry):
    runtimes = ["caffe"] if entry.format == "onnx" else ["caffe", "numpy", "onnxruntime"]
    results = entry.grid.run(sorted({"caffe", DEFAULT[entry.format]}), runtimes)
    assert_every_conversion_passes(results)
    sources = [c for c in results if c.route.kind == "source" and c.route.runtime == "caffe" and c.verdict != "invalid"]
    stock = [check for check in sources if "does not have this" not in check.reason]
    # Release 1.0 aborts on SoftmaxWithLoss's second top, so there the interpreter is the baseline.
    runnable = [check for check in stock if "probabilities" not in check.case.graph.outputs]
    assert_none([check for check in runnable if check.verdict not in ("baseline", "pass")], "did not run in Caffe")


@pytest.mark.opencv4
@pytest.mark.parametrize("entry", [row for row in rows("onnx") if not row.values[0].domain])
def test_on_opencv_4(entry):
    """What OpenCV makes of the ONNX op itself is no matter here."""
    runner = GridRunner.of("caffe-opencv", "opencv4")
    route = Route("converted", "opencv4", "caffe-opencv")
    checks = tuple(check for case in entry.grid for check in runner.check(case, only=route))
    assert len(checks) == len(entry.grid)
    assert_every_conversion_passes(Results(entry.name, checks, None, None))


def test_the_support_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "support.md"
    assert page.read_text("utf-8") == support.page(), "Run: python -m inspector.oplab.support > docs/support.md"
