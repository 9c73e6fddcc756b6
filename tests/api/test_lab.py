"""The `lab` command: the user's copies of the notebooks, and the server."""

import json
import os
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

import nbformat
import pytest

from inspector.cli.lab import prepare
from inspector.cli.parser import parse
from tests.api.processes import disk_full_at


def opened_by(notebook):
    namespace = {}
    exec(nbformat.read(notebook, as_version=4).cells[0].source.removesuffix("show(graph)"), namespace)
    return namespace["graph"]


def test_lab_never_copies_over_an_edited_notebook(folder):
    tour = prepare(folder / "mine", parse(["lab"]))
    assert nbformat.read(tour, as_version=4).cells
    tour.write_text("edited")
    assert prepare(folder / "mine", parse(["lab"])).read_text() == "edited"


@pytest.mark.linux
def test_a_full_disk_leaves_no_half_notebook(folder, command):
    done = command("lab --dir mine", preexec_fn=disk_full_at(100))
    assert (done.returncode, "--dir" in done.stderr) == (2, True)
    assert not list(Path("mine").iterdir())


def test_lab_writes_a_notebook_for_a_model_whatever_its_name(folder):
    name = 'it\'s "à" $(model).onnx'
    Path("classifier.onnx").rename(name)
    notebook = prepare(folder / "mine", parse(["lab", name]))
    assert opened_by(notebook).title == name
    assert prepare(folder / "mine", parse(["lab", name])) == notebook
    assert prepare(folder / "mine", parse(["lab", name, "--shape=image=2,1,24,24"])) != notebook


def test_the_notebook_opens_the_model_as_the_arguments_say(folder, monkeypatch):
    Path("mine").mkdir()
    Path("mine/classifier.ipynb").write_text("[]")
    Path("classifier.caffemodel").rename("trained.bin")
    line = "lab classifier.prototxt --start join trained.bin --port=8899 --end add --shape join=2,16,5,5"
    notebook = prepare(folder / "mine", parse(line.split()))
    monkeypatch.chdir("mine")
    graph = opened_by(notebook)
    assert (graph.files[1].name, graph.tensor("add").shape) == ("trained.bin", (2, 16, 5, 5))
    assert Path("classifier.ipynb").read_text() == "[]"


@pytest.fixture
def server(folder):
    """What Jupyter records of a server that `lab` started, with none of this machine's settings."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JUPYTER")}
    environment |= {f"JUPYTER_{kind}_DIR": str(folder / "jupyter") for kind in ("CONFIG", "DATA", "RUNTIME")}
    arguments = [sys.executable, "-m", "inspector", "lab", "--dir", "my nötebooks", "--no-browser", "--port=0"]
    with subprocess.Popen(arguments, env=environment) as process:
        record = folder / "jupyter" / f"jpserver-{process.pid}.json"
        try:
            while not (record.exists() and record.read_text().endswith("}")):
                assert process.poll() is None
                time.sleep(0.1)
            yield json.loads(record.read_text())
        finally:
            process.terminate()


@pytest.mark.linux
def test_the_server_wants_its_token_and_listens_on_loopback_only(server):
    def answer(headers):
        connection = HTTPConnection("127.0.0.1", server["port"], timeout=60)
        connection.request("GET", "/api/contents/tour.ipynb", headers=headers)
        with connection.getresponse() as response:
            status = response.status
        connection.close()
        return status

    assert server["hostname"] == "localhost"
    assert answer({"Authorization": f"token {server['token']}"}) == 200
    assert answer({}) == 403
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    addresses = {row[1] for row in sockets if row[1].endswith(f":{server['port']:04X}")}
    assert addresses == {f"0100007F:{server['port']:04X}"}  # 127.0.0.1
