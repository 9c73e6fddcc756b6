"""The main job from end to end, as a user does it in JupyterLab."""

import platform

import numpy as np
import pytest
from playwright.sync_api import expect

import inspector
from inspector import examples
from tests.browser.harness import Drawing


def test_look_choose_a_target_step_and_compare(notebook):
    folder = notebook.path.parent / "main job"
    examples.write(folder)
    cell = notebook.run('from widgets import show\nshow("main job/blocked.onnx")')

    graph = Drawing(cell)
    camera = graph.state()["camera"]
    cell.get_by_role("button", name="Zoom in").click()
    graph.until("camera", lambda now: now["zoom"] > camera["zoom"])
    camera = graph.state()["camera"]
    graph.canvas.drag_to(graph.canvas, source_position={"x": 30, "y": 300}, target_position={"x": 30, "y": 200})
    graph.until("camera", lambda now: now["y"] != camera["y"])
    graph.click("conv1")
    for words in ("pads", "dilations", "image", "8×1×3×3"):
        expect(cell.get_by_label("Details")).to_contain_text(words)

    cell.get_by_label("Convert to").select_option("caffe")
    expect(cell.locator(".gi-blocker")).to_contain_text(["No rule converts Binarizer", "Cut the model"])
    assert [graph.mark(name)["label"] for name in ("conv1", "above", "find")] == ["direct", "no rule", "unsupported"]

    cell = notebook.run("""from inspector import examples
show("main job/classifier.onnx", rules=examples.wrong_rules())""")
    cell.get_by_label("Convert to").select_option("caffe")
    cell.get_by_role("tab", name="Steps").click()
    step, emitted = cell.locator(".gi-step"), cell.locator(".gi-emitted")
    moves = [("Next", "norm1", "BatchNorm"), ("Last", "softmax", "Softmax"), ("Back", "dense", "InnerProduct")]
    for button, op, layer in [*moves, ("First", "conv1", "Convolution")]:
        cell.get_by_role("button", name=button, exact=True).click()
        expect(step).to_contain_text(f"{op} (")
        expect(step).to_contain_text("Rule:")
        expect(emitted).to_contain_text(f'type: "{layer}"')
    slider = cell.get_by_role("slider", name="Step")
    slider.click(position={"x": slider.bounding_box()["width"] / 3, "y": 8})
    expect(step).to_contain_text("Rule: max_pool (yours)")

    cell.get_by_role("tab", name="Compare").click()
    expect(cell.locator(".gi-culprit")).to_contain_text(["pool (MaxPool)"])
    expect(cell.locator(".gi-culprit")).to_have_count(1)
    expect(cell.locator(".gi-provenance").first).to_contain_text("seeded inputs")
    expect(cell.get_by_label("Error against depth")).to_contain_text("accumulated")
    isolated, accumulated = cell.get_by_role("row").filter(has_text="join").locator("td").all_text_contents()[4:6]
    assert float(isolated) == 0 and float(accumulated) > 0.01
    assert Drawing(cell).mark("pool")["label"] == "culprit"


def copied_rule(notebook, cell):
    rule = cell.locator(".gi-ready-rule:visible")
    rule.get_by_role("button", name="Copy").click()
    expect(rule.get_by_role("button", name="Copied")).to_be_visible()
    return notebook.page.evaluate("navigator.clipboard.readText()")


def test_from_a_failed_conversion_to_a_verified_one(notebook):
    notebook.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    cell = notebook.run("""from inspector import examples
from widgets import show
view = show(examples.blocked().cut(outputs=["heat"]), to="caffe")
view.rules.remove("QuickGelu", to="caffe", domain="com.microsoft")""")

    # The ready rule runs as given, and the op is still a blocker.
    cell.locator(".gi-blocker [data-action=rule]").click()
    outline = copied_rule(notebook, cell)
    notebook.run(outline)
    expect(cell.locator(".gi-blocker")).to_contain_text("not written yet")

    # A first attempt forgets alpha. It converts, and is wrong.
    attempt = 'return b.layer("Eltwise", [x, b.layer("Sigmoid", [x])], operation="PROD")\n'
    notebook.run(outline[: outline.index("raise Refusal")] + attempt)
    expect(cell).to_contain_text("No blockers")
    cell.get_by_role("tab", name="Compare").click()
    expect(cell.locator(".gi-culprit")).to_contain_text("gelu (QuickGelu)")
    expect(notebook.run("view.conversion.save('heat.prototxt')", may_fail=True)).to_contain_text("Nothing was written")

    # The culprit offers that attempt for editing.
    cell.get_by_role("button", name="Edit the rule").click()
    scaled = 'b.layer("Sigmoid", [b.layer("Power", [x], scale=node.attrs["alpha"])])'
    notebook.run(copied_rule(notebook, cell).replace('b.layer("Sigmoid", [x])', scaled))
    expect(cell.locator(".gi-status")).to_contain_text("no difference")
    expect(cell.locator(".gi-culprit")).to_have_count(0)

    notebook.run("view.conversion.save('heat.prototxt')")
    inputs = examples.classifier_inputs()
    heat = inspector.run(notebook.path.with_name("heat.prototxt"), inputs)["heat"]
    np.testing.assert_allclose(heat, inspector.run(examples.blocked(), inputs)["heat"], atol=1e-5)
    assert notebook.value(
        "__import__('inspector').Registry().find('onnx', 'com.microsoft', 'QuickGelu', 'caffe').builtin"
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on this division")
def test_the_kernel_outlives_a_runtime_that_aborts(notebook):
    cell = notebook.run("""import inspector
from tests.runtimes.test_isolation import DIVISION, LOWEST, parse
from widgets import show
graph = inspector.load(parse(DIVISION))
view = show(inspector.compare(graph, graph, inputs=LOWEST))""")
    expect(cell.locator(".gi-culprit")).to_contain_text("it aborted (Floating point exception)")
    assert notebook.value("inspector.run(graph, {'x': [6, 7]})['y'].tolist()") == [6, -7]
