"""Constant folding. A result is a recipe, and is computed only when something reads it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from inspector.base import limits
from inspector.base.errors import InputError, RunError
from inspector.base.text import bytes_text
from inspector.formats.onnx.kernels import RESHAPES, kernel_for
from inspector.graph import Data, Held, Node, Problem, Stored, Tensor
from inspector.graph.traversal import ReadsLeft

SMALL = 4096
"""Elements of the largest constant that shapes may depend on."""

_KEPT_BYTES = 1 << 16
"""Results up to this size are computed once. Larger ones are not kept, as weights are not."""

_ALL_KEPT_BYTES = 1 << 27
"""Once a model's kept results take this much, only those as short as a shape are kept."""

_QUICK_WORK = 1 << 18
"""Work is counted in elements read and written. A constant that takes no more than this is read whenever it helps."""

_OPENING_WORK = 1 << 26
"""What the constants that take more may take together while one model opens."""

_NEVER = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_SIZED_BY_VALUES = frozenset({"NonZero", "Unique", "Compress", "NonMaxSuppression"})
_QUICK_AT_ANY_SIZE = _SIZED_BY_VALUES - {"NonMaxSuppression"}
_SLOW_AT_ANY_SIZE = frozenset(
    """AveragePool Col2Im Conv ConvInteger ConvTranspose DeformConv DFT Einsum LpPool LRN MaxPool MaxRoiPool
    MelWeightMatrix QLinearConv RegexFullMatch RoiAlign STFT TfIdfVectorizer""".split()  # noqa: SIM905
)
"""One setting of these can make hours of work out of a single value, and no shape depends on them."""

_VALUES_READ = {"CastLike": 1, "EyeLike": 0}
"""For ops that take only the type or shape of their last operand: how many operands' values they read."""


@dataclass(eq=False, slots=True)
class Recipe:
    node: Node
    opset: int
    operands: Sequence[Tensor | None]
    results: Sequence[Tensor]
    work: float
    """What each reading takes, with all before it. Infinite if it is not to be computed while a model opens."""
    keeps: bool = False
    kept: list[np.ndarray] | None = None

    def sources(self) -> list["Recipe"]:
        return [t.data.recipe for t in self.operands if t is not None and isinstance(t.data, Folded)]


@dataclass(frozen=True, slots=True, eq=False)
class Folded:
    recipe: Recipe
    index: int

    def read(self) -> np.ndarray:
        return Held((self.recipe.kept or _work_out(self.recipe))[self.index]).read()


def _work_out(goal: Recipe) -> list[np.ndarray]:
    """Each recipe runs once and without recursion: chains can be thousands long, and often fork and join."""
    order, seen, uses = [], set(), ReadsLeft()
    waiting = [(goal, False)]
    while waiting:
        recipe, is_ready = waiting.pop()
        if is_ready:
            order.append(recipe)
        elif recipe not in seen and recipe.kept is None:
            seen.add(recipe)
            uses.update(sources := recipe.sources())
            waiting += [(recipe, True), *((source, False) for source in sources)]
    live: dict[Recipe, list[np.ndarray]] = {}

    def value(tensor: Tensor | None) -> np.ndarray | None:
        if tensor is not None and isinstance(tensor.data, Folded):
            return (tensor.data.recipe.kept or live[tensor.data.recipe])[tensor.data.index].reshape(tensor.dims)
        return None if tensor is None else tensor.read()

    for recipe in order:
        live[recipe] = arrays = _apply(recipe, [value(tensor) for tensor in recipe.operands])
        if recipe.keeps:
            recipe.kept = [array.copy() for array in arrays]  # A view would keep a whole weight alive.
        uses.release(recipe.sources(), live)
    return live[goal]


def _apply(recipe: Recipe, operands: list[np.ndarray | None]) -> list[np.ndarray]:
    node, results = recipe.node, recipe.results
    if all(result.is_fixed and not result.size for result in results):  # The way there could still be vast.
        return [np.empty(result.dims, result.dtype) for result in results]
    try:
        with np.errstate(all="ignore"):
            if kernel := kernel_for(node, recipe.opset, recipe.operands, results):
                made = kernel(operands, node.attrs, results)
                arrays = made if isinstance(made, list) else [made]
            else:
                from inspector.runtimes.engines import evaluate

                if node.op == "CastLike":
                    operands.append(np.zeros(0, results[0].dtype))
                arrays = evaluate(node, recipe.opset, operands, results)
            return [
                np.asarray(array)
                .astype(result.dtype, copy=False)
                .reshape(result.dims if result.is_fixed else array.shape)
                for array, result in zip(arrays, results, strict=True)
            ]
    except (RunError, ValueError, TypeError, LookupError, OverflowError, AttributeError, MemoryError) as error:
        raise InputError(f"The constant result of {node.name!r} ({node.op}) cannot be computed: {error}") from error


