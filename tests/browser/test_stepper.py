"""The Steps tab, in JupyterLab with real clicks."""

import pytest
from playwright.sync_api import expect

from tests.browser.harness import Drawing

IMPORTS = "import inspector\nfrom inspector import examples\nfrom widgets import show\n"


class Steps:
    def __init__(self, notebook, arguments="examples.classifier()", to="caffe"):
        self.cell = notebook.run(f"{IMPORTS}view = show({arguments}, to={to!r}, tab='Steps', picture=False)")
        self.source, self.target = Drawing(self.cell, 0), Drawing(self.cell, 1)
        self.card, self.details = self.cell.locator(".gi-step"), self.cell.locator(".gi-step-details")
        self.slider = self.cell.get_by_role("slider", name="Step")

    def press(self, name):
        self.cell.locator(".gi-stepper").get_by_role("button", name=name, exact=True).click()

    def expect_at(self, index):
        expect(self.card).to_have_attribute("data-step", str(index))
        expect(self.slider).to_have_value(str(index))


@pytest.fixture
def steps(notebook):
    return Steps(notebook)


def test_the_target_grows_in_place(steps, notebook):
    steps.target.until("revealed", ["conv1"])
    places = "canvas => canvas.stage.scene.keys.map((_, index) => canvas.stage.scene.rect(index))"
    before = steps.target.canvas.evaluate(places)
    steps.press("Next")
    steps.expect_at(1)
    steps.target.until("revealed", lambda names: len(names) == 3)
    steps.press("Last")
    steps.expect_at(notebook.value("len(view.conversion.steps)") - 1)
    steps.target.until("revealed", lambda names: len(names) == notebook.value("len(view.conversion.result.nodes)"))
    steps.press("Back")
    steps.expect_at(notebook.value("len(view.conversion.steps)") - 2)
    steps.press("First")
    steps.target.until("revealed", ["conv1"])
    assert steps.target.canvas.evaluate(places) == before


def test_quick_clicks_all_count(steps):
    steps.cell.get_by_role("button", name="Next", exact=True).click(click_count=6)
    steps.expect_at(6)


def test_the_slider_scrubs_with_the_mouse_and_the_keys(steps, notebook):
    steps.slider.hover(position={"x": 8, "y": 8})
    box, mouse = steps.slider.bounding_box(), notebook.page.mouse
    mouse.down()
    mouse.move(box["x"] + box["width"] / 2, box["y"] + 8, steps=10)
    steps.expect_at(8)  # while the button is still down
    mouse.up()
    notebook.page.keyboard.press("ArrowLeft")
    steps.expect_at(7)
    steps.source.until("in_view", lambda names: "conv3" in names)


def test_selection_goes_between_both_sides_and_python(steps, notebook):
    steps.source.click("norm1")
    steps.target.until("selected", list(notebook.value("[n.name for n in view.conversion.step_of['norm1'].emitted]")))
    steps.target.click("conv3")
    steps.source.until("selected", ["conv3"])
    notebook.until("view.selection", ("conv3",))
    notebook.run("view.selection = 'pool'")
    expect(steps.card).to_contain_text("pool (MaxPool)")
    steps.cell.get_by_role("tab", name="Graph").click()
    expect(steps.card).to_be_hidden()
    Drawing(steps.cell).click("dense")
    steps.cell.get_by_role("tab", name="Steps").click()
    expect(steps.card).to_contain_text("dense (Gemm)")


def test_play_pauses_on_request_and_at_a_mismatch(notebook):
    steps = Steps(notebook, "examples.classifier(), rules=examples.wrong_rules()")
    steps.press("Play")
    steps.press("Pause")
    paused = int(steps.slider.input_value())
    notebook.page.wait_for_timeout(1500)
    assert 0 < paused == notebook.value("view.session.step")

    steps.press("First")
    steps.cell.get_by_label("Speed").select_option("12")
    steps.press("Play")
    steps.expect_at(5)
    expect(steps.cell.get_by_role("button", name="Play")).to_be_visible()
    expect(steps.cell.locator(".gi-own-error")).to_contain_text("differs")
    expect(steps.cell.locator(".gi-own-error")).to_contain_text("pads")
    steps.press("Play")
    steps.expect_at(15)


