"""Measuring what each rounding does at the outputs, and what a mix of the two models reaches."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from inspector import formats, runtimes
from inspector.base.errors import InputError
from inspector.base.progress import track
from inspector.comparison.align.ports import input_names
from inspector.comparison.execute.runner import Runner
from inspector.comparison.execute.samples import plain_samples
from inspector.comparison.numerics.metrics import STAND_IN
from inspector.comparison.options import Choice
from inspector.comparison.precision.findings import Damage, Mix
from inspector.comparison.precision.pairing import Pairing, is_lowered, pair_models, runtime_for
from inspector.comparison.precision.segments import RoundedSegment
from inspector.comparison.precision.simulation import Change, Simulator
from inspector.comparison.precision.snr import OutputNoise, decibels
from inspector.comparison.precision.splicing import spliced
from inspector.graph import Graph
from inspector.graph.quantization import Quantizer, Rounding
from inspector.runtimes.headroom import SEEDED
from inspector.runtimes.inputs import Inputs
from inspector.runtimes.runtime import Arrays, Runtime


class Edges(NamedTuple):
    """An activation's rounding, as some of its readers meet it."""

    rounding: Rounding
    readers: tuple[RoundedSegment, ...]


Source = Edges | RoundedSegment
"""Of noise: rounded activations, or the weights of a segment."""

_ACTIVATION_ROWS, _WEIGHT_ROWS = 2, 8
"""How many samples are run. The noise of activations averages out within one, and that of weights does not."""

_MOST_NOISE = 1e3
"""What NaN counts as, so that noises can be added up."""


