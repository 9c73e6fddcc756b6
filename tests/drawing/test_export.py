"""Drawings as files, and the side panel's HTML."""

import io
import re
import zlib
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import inspector
from inspector.drawing import build_scene, save_drawing
from inspector.drawing.assets import WEB, script
from inspector.drawing.costs import Costs
from inspector.drawing.details import Details
from inspector.drawing.painting import picture
from inspector.drawing.weights import weights_html
from inspector.graph import Tensor
from tests.drawing import models


def svg_texts(path):
    return [element.text for element in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def colours(image):
    return {f"#{r:02x}{g:02x}{b:02x}" for _, (r, g, b) in image.convert("RGB").getcolors(2**24)}


def test_svg_has_the_words_and_the_legend(tmp_path):
    conversion = inspector.convert(inspector.examples.blocked(), to="caffe")
    save_drawing(conversion.source, tmp_path / "a.SVG", conversion)
    expected = {"QuickGelu", "conv1", "1×8×24×24", "Status for caffe", "no rule", "✕"}
    assert expected <= set(svg_texts(tmp_path / "a.SVG"))


def test_png_has_the_families_colours(tmp_path):
    save_drawing(models.residual(), tmp_path / "a.png")
    assert {"#3465a8", "#b0503c", "#96691c"} <= colours(Image.open(tmp_path / "a.png"))


def test_png_has_its_words(tmp_path):
    """The title is dark, in the top left corner, where nothing else is."""
    save_drawing(models.forked(), tmp_path / "a.png")
    dark = np.argwhere(np.array(Image.open(tmp_path / "a.png").convert("L"))[:70] < 100)
    height, width = np.ptp(dark, axis=0)
    assert 15 < height < 25 and 60 < width < 90  # "made", in a bold font of 25 pixels


def test_the_words_of_a_pdf_are_text(tmp_path):
    save_drawing(models.hostile(), tmp_path / "a.pdf")
    page = zlib.decompress((tmp_path / "a.pdf").read_bytes().split(b"stream\n")[1])
    assert b"(Mul) Tj" in page and b"($x^2$) Tj" in page


def test_a_tall_pdf_fits_the_largest_page(tmp_path):
    save_drawing(models.masked(400), tmp_path / "a.pdf")
    width, height = re.search(rb"/MediaBox \[ 0 0 ([\d.]+) ([\d.]+)", (tmp_path / "a.pdf").read_bytes()).groups()
    assert 10_000 < float(height) <= 14_400 and float(width) < 14_400


def test_the_picture_of_a_tall_model_goes_on_in_columns():
    image = Image.open(io.BytesIO(picture(build_scene(models.masked(200)))))
    assert 600 < image.width <= 1100 and image.height <= 800


@pytest.mark.parametrize("kind", ["svg", "png", "pdf", "html"])
@pytest.mark.parametrize("make", [models.hostile, lambda: models.model_of([], {}, [])])
def test_odd_models_draw(tmp_path, kind, make):
    save_drawing(make(), tmp_path / f"a.{kind}")
    assert b"<img src=x" not in (tmp_path / f"a.{kind}").read_bytes()


def test_a_title_that_is_not_utf_8(tmp_path):
    save_drawing(replace(models.forked(), name="caf\udce9"), tmp_path / "a.html")
    assert "<title>caf?</title>" in (tmp_path / "a.html").read_text("utf-8")


def test_dollars_stay_text(tmp_path):
    save_drawing(models.hostile(), tmp_path / "a.svg")
    assert "$x^2$" in svg_texts(tmp_path / "a.svg")


def test_an_unknown_kind_of_file_is_refused(tmp_path):
    with pytest.raises(inspector.InputError, match=r"\.svg, \.png, \.pdf or \.html"):
        save_drawing(models.forked(), tmp_path / "a.gif")
    assert not list(tmp_path.iterdir())


def test_the_script_is_one_module():
    assert not re.search("^import ", script(WEB / "page.js"), re.MULTILINE)


def test_panels_keep_names_as_text():
    graph = models.hostile()
    details = Details(Costs(graph), inspector.convert(graph, to="caffe"), can_reshape=True)
    panels = [details.model(), details.several(list(graph.by_name)), *map(details.op, graph.nodes)]
    for panel in (*panels, *map(details.tensor, graph.tensors)):
        assert "<img src=x" not in panel and "</script>" not in panel


@pytest.mark.parametrize("make", list(inspector.examples.MODELS.values()))
def test_every_op_and_tensor_of_the_examples_has_a_panel(make):
    details = Details(Costs(graph := make()))
    assert all(node.op in details.op(node) for node in graph.nodes)
    assert all("Facts" in details.tensor(name) for name in graph.tensors)


def test_statistics_of_weights():
    panel = weights_html(Tensor.of([[0, 0, 1], [3, np.nan, np.inf]], np.float32))
    figures = dict(re.findall("<th>(.*?)</th><td>(.*?)</td>", panel))
    expected = {"Least": "0", "Greatest": "3", "Mean": "1", "Deviation": "1.2247", "Zeros": "2 (33.3%)"}
    assert figures == {**expected, "NaN": "1 (16.7%)", "Infinite": "1 (16.7%)"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        np.zeros((4, 3, 3, 3), np.float16),
        np.full((2, 2), np.nan),
        np.array([-3e38, 3e38], np.float32),
        np.array([[True, False], [True, True]]),
        np.arange(-4, 4, dtype=np.int8).reshape(2, 1, 2, 2),
        np.zeros((0, 3)),
        np.array([b"<b>", b"text"], object),
    ],
)
def test_awkward_weights(values):
    panel = weights_html(Tensor.of(values))
    assert "Values" in panel and "<b>" not in panel and '"nan"' not in panel
