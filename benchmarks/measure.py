"""Runs a command, and prints its status, its seconds, and the peak kilobytes of it and its children added up.

A process inherits its parent's peak memory, so `harness.process` starts commands from this small Python.
"""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path


def watch(pid, peaks):
    while True:
        time.sleep(0.02)
        with contextlib.suppress(OSError, TypeError):  # One of them has just ended.
            for member in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
                peaks[member] = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{member}/status").read_text())[1])


if __name__ == "__main__":
    start, peaks = time.perf_counter(), {}
    pid = subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid
    threading.Thread(target=watch, args=(pid, peaks), daemon=True).start()
    _, status, usage = os.wait4(pid, 0)
    seconds = time.perf_counter() - start
    print(os.waitstatus_to_exitcode(status), seconds, max(usage.ru_maxrss, sum(peaks.copy().values())))
