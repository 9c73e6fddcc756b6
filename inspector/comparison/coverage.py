"""Keeping track of the branches and loop bodies that the samples have run. One that never ran was not compared."""

from collections.abc import Iterator

from inspector.comparison.diagnose.static import static_differences
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.branches import BodyPath, all_bodies, bodies_run
from inspector.comparison.execute.runner import Failure, Runner
from inspector.comparison.report import some
from inspector.comparison.segments import Segment, Trial


class BodyCoverage:
    def __init__(self, a: Runner, b: Runner | None) -> None:
        self.a, self.b = a, b
        self._unseen: dict[Segment, dict[BodyPath, None]] = {}

    def unseen(self, segment: Segment) -> dict[BodyPath, None]:
        """The bodies in side a's ops that have not run yet. Only ops that side b runs in its own way count."""
        if segment not in self._unseen:
            nodes = segment.a if self.b and segment.b else ()
            self._unseen[segment] = dict.fromkeys(path for node in nodes for path in all_bodies(self.a.graph, node))
        return self._unseen[segment]

    def record(self, segment: Segment, trial: Trial) -> None:
        unseen = self.unseen(segment)
        if not unseen or any(isinstance(want, Failure) for want, _ in trial.isolated.values()):
            return
        cache = ActivationCache(self.a, trial.judge.feeds)
        for node in segment.a:
            if any(path[0][0] == node.name for path in unseen):
                for path in bodies_run(self.a, node, cache.feeds((node,))):
                    unseen.pop(path, None)

    def gaps(self) -> Iterator[tuple[Segment, str]]:
        """The segments with a body that never ran, and the reason to give."""
        for segment, unseen in self._unseen.items():
            if unseen and not self._is_identical(segment):
                outermost = [path for path in unseen if path[:-1] not in unseen]
                names = [f"the {path[-1][1]} of {path[-1][0]!r}" for path in outermost]
                yield segment, f"No input led into {some(names)}. Give inputs that do."

    def _is_identical(self, segment: Segment) -> bool:
        """The same ops with the same weights, on the same runtime, need no run."""
        assert self.b is not None
        is_alike = self.a.runtime is self.b.runtime and self.a.graph.format == self.b.graph.format
        return is_alike and not static_differences(self.a.graph, self.b.graph, segment, weights=True)
