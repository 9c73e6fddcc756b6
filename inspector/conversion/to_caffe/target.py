"""One particular Caffe, described as data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Self

from inspector.base.errors import InputError
from inspector.conversion.fixed_inputs import with_fixed_inputs
from inspector.conversion.registry import ANY_OP, Registry
from inspector.conversion.target import Limit as Limit
from inspector.conversion.target import Target
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.views import ViewBuilder
from inspector.formats.caffe import dialect_named
from inspector.formats.caffe.schema import Field
from inspector.graph import Graph, Tensor

EVERY_LAYER = ANY_OP


class Fence(NamedTuple):
    """A layer that the target merges wrongly with its neighbour. A Split layer between them prevents that."""

    layer: str
    side: Literal["before", "after"]
    applies: Callable[[Mapping[str, Any]], bool]
    """Takes the fields that a rule sets."""


class Respelling(NamedTuple):
    """A layer whose settings the target wants written in another way, such as with a field that has a default."""

    layer: str
    fields: Callable[[Mapping[str, Any], Sequence[tuple[int, ...]]], Mapping[str, Any]]
    """Takes the fields that a rule sets and the bottoms' shapes, and gives fields of the same meaning."""


@dataclass(frozen=True, kw_only=True, repr=False)
class CaffeTarget(Target):
    """The layers that a Caffe has, and their limits. Rules use whichever of their forms fits.

    >>> from inspector.conversion.to_caffe import CAFFE_SSD
    >>> chip = CAFFE_SSD.derive("my-chip", remove=["BatchReindex", "LSTM"], max_rank=4)
    >>> "Permute" in chip.layers, "LSTM" in chip.layers
    (True, False)
    """

    format: ClassVar[str] = "caffe"
    example: ClassVar[str] = 'b.layer("Power", [{operand}], scale=2.0)'
    layers: frozenset[str]
    dialect: str = "bvlc"
    """Whose fields, field numbers and meanings the files have."""
    absent_fields: frozenset[str] = frozenset()
    """Fields of the dialect that this Caffe lacks, as in "Pooling.round_mode"."""
    extra_fields: frozenset[str] = frozenset()
    """Fields of other dialects that it has, as in "Pooling.ceil_mode"."""
    min_rank: int = 0
    max_rank: int = 32
    """The fewest and the most axes that a blob can have."""
    limits: tuple[Limit, ...] = ()
    fences: tuple[Fence, ...] = ()
    respellings: tuple[Respelling, ...] = ()
    keeps_batch: bool = False
    """Whether a Reshape must leave the first axis alone. A tensor that no blob can match is held in another shape."""
    float16: bool = False
    """Whether it may compute in float16."""

    def __post_init__(self) -> None:
        dialect_named(self.dialect)
        for part in ("layers", "absent_fields", "extra_fields"):
            if isinstance(names := getattr(self, part), str):
                raise InputError(f"The {part} of the target {self.name!r} are a list of names, not one string.")
            object.__setattr__(self, part, frozenset(names))
        object.__setattr__(self, "limits", tuple(self.limits))

    def has(self, layer: str, field: str = "") -> bool:
        """Whether it has the layer, and is known to have that field of it."""
        if layer not in self.layers or f"{layer}.{field}" in self.absent_fields:
            return False
        return not field or f"{layer}.{field}" in self.extra_fields or field in _fields(self.dialect, layer)

    def _accepts(self, layer: str, field: str, value: object) -> bool:
        """Whether one of its layers can have this setting. One that the dialect does not describe can have any."""
        if f"{layer}.{field}" in self.absent_fields:
            return False
        own = _fields(self.dialect, layer)
        if known := own.get(field) or dialect_named(self.dialect).schema.fields("LayerParameter").get(field):
            return known.repeated or known.kind == "message" or not isinstance(value, list | tuple) or len(value) == 1
        return not own or self.has(layer, field)

    def respelled(self, layer: str, fields: Mapping[str, Any], bottoms: Sequence[Tensor]) -> dict[str, Any]:
        for respelling in self.respellings:
            if respelling.layer == layer:
                fields = respelling.fields(fields, [bottom.dims for bottom in bottoms])
        return dict(fields)

    def objection(self, layer: str, fields: Mapping[str, Any], shapes: Sequence[tuple[int, ...]]) -> str | None:
        """Why it cannot have one of its layers with these fields and bottoms, as the end of a sentence about it."""
        for field, value in fields.items():
            if field != "tops" and value is not None and not self._accepts(layer, field, value):
                return f"cannot have {field}: {value}"
        limits = (limit for limit in self.limits if limit.layer in (layer, EVERY_LAYER))
        return next((limit.reason for limit in limits if limit.is_broken_by(fields, shapes)), None)

    def derive(
        self,
        name: str,
        description: str = "",
        *,
        add: Iterable[str] = (),
        remove: Iterable[str] = (),
        limits: Iterable[Limit] = (),
        **changes: Any,
    ) -> Self:
        """A target like this one. `add` and `remove` take layers, and fields as in "Pooling.round_mode"."""
        added, removed = ({names} if isinstance(names, str) else set(names) for names in (add, remove))
        fields = {entry for entry in added | removed if "." in entry}
        if unknown := removed - fields - self.layers - dialect_named(self.dialect).layers.keys():
            raise InputError(f"The target {self.name!r} has no layer {min(unknown)!r} to remove.")
        return replace(
            self,
            name=name,
            description=description or f"Derived from {self.name}.",
            layers=(self.layers | added) - removed - fields,
            absent_fields=(self.absent_fields - added) | (removed & fields),
            extra_fields=(self.extra_fields | (added & fields)) - removed,
            limits=(*self.limits, *limits),
            **changes,
        )

    def shaped(self, graph: Graph) -> Graph:
        return with_fixed_inputs(graph, "Caffe")

    def builder(self, source: Graph, rules: Registry) -> CaffeBuilder:
        return (ViewBuilder if self.keeps_batch else CaffeBuilder)(source, rules, self)

    def __repr__(self) -> str:
        return f"<CaffeTarget {self.name!r}: {len(self.layers)} layers, dialect {self.dialect}>"


@cache
def _fields(dialect: str, layer: str) -> Mapping[str, Field]:
    known = dialect_named(dialect)
    return known.fields(layer) if layer in known.layers else {}
