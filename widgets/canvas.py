"""A graph on a canvas, with pan and zoom, a minimap and a legend. Python uses op names; the page, box indices."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import traitlets

from inspector.base.collector import collector_paused
from inspector.base.text import escape
from inspector.drawing.assets import script
from inspector.drawing.boxes import Outline
from inspector.drawing.colouring import Colouring
from inspector.drawing.packing import integers, pack, pack_colours, pack_scene
from inspector.drawing.scene import Scene, build_scene
from inspector.graph import Graph, Node
from widgets.activity import Activity
from widgets.base import WEB, ActionWidget

Nodes = Iterable[str | Node] | str | Node
"""Ops or their names: one, or any number, such as the result of a networkx query."""


def node_names(graph: Graph, nodes: Nodes) -> tuple[str, ...]:
    """Raises an InputError for a name that the graph does not have."""
    several = [nodes] if isinstance(nodes, str | Node) else nodes
    return tuple(graph.node(node.name if isinstance(node, Node) else node).name for node in several)


if TYPE_CHECKING:
    _NamesTrait = traitlets.TraitType[tuple[str, ...], Nodes | None]
else:
    _NamesTrait = traitlets.TraitType  # Colab's traitlets takes no type arguments.


class Selection(_NamesTrait):
    """The names of the selected ops of its owner's `graph`. A click sets it, and so can Python."""

    default_value = ()

    def validate(self, owner: Any, nodes: Nodes | None) -> tuple[str, ...]:
        if nodes is None or nodes is self.default_value:  # the default is validated before there is a graph
            return ()
        return node_names(owner.graph, nodes)


