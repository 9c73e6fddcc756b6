"""Two canvases that pan and zoom together."""

from collections.abc import Mapping

import traitlets

from inspector.drawing.assets import script
from inspector.drawing.packing import integers, pack
from widgets.base import WEB
from widgets.canvas import Canvas


class LinkedCanvas(Canvas):
    """It follows the other canvas inside the same element of the class `gi-linked`."""

    _esm = script(WEB / "linked.js")

    _twins = traitlets.Bytes().tag(sync=True)

    def link(self, other: Canvas, ops: Mapping[str, str]) -> None:
        """`ops` maps names here to those of the other. These keep level as either canvas moves."""
        hidden = self.scene.outline.hidden.keys(), other.scene.outline.hidden.keys()
        boxes = [
            (self.scene.box_of[ours], other.scene.box_of[theirs])
            for ours, theirs in ops.items()
            if ours not in hidden[0] and theirs not in hidden[1]
        ]
        self._twins = pack(boxes=integers(boxes))

    def point_at(self, kind: str, name: str | None, is_centred: bool) -> None:
        """Select an op, an input or an output; or with None, nothing."""
        if kind in ("input", "output"):
            self.selection = ()
            boxes = [at for at, box in enumerate(self.scene.boxes) if (box.kind, box.key) == (kind, name)]
            self._selected = self._pack_boxes(boxes)
        else:
            self.selection = name if name in self.graph.by_name else ()
            boxes = self.scene.boxes_of(self.selection)
        if is_centred:
            self._wanted = self._pack_boxes(boxes)
