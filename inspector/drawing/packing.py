"""A scene and its colours as the compact bytes that the viewer reads. web/unpack.js is the other half."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inspector.drawing import boxes
from inspector.drawing.colouring import Colouring, Mark
from inspector.drawing.layout import ARROW
from inspector.drawing.scene import Scene
from inspector.graph.blocks import Block

_METRICS = {
    "arrow": ARROW,
    "header": boxes.HEADER,
    "line": boxes.LINE,
    "padding": boxes.PADDING,
    "titleSize": boxes.TITLE_SIZE,
    "textSize": boxes.TEXT_SIZE,
    "glyphRoom": boxes.GLYPH_ROOM,
}
_KINDS = {kind: index for index, kind in enumerate(("op", "block", "input", "output", "stub"))}
_RAIL_DEPTH = 4


def pack(**fields: Any) -> bytes:
    """The length of a JSON header, the header, and then each array among the fields, as float32 or int32."""
    arrays = {
        name: value.astype("<f4" if value.dtype.kind == "f" else "<i4")
        for name, value in fields.items()
        if isinstance(value, np.ndarray)
    }
    plain = {name: value for name, value in fields.items() if name not in arrays}
    table = [(name, array.dtype.kind, array.size) for name, array in arrays.items()]
    header = json.dumps([plain, table], separators=(",", ":")).encode()
    return b"".join([len(header).to_bytes(4, "little"), header, *(array.tobytes() for array in arrays.values())])


def integers(values: Sequence[Any]) -> np.ndarray:
    return np.array(values, np.int32)


def pack_scene(scene: Scene, **further: Any) -> bytes:
    """Most boxes repeat another's words, so each text is sent once and boxes refer to it by number."""
    texts: dict[str, int] = {}

    def number(text: str) -> int:
        return texts.setdefault(text, len(texts))

    rows = [
        (_KINDS[box.kind], number(box.title), number(box.name), number("\n".join(box.lines)), box.twin, box.has_problem)
        for box in scene.boxes
    ]
    labels = np.array([(edge, x, y, number(text)) for edge, x, y, text in scene.labels], np.float32)
    layout = scene.layout
    return pack(
        metrics=_METRICS,
        kinds=list(_KINDS),
        width=layout.width,
        height=layout.height,
        keys=[box.key for box in scene.boxes],
        texts=list(texts),
        boxes=integers(rows),
        rects=layout.rects,
        edges=integers(scene.edges),
        points=layout.points,
        starts=layout.starts,
        labels=labels,
        **further,
    )


def pack_colours(scene: Scene, colouring: Colouring | None) -> bytes:
    palette: dict[Mark | None, int] = {None: 0}
    indices = [palette.setdefault(mark, len(palette)) for mark in scene.marks(colouring)]
    return pack(
        title=colouring.title if colouring else "",
        legend=[_plain(mark) for mark in colouring.short_legend] if colouring else [],
        palette=[mark and _plain(mark) for mark in palette],
        indices=integers(indices),
    )


def _plain(mark: Mark) -> dict[str, Any]:
    words = {"label": mark.label, "glyph": mark.glyph}
    return {"colour": mark.colour, "ink": mark.ink, **words, "alarm": mark.is_alarm, "ring": mark.ring}


def rails(scene: Scene, blocks: Sequence[Block]) -> Iterator[tuple[str, str, int, float, float]]:
    """For each open block, the bar in the margin that folds it: its name, its title, its depth, its top and bottom."""
    tops = scene.layout.rects[:, 1].tolist()
    bottoms = (scene.layout.rects[:, 1] + scene.layout.rects[:, 3]).tolist()

    def bars(siblings: Sequence[Block], taken: float) -> Iterator[tuple[str, str, int, float, float]]:
        for block in siblings:
            # Boxes are in topological order, so a block's boxes are a range.
            first, last = scene.box_of[block.nodes[0].name], scene.box_of[block.nodes[-1].name]
            top, bottom = max(min(tops[first : last + 1]), taken), max(bottoms[first : last + 1])
            if first != last and top < bottom and block.depth < _RAIL_DEPTH:
                repeat = f"  ↻ {block.copy} of {block.copies}" * (block.copies > 1)
                yield block.name, boxes.block_title(block) + repeat, block.depth, top, bottom
                yield from bars(block.children, top)
                taken = bottom + 8

    return bars(blocks, 0.0)
