"""The parts of the op lab's view, and what each click does."""

import html

import ipywidgets

from inspector import schemas
from inspector.base.errors import InputError
from inspector.base.text import escape, first_paragraph
from inspector.conversion import Registry, Target, find_target, targets
from inspector.drawing.markup import action, menu, muted, note
from inspector.oplab import CaseCheck, CaseVerdict, Grid, Results, Suite
from inspector.oplab.call import schema_of
from inspector.oplab.checking import GridRunner, Runtimes
from inspector.oplab.first_cases import unmade_operand
from inspector.schemas import Schema
from widgets.activity import Activity
from widgets.lifetime import HStack, VStack
from widgets.markup import Markup
from widgets.model_view import ModelView
from widgets.oplab.form import EVERY, Form
from widgets.oplab.matrix import PAGE, matrix_html
from widgets.oplab.outcome import outcome_html


class OpLab(VStack):
    """A form for an op, given by name or as a schema; or the matrix of a grid, or of its results.

    `to` is the target, and `runtimes` narrows those that are tried. Registering a rule in `rules` runs it all again.
    """

    results: Results | None = None
    check: CaseCheck | None = None
    """The check that is shown in full."""
    stepper: ModelView | None = None

    def __init__(
        self,
        subject: str | Schema | Suite | Results = "MaxPool",
        *,
        to: str | Target | None = None,
        runtimes: Runtimes = None,
        rules: Registry | None = None,
    ) -> None:
        if isinstance(subject, Results) and (to or runtimes or rules):
            raise InputError("Results have their targets, runtimes and rules already. Give those with a grid.")
        self._to = to if to in (None, "all") or isinstance(to, list) else find_target(to)
        self._runtimes = runtimes
        self._form: Form | None = None
        self._filter: CaseVerdict | None = None
        self._limit = PAGE
        self._is_shrunk = self._has_matrix = False
        self.rules = (subject.rules if isinstance(subject, Results) else rules) or Registry()
        self.rules.watch(self._rules_changed)
        self.activity = activity = Activity()
        self._header = Markup(activity=activity, actions={"op": self._choose_op, "target": self._choose_target})
        self._fields = Markup(activity=activity, actions={"field": self._edit, "constant": self._tick})
        self._matrix = Markup(
            activity=activity, actions={"check": self._open, "filter": self._narrow, "more": self._more}
        )
        actions = {"route": self._choose_route, "step": lambda _: self._step(), "shrink": self._shrink}
        self._outcome = Markup(activity=activity, actions=actions)
        self._fields.add_class("gi-lab-form")
        shown = VStack([self._matrix, self._outcome], "gi-lab-results")
        has_form = not isinstance(subject, Suite | Results)
        self._parts: list[ipywidgets.Widget] = [self._header, activity, HStack([self._fields, shown], "gi-lab-body")]
        self._fields.layout.display = self._header.layout.display = None if has_form else "none"
        super().__init__(self._parts, "gi-lab")
        if isinstance(subject, Results):
            self._show(subject)
        elif isinstance(subject, Suite):
            self._show(subject.run(self._to, runtimes, rules=self.rules))
        else:
            self._start(schema_of(subject))

    def close(self) -> None:
        super().close()
        self.results = self.check = self.stepper = None

    def __repr__(self) -> str:
        return f"<Op lab: {self.results.title}, {self.results.summary}>" if self.results else "<Op lab>"

    # The form

    def _start(self, schema: Schema) -> None:
        self._show_form(Form(schema))
        self._run_form()

    def _show_form(self, form: Form) -> None:
        self._form = form
        self._header.html = self._header_html(form.schema)
        self._fields.entries = {}
        self._fields.html = ""  # The page must drop what was typed, even if the new form reads the same.
        self._fields.html = form.html()

    def _targets(self) -> dict[str, Target]:
        known = [*targets(), *([self._to] if isinstance(self._to, Target) else [])]
        return {target.name: target for target in known}

    def _header_html(self, schema: Schema) -> str:
        names = (_full_name(op, home) for home in schemas.namespaces() for op in schemas.names(home))
        suggestions = "".join(f'<option value="{html.escape(name)}">' for name in names)
        value, list_id = html.escape(_full_name(schema.op, schema.namespace)), f"gi-ops-{self.model_id}"
        op = f'<input {action("op")} list="{list_id}" placeholder="Type to pick another op" aria-label="Op">'
        chosen = GridRunner.of(self._to, []).targets_for(schema.format)
        options = {name: name for name in self._targets()} | {EVERY: "every target"}
        to = menu("Convert to", "target", options, chosen[0].name if len(chosen) == 1 else EVERY)
        return (
            f'<div class="gi-lab-header"><b>{value}</b>{op}<datalist id="{list_id}">{suggestions}</datalist>'
            f"{to}</div>"
            f'<div class="gi-lab-doc">{muted(first_paragraph(schema.doc).replace("`", ""))}</div>'
        )

    def _choose_op(self, name: str) -> None:
        if name.strip():
            self._start(schema_of(name.strip()))

    def _choose_target(self, name: str) -> None:
        assert self._form
        self._to = "all" if name == EVERY else self._targets()[name]
        self._header.entries = {"Convert to": name}
        self._run_form()

    def _edit(self, change: list[str]) -> None:
        assert self._form
        self._form.fields[change[0]].text = change[1].strip()
        self._run_form()

    def _tick(self, change: list[str]) -> None:
        assert self._form
        self._form.fields[change[0]].constant = bool(change[1])
        self._run_form()

    def _run_form(self) -> None:
        """Results always match the current form, so a form that cannot run shows only its error."""
        assert self._form
        self._close_stepper()
        self.results = self.check = None
        self._fields.entries, complaint = self._form.entries(), ""
        with self.activity.running("Running"):
            try:
                self._run_versions()
            except InputError as error:
                complaint = note(error, is_error=True)
        if self.results is None:
            self._matrix.html, self._outcome.html = "", complaint

    def _run_versions(self) -> None:
        assert self._form
        forms = self._form.versions()
        if len(forms) == 1 and not self._form.is_for(forms[0].schema):
            self._show_form(forms[0])
        if reason := unmade_operand(self._form.schema):
            raise InputError(reason)
        grid = Grid(self._form.schema, [form.table() for form in forms])
        self._show(results := grid.run(self._to, self._runtimes, rules=self.rules))
        remarks = [*(form.remark for form in forms), self._form.advice() if results.invalid else ""]
        self._outcome.html += "".join(map(note, filter(None, dict.fromkeys(remarks))))

    # The results

    def _show(self, results: Results) -> None:
        self.results, self._filter, self._limit = results, None, PAGE
        converted = [check for check in results if check.conversion]
        is_single = len(results.by_case) == 1 and len({check.route.target for check in converted}) <= 1
        ranked = sorted(converted, key=lambda check: (not check.verdict.is_fault, not check.outputs))
        self._has_matrix = not (is_single and self._form)
        self._choose(None if self._has_matrix else next(iter(ranked or results.checks), None))

    def _choose(self, check: CaseCheck | None, is_shrunk: bool = False) -> None:
        assert self.results
        self.check, self._is_shrunk = check, is_shrunk
        self._matrix.html = matrix_html(self.results, self._filter, self._limit, check) if self._has_matrix else ""
        if check is None:
            self._outcome.html = ""
            return
        row = {} if self._has_matrix else self.results.by_case.get(check.case, {})
        title = f'<div class="gi-lab-case">{escape(check.case.id)}</div>' * (self._has_matrix or is_shrunk)
        details = outcome_html(check, row, is_stepping=self.stepper is not None, is_shrunk=is_shrunk)
        self._outcome.html = title + details

    def _open(self, index: str) -> None:
        assert self.results
        self.check, self._is_shrunk = self.results.checks[int(index)], False
        self._step()

    def _choose_route(self, index: str) -> None:
        assert self.results
        self._close_stepper()
        self._choose(self.results.checks[int(index)])

    def _narrow(self, verdict: str) -> None:
        self._filter = None if self._filter == verdict else CaseVerdict(verdict)
        self._choose(self.check, self._is_shrunk)

    def _more(self, _value: object) -> None:
        self._limit += PAGE
        self._choose(self.check, self._is_shrunk)

    def _shrink(self, _value: object) -> None:
        assert self.check
        with self.activity.running("Shrinking"):
            self.check, self._is_shrunk = self.check.shrink(), True
            if self.stepper:
                self._step()
            self._choose(self.check, is_shrunk=True)

    def _step(self) -> None:
        """Open the chosen case in the stepper. A check of the op itself has no conversion, and borrows its row's."""
        assert self.results and self.check
        check = self.check
        self._close_stepper()
        row = [check, *self.results.by_case.get(check.case, {}).values()]
        if conversion := next((each.conversion for each in row if each.conversion), None):
            inputs = dict(check.case.inputs)
            self.stepper = ModelView(conversion, rules=self.rules, inputs=inputs, tab="Steps", height=320)
            self.children = (*self._parts, self.stepper)
        self._choose(check, self._is_shrunk)

    def _close_stepper(self) -> None:
        if self.stepper:
            self.children = tuple(self._parts)
            self.stepper.close()
            self.stepper = None

    def _rules_changed(self) -> None:
        """The chosen case stays chosen. An open stepper follows the rules by itself."""
        if self.results is None:
            return
        before = self.check
        with self.activity.running("Running again"):
            self._show(results := self.results.again(self.rules))
            if before and before.case in results.by_case:
                self._choose(results.by_case[before.case][before.route])
            elif before:  # A shrunk case, which the grid does not hold.
                same_route = next(check for check in results if check.route == before.route)
                self._choose(same_route.retry(before.case), is_shrunk=True)


def _full_name(op: str, namespace: str) -> str:
    return op if namespace == "onnx" else f"{namespace}.{op}"
