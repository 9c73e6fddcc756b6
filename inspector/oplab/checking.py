"""Running one case on every runtime, as it is and through each target."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

from inspector import runtimes as runtime_room
from inspector.base.errors import InputError, RunError
from inspector.base.progress import track
from inspector.conversion import Conversion, Registry, Status, Target, find_target, targets
from inspector.graph import FORMATS, Graph
from inspector.oplab.building import FunctionError
from inspector.oplab.case import Case
from inspector.oplab.gradients import check_gradient
from inspector.oplab.known import Known
from inspector.oplab.outputs import check_outputs
from inspector.oplab.results import CaseCheck, CaseVerdict, Results, Route
from inspector.oplab.specification import departure
from inspector.runtimes.inputs import fit_inputs
from inspector.runtimes.runtime import Arrays, Runtime

Targets = str | Target | Sequence[str | Target] | None
Runtimes = str | Runtime | Sequence[str | Runtime] | None

_MUST_RUN = ("onnxruntime", "caffe", "numpy", "opencv4")
"""The runtimes that targets are made for. A converted model that one of them rejects is a failure."""

_CAFFE_DIALECTS = {"caffe": "bvlc-1.0", "opencv4": "opencv"}

_RUNTIME_PREAMBLE = re.compile(r"(\w+ : )?Non-zero status code .*? Status Message: (.*? was false\. )?")

_LACKING = re.compile(
    r"not.implemented|no implementation|unsupported|not supported|does not support|not a registered|stops at",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class GridRunner:
    """The runtimes, targets and rules that cases are tried with."""

    targets: tuple[Target, ...] | None
    runtimes: tuple[Runtime, ...]
    rules: Registry | None = None
    gradients: bool = False

    @classmethod
    def of(cls, to: Targets, on: Runtimes, rules: Registry | None = None, gradients: bool = False) -> "GridRunner":
        chosen = None if to is None else tuple(exact_targets() if to == "all" else map(find_target, listed(to)))
        # A runtime that computes in a coarser type would fail every case at float32's tolerance.
        named = [each for each in runtime_room.every() if each.precision is None] if on is None else listed(on)
        found = tuple(each if isinstance(each, Runtime) else runtime_room.get(str(each)) for each in named)
        return cls(chosen, found, rules, gradients)

    @cached_property
    def absences(self) -> dict[Runtime, str | None]:
        return {runtime: runtime.absence() for runtime in self.runtimes}

    def targets_for(self, format: str) -> list[Target]:
        if self.targets is None:
            return [find_target(other_format(format))]
        return list(self.targets)

    def routes(self, case: Case) -> Iterator[tuple[Route, Runtime, Target | None]]:
        for runtime in self._reading(case.format):
            yield Route("source", runtime.name), runtime, None
        for target in self.targets_for(case.format):
            for runtime in self._reading(target.format):
                # OpenCV computes many stock layers differently, so it judges only what was written for it.
                if runtime.name != "opencv4" or getattr(target, "dialect", None) == "opencv":
                    yield Route("converted", runtime.name, target_title(target)), runtime, target
            if self.gradients and target.format == "caffe":
                yield Route("gradient", "caffe", target_title(target)), runtime_room.get("caffe"), target
        if case.call is None and not case.invalid and case.data.saved:
            for runtime in self._reading(case.data.saved.format):
                if runtime.name != "opencv4":
                    yield Route("saved", runtime.name), runtime, None

    def _reading(self, format: str) -> list[Runtime]:
        return [runtime for runtime in self.runtimes if format in runtime.formats]

    def run(self, title: str, cases: Sequence[Case]) -> Results:
        checks = (check for case in track(cases, f"Running {title}") for check in self.check(case))
        return Results(title, tuple(checks), self.rules, lambda rules: replace(self, rules=rules).run(title, cases))

    def check(self, case: Case, only: Route | None = None) -> list[CaseCheck]:
        run = CaseRun(self, case)
        routes = (each for each in self.routes(case) if only in (None, each[0]))
        return reduce(_with_known, case.known, _with_odd_one_out([run.check(*each) for each in routes]))


def exact_targets() -> list[Target]:
    """All but those that lower the precision on purpose."""
    return [target for target in targets() if target.precision is None]


def other_format(format: str) -> str:
    """The format that an op is converted to by default."""
    return next(other for other in FORMATS if other != format)


def listed(given: Any) -> list[Any]:
    """For an argument that takes one value or several."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def target_title(target: Target) -> str:
    """Its name, followed by its opset if that is not the default one."""
    opset = getattr(target, "opset", None)
    return f"onnx {opset}" if target.name == "onnx" and opset else target.name


