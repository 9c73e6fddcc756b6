"""Drawings as files."""

from pathlib import Path
from typing import TYPE_CHECKING

from inspector.base.errors import InputError
from inspector.base.files import PathLike, staged
from inspector.drawing.colouring import by_error, by_status
from inspector.drawing.costs import Costs
from inspector.drawing.details import Details
from inspector.drawing.scene import Scene, build_scene
from inspector.graph import Graph

if TYPE_CHECKING:
    from inspector.comparison import Report
    from inspector.conversion import Conversion

KINDS = ("svg", "png", "pdf", "html")


def save_drawing(
    graph: Graph, path: PathLike, conversion: "Conversion | None" = None, report: "Report | None" = None
) -> None:
    """Draw a graph as .svg, .png, .pdf, or an interactive .html page that needs nothing else.

    Ops are coloured by the report's errors, or else by the conversion's status, or else by their family.
    """
    save_scene(build_scene(graph), details_of(graph, conversion, report), path)


def details_of(graph: Graph, conversion: "Conversion | None", report: "Report | None") -> Details:
    if report:
        return Details(Costs(graph), report.conversion, by_error(report), report)
    return Details(Costs(graph), conversion, by_status(conversion) if conversion else None)


def save_scene(scene: Scene, details: Details, path: PathLike) -> None:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in KINDS:
        raise InputError(f"{path}: a drawing is saved as .svg, .png, .pdf or .html. End the name with one of them.")
    with staged(path, keep=scene.graph.files) as stand_in:
        stand_in.write_bytes(render(scene, details, kind))


def render(scene: Scene, details: Details, kind: str) -> bytes:
    """The contents of a file of one of the KINDS."""
    if kind == "html":
        from inspector.drawing.page import document, viewer_html

        return document(scene.graph.title, viewer_html(scene, details)).encode()
    from inspector.drawing.painting import paint

    return paint(scene, kind, details.colouring)
