"""Paired ops that differ by more than rounding, and agreed on every sample all the same."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from inspector.comparison.comparator import Comparator
from inspector.comparison.diagnose.parameters import attribute_clues, op_clue
from inspector.comparison.diagnose.static import twins_in, unpaired_clues
from inspector.comparison.execute.samples import Sample
from inspector.comparison.findings import Clue
from inspector.comparison.numerics.metrics import tolerance_of
from inspector.comparison.precision.bounds import is_absorbed
from inspector.comparison.precision.pairing import Pairing, half_types
from inspector.comparison.precision.segments import RoundedSegment
from inspector.comparison.segments import Segment
from inspector.comparison.suspects import probing_samples, unshown
from inspector.graph import Tensor

_SMALLEST, _LARGEST = 1e-3, 1e4
"""Between these, float16 is far from underflow and overflow. Converters clamp constants to the second."""

_FLUSHED = 2e-7
"""Converters move a smaller constant to zero, or away from it."""


def rounded_differences(comparator: Comparator, pairing: Pairing, *, search: bool) -> list[str]:
    """With `search`, a difference that some input shows becomes a fault, and that input a further sample."""
    finder = _Finder(pairing)
    return unshown(comparator, finder.differences, partial(finder.samples, comparator) if search else None)


class _Finder:
    def __init__(self, pairing: Pairing) -> None:
        self.a, self.b, self.quantizers = pairing.a, pairing.dequantized.graph, pairing.dequantized.weights
        self.rtol = tolerance_of(np.float32, *half_types(pairing.b))

    def differences(self, segment: Segment) -> Iterator[Clue]:
        assert isinstance(segment, RoundedSegment) and segment.plain
        twins, lost, spare = twins_in(segment.plain.a, segment.plain.b)
        activations = [[node for node in nodes if node.traits.activation] for nodes in (lost, spare)]
        if segment.ceiling:
            yield segment.ceiling[1]
        elif len(lost) == len(spare) == 1 and (not twins or all(activations)):
            yield op_clue(*lost, *spare)
        elif not (lost and spare):
            lacking = [node for node in activations[0] if not is_absorbed(self.a, node, segment)]
            yield from unpaired_clues(lacking, activations[1])
        for ours, theirs in twins:
            if ours.op == theirs.op and all(node.traits.activation for node in lost):
                is_same_type = self.a.tensors[ours.writes[0]].dtype == self.b.tensors[theirs.writes[0]].dtype
                yield from attribute_clues(self.a, ours, self.b, theirs, skip=("to", "dtype") * is_same_type)
        for exact, held in self._constants(segment.plain):
            if (is_off := self._is_off(exact, held)).any():
                first = f"{exact.read()[is_off].flat[0]:.6g} in A and {held.read()[is_off].flat[0]:.6g} in B"
                among = f" in {np.count_nonzero(is_off):,} of {is_off.size:,} values" * (is_off.size > 1)
                yield Clue("weights", f"The constant {exact.file_name!r} differs{among}: {first}.", exact.file_name)

    def _constants(self, plain: Segment) -> Iterator[tuple[Tensor, Tensor]]:
        """Every sample meets all of a filter's weights, and quantized weights are checked by their scales."""
        for ours, theirs in twins_in(plain.a, plain.b)[0]:
            for names in zip(ours.inputs, theirs.inputs, strict=False) if not ours.traits.heavy else ():
                if all(names) and not (names[1] in self.quantizers and self.quantizers[names[1]].is_scaled):
                    x, y = self.a.tensors[names[0]], self.b.tensors[names[1]]
                    is_alike = x.is_constant and y.is_constant and (x.shape, x.dtype) == (y.shape, y.dtype)
                    if is_alike and x.dtype is not None and x.dtype.kind in "fiu":
                        yield x, y

    def _is_off(self, exact: Tensor, held: Tensor) -> np.ndarray:
        x, y = exact.read(), held.read()
        if x.dtype.kind != "f":
            return np.asarray(x != y)
        x, y = (np.clip(values, -_LARGEST, _LARGEST) for values in (x, y))
        return np.asarray(~np.isclose(y, x, self.rtol, _FLUSHED, equal_nan=True))

    def samples(self, comparator: Comparator, segment: Segment) -> Iterator[Sample]:
        """Those that side b's types can hold. Between several ops of its own, it may overflow or clip on any."""
        assert isinstance(segment, RoundedSegment) and segment.plain
        if sum(not (node.traits.rearranges or node.traits.activation) for node in segment.plain.b) > 1:
            return
        tensors = dict(self.b.tensors)
        for exact, held in self._constants(segment.plain):
            unrounded = np.where(self._is_off(exact, held), held.read(), exact.read())
            tensors[held.name] = Tensor.of(unrounded, name=held.name)
        for sample in probing_samples(comparator, replace(self.b, tensors=tensors, basis=None), segment.plain):
            exact_side = comparator.start(sample).a
            results = (exact_side[link.a] for link in segment.results)
            floats = (x for x in results if isinstance(x, np.ndarray) and x.dtype.kind == "f")
            if all(_SMALLEST <= np.abs(x).max(initial=0) <= _LARGEST for x in floats):
                yield replace(sample, limit=_LARGEST)
