"""From a layer's written fields to its dataclass: choosing among the forks' meanings, and noticing what is unknown."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from inspector.base.text import count, suggestion
from inspector.formats.caffe.dialects import dialect_named
from inspector.formats.caffe.layers import BUILTIN, Filler, Layer, LayerError
from inspector.formats.caffe.layers.custom import DECLARED, Custom
from inspector.formats.caffe.layers.detection import Suppression
from inspector.formats.caffe.layers.layer import arity
from inspector.formats.caffe.layers.python import recognised
from inspector.formats.caffe.problems import LeftOut
from inspector.formats.caffe.schema import any_schema, schema_of, to_plain
from inspector.formats.caffe.text import Message
from inspector.graph import Problem

HARMLESS = frozenset(
    {"engine", "forward_type", "backward_type", "forward_math", "backward_math", "cudnn_math_override", "debug"}
)
"""Fields of the forks that only choose a kernel or a precision."""

NEUTRAL = {"top_data_type": "None", "forward_precision": "DEFAULT", "quantize_bits": 0}

DEPARTURES = {
    "sample_weights_test": "drops values at random in the test phase too, as Bayesian SegNet does to sample results",
    "quantization_param": "makes Intel's Caffe or Ristretto compute it in 8-bit or other low precision",
}
"""Fields with which a fork departs from the plain float net, and how."""

SOURCES: WeakKeyDictionary[Layer, tuple[str, Mapping[str, Any]]] = WeakKeyDictionary()
"""The type and the attributes that each layer was decoded with. A node that has others has been changed."""

_NESTED: dict[str, Any] = {"FillerParameter": Filler, "NonMaximumSuppressionParameter": Suppression}
_SHARED_BLOCKS = ("loss_param", "transform_param")


@dataclass(frozen=True)
class Evidence:
    """What is known of the dialect of a whole net."""

    dialect: str | None = None
    """The one that is settled, by the user or by the weights."""
    named: bool = False
    """Whether the user named it, which accepts what it leaves uncertain."""
    possible: tuple[str, ...] = ()
    """Otherwise, those that the net fits."""


class Counts(NamedTuple):
    bottoms: int
    tops: int
    stored: int | None = None


class Decoded(NamedTuple):
    layer: Layer
    attrs: Mapping[str, Any]
    problems: tuple[Problem, ...]


def decode(layer_type: str, written: Message, counts: Counts, evidence: Evidence) -> Decoded:
    """Decode a layer. What is wrong with it is among the problems, except what `check` finds."""
    decoded = _decode(layer_type, written, counts, evidence)
    SOURCES[decoded.layer] = layer_type, decoded.attrs
    return decoded


def _decode(layer_type: str, written: Message, counts: Counts, evidence: Evidence) -> Decoded:
    faults: list[str] = []
    plain = to_plain(written, "LayerParameter", faults)
    shared: dict[str, Any] = {"written": written, "stored_count": counts.stored}
    shared |= {"bottom_count": counts.bottoms, "top_count": counts.tops}
    if not (classes := _built_in(layer_type, plain)):
        blocks = [name for name in plain if name.endswith("_param") and name not in _SHARED_BLOCKS]
        attrs = _flattened(plain, tuple(blocks) if len(blocks) == 1 else ())
        return Decoded(Custom(type=layer_type, fields=attrs, **shared), attrs, ())

    plain, departures = _without_departures(plain)
    classes = _meanings(classes, plain, counts, evidence)
    sound = _sound(written, "LayerParameter") if faults else plain
    readings = [cls(**shared, **_settings(cls, sound)) for cls in classes]
    layer, *others = [reading for reading in readings if reading.dialects or _is_valid(reading)] or readings
    problems = [Problem(fault) for fault in faults]
    if unknown := list(_unknown(type(layer), plain)):
        problems.append(_unknown_problem(layer, unknown))
    if any(other.meaning() != layer.meaning() for other in others):
        problems.append(_ambiguity(layer_type, [layer, *others], evidence))
    problems += [_departure(name, evidence) for name in departures]
    if layer.doubt:
        accepted = evidence.named and evidence.dialect in layer.dialects
        way_out = "" if accepted else f"Load it with the dialect {layer.dialects[0]} to accept that."
        problems.append(Problem(layer.doubt, way_out, blocks=not accepted))
    return Decoded(layer, _flattened(plain, layer.blocks), tuple(problems))


def _built_in(layer_type: str, plain: Mapping[str, Any]) -> list[type[Layer]]:
    """The meanings that a layer can have, unless the user has declared another."""
    if layer_type in DECLARED:
        return []
    if layer_type != "Python":
        return BUILTIN.get(layer_type, [])
    fields = plain.get("python_param")
    return recognised(fields) if isinstance(fields, dict) and str(fields.get("layer")) not in DECLARED else []


def _without_departures(plain: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    found = [name for name, value in plain.items() if name in DEPARTURES and value is not False]
    kept = {name: value for name, value in plain.items() if name not in DEPARTURES}
    if isinstance(block := kept.get("dropout_param"), dict):
        kept["dropout_param"], inner = _without_departures(block)
        found += inner
    return kept, found


def _departure(name: str, evidence: Evidence) -> Problem:
    """It blocks the layer until the user names a dialect that lacks the field."""
    reason = f"It sets {name}, which {DEPARTURES[name]}."
    if evidence.named and not any(name in fields for fields in schema_of(evidence.dialect).messages.values()):
        return LeftOut(f"{reason} That is left out, for the plain float net.", blocks=False)
    way_out = "For the plain float net, load it with a dialect that lacks the field, such as bvlc."
    return Problem(reason, way_out)


def check(layer: Layer) -> None:
    """Raise LayerError if a layer is wrong whatever its shapes."""
    for noun, names, found in (("bottom", layer.bottoms, layer.bottom_count), ("top", layer.tops, layer.top_count)):
        if found not in (allowed := arity(names)):
            least, most = allowed[0], allowed[-1]
            wanted = least if least == most else f"{least} or more" if most > len(names) else f"{least} to {most}"
            raise LayerError(f"It has {count(found, noun)}, and takes {wanted}.")
    layer.check()


def _is_valid(layer: Layer) -> bool:
    try:
        check(layer)
    except LayerError:
        return False
    return True


def _meanings(
    classes: list[type[Layer]], plain: dict[str, Any], counts: Counts, evidence: Evidence
) -> list[type[Layer]]:
    """The classes that a layer can be, of those that its type has."""
    if len(classes) == 1:
        return classes
    if own := [cls for cls in classes if evidence.dialect in cls.dialects]:
        return own
    fitting = [
        cls
        for cls in classes
        if cls.takes(counts.stored)
        and not any(_unknown(cls, plain))
        and (not cls.dialects or counts.bottoms in arity(cls.bottoms))
    ]
    possible = set(evidence.possible)
    if fitting and not fitting[0].dialects:
        # BVLC's meaning holds, unless the rest of the net can only be from a fork that has another.
        return [cls for cls in fitting if possible and possible.issubset(cls.dialects)] + fitting[:1]
    likely = [cls for cls in fitting if not possible.isdisjoint(cls.dialects)]
    usual = [cls for cls in likely or fitting if not cls.is_rare]
    return usual or likely or fitting or [min(classes, key=lambda cls: len(list(_unknown(cls, plain))))]


def _ambiguity(layer_type: str, readings: list[Layer], evidence: Evidence) -> Problem:
    names = [next((d for d in r.dialects if d in evidence.possible), (*r.dialects, "bvlc")[0]) for r in readings]
    return Problem(
        f"Caffe's forks disagree on {readings[0].dispute} of this {layer_type}, and the file does not settle it.",
        f"Choose a dialect: {' or '.join(names)}.",
    )


def _sound(message: Message, kind: str) -> dict[str, Any]:
    """A message as plain values, without the fields that are at fault, so that one slip is one problem."""
    known = any_schema().fields(kind)
    sound: dict[str, Any] = {}
    for name, values in message.items():
        faults: list[str] = []
        plain = to_plain({name: values}, kind, faults)
        if not faults:
            sound |= plain
        elif name.endswith("_param") and values and isinstance(values[0], dict):
            sound[name] = _sound(values[0], known[name].type)
    return sound


def _flattened(plain: dict[str, Any], blocks: tuple[str, ...]) -> dict[str, Any]:
    own = [name for name in blocks if isinstance(plain.get(name), dict)]
    attrs = {key: value for name in own for key, value in plain[name].items()}
    return attrs | {key: value for key, value in plain.items() if key not in own and key not in attrs}


def _settings(cls: type[Layer], plain: dict[str, Any]) -> dict[str, Any]:
    names, schema = cls.attribute_names(), any_schema()
    settings = {"phase": plain["phase"]} if "phase" in plain and hasattr(cls, "phase") else {}
    for block in cls.blocks:
        fields = schema.fields(schema.fields("LayerParameter")[block].type)
        given = plain.get(block, {})
        settings |= {
            names[name]: _setting(given[name], fields[name].type)
            for name in given.keys() & names.keys() & fields.keys()
        }
    return settings


def _setting(value: Any, kind: str) -> Any:
    if isinstance(value, list):
        return tuple(_setting(item, kind) for item in value)
    if kind == "BlobShape":
        return tuple(value.get("dim", ()))
    if cls := _NESTED.get(kind):
        return cls(**{name: item for name, item in value.items() if name in cls.__match_args__})
    return value


def _unknown(cls: type[Layer], plain: dict[str, Any]) -> Iterator[str]:
    """The fields that are set, and that could change the result in a way that the class does not follow."""
    stock = schema_of("bvlc").fields("LayerParameter")
    for name, value in plain.items():
        if name in cls.blocks:
            yield from _unknown_settings(cls, name, value) if isinstance(value, dict) else ()
        elif name in stock:
            # BVLC's layers ignore each other's blocks. A fork's layer might read one.
            if cls.dialects and name.endswith("_param") and name not in _SHARED_BLOCKS:
                yield name
        elif name not in HARMLESS and (name, value) not in NEUTRAL.items():
            yield name


def _unknown_settings(cls: type[Layer], block: str, given: dict[str, Any]) -> Iterator[str]:
    schema = any_schema()
    fields = schema.fields(schema.fields("LayerParameter")[block].type)
    for name, value in given.items():
        if name in cls.attribute_names():
            if name not in fields:
                yield name
            elif isinstance(value, dict) and fields[name].type != "FillerParameter":
                yield from (f"{name}.{key}" for key in value if key not in schema.fields(fields[name].type))
        elif not (name in HARMLESS or name in cls.ignored or (name, value) in cls.neutral.items()):
            yield name


def _unknown_problem(layer: Layer, names: list[str]) -> Problem:
    near = suggestion(names[0], [*layer.attribute_names(), *layer.blocks])
    return Problem(
        f"It sets {', '.join(names[:8])}, whose effect on this layer is not known.{near}",
        "Remove what does not change the result, or say what the layer does with declare_layer.",
    )


def nested(layer_type: str, fields: Mapping[str, Any], dialect: str) -> dict[str, Any]:
    """The fields with the layer's own settings back in their `*_param` blocks."""
    schema = any_schema()
    outer = schema.fields("LayerParameter")
    if layer_type in BUILTIN and layer_type not in DECLARED:
        blocks = dialect_named(dialect).layers.get(layer_type, BUILTIN[layer_type][0]).blocks
    else:
        blocks = (_block_name(layer_type),)
    placed: dict[str, Any] = {}
    for name, value in fields.items():
        block = next((b for b in blocks if b in outer and name in schema.fields(outer[b].type)), None)
        if block is None and blocks and not (name in outer or name in HARMLESS or name.endswith("_param")):
            block = blocks[0]
        if block is None:
            placed[name] = value
        elif value is not None:
            placed[block] = {**placed.get(block, {}), name: value}
    return placed


def _block_name(layer_type: str) -> str:
    """The block in which, by Caffe's custom, a type has its settings: `house_warp_param` for HouseWarp."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z0-9]*", layer_type)
    return "_".join([*(word.lower() for word in words or ["custom"]), "param"])
