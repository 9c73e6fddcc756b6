"""The scene painted by matplotlib, for files and for notebooks that have no kernel."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox

from inspector.base.progress import track
from inspector.drawing.boxes import GLYPH_ROOM, HEADER, LINE, PADDING, TEXT_CHARACTER, TEXT_SIZE, TITLE_SIZE, Box
from inspector.drawing.colouring import Colouring, Mark
from inspector.drawing.labels import clipped
from inspector.drawing.layout import ARROW
from inspector.drawing.lettering import SETTINGS, Lettering, Style
from inspector.drawing.scene import Scene
from inspector.drawing.sheet import MARGIN, Sheet, excerpt, fitted, in_columns

_RADIUS = 6
_LEGEND_ROW = 18
_TEXT, _MUTED, _EDGE, _PANEL = "#1d2329", "#5f6975", "#7d8691", "#f6f7f9"

_LONGEST = {"png": 16_000, "pdf": 14_000, "svg": math.inf}
"""Readers of PDF take no longer page, and image viewers no longer picture. A taller scene goes on in columns."""

_PICTURE_SIZE = (1100, 800)
_LEGIBLE_SCALE = 0.7
_MOST_PIXELS = 60e6
_SCALE_FOR_WORDS = 0.6
_SCALE_FOR_TITLES = 0.25


def paint(scene: Scene, kind: str, colouring: Colouring | None = None) -> bytes:
    """The whole scene as the contents of an `svg`, `png` or `pdf` file."""
    longest = _LONGEST[kind]
    sheet = in_columns(scene.layout, max(math.ceil(scene.layout.height / longest), 1), _heading_height(colouring))
    scale = sheet.scale_for(1.02 * longest, 1.02 * longest)
    density = min(math.sqrt(_MOST_PIXELS / math.prod(sheet.size(scale))), 2.0) if kind == "png" else 1.0
    return _Painter(scene, colouring, sheet, scale, kind, density, shows_progress=True).save()


def picture_sheet(
    scene: Scene, colouring: Colouring | None, size: tuple[int, int], place: tuple[float, float] | None = None
) -> Sheet:
    """All of the scene if it can be read at this size; or else as much as can be, from this place down."""
    heading = _heading_height(colouring)
    whole = fitted(scene.layout, size, heading)
    if whole.scale_for(*size) >= _LEGIBLE_SCALE:
        return whole
    return excerpt(scene.layout, size, heading, _LEGIBLE_SCALE, place)


def picture(
    scene: Scene, colouring: Colouring | None = None, sheet: Sheet | None = None, size: tuple[int, int] = _PICTURE_SIZE
) -> bytes:
    """A PNG of a size for a notebook."""
    sheet = sheet or picture_sheet(scene, colouring, size)
    return _Painter(scene, colouring, sheet, sheet.scale_for(*size), "png", 1.0, shows_progress=False).save()


def _heading_height(colouring: Colouring | None) -> float:
    return 26 + (_LEGEND_ROW * (len(colouring.short_legend) + 1) if colouring else 0)


class _Painter(Artist):
    """One artist for everything: an artist for each box and word would take minutes on a large model."""

    def __init__(
        self,
        scene: Scene,
        colouring: Colouring | None,
        sheet: Sheet,
        scale: float,
        kind: str,
        density: float,
        shows_progress: bool,
    ) -> None:
        """`scale` is in points for each unit of the scene, and `density` in pixels for each point."""
        super().__init__()
        self.scene, self.colouring, self.sheet, self.scale = scene, colouring, sheet, scale
        self.kind, self.density, self.shows_progress = kind, density, shows_progress
        self._detail = scale * density if kind == "png" else 1.0
        self._is_readable = self._detail >= _SCALE_FOR_WORDS
        self._marks = scene.marks(colouring)
        self._lettering = Lettering(kind)

    def save(self) -> bytes:
        width, height = self.sheet.size(self.scale)
        figure = Figure((width / 72, height / 72))
        figure.add_artist(self)
        stream = io.BytesIO()
        settings = {**SETTINGS, "svg.hashsalt": "", "savefig.bbox": None}
        with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(stream, format=self.kind, dpi=72 * self.density, facecolor="white")
        return stream.getvalue()

    def draw(self, renderer: RendererBase) -> None:
        self._renderer, self._context = renderer, renderer.new_gc()
        self._context.set_snap(False)
        self._move(MARGIN, MARGIN, 1.0)
        self._heading()
        self._lettering.write(renderer, self._context, self._transform)
        label_ys = np.array([y for _, _, y, _ in self.scene.labels] if self._is_readable else [])
        x, columns = float(MARGIN), self.sheet.columns
        for left, top, right, bottom in track(columns, "Drawing") if self.shows_progress else columns:
            self._move(x - left * self.scale, MARGIN + self.sheet.heading - top * self.scale, self.scale)
            x += (right - left) * self.scale
            if len(columns) > 1 or self.sheet.is_excerpt:
                self._context.set_clip_rectangle(Bbox(self._transform.transform([(left, bottom), (right, top)])))
            self._column(top, bottom, label_ys)
            self._lettering.write(renderer, self._context, self._transform)
        self._context.restore()

    def _move(self, x: float, y: float, scale: float) -> None:
        """Put the origin here on the sheet."""
        height = self.sheet.size(self.scale)[1]
        self._transform = Affine2D().scale(scale, -scale).translate(x, height - y).scale(self.density)
        self._zoom = scale

    def _heading(self) -> None:
        write = self._lettering.add
        write(
            clipped(self.scene.graph.title, 44) + ", in part" * self.sheet.is_excerpt,
            0,
            10,
            Style(_TEXT, 14, is_bold=True),
        )
        if self.colouring:
            write(clipped(self.colouring.title, 50), 0, 30, Style(_MUTED, 12))
            for row, mark in enumerate(self.colouring.short_legend):
                top = 37 + _LEGEND_ROW * row
                self._shape(_rounded(np.array([(0, top, 16, 15)]), 3), mark.colour)
                write(mark.glyph, 4, top + 11.5, Style(mark.ink, 11))
                write(clipped(mark.label, 50), 22, top + 11.5, Style(_TEXT, 12))

    def _column(self, top: float, bottom: float, label_ys: np.ndarray) -> None:
        """All that lies between two heights of the scene."""
        layout = self.scene.layout
        starts, ends = layout.points[layout.starts[:-1], 1], layout.points[layout.starts[1:] - 1, 1] + ARROW
        self._edges(np.flatnonzero((starts < bottom) & (ends > top)))
        shown = np.flatnonzero((layout.rects[:, 1] < bottom) & (layout.rects[:, 1] > top))
        self._boxes(shown)
        for index in shown if self._detail >= _SCALE_FOR_TITLES else ():
            self._words(self.scene.boxes[index], layout.rects[index].tolist(), self._marks[index])
        for index in np.flatnonzero((label_ys < bottom) & (label_ys > top)):
            _, x, y, text = self.scene.labels[index]
            self._lettering.add(text, x, y, Style(_MUTED, TEXT_SIZE - 0.5))

    def _edges(self, edges: np.ndarray) -> None:
        layout = self.scene.layout
        for batch in np.array_split(edges, len(edges) // 500 + 1) if len(edges) else ():
            self._shape(_curves(layout.points, layout.starts[batch], layout.starts[batch + 1]), None, _EDGE, 1.2)
            heads = layout.points[layout.starts[batch + 1] - 1, None] + np.array([(-3.5, 0), (3.5, 0), (0, ARROW)])
            self._shape(Path.make_compound_path_from_polys(heads), _EDGE)

    def _boxes(self, shown: np.ndarray) -> None:
        groups: dict[Mark | None, list[int]] = defaultdict(list)
        for index in shown.tolist():
            groups[self._marks[index]].append(index)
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
        write = self._lettering.add
        if box.kind == "stub":
            write(box.title, left, baseline, Style(_MUTED, TEXT_SIZE))
            return
        glyph = (mark and mark.glyph) or "⚠" * box.has_problem
        if not self._is_readable:
            title = f"{box.title} {glyph}".strip()
            size = min(0.95 * HEADER, (width - 2 * PADDING) / len(title or " ") / 0.62)
            write(title, left, y + height / 2 + size / 3, Style(ink, size, is_bold=True))
            return
        write(box.title, left, baseline, Style(ink, TITLE_SIZE, is_bold=True))
        right = x + width - PADDING - GLYPH_ROOM * (1 if glyph else 0.3)
        write(glyph, right + 5, baseline, Style(ink, TITLE_SIZE))
        write(box.name, right - len(box.name) * TEXT_CHARACTER, baseline, Style(ink, TEXT_SIZE))
        for row, line in enumerate(box.lines, 1):
            write(line, left, y + HEADER + row * LINE, Style(_TEXT, TEXT_SIZE))

    def _shape(self, path: Path, fill: str | None, outline: str | None = None, width: float = 1.0) -> None:
        self._context.set_foreground(outline or fill or _TEXT)
        self._context.set_linewidth(max(width * self._zoom, 0.4) if outline else 0)
        self._renderer.draw_path(self._context, path, self._transform, to_rgba(fill) if fill else None)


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
