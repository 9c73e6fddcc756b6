"""Inspect, convert and debug ONNX and Caffe models.

>>> import inspector
>>> conversion = inspector.convert(inspector.examples.classifier(), to="caffe")
>>> conversion.blockers
()
>>> inspector.compare(conversion).ok
True
"""

import importlib
from typing import TYPE_CHECKING, Any

from inspector.base.collector import collector_paused

# Importing is most of a short command's time, so each name is imported when it is first used.
_HOMES = {
    "api.comparing": ("compare", "diff", "dump"),
    "api.converting": ("convert", "repair"),
    "api.models": ("activations", "draw", "run"),
    "api.precision": ("headroom", "mix", "sensitivity"),
    "api.saving": ("save",),
    "base.errors": ("BlockedError", "InputError", "InspectorError", "RunError", "VerificationError"),
    "comparison": ("Report",),
    "conversion.conversion": ("Conversion",),
    "conversion": ("Refusal", "Registry", "Status", "Step", "Target", "add_target", "find_target", "targets"),
    "oplab.support": ("support",),
    "conversion.templates": ("rule_template",),
    "conversion.to_caffe": ("CaffeTarget",),
    "conversion.to_onnx": ("OnnxTarget",),
    "formats": ("add_format", "load", "with_given_shapes"),
    "formats.caffe": ("declare_layer", "forget_layer"),
    "graph": ("Format", "Graph", "Node", "Tensor", "TraitTable"),
    "runtimes": ("Runtime", "StagedRuntime", "add_runtime"),
    "runtimes.inputs": ("ImageOptions", "read_inputs", "seeded_inputs"),
}
_PACKAGES = ("edits", "examples", "oplab", "runtimes", "schemas")

if TYPE_CHECKING:
    from inspector import edits, examples, oplab, runtimes, schemas
    from inspector.api.comparing import compare, diff, dump
    from inspector.api.converting import convert, repair
    from inspector.api.models import activations, draw, run
    from inspector.api.precision import headroom, mix, sensitivity
    from inspector.api.saving import save
    from inspector.base.errors import BlockedError, InputError, InspectorError, RunError, VerificationError
    from inspector.comparison import Report
    from inspector.conversion import Refusal, Registry, Status, Step, Target, add_target, find_target, targets
    from inspector.conversion.conversion import Conversion
    from inspector.conversion.templates import rule_template
    from inspector.conversion.to_caffe import CaffeTarget
    from inspector.conversion.to_onnx import OnnxTarget
    from inspector.formats import add_format, load, with_given_shapes
    from inspector.formats.caffe import declare_layer, forget_layer
    from inspector.graph import Format, Graph, Node, Tensor, TraitTable
    from inspector.oplab.support import support
    from inspector.runtimes import Runtime, StagedRuntime, add_runtime
    from inspector.runtimes.inputs import ImageOptions, read_inputs, seeded_inputs
else:
    __all__ = sorted(name for names in (*_HOMES.values(), _PACKAGES) for name in names)

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return importlib.import_module(f"inspector.{name}")
        for home, names in _HOMES.items():
            if name in names:
                with collector_paused():
                    return getattr(importlib.import_module(f"inspector.{home}"), name)
        raise AttributeError(f"module 'inspector' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
