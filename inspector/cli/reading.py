"""From the command's arguments to models, rules and input data."""

import runpy
from argparse import Namespace
from pathlib import Path
from typing import Any

import inspector
from inspector.base.errors import InputError, failing_line
from inspector.base.files import as_path, files_in, reading
from inspector.formats.detect import kind_of
from inspector.graph import FORMATS, Graph


def model(args: Namespace) -> Graph:
    return _cut(inspector.load(args.model, **load_options(args)), args)


def pair(args: Namespace) -> tuple[Graph, Graph]:
    """Models A and B. Each --weights goes to the next prototxt, and one serves both. A --shape goes to whichever has
    that input."""
    paths = (args.model, args.b)
    kinds = [kind_of(as_path(path)) for path in paths]
    if len(args.weights) > kinds.count("prototxt"):
        raise InputError("There are more --weights than prototxt files to take them.")
    weights, graphs = args.weights * 2, []
    for path, kind in zip(paths, kinds, strict=True):
        own_weights = [weights.pop(0)] if weights and kind == "prototxt" else []
        options = {} if kind in FORMATS else _caffe_options(args, own_weights)
        graphs.append(inspector.load(path, **options))
    a, b = graphs
    shapes = _input_shapes(args)
    if unused := shapes.keys() - {*a.inputs, *b.inputs}:
        raise InputError(f"--shape: neither model has an input named {min(unused)!r}.")
    return _cut(_shaped(a, shapes), args), _cut(_shaped(b, shapes), args)


def load_options(args: Namespace) -> dict[str, Any]:
    """For one model, the arguments of `inspector.load` that differ from its defaults."""
    options = _caffe_options(args, [*args.weights, args.other] if args.other else args.weights)
    shapes = _input_shapes(args)
    return {"shapes": shapes, **options} if shapes else options


def _caffe_options(args: Namespace, weights: list[str]) -> dict[str, Any]:
    if len(weights) + args.no_weights > 1:
        raise InputError("A model takes one weights file, or --no-weights.")
    options = {"dialect": args.dialect, "phase": args.phase, "stages": args.stage, "level": args.level}
    options = {name: value for name, value in options.items() if value}
    if weights or args.no_weights:
        options["weights"] = weights[0] if weights else False
    if args.random_weights is not None:
        options["random_weights"] = args.random_weights
    return options


def _input_shapes(args: Namespace) -> dict[str, str]:
    return {name: shape for name, shape in args.shape if name not in args.start}


def start_shapes(args: Namespace) -> dict[str, str]:
    """The shapes of tensors that become inputs only once the model is cut."""
    return {name: shape for name, shape in args.shape if name in args.start}


def _cut(graph: Graph, args: Namespace) -> Graph:
    return _shaped(graph.cut(args.start, args.end), start_shapes(args)) if args.start or args.end else graph


def _shaped(graph: Graph, shapes: dict[str, str]) -> Graph:
    own = {name: shape for name, shape in shapes.items() if name in graph.inputs}
    return inspector.with_given_shapes(graph, own) if own else graph


def run_rule_files(files: list[str]) -> "inspector.Registry":
    """The user's rules. Their files run before any model is read, since they may declare layers that it has."""
    rules = inspector.Registry()
    for path in map(as_path, files):
        with reading(path):  # Or an unreadable file would pass for a mistake in its code.
            path.open("rb").close()
        try:
            runpy.run_path(str(path), init_globals={"rules": rules})
        except (Exception, SystemExit) as error:
            line = failing_line(error, str(path))
            place = f"{path}, line {line}" if line else path
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    return rules


def conversion(args: Namespace, graph: Graph) -> "inspector.Conversion":
    options = {"opset": args.opset, "ops": args.ops, "simplify": not args.no_simplify}
    if inspector.find_target(args.to).precision:
        options |= {"inputs": inputs(args, graph), "min_snr": getattr(args, "min_snr", None)}
    return inspector.convert(graph, args.to, rules=args.registry, **options)


def inputs(args: Namespace, graph: Graph) -> list[Any] | None:
    if not args.inputs:
        return None
    images = inspector.ImageOptions(size=args.image_size, order=args.channel_order, mean=args.mean, scale=args.scale)
    return inspector.read_inputs(graph, args.inputs, images)


def other_files(args: Namespace) -> list[Path]:
    """What the command reads beside a model's own files: rules, input data and dumps."""
    return list(files_in([*args.rules, *args.inputs, args.b, args.ops]))


def settings(args: Namespace) -> dict[str, Any]:
    """The options of a comparison."""
    least = {} if args.min_snr is None else {"min_snr": args.min_snr}
    return {"runtimes": args.runtimes or (None, None), "tolerance": args.tolerance, "seed": args.seed, **least}
