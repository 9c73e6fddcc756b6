"""A table that sorts by any column and shows a page at a time, so that it is as quick for 20,000 rows as for 20."""

from collections.abc import Callable, Sequence
from typing import Generic

from inspector.drawing.markup import button, link, muted
from inspector.drawing.tables import Row, TableColumn, table_html


class SortedTable(Generic[Row]):
    """Its HTML asks for the actions `sort` and `page`, which `sort_by` and `turn` carry out."""

    def __init__(self, page_size: int) -> None:
        self._page_size = page_size
        self._title, self._is_falling = "", False
        self.fill([TableColumn("", id)], [])

    def fill(self, columns: Sequence[TableColumn[Row]], rows: Sequence[Row]) -> None:
        """It stays sorted as it was, or else is by the first column."""
        self._columns, self._given = {column.title: column for column in columns}, rows
        if self._title not in self._columns:
            self._title, self._is_falling = columns[0].title, False
        self._arrange()

    def sort_by(self, title: str) -> None:
        """The same column again turns the order round."""
        self._is_falling = not self._is_falling if title == self._title else self._columns[title].starts_high
        self._title = title
        self._arrange()

    def turn(self, pages: int | str) -> None:
        self._start_at(self._start + int(pages) * self._page_size)

    def turn_to(self, row: Row) -> None:
        place = self._places.get(id(row), self._start)
        if not 0 <= place - self._start < self._page_size:
            self._start_at(place - place % self._page_size)

    def html(self, attributes: Callable[[Row], str], classes: str) -> str:
        """`attributes` gives those of each row's element, and `classes` are those of the frame around the table."""
        page = self._rows[self._start : self._start + self._page_size]
        table = table_html(list(self._columns.values()), page, attributes, self._heading)
        subject = f"{self._start} {self._title} {self._is_falling}"
        return f'<div class="{classes}" data-subject="{subject}">{table}</div>{self._pager()}'

    def _start_at(self, place: int) -> None:
        """The last page is a full one too, so that nothing below the table moves."""
        self._start = max(0, min(place, len(self._rows) - self._page_size))

    def _arrange(self) -> None:
        value = self._columns[self._title].value
        known = [row for row in self._given if value(row) is not None]
        self._rows = sorted(known, key=value, reverse=self._is_falling)
        self._rows += [row for row in self._given if value(row) is None]
        self._places = {id(row): place for place, row in enumerate(self._rows)}
        self._start = 0

    def _heading(self, column: TableColumn[Row]) -> str:
        arrow = " ▾" if self._is_falling else " ▴"
        return link(column.title + arrow * (column.title == self._title), "sort", column.title)

    def _pager(self) -> str:
        start, size, total = self._start, self._page_size, len(self._rows)
        if total <= size:
            return ""
        place = muted(f"Rows {start + 1:,} to {start + size:,} of {total:,}")
        moves = button("Earlier", "page", -1) + button("Later", "page", 1)
        return f'<div class="gi-bar gi-pager">{place}{moves}</div>'
