"""One function for each command. Each returns the exit status."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import inspector
from inspector.api.models import main_file
from inspector.base.errors import InputError
from inspector.base.files import check_replaceable, staged
from inspector.base.text import count, printable, shape_text
from inspector.cli import reading


def lab(args: Namespace) -> int:
    from inspector.cli.lab import launch

    return launch(args)


def status(args: Namespace) -> int:
    conversion = reading.conversion(args, reading.model(args))
    record = conversion.to_dict()
    if args.json:
        print(json.dumps(record, indent=2))
        return int(not conversion.ok)
    rows = [[printable(op[key]).replace("\n", " ") for key in ("status", "op", "name")] for op in record["ops"]]
    widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
    for row, op in zip(rows, record["ops"], strict=True):
        detail = "see below" if conversion.status[op["name"]].is_blocker else op["detail"]
        _say("  ".join([*map(str.ljust, row, widths), detail]))
    _say(f"\n{conversion.source.title} to {conversion.target.name}: {conversion.summary}.")
    for note in record["notes"]:
        _say(f"Note: {note}")
    _say(f"{count(len(conversion.blockers), 'blocker')}:" if conversion.blockers else "No blockers.")
    for step in conversion.blockers:
        _say(f"  {step.title}: {step.reason}\n    {step.way_out}")
    return int(not conversion.ok)


def convert(args: Namespace) -> int:
    conversion = reading.conversion(args, reading.model(args))
    path = main_file(args.output, conversion.result.format)
    check_replaceable(path, _data_files(args))
    _notes(conversion.notes)
    conversion.check_complete()
    finding = conversion.save(path, verify=not args.no_verify, inputs=reading.inputs(args, conversion.source))
    beside = f" and {path.with_suffix('.caffemodel')}" * (conversion.result.format == "caffe")
    _say(f"{finding}\nWrote {path}{beside}: {conversion.summary}.")
    return 0


def run(args: Namespace) -> int:
    from inspector.base.npz import write_npz

    graph = reading.model(args)
    _notes(graph.notes)
    graph.check_usable()
    inputs, keep = reading.inputs(args, graph), (*graph.files, *_data_files(args))
    if inputs is None:
        _notes(["No --inputs were given, so seeded ones are used."])
    if args.dump:
        if not Path(args.output).is_dir():
            check_replaceable(Path(args.output), keep)
        inspector.dump(graph, args.output, inputs, form=args.dump, runtime=args.runtime)
        _say(f"Wrote {args.output}.")
        return 0
    with staged(args.output, keep=keep) as scratch:
        outputs = inspector.run(graph, inputs, all_layers=args.all_layers, runtime=args.runtime)
        write_npz(scratch, outputs.items())
    shapes = ", ".join(f"{name} ({shape_text(values.shape)})" for name, values in outputs.items())
    _say(f"Wrote {args.output}: {shapes if len(outputs) <= 8 else count(len(outputs), 'tensor')}.")
    return 0


def compare(args: Namespace) -> int:
    from inspector.api.comparing import is_dump

    if bool(args.to) == bool(args.b) and (args.to or not args.runtimes):
        raise InputError("Compare A with one of: a second file B, its own conversion (--to), or itself (--runtimes).")
    if args.b and not is_dump(args.b):
        graph, other = reading.pair(args)
        _notes(other.notes)
    else:
        graph, other = reading.model(args, args.a), args.b
    subject = reading.conversion(args, graph) if args.to else graph
    graph = subject if isinstance(subject, inspector.Graph) else subject.source
    _notes(graph.notes)
    runtimes = args.runtimes or (None, None)
    report = inspector.compare(subject, other, reading.inputs(args, graph), runtimes=runtimes, tolerance=args.tolerance)
    for form in ("html", "csv"):
        if path := getattr(args, form):
            check_replaceable(Path(path), _data_files(args))
            report.save(path, form)
    if args.export_culprit and report.culprits:
        report.export_culprit(args.export_culprit)
    print(report.to_json() if args.json else report.summary())
    return int(not report.ok)


def diff(args: Namespace) -> int:
    found = inspector.diff(*reading.pair(args))
    _say(json.dumps(found.to_dict(), indent=2) if args.json else found.summary())
    return int(not found.ok)


def draw(args: Namespace) -> int:
    graph = reading.model(args)
    _notes(graph.notes)
    inspector.draw(reading.conversion(args, graph) if args.to else graph, args.output)
    _say(f"Wrote {args.output}.")
    return 0


def _data_files(args: Namespace) -> list[Path]:
    return [Path(path) for path in args.inputs or ()]


def _say(text: str) -> None:
    print(printable(text))


def _notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(printable(f"Note: {note}"), file=sys.stderr)
