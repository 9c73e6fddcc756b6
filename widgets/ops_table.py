"""The table of ops below the drawing: sortable, a page at a time, and limited to the matches of a search."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from inspector.base.text import escape, shape_text
from inspector.drawing.colouring import STATUS_MARKS
from inspector.drawing.costs import FIGURES, time_text
from inspector.drawing.details import Details
from inspector.drawing.markup import action, badge, button, link, muted
from inspector.graph import Node

PAGE = 100


class _Column(NamedTuple):
    title: str
    value: Callable[[Node], Any]
    """What it sorts by. None sorts last."""
    html: Callable[[Any], str] = escape
    is_number: bool = False


class OpsTable:
    def __init__(self) -> None:
        self.is_open = False
        self._sort, self._is_reversed, self._page = "#", False, 0
        self._rows: list[Node] = []

    def fill(self, details: Details, nodes: Sequence[Node]) -> None:
        self._columns, self._nodes = {column.title: column for column in _columns(details)}, nodes
        if self._sort not in self._columns:
            self._sort, self._is_reversed = "#", False
        self._arrange()

    def sort_by(self, title: str) -> None:
        """Figures start with the largest. The same column again turns the order round."""
        starts_reversed = title not in ("#", "Name", "Op")
        self._is_reversed = not self._is_reversed if title == self._sort else starts_reversed
        self._sort = title
        self._arrange()

    def turn(self, pages: int) -> None:
        self._page = min(max(self._page + pages, 0), max(len(self._rows) - 1, 0) // PAGE)

    def turn_to(self, name: str) -> None:
        self._page = self._places.get(name, self._page * PAGE) // PAGE

    def html(self, selection: Collection[str]) -> str:
        first, columns = self._page * PAGE, self._columns.values()
        shown = self._rows[first : first + PAGE]
        head = "".join(self._header(column) for column in columns)
        body = "".join(
            f'<tr class="{"gi-chosen" * (node.name in selection)}" {action("select", node.name)}>'
            f"{''.join(_cell(column, node) for column in columns)}</tr>"
            for node in shown
        )
        place = muted(f"{first + bool(shown):,} to {first + len(shown):,} of {len(self._rows):,}")
        pager = f'<div class="gi-toolbar">{button("Previous", "page", -1)}{button("Next", "page", 1)}{place}</div>'
        return (
            f'<div class="gi-scroll" data-subject="{self._page} {self._sort} {self._is_reversed}">'
            f'<table class="gi-table"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
            + pager
            * (len(self._rows) > PAGE)
        )

    def _header(self, column: _Column) -> str:
        arrow = (" ▾" if self._is_reversed else " ▴") * (column.title == self._sort)
        return f'<th class="{"gi-number" * column.is_number}">{link(column.title + arrow, "sort", column.title)}</th>'

    def _arrange(self) -> None:
        value = self._columns[self._sort].value
        known = [node for node in self._nodes if value(node) is not None]
        self._rows = sorted(known, key=value, reverse=self._is_reversed)
        self._rows += [node for node in self._nodes if value(node) is None]
        self._places = {node.name: index for index, node in enumerate(self._rows)}
        self._page = 0


def _cell(column: _Column, node: Node) -> str:
    value = column.value(node)
    return f'<td class="{"gi-number" * column.is_number}">{"" if value is None else column.html(value)}</td>'


def _columns(details: Details) -> list[_Column]:
    graph, conversion, colouring = details.graph, details.conversion, details.colouring

    def figure(index: int, title: str) -> _Column:
        return _Column(title, lambda node: details.costs.by_op[node.name][index] or None, FIGURES[title], True)

    def result(node: Node) -> tuple[int, str]:
        tensors = [graph.tensors[name] for name in node.writes[:3]]
        return sum(t.size for t in tensors if t.is_fixed), ", ".join(shape_text(t.shape) for t in tensors)

    columns = [
        _Column("#", lambda node: graph.order[node.name], is_number=True),
        _Column("Name", lambda node: node.name),
        _Column("Op", lambda node: node.op),
        _Column("Output", result, lambda value: escape(value[1])),
        *(figure(index, title) for index, title in enumerate(FIGURES)),
    ]
    if details.seconds:
        columns.append(_Column("Time", lambda node: details.seconds.get(node.name), time_text, True))
    if conversion:
        marks = {mark.rank: mark for mark in STATUS_MARKS.values()}
        columns.append(_Column("Status", lambda node: conversion.status[node.name].severity, lambda s: badge(marks[s])))
    if colouring and colouring.title not in (*FIGURES, "Time") and not colouring.title.startswith("Status"):
        legend = {mark: place for place, mark in enumerate(colouring.legend)}

        def place(node: Node) -> int | None:
            return legend.get(colouring.marks[node.name]) if node.name in colouring.marks else None

        columns.append(_Column("Colour", place, lambda index: badge(colouring.legend[index])))
    return columns