def test_jumping_goes_round_the_blockers(notebook):
    steps = Steps(notebook, "examples.blocked()")
    expect(steps.cell.locator(".gi-marks i")).to_have_count(2)
    for words in ("No rule converts Binarizer", "depends on the data", "No rule converts Binarizer"):
        steps.press("Next blocker or mismatch")
        expect(steps.card).to_contain_text(words)
        expect(steps.card).to_contain_text("Way out:")
    steps.press("Write a rule")
    expect(steps.cell.locator(".gi-ready-rule:visible")).to_contain_text('@rules.rule("Binarizer"')
    steps.press("Close")
    expect(steps.cell.locator(".gi-ready-rule:visible")).to_have_count(0)

    steps.press("First")
    steps.press("Measure every step")
    expect(steps.cell.locator(".gi-own-error")).to_contain_text("ok isolated")


def test_a_step_says_why_what_and_how(notebook):
    steps = Steps(notebook, "examples.classifier('caffe')", to="onnx")
    steps.source.click("scale1")
    expect(steps.card).to_contain_text(notebook.value("view.conversion.step_of['norm1'].why"))
    expect(steps.cell.locator(".gi-own-error")).to_contain_text("ok isolated")
    expect(steps.details.locator(".gi-taken")).to_contain_text('type: "BatchNorm"')
    expect(steps.details.locator(".gi-emitted")).to_contain_text("BatchNormalization")
    expect(steps.details.get_by_role("row").filter(has_text="eps =")).to_contain_text("epsilon = 1e-05")
    expect(steps.details.get_by_role("row").filter(has_text="input_var")).to_contain_text("divided by 1000")
    expect(steps.card.locator("pre")).to_be_hidden()
    steps.card.get_by_text("Rule:").click()
    expect(steps.card.locator("pre:visible")).to_contain_text('@builtin("BatchNorm"')
    steps.press("See the values")
    expect(steps.cell.locator(".gi-values")).to_contain_text("norm1")


def test_forms_that_the_target_turned_down_are_listed(notebook):
    notebook.run("""import onnx
clip = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 17]>
    net (float[1, 4] x) => (float[1, 4] y) <float low = {0}, float high = {6}> { y = Clip (x, low, high) }''')""")
    steps = Steps(notebook, "clip")
    turned_down = steps.details.locator("details", has_text="Forms that were turned down")
    expect(turned_down).to_contain_text("the layer ReLU6, which caffe does not have")
    steps.cell.get_by_label("Convert to").select_option("caffe-ppl")
    expect(steps.details.locator(".gi-emitted")).to_contain_text('type: "ReLU6"')


def test_a_fault_of_the_runtime_is_repaired_and_its_step_says_so(notebook):
    notebook.run("from tests.onnx_to_onnx.test_real_runtimes import GATE, without_known_faults")
    cell = notebook.run(f"{IMPORTS}view = show(GATE, to=without_known_faults('opencv'), tab='Compare', picture=False)")
    expect(cell.locator(".gi-culprit")).to_contain_text("fail only together")
    cell.get_by_role("button", name="Repair", exact=True).click()
    expect(cell.locator(".gi-status")).to_contain_text("no difference")
    cell.get_by_role("button", name="1 step repaired").click()
    expect(cell.locator(".gi-step")).to_contain_text("Repair: OpenCV")
    expect(cell.locator(".gi-emitted")).to_contain_text("Identity")


def test_an_error_in_a_step_shows_in_the_view_and_the_next_step_works(steps, notebook):
    notebook.run("""from unittest import mock
broken = mock.patch("widgets.stepper.card.details", side_effect=RuntimeError("<b>no details</b>"))
_ = broken.start()""")
    try:
        steps.press("Next")
        expect(steps.cell.get_by_role("alert")).to_contain_text("RuntimeError: <b>no details</b>")
    finally:
        notebook.run("_ = broken.stop()")
    steps.press("Next")
    expect(steps.details).to_contain_text("ReLU")
