"""Runtimes by name, and the one to use for a graph. Each loads its library only when it is asked for."""

from collections.abc import Iterable

from inspector.base.errors import InputError, RunError
from inspector.base.plugins import Plugins
from inspector.graph import FORMATS, Graph
from inspector.runtimes.runtime import Arrays, Runtime, Session
from inspector.runtimes.staging import StagedRuntime

__all__ = [
    "Arrays",
    "Runtime",
    "Session",
    "StagedRuntime",
    "add_runtime",
    "choose",
    "default",
    "every",
    "get",
    "judge",
    "time_by_op",
]

RUNTIMES: Plugins[Runtime] = Plugins("runtime", Runtime)
RUNTIMES.add_lazily(
    {
        "onnxruntime": "inspector.runtimes.builtin:OnnxRuntime",
        "onnxruntime-optimised": "inspector.runtimes.builtin:OPTIMISED",
        "onnxruntime-rounding": "inspector.runtimes.rounding:RoundingRuntime",
        "reference": "inspector.runtimes.builtin:Reference",
        "opencv": "inspector.runtimes.external:OpenCV",
        "numpy": "inspector.runtimes.interpreter:Interpreter",
        "caffe": "inspector.runtimes.external:Caffe",
        "opencv4": "inspector.runtimes.external:OpenCV4",
        "rknn": "inspector.runtimes.external:Rknn",
    }
)


def add_runtime(runtime: Runtime) -> Runtime:
    """Make a runtime known by its name, wherever one can be chosen."""
    return RUNTIMES.add(runtime)


def get(name: str) -> Runtime:
    """The runtime of this name, whether or not it is present: see its `absence`."""
    variants = () if name in RUNTIMES else every()
    return next((runtime for runtime in variants if runtime.name == name), None) or RUNTIMES[name]


def every(format: str | None = None) -> list[Runtime]:
    """All runtimes of a format, or of every format, the absent ones too."""
    fitting = (runtime for runtime in RUNTIMES.usable() if format is None or format in runtime.formats)
    return [variant for runtime in fitting for variant in runtime.variants()]


def _first_fit(graph: Graph, runtimes: Iterable[Runtime]) -> Runtime | None:
    return next((runtime for runtime in runtimes if not runtime.absence() and runtime.supports(graph)), None)


def default(graph: Graph) -> Runtime:
    """The first of its format's runtimes that is present and supports the graph."""
    format = FORMATS[graph.format]
    candidates = [get(name) for name in format.runtimes] or every(format.name)
    if not candidates:
        raise RunError(f"{graph.title}: no runtime runs {format.title} models. Add one with inspector.add_runtime.")
    return _first_fit(graph, candidates) or candidates[0]


def judge(graph: Graph) -> Runtime:
    """As `default`, but one of the format's strict runtimes where that can run it, such as real Caffe."""
    return _first_fit(graph, map(get, FORMATS[graph.format].strict_runtimes)) or default(graph)


def choose(graph: Graph, choice: str | Runtime | None, *, strict: bool = False) -> Runtime:
    """The user's choice, if it can run the graph here. With none, the default, or the judge when `strict`."""
    if choice is None:
        choice = judge(graph) if strict else default(graph)
    runtime = choice if isinstance(choice, Runtime) else get(choice)
    if graph.format not in runtime.formats:
        names = ", ".join(other.name for other in every(graph.format))
        raise InputError(f"The runtime {runtime.name} cannot run {graph.title}. Choose from {names}.")
    if absence := runtime.absence():
        raise InputError(f"The runtime {runtime.name} cannot be used. {absence}")
    return runtime


def time_by_op(graph: Graph, inputs: Arrays, repeat: int = 3) -> dict[str, float]:
    """The least seconds that each op took in `repeat` runs on the default runtime.

    An op that the runtime does not run as such, a Constant or a call of a function, is left out.
    """
    least: dict[str, float] = {}
    for name, seconds in default(graph).profile(graph, inputs, repeat):
        least[name] = min(seconds, least.get(name, seconds))
    return least
