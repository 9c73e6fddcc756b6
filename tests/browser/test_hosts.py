"""The views in the pages of VS Code and Colab, which are imitated in JupyterLab by their classes and their styles."""

import pytest
from playwright.sync_api import expect

from tests.browser.harness import Drawing, wait_for
from tests.browser.test_at_home import background

VIEWS = """import inspector
from inspector import examples, oplab
from widgets import OpLab, show
wrong = inspector.convert(examples.classifier(), to="caffe", rules=examples.wrong_rules())
small = {"height": 260, "picture": False}
show(examples.blocked(), to="caffe", height=260).selection = "conv1"
show(examples.classifier(), inputs=examples.classifier_inputs(), **small).selection = "relu1"
show(wrong, tab="Steps", **small)
show(wrong, tab="Compare", **small)
show(inspector.diff(wrong.source, wrong.source.cut(outputs=["relu1"])), **small)
display(OpLab("Softmax", runtimes=["onnxruntime", "numpy"]))
display(OpLab(oplab.Grid("Relu", {"X": [(2, 3)]}), runtimes=["onnxruntime", "numpy"]))
show()"""

# Jupyter's light variables stay, as they do in both hosts. Its marks of a theme, and its classes of outputs, go.
LEAVE_JUPYTER = """(area) => {
    for (const name of ["data-jp-theme-light", "data-jp-theme-name"]) document.body.removeAttribute(name);
    for (const output of area.children) output.className = "";
    area.classList.add("host");
    document.head.append(Object.assign(document.createElement("style"), {id: "host"}));
}"""

ENTER_HOST = """(area, {body, theme, output, style}) => {
    document.body.className = body;
    document.documentElement.setAttribute("theme", theme);
    for (const widget of area.querySelectorAll(".gi:not(.gi *)")) widget.parentElement.className = output;
    document.getElementById("host").textContent = style;
}"""


def vs_code(classes, back, text):
    style = f"""
        :root {{ --vscode-editor-background: {back}; }}
        .host {{ background: {back}; color: {text}; }}
        .cell-output-ipywidget-background {{ background: white !important; }}
        table, th, tr {{ text-align: right; }}
        code {{ color: #d7ba7d; }}"""
    return {"body": classes, "theme": "", "output": "cell-output-ipywidget-background", "style": style}


def colab(theme, back, text):
    style = f"""
        :root {{ --colab-primary-surface-color: {back}; --jp-ui-font-color1: {text}; --jp-widgets-color: {text}; }}
        .host {{ background: {back}; color: {text}; }}"""
    return {"body": "", "theme": theme, "output": "", "style": style}


HOSTS = {
    "VS Code, dark": (vs_code("vscode-dark", "#1f1f1f", "#ccc"), True),
    "VS Code, light": (vs_code("vscode-light", "#fff", "#3b3b3b"), False),
    "VS Code, high contrast": (vs_code("vscode-high-contrast", "#000", "#fff"), True),
    "VS Code, light high contrast": (vs_code("vscode-high-contrast vscode-high-contrast-light", "#fff", "#222"), False),
    "Colab, dark": (colab("dark", "#383838", "#d5d5d5"), True),
    "Colab, light": (colab("light", "#fff", "#212121"), False),
}

# The contrast ratio of WCAG 2, between each text and all that is painted behind it.
CONTRASTS = """(area) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const paint = (colour) => {
        pen.fillStyle = colour;
        pen.fillRect(0, 0, 1, 1);
    };
    const paintBehind = (element) => {
        if (element !== area) paintBehind(element.parentElement);
        paint(getComputedStyle(element).backgroundColor);
    };
    const luminance = () => {
        const linear = (v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => linear(v / 255));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    const isBlank = (element) => element.matches(":placeholder-shown");
    const texts = [...area.querySelectorAll(".gi, .gi *")].filter(
        (element) => element.checkVisibility() && (hasText(element) || element.matches("select, input[placeholder]")));
    return texts.map((element) => {
        paintBehind(element);
        const back = luminance(), style = getComputedStyle(element, isBlank(element) ? "::placeholder" : null);
        paint(element instanceof SVGElement ? style.fill : style.color);
        return [element.outerHTML.slice(0, 120), Math.max(back / luminance(), luminance() / back)];
    });
}"""


@pytest.fixture(scope="module")
def outputs(jupyter, browser):
    notebook = jupyter.open(browser)
    area = notebook.run(VIEWS)
    for part in ("blocker", "tiles", "step", "plot", "changes", "lab-form", "lab-matrix", "picker"):
        expect(area.locator(f".gi-{part}").first).to_be_visible()
    area.evaluate(LEAVE_JUPYTER)
    yield area
    faults = list(notebook.faults)
    notebook.close()
    assert not faults


@pytest.mark.parametrize("name", HOSTS)
def test_every_view_is_legible_and_has_no_picture_under_it(outputs, name):
    host, is_dark = HOSTS[name]
    outputs.evaluate(ENTER_HOST, host)
    contrasts = outputs.evaluate(CONTRASTS)
    assert len(contrasts) > 300
    assert [(text, ratio) for text, ratio in contrasts if ratio < 3] == []

    drawing = Drawing(outputs)
    ink = "(canvas) => canvas.stage.look.theme?.text"
    wait_for(lambda: drawing.canvas.evaluate(ink) == ("#e4e7eb" if is_dark else "#1d2329"), "the theme's ink")
    assert (background(drawing) < 80) == is_dark
    expect(outputs.locator(".gi-view").first.locator("..")).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    expect(outputs.locator(".gi-mapping td").first).to_have_css("text-align", "start")
    expect(outputs.locator("img.gi-picture").first).to_be_attached()
    expect(outputs.locator("img.gi-picture:visible")).to_have_count(0)


def test_a_download_reaches_vs_code(outputs):
    """It allows no download in the page, and saves the files of the links whose clicks reach the body."""
    outputs.page.evaluate("""() => document.body.addEventListener("click", async (event) => {
        if (!event.target.href?.startsWith("blob:")) return;
        event.preventDefault();
        window.saved = [event.target.download, await (await fetch(event.target.href)).text()];
    })""")
    outputs.get_by_label("Export").first.select_option("svg")
    name, contents = outputs.page.wait_for_function("window.saved").json_value()
    assert name == "blocked.svg" and "conv1" in contents
