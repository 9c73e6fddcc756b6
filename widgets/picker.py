"""What `show()` offers when it is given no model: the examples, a path, and an upload."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets

import inspector
from inspector.base.errors import InputError
from inspector.drawing.markup import button, muted
from inspector.graph import Graph
from widgets.activity import Activity
from widgets.lifetime import Column, Row
from widgets.markup import Markup
from widgets.model_view import ModelView

_MODEL_SUFFIXES = (".onnx", ".prototxt", ".caffemodel")
_MOST_NEARBY = 12


class Picker(Column):
    view: ModelView | None = None
    """The view of the model that was opened last."""

    def __init__(self, load: Callable[..., Graph], **view_options: Any) -> None:
        """`load` takes one or two paths."""
        self._load, self._view_options = load, view_options
        self._uploads: tempfile.TemporaryDirectory[str] | None = None
        self._activity = activity = Activity()
        self._path = ipywidgets.Text(placeholder="Path of an .onnx, .prototxt or .caffemodel file")
        self._path.continuous_update = False
        self._path.observe(activity.guard(self._open_path), "value")
        opener = ipywidgets.Button(description="Open")
        opener.on_click(activity.guard(self._open_path))
        self._upload = ipywidgets.FileUpload(multiple=True, tooltip="An ONNX file, or a prototxt with its caffemodel")
        self._upload.observe(activity.guard(self._open_upload), "value")
        actions = {
            "example": lambda title: self._open(inspector.examples.MODELS[title]),
            "file": lambda name: self._open(lambda: load(name)),
        }
        choices = Markup(_choices_html(), activity, actions)
        self._form = Column([choices, Row([self._path, opener, self._upload])], "gi-picker")
        super().__init__([self._form, activity])

    def _open(self, make: Callable[[], Graph]) -> None:
        with self._activity.running("Opening the model"):
            ModelView(make(), before_work=self._adopt, **self._view_options)

    def _adopt(self, view: ModelView) -> None:
        earlier, self.view = self.view, view
        self.children = (self._form, self._activity, view)
        if earlier is not None:
            earlier.close()

    def _open_path(self, _event: object) -> None:
        if path := self._path.value.strip():
            self._open(lambda: self._load(path))

    def _open_upload(self, _change: object) -> None:
        """Weights are read from their files when they are needed, so uploads stay on disk until the picker closes."""
        if not (files := self._upload.value):
            return
        self._upload.value = ()
        self._uploads = self._uploads or tempfile.TemporaryDirectory(prefix="graph-inspector-")
        folder = Path(tempfile.mkdtemp(dir=self._uploads.name))
        paths = [folder / Path(file.name).name for file in files]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file.content)
        models = [path for path in paths if path.suffix.lower() in _MODEL_SUFFIXES] or paths
        if len(models) > 2:
            raise InputError("Upload one model at a time: an ONNX file with its data, or a prototxt with its weights.")
        self._open(lambda: self._load(*models))

    def close(self) -> None:
        super().close()
        self.view = None
        if self._uploads is not None:
            self._uploads.cleanup()

    def __repr__(self) -> str:
        return "<A picker of models>"


def _choices_html() -> str:
    examples = "".join(button(title, "example", title) for title in inspector.examples.MODELS)
    nearby = sorted(path.name for path in Path().glob("*") if path.suffix.lower() in _MODEL_SUFFIXES[:2])
    files = "".join(button(name, "file", name) for name in nearby[:_MOST_NEARBY])
    rows = [("Examples", examples), ("In this folder", files)]
    return "<b>Open a model</b>" + "".join(f'<div class="gi-buttons">{muted(t)}{b}</div>' for t, b in rows if b)
