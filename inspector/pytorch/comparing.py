"""Comparing a module with its export: on the given inputs, and then at another size of the file's dynamic axes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, permutations
from typing import Any

import numpy as np
import torch

from inspector.base.errors import InputError, RunError
from inspector.base.text import count
from inspector.comparison.align.by_replay import ReplayedSegment, ReplayPairing
from inspector.comparison.align.fingerprints import equal_layout
from inspector.comparison.align.layouts import SAME
from inspector.comparison.comparator import Comparator, culprit_model
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Failure, Runner
from inspector.comparison.execute.samples import Sample
from inspector.comparison.execute.sides import Activations, ModelSide
from inspector.comparison.findings import Culprit, Layer, Verdict
from inspector.comparison.interface import OTHER_INTERFACE, type_problems
from inspector.comparison.numerics.drift import NOTABLE
from inspector.comparison.numerics.metrics import check, distance, local_scale, tolerance_of
from inspector.comparison.options import Choice, check_tolerance, side_for
from inspector.comparison.report import CulpritModel, Report, some
from inspector.comparison.segments import Link, Segment, Trial, laid_out
from inspector.comparison.whole import is_for_background
from inspector.graph import Graph, Node
from inspector.graph.traversal import ancestors
from inspector.pytorch.calls import Replay
from inspector.pytorch.clues import module_clues, source_line
from inspector.pytorch.isolation import outputs_of
from inspector.pytorch.ports import Arguments, Binding, arguments_for, bind, output_pairs, rescaled, resized
from inspector.pytorch.tracing import Trace, trace
from inspector.pytorch.values import KeyPath
from inspector.runtimes.runtime import Arrays, WholeModel
from inspector.workers.background import background

_MOST_SWAPS = 24
_SMALL_CONSTANT = 1 << 20


@dataclass
class RecordedSide(ModelSide):
    """A model of which some tensors are known from a run, and stand in for what its ops give one by one."""

    values: Arrays = field(default_factory=dict)

    def activations(self, inputs: Arrays, reference: Activations | None = None) -> ActivationCache:
        cache = super().activations(inputs, reference)
        cache.pinned.update(self.values)
        return cache


@dataclass(kw_only=True)
class ModuleComparator(Comparator):
    trace: Trace
    is_faithful: bool = True
    """Whether the recorded calls give the outputs that the module gave."""
    miswired: CulpritModel | None = None
    """The whole file, if its inputs or outputs are swapped, which is no op's fault."""

    def add(self, segment: Segment, link: Link, layer: Layer, trial: Trial) -> None:
        if link.a in self.trace.values and link in trial.accumulated:
            replayed = trial.accumulated[link][0]
            self.is_faithful &= isinstance(replayed, np.ndarray) and check(self.trace.values[link.a], replayed).ok
        if layer.verdict.is_fault and segment not in self.results.clues and self.graph_b:
            self.results.clues[segment] = module_clues(self.trace, self.graph_b, segment, layer, *trial.isolated[link])
        super().add(segment, link, layer, trial)

    def cases(self, layer: Layer) -> Mapping[str, CulpritModel]:
        """A trace cannot be written, so there are only the file's ops, with what the module gives for their inputs."""
        if self.miswired and layer.verdict is Verdict.WIRING:
            return {"b": self.miswired}
        segment, _, trial = self._again(layer, layer.sample, accumulates=False)
        want = {k.b: laid_out(k, x) for k, (x, _) in trial.isolated.items() if not isinstance(x, Failure)}
        feeds = trial.feeds_b or self.start(self.samples[layer.sample]).b.feeds(segment.b)
        case = self.b.runner and culprit_model(trial.runner_b or self.b.runner, segment.b, feeds, want)
        return {"b": case} if case else {}


