"""How a step carried its op's attributes and weights over, read from the ops on both sides.

Rules do not declare this, so it is shown for a user's rule as for ours. Attributes pair by what their names mean, or
by a value that is theirs alone. Weights pair by what they were computed from, or by their values. Nothing is guessed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.conversion.conversion import Conversion
from inspector.conversion.steps import Step
from inspector.graph import Computed, Data, Graph, Node, Stored, Tensor
from inspector.schemas import describe

MAX_READ = 2**18
"""Elements of the largest weight that is read to see what was done to it. A step must show at once."""

MAX_NODES = 24
"""How many of a step's ops are looked at, on each side."""

_MEANINGS = {
    "kernel": ("kernel_shape", "kernel_size", "kernel_h", "kernel_w"),
    "stride": ("strides", "stride", "stride_h", "stride_w"),
    "padding": ("pads", "auto_pad", "pad", "pad_h", "pad_w"),
    "dilation": ("dilations", "dilation"),
    "rounding": ("ceil_mode", "round_mode"),
    "epsilon": ("epsilon", "eps"),
    "axis": ("axis", "axes", "concat_dim", "slice_dim"),
    "order": ("perm", "order"),
    "alpha": ("alpha", "negative_slope"),
    "size": ("size", "local_size"),
    "bias": ("bias", "k"),
    "transposition": ("transB", "transpose"),
    "parts": ("split", "slice_point"),
    "repeats": ("repeats", "tiles"),
    "hidden size": ("hidden_size", "num_output"),
    "exponent": ("power", "Y"),
}
_MEANING_OF = {name: meaning for meaning, names in _MEANINGS.items() for name in names}

_FOR_TRAINING = ("param", "include", "exclude", "propagate_down", "engine", "weight_filler", "bias_filler", "filler")


@dataclass(frozen=True, slots=True, eq=False)
class OpSetting:
    """An attribute of one op, or a small constant operand that serves as one."""

    node: Node
    name: str
    value: Any
    is_set: bool = True


