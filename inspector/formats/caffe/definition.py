"""A net as its file defines it: the layers of every phase, in today's form, before any is decoded."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from inspector.base.errors import InputError
from inspector.base.limits import MAX_NODES
from inspector.formats.caffe.blobs import written_blob
from inspector.formats.caffe.schema import to_plain
from inspector.formats.caffe.text import Message, Word, parse_message
from inspector.formats.caffe.upgrade import upgraded_layers
from inspector.graph import Tensor

REMARK = "# graph-inspector: "
"""Starts a comment that holds what Caffe has no field for: the dialect, and outputs that are not simply unread."""

RULES = ("include", "exclude")
_STRUCTURE = ("name", "type", "bottom", "top", "blobs")
_SOLVER_NETS = ("net", "test_net", "train_net")


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """One layer of a file."""

    position: int
    name: str
    type: str
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    written: Message
    """Its other fields."""
    blobs: tuple[Tensor, ...] = ()
    """Those that the prototxt itself holds."""
    inline: list[Message] = field(default_factory=list)
    """The same, as they are written."""

    @property
    def title(self) -> str:
        return f"layer {self.name!r}" if self.name else f"layer {self.position}"

    def plain(self, *names: str) -> dict[str, Any]:
        """Some of its fields as plain values. Raises if Caffe's parser would reject them."""
        return strictly_plain({n: self.written[n] for n in names if n in self.written}, "LayerParameter", self.title)

    def runs(self, phase: str, stages: Collection[str], level: int) -> bool:
        if self.written.keys().isdisjoint(RULES):
            return True
        rules = self.plain(*RULES)
        if rules.get("include") and rules.get("exclude"):
            raise InputError(f"{self.title} has both include and exclude rules, which Caffe rejects.")
        holds = any(_holds(rule, phase, stages, level) for kind in rules.values() for rule in kind)
        return holds == bool(rules.get("include"))

    def without(self, *names: str) -> "Entry":
        return replace(self, written={key: values for key, values in self.written.items() if key not in names})


@dataclass(frozen=True, eq=False)
class Definition:
    header: Message
    """The net's fields other than its layers."""
    entries: tuple[Entry, ...]
    notes: tuple[str, ...] = ()


def strictly_plain(message: Message, kind: str, place: str) -> dict[str, Any]:
    faults: list[str] = []
    plain = to_plain(message, kind, faults)
    if faults:
        raise InputError(f"{place}: {faults[0]}")
    return plain


def _holds(rule: Mapping[str, Any], phase: str, stages: Collection[str], level: int) -> bool:
    return (
        rule.get("phase", phase) == phase
        and rule.get("min_level", level) <= level <= rule.get("max_level", level)
        and all(stage in stages for stage in rule.get("stage", ()))
        and not any(stage in stages for stage in rule.get("not_stage", ()))
    )


def remarks(text: str) -> Mapping[str, list[str]]:
    """The fields of the comments that our writer puts first in a file."""
    lines = re.match(rf"(?:{REMARK}.*+\n)*+", text)
    message = parse_message(lines[0].replace(f"\n{REMARK}", "\n").removeprefix(REMARK) if lines else "")
    return {name: [value for value in values if isinstance(value, str)] for name, values in message.items()}


def define(net: Message) -> Definition:
    """The InputError that this may raise is for the caller to put after the file's name."""
    if net.keys().isdisjoint(("layer", "layers", "input")):
        return _from_solver(net)
    layers = upgraded_layers(net)
    if len(layers) > MAX_NODES:
        raise InputError(f"has more than {MAX_NODES:,} layers.")
    header = {name: values for name, values in net.items() if name not in ("layer", "layers")}
    return Definition(header, tuple(_entry(position, layer) for position, layer in layers))


def _from_solver(solver: Message) -> Definition:
    for name in _SOLVER_NETS:
        for net in solver.get(f"{name}_param", ()):
            if isinstance(net, dict):
                return replace(define(net), notes=(f"The file is a solver; this is the net in its {name}_param.",))
    if paths := [path for name in _SOLVER_NETS for path in solver.get(name, ()) if isinstance(path, str)]:
        named = " and ".join(map(repr, dict.fromkeys(paths)))
        raise InputError(f"is a solver, with the settings for training {named}. Open that net, or its deploy file.")
    raise InputError("is not a Caffe net: it has no layers.")


def _entry(position: int, layer: Message) -> Entry:
    names, types, bottoms, tops = (layer.get(key, ()) for key in _STRUCTURE[:4])
    for value in (*names, *types, *bottoms, *tops):
        if type(value) is not str:
            hint = f' Write "{value}" in quotes.' if isinstance(value, Word) else ""
            raise InputError(f"layer {position}: a name, type, bottom or top must be a quoted string.{hint}")
    if len(names) > 1 or len(types) != 1 or not types[0]:
        raise InputError(f"layer {repr(names[0]) if names else position} must have one type, and at most one name.")
    inline = layer.get("blobs", [])
    plain = strictly_plain({"blobs": inline}, "LayerParameter", f"layer {position}")["blobs"] if inline else ()
    written = {key: values for key, values in layer.items() if key not in _STRUCTURE}
    name = names[0] if names else ""
    return Entry(
        position, name, types[0], tuple(bottoms), tuple(tops), written, tuple(map(written_blob, plain)), inline
    )
