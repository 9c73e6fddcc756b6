"""Drawings as files."""

from pathlib import Path
from typing import TYPE_CHECKING

from inspector.base.errors import InputError
from inspector.base.files import PathLike, staged
from inspector.drawing.colouring import Colouring, by_error, by_status
from inspector.drawing.scene import Scene, build_scene
from inspector.graph import Graph

if TYPE_CHECKING:
    from inspector.comparison import Report
    from inspector.conversion import Conversion

KINDS = ("svg", "png", "pdf", "html")


def save_drawing(
    graph: Graph,
    path: PathLike,
    conversion: "Conversion | None" = None,
    report: "Report | None" = None,
    colouring: Colouring | None = None,
) -> None:
    """Draw a graph as .svg, .png, .pdf, or an interactive .html page that needs nothing else.

    Ops are coloured by `colouring`, or else by the report's errors, the conversion's status, or their family.
    """
    kind = drawing_kind(path)
    if colouring is None and report is not None:
        colouring = by_error(report)
    if colouring is None and conversion is not None:
        colouring = by_status(conversion)
    save_scene(build_scene(graph), path, kind, colouring, conversion)


def drawing_kind(path: PathLike) -> str:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in KINDS:
        raise InputError(f"{path}: a drawing is saved as .svg, .png, .pdf or .html. End the name with one of them.")
    return kind


def save_scene(
    scene: Scene, path: PathLike, kind: str, colouring: Colouring | None, conversion: "Conversion | None"
) -> None:
    with staged(path, keep=scene.graph.files) as stand_in:
        stand_in.write_bytes(render(scene, kind, colouring, conversion))


def render(scene: Scene, kind: str, colouring: Colouring | None, conversion: "Conversion | None" = None) -> bytes:
    """The contents of a file of one of the KINDS."""
    if kind == "html":
        from inspector.drawing.page import page_html

        return page_html(scene, colouring, conversion).encode(errors="replace")
    from inspector.drawing.painting import paint

    return paint(scene, kind, colouring)
