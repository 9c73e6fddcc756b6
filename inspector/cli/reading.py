"""From the command's arguments to models, rules and input data."""

import runpy
import traceback
from argparse import Namespace
from pathlib import Path
from typing import Any

import inspector
from inspector.base.errors import InputError
from inspector.formats.detect import kind_of
from inspector.graph import Graph


def load_options(args: Namespace, weights: list[str]) -> dict[str, Any]:
    """The arguments of `inspector.load` that differ from its defaults."""
    if len(weights) + args.no_weights > 1:
        raise InputError("A model takes one weights file, or --no-weights.")
    shapes = {}
    for text in args.shape:
        name, equals, shape = text.rpartition("=")
        if not (name and equals):
            raise InputError(f"--shape {text}: name the input too, as in --shape data=1,3,224,224.")
        shapes[name] = shape
    options = {"shapes": shapes, "dialect": args.dialect, "stages": args.stage, "level": args.level}
    options = {name: value for name, value in options.items() if value}
    if weights or args.no_weights:
        options["weights"] = weights[0] if weights else False
    if args.random_weights is not None:
        options["random_weights"] = args.random_weights
    return options


def weights_named(args: Namespace) -> list[str]:
    return [*args.weights, *filter(None, [getattr(args, "other", None)])]


def model(args: Namespace, path: str | None = None) -> Graph:
    return _cut(inspector.load(path or args.model, **load_options(args, weights_named(args))), args)


def pair(args: Namespace) -> tuple[Graph, Graph]:
    """Models A and B. Each --weights goes to the next prototxt, and one serves both. A --shape goes to whichever has
    that input."""
    paths = (args.a, args.b)
    kinds = [kind_of(Path(path).expanduser()) for path in paths]
    takers = [side for side, kind in enumerate(kinds) if kind == "prototxt"]
    if len(args.weights) > len(takers):
        raise InputError("There are more --weights than prototxt files to take them.")
    weights = dict(zip(takers, args.weights * 2, strict=False))
    graphs, unused = [], set(load_options(args, []).get("shapes", ()))
    for side, path in enumerate(paths):
        options = load_options(args, [weights[side]] if side in weights else [])
        shapes = options.pop("shapes", {})
        options = {} if kinds[side] == "onnx" else options
        graph = inspector.load(path, **options)
        if own := {name: shape for name, shape in shapes.items() if name in graph.inputs}:
            graph = inspector.load(path, shapes=own, **options)
        unused -= own.keys()
        graphs.append(_cut(graph, args))
    if unused:
        raise InputError(f"--shape: neither model has an input named {min(unused)!r}.")
    return graphs[0], graphs[1]


def _cut(graph: Graph, args: Namespace) -> Graph:
    return graph.cut(args.start, args.end) if args.start or args.end else graph


def run_rule_files(args: Namespace) -> "inspector.Registry":
    """The user's rules. Their files run before any model is read, since they may declare layers that it has."""
    rules = inspector.Registry()
    for file in args.rules:
        if not Path(file).is_file():
            raise InputError(f"{file}: there is no such file.")
        try:
            runpy.run_path(file, init_globals={"rules": rules})
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            place = f", line {lines[-1]}" if lines else ""
            raise InputError(f"{file}{place}: {type(error).__name__}: {error}") from error
    return rules


def conversion(args: Namespace, graph: Graph) -> "inspector.Conversion":
    return inspector.convert(graph, args.to, rules=args.registry, opset=args.opset)


def inputs(args: Namespace, graph: Graph) -> list[Any] | None:
    if not args.inputs:
        return None
    size = tuple(map(int, args.image_size * 2))[:2] if args.image_size else None
    images = inspector.ImageOptions(size=size, order=args.channel_order, mean=args.mean, scale=args.scale)  # type: ignore[arg-type]
    return inspector.read_inputs(graph, args.inputs[0] if len(args.inputs) == 1 else args.inputs, images)
