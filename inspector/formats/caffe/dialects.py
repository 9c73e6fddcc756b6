"""Which layers each Caffe dialect has, and which dialects a file can be from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from inspector.formats.caffe.layers import BUILTIN, Layer
from inspector.formats.caffe.layers.layer import arity
from inspector.formats.caffe.schema import Field, ProtoSchema, dialect_names, schema_of
from inspector.formats.caffe.text import Message
from inspector.graph import Node

READERS = frozenset({"opencv", "ncnn"})
"""Dialects that only read models. A file that fits no other is from some fork that we do not know."""


@dataclass(frozen=True, eq=False)
class Dialect:
    """`bvlc` is BVLC's master branch, and `bvlc-1.0` its last release."""

    name: str
    schema: ProtoSchema

    @cached_property
    def layers(self) -> Mapping[str, type[Layer]]:
        """The class of each layer type that it has."""
        blocks = self.schema.fields("LayerParameter")
        found = {}
        for name, meanings in BUILTIN.items():
            own = [cls for cls in meanings if self.name in cls.dialects]
            stock = [cls for cls in meanings if not cls.dialects and all(block in blocks for block in cls.blocks)]
            if own or stock:
                found[name] = (own or stock)[0]
        return found

    def fields(self, layer_type: str) -> Mapping[str, Field]:
        """The fields that it declares in a layer type's own `*_param` blocks."""
        blocks = self.schema.fields("LayerParameter")
        own = (blocks[name].type for name in self.layers[layer_type].blocks if name in blocks)
        return {name: field for kind in own for name, field in self.schema.fields(kind).items()}

    def lacks(self, node: Node) -> list[str]:
        """What of a layer it does not have: the type, with this meaning, or some fields. Empty if it has it all."""
        if type(node.native) is not self.layers.get(node.op):
            return [node.op]
        return list(self.schema.unknown(node.native.written, "LayerParameter"))

    def explains(self, layer_type: str, bottoms: int, written: Message) -> bool:
        """Whether it has a layer's type, if that is a known one, and all its fields."""
        if layer_type in BUILTIN:
            cls = self.layers.get(layer_type)
            if cls is None or (cls.dialects and bottoms not in arity(cls.bottoms)):
                return False
        return not any(self.schema.unknown(written, "LayerParameter"))


@cache
def dialect_named(name: str) -> Dialect:
    return Dialect(name, schema_of(name))


def every_dialect() -> list[Dialect]:
    return [dialect_named(name) for name in dialect_names()]


def tells_dialect(layer_type: str) -> bool:
    """Whether we know which dialects have a type. Any of them can run a Python layer."""
    return layer_type == "Input" or (layer_type in BUILTIN and layer_type != "Python")


def possible_dialects(header: Message, layers: Iterable[tuple[str, int, Message]]) -> tuple[str, ...]:
    """The dialects that have every known layer type and every field of a net; just `bvlc` if that is one of them."""
    known = [layer for layer in layers if tells_dialect(layer[0])]

    def fits(dialect: Dialect) -> bool:
        whole = not any(dialect.schema.unknown(header, "NetParameter"))
        return whole and all(dialect.explains(*layer) for layer in known)

    if fits(dialect_named("bvlc")):
        return ("bvlc",)
    names = tuple(dialect.name for dialect in every_dialect() if fits(dialect))
    if set(names) - READERS == {"ppl"}:
        # PPL has much that private forks added too, such as ceil_mode. Only what it alone has points to it.
        others = [dialect for dialect in every_dialect() if dialect.name != "ppl"]
        if all(any(other.explains(*layer) for other in others) for layer in known):
            return ()
    return () if READERS.issuperset(names) else names
