"""Conditions to run a command under, each a `preexec_fn`."""

import ctypes
import os
import sys

if sys.platform != "win32":
    import resource
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH = 24, 1, 2


def bound_by_permissions():
    """Root gives up its right to ignore a file's mode. Under another user id, it might not reach its own Python."""
    if os.geteuid() == 0:
        for capability in (CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH):
            assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0


def disk_full_at(size):
    def limit():
        os.putenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would cache cut-off bytecode, and fail on it from then on.
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


def memory_capped():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
