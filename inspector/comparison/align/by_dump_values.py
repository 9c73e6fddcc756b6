"""Which entry of a dump holds which tensor, going by values, where its name says nothing.

The model runs on the device's values as far as they are paired, so a fault spoils the likeness of one tensor only.
That tensor is then the one whose place an entry must take for later entries to agree again.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from inspector.base.errors import InputError
from inspector.base.files import file_name
from inspector.comparison.align.fingerprints import is_saturated
from inspector.comparison.align.layouts import SAME, Layout, channel_orders
from inspector.comparison.align.topology import Topology
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.dump_side import DumpSide
from inspector.comparison.execute.dump_tools import ADDED_ENDINGS
from inspector.comparison.execute.runner import Runner, Value
from inspector.graph import Tensor
from inspector.runtimes.runtime import Arrays

_EXACT, _TIGHT, _LOOSE = 1e-3, 0.05, 0.3
"""Relative L2 errors: of float rounding, of int8 rounding, and of tensors that are still alike."""

_OUTPUT = re.compile(r"(?i)(out|output|result)s?[_-]?\d*")

_SKETCH, _FEWEST = 1024, 8
_PLACES, _TRIES, _AHEAD = 12, 3, 12
"""A search for a faulty tensor tries so many places, so many entries in each, and looks at so many ops after it."""


class _Match(NamedTuple):
    distance: float
    name: str
    key: str
    layout: Layout


def pair_by_values(store: DumpSide, runner: Runner, inputs: Arrays) -> None:
    """Give the store's spare entries to the tensors that have none."""
    if not store.spare:
        return
    search, named = _Search(store, runner, inputs), set(store.keys)
    errors: list[float] = []
    while search.sketches:
        matches = search.sweep()
        likely = _mutual(matches)
        if search.is_nameless:
            found = _in_step(likely, errors) or search.probe(matches) or likely[:1] or search.last_resort(matches)
        else:  # The spare entries are mostly the device's own steps, which are like a tensor without being it.
            found = search.certain(likely) or search.renamed(matches)
        if not found:
            break
        errors += [match.distance for match in found if _EXACT / 10 < match.distance < _TIGHT]
        for match in found:
            store.keys[match.name], store.layouts[match.name] = match.key, match.layout
            for sketches in search.sketches.values():
                sketches.pop(match.key, None)
        search.sketches = {size: sketches for size, sketches in search.sketches.items() if sketches}
    if search.is_nameless:
        search.drop_false_pairs([name for name in search.order if name in store.keys and name not in named])


