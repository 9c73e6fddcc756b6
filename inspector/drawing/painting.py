"""The scene painted by matplotlib, for files and for notebooks that have no kernel."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, cast

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox

from inspector.base.progress import track
from inspector.drawing.boxes import GLYPH_ROOM, HEADER, LINE, PADDING, TEXT_CHARACTER, TEXT_SIZE, TITLE_SIZE, Box
from inspector.drawing.colouring import Colouring, Mark
from inspector.drawing.labels import clipped
from inspector.drawing.layout import ARROW
from inspector.drawing.scene import Scene

_MARGIN = 20
_LABEL_ROOM = 70
_RADIUS = 6
_TEXT, _MUTED, _EDGE, _PANEL = "#1d2329", "#5f6975", "#7d8691", "#f6f7f9"

_FONT_SCALE = 0.9
"""DejaVu Sans, which comes with matplotlib, is wider than the fonts that the boxes are sized for."""

_LONGEST = {"png": 16_000, "pdf": 14_000, "svg": math.inf}
"""Readers of PDF take no longer page, and image viewers no longer picture. A taller scene goes on in columns."""

_MOST_PIXELS = 60e6
_SCALE_FOR_WORDS = 0.6
_SCALE_FOR_TITLES = 0.25


class _Sheet(NamedTuple):
    """A scene cut into columns that stand side by side, as text does in a newspaper."""

    columns: list[tuple[float, float, float, float]]
    """The left, top, right and bottom of each, in the scene."""
    heading: float
    """The height of the title and the legend, which keep their size however small the scene is painted."""

    def size(self, scale: float) -> tuple[float, float]:
        width = sum(right - left for left, _, right, _ in self.columns)
        height = max(bottom - top for _, top, _, bottom in self.columns)
        return max(width * scale, 340) + 2 * _MARGIN, height * scale + self.heading + 2 * _MARGIN

    def scale_for(self, width: float, height: float) -> float:
        """The largest scale, up to 1, at which it fits."""
        across = sum(right - left for left, _, right, _ in self.columns)
        down = max(bottom - top for _, top, _, bottom in self.columns)
        return min((width - 2 * _MARGIN) / across, (height - self.heading - 2 * _MARGIN) / down, 1.0)


def _sheet(scene: Scene, colouring: Colouring | None, count: int) -> _Sheet:
    """Columns end just above a row, so no box is cut, and each is as wide as its own part."""
    layout = scene.layout
    heading = 26 + (18 * (len(colouring.legend[:16]) + 1) if colouring else 0)
    if not scene.boxes:
        return _Sheet([(0, 0, 1, 1)], heading)
    rows = np.unique(layout.rects[:, 1])
    firsts = np.unique(np.searchsorted(rows, np.arange(count) * layout.height / count).clip(max=len(rows) - 1))
    cuts = [*(rows[firsts] - 2 * ARROW).tolist(), layout.height + 2]
    pieces = np.setdiff1d(np.arange(len(layout.points)), layout.starts[1:] - 1)
    ends = np.sort([layout.points[pieces], layout.points[pieces + 1]], axis=0)
    low = np.concatenate([layout.rects[:, :2], ends[0]])
    high = np.concatenate([layout.rects[:, :2] + layout.rects[:, 2:], ends[1]])
    columns = []
    for top, bottom in pairwise(cuts):
        inside = (low[:, 1] < bottom) & (high[:, 1] > top)
        columns.append((float(low[inside, 0].min()) - 2, top, float(high[inside, 0].max()) + _LABEL_ROOM, bottom))
    return _Sheet(columns, heading)


def paint(scene: Scene, kind: str, colouring: Colouring | None = None) -> bytes:
    """The whole scene as the contents of an `svg`, `png` or `pdf` file."""
    sheet = _sheet(scene, colouring, max(math.ceil(scene.layout.height / _LONGEST[kind]), 1))
    scale = sheet.scale_for(1.02 * _LONGEST[kind], 1.02 * _LONGEST[kind])
    width, height = sheet.size(scale)
    density = min(math.sqrt(_MOST_PIXELS / (width * height)), 2.0) if kind == "png" else 1.0
    return _save(_Painter(scene, colouring, sheet, scale, shows_progress=True), kind, density)


def picture(scene: Scene, colouring: Colouring | None = None, size: tuple[int, int] = (1100, 800)) -> bytes:
    """A PNG of the whole scene that fits this size, in as many columns as make it largest."""
    best = _sheet(scene, colouring, 1)
    for count in (2, 3, 4, 5, 6, 8, 10, 13, 16, 22, 32, 48):
        sheet = _sheet(scene, colouring, count)
        if sheet.scale_for(*size) < best.scale_for(*size) * 1.1 and best.scale_for(*size) > 0.8:
            break
        best = max(best, sheet, key=lambda one: one.scale_for(*size))
    return _save(_Painter(scene, colouring, best, best.scale_for(*size)), "png")


def _save(painter: "_Painter", kind: str, density: float = 1.0) -> bytes:
    width, height = painter.sheet.size(painter.scale)
    figure = Figure((width / 72, height / 72))
    figure.add_artist(painter)
    stream = io.BytesIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "", "savefig.bbox": None, "pdf.fonttype": 42}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(stream, format=kind, dpi=72 * density, facecolor="white")
    return stream.getvalue()


class _Painter(Artist):
    """One artist for everything: an artist for each box and word would take minutes on a large model.

    Words go to the renderer as they are, so `$` never starts a formula.
    """

    def __init__(
        self, scene: Scene, colouring: Colouring | None, sheet: _Sheet, scale: float, shows_progress: bool = False
    ) -> None:
        super().__init__()
        self.shows_progress = shows_progress
        self.scene, self.colouring, self.sheet, self.scale = scene, colouring, sheet, scale
        self._fonts: dict[tuple[float, bool], FontProperties] = {}

    def draw(self, renderer: RendererBase) -> None:
        self._renderer, self._context = renderer, renderer.new_gc()
        self._density = cast(float, renderer.points_to_pixels(1.0))
        detail = self.scale * self._density if isinstance(renderer, RendererAgg) else 1.0
        self._is_readable = detail >= _SCALE_FOR_WORDS
        layout, marks = self.scene.layout, self.scene.marks(self.colouring)
        self._move(_MARGIN, _MARGIN, 1.0)
        self._heading()
        starts, ends = layout.points[layout.starts[:-1], 1], layout.points[layout.starts[1:] - 1, 1] + ARROW
        label_ys = np.array([y for _, _, y, _ in self.scene.labels] if self._is_readable else [])
        x, columns = float(_MARGIN), self.sheet.columns
        for left, top, right, bottom in track(columns, "Drawing") if self.shows_progress else columns:
            self._move(x - left * self.scale, _MARGIN + self.sheet.heading - top * self.scale, self.scale)
            x += (right - left) * self.scale
            if len(columns) > 1:
                self._context.set_clip_rectangle(Bbox(self._transform.transform([(left, bottom), (right, top)])))
            self._edges(np.flatnonzero((starts < bottom) & (ends > top)))
            shown = np.flatnonzero((layout.rects[:, 1] < bottom) & (layout.rects[:, 1] > top))
            self._boxes(shown, marks)
            for index in shown if detail >= _SCALE_FOR_TITLES else ():
                self._words(self.scene.boxes[index], layout.rects[index].tolist(), marks[index])
            for index in np.flatnonzero((label_ys < bottom) & (label_ys > top)):
                _, label_x, label_y, text = self.scene.labels[index]
                self._text(text, label_x, label_y, _MUTED, TEXT_SIZE - 0.5)
        self._context.restore()

    def _move(self, x: float, y: float, scale: float) -> None:
        """Put the origin here on the sheet."""
        height = self.sheet.size(self.scale)[1]
        self._transform = Affine2D().scale(scale, -scale).translate(x, height - y).scale(self._density)
        self._zoom = scale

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
        x, y, width, height = rect
        left, baseline, ink = x + PADDING, y + HEADER / 2 + 4, mark.ink if mark else _TEXT
        if box.kind == "stub":
            self._text(box.title, left, baseline, _MUTED, TEXT_SIZE)
            return
        glyph = (mark and mark.glyph) or "⚠" * box.has_problem
        if not self._is_readable:
            title = f"{box.title} {glyph}".strip()
            size = min(0.95 * HEADER, (width - 2 * PADDING) / len(title or " ") / 0.62)
            self._text(title, left, y + height / 2 + size / 3, ink, size, is_bold=True)
            return
        self._text(box.title, left, baseline, ink, TITLE_SIZE, is_bold=True)
        right = x + width - PADDING - GLYPH_ROOM * (1 if glyph else 0.3)
        self._text(glyph, right + 5, baseline, ink, TITLE_SIZE)
        self._text(box.name, right - len(box.name) * TEXT_CHARACTER, baseline, ink, TEXT_SIZE)
        for row, line in enumerate(box.lines, 1):
            self._text(line, left, y + HEADER + row * LINE, _TEXT, TEXT_SIZE)

    def _shape(self, path: Path, fill: str | None, outline: str | None = None, width: float = 1.0) -> None:
        self._context.set_foreground(outline or fill or _TEXT)
        self._context.set_linewidth(max(width * self._zoom, 0.4) if outline else 0)
        self._renderer.draw_path(self._context, path, self._transform, to_rgba(fill) if fill else None)

    def _text(self, text: str, x: float, y: float, colour: str, size: float, is_bold: bool = False) -> None:
        if not text:
            return
        points = max(size * self._zoom * _FONT_SCALE, 1)
        if (points, is_bold) not in self._fonts:
            weight = "bold" if is_bold else "normal"
            self._fonts[points, is_bold] = FontProperties(
                family=["DejaVu Sans", "sans-serif"], weight=weight, size=points
            )
        x, y = self._transform.transform((x, y))
        if self._renderer.flipy():
            y = self._renderer.get_canvas_width_height()[1] - y
        self._context.set_foreground(colour)
        self._renderer.draw_text(self._context, x, y, text, self._fonts[points, is_bold], 0)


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
