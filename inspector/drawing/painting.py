"""The scene painted by matplotlib, for files and for notebooks that have no kernel."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox

from inspector.drawing.boxes import GLYPH_ROOM, HEADER, LINE, PADDING, TEXT_CHARACTER, TEXT_SIZE, TITLE_SIZE, Box
from inspector.drawing.colouring import Colouring, Mark
from inspector.drawing.labels import clipped
from inspector.drawing.layout import ARROW
from inspector.drawing.scene import Scene

_MARGIN = 20
_LABEL_ROOM = 90
_RADIUS = 6
_TEXT, _MUTED, _EDGE, _PANEL = "#1d2329", "#5f6975", "#7d8691", "#f6f7f9"

_FONT_SCALE = 0.9
"""DejaVu Sans, which comes with matplotlib, is wider than the fonts that the boxes are sized for."""

_LONGEST = {"png": 16_000, "pdf": 14_000, "svg": math.inf}
"""Readers of PDF take no longer page, and image viewers no longer picture. A taller scene goes on in columns."""

_MOST_PIXELS = 60e6


class _Sheet(NamedTuple):
    """A scene cut into columns that stand side by side, as text does in a newspaper. Sizes are the scene's."""

    columns: int
    column_width: float
    column_height: float
    heading: float

    @property
    def size(self) -> tuple[float, float]:
        return max(self.columns * self.column_width, 360) + _MARGIN, self.column_height + self.heading + 2 * _MARGIN


def _sheet(scene: Scene, colouring: Colouring | None, columns: int) -> _Sheet:
    width = scene.layout.width + _MARGIN + _LABEL_ROOM
    rows = len(colouring.legend[:16]) + 1 if colouring else 0
    return _Sheet(columns, width, (scene.layout.height + 8) / columns, 26 + 18 * rows)


def paint(scene: Scene, kind: str, colouring: Colouring | None = None) -> bytes:
    """The whole scene as the contents of an `svg`, `png` or `pdf` file."""
    sheet = _sheet(scene, colouring, max(math.ceil(scene.layout.height / _LONGEST[kind]), 1))
    width, height = sheet.size
    scale = min(_LONGEST[kind] / max(width, height), 1.0)
    if kind == "png":
        scale = min(2 * _LONGEST[kind] / max(width, height), math.sqrt(_MOST_PIXELS / (width * height)), 2.0)
    return _save(_Painter(scene, colouring, sheet, scale), kind)


def picture(scene: Scene, colouring: Colouring | None = None, size: tuple[int, int] = (1100, 700)) -> bytes:
    """A PNG of the whole scene that fits this size, in as many columns as make it largest."""

    def scale(sheet: _Sheet) -> float:
        return min(size[0] / sheet.size[0], size[1] / sheet.size[1], 1.0)

    sheet = max((_sheet(scene, colouring, columns) for columns in range(1, 100)), key=scale)
    return _save(_Painter(scene, colouring, sheet, scale(sheet)), "png")


def _save(painter: "_Painter", kind: str) -> bytes:
    figure = Figure([max(length * painter.scale, 1) / 72 for length in painter.sheet.size], dpi=72)
    figure.add_artist(painter)
    stream = io.BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "", "savefig.bbox": None, "pdf.fonttype": 42}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(stream, format=kind, dpi=72, facecolor="white")
    return stream.getvalue()