def small_value(tensor: Tensor | None) -> np.ndarray | None:
    """The values of a constant, provided that they are few and quick to get."""
    if tensor is None or tensor.data is None or tensor.size > SMALL or _work(tensor) > _QUICK_WORK:
        return None
    try:
        return tensor.read()
    except InputError:
        return None


def _work(tensor: Tensor) -> float:
    return tensor.data.recipe.work if isinstance(tensor.data, Folded) else tensor.size


def _extent(tensors: Sequence[Tensor]) -> int:
    """Their elements, where an empty axis counts as one: a library may still loop over the others."""
    return sum(math.prod(size or 1 for size in tensor.dims) for tensor in tensors if tensor.is_fixed)


def is_random(node: Node) -> bool:
    return node.op in _NEVER or (node.op == "Dropout" and len(node.inputs) > 2)


def _is_numeric(tensor: Tensor) -> bool:
    """Strings are not folded, since their number says nothing of their bytes."""
    return tensor.dtype is not None and tensor.dtype.kind != "O"


class Folder:
    """Folds the ops of one model, within the limit on what folding may add to it."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._bytes_left = limits.MAX_GENERATED_BYTES
        self._kept_bytes = 0
        self._work_left: float = _OPENING_WORK
        self._credit: dict[int, tuple[Data, int]] = {}
        """For each constant met, how many of its elements come from a file and have not yet paid for a result."""

    def fold(self, node: Node, operands: Sequence[Tensor | None], results: list[Tensor]) -> list[Tensor] | Problem:
        """The results with their `data` where the op allows it, or the problem that it is too large to fold."""
        operands = operands[: _VALUES_READ.get(node.op)]
        given = [tensor for tensor in operands if tensor is not None]
        if not results or not all(t.is_constant for t in given) or not all(map(_is_numeric, results)):
            return results
        if is_random(node) or (node.op == "Dropout" and self.opset < 7):
            return results
        recipe = Recipe(node, self.opset, operands, results, self._work_of(node, operands, results))
        if node.op in _SIZED_BY_VALUES and not all(r.is_fixed for r in results) and self._affords(recipe.work):
            recipe.results = results = _measured(recipe)
            recipe.work += _extent(results)
        if not all(result.is_fixed for result in results):
            return results
        if node.op in RESHAPES and isinstance(given[0].data, Stored):
            return [replace(given[0].reshaped(results[0].dims), name=results[0].name)]

        size = sum(result.size for result in results)
        paid = min(size, sum(self._spend(tensor) for tensor in given))
        cost = (size - paid) * max(result.dtype.itemsize for result in results if result.dtype is not None)
        if cost > self._bytes_left:
            return Problem(
                f"Its result is constant, but its {bytes_text(cost)} would bring the model past the limit of "
                f"{bytes_text(limits.MAX_GENERATED_BYTES)} of added constants, so it is not folded.",
                blocks=False,
            )
        self._bytes_left -= cost
        self._keep_if_small(recipe)
        folded = []
        for index, result in enumerate(results):
            data = Folded(recipe, index)
            self._credit[id(data)] = data, paid * result.size // max(size, 1)
            folded.append(Tensor(result.name, result.dtype, result.shape, data))
        return folded

    def _spend(self, tensor: Tensor) -> int:
        assert tensor.data is not None
        _, elements = self._credit.get(id(tensor.data), (None, tensor.size))
        self._credit[id(tensor.data)] = tensor.data, 0
        return elements

    def _work_of(self, node: Node, operands: Sequence[Tensor | None], results: Sequence[Tensor]) -> float:
        given = [tensor for tensor in operands if tensor is not None]
        is_linear = node.op in _QUICK_AT_ANY_SIZE or kernel_for(node, self.opset, operands, results)
        if node.op in _SLOW_AT_ANY_SIZE or not (is_linear or all(_extent([t]) <= SMALL for t in given)):
            return math.inf
        return float(sum(map(_work, given)) + _extent(results) * max(len(given), 1))

    def _keep_if_small(self, recipe: Recipe) -> None:
        size = sum(result.nbytes for result in recipe.results)
        if size <= (_KEPT_BYTES if self._kept_bytes < _ALL_KEPT_BYTES else 8 * limits.MAX_RANK):
            self._kept_bytes += size
            recipe.keeps = True
            recipe.work = _extent(recipe.results) if self._affords(recipe.work) else math.inf

    def _affords(self, work: float) -> bool:
        """Whether this much may be done once while the model opens. If so, it is counted as done."""
        if work > _QUICK_WORK:
            if work > self._work_left:
                return False
            self._work_left -= work
        return True


def _measured(recipe: Recipe) -> list[Tensor]:
    """The results with the shapes that their values give them, if those can be computed."""
    try:
        arrays = _work_out(recipe)
    except InputError:
        return list(recipe.results)
    return [Tensor(t.name, t.dtype, array.shape) for t, array in zip(recipe.results, arrays, strict=True)]
