"""Putting a net's definition and its weights together into a Graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from inspector.base.errors import InputError
from inspector.base.text import count
from inspector.formats.caffe.blobs import FLOAT
from inspector.formats.caffe.caffemodel import Caffemodel, StoredLayer
from inspector.formats.caffe.decoding import Counts, Decoded, Evidence, decode
from inspector.formats.caffe.definition import Definition, Entry, strictly_plain
from inspector.formats.caffe.dialects import READERS, possible_dialects
from inspector.formats.caffe.evidence import STRIPPED_ROUNDING, is_nvcaffe, is_ppq, restored, stripped_fields
from inspector.formats.caffe.inputs import Input, declared_inputs, fed_inputs, feeder_note, is_feeder
from inspector.formats.caffe.layers import BUILTIN, LayerError
from inspector.formats.caffe.layers.losses import Loss
from inspector.formats.caffe.layers.sizes import replaced
from inspector.formats.caffe.net import Net, Original, contents, outline
from inspector.formats.caffe.problems import NO_OUTPUTS, NO_WEIGHTS, LeftOut, ShapeProblem
from inspector.formats.caffe.schema import any_schema
from inspector.formats.caffe.shapes import check_size, settle
from inspector.formats.caffe.training import choose, stored_channels
from inspector.formats.caffe.weights import Binding, match_layers
from inspector.formats.caffe.wiring import WiredLayer, Wiring, names_beside
from inspector.graph import Graph, Node, OpenedFile, Problem, Tensor

_HARMLESS = ("engine", "mem_param", "richness", "compile_net_state")
"""Fields that Intel's Caffe and TSN add to a net, none of which changes a result."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """How a net is to be opened."""

    dialect: str | None = None
    numbering: str | None = None
    """The dialect by whose numbers a caffemodel alone was decoded."""
    seed: int | None = None
    phase: str = "TEST"
    stages: Collection[str] = ()
    level: int = 0
    outputs: Sequence[str] = ()


def assemble(definition: Definition, model: Caffemodel | None, request: Request) -> Graph:
    """The InputError that this may raise is for the caller to put after the file's name."""
    first = _Assembly(definition, model, request)
    graph = first.graph()
    if first.evidence.dialect or not (misfits := _misfits(graph)):
        return graph
    for rival in dict.fromkeys(filter(None, (node.native.rival for node in graph.nodes))):
        other = _Assembly(definition, model, request, rival).graph()
        if _misfits(other) < misfits:
            return replace(other, notes=(f"It is read in the dialect {rival}, which its shapes fit.", *other.notes))
    return graph


def _misfits(graph: Graph) -> set[str]:
    return {node.name for node in graph.nodes for problem in node.problems if isinstance(problem, ShapeProblem)}


