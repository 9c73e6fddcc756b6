"""onnxruntime, in its own process. It keeps to Python 3.8, as an environment with a GPU build may be old.

It exchanges the types that are not NumPy's own only as raw memory. Such a tensor travels as a dict of TensorProto's
fields: `dims`, `data_type` and `raw_data`.
"""

from __future__ import annotations

import ctypes
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

onnxruntime.disable_telemetry_events()  # On Windows, the environment variable is ignored.


def about() -> dict[str, Any]:
    facts = {"version": onnxruntime.__version__, "providers": onnxruntime.get_available_providers()}
    if overwritten := _overwritten_build():
        name, version = overwritten
        pip = f'"{sys.executable}" -m pip' if " " in sys.executable else f"{sys.executable} -m pip"
        facts["warning"] = (
            f"The package onnxruntime has overwritten {name}, whose providers are gone. To get them back:\n"
            f"    {pip} uninstall -y onnxruntime {name}\n    {pip} install {name}=={version}"
        )
    return facts


def _overwritten_build() -> tuple[str, str] | None:
    """The name and version of a build for an accelerator, such as onnxruntime-gpu, whose folder the CPU build took."""
    if getattr(onnxruntime, "package_name", "") == "onnxruntime":
        for record in Path(onnxruntime.__file__).parent.parent.glob("onnxruntime_*.dist-info/RECORD"):
            if b"\nonnxruntime/capi/" in record.read_bytes():
                name, _, version = record.parent.stem.partition("-")
                return name.replace("_", "-"), version
    return None


class OrtNet:
    def __init__(
        self,
        model: np.ndarray | str,
        provider: str,
        optimised: bool = True,
        threads: int = 0,
        profile: str = "",
        prepacks: bool = True,
    ) -> None:
        """`model` is serialised, or else is the path of a file, which runs with the default options."""
        options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimised else levels.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        options.enable_profiling, options.profile_file_prefix = bool(profile), profile
        if isinstance(model, np.ndarray):
            # Each result is then freed on its own. Reuse also trusts inferred shapes, which ceil_mode makes wrong.
            options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
        options.add_session_config_entry("session.disable_prepacking", str(int(not prepacks)))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if provider == "CUDAExecutionProvider" and hasattr(onnxruntime, "preload_dlls"):  # New in 1.21.
            onnxruntime.preload_dlls()
        source = model if isinstance(model, str) else model.tobytes()
        self.session = onnxruntime.InferenceSession(source, options, providers=[provider], enable_fallback=0)
        if provider not in self.session.get_providers():
            raise RuntimeError(f"{provider} did not start")
        self.held: dict[str, Any] = {}

    def hold(self, inputs: dict[str, Any]) -> None:
        """Keep these inputs for every run."""
        self.held.update(_feeds(inputs))

    def hold_from_file(self, name: str, path: str, offset: int, dtype: str, shape: list[int]) -> None:
        self.held[name] = np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape)

    def run(self, inputs: dict[str, Any], outputs: list[str], raw: list[str]) -> list[Any]:
        """Those of the outputs that are in `raw` come back as raw memory."""
        feeds = {**_feeds(inputs), **self.held}
        if not raw:
            return self.session.run(outputs, feeds)
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy
        feeds = {name: wrap(value) if isinstance(value, np.ndarray) else value for name, value in feeds.items()}
        results = zip(outputs, self.session.run_with_ort_values(outputs, feeds))  # noqa: B905
        return [_to_raw(value) if name in raw else value.numpy() for name, value in results]

    def end_profile(self) -> str:
        return self.session.end_profiling()


def _feeds(inputs: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _from_raw(**value) if isinstance(value, dict) and isinstance(value.get("raw_data"), np.ndarray) else value
        for name, value in inputs.items()
    }


def _from_raw(dims: list[int], data_type: int, raw_data: np.ndarray) -> onnxruntime.OrtValue:
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(dims, data_type)
    ctypes.memmove(value.data_ptr(), raw_data.ctypes.data, min(raw_data.size, value.tensor_size_in_bytes()))
    return value


def _to_raw(value: onnxruntime.OrtValue) -> dict[str, Any]:
    content = np.frombuffer(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), np.uint8)
    return {"dims": value.shape(), "data_type": value.element_type(), "raw_data": content}


load = OrtNet
