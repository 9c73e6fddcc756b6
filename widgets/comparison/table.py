"""The table of layers."""

from collections.abc import Callable, Sequence
from functools import partial

from inspector.comparison import Layer
from inspector.drawing import markup
from inspector.drawing.report_markup import COLUMNS
from widgets.activity import Activity
from widgets.markup import Markup
from widgets.sorted_table import SortedTable


class LayerTable(Markup):
    def __init__(self, activity: Activity, choose: Callable[[str], None]) -> None:
        self._table = table = SortedTable[Layer](page_size=8)
        self._chosen: Layer | None = None
        changes = {"sort": partial(self._change, table.sort_by), "page": partial(self._change, table.turn)}
        super().__init__(activity=activity, actions={"layer": choose, **changes})

    def set_layers(self, layers: Sequence[Layer]) -> None:
        self._table.fill(COLUMNS, layers)
        self._show()

    def mark(self, layer: Layer) -> None:
        """Show this layer as the chosen one, turning to its page."""
        self._chosen = layer
        self._table.turn_to(layer)
        self._show()

    def _change(self, change: Callable[[str], None], value: str) -> None:
        change(value)
        self._show()

    def _show(self) -> None:
        self.html = self._table.html(self._row, "gi-layers")

    def _row(self, layer: Layer) -> str:
        return markup.action("layer", layer.index) + ' class="gi-chosen"' * (layer is self._chosen)
