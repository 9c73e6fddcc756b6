"""Layers that we do not know, and the declarations with which a user makes them known."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import count, suggestion
from inspector.formats.caffe.layers.layer import BUILTIN, Arrays, Layer, LayerError, Shapes, layer, require
from inspector.graph import Shape

ShapeFunction = Callable[[Shapes, Mapping[str, Any]], Sequence[Sequence[int | str | None] | None]]
ForwardFunction = Callable[[Arrays, Arrays, Mapping[str, Any]], Arrays | np.ndarray]


@dataclass(frozen=True)
class Declaration:
    shapes: ShapeFunction | None
    forward: ForwardFunction | None
    doc: str


DECLARED: dict[str, Declaration] = {}

_ONE_AT_A_TIME = threading.RLock()
"""Comparing runs a model on two threads, and a user's function may keep buffers, or return one that it fills again."""


def declare_layer(
    type: str, *, shapes: ShapeFunction | None = None, forward: ForwardFunction | None = None, doc: str = ""
) -> None:
    """Say what a Caffe layer type does, in place of any earlier meaning. Then load the model again.

    `shapes(bottoms, fields)` returns a shape for each top; without it, each top has the first bottom's shape. A size
    may be None, or a dynamic axis's name. `forward(bottoms, blobs, fields)` returns an array for each top. `fields`
    are the layer's `node.attrs`. A Python layer is declared under its `layer` name, such as "ProposalLayer".

    >>> declare_layer("Double", forward=lambda bottoms, blobs, fields: [2 * bottoms[0]])
    >>> forget_layer("Double")
    """
    if not isinstance(type, str) or not all(f is None or callable(f) for f in (shapes, forward)):
        raise InputError('Declare a layer as in declare_layer("Warp", shapes=function, forward=function).')
    DECLARED[type] = Declaration(shapes, forward, doc)


def forget_layer(type: str) -> None:
    """Undo `declare_layer`."""
    DECLARED.pop(type, None)


@layer()
class Custom(Layer):
    """A layer of a type that is not built in. It has shapes and a forward pass once `declare_layer` gives them."""

    bottoms = ("x*?",)
    tops = ("y*?",)
    blobs = ("blob*?",)

    type: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """The name under which it is declared."""
        name = self.fields.get("layer") if self.type == "Python" else None
        return name if isinstance(name, str) and (name in DECLARED or self.type not in DECLARED) else self.type

    @property
    def declaration(self) -> Declaration:
        if self.key not in DECLARED:
            if self.type == "Python":
                reason = f"It is the Python layer {self.key}, whose code is not in the model and is never run."
            else:
                reason = f"The layer type {self.type} is not built in.{_near_types(self.type)}"
            way_out = f"Give its shapes and forward pass with declare_layer({self.key!r}, ...), or cut the model there."
            raise LayerError(reason, way_out)
        return DECLARED[self.key]

    @property
    def works_in_place(self) -> bool:
        return True

    def check(self) -> None:
        _ = self.declaration

    def fillers(self) -> None:
        return None

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> Sequence[Shape | None]:
        function = self.declaration.shapes
        if function is None:
            return [bottoms[0] if bottoms else None] * self.top_count
        try:
            tops = [None if top is None else _shape(top, bottoms) for top in function(bottoms, self.fields)]
        except Exception as error:
            if all(isinstance(size, int) for shape in bottoms for size in shape):
                raise LayerError(f"Its declared shapes raised {error!r}.") from error
            return [None] * self.top_count  # Most functions are written for numbers only.
        return self._counted(tops, "shape")

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        function = self.declaration.forward
        if function is None:
            raise LayerError("It has no forward pass.", f"Give one with declare_layer({self.key!r}, forward=...).")
        try:
            # Copies, since a function that works in place must not change what other layers read.
            with _ONE_AT_A_TIME:
                tops = function([x.copy() for x in bottoms], [blob.copy() for blob in blobs], self.fields)
                arrays = [np.array(top, np.float32) for top in ([tops] if isinstance(tops, np.ndarray) else tops)]
        except Exception as error:
            raise LayerError(f"Its declared forward pass raised {error!r}.") from error
        return self._counted(arrays, "array")

    def _counted(self, results: list[Any], noun: str) -> list[Any]:
        fits = len(results) == self.top_count
        require(fits, f"Its declaration gave {count(len(results), noun)} for {count(self.top_count, 'top')}.")
        return results


@lru_cache
def _near_types(name: str) -> str:
    same = [known for known in BUILTIN if known.lower() == name.lower()]
    return suggestion(same[0], same) if same else suggestion(name, BUILTIN)


def _shape(sizes: Sequence[Any], bottoms: Shapes) -> Shape:
    """Arithmetic on the name of a dynamic axis gives nonsense such as "HH", which stands for an unknown size."""
    names = {size for shape in bottoms for size in shape if isinstance(size, str)}
    return tuple(
        size if size in names else None if size is None or isinstance(size, str) else int(size) for size in sizes
    )