def _with_known(checks: list[CaseCheck], known: Known) -> list[CaseCheck]:
    """One case's checks, with those that `known` covers marked as a known failure or as an unexpected pass."""
    covered = [c for c in checks if known.runtime in (None, c.route.runtime) and known.target in (None, c.route.target)]
    fails = any(check.verdict in (CaseVerdict.FAIL, CaseVerdict.KNOWN) for check in covered)

    def marked(check: CaseCheck) -> CaseCheck:
        if check.verdict is CaseVerdict.FAIL:
            return replace(check, verdict=CaseVerdict.KNOWN, reason=f"{known.reason.rstrip('.')}. {check.reason}")
        if check.verdict is CaseVerdict.PASS and not fails:
            return replace(
                check, verdict=CaseVerdict.FIXED, reason=f"It is declared as a known failure: {known.reason}"
            )
        return check

    return [marked(check) if check in covered else check for check in checks]


def _with_odd_one_out(checks: list[CaseCheck]) -> list[CaseCheck]:
    """Where a runtime fails on the op itself, say which side a conversion, which shares no arithmetic, is on."""
    baseline = next((check.route for check in checks if check.verdict is CaseVerdict.BASELINE), None)
    witnesses = [c for c in checks if c.conversion and c.outputs and c.conversion.result.format != c.case.format]
    remarks = {}
    for check in checks:
        if not (baseline and check.route.kind == "source" and check.verdict is CaseVerdict.FAIL):
            continue
        for witness in witnesses:
            assert witness.conversion
            beside = check_outputs(replace(witness, expected=check.outputs), witness.conversion.result)
            if witness.verdict is CaseVerdict.PASS:
                remarks[check] = f"{check.route} is the odd one out: {baseline} and the conversion agree."
            elif beside.verdict is CaseVerdict.PASS:
                remark = f"The baseline, {baseline}, is the odd one out: {check.route} and the conversion agree."
                remarks |= {check: remark, witness: remark}
    return [
        replace(check, reason=f"{check.reason} {remarks[check]}") if check in remarks else check for check in checks
    ]


class NoOutputs(Exception):
    """A route ends before there are outputs to compare."""

    def __init__(self, verdict: CaseVerdict, reason: str) -> None:
        super().__init__(reason)
        self.verdict = verdict