@dataclass(frozen=True, slots=True)
class AttributeMap:
    """Fields that mean the same thing. One side is empty when the other has no known counterpart."""

    source: tuple[OpSetting, ...]
    target: tuple[OpSetting, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Weight:
    node: Node
    role: str
    """Its name in the op's schema."""
    tensor: Tensor
    values: np.ndarray | None
    """None for a weight that is too large to read here, or that the model does not have."""

    def __str__(self) -> str:
        return f"{self.role} ⟨{shape_text(self.tensor.shape)}⟩"


@dataclass(frozen=True, slots=True)
class WeightMap:
    source: Weight | None
    target: Weight | None
    change: str
    """What was done to the values, in a few words."""


def attribute_maps(conversion: Conversion, step: Step) -> list[AttributeMap]:
    """Every field that either side sets, beside what the other side has for it, set or by default."""
    sides = (_fields(conversion.prepared, step.consumed), _fields(conversion.result, step.emitted))
    meanings = dict.fromkeys(meaning for side in sides for meaning, fields in side.items() if _set(fields))
    maps = []
    for first, second in _alike(*sides):
        maps.append(AttributeMap(_set(sides[0][first]), _set(sides[1][second])))
        del meanings[first], meanings[second]
    for meaning in meanings:
        source, target = (_set(side.get(meaning, [])) or _default(side.get(meaning, [])) for side in sides)
        maps.append(AttributeMap(source, target))
    return sorted(maps, key=lambda found: (not found.source, not found.target))


def _alike(*sides: Mapping[str, list[OpSetting]]) -> Iterator[tuple[str, str]]:
    """Fields that are set on one side only, where a float other than 0, 1 and -1 occurs just once on each."""
    places: list[dict[float, list[str]]] = [{}, {}]
    for side, found in zip(sides, places, strict=True):
        for meaning, fields in side.items():
            for value in {f.value for f in _set(fields) if isinstance(f.value, float) and abs(f.value) < 1e30}:
                found.setdefault(float(np.float32(value)), []).append(meaning)
    taken: set[str] = set()
    for value, (first, *others) in places[0].items():
        if value not in (0, 1, -1) and not others and len(seconds := places[1].get(value, [])) == 1:
            is_free = not _set(sides[1].get(first, [])) and not _set(sides[0].get(seconds[0], []))
            if is_free and taken.isdisjoint((first, *seconds)):
                taken |= {first, *seconds}
                yield first, seconds[0]


def _set(fields: Sequence[OpSetting]) -> tuple[OpSetting, ...]:
    return tuple(field for field in fields if field.is_set)


def _default(fields: Sequence[OpSetting]) -> tuple[OpSetting, ...]:
    """The default of the plainest name: `stride`, and not `stride_h`."""
    known = [field for field in fields if field.value is not None and np.size(np.asarray(field.value, object))]
    return tuple(sorted(known, key=lambda field: len(field.name))[:1])


def _fields(graph: Graph, nodes: Sequence[Node]) -> Mapping[str, list[OpSetting]]:
    found: dict[str, list[OpSetting]] = {}
    for node in nodes[:MAX_NODES]:
        described = describe(graph, node)
        fields = [
            OpSetting(node, s.name, s.value, s.is_set) for s in described.attributes if s.name not in _FOR_TRAINING
        ]
        for operand in described.inputs:
            if operand.tensor and _is_setting(operand.tensor) and (values := _read(operand.tensor)) is not None:
                fields.append(OpSetting(node, operand.name, values.tolist()))
        for field in fields:
            found.setdefault(_MEANING_OF.get(field.name, field.name), []).append(field)
    return found


def _is_setting(tensor: Tensor) -> bool:
    """Some formats pass shapes, axes and bounds as operands, where others have attributes."""
    if not (tensor.is_constant and tensor.is_fixed and tensor.dtype is not None):
        return False
    return not tensor.shape or (len(tensor.shape) == 1 and tensor.size <= 10 and tensor.dtype.kind in "iu")


def weight_maps(conversion: Conversion, step: Step) -> list[WeightMap]:
    """Each constant that the step wrote, with those that it is known to come from; then the others that it read."""
    sources = list(_weights(conversion.prepared, step.consumed))
    maps = [found for target in _weights(conversion.result, step.emitted) for found in _traced(target, sources)]
    used = {found.source for found in maps}
    return maps + [WeightMap(source, None, "not traced") for source in sources if source not in used]


def _traced(target: Weight, sources: Sequence[Weight]) -> list[WeightMap]:
    """By the record of what a lazy constant reads, or else by values that only one source has."""
    lineage = set(_lineage(target.tensor.data))
    parents = [source for source in sources if _identity(source.tensor.data) in lineage]
    parents = [source for source in parents if _same_data(source, target)] or parents
    if len(parents) > 1:
        return [WeightMap(source, target, "computed from several") for source in parents]
    for relation in (_same_data, _same_values, _rearranged, _scaled):
        related = [WeightMap(x, target, change) for x in parents or sources if (change := relation(x, target))]
        if len(related) == 1:
            return related
    return [WeightMap(parents[0], target, "computed from it") if parents else WeightMap(None, target, _origin(target))]


def _identity(data: Data | None) -> object:
    """The same for a stored constant in any shape."""
    return (data.file, data.offset) if isinstance(data, Stored) else id(data)


def _lineage(data: Data | None) -> Iterator[object]:
    seen, waiting = set(), [data]
    while waiting:
        if id(data := waiting.pop()) not in seen:
            seen.add(id(data))
            yield _identity(data)
            waiting += data.sources if isinstance(data, Computed) else ()


def _weights(graph: Graph, nodes: Sequence[Node]) -> Iterator[Weight]:
    for node in nodes[:MAX_NODES]:
        described = describe(graph, node)
        operands = [operand for operand in described.inputs if operand.tensor and not _is_setting(operand.tensor)]
        for operand in (*operands, *described.weights):
            if operand.tensor and operand.tensor.is_constant and operand.tensor.is_fixed:
                yield Weight(node, operand.name, operand.tensor, _read(operand.tensor))


def _read(tensor: Tensor) -> np.ndarray | None:
    try:
        return tensor.read() if tensor.size <= MAX_READ else None
    except InputError:
        return None


def _same_data(source: Weight, target: Weight) -> str | None:
    is_same = (
        _identity(source.tensor.data) == _identity(target.tensor.data) and source.tensor.size == target.tensor.size
    )
    return _copied(source.tensor, target.tensor) if is_same else None


def _same_values(source: Weight, target: Weight) -> str | None:
    read, written = source.values, target.values
    is_same = read is not None and written is not None and np.array_equal(read.ravel(), written.ravel())
    return _copied(source.tensor, target.tensor) if is_same else None


def _copied(source: Tensor, target: Tensor) -> str:
    change = "copied" if source.shape == target.shape else "reshaped"
    return change if source.dtype == target.dtype else f"{change}, as {target.dtype}"


def _rearranged(source: Weight, target: Weight) -> str | None:
    read, written = source.values, target.values
    if read is None or written is None or read.size != written.size:
        return None
    for order in permutations(range(read.ndim)) if read.ndim <= 4 else ():
        moved = read.transpose(order)
        if moved.shape == written.shape and np.array_equal(moved, written):
            return "transposed" if read.ndim == 2 else f"axes reordered as {order}"
    return "same values in another order" if np.array_equal(np.sort(read, None), np.sort(written, None)) else None


def _scaled(source: Weight, target: Weight) -> str | None:
    read, written = source.values, target.values
    if read is None or written is None or read.size != written.size or read.size < 2 or read.dtype.kind != "f":
        return None
    a, b = read.ravel().astype(np.float64), written.ravel().astype(np.float64)
    largest = np.argmax(np.abs(a))
    if not (np.isfinite(a).all() and a[largest] and b[largest]) or np.ptp(a) == 0:
        return None
    factor = b[largest] / a[largest]
    if not np.allclose(a * factor, b, rtol=1e-5, atol=0):
        return None
    return f"multiplied by {factor:.6g}" if abs(factor) >= 1 else f"divided by {1 / factor:.6g}"


def _origin(target: Weight) -> str:
    values = target.values
    if values is not None and values.size and (values == values.flat[0]).all():
        return f"made by the rule: {'all ' * (values.size > 1)}{float(values.flat[0]):.6g}"
    return "made by the rule"
