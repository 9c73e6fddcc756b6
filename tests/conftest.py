"""Markers for tests that need something from outside: skipped with the reason when it is absent, failed in CI."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).parent.parent.parent / "shared"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")

NEEDS = {
    "caffe": (os.environ.get("CAFFE_PYTHON"), "real Caffe is absent: set CAFFE_PYTHON to a Python that has it"),
    "opencv4": (os.environ.get("OPENCV4_PYTHON"), "OpenCV 4 is absent: set OPENCV4_PYTHON to a Python that has it"),
    "ppq": (os.environ.get("PPQ_PYTHON"), "PPQ is absent: set PPQ_PYTHON to a Python that has it"),
    "browser": (CHROMIUM, "Chromium is absent: put it on PATH, or set CHROMIUM"),
    "corpus": ((SHARED / "corpus").is_dir(), "the public models are absent: they belong in ../shared/corpus"),
}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Tests also call onnxruntime themselves, as a judge.

# A shell starts a background job with SIGINT ignored, and children inherit that. Some tests interrupt on purpose.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers():
        present, reason = NEEDS.get(marker.name, (True, ""))
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
