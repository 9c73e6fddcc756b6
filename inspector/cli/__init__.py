"""The `graph-inspector` command. Exit status: 0 fine, 1 blockers or a mismatch, 2 input that cannot be used."""

import json
import os
import signal
import sys
from collections.abc import Sequence

from inspector.base.errors import InputError, InspectorError
from inspector.base.text import printable
from inspector.cli.parser import parse


def main(arguments: Sequence[str] | None = None) -> int:
    args = parse(arguments)
    # A name from a model must not stop the command on a console that cannot show it.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Being told to stop unwinds like Ctrl-C, which removes what was half written.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from inspector.cli import commands, reading

        args.registry = reading.run_rule_files(args) if getattr(args, "rules", None) else None
        status = getattr(commands, args.command)(args)
        sys.stdout.flush()
        return status
    except InspectorError as error:
        return _fail(error, args)
    except MemoryError:
        return _fail(InputError("There is not enough memory for this model at these input shapes."), args)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _fail(error: InspectorError, args: object) -> int:
    print(printable(str(error)), file=sys.stderr)
    if getattr(args, "json", False):
        print(json.dumps({"ok": False, "error": str(error)}))
    return error.exit_status
