"""The Compare tab."""

from inspector.base.text import count
from inspector.comparison import Culprit, Layer, Report
from inspector.comparison.report import badness
from inspector.conversion import Step
from inspector.conversion.templates import has_template
from inspector.drawing import markup, report_markup
from inspector.drawing.colouring import by_damage, by_error
from widgets.canvas import Canvas
from widgets.comparison import exports
from widgets.comparison.mixing import MixingView
from widgets.comparison.table import LayerTable
from widgets.comparison.values import LayerValues
from widgets.lifetime import HStack, VStack
from widgets.markup import Markup
from widgets.panel import Panel
from widgets.ready_rule import ReadyRule
from widgets.session import ViewState

HEIGHT = 540

MAX_CULPRITS = 50
"""A badly broken model can have one for each layer."""


class ComparisonPanel(Panel):
    """Shows `session.report`. The chart, the table and the graph share one chosen layer, whose values are below."""

    def __init__(self, session: ViewState) -> None:
        super().__init__(session, "Compare", "gi-comparison")

    def _build(self) -> None:
        session, activity = self.session, self.session.activity
        self.ready_rule = ReadyRule(activity)
        actions = {
            "compare": lambda _: session.compare(),
            "layer": self._choose_index,
            "step": self._go_to_step,
            "edit": lambda index: self.ready_rule.show(session, self._step(index)),
            "report": self._export_report,
            "culprit": self._export_culprit,
        }
        self.summary = Markup(activity=activity, actions=actions)
        self.chart = Markup(activity=activity, actions=actions)
        self.table = LayerTable(activity, self._choose_index)
        graph = session.conversion.source if session.conversion else session.graph  # at the shapes that are compared
        self.canvas = Canvas(graph, height=HEIGHT, activity=activity)
        self.values = LayerValues(activity)
        self.layers = VStack(
            [HStack([self.chart, self.table], "gi-overview"), HStack([self.values, self.canvas], "gi-closeup")]
        )
        self.mixing = MixingView(activity, self._choose_index)
        self.children = (self.summary, self.ready_rule, self.mixing, self.layers)

        self.layer: Layer | None = None
        """The chosen layer."""
        self._report: Report | None = None
        self._by_node: dict[str, Layer] = {}
        self.follow(self.canvas, "selection", lambda: self._choose_op(self.canvas.selection))
        self.follow(session, "conversion", self._converted)
        for name in ("report", "tab", "selection"):
            self.follow(session, name, self._update)
        self._open(None)
        self._update()

    def choose(self, layer: Layer) -> None:
        """Show this layer in the chart, the table and the graph, with its values below."""
        if layer is self.layer or self._report is None:
            return
        self.layer = layer
        names = tuple(name for name in layer.a if name in self.canvas.graph.by_name)
        with self.quietly():
            self.canvas.selection = self.session.selection = names
        self.canvas.centre(names)
        self.chart.html = self._chart.html(layer)
        self.table.mark(layer)
        self.values.show(self._report, layer)

    def _converted(self) -> None:
        self._update()
        if self.is_open:
            self.session.compare_once()

    def _update(self) -> None:
        """Plots take a moment, so nothing is drawn while another tab is open."""
        report = self.session.report
        if report is None:
            self._open(None)
        elif self.is_open:
            is_new = report is not self._report
            if is_new:
                self._open(report)
            if is_new and report.culprits and not self._is_culprit(self.session.selection):
                self.choose(report.culprits[0].layer)
            else:
                self._choose_op(self.session.selection)
            if self.layer is None and report.layers:
                self.choose(report.ranked[0] if report.precision and report.precision.damage else report.layers[-1])

    def _is_culprit(self, names: tuple[str, ...]) -> bool:
        return bool(names) and names[0] in self._by_node and self._by_node[names[0]].verdict.is_fault

    def _open(self, report: Report | None) -> None:
        self._report = self.layer = None
        self.ready_rule.hide()
        self.values.clear()
        self.mixing.show(report)
        self.layers.layout.display = None if report and report.layers else "none"
        if report is None:
            self.summary.html = self._invitation()
            return
        self._by_node = report.by_node("a")
        self.summary.html = self._summary(report)
        with self.quietly():
            if self.canvas.graph is not report.a:
                self.canvas.set_graph(report.a)
            self.canvas.colouring = (
                by_damage(report) if report.precision and report.precision.damage else by_error(report)
            )
        self.table.set_layers(report.layers)
        self._chart = report_markup.DepthChart(report, _anchor)
        self._report = report  # last, so that after an interrupt it is opened again

    def _choose_index(self, index: str) -> None:
        self.choose(self.session.report.layers[int(index)])

    def _choose_op(self, names: tuple[str, ...]) -> None:
        if names and names[0] in self._by_node and not (self.layer and names == self.layer.a):
            self.choose(self._by_node[names[0]])

    def _step(self, index: int | str) -> Step:
        assert self.session.conversion is not None
        return self.session.conversion.steps[int(index)]

    def _go_to_step(self, index: str) -> None:
        with self.quietly():
            self.session.step = int(index)
            self.session.selection = self._step(index).origins
        self.session.tab = "Steps"

    def _export_report(self, form: str) -> None:
        with self.session.activity.running("Writing the report"):
            self.summary.download(*exports.report_file(self.session.report, form))

    def _export_culprit(self, index: str) -> None:
        report = self.session.report
        with self.session.activity.running("Writing the culprit"):
            self.summary.download(*exports.culprit_file(report, report.culprits[int(index)]))

    def _invitation(self) -> str:
        conversion = self.session.conversion
        if conversion is None:
            return markup.note("Choose a target, and its conversion can be compared with this model.")
        text, label = "This conversion has not been compared with its source yet.", "Compare"
        if conversion.blockers:
            text = f"The conversion has {count(len(conversion.blockers), 'blocker')}, so it is not a whole model yet."
            label = "Compare the part that converts"
        return f'<div class="gi-bar">{markup.muted(text)}{markup.button(label, "compare")}</div>'

    def _summary(self, report: Report) -> str:
        forms = "".join(markup.button(form.upper(), "report", form) for form in exports.FORMS)
        listed = dict(enumerate(report.culprits))
        heading = ""
        if len(listed) > MAX_CULPRITS:
            worst = sorted(listed, key=lambda index: badness(listed[index].layer), reverse=True)[:MAX_CULPRITS]
            heading = markup.muted(f"The worst {MAX_CULPRITS} of {len(listed):,} culprits; the table has them all.")
            listed = {index: listed[index] for index in worst}
        cards = heading + "".join(
            report_markup.culprit_card(culprit, _anchor, self._buttons(index, culprit))
            for index, culprit in listed.items()
        )
        saving = f'{markup.muted("Save the report as")}<span class="gi-keys">{forms}</span>'
        return (
            f'<div class="gi-bar"><div class="gi-grow">{report_markup.provenance(report)}</div>{saving}</div>'
            f"{report_markup.remarks(report)}"
            f'<div class="gi-scroll gi-culprits">{cards}</div>'
        )

    def _buttons(self, index: int, culprit: Culprit) -> str:
        buttons = ""
        if self.session.conversion and culprit.layer.step is not None:
            step = self._step(culprit.layer.step)
            buttons += markup.button("Show the step", "step", step.index)
            buttons += markup.button("Edit the rule", "edit", step.index) * has_template(step)
        return buttons + markup.button("Export", "culprit", index)


def _anchor(layer: Layer) -> str:
    return markup.action("layer", layer.index)
