"""The messages between our process and a library's, and the loop that answers them there."""

import contextlib
import json
import os
import sys
import threading
import time
from typing import Any

import numpy as np


def send(stream: Any, message: Any) -> None:
    """One line of JSON, and then the bytes of its arrays. Arrays may stand anywhere in lists and dicts."""
    arrays: Any = []
    stream.write(json.dumps(_packed(message, arrays), default=os.fsdecode).encode() + b"\n")
    for array in arrays:
        stream.write(_memory(np.ascontiguousarray(array)))
    stream.flush()


def _packed(value: Any, arrays: Any) -> Any:
    """The value as JSON can hold it. Its arrays of numbers are described, and added to `arrays`."""
    if isinstance(value, dict):
        return {"items": [[key, _packed(item, arrays)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_packed(item, arrays) for item in value]
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    if value.dtype.kind in "OSU":
        return {"strings": value.ravel().tolist(), "shape": value.shape}
    arrays.append(value)
    return {"dtype": value.dtype.str, "shape": value.shape}


def receive(stream: Any) -> Any:
    """Raises EOFError when the other side has gone."""

    def unpack(packed: Any) -> Any:
        if "items" in packed:
            return dict(packed["items"])
        if "strings" in packed:
            return np.array(packed["strings"], object).reshape(packed["shape"])
        array = np.empty(packed["shape"], packed["dtype"])
        if stream.readinto(_memory(array)) != array.nbytes:
            raise EOFError
        return array

    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return json.loads(line.decode(), object_hook=unpack)


def _memory(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def serve(library: Any, parent: int) -> None:
    """Answer requests until the other side has gone. `library` holds the names of a module: `about` and `load`."""
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    # The libraries print, so the answers move to a descriptor of their own, and all printing goes to the log.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    send(answers, {"result": library["about"]()})
    nets: Any = {}

    def answer(request: Any) -> None:
        for key in request["forget"]:
            nets.pop(key, None)
        if "call" not in request:
            return
        try:
            if request["call"] == "load":
                nets[request["net"]], result = library["load"](**request["arguments"]), None
            else:
                result = getattr(nets[request["net"]], request["call"])(**request["arguments"])
        except Exception as error:
            send(answers, {"error": str(error) or type(error).__name__})
        else:
            send(answers, {"result": result})

    with contextlib.suppress(EOFError):
        while True:
            answer(receive(sys.stdin.buffer))


def _end_with(parent: int) -> None:
    """A model may loop for ever, and must not go on after its kernel has been restarted."""
    if sys.platform == "win32":  # There a process keeps its parent's number for life.
        import _winapi

        with contextlib.suppress(OSError):  # It has gone already.
            _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        first = os.getppid()  # Another than `parent`, if a script started this Python.
        with contextlib.suppress(ProcessLookupError):
            while os.getppid() == first:
                os.kill(parent, 0)
                time.sleep(1)
    os._exit(0)
