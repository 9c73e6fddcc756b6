"""Real Jupyter on the loopback address, driven in Chromium. The browser tests and benchmarks/drawing.py use it."""

import ast
import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.conftest import CHROMIUM

PATIENCE = 60
"""Seconds to wait for anything. It is only ever used up by a failure."""

expect.set_options(timeout=PATIENCE * 1000)

_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}

# IPython 7 puts a folder on the path whose package `tests` would hide ours.
_UNSHADOW_TESTS = "import sys; sys.path[:] = [path for path in sys.path if not path.endswith('IPython/extensions')]"

RUN_CELL = """async (source) => {
    const panel = window.jupyterapp.shell.currentWidget, notebook = panel.content;
    const index = notebook.model.cells.length;
    notebook.model.sharedModel.insertCell(index, {cell_type: "code", source, metadata: {trusted: true}});
    notebook.activeCellIndex = index;
    await notebook.widgets[index].ready;
    window.cellStarted = performance.now();
    await window.jupyterapp.commands.execute("notebook:run-cell");
    return index;
}"""

_EVALUATE = """async (expression) => {
    const kernel = window.jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    const reply = await kernel.requestExecute({code: "", silent: true, user_expressions: {value: expression}}).done;
    return reply.content.user_expressions.value;
}"""

IS_READY = """() => {
    const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
    return kernel?.connectionStatus === "connected" && !document.querySelector("#jupyterlab-splash");
}"""


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # No name resolves, so nothing can leave this machine even by a way that the page's routes do not see.
        arguments = ["--no-sandbox", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)
        try:
            yield browser
        finally:
            browser.close()


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what() if callable(what) else what}."
        time.sleep(0.05)
    return result


def watched_page(browser, **options):
    """A new page, and the list that collects its console errors and its requests to anywhere but this machine."""
    page = browser.new_context(**{"viewport": {"width": 1400, "height": 1000}, **options}).new_page()
    page.set_default_timeout(PATIENCE * 1000)
    faults = []

    def check(url):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https", "ws", "wss") and parts.hostname != "127.0.0.1":
            faults.append(f"outside request: {url}")

    def note(error):
        # ipywidgets 7 typesets the labels of its own controls with a call that JupyterLab 4's MathJax lacks.
        if not ("reading 'Queue'" in error.message and "jupyterlab-manager" in error.stack):
            faults.append(f"page error: {error.stack or error}")

    page.on("request", lambda request: check(request.url))
    page.on("websocket", lambda socket: check(socket.url))
    page.on("pageerror", note)
    page.on("console", lambda m: m.type == "error" and faults.append(f"console: {m.text} {m.location['url']}"))
    return page, faults


