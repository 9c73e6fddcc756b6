"""What it takes to run a training net forward: choosing its layers, and finding what its data layers leave out."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from inspector.formats.caffe.decoding import Counts, Evidence, decode
from inspector.formats.caffe.definition import Entry
from inspector.formats.caffe.inputs import is_feeder
from inspector.formats.caffe.layers import LayerError
from inspector.formats.caffe.layers.arithmetic import InnerProduct
from inspector.formats.caffe.layers.convolution import Convolution
from inspector.formats.caffe.layers.custom import DECLARED, Custom
from inspector.formats.caffe.layers.sizes import product
from inspector.formats.caffe.shapes import settle
from inspector.graph import Node, Shape, Tensor

_EVALUATES = re.compile("Loss|Accuracy|Eval")
_CHANNELS = "channels"


class Choice(NamedTuple):
    entries: list[Entry]
    dormant: dict[str, Entry]
    """For each blob that a layer of another phase or stage writes, that layer. Data layers come first."""
    notes: list[str]


def choose(entries: Sequence[Entry], phase: str, stages: Collection[str], level: int) -> Choice:
    """The layers that run, without the evaluation layers that we do not know."""
    chosen = [entry for entry in entries if entry.runs(phase, stages, level)]
    notes, kept = [], set(chosen)
    others = [entry for entry in entries if entry not in kept]
    if others:
        notes.append(
            f"It is opened in its {phase.lower()} phase, which leaves out {len(others):,} of the file's layers."
        )
    if phase == "TRAIN":
        notes.append("Its layers run as they do in the test phase: Dropout drops nothing, for one.")
    # The data that only a stage of this phase has is nearer than another phase's.
    others.sort(key=lambda e: (not is_feeder(e, dummies=True), not _is_of_phase(e, phase)))
    dormant = {top: entry for entry in reversed(others) for top in entry.tops}

    read: set[str] = set()
    dropped = []
    for entry in reversed(chosen):
        if read.isdisjoint(entry.tops) and _only_evaluates(entry):
            dropped.append(entry)
            kept.remove(entry)
        else:
            read.update(entry.bottoms)
    if dropped:
        names = ", ".join(f"{entry.name!r} ({entry.type})" for entry in dropped[:-9:-1])
        more = f" and {len(dropped) - 8:,} more" * (len(dropped) > 8)
        notes.append(f"Layers of unknown types that only evaluate its results are left out: {names}{more}.")
    return Choice([entry for entry in chosen if entry in kept], dormant, notes)


def _is_of_phase(entry: Entry, phase: str) -> bool:
    return any(rule.get("phase", phase) == phase for rule in entry.plain("include").get("include", ()))


def _only_evaluates(entry: Entry) -> bool:
    """Whether a layer is of a type that we do not know, and is a loss or a metric, or has no top."""
    layer = decode(entry.type, entry.written, Counts(len(entry.bottoms), len(entry.tops)), Evidence()).layer
    if not (entry.bottoms and isinstance(layer, Custom)) or layer.key in DECLARED:
        return False
    return not entry.tops or bool(_EVALUATES.search(layer.key))


def stored_channels(name: str, nodes: Sequence[Node], tensors: Mapping[str, Tensor], dialect: str) -> int | None:
    """The channels of an input, by the stored weights of the first layer whose weights depend on them."""
    batch, _, *image = tensors[name].shape or (None,) * 4
    probed = {**tensors, name: Tensor(name, shape=(batch, _CHANNELS, *image))}
    settle(nodes, probed, dialect)
    for node in nodes:
        bottoms = [probed[bottom].shape or () for bottom in node.inputs]
        is_stored = node.weights and node.native.stored_count and tensors[node.weights[0]].is_fixed
        tells = is_stored and bottoms and bottoms[0][1:2] == (_CHANNELS,) and not node.blocking
        if tells and (channels := _channels(node, bottoms, tensors[node.weights[0]].dims)):
            return channels
    return None


def _channels(node: Node, bottoms: Sequence[Shape], stored: tuple[int, ...]) -> int | None:
    layer = node.native
    if type(layer) is Convolution and layer.axis == 1 and len(stored) > 1:
        return stored[1] * layer.group
    if isinstance(layer, InnerProduct) and layer.axis == 1 and isinstance(pixels := product(bottoms[0][2:]), int):
        return math.prod(stored) // max(pixels * layer.num_output, 1)
    try:
        wanted = next(iter(layer.blob_shapes(bottoms)), ())
    except LayerError:
        return None
    # A legacy blob has further axes in front.
    return next((size for size, need in zip(stored[::-1], wanted[::-1], strict=False) if need == _CHANNELS), None)
