"""Runtimes by name, and the one to use for a graph. Each loads its library only when it is asked for."""

from functools import cache

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.graph import Graph
from inspector.runtimes.runtime import Arrays, Runtime, Session
from inspector.runtimes.timing import time_by_op

__all__ = ["Arrays", "Runtime", "Session", "choose", "default", "every", "get", "judge", "time_by_op"]

_NAMES = {"onnx": ("onnxruntime", "reference", "opencv"), "caffe": ("numpy", "caffe", "opencv4")}


@cache
def get(name: str) -> Runtime:
    """The runtime of this name, whether or not it is present: see its `absence`."""
    if name == "numpy":
        from inspector.runtimes.interpreter import Interpreter

        return Interpreter()
    if name in ("caffe", "opencv", "opencv4"):
        from inspector.runtimes.external import Caffe, OpenCV, OpenCV4

        return {runtime.name: runtime for runtime in (Caffe(), OpenCV(), OpenCV4())}[name]
    from inspector.runtimes.builtin import OnnxRuntime, Reference, other_providers

    if name == "reference":
        return Reference()
    if name in ("onnxruntime", "onnxruntime-optimised"):
        return OnnxRuntime(optimised=name != "onnxruntime")
    if name in (providers := other_providers()):
        return OnnxRuntime(providers[name])
    known = (*_NAMES["onnx"], "onnxruntime-optimised", *providers, *_NAMES["caffe"])
    raise InputError(f"There is no runtime named {name!r}.{suggestion(name, known)} There are {', '.join(known)}.")


def every(format: str | None = None) -> list[Runtime]:
    """All runtimes of a format, or of both, the absent ones too."""
    names = [name for kind, own in _NAMES.items() if format in (None, kind) for name in own]
    if format in (None, "onnx"):
        from inspector.runtimes.builtin import other_providers

        names[1:1] = other_providers()
    return [get(name) for name in names]


def default(graph: Graph) -> Runtime:
    """For Caffe, the interpreter. For ONNX, onnxruntime, or the reference evaluator where onnxruntime lacks an op."""
    if graph.format == "caffe":
        return get("numpy")
    from inspector.formats.onnx.engines import ort
    from inspector.schemas import reference_ops

    return get("onnxruntime" if not reference_ops(graph) and ort.can_run(graph) else "reference")


def judge(graph: Graph) -> Runtime:
    """As `default`, but real Caffe where it is present and its release 1.0 has all the graph's layers and fields."""
    if graph.format == "caffe" and get("caffe").absence() is None:
        from inspector.formats.caffe import dialect_named

        release = dialect_named("bvlc-1.0")
        if not any(node.op != "Alias" and release.lacks(node) for node in graph.nodes):
            return get("caffe")
    return default(graph)


def choose(graph: Graph, choice: str | Runtime | None, *, strict: bool = False) -> Runtime:
    """The user's choice, if it can run the graph here. With none, the default, or the judge when `strict`."""
    if choice is None:
        return judge(graph) if strict else default(graph)
    runtime = choice if isinstance(choice, Runtime) else get(choice)
    if graph.format not in runtime.formats:
        names = ", ".join(other.name for other in every(graph.format))
        raise InputError(f"The runtime {runtime.name} cannot run {graph.title}. Choose from {names}.")
    if absence := runtime.absence():
        raise InputError(f"The runtime {runtime.name} cannot be used. {absence}")
    return runtime
