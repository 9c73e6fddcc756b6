"""The exported report, as a parser reads it. tests/browser opens it."""

from html.parser import HTMLParser

import pytest

import inspector
from inspector import examples
from inspector.drawing.html_report import MAX_PICTURED, html_report
from tests.drawing import reports
from tests.drawing.models import HOSTILE


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html_report(report))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, *names):
        return [attrs[name] for _, attrs in self.tags for name in names if name in attrs]


def test_it_has_the_evidence_and_every_layer_and_needs_no_other_file():
    report = inspector.compare(inspector.convert(examples.classifier(), "caffe", rules=examples.wrong_rules()))
    page = Page(report)
    assert all(text in page.text for text in (report.verdict, *report.runtimes, report.culprits[0].clues[0].text))
    assert {f"layer-{layer.index}" for layer in report.layers} <= set(page.values("id"))
    assert {"Error against depth", "Feature maps", "Histograms", "Scatter plot"} <= set(page.values("aria-label"))
    links = page.values("href", "src", "xlink:href")
    assert [link for link in links if not link.startswith(("#", "data:"))] == []
    assert {link[1:] for link in links if link.startswith("#")} <= set(page.values("id"))


@pytest.mark.parametrize("length", [0, 30], ids=["named along the axis", "named beside the ring"])
def test_names_stay_text(length):
    page = Page(inspector.compare(reports.hostile(length)))
    assert HOSTILE in page.text and page.text.count(reports.FORMULA) >= 3
    assert page.values("onerror") == [] and [tag for tag, _ in page.tags].count("script") == 1


def test_every_culprit_is_listed_and_the_worst_are_plotted():
    page = Page(inspector.compare(reports.numbered(14, wrong=range(0, 14, 2))))
    assert page.values("class").count("gi-culprit") == 7
    assert page.values("aria-label").count("Feature maps") == MAX_PICTURED


def test_what_was_not_compared_is_said():
    page = Page(inspector.compare(inspector.convert(examples.blocked(), "caffe")))
    assert "2 blockers" in page.text and "Not compared: above" in page.text


def test_of_very_many_layers_those_near_a_fault_need_no_script(monkeypatch):
    monkeypatch.setattr("inspector.drawing.html_report.MAX_ROWS", 4)
    page = Page(inspector.compare(reports.numbered(10, wrong=[5])))
    assert [row for row in page.values("id") if row.startswith("layer-")] == [f"layer-{index}" for index in range(4, 8)]
    assert "Layers 4 to 7: 1 not ok" in page.text and "Layers 8 to 9: all ok" in page.text