class Canvas(ActionWidget):
    _esm = script(WEB / "canvas.js")

    selection = Selection()
    colouring = traitlets.Instance(Colouring, allow_none=True, help="With none, ops are coloured by family.")

    # The viewer's state: see VIEWER_STATE in viewer.js.
    _height = traitlets.Int().tag(sync=True)
    _searchable = traitlets.Bool(False).tag(sync=True)
    _scene = traitlets.Bytes().tag(sync=True)
    _colours = traitlets.Bytes().tag(sync=True)
    _order = traitlets.Bytes().tag(sync=True)
    _revealed = traitlets.Int().tag(sync=True)
    _lit = traitlets.Bytes().tag(sync=True)
    _selected = traitlets.Bytes().tag(sync=True)
    _wanted = traitlets.Bytes().tag(sync=True)
    _tools = traitlets.Unicode().tag(sync=True)
    _query = traitlets.Unicode().tag(sync=True)
    _found = traitlets.Unicode().tag(sync=True)
    _panel = traitlets.Unicode().tag(sync=True)
    _drawer = traitlets.Unicode().tag(sync=True)
    _picture = traitlets.Unicode().tag(sync=True)

    scene: Scene
    fold_constants = True
    highlighted: tuple[str, ...] | None = None
    place: tuple[float, float] | None = None
    """The middle of the canvas's top edge in the scene, where the user left it. Known only while a picture is kept."""
    _steps: Mapping[str, int] | None = None
    _last_pick: tuple[tuple[str, ...], float | None] = ((), None)
    _serial = 0
    _messages = 0

    @collector_paused()
    def __init__(self, graph: Graph, *, height: int = 560, activity: Activity | None = None, title: str = "") -> None:
        scene = build_scene(graph)  # first, so that an interrupt leaves no widget behind
        actions = {"pick": self._picked, "open": lambda _: None}
        super().__init__(activity, actions, _height=height, _tools=title and f"<b>{escape(title)}</b>")
        self._show(scene)

    @property
    def graph(self) -> Graph:
        return self.scene.graph

    def set_graph(self, graph: Graph) -> None:
        """Show another model, with nothing selected, highlighted or coloured."""
        scene = build_scene(Outline(graph, self.fold_constants))
        with self.hold_sync():
            self.selection, self.colouring, self.highlighted, self._steps = (), None, None, None
            self._show(scene)

    def highlight(self, nodes: Nodes | None) -> None:
        """Dim everything but these ops. None shows all alike again."""
        self.highlighted = None if nodes is None else node_names(self.graph, nodes)
        self._send_highlight()

    def centre(self, nodes: Nodes) -> None:
        """Bring these ops into view, or the first of them if they are too far apart."""
        self._wanted = self._pack_boxes(self.scene.boxes_of(node_names(self.graph, nodes)))

    def reveal_in_order(self, steps: Mapping[str, int]) -> None:
        """Give each op the step from which `reveal_up_to` shows it. The layout stays as it is."""
        self._steps = steps
        self._send_order()

    def reveal_up_to(self, step: int) -> None:
        """Ops of later steps are drawn faintly."""
        self._revealed = step

    def keep_picture(self, name: str, update: Callable[[], Mapping[str, str]]) -> None:
        """Hide the elements of this class, and call back whenever the drawing has changed or moved and is at rest.

        `update` gives the picture's output. The page gets it too, as Jupyter updates no output after a reload.
        """
        sent: dict[float | None, object] = {}

        def settled(place: list[float] | None) -> None:
            self.place = (place[0], place[1]) if place else None
            if (output := update()) is not sent.get(self._asker):
                sent.clear()
                sent[self._asker] = output
                self.send({"picture": output})

        self.actions["settled"], self._picture = settled, name

    def close(self) -> None:
        super().close()
        self.__dict__.pop("scene", None)

    def _show(self, scene: Scene, **further: Any) -> None:
        self.scene = scene
        self._serial += 1
        self._last_pick = ((), None)
        with self.hold_sync():
            self._scene = pack_scene(scene, serial=self._serial, **further)
            self._wanted = b""
            self._send_colours()
            self._send_selection()
            self._send_highlight()
            self._send_order()

    def _pack_boxes(self, boxes: list[int], **further: Any) -> bytes:
        """Each packet is made unique, so that it is sent even if it lists the same boxes as the last."""
        self._messages += 1
        return pack(boxes=integers(boxes), number=self._messages, **further)

    @traitlets.observe("selection")
    def _send_selection(self, _change: object = None) -> None:
        names, picker = self._last_pick
        self._last_pick = ((), None)
        boxes = self.scene.boxes_of(self.selection)
        self._selected = self._pack_boxes(boxes, picker=picker if names == self.selection else None)

    @traitlets.observe("colouring")
    def _send_colours(self, _change: object = None) -> None:
        self._colours = pack_colours(self.scene, self.colouring)

    def _send_highlight(self) -> None:
        if self.highlighted is None:
            self._lit = b""
            return
        boxes, lit = self.scene.boxes, set(self.scene.boxes_of(self.highlighted))
        ends = [
            end
            for source, target, _ in self.scene.edges
            for end, other in ((source, target), (target, source))
            if other in lit and not boxes[end].nodes and (boxes[end].twin < 0 or boxes[end].twin in lit)
        ]
        self._lit = self._pack_boxes([*lit, *ends])

    def _send_order(self) -> None:
        """Outputs appear with the op that writes them, and stubs with the op that they are attached to."""
        if self._steps is None:
            self._order = b""
            return
        boxes = self.scene.boxes
        order = [max((self._steps.get(name, -1) for name in box.nodes), default=-1) for box in boxes]
        for source, target, _ in self.scene.edges:
            if not boxes[target].nodes:
                order[target] = order[source]
            elif boxes[source].kind == "stub":
                order[source] = order[target]
        self._order = pack(boxes=integers(order))

    def _picked(self, pick: Mapping[str, Any]) -> None:
        if pick["serial"] == self._serial:
            names = tuple(name for index in pick["boxes"] for name in self.scene.boxes[index].nodes)
            self._last_pick = (names, pick["picker"])
            self.selection = names
