"""What `show()` offers when it is given no model: the examples, a path, and an upload."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import inspector
from inspector.base.errors import InputError
from inspector.base.text import count
from inspector.drawing.markup import action, button, muted
from inspector.graph import FORMATS, Graph
from widgets.activity import Activity
from widgets.lifetime import HStack, VStack
from widgets.markup import Markup
from widgets.model_view import ModelView
from widgets.uploader import Uploader

if TYPE_CHECKING:
    from widgets.picture import SavedPicture

_MOST_NEARBY = 12
_PATH_HTML = (
    f'<input {action("file")} aria-label="Path" spellcheck="false" '
    'placeholder="Path of an .onnx, .prototxt or .caffemodel file, then Enter">'
)


class Picker(VStack):
    view: ModelView | None = None
    """The view of the model that was opened last."""
    picture: "SavedPicture | None" = None

    def __init__(self, load: Callable[..., Graph], **view_options: Any) -> None:
        """`load` takes one or two paths."""
        self._load, self._view_options = load, view_options
        self._activity = activity = Activity()
        self.uploader = Uploader(activity, self._open_upload)
        actions = {
            "example": lambda title: self._open(inspector.examples.MODELS[title]),
            "file": lambda name: self._open(lambda: load(name.strip())) if name.strip() else None,
        }
        choices = Markup(_choices_html(), activity, actions)
        path = HStack([Markup(_PATH_HTML, activity, actions), self.uploader], "gi-path")
        self._form = VStack([choices, path], "gi-picker")
        super().__init__([self._form, activity])

    def _open(self, make: Callable[[], Graph], drops_edits: bool = False) -> None:
        with self._activity.running("Opening the model"):
            if self.view is not None and self.view.comm and (edits := self.view.session.edits) and not drops_edits:
                self._activity.offer("Open it anyway", lambda: self._open(make, drops_edits=True))
                raise InputError(
                    f"That would close {self.view.graph.title}, with its {count(len(edits), 'edit')}. "
                    "Save it first, or copy the Python from its Edits tab."
                )
            view = ModelView(make(), before_work=self._adopt, **self._view_options)
            if self.picture:
                self.picture.follow(view.graph_view)

    def _adopt(self, view: ModelView) -> None:
        earlier, self.view = self.view, view
        self.children = (self._form, self._activity, view)
        if earlier is not None:
            earlier.close()

    def _open_upload(self, paths: list[Path]) -> None:
        models = paths  # Two files may be a model and its weights under any names. Other extras are external data.
        for format in FORMATS.usable():
            if own := [path for path in paths if path.suffix.lower() in format.suffixes]:
                models = own if len(paths) > len(format.suffixes) else paths
                break
        if len(models) > 2:
            raise InputError("Upload one model at a time: an ONNX file with its data, or a prototxt with its weights.")
        self._open(lambda: self._load_uploaded(self._with_open_half(models)))

    def _with_open_half(self, models: list[Path]) -> list[Path]:
        """A lone weights file joins the open net if that lacks weights or has its name; and the other way round."""
        if self.view is None or len(models) > 1 or not self.view.original.files:
            return models
        graph, (new,) = self.view.original, models
        main, *companions = FORMATS[graph.format].suffixes
        first, suffix = graph.files[0], new.suffix.lower()
        is_half = len(graph.files) == 1
        if suffix in companions and first.suffix.lower() == main and (is_half or new.stem == first.stem):
            return [first, new]
        return [new, first] if suffix == main and is_half and first.suffix.lower() in companions else models

    def _load_uploaded(self, paths: list[Path]) -> Graph:
        """Messages call the files by their own names, without the scratch folder."""
        try:
            graph = self._load(*paths)
        except InputError as error:
            message = str(error)
            for path in paths:
                message = message.replace(f"{path.parent}{os.sep}", "")
            raise InputError(message) from error
        companions = FORMATS[graph.format].suffixes[1:]
        if companions and len(graph.files) == 1 and graph.blocking:
            graph = replace(graph, notes=(f"Upload its {companions[0]} next, and the weights are added.", *graph.notes))
        return graph

    def close(self) -> None:
        super().close()
        self.view = self.picture = None

    def __repr__(self) -> str:
        return "<A picker of models>"


def _choices_html() -> str:
    examples = "".join(button(title, "example", title) for title in inspector.examples.MODELS)
    main = {format.suffixes[0] for format in FORMATS.usable()}
    nearby = sorted(path.name for path in Path().glob("*") if path.suffix.lower() in main)
    files = "".join(button(name, "file", name) for name in nearby[:_MOST_NEARBY])
    rows = [("Examples", examples), ("In this folder", files)]
    return "<b>Open a model</b>" + "".join(f'<div class="gi-buttons">{muted(t)}{b}</div>' for t, b in rows if b)
