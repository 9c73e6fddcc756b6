"""From blobs to tensors. Caffe's layers overwrite blobs and share their memory; in a Graph each value is its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from inspector.base.errors import InputError
from inspector.base.names import Names
from inspector.base.text import suggestion
from inspector.formats.caffe.definition import Entry
from inspector.formats.caffe.layers import Layer
from inspector.formats.caffe.layers.shaping import Alias
from inspector.graph import Problem

OWN_NAME = "Give the top a name of its own."


def names_beside(taken: Iterable[str]) -> Names:
    """Hands out `conv`, then `conv#2`."""
    return Names(taken, "#")


@dataclass(eq=False, slots=True)
class Memory:
    """What several blobs may share."""

    changed: "Value | None" = None
    """The result of the last layer that worked in place on it."""


@dataclass(eq=False, slots=True)
class Value:
    """What a blob holds between one write and the next."""

    blob: str
    memory: Memory = field(default_factory=Memory)
    seen: "Value | None" = None
    """The last change to its memory that it includes."""
    reads: int = 0
    name: str = ""


@dataclass(eq=False, slots=True)
class WiredLayer:
    """A layer with the values that it reads and writes. An Alias has no entry."""

    entry: Entry | None
    layer: Layer
    name: str
    inputs: list[Value]
    outputs: list[Value]
    problems: list[Problem]


class Wiring:
    """Takes a net's inputs and layers in the file's order, as Caffe's Net does."""

    def __init__(self, layer_names: Iterable[str], *, overwrites: bool) -> None:
        self.blobs: dict[str, Value] = {}
        self.inputs: list[Value] = []
        self.links: list[WiredLayer] = []
        self._overwrites = overwrites
        """Whether the net is for a Caffe, and not for a reader in which an in-place top is just a reused name."""
        self._node_names = names_beside(layer_names)
        self._used: set[str] = set()

    def add_input(self, blob: str) -> None:
        if blob in self.blobs or not blob:
            raise InputError(f"the input {blob!r} needs a name that no other blob has.")
        self.blobs[blob] = Value(blob, name=blob)
        self.inputs.append(self.blobs[blob])

    def add_layer(self, entry: Entry, layer: Layer, tops: Sequence[str], problems: list[Problem]) -> None:
        for blob in entry.bottoms:
            if blob not in self.blobs:
                near = suggestion(blob, list(self.blobs)[-1000:])
                raise InputError(f"{entry.title} reads the blob {blob!r}, which no earlier layer writes.{near}")
        inputs = [self.current(blob) for blob in entry.bottoms]
        for value in inputs:
            value.reads += 1
        is_first = entry.name and entry.name not in self._used
        self._used.add(entry.name)
        name = entry.name if is_first else self._node_names.fresh(entry.name or entry.type)
        link = WiredLayer(entry, layer, name, inputs, [], problems)
        for index, blob in enumerate(tops):
            link.outputs.append(self._write(link, index, blob))
            self.blobs[blob] = link.outputs[-1]
        self.links.append(link)

    def _write(self, link: WiredLayer, index: int, blob: str) -> Value:
        if index >= len(link.inputs) or link.inputs[index].blob != blob:
            if blob in self.blobs:
                reason = f"It writes the blob {blob!r}, which is already written and is not its bottom {index}."
                link.problems.append(Problem(f"{reason} Caffe rejects that.", OWN_NAME))
            shared = link.layer.shares_memory and link.inputs
            return Value(blob, link.inputs[0].memory, link.inputs[0].seen) if shared else Value(blob)
        if not self._overwrites:
            return Value(blob)
        old = link.inputs[index]
        if old.reads > 1:
            reason = f"It works in place on {blob!r}, which is also read elsewhere before. Caffe rejects that."
            link.problems.append(Problem(reason, OWN_NAME))
        elif not link.layer.works_in_place:
            reason = f"It works in place on {blob!r}, which Caffe rejects, or computes wrongly, for such a layer."
            link.problems.append(Problem(reason, OWN_NAME))
        new = Value(blob, old.memory)
        new.seen = old.memory.changed = new
        return new

    def current(self, blob: str) -> Value:
        """What the blob holds now. If its memory was changed through another blob, an Alias brings that change here."""
        value = self.blobs[blob]
        changed = value.memory.changed
        if changed is None or changed is value.seen:
            return value
        self.blobs[blob] = Value(blob, value.memory, changed, value.reads)
        name = self._node_names.fresh(f"{blob}/alias")
        self.links.append(WiredLayer(None, Alias(bottom_count=2), name, [changed, value], [self.blobs[blob]], []))
        return self.blobs[blob]

    def outputs(self, named: Sequence[str]) -> list[Value]:
        """The blobs that are `named`, or else those that nothing reads, in Caffe's order. Call it once, last."""
        unread = sorted(blob for blob, value in self.blobs.items() if not value.reads and not value.name)
        return [self.current(blob) for blob in [blob for blob in dict.fromkeys(named) if blob in self.blobs] or unread]

    def silenced(self) -> list[Value]:
        """The computed values that only layers with no top read, such as Silence and HDF5Output, in name order."""
        passed_on = {value for link in self.links if link.outputs for value in link.inputs}
        read = dict.fromkeys(value for link in self.links for value in link.inputs)
        return sorted((v for v in read if v not in passed_on and not v.name), key=lambda value: value.blob)

    def name_values(self) -> Names:
        """A blob's last value has its name, unless an input has it. Earlier ones are `<blob>@<layer>`."""
        names, inputs = names_beside(self.blobs), {value.name for value in self.inputs}
        for link in self.links:
            for value in link.outputs:
                is_last = self.blobs[value.blob] is value and value.blob and value.blob not in inputs
                value.name = value.blob if is_last else names.fresh(f"{value.blob}@{link.name}")
        return names
