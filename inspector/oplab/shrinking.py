"""Making a failing case smaller for as long as it fails in the same way.

The operands keep their values and are sliced. Seeding them again could lose the one value that causes the failure.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from inspector.base.errors import InputError
from inspector.oplab.call import Call
from inspector.oplab.case import Case
from inspector.oplab.operands import OperandSpec, is_float, tensor
from inspector.oplab.resolving import operands_of, values_are_constant

Choices = dict[str, Any]
Arrays = dict[tuple[str, int], np.ndarray]
"""Operands by keyword and by place within it."""

MAX_ATTEMPTS = 3000
_MOST_ELEMENTS_TO_TIDY = 32


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    if case.call is None:
        raise InputError(f"{case.id} was read from files. Shrink it in the grid that it came from.")
    schema, options = case.call.schema, replace(case.options, known=())
    choices, tried = _with_explicit_values(case, case.call), set[str]()
    candidates: Iterator[Choices] = itertools.chain([choices], _smaller(choices))
    while len(tried) < MAX_ATTEMPTS and (candidate := next(candidates, None)) is not None:
        with suppress(InputError):
            smaller = Case.of(schema, candidate, options)
            if smaller.id not in tried:
                tried.add(smaller.id)
                if fails(smaller):
                    case, candidates = smaller, _smaller(candidate)
    return case


def _with_explicit_values(case: Case, call: Call) -> Choices:
    """The case's choices, with each input's values, type and constancy spelled out."""
    choices = {name: value for name, value in case.choices.items() if name not in call.options}
    ports: dict[str, list[OperandSpec | None]] = {}
    for index, (arg, operand) in enumerate(zip(call.inputs, operands_of(call), strict=True)):
        if operand:
            usual = operand.constant == values_are_constant(call.schema, index)
            operand = tensor(operand.array(arg.name, case.options.seed), constant=None if usual else operand.constant)
        ports.setdefault(arg.port.name, []).append(operand)
    choices |= {name: items if len(items) > 1 else items[0] for name, items in ports.items() if any(items)}
    kept = {"opset", "dialect", "quantized"} & call.options.keys() & case.choices.keys()
    return choices | {name: call.options[name] for name in sorted(kept)}


def _smaller(choices: Choices) -> Iterator[Choices]:
    """Slightly simpler cases, starting with those that only have smaller operands."""
    arrays = _arrays(choices)
    for cut in _cuts(arrays):
        yield _with(choices, cut)
    for name, value in choices.items():
        yield {other: kept for other, kept in choices.items() if other != name}
        if isinstance(value, list) and _is_input(value):
            yield from (choices | {name: value[:index] + value[index + 1 :]} for index in range(len(value)))
    yield from _with_fewer_axes(choices, arrays)
    for name, value in choices.items():
        yield from (choices | {name: simpler} for simpler in _simpler_settings(value))
    for key, array in arrays.items():
        yield from (_with(choices, {key: simpler}) for simpler in _simpler_values(array))


def _is_input(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(item, OperandSpec) and item.values is not None for item in items)


def _arrays(choices: Choices) -> Arrays:
    inputs = {name: v if isinstance(v, list) else [v] for name, v in choices.items() if _is_input(v)}
    return {(name, index): item.values for name, items in inputs.items() for index, item in enumerate(items)}


def _with(choices: Choices, arrays: Arrays) -> Choices:
    changed = dict(choices)
    for (name, index), array in arrays.items():
        is_list = isinstance(changed[name], list)
        items = list(changed[name]) if is_list else [changed[name]]
        items[index] = replace(items[index], values=np.asarray(array), shape=np.shape(array))
        changed[name] = items if is_list else items[0]
    return changed


def _cuts(arrays: Arrays) -> Iterator[Arrays]:
    """Axes of equal size must often stay equal, so slice all of them together, then pairs, then each alone."""
    by_size: dict[int, list[tuple[tuple[str, int], int]]] = {}
    for key, array in arrays.items():
        for axis, size in enumerate(array.shape):
            by_size.setdefault(size, []).append((key, axis))
    for size in sorted((size for size in by_size if size > 1), reverse=True):
        axes, half = by_size[size], size // 2
        groups = dict.fromkeys([tuple(axes), *itertools.combinations(axes, 2), *itertools.combinations(axes, 1)])
        spans = dict.fromkeys([(0, 1), (0, half), (half, size), (0, size - 1), (1, size), (0, max(size - 2, 1))])
        for (start, stop), group in itertools.product(spans, groups):
            cut: Arrays = {}
            for key, axis in group:
                cut[key] = cut.get(key, arrays[key]).take(range(start, stop), axis)
            yield cut


def _with_fewer_axes(choices: Choices, arrays: Arrays) -> Iterator[Choices]:
    """Drop an axis of size 1, from all operands that have it, as broadcasting aligns them, or from one."""
    rank = max((array.ndim for array in arrays.values()), default=0)
    for axis in range(-rank, 0):
        having = {key: a.squeeze(axis) for key, a in arrays.items() if a.ndim >= -axis and a.shape[axis] == 1}
        if having:
            yield _with(choices | _renumbered(choices, rank, rank + axis), having)
            yield from (_with(choices, {key: array}) for key, array in having.items())


def _renumbered(choices: Mapping[str, Any], rank: int, gone: int) -> Choices:
    """The settings that name axes, as they are once the axis `gone` is dropped."""
    changed: Choices = {}
    for name, value in choices.items():
        if name in ("perm", "order", "dim", "axes") and isinstance(value, list | tuple) and not _is_input(value):
            changed[name] = [axis % rank - (axis % rank > gone) for axis in value if axis % rank != gone]
        elif name == "axis" and isinstance(value, int):
            changed[name] = value % rank - (value % rank > gone)
    return changed


def _simpler_settings(value: Any) -> Iterator[Any]:
    if isinstance(value, int) and not isinstance(value, bool):
        nearer = (0, 1, int(value / 2), value - int(np.sign(value)))
        yield from (number for number in dict.fromkeys(nearer) if abs(number) < abs(value))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from ([*value[:index], simpler, *value[index + 1 :]] for simpler in _simpler_settings(item))


def _simpler_values(array: np.ndarray) -> Iterator[np.ndarray]:
    if is_float(array.dtype):
        yield from (np.round(array.astype(float), digits).astype(array.dtype) + 0 for digits in (0, 1, 2))
    if 1 < array.size <= _MOST_ELEMENTS_TO_TIDY:
        for index in np.flatnonzero(array):
            zeroed = array.copy()
            zeroed.flat[index] = 0
            yield zeroed
