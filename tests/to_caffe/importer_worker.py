"""Runs in a vendor's own Python. It runs a judge's script in each folder that is named on standard input.

The script's imports are slow, so they come first. Each run is then a fork, since importers abort on some nets.
"""

import os
import signal
import sys
import traceback

script, sys.argv = sys.argv[1], ["", "out.prototxt", "inputs.npz"]
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
exec("\n".join(line for line in script.splitlines() if line.startswith(("import ", "from "))))
for line in sys.stdin:
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers, flush=True)
        continue
    os.chdir(line.strip())
    log = os.open("log.txt", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.alarm(600)
    try:
        exec(script)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
