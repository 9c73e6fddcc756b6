"""Constant folding. A result is a recipe, and is worked out only when something reads it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from inspector.base import limits
from inspector.base.errors import InputError, RunError
from inspector.base.text import bytes_text
from inspector.formats.onnx.kernels import RESHAPES, kernel_for
from inspector.graph import Data, Held, Node, Problem, Stored, Tensor

SMALL = 4096
"""Elements of the largest constant that shapes may depend on."""

_KEPT_BYTES = 1 << 16
"""Results up to this size are worked out once. Larger ones are not kept, as weights are not."""

_QUICK_ELEMENTS = 1 << 20

_NEVER = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_SIZED_BY_VALUES = frozenset({"NonZero", "Unique", "Compress", "NonMaxSuppression"})
_VALUES_READ = {"CastLike": 1, "EyeLike": 0}
"""For ops that take only the type or shape of their last operand: how many operands' values they read."""


@dataclass(eq=False, slots=True)
class Recipe:
    node: Node
    opset: int
    operands: Sequence[Tensor | None]
    results: Sequence[Tensor]
    is_quick: bool
    """Whether it and all before it are small enough to be worked out while a model opens."""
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
    order, seen, uses = [], set(), Counter[Recipe]()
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
        if sum(array.nbytes for array in arrays) <= _KEPT_BYTES:
            recipe.kept = [array.copy() for array in arrays]  # A view would keep a whole weight alive.
        for source in recipe.sources():
            uses[source] -= 1
            if not uses[source]:
                live.pop(source, None)
    return live[goal]


def _apply(recipe: Recipe, operands: list[np.ndarray | None]) -> list[np.ndarray]:
    node, results = recipe.node, recipe.results
    try:
        with np.errstate(all="ignore"):
            if kernel := kernel_for(node, recipe.opset, recipe.operands, results):
                made = kernel(operands, node.attrs, results)
                arrays = made if isinstance(made, list) else [made]
            else:
                from inspector.formats.onnx.engines import evaluate

                if node.op == "CastLike":
                    operands.append(np.zeros(0, results[0].dtype))
                arrays = evaluate(node, recipe.opset, operands, results)
            return [
                np.asarray(array)
                .astype(result.dtype, copy=False)
                .reshape(result.dims if result.is_fixed else array.shape)
                for array, result in zip(arrays, results, strict=True)
            ]
    except (RunError, ValueError, TypeError, IndexError, KeyError, OverflowError, AttributeError) as error:
        raise InputError(f"The constant result of {node.name!r} ({node.op}) cannot be worked out: {error}") from error


def small_value(tensor: Tensor | None) -> np.ndarray | None:
    """The values of a constant, provided that they are few and quick to get."""
    if tensor is None or tensor.data is None or tensor.size > SMALL or not _is_quick(tensor):
        return None
    try:
        return tensor.read()
    except InputError:
        return None


def _is_quick(tensor: Tensor) -> bool:
    return tensor.data.recipe.is_quick if isinstance(tensor.data, Folded) else tensor.size <= _QUICK_ELEMENTS


class Folder:
    """Folds the ops of one model, within the limit on what folding may add to it."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.added = 0
        self._credit: dict[int, tuple[Data, int]] = {}
        """For each constant met, how many of its elements come from a file and have not yet paid for a result."""

    def fold(self, node: Node, operands: Sequence[Tensor | None], results: list[Tensor]) -> list[Tensor] | Problem:
        """The results with their `data` where the op allows it, or the problem that it is too large to fold."""
        operands = operands[: _VALUES_READ.get(node.op)]
        given = [tensor for tensor in operands if tensor is not None]
        if any(t.data is None for t in given) or not results or any(result.dtype is None for result in results):
            return results
        if node.op in _NEVER or (node.op == "Dropout" and (len(operands) > 2 or self.opset < 7)):
            return results
        has_kernel = kernel_for(node, self.opset, operands, results) is not None
        is_quick = all(_is_quick(tensor) and (has_kernel or tensor.size <= SMALL) for tensor in given)
        if not all(result.is_fixed for result in results):
            if node.op not in _SIZED_BY_VALUES or not all(map(_is_quick, given)):
                return results
            results = self._measured(Recipe(node, self.opset, operands, results, is_quick))
            if not all(result.is_fixed for result in results):
                return results
        if node.op in RESHAPES and isinstance(given[0].data, Stored):
            return [replace(given[0].reshaped(results[0].dims), name=results[0].name)]

        size = sum(result.size for result in results)
        paid = min(size, sum(self._spend(tensor) for tensor in given))
        cost = (size - paid) * max(result.dtype.itemsize for result in results if result.dtype is not None)
        if self.added + cost > limits.MAX_GENERATED_BYTES:
            return Problem(
                f"Its result is constant, but its {bytes_text(cost)} would bring the model past the limit of "
                f"{bytes_text(limits.MAX_GENERATED_BYTES)} of added constants, so it is not folded.",
                blocks=False,
            )
        self.added += cost
        recipe = Recipe(node, self.opset, operands, results, is_quick and size <= _QUICK_ELEMENTS)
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

    @staticmethod
    def _measured(recipe: Recipe) -> list[Tensor]:
        try:
            arrays = _work_out(recipe)
        except InputError:
            return list(recipe.results)
        return [
            Tensor(result.name, result.dtype, array.shape) for result, array in zip(recipe.results, arrays, strict=True)
        ]