class _Painter(Artist):
    """One artist for everything: an artist for each box and word would take minutes on a large model.

    Words go to the renderer as they are, so `$` never starts a formula.
    """

    def __init__(self, scene: Scene, colouring: Colouring | None, sheet: _Sheet, scale: float) -> None:
        super().__init__()
        self.scene, self.colouring, self.sheet, self.scale = scene, colouring, sheet, scale
        self._fonts: dict[tuple[float, bool], FontProperties] = {}

    def draw(self, renderer: RendererBase) -> None:
        self._renderer, self._context = renderer, renderer.new_gc()
        self._is_readable = self.scale >= 0.45 or type(renderer).__name__ != "RendererAgg"
        sheet, layout = self.sheet, self.scene.layout
        marks = self.scene.marks(self.colouring)
        self._move(_MARGIN, _MARGIN)
        self._heading()
        tops, ends = layout.points[layout.starts[:-1], 1], layout.points[layout.starts[1:] - 1, 1] + ARROW
        for column in range(sheet.columns):
            top, bottom = column * sheet.column_height - 2, (column + 1) * sheet.column_height - 2
            self._move(_MARGIN + column * sheet.column_width, _MARGIN + sheet.heading - top)
            if sheet.columns > 1:
                corners = self._transform.transform([(-_MARGIN, bottom), (sheet.column_width, top)])
                self._context.set_clip_rectangle(Bbox(corners))
            self._edges(np.flatnonzero((tops < bottom) & (ends > top)))
            shown = np.flatnonzero((layout.rects[:, 1] < bottom) & (layout.rects[:, 1] + layout.rects[:, 3] > top))
            self._boxes(shown, marks)
            if self._is_readable:
                for index in shown:
                    self._words(self.scene.boxes[index], layout.rects[index].tolist(), marks[index])
                for _, x, y, text in self.scene.labels:
                    if top < y < bottom + LINE:
                        self._text(text, x, y, _MUTED, TEXT_SIZE - 0.5)
        self._context.restore()

    def _move(self, x: float, y: float) -> None:
        """Put the scene's origin here on the sheet."""
        self._transform = Affine2D().translate(x, y - self.sheet.size[1]).scale(self.scale, -self.scale)

    def _heading(self) -> None:
        self._text(clipped(self.scene.graph.title, 44), 0, 10, _TEXT, 14, is_bold=True)
        if self.colouring:
            self._text(clipped(self.colouring.title, 50), 0, 30, _MUTED, 12)
            for row, mark in enumerate(self.colouring.legend[:16]):
                self._shape(_rounded(np.array([(0, 37 + 18 * row, 16, 15)]), 3), mark.colour)
                self._text(mark.glyph, 4, 48.5 + 18 * row, mark.ink, 11)
                self._text(clipped(mark.label, 50), 22, 48.5 + 18 * row, _TEXT, 12)

    def _edges(self, edges: np.ndarray) -> None:
        layout = self.scene.layout
        for batch in np.array_split(edges, len(edges) // 500 + 1) if len(edges) else ():
            self._shape(_curves(layout.points, layout.starts[batch], layout.starts[batch + 1]), None, _EDGE, 1.2)
            heads = layout.points[layout.starts[batch + 1] - 1, None] + np.array([(-3.5, 0), (3.5, 0), (0, ARROW)])
            self._shape(Path.make_compound_path_from_polys(heads), _EDGE)

    def _boxes(self, shown: np.ndarray, marks: list[Mark | None]) -> None:
        groups: dict[Mark | None, list[int]] = defaultdict(list)
        for index in shown.tolist():
            groups[marks[index]].append(index)
        for mark, indices in groups.items():
            rects = self.scene.layout.rects[indices]
            if mark is None:
                self._shape(_rounded(rects, HEADER / 2), _PANEL, _EDGE)
                continue
            self._shape(_rounded(rects, _RADIUS), mark.colour, mark.colour)
            bodies = rects[rects[:, 3] > HEADER] + np.array([0.5, HEADER, -1, -HEADER - 0.5])
            if self._is_readable and len(bodies):
                self._shape(_rounded(bodies, _RADIUS - 0.5, top_radius=0), "white")

    def _words(self, box: Box, rect: list[float], mark: Mark | None) -> None:
        x, y, width, _ = rect
        left, baseline, ink = x + PADDING, y + HEADER / 2 + 4, mark.ink if mark else _TEXT
        if box.kind == "stub":
            self._text(box.title, left, baseline, _MUTED, TEXT_SIZE)
            return
        self._text(box.title, left, baseline, ink, TITLE_SIZE, is_bold=True)
        glyph = (mark and mark.glyph) or "⚠" * box.has_problem
        right = x + width - PADDING - GLYPH_ROOM * (1 if glyph else 0.3)
        self._text(glyph, right + 5, baseline, ink, TITLE_SIZE)
        self._text(box.name, right - len(box.name) * TEXT_CHARACTER, baseline, ink, TEXT_SIZE)
        for row, line in enumerate(box.lines, 1):
            self._text(line, left, y + HEADER + row * LINE, _TEXT, TEXT_SIZE)

    def _shape(self, path: Path, fill: str | None, outline: str | None = None, width: float = 1.0) -> None:
        self._context.set_foreground(outline or fill or _TEXT)
        self._context.set_linewidth(max(width * self.scale, 0.35) if outline else 0)
        self._renderer.draw_path(self._context, path, self._transform, to_rgba(fill) if fill else None)

    def _text(self, text: str, x: float, y: float, colour: str, size: float, is_bold: bool = False) -> None:
        if not text:
            return
        if (size, is_bold) not in self._fonts:
            points = max(size * self.scale * _FONT_SCALE, 1)
            weight = "bold" if is_bold else "normal"
            self._fonts[size, is_bold] = FontProperties(["DejaVu Sans", "sans-serif"], weight=weight, size=points)
        x, y = self._transform.transform((x, y))
        if self._renderer.flipy():
            y = self._renderer.get_canvas_width_height()[1] - y
        self._context.set_foreground(colour)
        self._renderer.draw_text(self._context, x, y, text, self._fonts[size, is_bold], 0)


def _curves(points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Path:
    """Routes as one path. Each corner takes three vertices: two controls and itself, or a move to it three times."""
    corners = np.concatenate([np.arange(start, end) for start, end in zip(starts, ends, strict=True)])
    is_first = np.isin(corners, starts)
    here, before = points[corners], points[np.where(is_first, corners, corners - 1)]
    middle = (here[:, 1] + before[:, 1]) / 2
    vertices = np.stack([np.column_stack([before[:, 0], middle]), np.column_stack([here[:, 0], middle]), here], axis=1)
    return Path(vertices.reshape(-1, 2), np.where(is_first, Path.MOVETO, Path.CURVE4).repeat(3))


def _rounded(rects: np.ndarray, radius: float, top_radius: float | None = None) -> Path:
    """Rectangles with round corners, as one path."""
    left, top = rects[:, 0], rects[:, 1]
    right, bottom = left + rects[:, 2], top + rects[:, 3]
    upper = radius if top_radius is None else top_radius

    def outline() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield from ((left, top + upper), (left, top), (left + upper, top))
        yield from ((right - upper, top), (right, top), (right, top + upper))
        yield from ((right, bottom - radius), (right, bottom), (right - radius, bottom))
        yield from ((left + radius, bottom), (left, bottom), (left, bottom - radius), (left, top + upper))

    codes = [Path.MOVETO, *[Path.CURVE3, Path.CURVE3, Path.LINETO] * 3, Path.CURVE3, Path.CURVE3, Path.CLOSEPOLY]
    return Path(np.array(list(outline())).transpose(2, 0, 1).reshape(-1, 2), np.tile(codes, len(rects)))
