"""A chosen layer's values on both sides."""

import ipywidgets

from inspector.base.errors import InspectorError
from inspector.base.text import escape, shape_text
from inspector.comparison import Layer, Report
from inspector.drawing import markup, report_markup
from inspector.drawing.pair import Pair
from widgets.activity import Activity
from widgets.lifetime import HStack, VStack
from widgets.markup import Markup

_KINDS = {
    "Isolated": "These ops alone, fed the reference's own tensors",
    "Accumulated": "Both models run from the input",
}


class LayerValues(VStack):
    """Feature maps with a channel slider, histograms, a scatter plot and the error by channel."""

    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        actions = {"kind": self._set_kind, "sample": self._set_sample, "axis": self._set_axis, "worst": self._to_worst}
        self.heading = Markup(activity=activity, actions=actions)
        self.tools = Markup(activity=activity, actions=actions)
        self.channel = ipywidgets.IntSlider(description="Channel")
        self.channel.observe(activity.guard(self._channel_moved), "value")
        self.maps, self.spread = Markup(), Markup()
        super().__init__([self.heading, HStack([self.channel, self.tools]), self.maps, self.spread], "gi-values")
        self._report: Report
        self._layer: Layer
        self._pair: Pair | None = None
        self._kind, self._sample = "Isolated", 0
        self._axis: int | None = None

    def show(self, report: Report, layer: Layer) -> None:
        self._report, self._layer, self._sample, self._axis = report, layer, layer.sample, None
        self._load()

    def clear(self) -> None:
        self.__dict__.pop("_report", None)
        self._pair = None
        self.heading.html = self.tools.html = self.maps.html = self.spread.html = ""
        self.channel.layout.display = "none"

    def close(self) -> None:
        self.clear()
        super().close()

    @property
    def _shown_kind(self) -> str:
        return self._kind if report_markup.can_isolate(self._layer) else "Accumulated"

    def _set_kind(self, kind: str) -> None:
        self._kind = kind
        self._load()

    def _set_sample(self, sample: str) -> None:
        self._sample = int(sample)
        self._load()

    def _set_axis(self, axis: str) -> None:
        if self._pair:
            self._axis = int(axis)
            self._draw(Pair(self._pair.a, self._pair.b, self._axis))

    def _load(self) -> None:
        """The report holds no activations, so this runs the models again."""
        self._pair = None
        self.heading.html = self._heading()
        self.add_class("gi-stale")
        try:
            # A label would push the view down at each click. The heading has a bar of its own.
            with self.activity.running():
                self._fetch()
        finally:
            self.remove_class("gi-stale")
            if self._pair is None:
                self.tools.html = self.spread.html = ""
                self.channel.layout.display = "none"

    def _fetch(self) -> None:
        reason = "They were not computed."
        try:
            a, b = self._report.tensors(self._layer, isolated=self._shown_kind == "Isolated", sample=self._sample)
            self._draw(Pair(a, b, self._axis))
        except InspectorError as error:
            reason = "" if str(error) in self._layer.note else str(error)  # The layer's note is already shown above.
        finally:
            if self._pair is None:
                self.maps.html = markup.note(f"There are no values to show. {reason}")

    def _draw(self, pair: Pair) -> None:
        self._pair = None  # so that setting the slider draws nothing
        self.channel.max = max(pair.channels - 1, 0)
        self.channel.value = pair.worst()[pair.axis]
        self.channel.layout.display = None if pair.has_maps and pair.channels > 1 else "none"
        self.tools.html = self._tools(pair)
        self.maps.html = report_markup.maps_html(pair)
        self.spread.html = report_markup.spread_html(pair, report_markup.limits_of(self._report, self._layer))
        self._pair = pair

    def _channel_moved(self, _change: object) -> None:
        if self._pair:
            self.maps.html = report_markup.maps_html(self._pair, self.channel.value)

    def _to_worst(self, _value: str) -> None:
        if self._pair:
            self.channel.value = self._pair.worst()[self._pair.axis]

    def _heading(self) -> str:
        layer = self._layer
        shapes = " against ".join(shape_text(s) for s in dict.fromkeys((layer.shape_a, layer.shape_b)) if s is not None)
        badge = markup.badge(report_markup.verdict_mark(layer.verdict), layer.verdict.value)
        name = f"<b>{escape(f'{layer.name} ({layer.op})')}</b> {markup.muted(shapes)}"
        title = f'<span class="gi-grow">{name} <progress aria-label="Computing"></progress></span>'
        kinds = "".join(
            markup.button(kind, "kind", kind, tip, kind == self._shown_kind) for kind, tip in _KINDS.items()
        )
        samples = _menu("Input", "sample", dict(enumerate(self._report.samples)), self._sample)
        is_measured = self._sample == layer.sample  # a report keeps the figures of the layer's worst input only
        figures = report_markup.figures_line(getattr(layer, self._shown_kind.lower()) if is_measured else None)
        note = markup.note(layer.note) if layer.note else ""
        return f'<div class="gi-bar">{badge}{title}{samples}<span class="gi-keys">{kinds}</span></div>{figures}{note}'

    def _tools(self, pair: Pair) -> str:
        axes = {
            axis: f"axis {axis} ({size})" for axis, size in enumerate(pair.a.shape) if size > 1 or axis == pair.axis
        }
        menu = _menu("Channels on", "axis", axes, pair.axis)
        if not pair.is_comparable:
            return menu
        worst = pair.worst()
        if not pair.error[worst]:
            return f'<div class="gi-bar">{menu}{markup.muted("The two sides are identical.")}</div>'
        jump = markup.button("Worst element", "worst") if pair.has_maps and pair.channels > 1 else "Worst element, at"
        return f'<div class="gi-bar">{jump}<span class="gi-grow">{escape(pair.describe(worst))}</span>{menu}</div>'


def _menu(label: str, action: str, choices: dict[int, str], chosen: int) -> str:
    """With one choice there is no menu."""
    return markup.menu(label, action, choices, chosen) if len(choices) > 1 else ""
