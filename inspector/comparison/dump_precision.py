"""Working out the precision that a device computed in, from its dump."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from inspector.comparison.align.by_dump_names import unscaled
from inspector.comparison.align.fingerprints import relative_l2_error
from inspector.comparison.align.layouts import SAME
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.dump_side import DumpSide, forms_of
from inspector.comparison.execute.dump_tools import NNIE_STEP
from inspector.comparison.numerics.device import FEWEST_LEVELS, DeviceJudge, Precision, channel_ranges
from inspector.comparison.numerics.metrics import check
from inspector.comparison.numerics.number_formats import FORMATS_BY_COARSENESS, Digits, number_format
from inspector.comparison.segments import Segment, Sides, Trial
from inspector.graph import Tensor
from inspector.runtimes.runtime import Arrays

_TRIED_LAYERS = 6


@dataclass(frozen=True, eq=False)
class DeviceSegment(Segment):
    """Ops whose result is judged at the device's precision."""

    precision: Precision = field(default_factory=Precision)

    def trial(self, sides: Sides) -> Trial:
        trial, name = super().trial(sides), self.precision.name
        types = frozenset([np.dtype(name)] if name in ("float16", "bfloat16") else [])
        runner, feeds = trial.judge.runner, trial.judge.feeds
        return replace(trial, judge=DeviceJudge(runner, self.a, feeds, (), types, sides.tolerance, self.precision))


def check_scaled(store: DumpSide, cache: ActivationCache, title: str) -> None:
    """Refuse quantized integers. A scale that was fitted to the model's values would hide a wrong one."""
    for name in (name for name in store.graph.producers if name in store.keys):
        want, entry = cache[name], store.entries[store.keys[name]]
        if not isinstance(want, np.ndarray) or want.dtype.kind != "f" or np.array_equal(want, np.rint(want)):
            continue
        got = store.raw(name, want.shape)
        if got.dtype.kind in "iu" and got.size == want.size:
            raise unscaled(f"{title}: {entry.source!r}")
        if got.dtype.kind != "f" or got.size != want.size or want.size < FEWEST_LEVELS:
            continue
        is_whole = np.isfinite(got).all() and np.array_equal(got, np.rint(got))
        readings = [got] if is_whole and np.abs(got).max() > FEWEST_LEVELS else []
        readings += [got.view(np.int16), got.view(np.uint16)] if entry.form == "raw" and got.itemsize == 2 else []
        if readings and min(relative_l2_error(want, got, form) for form in forms_of(want, got)) > 0.5:
            likeness = (_correlation(form.to_b(want), x) for x in readings for form in forms_of(want, got))
            if max(likeness) > 0.95:
                raise unscaled(f"{title}: {entry.source!r}")


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(a.reshape(-1), b.reshape(-1))[0, 1]))


def shown_precision(store: DumpSide, cache: ActivationCache) -> Precision:
    """The coarsest format that a third of the tensors are in. Those that the model itself rounds have no say."""
    names = [name for name in (*store.graph.inputs, *store.graph.producers) if name in store.keys]
    forms = {name: store.entries[store.keys[name]].form for name in names}
    # An input may have been written by another program, with more digits.
    texts = (name for name in names if forms[name] == "text" and name not in store.graph.inputs)
    digits = Digits.of(store.values(store.keys[name], store.graph.tensors[name]) for name in texts)
    precision = _precision(store, cache, forms, digits)
    # Arrays that were read from text, or rounded to some decimals, all have the same power of ten as their step.
    places = {round(-math.log10(found.step), 3) for found in precision.formats.values() if found and found.step}
    if precision.bits and len(precision.formats) > 1 and len(places) == 1 and (place := places.pop()) in range(1, 9):
        return _precision(store, cache, dict.fromkeys(forms, "text"), Digits(int(place), 9))
    return precision


