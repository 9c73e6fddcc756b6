"""The `graph-inspector` command. Exit status: 0 fine, 1 blockers or a mismatch, 2 input that cannot be used."""

import atexit
import errno
import gc
import io
import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout

from inspector.base.collector import collector_paused
from inspector.base.errors import InputError, InspectorError
from inspector.base.text import printable
from inspector.cli.parser import parse

# What a shell reports for a command that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_OBJECTS_PER_COLLECTION = 20_000


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        arguments = sys.argv[1:]
        _tune_process()
    as_json = "--json" in arguments  # Known before parsing, since a mistake in the arguments is answered in JSON too.
    # Being told to stop unwinds like Ctrl-C, which removes what was half written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        text, ok = _carry_out(parse(arguments))
    except InspectorError as error:
        return _fail(str(error), error.exit_status, as_json)
    except KeyboardInterrupt:
        return _fail("Interrupted.", _INTERRUPTED, as_json)
    return _answer(text if as_json else printable(text), int(not ok))


def _tune_process() -> None:
    """For a process that is ours alone. Python's defaults cost a short command a quarter of its time."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # Or Python searches every module for garbage as it exits.
    # As NumPy loads, each of OpenBLAS's threads would spin for 2**28 cycles, waiting for work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def _carry_out(args: Namespace) -> tuple[str, bool]:
    if args.command in ("compare", "run", "mix") or (args.command == "convert" and not args.no_verify):
        _start_onnxruntime(args)
    with collector_paused():
        from inspector.cli import commands

    try:
        # Standard output is for the answer alone, whatever a user's rule or a library prints.
        with redirect_stdout(sys.stderr):
            return commands.carry_out(args)
    except MemoryError:
        advice = "Give it smaller inputs with --shape, or cut it with --start and --end."
        raise InputError(f"{args.model}: there is not enough memory for this model. {advice}") from None
    except OSError as error:
        raise InputError(f"{error.filename or args.model}: {error.strerror or error}.") from error


def _start_onnxruntime(args: Namespace) -> None:
    """Its process then imports it while we import the rest."""
    if any(str(name).endswith(".onnx") for name in vars(args).values()):
        from inspector.workers import onnxruntime_process

        onnxruntime_process().launch()


def _fail(message: str, status: int, as_json: bool) -> int:
    print(printable(message), file=sys.stderr)
    return _answer(json.dumps({"ok": False, "error": message}), status) if as_json else status


def _answer(text: str, status: int) -> int:
    """Print the text, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a name that the console cannot show.
    try:
        print(text, flush=True)
    except OSError as error:
        # Or Python would try to flush the text again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError) or error.errno == errno.EINVAL:  # The latter is Windows' way to say it.
            return _PIPE_CLOSED
        return _fail(f"Standard output cannot be written: {error.strerror}.", InputError.exit_status, as_json=False)
    return status
