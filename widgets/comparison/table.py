"""The table of layers, a page at a time, so that it is as quick for 20,000 of them as for 20."""

from collections.abc import Callable, Sequence

from inspector.comparison import Layer
from inspector.drawing import markup
from inspector.drawing.report_markup import COLUMNS, Column, layer_table
from widgets.activity import Activity
from widgets.markup import Markup

PAGE = 8


class LayerTable(Markup):
    def __init__(self, activity: Activity, choose: Callable[[str], None]) -> None:
        super().__init__(activity=activity, actions={"layer": choose, "sort": self._sort, "page": self._turn})
        self._layers: list[Layer] = []
        self._rows: dict[int, int] = {}
        self._chosen: Layer | None = None
        self._column, self._is_reversed, self._start = COLUMNS[0], False, 0

    def set_layers(self, layers: Sequence[Layer]) -> None:
        self._layers, self._chosen = list(layers), None
        self._order()

    def mark(self, layer: Layer) -> None:
        """Show this layer as the chosen one, turning to its page."""
        self._chosen = layer
        row = self._rows[layer.index]
        self._turn(self._start if 0 <= row - self._start < PAGE else row // PAGE * PAGE)

    def _sort(self, title: str) -> None:
        self._is_reversed = title == self._column.title and not self._is_reversed
        self._column = next(column for column in COLUMNS if column.title == title)
        self._order()

    def _order(self) -> None:
        self._layers.sort(key=lambda layer: (self._column.key(layer), layer.index), reverse=self._is_reversed)
        self._rows = {layer.index: row for row, layer in enumerate(self._layers)}
        self._turn(0)

    def _turn(self, start: int | str) -> None:
        """The last page is a full one too, so that nothing below the table moves."""
        self._start = max(0, min(int(start), len(self._layers) - PAGE))
        page = self._layers[self._start : self._start + PAGE]
        self.html = layer_table(page, self._row, self._heading) + self._pager(len(page))

    def _row(self, layer: Layer) -> str:
        return markup.action("layer", layer.index) + ' class="gi-chosen"' * (layer is self._chosen)

    def _heading(self, column: Column) -> str:
        arrow = (" ▾", " ▴")[self._is_reversed] * (column is self._column)
        return markup.link(column.title + arrow, "sort", column.title)

    def _pager(self, shown: int) -> str:
        total = len(self._layers)
        if total <= PAGE:
            return ""
        last = total - PAGE
        earlier = markup.button("Earlier", "page", self._start - PAGE if self._start else last)
        later = markup.button("Later", "page", self._start + PAGE if self._start < last else 0)
        rows = markup.muted(f"Rows {self._start + 1:,} to {self._start + shown:,} of {total:,}")
        return f'<div class="gi-bar gi-pager">{rows}{earlier}{later}</div>'
