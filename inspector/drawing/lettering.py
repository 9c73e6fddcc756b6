"""Many short texts on a matplotlib renderer.

matplotlib takes half a millisecond to set a text in an embedded font, and a large model has 75,000 texts. So a PDF has
them in Helvetica, which needs no setting. A picture has each distinct one as an outline that is stamped in all its
places, and so has a PDF where Helvetica lacks a letter. No text goes through the parser of formulas.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
from matplotlib.backend_bases import GraphicsContextBase, RendererBase
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, IdentityTransform

SETTINGS = {"svg.fonttype": "none", "pdf.use14corefonts": True}
"""The rcParams under which the file must be saved."""

_DEJAVU = ("DejaVu Sans", "sans-serif")

_FONT_SCALE = 0.9
"""DejaVu Sans, which comes with matplotlib, is wider than the fonts that the boxes are sized for."""

_PLAIN_BRACKETS = str.maketrans("⟨⟩", "‹›")


class Style(NamedTuple):
    colour: str
    size: float
    is_bold: bool = False


class Lettering:
    """Collects texts, and then writes them to a file of this kind."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._places: dict[tuple[str, Style], list[tuple[float, float]]] = defaultdict(list)
        self._outline = cache(_outline)

    def add(self, text: str, x: float, baseline: float, style: Style) -> None:
        if text:
            self._places[text, style].append((x, baseline))

    def write(self, renderer: RendererBase, context: GraphicsContextBase, transform: Affine2D) -> None:
        """Write all that was added since the last time. `transform` leads from its places to the renderer's."""
        zoom = transform.get_matrix()[0, 0]
        context.set_linewidth(0)
        for (text, style), places in self._places.items():
            size, points = style.size * zoom, transform.transform(places)
            context.set_foreground(style.colour)
            if self._kind == "svg":
                font = FontProperties(family=_DEJAVU, weight=_weight(style), size=size * _FONT_SCALE)
                for x, y in points.tolist():
                    renderer.draw_text(context, x, renderer.get_canvas_width_height()[1] - y, text, font, 0)
            elif self._kind == "pdf" and _is_in_helvetica(plain := text.translate(_PLAIN_BRACKETS)):
                font = FontProperties(family=["Helvetica"], weight=_weight(style, "medium"), size=size)
                for x, y in points.tolist():
                    renderer.draw_text(context, x, y, plain, font, 0)
            else:
                outline = self._outline(text, _weight(style))
                scale = Affine2D().scale(size * _FONT_SCALE / text_to_path.FONT_SCALE)
                renderer.draw_markers(context, outline, scale, Path(points), IdentityTransform(), to_rgba(style.colour))
        self._places.clear()


def _weight(style: Style, usual: str = "normal") -> str:
    return "bold" if style.is_bold else usual


def _is_in_helvetica(text: str) -> bool:
    return len(text.encode("cp1252", "ignore")) == len(text)


def _outline(text: str, weight: str) -> Path:
    vertices, codes = text_to_path.get_text_path(FontProperties(family=_DEJAVU, weight=weight), text)
    return Path(np.reshape(vertices, (-1, 2)), codes if len(codes) else None)
