"""The two older generations of a layer, V0 and V1, rewritten as today's, as Caffe does on loading."""

import itertools
from functools import cache
from typing import Any

from inspector.base.errors import InputError
from inspector.formats.caffe.layers import BUILTIN
from inspector.formats.caffe.schema import schema_of
from inspector.formats.caffe.text import Message

_DATA_BLOCKS = {
    "Data": "data_param",
    "ImageData": "image_data_param",
    "WindowData": "window_data_param",
    "HDF5Data": "hdf5_data_param",
    "MemoryData": "memory_data_param",
}
_OLD_TYPES = {"conv": "Convolution", "pool": "Pooling", "images": "ImageData", "softmaxloss": "SoftmaxWithLoss"}
_PADDED = {"Convolution": "convolution_param", "Pooling": "pooling_param"}
_V0_NAMES = {
    "biasterm": "bias_term",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "batchsize": "batch_size",
    "cropsize": "crop_size",
    "shuffle_images": "shuffle",
}
_V0_OUTER = ("name", "type", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param")
_V1_PARAM = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}


def upgraded_layers(net: Message) -> list[tuple[int, Message]]:
    """Each layer in today's form, with its position in the file."""
    if net.get("layer") and net.get("layers"):
        raise InputError("has both `layer` and the older `layers`, which Caffe rejects. Use one form throughout.")
    layers = net.get("layer") or net.get("layers", [])
    if not all(isinstance(layer, dict) for layer in layers):
        raise InputError("is not a Caffe net: a layer must be a block in braces.")
    if net.get("layer"):
        return list(enumerate(layers))
    return _without_padding([_from_v1(_from_v0(layer) if "layer" in layer else layer) for layer in layers])


@cache
def _types() -> dict[str, str]:
    """Of two names that differ only in case, as LSTM and Lstm do, the earlier wins."""
    return {name.lower(): name for name in (*reversed(BUILTIN), *_DATA_BLOCKS)} | _OLD_TYPES


def _new_type(old: Any) -> Any:
    """`INNER_PRODUCT`, its number and `innerproduct` are all `InnerProduct`."""
    if isinstance(old, int):
        old = schema_of("bvlc").enum_name("V1LayerParameter.LayerType", old) or f"type {old}"
    return _types().get(old.replace("_", "").lower(), str(old)) if isinstance(old, str) else old


def _from_v0(layer: Message) -> Message:
    inner = layer["layer"][0]
    if len(layer["layer"]) != 1 or not isinstance(inner, dict):
        raise InputError("is not a Caffe net: each `layers` block may hold one `layer` block.")
    result = {key: values for key, values in layer.items() if key != "layer"}
    result |= {key: values for key, values in inner.items() if key in _V0_OUTER}
    settings = {_V0_NAMES.get(k, k.removeprefix("det_")): v for k, v in inner.items() if k not in _V0_OUTER}
    layer_type = str(_new_type(next(iter(inner.get("type", ())), "")))
    blocks = BUILTIN[layer_type][0].blocks[-1:] if layer_type in BUILTIN else ()
    block = _DATA_BLOCKS.get(layer_type) or next(iter(blocks), None)
    return result | ({block: [settings]} if block and settings else settings)


def _from_v1(layer: Message) -> Message:
    result = {key: values for key, values in layer.items() if key not in _V1_PARAM}
    # A fork's own type has a number that the tables do not know, and stays undecoded.
    result["type"] = [_new_type(old) for old in layer.get("type", ["UnknownV1Type"] * ("field_5" in layer))]
    rows = itertools.zip_longest(*(layer.get(old, ()) for old in _V1_PARAM))
    if specs := [{new: [v] for new, v in zip(_V1_PARAM.values(), row, strict=True) if v is not None} for row in rows]:
        result["param"] = specs
    return result


def _without_padding(layers: list[Message]) -> list[tuple[int, Message]]:
    """V0 had a padding layer. Its pad moves into the convolutions and poolings that read it."""
    paddings: dict[str, Message] = {}
    kept = []
    for position, layer in enumerate(layers):
        if layer["type"] == ["padding"]:
            paddings[repr(layer.get("top"))] = layer
            continue
        if padding := paddings.get(repr(layer.get("bottom"))):
            block = next((block for name, block in _PADDED.items() if layer["type"] == [name]), None)
            settings = (layer.get(block or "") or [{}])[0]
            if block is None or not isinstance(settings, dict):
                raise InputError(f"layer {position} reads a padding layer, which only conv and pool may do.")
            layer |= {"bottom": padding.get("bottom", []), block: [settings | {"pad": padding.get("pad", [0])}]}
        paddings.pop(repr(layer.get("top")), None)
        kept.append((position, layer))
    return kept
