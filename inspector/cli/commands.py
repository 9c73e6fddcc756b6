"""One function for each command. Each returns what to print, and whether all is well."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import inspector
from inspector.api.saving import model_files
from inspector.base.errors import InputError, RunError, VerificationError
from inspector.base.files import as_path, check_replaceable, staged
from inspector.base.text import count, printable, shape_text
from inspector.cli import reading
from inspector.graph import FORMATS

Outcome = tuple[str, bool]

_WIDEST_COLUMN = 48
_MOST_LISTED = 8


def lab(args: Namespace) -> Outcome:
    from inspector.cli.lab import launch

    launch(args)
    return "JupyterLab has stopped.", True


def status(args: Namespace) -> Outcome:
    conversion = reading.conversion(args, reading.model(args))
    record = conversion.to_dict()
    if args.json:
        return json.dumps(record, indent=2), conversion.ok
    rows = [
        [op["status"], op["op"], op["name"], "see below" if conversion.status[op["name"]].is_blocker else op["detail"]]
        for op in record["ops"]
    ]
    lines = [
        *_aligned(rows),
        "",
        f"{conversion.source.title} to {conversion.target.name}: {conversion.summary}.",
        *(f"Note: {note}" for note in record["notes"]),
        f"{count(len(conversion.blockers), 'blocker')}:" if conversion.blockers else "No blockers.",
        *(f"  {step.title}: {step.reason}\n    {step.way_out}" for step in conversion.blockers),
        *([str(conversion.cut)] if conversion.cut else []),
    ]
    return "\n".join(lines), conversion.ok


def _aligned(rows: list[list[str]]) -> list[str]:
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def convert(args: Namespace) -> Outcome:
    from inspector.api.converting import save_conversion

    conversion = reading.conversion(args, reading.model(args))
    written = model_files(args.output, FORMATS[conversion.result.format])
    _check_outputs(args, *map(str, written))
    _notes(conversion.notes)
    conversion.check_complete()
    settings = {
        "inputs": conversion.settings.get("inputs") or reading.inputs(args, conversion.source),
        **reading.settings(args),
    }
    try:
        conversion, finding = save_conversion(conversion, args.output, not args.no_verify, args.force, settings)
    except VerificationError as error:
        if not (args.export_culprit and error.conversion):
            raise
        report = inspector.compare(error.conversion, **settings)
        if report.culprits:
            replace(report, files=(*report.files, *reading.other_files(args))).export_culprit(
                args.export_culprit, force=args.force
            )
            raise VerificationError(f"{error}\nWrote the first culprit to {args.export_culprit}.") from error
        raise
    return f"{finding}\nWrote {' and '.join(map(str, written))}: {conversion.summary}.", True


def run(args: Namespace) -> Outcome:
    if args.output is None:
        if not args.check or args.dump or args.all_layers:
            raise InputError("Say where the outputs go, with -o OUT. Only --check alone needs none.")
    elif as_path(args.output).suffix.lower() == ".npz":
        _check_outputs(args, args.output)
    elif not args.dump:
        raise InputError(
            f"{args.output}: outputs are saved as .npz, or with --dump as a folder. End the name with .npz."
        )
    graph = reading.model(args)
    _notes(graph.notes)
    graph.check_usable()
    inputs = reading.inputs(args, graph)
    if inputs is None:
        _notes(["No --inputs were given, so seeded ones are used."])
    else:
        from inspector.runtimes.filling import filling_notes

        _notes(filling_notes(inputs))
        inputs = list(map(dict, inputs))  # Plain samples, of which `run` does not warn again.
    lines, ok = _checked(graph, inputs or [None], args.runtime) if args.check else ([], True)
    if args.output is not None:
        try:
            lines.append(_write_outputs(args, graph, inputs))
        except RunError as error:
            raise RunError("\n".join([*lines, str(error)]), error.node) from error
    return "\n".join(lines), ok


def _checked(graph: "inspector.Graph", samples: list[Any], runtime: str | None) -> tuple[list[str], bool]:
    """It stops at the first sample that goes wrong."""
    for index, sample in enumerate(samples):
        seen = inspector.activations(graph, sample, runtime=runtime)
        if not seen.ok:
            return [f"Sample {index}: " * (len(samples) > 1) + seen.finding], False
    return [f"On all {len(samples):,} samples: " * (len(samples) > 1) + seen.finding], True


def _write_outputs(args: Namespace, graph: "inspector.Graph", inputs: Any) -> str:
    if args.dump:
        from inspector.comparison import write_dump

        read = reading.other_files(args)
        write_dump(graph, args.output, inputs, form=args.dump, runtime=args.runtime, keep=read, force=args.force)
        return f"Wrote {args.output}: every layer's output."
    from inspector.base.npz import write_npz

    with staged(args.output, keep=graph.files) as scratch:
        outputs = inspector.run(graph, inputs, all_layers=args.all_layers, runtime=args.runtime)
        write_npz(scratch, outputs.items())
    return f"Wrote {args.output}: {_listed(outputs)}."


def _listed(outputs: Mapping[str, object]) -> str:
    if not 0 < len(outputs) <= _MOST_LISTED:
        return count(len(outputs), "tensor")
    return ", ".join(
        f"{name} ({shape_text(values.shape)})" if isinstance(values, np.ndarray) else name
        for name, values in outputs.items()
    )


def compare(args: Namespace) -> Outcome:
    _check_outputs(args, *filter(None, [args.html, args.csv]))
    subject, other = _compared(args)
    graph = subject if isinstance(subject, inspector.Graph) else subject.source
    _notes(graph.notes)
    if isinstance(other, inspector.Graph):
        _notes(other.notes)
    report = inspector.compare(
        subject, other, reading.inputs(args, graph), pairs=dict(args.pair), **reading.settings(args)
    )
    report = replace(report, files=(*report.files, *reading.other_files(args)))
    if args.html:
        report.save(args.html, "html")
    if args.csv:
        report.save(args.csv, "csv")
    if args.export_culprit and report.culprits:
        report.export_culprit(args.export_culprit, force=args.force)
    return report.to_json() if args.json else report.summary(), report.ok


def _compared(args: Namespace) -> "tuple[inspector.Graph | inspector.Conversion, inspector.Graph | str | None]":
    """The first two arguments of `inspector.compare`."""
    from inspector.api.comparing import is_dump

    if args.b and args.to:
        raise InputError(f"Compare A with either {args.b} or its own conversion (--to). Weights go after --weights.")
    if not (args.b or args.to or args.runtimes):
        raise InputError("Compare A with one of: a second file B, its own conversion (--to), or itself (--runtimes).")
    if args.b and not is_dump(args.b):
        return reading.pair(args)
    graph = reading.model(args)
    return reading.conversion(args, graph) if args.to else graph, args.b


def mix(args: Namespace) -> Outcome:
    _check_outputs(args, args.output)
    a, b = reading.pair(args)
    check_replaceable(as_path(args.output), (*a.files, *b.files))
    mixed = inspector.mix(a, b, reading.inputs(args, a), min_snr=args.min_snr, runtimes=args.runtimes or (None, None))
    mixed.save(args.output, force=args.force)
    return f"{mixed.summary()}\nWrote {args.output}.", True


def diff(args: Namespace) -> Outcome:
    a, b = reading.pair(args)
    _notes([*a.notes, *b.notes])
    found = inspector.diff(a, b)
    return json.dumps(found.to_dict(), indent=2) if args.json else found.summary(), found.ok


def draw(args: Namespace) -> Outcome:
    _check_outputs(args, args.output)
    graph = reading.model(args)
    _notes(graph.notes)
    inspector.draw(reading.conversion(args, graph) if args.to else graph, args.output)
    return f"Wrote {args.output}.", True


def carry_out(args: Namespace) -> Outcome:
    args.registry = reading.run_rule_files(args.rules) if args.rules else None
    commands = {command.__name__: command for command in (lab, status, convert, run, compare, mix, diff, draw)}
    return commands[args.command](args)


def _check_outputs(args: Namespace, *outputs: str) -> None:
    """Writing spares a model's own files. This spares the rest of what the command reads, before any long work."""
    read = reading.other_files(args)
    for output in outputs:
        check_replaceable(as_path(output), read)


def _notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(printable(f"Note: {note}"), file=sys.stderr)
