"""The picture that a saved notebook shows in place of a view, when it is opened without its kernel."""

import base64
import html
import io
import secrets
from typing import Any

from IPython.display import display

from widgets.canvas import Canvas

_WIDTH, _HEIGHT = 1100, 800


class SavedPicture:
    """A picture inside a widget's own output is lost when the notebook is opened again, so it is an output of its own.

    A live canvas hides it by its class, in any host.
    """

    def __init__(self) -> None:
        """It takes its place among the cell's outputs now, and is empty until it follows a view."""
        self._name = f"gi-picture-{secrets.token_hex(6)}"
        self._output = display({"text/plain": ""}, raw=True, display_id=True)
        self._shown: list[tuple[Any, ...]] = []
        self._data: dict[str, str] = {}

    def follow(self, *canvases: Canvas) -> None:
        """Show these side by side, now and whenever one has come to rest."""
        for canvas in canvases:
            canvas.keep_picture(self._name, lambda: self._update(canvases))
        self._update(canvases)

    def _update(self, canvases: tuple[Canvas, ...]) -> dict[str, str]:
        from inspector.drawing.painting import picture, picture_sheet

        size = (_WIDTH // len(canvases), _HEIGHT)
        views = [(c.scene, c.colouring, picture_sheet(c.scene, c.colouring, size, c.place)) for c in canvases]
        if views == self._shown:
            return self._data
        self._shown = views
        image = base64.b64encode(_joined([picture(*view, size) for view in views])).decode()
        text = f"Picture of {' and '.join(repr(canvas.graph.title) for canvas in canvases)}"
        tag = f'<img class="gi-picture {self._name}" alt="{html.escape(text)}" src="data:image/png;base64,{image}">'
        self._data = {"text/html": tag, "image/png": image, "text/plain": f"<{text}>"}
        self._output.update(self._data, raw=True)
        return self._data


def _joined(files: list[bytes]) -> bytes:
    from PIL import Image

    if len(files) == 1:
        return files[0]
    images = [Image.open(io.BytesIO(file)) for file in files]
    whole = Image.new("RGB", (sum(image.width for image in images), max(image.height for image in images)), "white")
    for index, image in enumerate(images):
        whole.paste(image, (sum(earlier.width for earlier in images[:index]), 0))
    whole.save(stream := io.BytesIO(), "png")
    return stream.getvalue()