class CaseRun:
    """One case on all its routes. Each run and each conversion is done once, however many routes need it."""

    def __init__(self, runner: GridRunner, case: Case) -> None:
        self.runner, self.case = runner, case
        self._runs: dict[tuple[Graph, Runtime], Arrays | NoOutputs] = {}
        self._conversions: dict[int, Conversion] = {}

    def check(self, route: Route, runtime: Runtime, target: Target | None, saved: Graph | None = None) -> CaseCheck:
        runner = self.runner
        check = CaseCheck(self.case, route, lambda case: runner.check(case, only=route)[0], CaseVerdict.SKIP)
        try:
            reference, expected = self.reference()
            check = replace(check, expected=expected)
            graph = (saved or self.case.data.saved) if route.kind == "saved" else self.case.graph
            if target:
                check = replace(check, conversion=self._conversion(target))
                graph = self.converted(target)
            assert graph
            if route.kind == "gradient":
                self._run(graph, runtime)
                return check_gradient(check, runtime, reference)
            outputs = self._run(graph, runtime)
        except NoOutputs as stop:
            return replace(check, verdict=stop.verdict, reason=str(stop))
        if route.kind == "source" and runtime is reference:
            return replace(check, verdict=CaseVerdict.BASELINE, outputs=outputs)
        check = check_outputs(replace(check, outputs=outputs), graph, target.precision if target else None)
        # A conversion is excused only for an op that it was given.
        how = departure(runtime.name, graph) and departure(runtime.name, self.case.graph)
        if how and check.verdict is CaseVerdict.FAIL:
            reason = f"{runtime.name} is the odd one out: against ONNX's specification, {how}. {check.reason}"
            return replace(check, verdict=CaseVerdict.KNOWN, reason=reason)
        return check

    def reference(self) -> tuple[Runtime | None, Arrays]:
        """The expected values, and the runtime that gave them if the case has none of its own."""
        try:
            invalid = self.case.invalid
        except FunctionError as error:
            raise NoOutputs(CaseVerdict.FAIL, str(error)) from error
        if invalid:
            raise NoOutputs(CaseVerdict.INVALID, invalid)
        if self.case.data.expected is not None:
            return None, self.case.data.expected
        stops = []
        chosen = {runtime.name: runtime for runtime in self.runner.runtimes}
        format = FORMATS[self.case.format]
        # A strict runtime, such as real Caffe, is slow to start, so it is the reference only if it was chosen.
        for name in (*(name for name in format.strict_runtimes if name in chosen), *format.runtimes):
            if departure(name, self.case.graph):
                continue
            runtime = chosen.get(name) or runtime_room.get(name)
            try:
                return runtime, self._run(self.case.graph, runtime)
            except NoOutputs as stop:
                stops.append(stop)
        if rejection := next((stop for stop in stops if stop.verdict is CaseVerdict.REFUSE), None):
            raise NoOutputs(CaseVerdict.INVALID, _RUNTIME_PREAMBLE.sub("", str(rejection)))
        raise NoOutputs(
            CaseVerdict.SKIP, f"Nothing can run the op itself; give the grid a function to `expect`. {stops[0]}"
        )

    def converted(self, target: Target) -> Graph:
        conversion = self._conversion(target)
        if not conversion.blockers:
            return conversion.result
        crash = next((step for step in conversion.blockers if step.status is Status.CRASHED), None)
        raise NoOutputs(CaseVerdict.FAIL if crash else CaseVerdict.REFUSE, (crash or conversion.blockers[0]).outcome)

    def _conversion(self, target: Target) -> Conversion:
        if id(target) not in self._conversions:
            try:
                self._conversions[id(target)] = self.case.convert(target, self.runner.rules)
            except InputError as error:
                raise NoOutputs(CaseVerdict.REFUSE, str(error)) from error
        return self._conversions[id(target)]

    def _run(self, graph: Graph, runtime: Runtime) -> Arrays:
        if (graph, runtime) not in self._runs:
            self._runs[graph, runtime] = self._attempt(graph, runtime)
        if isinstance(outcome := self._runs[graph, runtime], NoOutputs):
            raise outcome.with_traceback(None)
        return outcome

    def _attempt(self, graph: Graph, runtime: Runtime) -> Arrays | NoOutputs:
        absences = self.runner.absences
        if reason := (absences[runtime] if runtime in absences else runtime.absence()) or _lacks(runtime, graph):
            return NoOutputs(CaseVerdict.SKIP, reason)
        try:
            inputs = self.case.inputs if graph is self.case.graph else fit_inputs(graph, self.case.inputs)
        except InputError as error:
            return NoOutputs(CaseVerdict.REFUSE, str(error))
        try:
            return runtime.run(graph, inputs)
        except (RunError, InputError) as error:
            if graph is not self.case.graph and runtime.name in _MUST_RUN and not self._is_beyond(graph, runtime):
                return NoOutputs(CaseVerdict.FAIL, f"The converted model does not run. {error}")
            return NoOutputs(CaseVerdict.SKIP if _LACKING.search(str(error)) else CaseVerdict.REFUSE, str(error))

    def _is_beyond(self, converted: Graph, runtime: Runtime) -> bool:
        """Whether the conversion has kept the op, which this runtime never had."""
        source = self.case.graph
        is_kept = converted.format == source.format and any(node.op == self.case.op for node in converted.nodes)
        return is_kept and not runtime.supports(source)


def _lacks(runtime: Runtime, graph: Graph) -> str | None:
    """Why a Caffe net is not for this runtime: it has a layer or a field that only another fork has."""
    if graph.format != "caffe" or _CAFFE_DIALECTS.get(runtime.name) in (None, graph.native.dialect):
        return None
    from inspector.formats.caffe import dialect_named

    dialect = dialect_named(_CAFFE_DIALECTS[runtime.name])
    lacking = next((name for node in graph.nodes for name in dialect.lacks(node)), None)
    return lacking and f"The dialect {dialect.name} does not have this {lacking}."
