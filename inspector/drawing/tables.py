"""Tables of ops or of layers, as HTML."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from inspector.base.text import escape

Row = TypeVar("Row")


@dataclass(frozen=True)
class TableColumn(Generic[Row]):
    title: str
    value: Callable[[Row], Any]
    """What it sorts by. A row that has None sorts last, and its cell is empty."""
    cell: Callable[[Row], str] | None = None
    """As HTML; by default, the value."""
    classes: str = ""
    starts_high: bool = False
    """Whether sorting by it puts the largest value first."""

    def html(self, row: Row) -> str:
        if (value := self.value(row)) is None:
            return ""
        return self.cell(row) if self.cell else escape(value)


def figure(
    title: str, value: Callable[[Row], Any], text: Callable[[Any], str], classes: str = "", starts_high: bool = True
) -> TableColumn[Row]:
    """A column of numbers, which `text` words."""
    return TableColumn(title, value, lambda row: text(value(row)), f"gi-number {classes}".strip(), starts_high)


def table_html(
    columns: Sequence[TableColumn[Row]],
    rows: Iterable[Row],
    attributes: Callable[[Row], str],
    heading: Callable[[TableColumn[Row]], str] = lambda column: column.title,
) -> str:
    """`attributes` gives those of each row's element, and `heading` each column's HTML."""
    head = "".join(f'<th class="{column.classes}">{heading(column)}</th>' for column in columns)
    body = []
    for row in rows:
        cells = "".join(f'<td class="{column.classes}">{column.html(row)}</td>' for column in columns)
        body.append(f"<tr {attributes(row)}>{cells}</tr>")
    return f'<table class="gi-table"><thead><tr>{head}</tr></thead><tbody>{"".join(body)}</tbody></table>'
