"""Every example in the manual runs, and every link in it leads somewhere."""

import doctest
import importlib
import inspect
import re

import pytest

from docs import make_api
from tests.manual import PAGES, ROOT, SOURCES, commands, marked, run_examples, script

WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in SOURCES
    if re.search(r"^ *>>> ", path.read_text("utf-8"), re.MULTILINE)
]


@pytest.mark.parametrize("page", [marked(p) for p in PAGES if script(p) or commands(p)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
    places = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", prose)
    assert [(file, name) for file, name in places if name not in anchors(page.parent / (file or page.name))] == []


def test_each_problem_in_the_readme_leads_to_one_page_and_one_notebook():
    rows = re.findall(r"^\| (?:My|I) .*", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert [re.findall(r"\]\((\w+)/", row) for row in rows] == [["docs", "notebooks"]] * 5


def test_the_api_reference_is_current():
    assert make_api.PAGE.read_text("utf-8") == make_api.page(), "Run: python docs/make_api.py"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    """Each one runs: none is skipped, or sits where doctest does not look."""
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    failed, attempted = doctest.testmod(module)
    assert not failed
    assert attempted == len(re.findall(r"^ *>>> ", inspect.getsource(module), re.MULTILINE))