def compare_module(
    module: torch.nn.Module,
    b: Graph,
    inputs: Any = None,
    *,
    runtime: Choice = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Report:
    """The report is for the first sample on which the two differ, or else for the first. Its notes name the others."""
    check_tolerance(tolerance)
    b.check_usable()
    pair = _Pair(module, b, side_for(b, runtime), tolerance)
    first, *others = arguments_for(module, b, inputs, seed)
    report, agreed = pair.compare(bind(b, first)), [first.label]
    if not report.ok:
        return report
    errors = [x.accumulated.max_rel for x in report.layers if x.accumulated and x.tensor_a in report.a.outputs]
    notes: list[str] = []
    if pair.escapes:
        notes.append(f"The module reads a tensor's values at {some(list(pair.escapes))}, which a trace cannot follow.")
    scaled = list(rescaled(first)) if pair.escapes or inputs is None else []
    for binding, want in pair.further(first, others, scaled, notes):
        # What is no further off than rounding took the first sample needs no look at its layers.
        is_plain = pair.agrees(want, pair.run_whole(binding.arrays), min(4 * max(errors, default=0), NOTABLE / 10))
        if not is_plain or len(want) != len(report.a.outputs):
            other = pair.compare(binding)
            if other.ok and len(want) != len(report.a.outputs):
                counts = f"{count(len(want), 'tensor')}, and before that {len(report.a.outputs)}"
                text = f"On {binding.arguments.label}, the module returns {counts}. The file's outputs are fixed."
                other = replace(other, problems=(text,))
            if not other.ok:
                return replace(other, notes=(f"The two agree on {'; '.join(agreed)}.", *other.notes))
        agreed.append(binding.arguments.label)
    notes += [f"The outputs also agree on {'; '.join(agreed[1:])}."] if agreed[1:] else []
    return replace(report, notes=(*report.notes, *notes))


@dataclass
class _Pair:
    module: torch.nn.Module
    b: Graph
    side: ModelSide
    tolerance: float | None
    escapes: dict[str, None] = field(default_factory=dict)
    """The lines at which the module was seen to branch on a tensor's values, or to take them out of torch."""

    def further(
        self, first: Arguments, others: Sequence[Arguments], scaled: Sequence[Arguments], notes: list[str]
    ) -> Iterator[tuple[Binding, Mapping[KeyPath, np.ndarray]]]:
        """The other samples, the `scaled` ones and the first resized one that the module takes, with its outputs."""

        def run(call: Arguments) -> tuple[Binding, Mapping[KeyPath, np.ndarray]]:
            binding = bind(self.b, call)
            return binding, outputs_of(self.module, binding.arguments.args, binding.arguments.kwargs)

        yield from map(run, others)
        for call in scaled:
            try:
                binding, want = run(call)
            except InputError:  # The module checks the range of its inputs.
                continue
            if all(np.isfinite(values).all() for values in want.values() if values.dtype.kind == "f"):
                yield binding, want
        refusal = None
        for call in resized(self.b, first):
            try:
                found = run(call)
            except InputError as error:
                refusal = refusal or error
            else:
                yield found
                return
        if refusal:
            notes.append(f"B has dynamic axes, and no other size could be tried. {refusal}")

    @cached_property
    def _whole(self) -> WholeModel:
        return self.side.runner.runtime.open_whole(self.b)

    def run_whole(self, arrays: Arrays) -> Arrays:
        """No outputs, if it stops."""
        with suppress(RunError, InputError):
            feeds = {name: self.side.runner.typed(name, values) for name, values in arrays.items()}
            given = (name for name in self.b.outputs if name not in self.b.producers)
            return {x: feeds[x] if x in feeds else self.b.tensors[x].read() for x in given} | self._whole(feeds)
        return {}

    def agrees(self, want: Mapping[KeyPath, np.ndarray], got: Arrays, rtol: float) -> bool:
        pairs = output_pairs(self.b, want, got)
        return bool(got) and all(self._is_close(want[path], got.get(name), rtol) for path, name in pairs.items())

    def _is_close(self, want: np.ndarray, got: np.ndarray | None, rtol: float) -> bool:
        if not isinstance(got, np.ndarray) or got.shape != want.shape:
            return False
        usual = tolerance_of(want.dtype, got.dtype) if self.tolerance is None else self.tolerance
        allowed = max(rtol, usual) * bool(tolerance_of(want.dtype))
        return bool(np.all(distance(want, got) <= allowed * local_scale(want)))

    def compare(self, binding: Binding, *, checked: bool = False) -> Report:
        """If the trace proves not to give the module's outputs, it starts again with a `checked` one."""
        call = binding.arguments
        with background() as submit:
            is_long = is_for_background(self.side.runner, binding.arrays)
            ahead = submit(self._record, binding.arrays) if is_long else None
            traced = trace(self.module, call.args, call.kwargs, list(call.tensors), checked=checked)
            values, stop = ahead.result() if ahead else self._record(binding.arrays)
        escapes = (escape for found in traced.escapes.values() for escape in found if escape.kind != "size")
        self.escapes.update(dict.fromkeys(source_line(escape.place) for escape in escapes))
        want = {path: traced.values[name] for path, name in traced.outputs.items()}
        arrays, swaps = binding.arrays, []
        if not self.agrees(want, values, NOTABLE) and (moves := self._swap(binding, want)):
            arrays = {name: arrays[moves.get(name, name)] for name in arrays}
            swaps = [_swapped(binding, moves)]
            values, stop = self._record(arrays)
        pairs = output_pairs(self.b, want, values)
        expected = {name: want[path] for path, name in pairs.items()}
        if moved := self._reordered(pairs, want, values):
            swaps.append(_swapped_outputs(traced, pairs, moved))
            pairs |= moved
        ends = [_end(traced.outputs[path], name, want[path], values.get(name)) for path, name in pairs.items()]
        a = RecordedSide(Runner(traced.graph, Replay()), values=traced.values if checked else {})
        b = RecordedSide(self.side.runner, self.side.is_chosen, lambda _: arrays, looks_back=True, values=values)
        cache = ActivationCache(a.runner, traced.inputs)
        segments = ReplayPairing(cache, self.b, values, ends, stop, self.tolerance or 0.0).segments()
        del cache
        samples = [Sample(call.label, traced.inputs)]
        comparator = ModuleComparator(a, b, [*swaps, *segments], samples, self.tolerance, trace=traced)
        if swaps:
            comparator.miswired = culprit_model(b.runner, self.b.nodes, binding.arrays, expected)
        # Where each op is in one segment, the replay only moves forward, and need keep no spent tensor.
        a.looks_back = sum(len(segment.a) for segment in segments) > len(traced.graph.nodes)
        comparator.run()
        b.values = values = {}  # A report holds no activations, and has its own weights.
        traced.unshare()
        # A Python number that the module returns has no type of its own.
        typed = [link for link in ends if traced.graph.tensors[link.a].shape != ()]
        problems, notes = list(type_problems(traced.graph, self.b, typed)), list(self._notes(traced, ends))
        report = comparator.report((traced.graph.title, self.b.title), problems, [*binding.notes, *notes])
        report = replace(report, caveats=(*report.caveats, *[OTHER_INTERFACE] * bool(notes)))
        if not checked and not (comparator.is_faithful and (report.ok or report.culprits or problems)):
            return self.compare(binding, checked=True)
        return replace(report, culprits=tuple(_in_modules(traced.graph, culprit) for culprit in report.culprits))

    def _reordered(
        self, pairs: Mapping[KeyPath, str], want: Mapping[KeyPath, np.ndarray], got: Arrays
    ) -> dict[KeyPath, str]:
        """If outputs that differ agree once they change places, the file's output that holds each."""
        wrong = {path: name for path, name in pairs.items() if not self._is_close(want[path], got.get(name), NOTABLE)}
        found = {path: x for path in wrong for x in wrong.values() if self._is_close(want[path], got.get(x), NOTABLE)}
        return found if sorted(found.values()) == sorted(wrong[path] for path in found) else {}

    def _record(self, arrays: Arrays) -> tuple[Arrays, Node | None]:
        """The file's inputs and all that its ops compute from them, and the op at which it stops, if any."""
        b, runner = self.b, self.side.runner
        values = {name: runner.typed(name, array) for name, array in arrays.items()}
        tensors = (b.tensors[name] for node in ancestors(b.nodes, b.outputs) if node.reads for name in node.writes)
        wanted = [t.name for t in tensors if not t.is_constant or t.nbytes < _SMALL_CONSTANT]
        try:
            values.update(runner.runtime.open(b, list(dict.fromkeys((*wanted, *b.outputs))))(dict(values)))
        except RunError as error:
            return values, b.by_name.get(error.node or "")
        return values, None

    def _swap(self, binding: Binding, want: Mapping[KeyPath, np.ndarray]) -> dict[str, str] | None:
        """If the outputs agree once inputs of one shape change places, whose values each of those must get."""
        groups: dict[tuple[int, ...], list[str]] = {}
        for name in binding.sources:
            groups.setdefault(binding.arrays[name].shape, []).append(name)
        orders = (zip(names, order, strict=True) for names in groups.values() for order in permutations(names))
        tries = (moves for order in orders if (moves := {name: other for name, other in order if name != other}))
        for moves in sorted(islice(tries, _MOST_SWAPS), key=len):
            arrays = {name: binding.arrays[moves.get(name, name)] for name in binding.arrays}
            if self.agrees(want, self.run_whole(arrays), NOTABLE):
                return moves
        return None

    def _notes(self, traced: Trace, ends: Sequence[Link]) -> Iterator[str]:
        ours, theirs = {link.a for link in ends}, {link.b for link in ends}
        if lacking := [repr(".".join(map(str, path))) for path, name in traced.outputs.items() if name not in ours]:
            yield f"B has no output for the module's {some(lacking)}."
        if further := [repr(name) for name in self.b.outputs if name not in theirs]:
            yield f"The module has no output for B's {some(further)}, which went uncompared."
        yield from (f"B holds {link.a!r} in another layout, as {link.b!r}." for link in ends if link.layout != SAME)


def _end(ours: str, theirs: str, want: np.ndarray, got: np.ndarray | None) -> Link:
    """An output may be NHWC, or have further axes of size 1. Any other reshaping is a fault, as of a baked size."""
    if not isinstance(got, np.ndarray) or got.shape == want.shape:
        return Link(ours, theirs)
    layout = equal_layout(want, got, any_order=False, rtol=NOTABLE) or SAME
    moved = want if layout.axes is None else want.transpose(layout.axes)
    return Link(ours, theirs, layout if moved.squeeze().shape == got.squeeze().shape else SAME)


def _swapped_outputs(traced: Trace, pairs: Mapping[KeyPath, str], moved: Mapping[KeyPath, str]) -> Segment:
    wrong = " and ".join(f"{'.'.join(map(str, path))!r} as its output {name!r}" for path, name in moved.items())
    text = f"The outputs are swapped: the file gives the module's {wrong}. Check the order of output_names."
    link = next(Link(traced.outputs[path], pairs[path]) for path in moved)
    return ReplayedSegment((), (), (), (link,), (), (), known=(Verdict.WIRING, text))


def _swapped(binding: Binding, moves: Mapping[str, str]) -> Segment:
    wrong = " and ".join(
        f"its input {name!r} as the module's {binding.sources[other]!r}" for name, other in moves.items()
    )
    text = f"The inputs are swapped: the file uses {wrong}. Give input_names in the order of forward's parameters."
    name = next(iter(moves))
    return ReplayedSegment((), (), (), (Link(binding.sources[name], name),), (), (), known=(Verdict.WIRING, text))


def _in_modules(graph: Graph, culprit: Culprit) -> Culprit:
    modules = dict.fromkeys(graph.by_name[name].native.place.module for name in culprit.a)
    return replace(culprit, a=tuple(modules) or ("",), calls=culprit.a)
