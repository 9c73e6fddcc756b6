"""Which values each layer's blobs get, by Caffe's rules: matched by layer name, shared by parameter name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from inspector.base.names import Names
from inspector.base.text import count, suggestion
from inspector.formats.caffe.blobs import FLOAT, Permissive
from inspector.formats.caffe.caffemodel import StoredLayer
from inspector.formats.caffe.definition import Entry
from inspector.formats.caffe.fillers import filled, is_usable, seeded
from inspector.formats.caffe.layers import BUILTIN, Filler
from inspector.formats.caffe.problems import NO_WEIGHTS, SourceProblem
from inspector.formats.caffe.wiring import WiredLayer
from inspector.graph import Data, Missing, Problem, Tensor

MAX_SUGGESTIONS = 20
"""Looking for near names takes time in proportion to the file, so only the first few missing layers get them."""


def match_layers(entries: Sequence[Entry], stored: Sequence[StoredLayer]) -> dict[Entry, StoredLayer]:
    """The stored layer for each layer that has one, in the order in which Caffe would copy them.

    As in Caffe, the last stored layer of a name goes to the first layer of that name. Caffe stops when that layer
    takes no weights and a later one does; here the later one gets them.
    """
    first: dict[str, Entry] = {}
    for entry in entries:
        if entry.name not in first or (not _takes_weights(first[entry.name]) and _takes_weights(entry)):
            first[entry.name] = entry
    matched: dict[Entry, StoredLayer] = {}
    for layer in stored:
        if layer.blobs and layer.name in first:
            matched.pop(first[layer.name], None)
            matched[first[layer.name]] = layer
    return matched


def _takes_weights(entry: Entry) -> bool:
    return entry.type not in BUILTIN or entry.type == "Python" or any(cls.blobs for cls in BUILTIN[entry.type])


@dataclass(eq=False)
class Slot:
    """One piece of memory, which several layers may share."""

    name: str
    tensor: Tensor | None = None
    rank: int = -1
    """How late its values were loaded: the last win."""
    is_permissive: bool = False
    """Whether the layers that share it may see it in different shapes."""


@dataclass
class Binding:
    """Gives blobs to layers, and gathers what the user must be told."""

    names: Names
    source: str | None
    """The name of the weights file, if there is one."""
    spare: Sequence[str]
    """The names of the layers that have stored weights, and are in no phase of the net."""
    seed: int | None
    tensors: dict[str, Tensor] = field(default_factory=dict)
    followed: list[str] = field(default_factory=list)
    """The layers that keep their fillers' values."""
    randomized: list[str] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)

    def bind(
        self, links: Sequence[WiredLayer], matched: Mapping[Entry, StoredLayer]
    ) -> dict[WiredLayer, tuple[str, ...]]:
        """The names of each layer's blobs, which are then in `tensors`."""
        ranks = {entry: rank for rank, entry in enumerate(matched, 1)}
        shared: dict[str, Slot] = {}
        slots: dict[WiredLayer, list[Slot]] = {}
        for link in links:
            if entry := link.entry:
                blobs = matched[entry].blobs if entry in matched else entry.blobs
                if found := self._slots(link, blobs, shared):
                    slots[link] = found
                self._load(link, found, blobs, ranks.get(entry, 0))
        return {link: self._complete(link, own) for link, own in slots.items()}

    def _slots(self, link: WiredLayer, blobs: Sequence[Tensor], shared: dict[str, Slot]) -> list[Slot]:
        fillers = link.layer.fillers()
        roles = [f"blob{index}" for index in range(len(blobs))] if fillers is None else list(fillers)
        specs = link.layer.written.get("param", [])
        slots = []
        for index, role in enumerate(roles):
            spec = specs[index] if index < len(specs) and isinstance(specs[index], dict) else {}
            key = str(next(iter(spec.get("name", ())), ""))
            slots.append(shared.get(key) or Slot(self.names.fresh(f"{link.name}.{role}")))
            if key:
                shared[key] = slots[-1]
                slots[-1].is_permissive |= spec.get("share_mode") in (["PERMISSIVE"], [1])
        return slots

    def _load(self, link: WiredLayer, slots: list[Slot], blobs: Sequence[Tensor], rank: int) -> None:
        if blobs and len(blobs) != len(slots):
            reason = f"It takes {count(len(slots), 'blob')}, and its stored weights have {len(blobs)}."
            link.problems.append(SourceProblem(reason, "Check that the weights belong to this prototxt."))
            blobs, rank = [Tensor("", FLOAT, None, Missing(f"Layer {link.name!r}: {reason}"))] * len(slots), -1
        else:
            link.problems += [SourceProblem(blob.data.reason) for blob in blobs if isinstance(blob.data, Missing)]
        for slot, blob in zip(slots, blobs, strict=False):
            if slot.tensor is None or rank > slot.rank:
                slot.tensor, slot.rank = blob, rank

    def _complete(self, link: WiredLayer, slots: list[Slot]) -> tuple[str, ...]:
        fillers = (link.layer.fillers() or {}).items()
        if empty := [(slot, *named) for slot, named in zip(slots, fillers, strict=False) if slot.tensor is None]:
            for (slot, _, _), stand_in in zip(empty, self._stand_ins(link, empty), strict=True):
                slot.tensor = Tensor("", FLOAT, None, stand_in)
        names = []
        for slot in slots:
            assert slot.tensor is not None
            name, shape, data = slot.name, slot.tensor.shape, slot.tensor.data
            if slot.is_permissive:
                name = self.names.fresh(name) if name in self.tensors else name
                data = data if shape is None else Permissive(slot.tensor)
            self.tensors[name] = Tensor(name, FLOAT, shape, data)
            names.append(name)
        return tuple(names)

    def _stand_ins(self, link: WiredLayer, empty: list[tuple[Slot, str, Filler]]) -> Sequence[Data]:
        """What the blobs hold that nothing was loaded into."""
        fillers = [filler for _, _, filler in empty]
        all_random = self.seed is not None and self.source is None
        if is_usable(fillers) and (not all_random or fillers[0].type == "bilinear"):
            self.followed.append(link.name)
            return [filled(filler) for filler in fillers]
        if self.seed is None:
            return [self._lack(link, fillers[0])] * len(empty)
        self.randomized.append(link.name)
        return [seeded(self.seed, slot.name, role) for slot, role, _ in empty]

    def _lack(self, link: WiredLayer, filler: Filler) -> Missing:
        self.lacking.append(link.name)
        if self.source is None:
            return Missing(f"Layer {link.name!r}: {NO_WEIGHTS}")
        name = link.entry.name if link.entry else link.name
        near = suggestion(name, self.spare) if len(self.lacking) <= MAX_SUGGESTIONS else ""
        repeat = " Stored weights go only to the first layer of a name." * (name != link.name)
        kind = "zeros" if filler == Filler() else "random values"
        problem = Problem(
            f"{self.source} has no weights for {name!r}, so Caffe would run it with {kind}.{repeat}{near}",
            "Name the layer as the weights file does, or give its values in the prototxt, as `blobs { shape { "
            "dim: [...] } data: [...] }` in the layer. To try the net out, use --random-weights (random_weights=SEED).",
        )
        link.problems.append(problem)
        return Missing(str(problem))

    def notes(self) -> list[str]:
        notes = []
        if self.followed and self.source:
            notes.append(f"{self.source} has no weights for {_listed(self.followed)}. Their fillers' values are used.")
        if self.spare:
            unused = f"{self.source} also has weights for {_listed(self.spare, 5)}, which the net lacks."
            notes.append(f"{unused} If that is a surprise, the prototxt is cut off, or is another net's.")
        if self.randomized:
            notes.append(f"The weights of {_listed(self.randomized)} are random, from seed {self.seed}.")
        return notes


def _listed(names: Sequence[str], most: int = 50) -> str:
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most:,} more layers" * (len(names) > most)
