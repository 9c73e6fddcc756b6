"""What users wrote and stored with a release keeps working. The folder of each release is never edited.

| in the folder | is |
|---|---|
| names.txt | Every name that the manual and the notebooks showed, or that an offered rule used. |
| manual/ | The code and the commands of each page and notebook. |
| rules/TARGET-OP.py | Rules as `rule_template` offered them, which users have pasted. |
| ppl.prototxt, cut.prototxt | Nets with `# graph-inspector:` lines. `*.expected.npz` has their outputs on inputs.npz. |
| dump.npz | Every layer of the built-in ONNX classifier, on inputs.npz. |
| grid.zip | An export from the op lab. |
"""

import ast
import pkgutil
import runpy
from collections import Counter
from pathlib import Path

import nbformat
import numpy as np
import pytest

import inspector
from inspector import examples, oplab
from tests import manual

RELEASE = Path(__file__).parent / "41a9052"
INPUTS = dict(np.load(RELEASE / "inputs.npz"))

WITHDRAWN = {
    "inspector.conversion.to_caffe.rules.arithmetic._HAS_STEPS",
    "inspector.conversion.to_caffe.rules.arithmetic._KEEPS_TIES",
    "inspector.conversion.to_caffe.rules.arithmetic._LOOK_AHEAD",
}
"""Names that were removed on purpose. The changelog gives the upgrade step for each."""


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def test_every_name_is_where_it_was():
    names = (RELEASE / "names.txt").read_text("utf-8").split()
    assert len(names) > 300
    changes = (RELEASE.parents[2] / "CHANGELOG.md").read_text("utf-8")
    assert {name for name in names if not exists(name)} == WITHDRAWN
    assert [name for name in WITHDRAWN if f"`{name.rpartition('.')[2]}`" not in changes] == []


def rewritten_pages():
    """The release's pages whose examples differ from today's. The tests of the manual already run the others."""
    today = [(manual.script(page), manual.commands(page)) for page in manual.PAGES]
    for path in manual.NOTEBOOKS:
        cells = nbformat.read(path, as_version=4).cells
        code = (cell.source for cell in cells if cell.cell_type == "code" and not cell.source.startswith("%%"))
        today.append(("\n".join(code), []))
    tested = [(ast.dump(ast.parse(code)), lines) for code, lines in today]
    pages = sorted((RELEASE / "manual").glob("*.md"))
    return [page for page in pages if (ast.dump(ast.parse(manual.script(page))), manual.commands(page)) not in tested]


def test_examples_that_the_manual_has_since_rewritten_still_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    for page in rewritten_pages():
        (folder := tmp_path / page.stem).mkdir()
        manual.run_examples(page, folder)


@pytest.mark.parametrize("path", sorted((RELEASE / "rules").glob("*.py")), ids=lambda path: path.stem)
def test_a_pasted_rule_converts_its_op(path):
    target, op = path.stem.split("-")
    graph, rules = examples.classifier("onnx" if target == "caffe" else "caffe"), inspector.Registry()
    runpy.run_path(str(path), {"rules": rules})
    conversion = inspector.convert(graph, to=target, rules=rules)
    assert {conversion.step_of[node.name].rule.builtin for node in graph.nodes if node.op == op} == {False}
    inspector.compare(conversion, inputs=INPUTS).assert_ok()


@pytest.mark.parametrize("name", ["ppl", "cut"])
def test_a_prototxt_keeps_its_dialect_and_its_outputs(name, tmp_path):
    expected = dict(np.load(RELEASE / f"{name}.expected.npz"))
    graph = inspector.load(RELEASE / f"{name}.prototxt")
    inspector.save(graph, tmp_path / "copy.prototxt")
    for model in (graph, tmp_path / "copy.prototxt", inspector.convert(graph, to="onnx").result):
        outputs = inspector.run(model, INPUTS)
        assert list(outputs) == list(expected)
        for output, values in expected.items():
            np.testing.assert_allclose(outputs[output], values, rtol=1e-4, atol=1e-5)


def test_every_layer_of_a_dump_is_compared():
    report = inspector.compare(examples.classifier(), RELEASE / "dump.npz", inputs=INPUTS)
    report.assert_ok()
    for name, values in np.load(RELEASE / "dump.npz").items():
        if name in examples.classifier().nx:
            np.testing.assert_array_equal(report.tensors(name)[1], values)
    assert len(report.layers) == len(examples.classifier().nodes)


def test_an_op_lab_zip_passes_as_source_saved_and_converted():
    results = oplab.load(RELEASE / "grid.zip").run(runtimes=["onnxruntime", "numpy"])
    assert [case.labels["X"] for case in results.by_case] == ["1x2x7x7", "1x2x8x8"]
    assert Counter((check.route.kind, check.verdict) for check in results) == {
        (kind, "pass"): 2 for kind in ("source", "converted", "saved")
    }
