"""Repair by evidence: finding another form for the ops that a target's runtime gets wrong.

A comparison reduces a file that fails to the smallest groups of ops that do. Each candidate is tried on such a group
in its context, fed the model's own tensors, since a run of the whole file is dear. That run then has the last word.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from inspector import runtimes
from inspector.base import limits
from inspector.base.progress import track
from inspector.comparison import Report, Verdict
from inspector.comparison.comparator import Comparator
from inspector.comparison.diagnose.reduction import Reducer, Subgraph
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Group, Runner, Value
from inspector.comparison.segments import Segment, Sides
from inspector.conversion import Conversion, Step, driver
from inspector.conversion.to_onnx import OnnxTarget, Repair
from inspector.graph import Node
from inspector.runtimes import Runtime

MOST_ROUNDS = 8
"""Comparisons of the whole model. One fault can hide another, and a repair can bring a new one."""

MOST_CANDIDATES = 48
"""For one group of ops."""

_MOST_FORMS = 8
_SYMPTOMS = {
    Verdict.STOPPED: "fails on",
    Verdict.SHAPE: "gives a wrong shape for",
    Verdict.NAN: "gives NaN or infinity for",
}

Change = tuple[tuple[str, Repair], ...]
"""Repairs, each with the name of its op in the prepared source."""


def repair_until_right(
    conversion: Conversion, report: Report, check: Callable[[Conversion], Report]
) -> tuple[Conversion, Report, str]:
    """The conversion whose report is ok, or else that with the fewest culprits; its report; and advice if it fails."""
    best, deadline = (conversion, report), time.monotonic() + limits.MAX_REPAIR_SECONDS
    for _ in range(MOST_ROUNDS):
        if (repaired := _Round(conversion, report, deadline).run()) is conversion:
            break
        conversion, report = repaired, check(repaired)
        if report.ok or 0 < len(report.culprits) < len(best[1].culprits):
            best = conversion, report
    return *best, _advice(best[1], is_late=time.monotonic() > deadline)


def runtime_faults(report: Report) -> list[tuple[Segment, int]]:
    """The culprits' segments, with the index of a layer of each, if the target's runtime is to blame for them all."""
    if not (report.conversion and isinstance(target := report.conversion.target, OnnxTarget) and target.runtime):
        return []
    comparator = cast(Comparator, report.probe)
    faults = {
        comparator.results.places[layer.index][0]: layer.index for layer in report.layers if layer.verdict.is_fault
    }
    runners = (segment.runner if isinstance(segment, Subgraph) else comparator.b.runner for segment in faults)
    return list(faults.items()) if all(r and r.runtime.name == target.runtime for r in runners) else []


def _advice(report: Report, *, is_late: bool) -> str:
    """The lines that follow the summary of a report which no repair has mended."""
    if not (report.conversion and runtime_faults(report)):
        return ""
    source = report.conversion.source
    is_dynamic = not all(source.tensors[name].is_fixed for name in source.inputs)
    runtime = runtimes.get(report.conversion.target.runtime)
    return (
        f"\nThe fault is in {runtime.describe()}, and no other form of these ops helped"
        + (f" within {limits.MAX_REPAIR_SECONDS:.0f} s." if is_late else ".")
        + " Fixed input shapes (--shape) may." * is_dynamic
        + "\nFor a bug report, --export-culprit FOLDER writes them as a minimal model. "
        "In Python: inspector.compare(error.conversion).export_culprit(folder)."
    )


class _Known(Mapping[str, Value]):
    """The tensors of the compared model that have a name of the source. They mean the same in every candidate."""

    def __init__(self, cache: ActivationCache, conversion: Conversion) -> None:
        tensors = conversion.result.tensors
        self.cache = cache
        self.names = {name for name in conversion.prepared.tensors if name in tensors and not tensors[name].is_constant}

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Value:
        return self.cache[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


@dataclass
class _Candidate:
    """A conversion, parts of which can be run."""

    conversion: Conversion
    runtime: Runtime
    known: _Known
    tolerance: float | None

    @cached_property
    def reducer(self) -> Reducer:
        result = self.conversion.result
        reference = Runner(result, runtimes.choose(result, None))
        cache = ActivationCache(reference, self.known)
        return Reducer.of_runtime(reference, self.runtime, Sides(cache, cache, self.tolerance), "b", {})

    @cached_property
    def step_of(self) -> dict[str, Step]:
        """By the name of an emitted node."""
        return {node.name: step for step in self.conversion.steps if step.consumed for node in step.emitted}

    def ops_behind(self, nodes: Group) -> set[str]:
        """The names of the prepared ops that these emitted nodes came from."""
        return {op.name for node in nodes if node.name in self.step_of for op in self.step_of[node.name].consumed}

    def emitted_for(self, ops: Collection[str]) -> Group:
        steps = (step for step in self.conversion.steps if any(node.name in ops for node in step.consumed))
        return tuple(node for step in steps for node in step.emitted)

    def changed(self, change: Change) -> "_Candidate":
        old = self.conversion
        new = driver.convert(old.source, cast(OnnxTarget, old.target).with_repairs(change), old.rules)
        return replace(self, conversion=replace(new, source=old.source, settings=old.settings))

    def part(self, ops: Collection[str], others: Collection[str], *, in_context: bool) -> list[Segment]:
        """What the `ops` became. The context leaves out what the `others` did, which are at fault themselves."""
        reducer = self.reducer
        own = reducer.segments_of(self.emitted_for(ops))
        if not in_context:
            return own
        return reducer.with_context(own, {*reducer.segments} - {*reducer.segments_of(self.emitted_for(others))})

    def changes(self, group: Group, failure: str) -> list[Change]:
        """What could help: a barrier after one of the ops, another form of one, or a barrier before them."""
        result = self.conversion.result
        nodes = [node for node in group if node.name in self.step_of]
        earlier = (result.producers.get(name) for node in group for name in node.inputs)
        before = [node for node in earlier if node and node not in group and node.name in self.step_of]
        inner = [node for node in nodes if any(set(result.readers[name]) & set(group) for name in node.writes)]

        def at(node: Node, remedy: str, **how: object) -> Change:
            return ((self.step_of[node.name].consumed[0].name, Repair(f"{failure}, so {remedy}.", **how)),)  # type: ignore[arg-type]

        def barrier(node: Node, *, negates: bool = False) -> Change:
            remedy = f"{'two Negs follow' if negates else 'an Identity follows'} the {node.op}"
            return at(node, f"{remedy}, as a barrier against fusion", barriers=frozenset({node.op}), negates=negates)

        computed = sorted(inner, key=lambda node: result.tensors[node.writes[0]].is_constant)
        changes = [barrier(node) for node in computed]
        changes += [at(node, f"the {node.op} is replaced", avoid=frozenset({node.op})) for node in nodes]
        changes += [barrier(node, negates=True) for node in computed]
        changes += [
            at(node, f"the {node.op} takes another form", skip=n) for n in range(_MOST_FORMS + 1) for node in nodes
        ]
        changes += [barrier(node) for node in (*nodes, *before) if node not in inner]
        fence = "a LeakyRelu of slope 1 precedes the {}, as a barrier against fusion"
        changes += [at(node, fence.format(node.op), fences=frozenset({node.op})) for node in nodes]
        return list(dict.fromkeys(changes))


class _Round:
    """Repairs what one report found."""

    def __init__(self, conversion: Conversion, report: Report, deadline: float) -> None:
        self.conversion, self.report, self.deadline = conversion, report, deadline
        self.comparator = cast(Comparator, report.probe)
        self.worked: dict[tuple[str, ...], int] = {}
        """For each pattern of ops, which of its changes helped. Its repeats try that one first."""
        self.hopeless: set[tuple[str, ...]] = set()
        self._known: dict[int, _Known] = {}

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def run(self) -> Conversion:
        conversion, faults = self.conversion, runtime_faults(self.report)
        if not faults:
            return conversion
        runtime, first = runtimes.get(conversion.target.runtime), self.report.layers[faults[0][1]]
        compared = _Candidate(conversion, runtime, self.known(first.sample), self.comparator.tolerance)
        groups = [tuple(conversion.result.by_name[node.name] for node in segment.b) for segment, _ in faults]
        failing = set().union(*map(compared.ops_behind, groups))
        for group, (_, index) in track(list(zip(groups, faults, strict=True)), f"Repairing for {runtime.name}"):
            layer, ops = self.report.layers[index], compared.ops_behind(group)
            start = replace(compared, conversion=conversion, known=self.known(layer.sample))
            pattern = " + ".join(node.op for node in group[:6]) + " + …" * (len(group) > 6)
            failure = f"{runtime.describe()} {_SYMPTOMS.get(layer.verdict, 'gives wrong values for')} {pattern}"
            if repaired := self.search(start, ops, failing - ops, group, compared.changes(group, failure), failure):
                conversion = repaired
                failing -= ops
        return conversion

    def known(self, sample: int) -> _Known:
        if sample not in self._known:
            result = self.conversion.result
            arrays = self.comparator.b.inputs(self.comparator.samples[sample].arrays)
            cache = ActivationCache(Runner(result, runtimes.choose(result, None)), arrays)
            self._known[sample] = _Known(cache, self.conversion)
        return self._known[sample]

    def search(
        self, start: _Candidate, ops: set[str], others: set[str], group: Group, changes: Sequence[Change], failure: str
    ) -> Conversion | None:
        """The first change after which the ops are right. If none is enough, each is followed by further ones."""
        pattern = tuple(node.op for node in group)
        ops = ops | {name for change in changes for name, _ in change if name not in others}
        # Without its neighbours a part may fail for that very reason, and with them for another.
        for in_context in (True, False):
            if self.is_late or not start.reducer.fails(start.part(ops, others, in_context=in_context)):
                continue
            order = sorted(range(len(changes)), key=lambda number: number != self.worked.get(pattern))
            waiting, failed = deque((start, changes[number], number) for number in order), deque[_Candidate]()
            seen, exhausted = {_form(start, ops)}, set[tuple[Conversion, str]]()
            while len(seen) <= MOST_CANDIDATES and (waiting or (failed and pattern not in self.hopeless)):
                if self.is_late:
                    return None
                if not waiting:
                    parent = failed.popleft()
                    parent.reducer.deadline = self.deadline
                    found = parent.reducer.smallest(parent.part(ops, others, in_context=in_context)) or ()
                    nodes = parent.reducer.with_fewest_constants(found).b if found else ()
                    further = parent.changes(nodes, failure)
                    waiting.extend((parent, change, -1) for change in further if change[0][0] in ops)
                    continue
                parent, change, number = waiting.popleft()
                name, repair = change[0]
                if repair.skip and (parent.conversion, name) in exhausted:
                    continue
                candidate = parent.changed(change)
                if repair.skip and not candidate.conversion.ok:
                    exhausted.add((parent.conversion, name))
                if not candidate.conversion.ok or (form := _form(candidate, ops)) in seen:
                    continue
                seen.add(form)
                if not candidate.reducer.fails(candidate.part(ops, others, in_context=in_context)):
                    self.worked[pattern] = number
                    return candidate.conversion
                failed.append(candidate)
        self.hopeless.add(pattern)
        return None


def _form(candidate: _Candidate, ops: Collection[str]) -> str:
    """Equal for candidates that make the same of these ops."""
    tensors = candidate.conversion.result.tensors
    nodes = candidate.emitted_for(ops)
    return repr([(n.op, n.inputs, [tensors[name].shape for name in n.reads], list(n.attrs.items())) for n in nodes])