class _DeviceValues(Mapping[str, Value]):
    """The inputs, and the dumped tensors that are paired and have the right shape."""

    def __init__(self, search: "_Search", trial: Mapping[str, Value]) -> None:
        self.search, self.given = search, {**search.inputs, **trial}

    def __contains__(self, name: object) -> bool:
        return name in self.given or (name in self.search.store.keys and name in self.search.feedable)

    def __getitem__(self, name: str) -> Value:
        if name in self.given:
            return self.given[name]
        return self.search.store.read(name, np.broadcast_to(False, self.search.shapes[name]))

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.search.shapes if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Search:
    def __init__(self, store: DumpSide, runner: Runner, inputs: Arrays) -> None:
        self.store, self.runner, self.inputs = store, runner, inputs
        self.topology = Topology(store.graph)
        self.order = [name for node in self.topology.nodes for name in self.topology.writes(node)]
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.feedable: set[str] = set()
        cache, seen = ActivationCache(runner, inputs), set()
        for name in (*store.graph.inputs, *self.order):
            if isinstance(want := cache[name], np.ndarray) and want.size and want.dtype.kind in "fiub":
                self.shapes[name] = want.shape
                got = store.read(name, want) if name in store.keys else want
                self.feedable.update([name] if got.shape == want.shape else [])
                seen.update([_digest(store.raw(name, want.shape))] if name in store.keys else [])
        seen.update(_digest(values) for values in inputs.values() if values.dtype.kind in "fiub")
        self.order = [name for name in self.order if name in self.shapes]
        named = store.keys.keys() - {*store.graph.inputs, *store.graph.outputs}
        self.is_nameless = not named or len(named) < len(store.spare) / 4
        self.sketches: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
        """By size, a few values of each spare entry. One that copies another, as a Split's result does, is left out."""
        self.held: dict[tuple[str, int], tuple[int, ...]] = {}
        self._sketch_entries(seen)
        self._agreeing: dict[tuple[str, tuple], float] = {}

    def _sketch_entries(self, seen: set[bytes]) -> None:
        sizes = {int(np.prod(self.shapes[name])) for name in self.order}
        for key in self.store.spare:
            try:
                readings = [self.store.values(key, Tensor(key, np.dtype(np.float32), None))]
            except InputError:  # No tensor at all, such as a log.
                continue
            if self.store.entries[key].form == "raw" and 2 * readings[0].size in sizes:  # It may hold float16.
                readings.append(self.store.values(key, Tensor(key, np.dtype(np.float32), (2 * readings[0].size,))))
            for values in readings:
                if values.size in sizes and values.dtype.kind in "fiub" and (digest := _digest(values)) not in seen:
                    seen.add(digest)
                    self.sketches[values.size][key], self.held[key, values.size] = _sketch(values), values.shape
        self.sketches = dict(self.sketches)

    def running(self, trial: Mapping[str, Value] | None = None) -> ActivationCache:
        return ActivationCache(self.runner, _DeviceValues(self, trial or {}))

    def matches(self, name: str, want: Value) -> Iterator[_Match]:
        """How far each spare entry of its size is from a tensor, in the layout that fits best."""
        if not isinstance(want, np.ndarray) or not (sketches := self.sketches.get(want.size)):
            return
        orders = [None, *channel_orders(want.ndim)[:1]]
        ours = [_sketch(want if axes is None else want.transpose(axes)) for axes in orders]
        for key, theirs in sketches.items():
            distances = [_distance(sketch, theirs) for sketch in ours]
            axes, held = orders[int(np.argmin(distances))], self.held[key, want.size]
            if min(distances) > _LOOSE:  # The values do not tell, so it is laid out as the shape or the others say.
                axes = orders[-1] if self._is_channels_last(want.shape, held) else None
            yield _Match(min(distances), name, key, SAME if (axes, held) == (None, want.shape) else Layout(axes, held))

    def _is_channels_last(self, shape: tuple[int, ...], held: tuple[int, ...]) -> bool:
        if len(held) > 1 and len(shape) > 2 and shape[1] != shape[-1]:
            return held[-1] == shape[1]
        return any(layout.axes for layout in self.store.layouts.values())

    def sweep(self) -> list[_Match]:
        """Every match of a tensor that has no entry, in topological order."""
        cache = self.running()
        names = (n for n in self.order if n not in self.store.keys and np.prod(self.shapes[n]) in self.sketches)
        return [match for name in names for match in self.matches(name, cache[name])]

    def _error(self, name: str, trial: Mapping[str, Value]) -> float:
        """How far a paired tensor is from what its ops make of the paired ones before it."""
        node, cache = self.store.graph.producers[name], self.running(trial)
        want = self.runner.run((node,), cache.feeds((node,)))[name]
        if not isinstance(want, np.ndarray) or name not in self.feedable:
            return np.inf
        return _distance(_sketch(want), _sketch(self.store.read(name, want)))

    def drop_false_pairs(self, names: Sequence[str]) -> None:
        """An entry is not that tensor if the next paired tensors agree far better without it."""
        keys = self.store.keys
        errors = {name: self._error(name, {}) for name in names}
        usual = max(_EXACT / 10, 2.5 * float(np.median(list(errors.values()) or [0])))
        for name in (name for name in names if errors[name] > usual):
            ahead = islice(self.topology.ahead([name], lambda _: True, heavy=1), _AHEAD)
            later = [written for node in ahead for written in node.writes if written in keys and written in self.shapes]
            before, key = sum(self._error(other, {}) for other in later), keys.pop(name)
            if sum(self._error(other, {}) for other in later) >= before / 2:
                keys[name] = key

    def certain(self, likely: list[_Match]) -> list[_Match]:
        """The matches that are as close as the named tensors are."""
        named = [name for name in self.order if name in self.store.keys][:_PLACES] if likely else []
        usual = float(np.median([self._error(name, {}) for name in named] or [0]))
        limit = min(max(_EXACT, 3 * usual), _TIGHT)
        return [m for m in likely if m.distance < (limit if np.prod(self.shapes[m.name]) >= _FEWEST else _EXACT)]

    def renamed(self, matches: list[_Match]) -> list[_Match]:
        """An entry whose name is a tensor's with an ending that a tool adds, or says only that it is an output."""
        stems = ((match, file_name(match.key).removeprefix(file_name(match.name))) for match in matches)
        ends = (match for match in matches if match.name in self.store.graph.outputs and _OUTPUT.fullmatch(match.key))
        return sorted((*(match for match, rest in stems if rest in ADDED_ENDINGS), *ends), key=_by_distance)[:1]

    def _unexplained(self, matches: list[_Match]) -> dict[str, list[_Match]]:
        """The matches of the first tensors that no later, agreeing one vouches for."""
        vouched: set[str] = set()
        for name in (name for name in self.order if name in self.store.keys):
            if len(nodes := self.store.behind(self.topology, name)) > 1:
                if (name, nodes) not in self._agreeing:
                    self._agreeing[name, nodes] = self._error(name, {})
                # A fault may fade over many layers, or in a Softmax that is sure of its class.
                limit = _TIGHT if sum(node.traits.heavy for node in nodes) < 2 else _EXACT / 10
                if self._agreeing[name, nodes] < limit and not is_saturated(self.store.raw(name, self.shapes[name])):
                    vouched.update(written for node in nodes for written in node.writes)
        places = defaultdict(list)
        for match in matches:
            if match.name not in vouched:
                places[match.name].append(match)
        return dict(islice(places.items(), _PLACES))

    def probe(self, matches: list[_Match]) -> list[_Match]:
        """The entry that, put in a tensor's place, makes a later one agree. Of equally good places, the last."""
        before = {(match.name, match.key): match.distance for match in matches}
        confirmed = []
        for name, options in self._unexplained(matches).items():
            # Entries are in the order of their names, which is often the order in which they were computed.
            for match in dict.fromkeys([*options[:_TRIES], *sorted(options, key=_by_distance)[:_TRIES]]):
                values = self.store.values(match.key, Tensor(name, np.dtype(np.float32), self.shapes[name]))
                trial = {name: match.layout.to_a(values, self.shapes[name])}
                if (error := min(self._errors_after(match, trial, before), default=np.inf)) < _TIGHT:
                    confirmed.append((error, match))
            if confirmed and self.store.graph.producers[name].traits.heavy and name != confirmed[0][1].name:
                confirmed = [item for item in confirmed if item[1].name != name]
                break
        least = min((error for error, _ in confirmed), default=0.0)
        return [match for error, match in confirmed if error <= 1.1 * least + 1e-6][-1:]

    def _errors_after(
        self, match: _Match, trial: Mapping[str, Value], before: Mapping[tuple[str, str], float]
    ) -> Iterator[float]:
        """The distances of the next tensors from entries, where the trial brings them far closer."""
        cache, keys = self.running(trial), self.store.keys
        for node in islice(self.topology.ahead([match.name], lambda _: True, heavy=2), _AHEAD):
            for name in (name for name in node.writes if name in self.shapes):
                if name in keys:
                    if (error := self._error(name, trial)) < self._error(name, {}) / 3:
                        yield error
                    continue
                for later in self.matches(name, cache[name]):
                    if later.key != match.key and later.distance < before.get((name, later.key), 0) / 3:
                        yield later.distance

    def last_resort(self, matches: list[_Match]) -> list[_Match]:
        """An entry that is like nothing must still be compared, where no name says that it is none of the model's."""
        options = [match for options in self._unexplained(matches).values() for match in options]
        ends = [match for match in matches if match.name in self.store.graph.outputs]
        return self.renamed(matches) or sorted(options or ends, key=_by_distance)[:1]


