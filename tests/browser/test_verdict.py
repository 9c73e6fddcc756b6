"""Offered rules, copied from the page and run in a cell as a person would."""

from playwright.sync_api import expect

CLIPPED = """import inspector, numpy as np, onnx
from widgets import show
text = '<ir_version: 8, opset_import: ["" : 17]> g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }'
rules = inspector.Registry()

@rules.rule("Relu", to="caffe")
def relu(node, b):
    return b.layer("Clip", b.inputs(node), min=0.0, max=1e10)

np.save("bright.npy", np.float32([[1, -2, 3e10, 4]]))
conversion = inspector.convert(onnx.parser.parse_model(text), "caffe-master", rules=rules)
assert inspector.compare(conversion).ok
view = show(inspector.compare(conversion, inputs="bright.npy"), picture=False)"""

TWINS = """import inspector
from widgets import show
for folder in ("first", "second"):
    inspector.examples.write(folder)"""


def offered(cell):
    cell.get_by_role("button", name="Edit the rule").click()
    code = cell.locator(".gi-ready-rule:visible pre")
    expect(code).to_contain_text("rules_of")
    return code.inner_text()


def test_an_unchanged_rule_leaves_the_culprit_of_the_given_inputs(notebook):
    cell = notebook.run(CLIPPED)
    for _ in range(2):
        notebook.run("before = view.report\n" + offered(cell))
        assert notebook.value("(view.report is before, view.report.ok)") == (False, False)
        expect(cell.locator(".gi-status")).to_contain_text("1 culprit")
    expect(notebook.run("view.conversion.save('out.prototxt')", may_fail=True)).to_contain_text("Nothing was written")


def test_two_rules_go_to_their_own_file_and_work_together(notebook):
    notebook.run(TWINS)
    first, second = (
        notebook.run(f"{name} = show('{name}/classifier.onnx', to='caffe', tab='Steps', picture=False)")
        for name in ("first", "second")
    )
    conv = offered(first)
    notebook.run("first.selection = 'pool'")
    expect(first.locator(".gi-step")).to_contain_text("pool (MaxPool)")
    pool = offered(first)
    offered(second)
    notebook.run(conv)
    notebook.run(pool)
    own = "[[view.conversion.step_of[op].rule.builtin for op in ('conv1', 'pool')] for view in (first, second)]"
    assert notebook.value(own) == [[False, False], [True, True]]
    expect(first.locator(".gi-status")).to_contain_text("no difference")


CAVEATS = """import inspector, numpy as np
from tests.comparison.test_whole import Fusing, model, node, thirds
from widgets import show
x = np.float32([41, 41, 41, 50, 60, 70, 0, 1])
tie = inspector.compare(*thirds([node("GreaterOrEqual", "m one", "y")]), inputs=x)
chain = model([node("Tanh", "x", "t"), node("Relu", "t", "y")], {"x": (1, 4)})
joint = inspector.compare(chain, runtimes=("onnxruntime", Fusing("t", "y")))
leaky = [model([node("LeakyRelu", "x", "y", alpha=alpha)], {"x": (4,)}) for alpha in (0.1, 0.2)]
unshown = inspector.compare(*leaky, inputs=np.float32([1, 2, 3, 4]))"""


def test_caveats_and_joint_failures_are_shown(notebook):
    notebook.run(CAVEATS)
    for report, words in (
        ("tie", "Outputs differ in 3"),
        ("joint", "fail only together"),
        ("unshown", "no input showed"),
    ):
        expect(notebook.run(f"show({report}, picture=False)").locator(".gi-comparison")).to_contain_text(words)
        assert notebook.value(f"{words!r} in {report}.to_html()")
