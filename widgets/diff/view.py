"""The view of `inspector.diff`."""

from collections.abc import Callable
from typing import Any

import inspector
from inspector.base.text import count, escape
from inspector.comparison import Change, Diff
from inspector.drawing import markup
from inspector.drawing.colouring import CHANGE_MARKS, by_change
from inspector.drawing.tables import TableColumn
from widgets.activity import Activity
from widgets.base import Actions
from widgets.diff.linked import LinkedCanvas
from widgets.lifetime import HStack, VStack
from widgets.markup import Markup
from widgets.session import ViewState
from widgets.sorted_table import SortedTable


class DiffView(VStack):
    """`show(inspector.diff(a, b))` makes and displays one."""

    change: Change | None = None
    """The change that both canvases and the table are at."""

    def __init__(self, diff: Diff, *, inputs: Any = None, height: int = 440, activity: Activity | None = None) -> None:
        """`inputs` are what Compare values runs on. With `activity`, it is a part of the view that owns that."""
        self.diff, self._inputs, self._activity = diff, inputs, activity or Activity()
        self.changes = _in_graph_order(diff)
        self._session: ViewState | None = None
        self.a, self.b = (
            LinkedCanvas(graph, height=height, activity=self._activity, title=f"{side}: {graph.title}")
            for side, graph in (("A", diff.a), ("B", diff.b))
        )
        self._twins = {"a": diff.twins, "b": {theirs: ours for ours, theirs in diff.twins.items()}}
        self._is_quiet = False
        for side, canvas, other in (("a", self.a, self.b), ("b", self.b, self.a)):
            canvas.colouring = by_change(diff, side)
            canvas.link(other, self._twins[side])
            canvas.observe(self._activity.guard(lambda _, side=side: self._picked(side)), "selection")
        self._table: SortedTable[Change] = SortedTable(page_size=8)
        self._places = {id(change): place for place, change in enumerate(self.changes)}
        self._table.fill(self._columns(), self.changes)
        actions: Actions = {
            "move": lambda step: self.move(int(step)),
            "change": lambda place: self.go_to(self.changes[int(place)]),
            "sort": lambda title: self._change_table(self._table.sort_by, title),
            "page": lambda pages: self._change_table(self._table.turn, pages),
            "values": lambda _: self.compare(),
        }
        self._bar, self._list = (Markup(activity=self._activity, actions=actions) for _ in range(2))
        own = [] if activity else [self._activity]
        pair = HStack([self.a, self.b], "gi-pair gi-linked")
        super().__init__([self._bar, *own, pair, self._list], "gi-diff" + " gi-view" * bool(own))
        self._show()
        self.move(1)

    @property
    def report(self) -> "inspector.Report | None":
        """What Compare values found."""
        return self._session.report if self._session else None

    def move(self, step: int) -> None:
        """Go to the next change, or with -1 to the previous one. After the last comes the first."""
        if self.changes:
            place = self._places[id(self.change)] + step if self.change else min(step, 0)
            self.go_to(self.changes[place % len(self.changes)])

    def go_to(self, change: Change) -> None:
        self._point(change, change.op, change.a, change.b, centres=True)

    def compare(self) -> None:
        """Run both models, and show the report below."""
        from widgets.comparison import ComparisonPanel

        if self._session is None:
            with self._activity.running("Comparing"):
                report = inspector.compare(self.diff.a, self.diff.b, self._inputs)
                session = ViewState(self.diff.a, report=report, activity=self._activity)
                session.tab = "Compare"
                self.children = (*self.children, ComparisonPanel(session))
                self._session = session
                self._show()

    def close(self) -> None:
        super().close()
        for name in ("diff", "changes", "_table", "_session"):
            self.__dict__.pop(name, None)

    def __repr__(self) -> str:
        return f"<View of {self.diff!r}>" if hasattr(self, "diff") else "<Closed view>"

    def _picked(self, side: str) -> None:
        names = getattr(self, side).selection
        if names and not self._is_quiet:
            ours, theirs = names[-1], self._twins[side].get(names[-1])
            found = (c for c in self.changes if getattr(c, side) == ours and c.is_of_op)
            a, b = (ours, theirs) if side == "a" else (theirs, ours)
            self._point(next(found, None), "op", a, b, centres=False)

    def _change_table(self, change: Callable[[Any], None], argument: str) -> None:
        change(argument)
        self._show()

    def _point(self, change: Change | None, kind: str, a: str | None, b: str | None, centres: bool) -> None:
        """Only one canvas is told to move, and the other follows it."""
        self.change, self._is_quiet = change, True
        try:
            self.a.point_at(kind, a, centres and b is None)
            self.b.point_at(kind, b, centres and b is not None)
        finally:
            self._is_quiet = False
        if change:
            self._table.turn_to(change)
        self._show()

    def _columns(self) -> list[TableColumn[Change]]:
        def names(change: Change) -> str:
            return " → ".join(dict.fromkeys(filter(None, (change.a, change.b))))

        return [
            TableColumn("#", lambda change: self._places[id(change)] + 1, classes="gi-muted"),
            TableColumn("Change", lambda change: change.kind, lambda change: markup.badge(CHANGE_MARKS[change.kind])),
            TableColumn("Name", names),
            TableColumn("Op", lambda change: change.op),
            TableColumn("How", lambda change: " ".join(change.details), classes="gi-how"),
        ]

    def _show(self) -> None:
        kinds = [change.kind for change in self.changes]
        tally = [markup.badge(mark, f"{kinds.count(k):,} {k}") for k, mark in CHANGE_MARKS.items() if k in kinds]
        same = markup.muted(f"{count(self.diff.unchanged, 'op')} the same, whatever their names")
        moves = markup.button("‹ Previous", "move", -1) + markup.button("Next ›", "move", 1)
        place = f"{self._places[id(self.change)] + 1:,} of {len(kinds):,}" if self.change else ""
        parts = [
            f'<span class="gi-keys">{moves}</span><output>{place}</output>' if kinds else "<b>No differences</b>",
            f'<span class="gi-grow gi-tally">{"".join(tally)}{same}</span>',
            f"<b>{escape(self.report.verdict)}</b>"
            if self.report
            else markup.button("Compare values", "values", tip="Run both models, and compare them layer by layer"),
        ]
        self._bar.html = f'<div class="gi-bar">{"".join(parts)}</div>'

        def attributes(change: Change) -> str:
            return markup.action("change", self._places[id(change)]) + ' class="gi-chosen"' * (change is self.change)

        self._list.html = self._table.html(attributes, "gi-changes") if kinds else ""


def _in_graph_order(diff: Diff) -> list[Change]:
    """Inputs, then ops from the top down, then outputs. A removed op comes after the last kept op before it."""
    places, last = {}, -1
    for node in diff.a.nodes:
        last = diff.b.order[diff.twins[node.name]] if node.name in diff.twins else last
        places[node.name] = last + 0.5

    def place(change: Change) -> float:
        if not change.is_of_op:
            return len(diff.b.nodes) if change.op == "output" else -1
        return diff.b.order[change.b] if change.b else places[str(change.a)]

    return sorted(diff.changes, key=place)
