"""The viewer as HTML that needs no kernel and no other file. It carries the side panel of every op, and no weights."""

import base64
import gzip
import html
import json
from dataclasses import replace

from inspector import schemas
from inspector.base.collector import collector_paused
from inspector.base.progress import track
from inspector.drawing.assets import WEB, script, stylesheet
from inspector.drawing.details import Details, documentation
from inspector.drawing.packing import pack_colours, pack_scene
from inspector.drawing.scene import Scene
from inspector.graph.blocks import walk
from inspector.graph.search import search_texts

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
    page = _PAGE.format(title=html.escape(title), body=body)
    return page.encode(errors="replace").decode()  # a file's name need not be UTF-8


def viewer_html(scene: Scene, details: Details, height: int | None = None) -> str:
    """With no height, it fills the page. All that comes from the model is packed, where no text can end a tag."""
    contents = {
        "height": height,
        "scene": _base64(pack_scene(scene)),
        "colours": _base64(pack_colours(scene, details.colouring)),
        **_panels(scene, replace(details, is_live=False, can_reshape=False)),
    }
    return (
        f'<style>{stylesheet()}</style>\n<div data-graph="{_packed(json.dumps(contents))}"></div>\n'
        f'<script type="module">{script(WEB / "page.js")}</script>'
    )


def packed_html(markup: str) -> str:
    """HTML at a twentieth of its size, which the script of the page's viewer unpacks."""
    return f'<div data-html="{_packed(markup)}"></div>'


@collector_paused()
def _panels(scene: Scene, details: Details) -> dict[str, object]:
    graph = scene.graph
    docs: dict[str, int] = {}
    texts = search_texts(graph, walk(scene.outline.blocks))
    ops = [
        {
            "name": node.name,
            "box": scene.box_of[node.name],
            "panel": details.op(node, with_doc=False),
            "doc": docs.setdefault(schema.doc if (schema := schemas.of(graph, node)) else "", len(docs)),
            "texts": texts[node.name],
        }
        for node in track(graph.nodes, "Describing ops")
    ]
    others = {
        index: details.several(box.nodes, box.key) if box.nodes else details.tensor(box.key)
        for index, box in enumerate(scene.boxes)
        if box.kind not in ("op", "stub")
    }
    return {"model": details.model(), "ops": ops, "docs": list(map(documentation, docs)), "others": others}


def _packed(text: str) -> str:
    return _base64(gzip.compress(text.encode(), 6, mtime=0))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
