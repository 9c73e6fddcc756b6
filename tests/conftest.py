"""Markers for tests that need something from outside: skipped with the reason when it is absent, failed in CI.

A variable that is set must name a program that works. The public corpus is optional, in CI too.
"""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).parent.parent.parent / "shared"
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = os.environ.get("FIREFOX") or shutil.which("firefox")
GECKODRIVER = os.environ.get("GECKODRIVER") or shutil.which("geckodriver")

JUDGES = {
    "caffe": ("real Caffe", "CAFFE_PYTHON", "caffe"),
    "mnn": ("MNN", "MNN_PYTHON", "MNN"),
    "old_onnxruntime": ("onnxruntime 1.23.2", "OLD_ONNXRUNTIME_PYTHON", "onnxruntime"),
    "opencv4": ("OpenCV 4", "OPENCV4_PYTHON", "cv2"),
    "ppq": ("PPQ", "PPQ_PYTHON", "ppq"),
    "rknn": ("Rockchip's toolkit", "RKNN_PYTHON", "rknn"),
}
"""For each marker: the program, the variable that names its Python, and the module that this Python must have."""

TORCH = ("torch", "onnxscript", "onnxslim", "transformers")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Tests also call onnxruntime themselves, as a judge.

# A shell starts a background job with SIGINT ignored, and children inherit that. Some tests interrupt on purpose.
signal.signal(signal.SIGINT, signal.default_int_handler)


@cache
def has_module(python, module):
    script = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return bool(shutil.which(python)) and subprocess.run([python, "-c", script]).returncode == 0


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    absent = pytest.fail if os.environ.get("CI") else pytest.skip
    markers = {marker.name for marker in item.iter_markers()}
    if "linux" in markers and sys.platform != "linux":
        pytest.skip("it sets up its conditions in Linux's way")
    if "corpus" in markers and not (SHARED / "corpus").is_dir():
        pytest.skip("the public models are absent: they belong in ../shared/corpus")
    if "browser" in markers and not CHROMIUM:
        absent("Chromium is absent: put it on PATH, or set CHROMIUM")
    if "firefox" in markers and not (FIREFOX and GECKODRIVER):
        absent("Firefox or geckodriver is absent: put them on PATH, or set FIREFOX and GECKODRIVER")
    if "torch" in markers and (lacking := [name for name in TORCH if not importlib.util.find_spec(name)]):
        absent(f"{lacking[0]} is absent: pip install torch==2.13.0 {' '.join(TORCH[1:])}")
    for title, variable, module in (JUDGES[name] for name in sorted(markers & JUDGES.keys())):
        if not (python := os.environ.get(variable)):
            absent(f"{title} is absent: set {variable} to a Python that has it")
        if not has_module(python, module):
            pytest.fail(f"{variable} is {python}, which is not a Python that has {title}", pytrace=False)
