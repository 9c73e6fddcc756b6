"""Which values are NaN or infinite because of one op. Ops are run again with some operands made finite."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from inspector.comparison.execute.runner import Runner, reads_of
from inspector.forward.statistics import is_numeric
from inspector.graph import Node

Masks = dict[str, np.ndarray]

_STAND_INS = (0.5, 2.0)
"""Every op is finite at one of them."""


class Spread:
    def __init__(self, runner: Runner, spoiled: Sequence[str], read: Callable[[str], np.ndarray]) -> None:
        """`spoiled` are the results that are not finite, in topological order."""
        self._runner, self._graph, self._spoiled, self._read = runner, runner.graph, dict.fromkeys(spoiled), read

    def operands(self, node: Node) -> list[str]:
        """For a sequence, the tensors that it was made of."""
        found, waiting = dict[str, None](), list(reversed(node.reads))
        while waiting:
            if (name := waiting.pop()) not in found:
                found[name] = None
                is_sequence = name in self._graph.producers and self._graph.tensors[name].dtype is None
                waiting += reversed(self._graph.producers[name].reads) if is_sequence else ()
        return list(found)

    def made(self, name: str) -> np.ndarray:
        """Where a result would not be finite even if all that earlier ops gave were."""
        made, operands = self._is_spoiled(name), self.operands(self._graph.producers[name])
        if not (earlier := {read: self._is_spoiled(read) for read in operands if read in self._spoiled}):
            return made
        for stand_in in _STAND_INS:
            if made.any():
                made = made & self._without(name, earlier, stand_in, unknown=False)
        return made

    def reach(self, start: str, made: np.ndarray, *, alone: bool = True) -> Masks:
        """By result, the values that come from those which were `made` in `start`: `alone`, or with any others."""
        reached = {start: made}
        for name in self._spoiled:
            operands = [read for read in self.operands(self._graph.producers[name]) if read in self._spoiled]
            if name == start or reached.keys().isdisjoint(operands):
                continue
            mask = self._is_spoiled(name)
            if alone and not all(read in reached and reached[read].all() for read in operands):
                others = {read: self._is_spoiled(read) & ~reached.get(read, np.False_) for read in operands}
                mask = mask & self._without(name, others, _STAND_INS[0], unknown=True) & ~self.made(name)
            if mask.any():
                reached[name] = mask
        return reached

    def _is_spoiled(self, name: str) -> np.ndarray:
        return np.asarray(~np.isfinite(self._read(name)))

    def _without(self, name: str, masks: Mapping[str, np.ndarray], stand_in: float, *, unknown: bool) -> np.ndarray:
        """Where the result is not finite once these values of its operands are; `unknown` if that cannot be run."""
        node = self._graph.producers[name]
        feeds = {read: self._read(read) for read in reads_of(self._graph, (node,))}
        if not masks.keys() <= feeds.keys():
            return np.array(unknown)
        feeds |= {read: np.where(mask, feeds[read].dtype.type(stand_in), feeds[read]) for read, mask in masks.items()}
        result = self._runner.run((node,), feeds, [name])[name]
        self._runner.release()
        is_alike = isinstance(result, np.ndarray) and is_numeric(result) and result.shape == self._read(name).shape
        return np.asarray(~np.isfinite(np.asarray(result)) if is_alike else unknown)