class _Assembly:
    def __init__(self, definition: Definition, model: Caffemodel | None, request: Request, rival: str = "") -> None:
        self.rival = rival
        self.definition, self.model, self.request = definition, model, request
        self.stored = model.layers if model else ()
        self.header = strictly_plain(definition.header, "NetParameter", "the net")
        self.notes = list(definition.notes)
        self.inputs = {known.name: known for known in declared_inputs(self.header)}
        self.attrs: dict[Entry, Mapping[str, Any]] = {}

        stages = {*request.stages, *self.header.get("state", {}).get("stage", ())}
        entries, self.dormant, notes = choose(definition.entries, request.phase, stages, request.level)
        self.notes += notes
        stripped = stripped_fields(entries, self.stored)
        settled = request.dialect or rival or ("ppl" if is_ppq(stripped) else None)
        if settled == "ppl" and stripped:
            self.notes.append("Dilations and rounding modes that the prototxt lacks are taken from the weights file.")
            entries = [restored(entry, stripped[entry]) if entry in stripped else entry for entry in entries]
        self.entries = entries
        self.unclear = {entry for entry, found in stripped.items() if found == {"ceil_mode": [False]} and not settled}
        self.keys = {entry: (entry.type, len(entry.bottoms), repr(entry.written)) for entry in entries}
        """Equal for layers that are written alike, which are decoded once."""
        if request.numbering:  # The layers are the stored ones themselves, whatever their names.
            self.matched = {e: self.stored[e.position] for e in entries if self.stored[e.position].blobs}
        else:
            self.matched = match_layers(entries, self.stored)
        self.evidence = self._evidence(settled)

    def _evidence(self, settled: str | None) -> Evidence:
        settled = settled or ("nvcaffe" if is_nvcaffe(self.entries, self.matched) else None)
        distinct = {key: (entry.type, len(entry.bottoms), entry.written) for entry, key in self.keys.items()}
        possible = (settled,) if settled else possible_dialects(self.definition.header, distinct.values())
        return Evidence(settled, self.request.dialect is not None, possible)

    def graph(self) -> Graph:
        wiring = self._wire()
        outputs = wiring.outputs(self.request.outputs)
        if not outputs and (outputs := wiring.silenced()):
            names = ", ".join(repr(value.blob) for value in outputs)
            self.notes.append(f"Its results go into layers with no top, like Silence. They are its outputs: {names}.")
        taken = set(self.matched.values())
        spare = tuple(layer for layer in self.stored if layer.blobs and layer not in taken)
        source = self.model.file.path.name if self.model else None
        named = {entry.name for entry in self.definition.entries}
        strangers = [layer.name for layer in spare if layer.name not in named]
        binding = Binding(wiring.name_values(), source, strangers, self.request.seed)
        weights = binding.bind(wiring.links, self.matched)

        # A data layer always has a label, which a net that is only run forward does not read.
        fed = [value for value in wiring.inputs if value.reads or self.inputs[value.name].items is None]
        tensors = {value.name: Tensor(value.name, FLOAT, self.inputs[value.name].shape) for value in fed}
        for value in (value for link in wiring.links for value in link.outputs):
            tensors[value.name] = Tensor(value.name, FLOAT, label="" if value.blob == value.name else value.blob)
        tensors |= binding.tensors
        dialect = self.evidence.dialect or self.request.numbering or (*self.evidence.possible, "bvlc")[0]
        unsettled = [self._node(link, weights.get(link, ())) for link in wiring.links]
        for value in fed:
            self._find_channels(self.inputs[value.name], unsettled, tensors, dialect)
        nodes = settle(unsettled, tensors, dialect)
        self.notes += [
            f"The output {v.blob!r} has an input's name, so it is {v.name!r}." for v in outputs if v.name != v.blob
        ]
        self.notes += dict.fromkeys(filter(None, (node.native.caveat for node in nodes)))
        found = ((node.op, problem) for node in nodes for problem in node.problems)
        self.notes += dict.fromkeys(f"{op}: {problem.reason}" for op, problem in found if isinstance(problem, LeftOut))

        graph = Graph(
            format="caffe",
            name=self.header.get("name", ""),
            nodes=nodes,
            tensors=tensors,
            inputs=tuple(value.name for value in fed),
            outputs=tuple(value.name for value in outputs),
            metadata={"dialect": dialect} if self.evidence.dialect or self.evidence.possible else {},
            notes=(*self.notes, *binding.notes()),
            problems=(NO_OUTPUTS,) * (not outputs) + self._problems(binding),
        )
        return replace(graph, native=self._net(graph, dialect, spare, binding))

    def _find_channels(self, known: Input, nodes: Sequence[Node], tensors: dict[str, Tensor], dialect: str) -> None:
        """Take the channels that a data layer does not state from the weights."""
        shape = known.shape or ()
        is_open = self.model and known.entry and len(shape) == 4 and shape[1] is None
        if is_open and (channels := stored_channels(known.name, nodes, tensors, dialect)):
            self.inputs[known.name] = known._replace(shape=replaced(shape, 1, channels))
            tensors[known.name] = Tensor(known.name, FLOAT, replaced(shape, 1, channels))
            self.notes.append(f"The weights give {known.name!r} {count(channels, 'channel')}.")

    def _wire(self) -> Wiring:
        overwrites = self.evidence.dialect not in READERS and self.evidence.possible != ("ppl",)
        wiring = Wiring((entry.name for entry in self.entries), overwrites=overwrites)
        for known in declared_inputs(self.header):
            self._add_input(wiring, known)
        # A net with no other input uses DummyData to declare one.
        dummies = not (self.inputs or self.request.outputs or any(is_feeder(e, dummies=False) for e in self.entries))
        blobs = names_beside([*self.inputs, *(top for entry in self.entries for top in entry.tops)])
        decoded: dict[object, Decoded] = {}
        for entry in self.entries:
            if is_feeder(entry, dummies=dummies):
                for known in fed_inputs(entry):
                    self._add_input(wiring, known)
                if entry.type != "Input":
                    self.notes.append(feeder_note(entry))
                continue
            for blob in entry.bottoms:
                if blob not in wiring.blobs and blob in self.dormant:
                    self._wake(wiring, entry, blob)
            is_loss = entry.type in BUILTIN and issubclass(BUILTIN[entry.type][0], Loss)
            # Caffe gives a loss that has no top a nameless one.
            tops = (blobs.fresh(entry.name or "loss"),) if is_loss and not entry.tops else entry.tops
            stored = self.matched[entry].blobs if entry in self.matched else entry.blobs
            counts = Counts(len(entry.bottoms), len(tops), len(stored) or None)
            if (key := (self.keys[entry], counts)) not in decoded:
                decoded[key] = decode(entry.type, entry.written, counts, self.evidence)
            layer, self.attrs[entry], problems = decoded[key]
            wiring.add_layer(
                entry, layer, tops, [*problems, STRIPPED_ROUNDING] if entry in self.unclear else [*problems]
            )
        return wiring

    def _wake(self, wiring: Wiring, reader: Entry, blob: str) -> None:
        """Make an input of a blob that only a data layer of another phase or stage writes."""
        writer = self.dormant[blob]
        if not is_feeder(writer, dummies=True):
            raise InputError(
                f"{reader.title} reads the blob {blob!r}, which only {writer.title} writes, in another phase or stage. "
                "Choose that with --phase, --stage or --level (phase=, stages= or level= in Python)."
            )
        self._add_input(wiring, next(known for known in fed_inputs(writer) if known.name == blob))
        if (note := f"{feeder_note(writer)} That layer is for another phase or stage.") not in self.notes:
            self.notes.append(note)

    def _add_input(self, wiring: Wiring, known: Input) -> None:
        try:
            check_size(known.shape or ())
        except LayerError as error:
            raise InputError(f"the input {known.name!r}: {error}") from error
        wiring.add_input(known.name)
        self.inputs[known.name] = known

    def _node(self, link: WiredLayer, weights: tuple[str, ...]) -> Node:
        entry = link.entry
        return Node(
            link.name,
            entry.type if entry else "Alias",
            tuple(value.name for value in link.inputs),
            tuple(value.name for value in link.outputs),
            self.attrs[entry] if entry else {},
            weights=weights,
            position=entry.position if entry else -1,
            label=entry.name if entry and entry.name != link.name else None,
            problems=tuple(link.problems),
            native=link.layer,
            format="caffe",
            acts_as=link.layer.acts_as,
        )

    def _problems(self, binding: Binding) -> tuple[Problem, ...]:
        needs_weights = binding.lacking or binding.followed
        problems = [NO_WEIGHTS] if needs_weights and not self.model and self.request.seed is None else []
        known = any_schema().fields("NetParameter")
        if unknown := [name for name in self.header if name not in known and name not in _HARMLESS]:
            problems.append(Problem(f"The net sets {', '.join(unknown[:8])}, which no known Caffe has.", "Remove it."))
        return tuple(problems)

    def _copyable(self, graph: Graph, binding: Binding) -> OpenedFile | None:
        """The weights file, unless saving must add blobs to it or file them under other names."""
        adds = binding.randomized or any(entry.blobs for entry in self.definition.entries)
        renames = any(node.weights and node.label is not None for node in graph.nodes)
        if not self.model or adds or renames or self.matched != match_layers(self.entries, self.stored):
            return None
        return self.model.file

    def _net(self, graph: Graph, dialect: str, spare: tuple[StoredLayer, ...], binding: Binding) -> Net:
        original = None
        # In another phase, stage or level, the file that it came from would read back as another graph.
        if self.request.phase == "TEST" and not (self.request.stages or self.request.level):
            outputs, weights_file = tuple(self.request.outputs), self._copyable(graph, binding)
            original = Original(
                self.definition, self.inputs, outputs, spare, outline(graph), contents(graph), weights_file
            )
        is_clear = not any(node.blocking for node in graph.nodes)
        is_only = self.evidence.possible == (dialect,) != ("bvlc",)
        is_settled = self.evidence.named or self.evidence.dialect in ("nvcaffe", self.rival) or (is_only and is_clear)
        fed = (self.inputs[name] for name in graph.inputs)
        labels = {known.name: known.items for known in fed if known.items and len(known.shape or ()) == 1}
        return Net(dialect, is_settled, labels, original)
