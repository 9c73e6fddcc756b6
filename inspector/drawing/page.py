"""The viewer as HTML that needs no kernel and no other file. It carries the side panel of every op, and no weights."""

import base64
import gzip
import html
import json
from typing import TYPE_CHECKING

from inspector import schemas
from inspector.base.progress import track
from inspector.drawing.assets import WEB, script, stylesheet
from inspector.drawing.colouring import Colouring
from inspector.drawing.costs import Costs
from inspector.drawing.details import Details, documentation
from inspector.drawing.packing import pack_colours, pack_scene
from inspector.drawing.scene import Scene, build_scene
from inspector.graph import Graph
from inspector.graph.search import FIELDS

if TYPE_CHECKING:
    from inspector.conversion import Conversion

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
</head>
<body class="gi gi-page">
{body}
</body>
</html>
"""


def document(title: str, body: str) -> str:
    """A whole page around some HTML. With a viewer in it, it has our styles and follows the system's dark mode."""
    return _PAGE.format(title=html.escape(title), body=body)


def page_html(scene: Scene, colouring: Colouring | None = None, conversion: "Conversion | None" = None) -> str:
    """A page that the viewer fills."""
    return document(scene.graph.title, _fragment(scene, colouring, conversion, None))


def viewer_html(graph: Graph, colouring: Colouring | None = None, height: int = 560) -> str:
    """The viewer as a part of another page."""
    return _fragment(build_scene(graph), colouring, None, height)


def _fragment(scene: Scene, colouring: Colouring | None, conversion: "Conversion | None", height: int | None) -> str:
    """All that comes from the model is inside base64, where no text of it can end a tag."""
    contents = {
        "height": height,
        "scene": _base64(pack_scene(scene)),
        "colours": _base64(pack_colours(scene, colouring)),
        **_panels(scene, Details(Costs(scene.graph), conversion, colouring, is_live=False)),
    }
    packed = _base64(gzip.compress(json.dumps(contents).encode(), 6, mtime=0))
    return (
        f'<style>{stylesheet()}</style>\n<div data-graph="{packed}"></div>\n'
        f'<script type="module">{script(WEB / "page.js")}</script>'
    )


def _panels(scene: Scene, details: Details) -> dict[str, object]:
    graph = scene.graph
    docs: dict[str, int] = {}
    ops = [
        {
            "name": node.name,
            "box": scene.box_of[node.name],
            "panel": details.op(node, with_doc=False),
            "doc": docs.setdefault(schema.doc if (schema := schemas.of(graph, node)) else "", len(docs)),
            "texts": {prefix: texts(graph, node) for prefix, texts in FIELDS.items()},
        }
        for node in track(graph.nodes, "Describing ops")
    ]
    others = {
        index: details.several(box.nodes, box.key) if box.nodes else details.tensor(box.key)
        for index, box in enumerate(scene.boxes)
        if box.kind not in ("op", "stub")
    }
    return {"model": details.model(), "ops": ops, "docs": list(map(documentation, docs)), "others": others}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