def _by_distance(match: _Match) -> float:
    return match.distance


def _mutual(matches: list[_Match]) -> list[_Match]:
    """The tensors and entries that are alike, and each other's nearest."""
    nearest: dict[tuple[bool, str], _Match] = {}
    for match in sorted(matches, key=_by_distance):
        nearest.setdefault((True, match.name), match)
        nearest.setdefault((False, match.key), match)
    return [m for m in matches if m.distance < _LOOSE and nearest[True, m.name] is m is nearest[False, m.key]]


def _in_step(likely: list[_Match], errors: Sequence[float]) -> list[_Match]:
    """The first matches that are as close as the earlier ones were, up to one that is not.

    What follows that one is better judged from the device's values.
    """
    usual = float(np.median(errors or [0]))
    limit = min(max(_EXACT, 2.5 * usual), _TIGHT)
    # Layers with weights round more than the others, and a search for a fault at each of them would be slow.
    first = [match for match in likely[:1] if match.distance <= min(8 * usual, _TIGHT)]
    return list(takewhile(lambda match: match.distance <= limit, likely)) or first


def _sketch(values: np.ndarray) -> np.ndarray:
    picks = np.arange(min(_SKETCH, values.size)) * 1_000_003 % values.size
    with np.errstate(all="ignore"):
        return np.nan_to_num(values.flat[picks].astype(np.float32), posinf=0, neginf=0).astype(np.float64)


def _distance(want: np.ndarray, got: np.ndarray) -> float:
    """The relative L2 error. Zeros could be any tensor's, and are like nothing."""
    norm = np.linalg.norm(want)
    return float(np.linalg.norm(got - want) / norm) if norm else np.inf


def _digest(values: np.ndarray) -> bytes:
    with np.errstate(all="ignore"):
        return hashlib.sha256(np.ascontiguousarray(values, np.float32).data).digest()
