"""How two ops differ in their attributes and in their weights."""

import itertools
import math
from collections.abc import Container, Iterator
from typing import Any

import ml_dtypes
import numpy as np

from inspector.base.text import shape_text
from inspector.comparison.diagnose.patterns import pattern
from inspector.comparison.findings import Clue, ClueKind
from inspector.graph import Graph, Missing, Node, Tensor

_NEUTRAL = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0, "stride": 1, "dilation": 1, "pad": 0}
"""What a list stands for when it is left out."""

_TRAINING_ONLY = ("param", "momentum", "moving_average_fraction", "engine", "propagate_down", "phase", "include")
_FEW = 8


def op_clue(ours: Node, theirs: Node) -> Clue:
    has_one_name = ours.op == theirs.op
    first, second = (f"{node.domain}.{node.op}" if has_one_name and node.domain else node.op for node in (ours, theirs))
    return Clue("op", f"The op is {first} in A and {second} in B.", a=first, b=second)


def value_clue(kind: ClueKind, noun: str, name: str, x: Any, y: Any) -> Clue:
    return Clue(kind, f"The {noun} {name} is {_text(x)} in A and {_text(y)} in B.", name, _data(x), _data(y))


def _data(value: Any) -> Any:
    """The value in a form that JSON has."""
    if isinstance(value, np.ndarray | np.generic):
        return _data(value.squeeze().tolist()) if value.size <= _FEW else None
    if isinstance(value, list | tuple):
        return [_data(item) for item in value] if len(value) <= _FEW else None
    is_plain = isinstance(value, int | str | None) or (isinstance(value, float) and np.isfinite(value))
    return value if is_plain else _text(value)


def attribute_clues(
    a: Graph, ours: Node, b: Graph, theirs: Node, *, everything: bool = False, skip: Container[str] = ()
) -> Iterator[Clue]:
    """The settings that differ, with defaults filled in. Unless `everything`, only those that bear on inference."""
    first, second = _settings(a, ours), _settings(b, theirs)
    for name in dict.fromkeys(name for name in (*first, *second) if name not in skip):
        x, y = first.get(name), second.get(name)
        is_implied = name == "kernel_shape" and (x is None or y is None)
        # A later opset adds a switch, such as ceil_mode, and with it off the op is what it was.
        is_implied |= (name not in first or name not in second) and any(type(v) is int and v == 0 for v in (x, y))
        is_idle = not everything and (name in _TRAINING_ONLY or name.endswith("filler"))
        if not (is_implied or is_idle or _is_same(_plain(name, x), _plain(name, y))):
            yield value_clue("attribute", "attribute", name, x, y)


def _settings(graph: Graph, node: Node) -> dict[str, Any]:
    from inspector.schemas import describe

    return {setting.name: setting.value for setting in describe(graph, node).attributes}


def _plain(name: str, value: Any) -> Any:
    is_list = isinstance(value, list | tuple)
    return None if is_list and all(name in _NEUTRAL and item == _NEUTRAL[name] for item in value) else value


def _is_same(x: Any, y: Any) -> bool:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return _is_same(x.read(), y.read())
    if isinstance(x, np.ndarray) or isinstance(y, np.ndarray):
        return are_equal(np.asarray(x), np.asarray(y))
    if isinstance(x, list | tuple) and isinstance(y, list | tuple):
        return len(x) == len(y) and all(map(_is_same, x, y))
    if isinstance(x, float) and isinstance(y, float):
        return bool(np.isclose(x, y, rtol=2e-7, atol=0, equal_nan=True))  # Files hold them as float32.
    return bool(x == y)


def are_equal(x: np.ndarray, y: np.ndarray) -> bool:
    # Looking for NaN takes several times as long as comparing, so it comes second.
    return np.array_equal(x, y) or ({x.dtype.kind, y.dtype.kind} <= set("fcV") and np.array_equal(x, y, True))


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = value.reshape(-1).tolist() if value.size != 1 else value.item()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value[:_FEW]))}{', …' * (len(value) > _FEW)}]"
    text = "not set" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 80 else f"{text[:79]}…"


