"""A canvas on which blocks fold and unfold."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.drawing.boxes import Outline
from inspector.drawing.packing import rails
from inspector.drawing.scene import Scene, build_scene
from inspector.graph.blocks import Block, walk
from widgets.canvas import Canvas, Nodes, node_names


class FoldingCanvas(Canvas):
    folded: frozenset[str] = frozenset()
    """The names of the blocks that are shown as one box, or would be if those around them were open."""

    @cached_property
    def blocks(self) -> dict[str, Block]:
        """Every block by its name, each before those inside it."""
        return {block.name: block for block in walk(self.scene.outline.blocks)}

    def fold(self, *names: str) -> None:
        """Fold these blocks, or all."""
        self._refold(self.folded | self._known(names), self.blocks[names[0]].nodes[0].name if names else None)

    def unfold(self, *names: str) -> None:
        """Unfold these blocks, or all."""
        self._refold(self.folded - self._known(names), self.blocks[names[0]].nodes[0].name if names else None)

    def fold_to(self, depth: int) -> None:
        """Leave blocks open to this depth, and fold those inside them. At 0 the outermost ones are folded."""
        self._refold(name for name, block in self.blocks.items() if block.depth >= depth)

    def show_constants(self, are_shown: bool) -> None:
        """Give ops that only compute constants boxes of their own, or fold them into the ops that read them."""
        self.fold_constants = not are_shown
        self._redraw(Outline(self.graph, self.fold_constants), stays=True)

    def centre(self, nodes: Nodes) -> None:
        """Unfold the blocks that hide some of these ops, except a block that holds no others."""
        names = node_names(self.graph, nodes)
        hidden = self.scene.outline.hidden
        wanted = {hidden.get(name, name) for name in names}
        hiding = {
            name for name in self.folded if {node.name in wanted for node in self.blocks[name].nodes} == {True, False}
        }
        if hiding:
            self._refold(self.folded - hiding)
        super().centre(names)

    def blocks_around(self, name: str) -> list[str]:
        """The blocks that an op is in, outermost first."""
        order, found, level = self.graph.order, [], self.scene.outline.blocks
        while place := bisect_right(level, order[name], key=lambda block: order[block.nodes[0].name]):
            block = level[place - 1]
            if order[block.nodes[-1].name] < order[name]:
                break
            found.append(block.name)
            level = block.children
        return found

    def _known(self, names: tuple[str, ...]) -> set[str]:
        for name in names:
            if name not in self.blocks:
                raise InputError(f"{self.graph.title} has no block named {name!r}.{suggestion(name, self.blocks)}")
        return set(names or self.blocks)

    def _refold(self, folded: Iterable[str], anchor: str | None = None) -> None:
        """The box of the op `anchor`, or else of the selected one, stays where it is on the screen."""
        before, folded = self.scene, frozenset(folded)
        scene = build_scene(before.outline, folded)
        anchor = anchor or next(iter(self.selection), None)
        self._show(scene, folded=folded, anchor=anchor and (before.box_of[anchor], scene.box_of[anchor]))

    def _redraw(self, outline: Outline, stays: bool, anchor: tuple[str, str] | None = None) -> None:
        """Show another outline of much the same model, with the same blocks folded.

        `anchor` names an op before and after that keeps its place; by default, the selected one.
        """
        depths = {block.name: block.depth for block in walk(outline.blocks)}
        depth = min((self.blocks[name].depth for name in self.folded), default=None)
        folded = self.folded.intersection(depths)
        if depth is not None and self.folded == {name for name, block in self.blocks.items() if block.depth >= depth}:
            folded = frozenset(name for name in depths if depths[name] >= depth)
        before, scene = self.scene, build_scene(outline, folded)
        anchor = anchor or next(((name, name) for name in self.selection), None)
        boxes = anchor and (before.box_of[anchor[0]], scene.box_of[anchor[1]])
        self._show(scene, folded=folded, anchor=boxes, stays=stays)

    def _show(self, scene: Scene, folded: frozenset[str] = frozenset(), **further: Any) -> None:
        if not self._serial or scene.outline is not self.scene.outline:
            self.__dict__.pop("blocks", None)
        self.folded = folded
        super()._show(scene, rails=list(rails(scene, scene.outline.blocks)), **further)