class Jupyter:
    """A server with settings of its own, which serves both JupyterLab and Notebook 7 from `folder`."""

    def __init__(self, folder):
        self.folder = Path(folder) / "work"
        self._home = Path(folder) / "jupyter"
        self.token = secrets.token_hex(16)

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        for plugin, values in _SETTINGS.items():
            path = self._home / "settings" / f"{plugin}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        startup = self._home / "ipythondir" / "profile_default" / "startup" / "path.py"
        startup.parent.mkdir(parents=True, exist_ok=True)
        startup.write_text(_UNSHADOW_TESTS)
        places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR")
        environment = {
            **os.environ,
            **{name: str(self._home / name.lower()) for name in (*places, "IPYTHONDIR")},
            "JUPYTERLAB_SETTINGS_DIR": str(self._home / "settings"),
            "JUPYTER_TOKEN": self.token,
            "PYTHONPATH": str(Path(__file__).parents[2]),  # cells can import the tests' models
        }
        command = [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        with (self._home / "log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        record = self._home / "jupyter_runtime_dir" / f"jpserver-{self._process.pid}.json"
        try:
            wait_for(lambda: record.exists() and record.read_text().endswith("}"), (self._home / "log").read_text)
        except BaseException:
            self.__exit__()
            raise
        self.url = f"http://127.0.0.1:{json.loads(record.read_text())['port']}"
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def new_notebook(self):
        """The name of a new, empty one."""
        name = f"{secrets.token_hex(4)}.ipynb"
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        contents = {"cells": [], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        (self.folder / name).write_text(json.dumps(contents))
        return name

    def address(self, app, name):
        place = f"lab/workspaces/{secrets.token_hex(4)}/tree" if app == "lab" else "notebooks"
        return f"{self.url}/{place}/{name}?token={self.token}"

    def open(self, browser, app="lab", name=None, **options):
        """A notebook, new unless it is named, in `lab` or `notebook`. Options are those of a browser context."""
        name = name or self.new_notebook()
        page, faults = watched_page(browser, **options)
        page.goto(self.address(app, name))
        page.wait_for_function(IS_READY)
        if app == "lab":
            page.evaluate("window.jupyterapp.shell.collapseLeft()")
        else:
            # Notebook 7 logs errors of its own while it starts, before any cell has run or any output is shown.
            page.wait_for_timeout(1000)
            faults[:] = [fault for fault in faults if "/notebook_core." not in fault]
        return Notebook(page, faults, self.folder / name)


class Notebook:
    def __init__(self, page, faults, path):
        self.page, self.faults, self.path = page, faults, path

    def run(self, source, may_fail=False):
        """Run a new cell to its end, and return the locator of its output."""
        index = self.page.evaluate(RUN_CELL, source)
        output = self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-Cell-outputArea")
        errors = output.locator('[data-mime-type="application/vnd.jupyter.error"]')
        assert may_fail or not errors.count(), errors.inner_text()
        return output

    def value(self, expression):
        """What an expression comes to in the kernel. Its repr must be a literal."""
        reply = self.page.evaluate(_EVALUATE, f"repr({expression})")
        assert reply["status"] == "ok", f"{expression}: {reply['ename']}: {reply['evalue']}"
        return ast.literal_eval(ast.literal_eval(reply["data"]["text/plain"]))

    def until(self, expression, expected=True):
        wait_for(
            lambda: self.value(expression) == expected,
            lambda: f"{expression} to be {expected!r}; it is {self.value(expression)!r}",
        )

    def command(self, name, **arguments):
        """Carry out one of Jupyter's own commands."""
        self.page.evaluate("async ([n, a]) => { await window.jupyterapp.commands.execute(n, a); }", [name, arguments])

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def clear(self):
        """Remove all cells. The kernel keeps its variables."""
        self.page.evaluate("""() => {
            const cells = window.jupyterapp.shell.currentWidget.content.model.sharedModel;
            cells.deleteCellRange(0, cells.cells.length);
        }""")

    def close(self):
        self.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        self.page.context.close()


class Drawing:
    """One of the visible canvases inside a locator, once it is drawn."""

    def __init__(self, within, index=0):
        self.canvas = within.locator("canvas.gi-canvas:visible").nth(index)
        self.page = self.canvas.page
        expect(self.canvas).to_have_attribute("data-drawn", re.compile(r"\d+"))

    def _read(self, body, argument=None):
        script = f"(canvas, argument) => {{ const stage = canvas.stage; stage.paint(); {body} }}"
        return self.canvas.evaluate(script, argument)

    def state(self):
        """The camera, and the keys of the boxes: the names of ops, of folded blocks, and of tensors at the ends."""
        return self._read("""
            const {camera: {x, y, zoom}, look, scene} = stage, named = (boxes) => [...boxes].map((i) => scene.keys[i]);
            const isOp = (i) => scene.box(i).kind === "op", all = [...scene.keys.keys()];
            return {
                camera: {x, y, zoom},
                boxes: scene.keys,
                in_view: named(scene.boxesIn(stage.camera.view)),
                selected: named(look.selected),
                lit: look.lit && named(all.filter((i) => isOp(i) && look.lit.has(i))),
                revealed: named(all.filter((i) => isOp(i) && !(look.order?.[i] > look.revealed))),
            };""")

    def until(self, key, expected):
        """Wait for a part of the state to equal `expected`, or to satisfy it if it is a function."""
        holds = expected if callable(expected) else lambda value: value == expected
        wait_for(lambda: holds(self.state()[key]), lambda: f"{key} to be {expected!r}; it is {self.state()[key]!r}")

    def mark(self, name):
        """The colour, glyph and label of a box."""
        return self._read("return stage.look.markOf(argument);", self._index(name))

    def _index(self, name, kind=None):
        """An op and a tensor may share a name; the op is meant unless `kind` says otherwise."""
        index = self._read(
            """const [name, kind] = argument, kinds = kind ? [kind] : stage.scene.kinds;
            const find = (k) => stage.scene.keys.findIndex((key, i) => key === name && stage.scene.box(i).kind === k);
            return kinds.map(find).find((i) => i >= 0) ?? -1;""",
            [name, kind],
        )
        assert index >= 0, f"There is no box for {name!r}."
        return index

    def position(self, name, kind=None):
        """Where a box's header is on the canvas, after bringing it into view."""
        return self._read(
            """stage.reveal([argument]); stage.paint();
            const {x, y, w} = stage.scene.rect(argument), [left, top] = stage.camera.toScreen(x + w / 2, y + 12);
            return {x: left, y: top};""",
            self._index(name, kind),
        )

    def click(self, name, kind=None, **options):
        self.canvas.click(position=self.position(name, kind), **options)

    def double_click(self, name):
        self.canvas.dblclick(position=self.position(name))