def constants(graph: Graph, node: Node) -> dict[int, tuple[str, Tensor]]:
    """The op's constant operands and blobs by position, each with its name under the schema."""
    from inspector.schemas import describe

    description = describe(graph, node)
    operands = enumerate((*description.inputs, *description.weights))
    return {slot: (x.name, x.tensor) for slot, x in operands if x.tensor is not None and x.tensor.is_constant}


def weight_clues(
    a: Graph, ours: Node, b: Graph, theirs: Node, largest: float = math.inf, *, exactly: bool = False
) -> Iterator[Clue]:
    """Constants of more than `largest` bytes are not read. For `exactly`, see `weight_clue`."""
    first, second = constants(a, ours), constants(b, theirs)
    if ours.traits.commutative and len(first) == len(second) == 1:  # Either operand may be the constant.
        second = dict(zip(first, second.values(), strict=True))
    for slot in sorted(first.keys() | second.keys()):
        if slot not in first or slot not in second:
            side, (name, _) = ("A", first[slot]) if slot in first else ("B", second[slot])
            yield Clue("weights", f"Only {side} has the weights {_called(name)}.", name)
            continue
        (name, x), (_, y) = first[slot], second[slot]
        if max(x.nbytes, y.nbytes) > largest or Missing in (type(x.data), type(y.data)):
            if x.shape != y.shape:
                yield _other_shape(name, x.shape, y.shape)
            elif x.dtype != y.dtype:
                yield _other_type(name, x.dtype, y.dtype)
        elif clue := weight_clue(name, x.read(), y.read(), exactly=exactly):
            yield clue


def _called(name: str) -> str:
    return "B (the bias)" if name == "B" else name


def _other_shape(name: str, x: Any, y: Any) -> Clue:
    text = f"The weights {name} are {shape_text(x)} in A and {shape_text(y)} in B."
    return Clue("weights", text, name, _data(x), _data(y))


def _other_type(name: str, x: Any, y: Any) -> Clue:
    return Clue("weights", f"The weights {name} are {x} in A and {y} in B.", name, str(x), str(y))


def _rounded(name: str, x: np.ndarray, y: np.ndarray) -> Clue | None:
    """Whether one side has the other's weights in fewer digits, whatever type they are stored in."""
    if x.shape != y.shape or x.dtype.kind not in "fV" or y.dtype.kind not in "fV":
        return None
    for dtype in map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)):
        for side, other, fine, coarse in ("B", "A", x, y), ("A", "B", y, x):
            with np.errstate(all="ignore"):
                rounded, limits = fine.astype(dtype).astype(np.float32), ml_dtypes.finfo(dtype)
            # Tools clamp what would overflow, and some keep clear of subnormal numbers.
            normal = (np.abs(rounded) >= float(limits.tiny)) & np.isfinite(rounded)
            small = np.abs(coarse[np.abs(rounded) < float(limits.tiny)]) <= float(limits.tiny)
            is_same = np.array_equal(rounded[normal], coarse[normal]) and small.all()
            if is_same and not np.array_equal(rounded[normal], fine[normal]):
                return Clue("quantization", f"{side}'s weights {name} are {other}'s rounded to {dtype}.", name)
    return None