@dataclass(frozen=True, eq=False)
class Study:
    pairing: Pairing
    samples: Sequence[Arrays]
    """Side a's inputs."""
    runtimes: tuple[Runtime, Runtime]
    is_seeded: bool

    def simulator(self) -> Simulator:
        return Simulator(Runner(self.pairing.a, self.runtimes[0]))

    def change(self, sources: Collection[Source], quantizers: Mapping[Rounding, Quantizer] | None = None) -> Change:
        """These roundings on side a, some perhaps with other quantizers."""
        change, pairing = Change(), self.pairing
        edges: dict[tuple[str, str], list[Quantizer]] = {}
        for source in sources:
            if isinstance(source, RoundedSegment):
                for weight in source.weights:
                    change.weights.setdefault(weight.op.name, []).append(weight.rounded)
                continue
            rounding, site = source.rounding, pairing.sites[source.rounding]
            quantizer = (quantizers or {}).get(rounding, rounding.quantizer)
            readers = (s for s in source.readers if rounding in s.operands.get(site.tensor, ()))
            places = [(node.name, site.tensor) for s in readers for node in s.a if site.tensor in node.reads]
            ends = site.writer.rounded.items() if site.writer and site.is_output else ()
            places += [("", link.a) for link, chain in ends if rounding in chain and link.b in pairing.outputs]
            for place in dict.fromkeys(places):
                edges.setdefault(place, []).append(quantizer)
        for (op, name), chain in edges.items():
            change.operands.setdefault(op, {})[name] = partial(_through, chain)
        return change

    @cached_property
    def sources(self) -> list[Source]:
        return [*self.activations, *(segment for segment in self.pairing.segments if segment.weights)]

    @cached_property
    def activations(self) -> list[Edges]:
        """A skip connection can be spared a rounding far more cheaply than a product, so the two are taken apart."""
        found = []
        for rounding, site in self.pairing.sites.items():
            heavy = tuple(s for s in site.readers if any(node.traits.heavy for node in s.a))
            light = tuple(s for s in site.readers if s not in heavy)
            is_direct = not site.is_output and all(site.tensor in s.operands for s in site.readers)
            groups = (heavy, light) if heavy and light and is_direct else (site.readers,)
            found += [Edges(rounding, readers) for readers in groups]
        return found

    def few_samples(self, most: int) -> list[Arrays]:
        """The first samples; or the first rows, where the inputs have a dynamic batch axis."""
        graph, first = self.pairing.a, self.samples[0]
        ranks = {np.ndim(first[name]) for name in graph.inputs}
        rows = {len(first[name]) for name in graph.inputs} if min(ranks, default=0) > 1 else set()
        if len(rows) != 1 or max(rows) <= most:
            return list(self.samples[: max(most // max(rows | {1}), 1)])
        if any(isinstance((graph.tensors[name].shape or (0,))[0], int) for name in graph.inputs):
            return [first]
        few = {name: first[name][:most] for name in graph.inputs}
        sized = formats.with_shapes(graph, {name: values.shape for name, values in few.items()})
        return [first if any(node.problems for node in sized.nodes) else few]

    @cached_property
    def _alone(self) -> dict[Source, OutputNoise]:
        """What each source alone does to the outputs."""
        simulator, found = self.simulator(), dict[Source, OutputNoise]()
        for kind, rows in ((Edges, _ACTIVATION_ROWS), (RoundedSegment, _WEIGHT_ROWS)):
            changes = {s: change for s in self.sources if isinstance(s, kind) and (change := self.change([s])).ops}
            totals = [OutputNoise(self.pairing.a, keeps_errors=kind is RoundedSegment) for _ in changes]
            for inputs in self.few_samples(rows) if changes else ():
                want, runs = simulator.run(inputs), simulator.each(inputs, list(changes.values()))
                label = f"Rounding each layer's {'activations' if kind is Edges else 'weights'}"
                for _, (index, got) in zip(track(totals, label), runs, strict=False):
                    totals[index].add(want, got)
            found.update(zip(changes, totals, strict=True))
        return found

    @cached_property
    def noise(self) -> Mapping[Source, float]:
        """The noise that each source alone makes at the worst output, over the signal."""
        return {source: min(total.worst[0], _MOST_NOISE) for source, total in self._alone.items()}

    @cached_property
    def overlaps(self) -> tuple[list[RoundedSegment], np.ndarray]:
        """The segments with rounded weights, and what each two add to the noise beyond their own.

        Activations round afresh whenever anything before them changes, so their noises simply add up. A weight's error
        is fixed, and may reinforce another's or cancel it.
        """
        segments = [source for source in self.noise if isinstance(source, RoundedSegment)]
        directions = [self._alone[segment].direction for segment in segments]
        if len({direction.size for direction in directions}) != 1:
            return segments, np.zeros((len(segments),) * 2)
        errors = np.stack(directions) * np.sqrt([self.noise[segment] for segment in segments])[:, None]
        return segments, errors @ errors.T * (1 - np.eye(len(segments)))

    def noise_of(self, rounding: Rounding) -> float:
        return sum(self.noise.get(edges, 0.0) for edges in self.activations if edges.rounding is rounding)

    def damage(self, clipped: Mapping[Rounding, float]) -> dict[RoundedSegment, Damage]:
        """A rounding lies between two layers. It counts for the one with more noise around it, or else its writer."""
        around: dict[RoundedSegment, list[Rounding]] = {s: [] for s in self.pairing.segments}
        left: dict[Rounding, float] = {}
        for edges in (source for source in self.noise if isinstance(source, Edges)):
            left[edges.rounding] = left.get(edges.rounding, 0.0) + self.noise[edges]
        for rounding in left:
            site = self.pairing.sites[rounding]
            for segment in filter(None, (site.writer, *site.readers)):
                around[segment].append(rounding)
        total, found = sum(self.noise.values()) or 1.0, {}

        def noise_at(segment: RoundedSegment) -> tuple[float, float]:
            return self.noise.get(segment, 0.0), sum(left.get(rounding, 0.0) for rounding in around[segment])

        while around:
            worst = max(around, key=lambda segment: sum(noise_at(segment)))
            weights, activations = noise_at(worst)
            own = [rounding for rounding in around.pop(worst) if left.pop(rounding, None) is not None]
            if own or worst in self.noise:
                beyond = max((clipped.get(rounding, 0.0) for rounding in own), default=0.0)
                found[worst] = Damage(decibels(weights + activations), weights / total, activations / total, beyond)
        return found

    # Mixing

    @cached_property
    def costs(self) -> Mapping[RoundedSegment, float]:
        """Each segment's share of the multiply-adds. One that is not in low precision has none to lose."""
        a, first = self.pairing.a, self.samples[0]
        sized = formats.with_shapes(
            a, {name: first[name].shape for name in a.inputs if isinstance(first[name], np.ndarray)}
        )
        counts = {node.name: _multiply_adds(sized, node.name) for node in a.nodes}
        total = sum(counts.values())
        return {
            s: sum(counts[node.name] for node in s.a) / total
            if total and (s.weights or any(s.operands.values()))
            else 0.0
            for s in self.pairing.segments
        }

    def share(self, freed: Collection[RoundedSegment]) -> float:
        return min(1.0, math.fsum(cost for segment, cost in self.costs.items() if segment not in freed))

    @cached_property
    def reference(self) -> list[dict[str, np.ndarray]]:
        runner = Runner(self.pairing.a, self.runtimes[0])
        loaded = runner.runtime.open_whole(runner.graph)
        return [loaded({name: runner.typed(name, x[name]) for name in runner.graph.inputs}) for x in self.samples]

    def measured(self, graph: Graph, *, fused: bool = True) -> float:
        """The signal-to-noise ratio of a model with side b's inputs and outputs, as its users run it or op by op."""
        pairing, runner = self.pairing, Runner(graph, self.runtimes[1])
        loaded = runner.runtime.open_whole(graph) if fused else runner.runtime.open(graph)
        total = OutputNoise(pairing.a)
        for inputs, want in zip(self.samples, self.reference, strict=True):
            got = dict(loaded({name: runner.typed(name, inputs[ours]) for name, ours in pairing.inputs.items()}))
            total.add(want, {pairing.outputs[name]: values for name, values in got.items()})
        return total.snr_db

    def mixed(self, freed: Collection[RoundedSegment], snr_db: float | None = None) -> Mix:
        pairing = self.pairing
        graph = spliced(pairing, freed)
        names = dict.fromkeys(name for segment in pairing.segments if segment in freed for name in segment.names_a)
        snr_db = self.measured(graph) if snr_db is None else snr_db
        files = (*pairing.a.files, *pairing.b.files)
        return Mix(graph, snr_db, self.share(freed), tuple(names), (SEEDED,) * self.is_seeded, files)


def study_of(a: Graph, b: Graph, inputs: Inputs | None, choices: Sequence[Choice] = (None, None)) -> Study:
    a.check_usable()
    b.check_usable()
    if not is_lowered(a, b):
        raise InputError(f"{b.title} has no lower precision than {a.title}. Give the float32 model first.")
    if (pairing := pair_models(a, b, input_names(a, b, {}), {})) is None:
        raise InputError(f"{b.title} is not {a.title} in a lower precision: their formats, outputs or ops differ.")
    samples = [sample.arrays for sample in plain_samples(a, inputs, seed=0)]
    chosen = runtimes.choose(a, choices[0]), runtimes.choose(b, runtime_for(b, choices[1]))
    return Study(pairing, samples, chosen, inputs is None)


def _through(chain: Sequence[Quantizer], values: np.ndarray) -> np.ndarray:
    """A float that overflows becomes infinite, as it does in the model."""
    for quantizer in chain if values.dtype == np.float32 else ():
        with np.errstate(over="ignore"):
            values = quantizer.round(values) if quantizer.is_scaled else _narrowed(quantizer, values)
    return values


def _narrowed(quantizer: Quantizer, values: np.ndarray) -> np.ndarray:
    """Masks are clamped."""
    return np.where(values < -STAND_IN, quantizer.round(values), values.astype(quantizer.dtype).astype(np.float32))


def _multiply_adds(graph: Graph, name: str) -> int:
    node = graph.by_name[name]
    tensors = [graph.tensors[tensor] for tensor in (*node.reads, *node.writes[:1])]
    if (
        node.traits.multiply_adds is None
        or not tensors
        or tensors[-1].is_constant
        or any(t.shape is None for t in tensors)
    ):
        return 0
    *operands, result = ([size if isinstance(size, int) else 1 for size in t.shape or ()] for t in tensors)
    try:
        return node.traits.multiply_adds(node, operands, result)
    except (LookupError, ValueError):
        return 0
