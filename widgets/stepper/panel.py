"""The Steps tab."""

from collections import defaultdict

from inspector.comparison import Culprit, Layer
from inspector.comparison.report import badness
from inspector.conversion import Conversion, Step
from inspector.drawing import markup
from inspector.drawing.colouring import by_status
from widgets.canvas import Canvas
from widgets.lifetime import HStack
from widgets.markup import Markup
from widgets.panel import Panel
from widgets.ready_rule import ReadyRule
from widgets.session import ViewState
from widgets.stepper import card
from widgets.stepper.transport import Transport

HEIGHT = 340

QUICK_OPS, QUICK_BYTES = 300, 2**25
"""A model within both limits is compared automatically, since that is quick."""


class Stepper(Panel):
    """Shows `session.step`. Selecting an op on either side goes to its step."""

    def __init__(self, session: ViewState) -> None:
        super().__init__(session, "Steps", "gi-stepper")

    def _build(self) -> None:
        session, activity = self.session, self.session.activity
        assert session.conversion is not None
        self.conversion: Conversion = session.conversion
        self.transport = Transport(activity, self.go)
        self.source = Canvas(self.conversion.source, height=HEIGHT, activity=activity, title="Source")
        self.target = Canvas(self.conversion.result, height=HEIGHT, activity=activity, title="Target")
        self.ready_rule = ReadyRule(activity)
        actions = {
            "edit": lambda _: self.ready_rule.show(session, self.step),
            "measure": lambda _: session.compare(),
            "op": lambda name: self._go_to_op((name,)),
            "values": self._see_values,
        }
        self.headline = Markup(activity=activity, actions=actions)
        self.details = Markup(activity=activity)
        pair = HStack([self.source, self.target], "gi-pair")
        self.children = (self.transport, pair, self.headline, self.ready_rule, self.details)

        self._step_of_emitted: dict[str, int] = {}
        self._emitted_for: dict[str, list[str]] = {}
        self._layers: dict[int | None, Layer] = {}
        self._culprits: dict[int | None, Culprit] = {}
        self.follow(self.source, "selection", lambda: self._go_to_op(self.source.selection))
        self.follow(self.target, "selection", self._go_to_emitted)
        self.follow(session, "conversion", self._open)
        self.follow(session, "report", self._measured)
        self.follow(session, "step", self._show)
        self.follow(session, "selection", lambda: self._go_to_op(session.selection))
        self.follow(session, "tab", lambda: self._go_to_op(session.selection))
        self._index()
        self._measured()
        self._go_to_op(session.selection)
        self._measure_if_quick()

    @property
    def step(self) -> Step:
        return self.conversion.steps[max(0, min(self.session.step, len(self.conversion.steps) - 1))]

    def go(self, step: int) -> None:
        self.session.step = step

    def _open(self) -> None:
        """The model was converted again, for another target or with another rule. Stay at the same op."""
        if self.session.conversion is None:
            return
        origins = self.step.origins if self.conversion.steps else ()
        self.conversion = self.session.conversion
        self.ready_rule.hide()
        with self.quietly():
            if self.source.graph is not self.conversion.source:
                self.source.set_graph(self.conversion.source)
            self.target.set_graph(self.conversion.result)
            self._index()
            if origins and origins[0] in self.conversion.step_of:
                self.go(self.conversion.step_of[origins[0]].index)
        self._measured()
        self._measure_if_quick()

    def _measure_if_quick(self) -> None:
        if self.is_open and self.session.report is None and _is_quick(self.conversion):
            self.session.compare_once()

    def _index(self) -> None:
        steps = self.conversion.steps
        self._step_of_emitted = {node.name: step.index for step in steps for node in step.emitted}
        self._emitted_for = defaultdict(list)
        for step in steps:
            for name in step.origins:
                self._emitted_for[name] += [node.name for node in step.emitted]
        self.source.colouring = by_status(self.conversion)
        self.target.reveal_in_order(self._step_of_emitted)
        self.transport.last = max(len(steps) - 1, 0)

    def _measured(self) -> None:
        report = self.session.report
        self._layers = {layer.step: layer for layer in sorted(report.layers, key=badness)} if report else {}
        self._culprits = {culprit.layer.step: culprit for culprit in report.culprits} if report else {}
        mismatches = {step for step, layer in self._layers.items() if step is not None and layer.verdict.is_fault}
        self.transport.failures = sorted(mismatches | {step.index for step in self.conversion.blockers})
        self._show()

    def _show(self) -> None:
        if not self.conversion.steps:
            self.headline.html = markup.note("The model has no ops, so its conversion has no steps.")
            return
        step = self.step
        if step.index != self.transport.step:
            self.ready_rule.hide()
        # What an expanded op becomes is emitted by the steps after it.
        emitted = self._emitted_for[step.origins[0]] if step.kind == "expand" else [n.name for n in step.emitted]
        with self.quietly():
            self.transport.step = step.index
            with self.source.hold_sync(), self.target.hold_sync():
                self.target.reveal_up_to(step.index)
                for canvas, names in ((self.source, step.origins), (self.target, tuple(emitted))):
                    canvas.selection = names
                    canvas.centre(names)
            layer, culprit = self._layers.get(step.index), self._culprits.get(step.index)
            error = card.own_error(step, layer, culprit, self.session.report is not None)
            body = card.headline(step) + error + card.rule_source(step)
            self.headline.html = f'<div class="gi-step" data-step="{step.index}">{body}</div>'
            self.details.html = card.details(self.conversion, step)
            if self.is_open:
                self.session.selection = step.origins

    def _go_to_op(self, names: tuple[str, ...]) -> None:
        step = self.conversion.step_of.get(names[0]) if names else None
        if step and self.is_open and names[0] not in self.step.origins:
            self.go(step.index)

    def _go_to_emitted(self) -> None:
        if self.target.selection and self.target.selection[0] in self._step_of_emitted:
            self.go(self._step_of_emitted[self.target.selection[0]])

    def _see_values(self, index: str) -> None:
        with self.quietly():
            self.session.selection = self.session.report.layers[int(index)].a
        self.session.tab = "Compare"


def _is_quick(conversion: Conversion) -> bool:
    graph = conversion.result
    is_usable = conversion.ok and not conversion.source.blocking
    is_fixed = all(graph.tensors[name].is_fixed for name in graph.inputs) or bool(graph.sizes)
    size = sum(tensor.nbytes for tensor in graph.tensors.values())
    return is_usable and is_fixed and len(graph.nodes) <= QUICK_OPS and size <= QUICK_BYTES