def weight_clue(
    name: str, x: np.ndarray, y: np.ndarray, *, rescaled: bool = False, exactly: bool = False
) -> Clue | None:
    """How two constants differ. With `rescaled`, each output channel may have a factor of its own folded in.

    With `exactly`, their types count too, and so do axes of size 1, which decide how a constant is broadcast.
    """
    if x.size == y.size and np.squeeze(x).shape == np.squeeze(y).shape:
        if exactly and x.shape != y.shape and are_equal(x, y.reshape(x.shape)):
            return _other_shape(name, x.shape, y.shape)
        y = y.reshape(x.shape)
    is_quantized = (x.dtype.kind in "iu") != (y.dtype.kind in "iu") and x.shape == y.shape and x.size > _FEW
    if exactly and x.dtype != y.dtype and (is_quantized or are_equal(x, y)):
        return _other_type(name, x.dtype, y.dtype)
    if are_equal(x, y) or (x.shape == y.shape and rescaled and _is_alike(x, y, rescaled)):
        return None
    if x.size > 1 and (clue := _rounded(name, x, y)):
        return clue
    if max(x.size, y.size) <= _FEW or x.dtype.kind in "OSU":
        is_setting = x.dtype.kind in "iuOSU" or x.size == 1
        if not is_setting and (clue := pattern(x, y, ())) and clue.kind in ("factor", "offset"):
            return Clue("weights", f"The weights {name} differ. {clue.text}", name, pattern=clue)
        return value_clue("attribute" if is_setting else "weights", "constant", name, x, y)
    is_close = x.shape == y.shape and _is_alike(x, y, rescaled=False)  # It would pass for the identity permutation.
    if x.size == y.size and not is_close and (clue := _rearranged(name, x, y, rescaled)):
        return clue
    if x.shape != y.shape:
        return _other_shape(name, x.shape, y.shape)
    if rescaled:
        return Clue("weights", f"The weights {name} differ, beyond what folding other ops into them explains.", name)
    if (clue := pattern(x, y, channel_axes=(0, 1))) and clue.kind not in ("border", "shift"):
        return Clue("weights", f"The weights {name} differ. {clue.text}", name, pattern=clue)
    errors = np.abs(x.astype(np.float64) - y)
    where = f"{np.count_nonzero(errors):,} of {x.size:,} values, by up to {errors.max():.3g}"
    return Clue("weights", f"The weights {name} differ in {where}.", name)


def _rearranged(name: str, x: np.ndarray, y: np.ndarray, rescaled: bool) -> Clue | None:
    for first, second in itertools.combinations(range(x.ndim), 2):
        if min(x.shape[first], x.shape[second]) > 1:
            # The file may hold the transposed values under the old shape, or the old values under the transposed one.
            swapped = x.swapaxes(first, second)
            forms = [swapped, x.reshape(swapped.shape).swapaxes(first, second)]
            if any(_is_alike(form.reshape(y.shape), y, rescaled) for form in forms):
                text = f"The weights {name} are transposed: axes {first} and {second}."
                return Clue("transposed weights", text, name)
    if x.shape != y.shape:
        return None
    spatial = tuple(range(2, x.ndim))
    for axes in (spatial, *((axis,) for axis in spatial)) if spatial else ():
        if _is_alike(np.flip(x, axes), y, rescaled):
            return Clue("flipped weights", f"The kernel in the weights {name} is flipped.", name)
    for axis, which in ((0, "output"), (1, "input")) if x.ndim > 1 else ():
        ours, theirs = (_sorted_along(_directions(z) if rescaled else z, axis) for z in (x, y))
        if _is_alike(ours, theirs, rescaled=False):
            return Clue("channels permuted", f"The {which} channels of the weights {name} are permuted.", name)
    return None


def _directions(x: np.ndarray) -> np.ndarray:
    """Each output channel's weights, divided by the one of them that is largest in magnitude."""
    rows = x.reshape(len(x), -1).astype(np.float32)
    largest = np.take_along_axis(rows, np.abs(rows).argmax(axis=1, keepdims=True), axis=1)
    return (rows / np.where(largest == 0, 1, largest)).reshape(x.shape)


def _sorted_along(x: np.ndarray, axis: int) -> np.ndarray:
    rows = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
    return rows[np.argsort(rows @ np.random.default_rng(0).standard_normal(rows.shape[1]))]


def _is_alike(x: np.ndarray, y: np.ndarray, rescaled: bool) -> bool:
    if rescaled:
        x, y = _directions(x), _directions(y)
    atol = 1e-5 * float(np.abs(x).max(initial=0))
    # Most guesses fail in the first few values.
    return all(np.allclose(ours, theirs, rtol=1e-5, atol=atol) for ours, theirs in ((x.flat[:64], y.flat[:64]), (x, y)))
