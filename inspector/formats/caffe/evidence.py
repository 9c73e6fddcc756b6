"""What the weights file tells of a net's dialect, and the settings that only it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from inspector.formats.caffe.binary import decode_message
from inspector.formats.caffe.blobs import Encoded, unwrapped
from inspector.formats.caffe.caffemodel import V2, StoredLayer
from inspector.formats.caffe.definition import Entry
from inspector.formats.caffe.problems import SourceProblem
from inspector.formats.caffe.schema import schema_of
from inspector.formats.caffe.text import Message

_DILATION = ("convolution_param", ("hole_h", "hole_w", "hole"), ("dilation", "tf_pad", "dilation_h"))
_STRIPPED = {
    "Convolution": _DILATION,
    "Deconvolution": _DILATION,
    "Pooling": ("pooling_param", ("ceil_mode",), ("round_mode",)),
}
"""PPQ deletes some lines from the prototxt that it writes. By type: their block, the fields, and other dialects'
fields that have the same numbers."""

STRIPPED_ROUNDING = SourceProblem(
    "The weights file has a rounding mode for it that the prototxt lacks: up by BVLC's numbers, down by PPL's.",
    "Choose a dialect: bvlc or ppl.",
)


def is_nvcaffe(entries: Sequence[Entry], matched: Mapping[Entry, StoredLayer]) -> bool:
    """Whether some BatchNorm is surely NVCaffe's. Raw blobs elsewhere do not tell: OpenCV halves models that way."""
    for entry in entries:
        if entry.type == "BatchNorm":
            blobs = matched[entry].blobs if entry in matched else ()
            raw = any(isinstance(data := unwrapped(blob).data, Encoded) and data.raw for blob in blobs)
            telling = not _block(entry.written, "batch_norm_param").keys().isdisjoint(("scale_bias", "scale_filler"))
            if raw or telling or len(blobs) == 5:
                return True
    return False


def stripped_fields(entries: Sequence[Entry], stored: Sequence[StoredLayer]) -> dict[Entry, Message]:
    """The fields that the stored copy of a layer has by PPL's numbers, and that the prototxt has in no spelling."""
    copies = {(layer.name, layer.type): layer.rest for layer in stored if layer.layout is V2}
    decoded: dict[bytes, Message] = {}
    found = {}
    for entry in entries:
        if entry.type in _STRIPPED and (content := copies.get((entry.name, entry.type))):
            block, names, rivals = _STRIPPED[entry.type]
            if content not in decoded:
                decoded[content] = decode_message(content, V2.message, schema_of("ppl"))
            fields = {name: values for name, values in _block(decoded[content], block).items() if name in names}
            if fields and _block(entry.written, block).keys().isdisjoint((*names, *rivals)):
                found[entry] = fields
    return found


def is_ppq(stripped: Mapping[Entry, Message]) -> bool:
    """PPQ gives every convolution both holes, and no other writer leaves such a pair out of the prototxt."""
    return any({"hole_h", "hole_w"} <= fields.keys() for fields in stripped.values())


def restored(entry: Entry, fields: Message) -> Entry:
    block = _STRIPPED[entry.type][0]
    return replace(entry, written=entry.written | {block: [_block(entry.written, block) | fields]})


def _block(written: Message, name: str) -> Message:
    return next((value for value in written.get(name, ()) if isinstance(value, dict)), {})
