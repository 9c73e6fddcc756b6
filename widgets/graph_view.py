"""The graph with all that is around it: search, tracing, colours, the side panel, the table of ops and export."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import traitlets

from inspector.base.errors import InputError
from inspector.base.files import PathLike, file_name
from inspector.base.text import count, escape
from inspector.drawing import export, markup
from inspector.drawing.boxes import Outline
from inspector.drawing.colouring import Colouring, by_mapping
from inspector.drawing.costs import Costs
from inspector.drawing.details import Details
from inspector.drawing.scene import Scene
from inspector.formats import bodies
from inspector.graph import Graph, Node
from inspector.graph.search import search
from widgets import toolbar
from widgets.activity import Activity
from widgets.canvas import Nodes, node_names
from widgets.colour_menu import Choices, ColourMenu
from widgets.folding import FoldingCanvas
from widgets.ops_table import op_columns
from widgets.saving import save_weights
from widgets.sorted_table import SortedTable

if TYPE_CHECKING:
    from inspector.comparison import Report
    from inspector.conversion import Conversion
    from widgets.editing.editor import Editor


class _Level(NamedTuple):
    """An outer graph, and the op in it whose body is being shown."""

    graph: Graph
    op: str
    body: str


class GraphView(FoldingCanvas):
    _searchable = traitlets.Bool(True).tag(sync=True)

    editor: "Editor | None" = None
    """It adds its buttons to the toolbar, and its forms take the place of the side panel."""

    def __init__(
        self,
        graph: Graph,
        *,
        height: int = 560,
        activity: Activity | None = None,
        reshape: Callable[[Any], None] | None = None,
    ) -> None:
        """With `reshape`, the panel has a field for each input's shape, and calls it with (name, text)."""
        self._can_reshape = reshape is not None
        self.levels: list[_Level] = []
        self.details = Details(Costs(graph))
        self.colours = ColourMenu()
        self._table: SortedTable[Node] | None = None
        self._matches: tuple[str, ...] | None = None
        self._what = ""
        self._values: Callable[[Sequence[str]], str] | None = None
        self._tensor: str | None = None
        self._results: tuple[Conversion | None, Report | None] = (None, None)
        super().__init__(graph, height=height, activity=activity)
        self.actions |= {
            "select": self.select,
            "tensor": self._show_tensor,
            "open": self._open,
            "fold": self.fold,
            "unfold": self.unfold,
            "depth": lambda depth: self.fold_to(int(depth)) if depth else None,
            "constants": lambda _: self.show_constants(self.fold_constants),
            "enter": lambda body: self.enter(self.selection[0], body),
            "leave": lambda depth: self.leave(int(depth)),
            "search": self._search,
            "match": self._next_match,
            "find_op": lambda op: self.find([node for node in self.graph.nodes if node.op == op], op),
            "trace": lambda direction: self.trace(self.selection, direction),
            "clear": lambda _: self.highlight(None),
            "colour": self.colour_by,
            "table": lambda _: self.show_table(self._table is None),
            "sort": lambda title: self._change_table(SortedTable.sort_by, title),
            "page": lambda pages: self._change_table(SortedTable.turn, pages),
            "save_weights": self._save_weights,
            "export": self._export,
        }
        if reshape:
            self.actions["shape"] = reshape

    def select(self, nodes: Nodes) -> None:
        """Select ops and bring them into view."""
        self.selection = nodes
        self.centre(self.selection)
        self._show_selection()

    def highlight(self, nodes: Nodes | None) -> None:
        self.list_ops(nodes, "highlighted")

    def list_ops(self, nodes: Nodes | None, what: str) -> None:
        """Dim all but these ops, limit the table to them, and let Enter in the search box go through them."""
        with self.hold_sync():
            super().highlight(nodes)
            self._matches, self._what, self._query = None, what, ""
            if self.highlighted is not None:
                self._matches = tuple(sorted(set(self.highlighted), key=self.graph.order.__getitem__))
            self._show_found()
            self._fill_table()

    def find(self, nodes: Nodes, what: str) -> None:
        """List these ops and go to them, without unfolding anything."""
        self.list_ops(nodes, what)
        self._wanted = self._pack_boxes(self.scene.boxes_of(self._matches or ()))

    def search(self, query: str) -> tuple[str, ...]:
        """Highlight the ops that `inspector.graph.search.search` finds, and return their names."""
        if query.strip():
            self._list_matches(query)
            self._wanted = self._pack_boxes(self.scene.boxes_of(self._matches or ()))
        else:
            self.highlight(None)
        return self._matches or ()

    def trace(self, nodes: Nodes, direction: str = "up") -> None:
        """Highlight these ops with all that feeds them (`up`) or all that they feed (`down`)."""
        import networkx

        if direction not in ("up", "down"):
            raise InputError(f"A trace goes 'up' or 'down', not {direction!r}.")
        edges = self.graph.nx.reverse(copy=False) if direction == "up" else self.graph.nx
        layers = networkx.bfs_layers(edges, list(node_names(self.graph, nodes)))
        self.list_ops([name for layer in layers for name in layer], f"{direction}stream")

    def colour_by(self, colour: str | Mapping[str, Any] | Colouring | None, title: str = "Your values") -> None:
        """Colour ops by a choice of the Colour menu, or by a mapping from names to numbers, categories or colours."""
        if isinstance(colour, Mapping):
            colour = by_mapping(dict(zip(node_names(self.graph, colour), colour.values(), strict=True)), title)
        name = self.colours.add(colour) if isinstance(colour, Colouring) else colour or "family"
        try:
            self.colouring = self.colours.choose(name, self._colour_choices())
        finally:
            self.refresh()

    def set_results(self, conversion: "Conversion | None", report: "Report | None") -> None:
        """Offer status and errors as colours, and show the latest of them."""
        self.leave()
        self._results = (conversion, report)
        self.colour_by(self.colours.set_results(conversion, report))

    def enter(self, op: str, body: str | None = None) -> None:
        """Show a body of an If, a Loop, a Scan or a function call; by default, its first."""
        inside = bodies(self.graph, self.graph.node(op))
        if (body := body or next(iter(inside), None)) not in inside:
            raise InputError(f"{op!r} has {'only the bodies ' + ', '.join(inside) if inside else 'no body'}.")
        self.levels.append(_Level(self.graph, op, str(body)))
        self.set_graph(inside[str(body)])

    def leave(self, depth: int = 0) -> None:
        """Go back out of the bodies that were entered, to this depth."""
        if depth < len(self.levels):
            level = self.levels[depth]
            del self.levels[depth:]
            self.set_graph(level.graph)
            self.select(level.op)

    def set_graph(self, graph: Graph) -> None:
        with self.hold_sync():
            self.selection = ()
            self._matches = None
            super().set_graph(graph)
            self._resume()

    def revise(self, graph: Graph) -> None:
        """Show another version of the model. The folds, the search, the selection and the place stay as they are."""
        self.leave()
        old, chosen = self.graph, self.selection
        is_alike = len(graph.nodes) == len(old.nodes)  # Then an op that is gone has been renamed.
        places = {name: graph.nodes[old.order[name]].name for name in chosen if is_alike}
        places |= {name: name for name in chosen if name in graph.by_name}
        earlier = old.nodes[: old.order[chosen[0]]] if chosen else ()
        neighbours = ((node.name, node.name) for node in reversed(earlier) if node.name in graph.by_name)
        anchor = next(iter(places.items()), None) or next(neighbours, None)
        listed, what, query, tensor = self._matches, self._what, self._query, self._tensor
        with self.hold_sync():
            self.selection, self.colouring, self.highlighted, self._matches = (), None, None, None
            self._redraw(Outline(graph, self.fold_constants), is_alike, anchor)
            self.selection = tuple(places.values())
            if listed is not None and not query:
                self.list_ops([name for name in listed if name in graph.by_name], what)
            self._resume()
            if tensor in graph.tensors:
                self._show_tensor(str(tensor))

    def _resume(self) -> None:
        """Search and colour a new graph as the last one was."""
        with self.hold_sync():
            if self._query:
                self._list_matches(self._query)
            self._show_found()
            chosen = self.colours.chosen
            is_slow = chosen in ("time", *self.colours.of_activations)  # these run the model
            self.colour_by(chosen if chosen in self._colour_choices() and not is_slow else None)

    def show_table(self, is_open: bool = True) -> None:
        self._table = (self._table or SortedTable(page_size=100)) if is_open else None
        self.refresh()

    def show_values(self, values: Callable[[Sequence[str]], str] | None) -> None:
        """Have the side panel show what this gives for the tensors that it describes."""
        self._values = values
        self.refresh()

    def show_panel_again(self) -> None:
        if self._tensor is None:
            self._show_selection()
        else:
            self._show_tensor(self._tensor)

    def save(self, path: PathLike) -> None:
        """Save the drawing as it is folded and coloured now: .svg, .png, .pdf or .html."""
        export.save_scene(self.scene, self.details, path)

    def close(self) -> None:
        super().close()
        for name in ("details", "editor", "blocks", "levels", "colours", "_table", "_values", "_results"):
            self.__dict__.pop(name, None)

    def _colour_choices(self) -> Choices:
        return self.colours.choices(self.details, is_body=bool(self.levels))

    def _show(self, scene: Scene, folded: frozenset[str] = frozenset(), **further: Any) -> None:
        with self.hold_sync():
            if scene.graph is not self.details.graph:
                self.details = Details(Costs(scene.graph))
            super()._show(scene, folded, **further)
            self.refresh()

    def refresh(self) -> None:
        """Bring the toolbar, the table and the side panel up to date."""
        self.details.colouring = self.colouring
        self.details.conversion, self.details.report = (None, None) if self.levels else self._results
        self.details.can_reshape = (self._can_reshape or self.editor is not None) and not self.levels
        self.details.values = None if self.levels else self._values
        with self.hold_sync():
            self._show_tools()
            self._fill_table()
            self._show_selection()

    def _show_tools(self) -> None:
        hidden = len(self.scene.outline.hidden)
        tip = f"Give boxes to the {count(hidden, 'op') if hidden else 'ops'} that only compute constants"
        constants = markup.button("Constants", "constants", tip=tip, is_pressed=not self.fold_constants)
        titles = [*(level.graph.title for level in self.levels[:1]), *(f"{x.op}: {x.body}" for x in self.levels)]
        parts = [
            markup.menu("Colour", "colour", {name: name for name in self._colour_choices()}, self.colours.chosen),
            toolbar.blocks_menu({name: block.depth for name, block in self.blocks.items()}, self.folded),
            constants if hidden or not self.fold_constants else "",
            toolbar.activations_button(self._values is not None) if "activations" in self.actions else "",
            markup.button("Table", "table", tip="A sortable table of the ops", is_pressed=self._table is not None),
            self.editor.tools() if self.editor else "",
            toolbar.export_menu(),
            toolbar.trail(titles),
        ]
        self._tools = "".join(parts) + self._stamp()

    @traitlets.observe("selection")
    def _show_selection(self, _change: object = None) -> None:
        names, self._tensor = self.selection, None
        if form := self._form(None):
            self._panel = form
        elif len(names) == 1:
            self._panel = self.details.op(self.graph.by_name[names[0]], self.blocks_around(names[0]))
        elif names:
            box = self.scene.boxes[self.scene.box_of[names[0]]]
            self._panel = self.details.several(names, box.key if box.nodes == names else "")
        else:
            self._panel = self.details.model() + self._stamp()
        self._change_table(SortedTable.turn_to, self.graph.by_name[names[0]] if names else None)

    def _show_tensor(self, name: str) -> None:
        back = markup.link("‹ Back", "select", self.selection[0]) if len(self.selection) == 1 else ""
        self._panel, self._tensor = back + (self._form(name) or self.details.tensor(name)), name

    def _form(self, tensor: str | None) -> str:
        form = self.editor.form(self.selection, tensor) if self.editor else ""
        return form and form + self._stamp()

    def _stamp(self) -> str:
        """A field or a menu on the page keeps what was put in it until its HTML changes, even if that was refused."""
        self._messages += 1
        return f"<!--{self._messages}-->"

    def _picked(self, pick: Mapping[str, Any]) -> None:
        if pick["serial"] != self._serial:
            return
        with self.hold_sync():
            before = self.selection
            super()._picked(pick)
            if pick["edge"] >= 0:
                self._show_tensor(self.scene.tensors[self.scene.edges[pick["edge"]].lane])
            elif pick["boxes"] and not self.selection:
                self._show_tensor(self.scene.boxes[pick["boxes"][-1]].key)
            elif self.selection == before:
                self._show_selection()

    def _open(self, wish: Mapping[str, int]) -> None:
        """A double click unfolds a block, enters an op that has a body, and folds the block around any other op."""
        if wish["serial"] != self._serial:
            return
        box = self.scene.boxes[wish["box"]]
        if box.kind == "block":
            self.selection = ()
            self.unfold(box.key)
        elif box.kind == "op" and bodies(self.graph, self.graph.by_name[box.key]):
            self.enter(box.key)
        elif box.kind == "op" and (around := self.blocks_around(box.key)):
            self.fold(around[-1])

    def _list_matches(self, query: str) -> None:
        found = search(self.graph, query, self.blocks.values())
        inside = len(found) - len(search(self.graph, query, self.blocks.values(), in_bodies=False))
        with self.hold_sync():
            self.list_ops(found, "found" + f" ({inside:,} in a body)" * bool(inside))
            self._query = query

    def _search(self, query: str) -> None:
        try:
            self.search(query)
        except InputError as error:  # the user may still be typing the expression
            self._found = escape(error)

    def _next_match(self, step: int | str) -> None:
        if matches := self._matches:
            current = self.selection[0] if len(self.selection) == 1 else None
            place = (matches.index(current) + int(step)) % len(matches) if current in matches else min(int(step), 0)
            with self.hold_sync():
                self.select(matches[place])
                self._show_found(f"{place % len(matches) + 1:,} of ")

    def _show_found(self, place: str = "") -> None:
        if self._matches is None:
            self._found = ""
            return
        moves = markup.button("↑", "match", -1) + markup.button("↓", "match", 1) if self._matches else ""
        self._found = escape(f"{place}{len(self._matches):,} {self._what} ") + moves + markup.button("Clear", "clear")

    def _fill_table(self) -> None:
        if self._table:
            nodes = self.graph.nodes if self._matches is None else [self.graph.by_name[name] for name in self._matches]
            self._table.fill(op_columns(self.details, shows_colours=not self.colours.is_in_table), nodes)
        self._show_table()

    def _change_table(self, change: Callable[[SortedTable[Node], Any], None], argument: Any) -> None:
        if self._table:
            change(self._table, argument)
            self._show_table()

    def _show_table(self) -> None:
        chosen = set(self.selection)

        def attributes(node: Node) -> str:
            return markup.action("select", node.name) + ' class="gi-chosen"' * (node.name in chosen)

        self._drawer = self._table.html(attributes, "gi-scroll") if self._table else ""

    def _save_weights(self, name: str) -> None:
        self._panel = markup.note(f"Saved as {save_weights(self.graph.tensor(name))}") + self.details.tensor(name)

    def _export(self, kind: str) -> None:
        self._show_tools()
        if kind in export.KINDS:
            contents = export.render(self.scene, self.details, kind)
            self.download(f"{file_name(Path(self.graph.title).stem, plain=True)}.{kind}", contents)
