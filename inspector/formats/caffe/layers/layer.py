"""What every layer is: a frozen dataclass of its settings, with its shapes and its forward pass."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, TypeVar, cast, dataclass_transform

import numpy as np

from inspector.base.errors import InputError, Objection
from inspector.formats.caffe.text import Message
from inspector.graph import Dim, Shape

Arrays = Sequence[np.ndarray]
Shapes = Sequence[Shape]
Names = tuple[str, ...]
PartShapes = Sequence[Shape | None]
"""Shapes, of which some may be unknown down to their number of axes."""

L = TypeVar("L", bound="Layer")


class LayerError(Objection, InputError):
    """Caffe would reject a layer, or what it computes is not certain. The sentences call the layer "it"."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise LayerError(reason)


def setting(default: Any, doc: str) -> Any:
    """A field of the layer's `*_param` block, under Caffe's name. A default of None stands for "not set"."""
    return field(default=default, metadata={"doc": doc})


@dataclass(frozen=True)
class Filler:
    """What Caffe puts in a blob before it loads any weights."""

    type: str = "constant"
    value: float = 0.0


ZEROS, ONES = Filler(), Filler(value=1.0)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Layer:
    types: ClassVar[Names] = ()
    blocks: ClassVar[Names] = ()
    """The `*_param` blocks that hold its settings."""
    dialects: ClassVar[Names] = ()
    """The dialects in which its type has this meaning. Empty for BVLC's, which hold wherever no other class does."""

    bottoms: ClassVar[Names] = ("x",)
    """Names for its bottoms. One that ends in `?` is optional, and one that ends in `*` comes once or more."""
    tops: ClassVar[Names] = ("y",)
    blobs: ClassVar[Names] = ()

    ignored: ClassVar[Names] = ()
    """Fields that cannot change its result. Any other field that is not a setting blocks the layer."""
    neutral: ClassVar[Mapping[str, object]] = {}
    """Fields whose meaning we do not know, with the one value at which they do nothing."""
    dispute: ClassVar[str] = "the meaning"
    """What the forks disagree on, where its type has several meanings."""
    is_rare: ClassVar[bool] = False
    """Whether this meaning needs evidence: where a usual one fits as well, that is taken and the user is not asked."""
    is_usual: ClassVar[bool] = False
    """Whether it is the most widely used meaning of its type, where that is not the first to be registered."""
    acts_as: ClassVar[str] = ""
    """The type whose traits it has, where its own type does not tell them."""

    bottom_count: int = 1
    top_count: int = 1
    stored_count: int | None = None
    """How many blobs the weights file holds for it, if it holds any."""
    written: Message = field(default_factory=dict)
    """Its fields as the file has them, but for its name, bottoms, tops and blobs."""

    @classmethod
    @cache
    def settings(cls) -> Mapping[str, dataclasses.Field[Any]]:
        """The fields that a prototxt can set. Each has its documentation in `metadata["doc"]`."""
        return {known.name: known for known in dataclasses.fields(cls) if "doc" in known.metadata}

    @classmethod
    @cache
    def attribute_names(cls) -> Mapping[str, str]:
        """Each setting's attribute, by its name in a file. They differ where that is a Python keyword."""
        return {name.removesuffix("_"): name for name in cls.settings()}

    @classmethod
    def takes(cls, stored_count: int | None) -> bool:
        """Whether this many stored blobs can be this class's, where a type has several meanings."""
        return True

    def meaning(self) -> object:
        """Equal for two readings of one written layer if they compute the same."""
        return type(self)

    @property
    def works_in_place(self) -> bool:
        """Whether Caffe computes the right values when the first top is the first bottom."""
        return False

    @property
    def shares_memory(self) -> bool:
        """Whether Caffe makes the tops views of the first bottom."""
        return False

    @property
    def caveat(self) -> str:
        """What a user should know of how it is read, as a note on the whole model."""
        return ""

    @property
    def doubt(self) -> str:
        """What its fork leaves uncertain. It blocks the layer until the user names the dialect."""
        return ""

    @property
    def rival(self) -> str:
        """A dialect in which it has a rare meaning with other shapes, to be tried if the net's shapes do not fit."""
        return ""

    def check(self) -> None:
        """Raise LayerError for settings that are wrong whatever the shapes."""

    def fillers(self) -> Mapping[str, Filler] | None:
        """The blobs that it has with these settings, by name and in order. None if it takes whatever is stored."""
        return {}

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        """The number of axes to take a bottom to have when that is not known, if the layer implies one."""
        return None

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        """The shape that each of `fillers` must have. Like `shapes`, it takes dynamic and unknown axes."""
        return []

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> Sequence[Shape | None]:
        """The shapes of the tops. Raises LayerError where Caffe would reject the bottoms."""
        return [bottoms[0]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        """The tops, from float32 arrays that `shapes` accepts. It writes to none of them."""
        raise NotImplementedError

    def top_dims(self, bottoms: Arrays) -> list[tuple[int, ...]]:
        """For `forward`: the shapes of the tops for these arrays."""
        return cast(list[tuple[int, ...]], self.shapes([x.shape for x in bottoms], []))

    def __repr__(self) -> str:
        changed = (name for name, known in self.settings().items() if getattr(self, name) != known.default)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


@cache
def arity(names: tuple[str, ...]) -> range:
    """How many bottoms or tops these names allow."""
    least = sum(not name.endswith("?") for name in names)
    return range(least, 2**31 if any("*" in name for name in names) else len(names) + 1)


BUILTIN: dict[str, list[type[Layer]]] = {}
"""For each type, a class for each of its meanings; the most widely used comes first."""


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
def layer(*types: str, block: str = "", dialects: str = "") -> Callable[[type[L]], type[L]]:
    """Make a class a frozen dataclass and the meaning of these types. Blocks and dialects are separated by spaces."""

    def register(cls: type[L]) -> type[L]:
        if inspect.get_annotations(cls) or len(cls.__bases__) > 1:  # Others inherit theirs, and import faster.
            dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)
        cls.types, cls.blocks, cls.dialects = types, tuple(block.split()), tuple(dialects.split())
        for name in types:
            meanings = BUILTIN.setdefault(name, [])
            meanings.insert(0 if cls.is_usual else len(meanings), cls)
        return cls

    return register


@layer()
class Weighted(Layer):
    """A layer with learned weights for each of its outputs, and by default a bias."""

    blobs = ("weight", "bias?")

    num_output: int = setting(0, "The number of outputs: the top's channels, or the size of its last axis.")
    bias_term: bool = setting(True, "Add a learned bias to each output.")
    weight_filler: Filler = setting(ZEROS, "The weights before training.")
    bias_filler: Filler = setting(ZEROS, "The bias before training.")

    def check(self) -> None:
        require(self.num_output > 0, "It needs a num_output.")

    def fillers(self) -> Mapping[str, Filler]:
        return {"weight": self.weight_filler} | ({"bias": self.bias_filler} if self.bias_term else {})

    def with_bias(self, weight: Shape, outputs: Dim) -> list[Shape]:
        """For `blob_shapes`: the shape of the weights, and of the bias if it has one."""
        return [weight, (outputs,)] if self.bias_term else [weight]


class Planar(Layer):
    """A layer that takes batches of images."""

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        return 4


class InPlace(Layer):
    """A layer that reads each element before it writes it."""

    @property
    def works_in_place(self) -> bool:
        return True
