"""One Jupyter server and one Chromium for all browser tests. A console error or an outside request fails a test."""

from pathlib import Path

import pytest

from tests.browser.harness import Jupyter, chromium

_CLOSE_WIDGETS = "[widget.close() for widget in list(__import__('ipywidgets').Widget.widgets.values())] and 0"


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.browser)


@pytest.fixture(scope="session")
def jupyter(tmp_path_factory):
    with Jupyter(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def _lab(jupyter, browser):
    opened = jupyter.open(browser)
    yield opened
    opened.close()


@pytest.fixture
def notebook(_lab):
    """An empty notebook in JupyterLab. Tests share the page and the kernel, as starting them takes seconds."""
    yield _lab
    faults = list(_lab.faults)
    _lab.clear()
    _lab.value(_CLOSE_WIDGETS)
    _lab.faults.clear()
    assert not faults


@pytest.fixture
def open_notebook(jupyter, browser):
    """Opens a page and a kernel of the test's own; the arguments are those of `Jupyter.open`."""
    opened = []

    def open_one(*arguments, **options):
        opened.append(jupyter.open(browser, *arguments, **options))
        return opened[-1]

    yield open_one
    faults = [fault for one in opened for fault in one.faults]
    for one in opened:
        one.close()
    assert not faults
