"""Keeping track of the branches and loop bodies that the samples have run.

One that never ran was not compared. In a conversion each body has a known counterpart, so the two are then run alone.
"""

from collections.abc import Iterator, Mapping
from types import EllipsisType

import numpy as np

from inspector.base.text import count
from inspector.comparison.diagnose.static import static_differences
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.branches import BodyPath, all_bodies, bodies_run, forced_into
from inspector.comparison.execute.runner import Failure, Runner, Value
from inspector.comparison.execute.samples import Sample
from inspector.comparison.numerics.drift import DriftJudge
from inspector.comparison.report import some
from inspector.comparison.segments import Link, Segment, Trial, paired

Cut = int | EllipsisType | None

_MOST_AXES = 4


class BodyCoverage:
    def __init__(self, a: Runner, b: Runner | None, *, forces: bool = False) -> None:
        """If it `forces` bodies to run, side b's ops that have any must be named and nested as side a's are."""
        self.a, self.b, self.forces = a, b, forces
        self.problems: list[str] = []
        self.notes: list[str] = []
        self._trials: dict[Segment, list[Trial]] = {}
        self._unseen: dict[Segment, dict[BodyPath, None]] = {}

    def unseen(self, segment: Segment) -> dict[BodyPath, None]:
        """The bodies in side a's ops that have not run yet. Only ops that side b runs in its own way count."""
        if segment not in self._unseen:
            nodes = segment.a if self.b and segment.b else ()
            self._unseen[segment] = dict.fromkeys(path for node in nodes for path in all_bodies(self.a.graph, node))
        return self._unseen[segment]

    def record(self, segment: Segment, trial: Trial, sample: Sample) -> None:
        unseen = self.unseen(segment)
        if not unseen or any(isinstance(want, Failure) for want, _ in trial.isolated.values()):
            return
        cache = ActivationCache(self.a, trial.judge.feeds)
        for node in segment.a:
            if any(path[0][0] == node.name for path in unseen):
                for path in bodies_run(self.a, node, cache.feeds((node,))):
                    unseen.pop(path, None)
        if not unseen:
            self._trials.pop(segment, None)
        elif self.forces and not trial.exceeds(sample.limit):
            self._trials.setdefault(segment, []).append(trial)

    def gaps(self) -> Iterator[tuple[Segment, str]]:
        """The segments with a body that never ran, and the reason to give."""
        alone = 0
        for segment, unseen in self._unseen.items():
            if unseen and not self._is_identical(segment):
                trials = self._trials.pop(segment, [])
                left = [path for path in unseen if not self._agrees_alone(path, trials)]
                alone += len(unseen) - len(left)
                if outermost := [path for path in left if path[:-1] not in left]:
                    yield segment, f"No input led into {some(list(map(_title, outermost)))}. Give inputs that do."
        if alone:
            self.notes.append(f"{count(alone, 'subgraph')} that no input led into had to be run and compared alone.")

    def _agrees_alone(self, path: BodyPath, trials: list[Trial]) -> bool:
        """Whether side a's body ran on what some sample left around it, and side b's always gave the same."""
        has_run = False
        for trial in trials:
            assert self.b is not None
            a = ActivationCache(self.a, trial.judge.feeds)
            b = ActivationCache(self.b, trial.feeds_b)
            for cut in (None, *range(_MOST_AXES), ...):
                ours, theirs = _entered(a, path, cut), _entered(b, path, cut)
                if ours is None or theirs is None:
                    return False
                if all(not isinstance(ours[name], Failure) for name in ours.graph.outputs):
                    if difference := _difference(ours, theirs):
                        self.problems.append(
                            f"No input led into {_title(path)}, and run alone it is wrong: {difference}"
                        )
                        return False
                    has_run = True
                    break
        return has_run

    def _is_identical(self, segment: Segment) -> bool:
        """The same ops with the same weights, on the same runtime, need no run."""
        assert self.b is not None
        is_alike = self.a.runtime is self.b.runtime and self.a.graph.format == self.b.graph.format
        return is_alike and not static_differences(self.a.graph, self.b.graph, segment, weights=True)


def _title(path: BodyPath) -> str:
    return f"the {path[-1][1]} of {path[-1][0]!r}"


def _entered(cache: ActivationCache, path: BodyPath, cut: Cut) -> ActivationCache | None:
    """The tensors of the body at the end of the path, with each body on the way forced to run."""
    (op, body), rest = path[0], path[1:]
    if (node := cache.graph.by_name.get(op)) is None:
        return None
    feeds = cache.feeds((node,))
    inner = forced_into(cache.runner, node, body, feeds if rest else _shortened(feeds, cut))
    return _entered(inner, rest, cut) if inner and rest else inner


def _shortened(feeds: Mapping[str, Value], cut: Cut) -> dict[str, Value]:
    """With one axis, or all, cut to a size of 1. Exporters write a branch for that size, which takes no other."""

    def shorten(values: np.ndarray) -> np.ndarray:
        return values[tuple(slice(1 if cut in (axis, ...) else None) for axis in range(values.ndim))]

    return {name: shorten(x) if isinstance(x, np.ndarray) and x.ndim else x for name, x in feeds.items()}


def _difference(a: ActivationCache, b: ActivationCache) -> str:
    feeds = {name: a[name] for name in a.graph.inputs}
    judge = DriftJudge(a.runner, a.graph.nodes, feeds, results=a.graph.outputs)
    for ours, theirs in zip(a.graph.outputs, b.graph.outputs, strict=True):
        want, got = paired(Link(ours, theirs), a[ours], b[theirs])
        if isinstance(got, Failure):
            return f"it stops. {got.reason}"
        if isinstance(want, np.ndarray) and not (outcome := judge.check(ours, want, got)).ok:
            return f"its result {ours!r} differs. {outcome.note}".strip()
    return ""
