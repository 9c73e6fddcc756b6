"""One journey in Firefox, which geckodriver drives: look, convert, compare, download, and open what was saved."""

import os

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.browser import harness
from tests.conftest import FIREFOX, GECKODRIVER

pytestmark = pytest.mark.firefox

NOTE_ERRORS = """
    window.faults = [];
    addEventListener("error", (event) => faults.push(event.message));
    addEventListener("unhandledrejection", (event) => faults.push(String(event.reason)));"""

OFFSET_OF_BOX = """
    const [canvas, name] = arguments, {stage} = canvas;
    const index = stage.scene.keys.findIndex((key, i) => key === name && stage.scene.box(i).kind === "op");
    canvas.scrollIntoView({block: "center"});
    stage.reveal([index]);
    stage.paint();
    const {x, y, w} = stage.scene.rect(index), [left, top] = stage.camera.toScreen(x + w / 2, y + 12);
    return [left - canvas.clientWidth / 2, top - canvas.clientHeight / 2].map(Math.round);"""


@pytest.fixture
def firefox(tmp_path):
    options = webdriver.FirefoxOptions()
    options.binary_location = FIREFOX
    options.add_argument("--headless")
    preferences = {
        "network.dns.disabled": True,  # With no names and no proxy, nothing can leave this machine.
        "network.proxy.type": 0,
        "dom.disable_beforeunload": True,  # or JupyterLab's question about unsaved work keeps it from quitting
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "browser.download.alwaysOpenPanel": False,
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    service = webdriver.FirefoxService(GECKODRIVER, env={**os.environ, "HOME": str(tmp_path)})
    with webdriver.Firefox(options, service) as driver:
        driver.set_window_size(1400, 1100)
        driver.set_script_timeout(harness.PATIENCE)
        yield driver


def find(driver, selector, text=""):
    """Wait for a visible element that has this text."""

    def found(_):
        elements = driver.find_elements(By.CSS_SELECTOR, selector)
        return next((element for element in elements if element.is_displayed() and text in element.text), None)

    wait = WebDriverWait(driver, harness.PATIENCE, 0.1, [StaleElementReferenceException])
    return wait.until(found, f"There is no {selector} with {text!r}.")


def click_op(driver, name):
    canvas = find(driver, "canvas[data-drawn]")
    offset = driver.execute_script(OFFSET_OF_BOX, canvas, name)
    webdriver.ActionChains(driver).move_to_element_with_offset(canvas, *offset).click().perform()


def downloaded(path):
    harness.wait_for(lambda: path.exists() and path.stat().st_size and not any(path.parent.glob("*.part")), path.name)
    return path


def test_look_compare_download_and_open_the_saved_pages(jupyter, firefox, tmp_path):
    firefox.get(jupyter.address("lab", jupyter.new_notebook()))
    harness.wait_for(lambda: firefox.execute_script(f"return ({harness.IS_READY})()"), "JupyterLab")
    firefox.execute_script(f"window.jupyterapp.shell.collapseLeft(); {NOTE_ERRORS}")
    source = "from inspector import examples\nfrom widgets import show\n"
    source += "show(examples.classifier(), rules=examples.wrong_rules())"
    firefox.execute_script(f"return ({harness.RUN_CELL})(arguments[0])", source)

    click_op(firefox, "conv1")
    find(firefox, ".gi-panel", "8×1×3×3")
    canvas = find(firefox, "canvas[data-drawn]")
    top = firefox.execute_script("return arguments[0].stage.camera.y", canvas)
    webdriver.ActionChains(firefox).drag_and_drop_by_offset(canvas, 0, -80).perform()
    assert firefox.execute_script("return arguments[0].stage.camera.y", canvas) > top
    assert not firefox.find_element(By.CSS_SELECTOR, "img.gi-picture").is_displayed()

    Select(find(firefox, ".gi-chooser select")).select_by_visible_text("caffe")
    find(firefox, ".gi-status", "No blockers")
    Select(find(firefox, "select[data-action=export]")).select_by_value("html")
    drawing = downloaded(tmp_path / "classifier.html")
    find(firefox, "[role=tab]", "Steps").click()
    find(firefox, ".gi-transport [aria-label=Next]").click()
    find(firefox, ".gi-step", "norm1 (")
    find(firefox, "[role=tab]", "Compare").click()
    find(firefox, ".gi-culprit", "pool (MaxPool)")
    find(firefox, ".gi-comparison button", "HTML").click()
    report = downloaded(tmp_path / "classifier-report.html")
    assert firefox.execute_script("return faults") == []
    firefox.execute_script("return window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    firefox.switch_to.new_window()
    firefox.get(drawing.as_uri())
    click_op(firefox, "pool")
    find(firefox, ".gi-panel", "kernel_shape")
    firefox.get(report.as_uri())
    find(firefox, ".gi-culprit", "pool (MaxPool)")
    find(firefox, ".gi-depth svg")