def _precision(store: DumpSide, cache: ActivationCache, forms: Mapping[str, str], digits: Digits | None) -> Precision:
    shapes = store.graph.tensors
    formats, resolutions, votes = {}, {}, []
    for name in forms:
        want = cache[name]
        if not isinstance(want, np.ndarray) or want.dtype.kind != "f":
            continue
        if (got := store.raw(name, want.shape)).dtype.kind != "f":
            continue
        if forms[name] == "hex" or (digits and forms[name] == "text"):
            resolutions[name] = digits.resolution(got) if digits and forms[name] == "text" else NNIE_STEP
        if name in store.graph.inputs:
            continue
        found = formats[name] = number_format(got, resolutions.get(name, 0.0))
        own = number_format(want) if found and found.name != "float32" else None
        if found and (own is None or own.name != found.name) and found.step * FEWEST_LEVELS <= np.abs(got).max():
            votes.append(FORMATS_BY_COARSENESS.index(found.name))
    name = FORMATS_BY_COARSENESS[sorted(votes)[(len(votes) - 1) // 3] if votes else -1]
    for few in (key for key, found in formats.items() if found is None and name == "int8"):
        values = store.values(store.keys[few], shapes[few])  # On such a device, less evidence of a step will do.
        formats[few] = number_format(values, resolutions.get(few, 0.0), chance=0.5)
    if "hex" in forms.values():
        name = "fixed point"
    bits = {"int8": 8, "int16": 16, "fixed point": 16}.get(name, 0)
    return Precision(name, bits, formats=formats, resolutions=resolutions, digits=digits)


def adopt_rounded_inputs(store: DumpSide, inputs: Arrays) -> None:
    """A device that quantizes its input may dump that too, and its first layers are then fed it."""
    for name, want in inputs.items():
        for key in [store.keys[name]] if name in store.keys else []:
            for other in (key, *(spare for spare in store.spare if spare.startswith(f"{key}_"))):
                got = store.values(other, Tensor(name, want.dtype, want.shape))
                found = number_format(got) if got.dtype.kind == want.dtype.kind == "f" else None
                for values in (form.to_a(got, want.shape) for form in forms_of(want, got) if found and found.step):
                    is_rounded = found and np.abs(values - want.clip(got.min(), got.max())).max() <= found.step
                    if is_rounded and relative_l2_error(want, values, SAME) < 0.05:
                        store.keys[name], store.rounded_inputs[name] = other, values


def with_weights(precision: Precision, segments: Sequence[DeviceSegment], sides: Sides) -> Precision:
    """A dump does not show the weights' format, so that is tried on a few layers with weights."""
    heavy = [segment for segment in segments if any(node.traits.heavy for node in segment.a)]
    tried = [*heavy[: -1 : len(heavy) // _TRIED_LAYERS + 1], *heavy[-1:]]
    if precision.bits == 16:
        passed = [judge.check(name, want, got).ok for judge, name, want, got in _results(tried, precision, sides)]
        precision = precision if 2 * sum(passed) >= len(passed) else replace(precision, bits=8)
    if precision.bits == 8:
        return replace(precision, is_per_channel=_is_per_channel(precision, heavy, sides))
    if precision.name == "float32" and any(_has_half_weights(*row) for row in _results(tried, precision, sides)):
        return replace(precision, has_half_weights=True)
    return precision


def _is_per_channel(precision: Precision, heavy: Sequence[DeviceSegment], sides: Sides) -> bool:
    """Whether most of the layers that one scale for all their channels would harm are unharmed."""

    def spread(segment: Segment) -> float:
        weights = [sides.a.graph.tensors[name] for node in segment.a for name in node.inputs[1:2] if node.traits.heavy]
        ranges = [channel_ranges(tensor.read()) for tensor in weights if tensor.is_constant and tensor.size]
        return max((float(x.max() / (np.median(x) or 1)) for x in ranges), default=1.0)

    uneven = sorted(heavy, key=spread)[-_TRIED_LAYERS:]
    passed = []
    for judge, name, want, got in _results([segment for segment in heavy if segment in uneven], precision, sides):
        fine = replace(judge, precision=replace(precision, is_per_channel=True)).check(name, want, got)
        if fine.tolerance < 0.6 * judge.check(name, want, got).tolerance:
            passed.append(fine.ok)
    return 2 * sum(passed) > len(passed)


def _results(
    segments: Sequence[DeviceSegment], precision: Precision, sides: Sides
) -> Iterator[tuple[DeviceJudge, str, np.ndarray, np.ndarray]]:
    for segment in segments:
        trial = replace(segment, precision=precision).trial(sides)
        assert isinstance(trial.judge, DeviceJudge)
        for link, (want, got) in trial.isolated.items():
            if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) and want.dtype.kind == "f":
                yield trial.judge, link.a, want, got


def _has_half_weights(judge: DeviceJudge, name: str, want: np.ndarray, got: np.ndarray) -> bool:
    """Whether rounding the weights, or both operands, to float16 gives the device's very result. No fault does that."""
    error = relative_l2_error(want, got, SAME)
    if check(want, got).ok or error > 1e-2:
        return False

    def half(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return values.astype(np.float16).astype(values.dtype)

    def operands(key: str, values: np.ndarray) -> np.ndarray:
        return half(values) if any(node.traits.heavy for node in judge.runner.graph.readers[key]) else values

    reruns = (judge.rerun(name, half, tensors) for tensors in (lambda _, values: values, operands))
    return any(relative_l2_error(other, got, SAME) < error / 10 for other in reruns)


def described(precision: Precision) -> str:
    if precision.has_half_weights:
        return "float32 with its weights rounded to float16"
    has_narrow_weights = precision.bits == 8 and precision.name != "int8"
    return precision.name + " with 8-bit weights" * has_narrow_weights
