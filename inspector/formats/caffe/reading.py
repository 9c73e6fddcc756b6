"""Opening a prototxt, a caffemodel, or both."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from inspector.base.collector import collector_paused
from inspector.base.errors import InputError
from inspector.base.files import reading
from inspector.base.limits import MAX_NODES
from inspector.formats.caffe.assembly import Request, assemble
from inspector.formats.caffe.caffemodel import Caffemodel, likely_dialects, net_message, scan
from inspector.formats.caffe.definition import RULES, Definition, define, remarks
from inspector.formats.caffe.inputs import is_feeder
from inspector.formats.caffe.problems import SourceProblem
from inspector.formats.caffe.schema import schema_of
from inspector.formats.caffe.shapes import with_given_shapes
from inspector.formats.caffe.text import parse_message
from inspector.graph import Graph

_LAYER = re.compile(r"layers?\s*+:?\s*+[{<]")

GivenShapes = Mapping[str, Sequence[int | str]]


@collector_paused()
def read(
    prototxt: Path | None,
    weights: Path | None = None,
    *,
    shapes: GivenShapes | None = None,
    dialect: str | None = None,
    random_weights: int | None = None,
    phase: str = "TEST",
    stages: Collection[str] = (),
    level: int = 0,
) -> Graph:
    """Open a net to run it forward. `random_weights` is a seed, for the layers that would otherwise lack weights."""
    request = _request(dialect, random_weights, phase, stages, level)
    model = scan(weights) if weights else None
    if prototxt:
        with reading(prototxt):
            # Caffe skips a comment's bytes, whatever their encoding. In a string, they come back as they were.
            text = prototxt.read_text("utf-8-sig", "backslashreplace")
        with _about(prototxt):
            graph = _from_text(text, model, request)
    elif weights and model:
        with _about(weights):
            graph = _from_weights(model, request)
    else:
        raise InputError("A Caffe model needs a prototxt, a caffemodel, or both.")
    return with_given_shapes(replace(graph, files=tuple(path for path in (prototxt, weights) if path)), shapes)


@collector_paused()
def parse(text: str, *, shapes: GivenShapes | None = None, **options: Any) -> Graph:
    """Open a prototxt that is in a string, with the options of `read`.

    >>> parse('input: "x" input_shape { dim: [2, 3] } layer { name: "y" type: "ReLU" bottom: "x" top: "y" }').outputs
    ('y',)
    """
    request = _request(**options)
    with _about("The prototxt"):
        graph = _from_text(text, None, request)
    return with_given_shapes(graph, shapes)


def _request(
    dialect: str | None = None,
    random_weights: int | None = None,
    phase: str = "TEST",
    stages: Collection[str] = (),
    level: int = 0,
) -> Request:
    if dialect is not None:
        schema_of(dialect)
    if str(phase).upper() not in ("TRAIN", "TEST"):
        raise InputError(f"There is no Caffe phase named {phase!r}. The phases are TRAIN and TEST.")
    stages = (stages,) if isinstance(stages, str) else stages
    return Request(dialect=dialect, seed=random_weights, phase=phase.upper(), stages=stages, level=level)


@contextmanager
def _about(place: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _from_text(text: str, model: Caffemodel | None, request: Request) -> Graph:
    if "\0" in text[:200]:
        raise InputError("is not UTF-8 text. If it is a prototxt in UTF-16, which Caffe rejects too, save it as UTF-8.")
    # Counted roughly here, as parsing that many takes long.
    if text.count("layer") > MAX_NODES and len(_LAYER.findall(text)) > MAX_NODES:
        raise InputError(f"has more than {MAX_NODES:,} layers.")
    said = remarks(text)
    dialect = request.dialect or next(iter(said.get("dialect", ())), None)
    if dialect:
        schema_of(dialect)
    request = replace(request, dialect=dialect, outputs=said.get("output", ()))
    return assemble(define(parse_message(text)), model, request)


def _from_weights(model: Caffemodel, request: Request) -> Graph:
    choices = [request.dialect] if request.dialect else likely_dialects(model)
    definition = define(net_message(model, choices[0]))
    if definition.entries and not any(entry.bottoms or entry.tops for entry in definition.entries):
        raise InputError("holds only weights, and not the net that they belong to. Give its prototxt too.")
    if _is_snapshot(definition):
        note = "It is the net as it was saved, usually in training; its layers run as they do in the test phase."
        entries = tuple(entry.without("phase", *RULES) for entry in definition.entries)
        definition = replace(definition, entries=entries, notes=(note,))
    graph = assemble(definition, model, replace(request, numbering=choices[0]))
    if len(choices) == 1:
        return graph
    problem = SourceProblem(
        f"Its field numbers mean different things in different forks; it is shown by those of {choices[0]}.",
        f"Give its prototxt, or choose a dialect: {' or '.join(choices)}.",
    )
    return replace(graph, problems=(*graph.problems, problem))


def _is_snapshot(definition: Definition) -> bool:
    """Caffe saves the layers that ran, with their rules still on them, and since 2015 marks each with the phase."""
    feeders = [entry for entry in definition.entries if is_feeder(entry, dummies=True)]
    unfed = bool(feeders) and not any(entry.runs("TEST", (), 0) for entry in feeders)
    return unfed or all("phase" in entry.written for entry in definition.entries)
