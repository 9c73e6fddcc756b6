"""Files from the browser's machine, in pieces: Jupyter drops the connection on a message of more than 10 MB."""

import base64
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import traitlets

from inspector.drawing.assets import script
from widgets.activity import Activity
from widgets.base import WEB, ActionWidget


class Uploader(ActionWidget):
    """Weights are read from their files when they are needed, so uploads stay on disk until this is closed."""

    _esm = script(WEB / "uploader.js")

    tip = traitlets.Unicode("An ONNX file, or a prototxt with its caffemodel").tag(sync=True)

    def __init__(self, activity: Activity, on_upload: Callable[[list[Path]], object]) -> None:
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._folder = Path()
        actions = {
            "begin": self._begin,
            "piece": self._add_piece,
            "end": lambda _: on_upload(sorted(self._folder.iterdir())),
        }
        super().__init__(activity, actions)

    def _begin(self, _value: object) -> None:
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="graph-inspector-")
        self._folder = Path(tempfile.mkdtemp(dir=self._scratch.name))

    def _add_piece(self, piece: Mapping[str, Any]) -> None:
        is_kept = False
        try:
            with (self._folder / Path(piece["name"]).name).open("ab") as stream:
                stream.write(base64.b64decode(piece["base64"]))
            is_kept = True
        finally:
            self.send({"kept": is_kept})

    def close(self) -> None:
        super().close()
        if self._scratch is not None:
            self._scratch.cleanup()
