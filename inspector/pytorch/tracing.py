"""Running a module, and recording each call of a torch function as an op of a graph.

A function mode sees functional code as well as layers; hooks only keep the stack of modules. Every write in place gives
a new tensor of the graph, so that any op can be run again by itself. A module whose calls cannot be recorded,
or do not add up to its result, is one op.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from inspector.base.errors import InputError
from inspector.base.names import Names
from inspector.comparison.numerics.metrics import check
from inspector.graph import Graph, Node, Tensor
from inspector.graph.data import Computed
from inspector.graph.traversal import ancestors
from inspector.pytorch.calls import DROPOUTS, FORMAT, UNTRACED, VIEW_WRITE, Blank, Call, Operand, Place
from inspector.pytorch.isolation import ModuleCopy, copied, copy_of, running, with_tensors
from inspector.pytorch.values import DTYPES, KeyPath, is_dense, leaves, mapped, tensors_in, to_array

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
_ESCAPES = {"bool": "branch", "is_nonzero": "branch", "equal": "branch", "allclose": "branch"}
_ESCAPES |= dict.fromkeys(("item", "tolist", "numpy", "array", "int", "float", "index"), "value")
_ESCAPES |= dict.fromkeys(("len", "size", "shape", "numel", "iter"), "size")
_READ_ONLY = {"linear", "conv1d", "conv2d", "conv3d", "embedding"}
_IN_PLACE = {"iadd", "isub", "imul", "itruediv", "idiv", "ifloordiv", "ipow", "iand", "ior", "setitem"}


class Escape(NamedTuple):
    """A tensor's truth, value or size went into Python, where an exporter that traces cannot follow it."""

    kind: str
    place: Place


@dataclass(frozen=True)
class Trace:
    graph: Graph
    inputs: Mapping[str, np.ndarray]
    """In the order of the tensors among the arguments."""
    outputs: Mapping[KeyPath, str]
    values: Mapping[str, np.ndarray]
    """Of the outputs, as the module returned them."""
    escapes: Mapping[str, list[Escape]]
    """By module."""
    state: frozenset[str]
    """The weights that the call changed."""
    types: Mapping[str, str]
    """The class of each module."""
    unshare: Callable[[], None]
    """Copies the weights that the graph still reads from the user's module, which may change later."""


class _View(NamedTuple):
    """Which elements of a storage a tensor holds."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_View":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @property
    def end(self) -> int:
        return self.offset + 1 + sum(max(size - 1, 0) * s for size, s in zip(self.shape, self.strides, strict=True))


class _Write(NamedTuple):
    tensor: str
    view: _View
    place: Place


@dataclass
class _Frame:
    """A call of a module that has not yet returned."""

    module: torch.nn.Module
    place: Place
    first_node: int
    arguments: tuple[tuple, dict] = ((), {})
    inputs: list[str] | None = None
    """The names of the tensors among the arguments when it began, if they were taken."""
    branches: list[Place] = field(default_factory=list)


def trace(
    module: torch.nn.Module, args: tuple, kwargs: Mapping[str, Any], names: list[str], *, checked: bool = False
) -> Trace:
    """`names` are for the tensors among the arguments. The module, the arguments and the random state are kept.

    A `checked` trace replays each call at once, to find the modules that do more than their calls show.
    """
    opaque: set[str] = set()
    while True:
        with running(module):
            recorder = (_CheckingRecorder if checked else _Recorder)(
                copy_of(module, shares=not (checked or opaque)), opaque
            )
        try:
            with running(module), recorder.state.in_place() as root:
                return _trace(root, recorder, copied((args, dict(kwargs))), names)
        except InputError:
            # torch.cond and vmap do not run while calls are recorded.
            if recorder.failed is None or recorder.failed in opaque:
                raise
            opaque.add(recorder.failed)


def _trace(root: torch.nn.Module, recorder: "_Recorder", arguments: tuple[tuple, dict], names: list[str]) -> Trace:
    given = zip(names, tensors_in(arguments), strict=True)
    inputs = {recorder.add_input(x, name): to_array(x.clone()) for name, x in given}
    with ExitStack() as hooks:
        # Around the user's own hooks, which are part of their module. TorchScript hides these methods.
        for part in root.modules():
            base = torch.nn.Module
            hooks.enter_context(base.register_forward_pre_hook(part, recorder.enter, prepend=True, with_kwargs=True))
            hooks.enter_context(base.register_forward_hook(part, recorder.leave, always_call=True))
        with recorder:
            result = root(*arguments[0], **arguments[1])
    returned = dict(leaves(with_tensors(result)))
    if not returned:
        raise InputError(f"{type(root).__name__} returns no tensor, so there is nothing to compare.")
    outputs = recorder.add_outputs(returned)
    nodes = tuple(ancestors(recorder.nodes, outputs.values()))
    used = {*inputs, *(name for node in nodes for name in (*node.inputs, *node.outputs))}
    tensors = {name: tensor for name, tensor in recorder.tensors.items() if name in used}
    graph = Graph(FORMAT.name, type(root).__name__, nodes, tensors, tuple(inputs), tuple(outputs.values()))
    values = {outputs[path]: to_array(tensor) for path, tensor in returned.items()}
    types = {name: type(part).__name__ for name, part in root.named_modules()}
    escapes, state = dict(recorder.escapes), recorder.changed_weights()
    return Trace(graph, inputs, outputs, values, escapes, state, types, recorder.state.unshare)


class _Recorder(TorchFunctionMode):
    def __init__(self, state: ModuleCopy, opaque: set[str]) -> None:
        """The modules that are named in `opaque` run unrecorded."""
        self.state, self._opaque = state, opaque
        self.failed: str | None = None
        """The innermost module that raised the last error."""
        self.nodes: list[Node] = []
        self.tensors: dict[str, Tensor] = {}
        self.escapes: dict[str, list[Escape]] = defaultdict(list)
        self._names = Names()
        with state.in_place() as root:
            self._root = root
            self._modules = {id(module): name for name, module in root.named_modules()}
            self._own = {id(tensor): (name, tensor) for name, tensor in _weights(root)}
        self._stack = [_Frame(root, Place(""), 0)]
        self._known = WeakTensorKeyDictionary()
        """For each live tensor, its name, and how many of the writes to its storage that name accounts for."""
        self._writes: dict[int, list[_Write]] = defaultdict(list)
        self._read_weights: dict[str, str] = {}
        self._is_paused = False
        self._hidden: _Frame | None = None
        """The opaque module that is running."""
        self._error: BaseException | None = None

    # Tensors

    def add_input(self, tensor: torch.Tensor, wanted: str) -> str:
        return self._bind(tensor, self._names.fresh(wanted))

    def add_outputs(self, returned: Mapping[KeyPath, torch.Tensor]) -> dict[KeyPath, str]:
        """Each gets a tensor of its own that an op computes, even if it is an input or is returned twice."""
        outputs: dict[KeyPath, str] = {}
        names = {path: self._name_of(tensor) for path, tensor in returned.items()}
        spare = {name for node in self.nodes for name in node.outputs}
        for path, name in names.items():
            outputs[path] = name if name in spare else self._name_of(self._alias(returned[path], Place("")))
            spare.discard(name)
        return outputs

    def changed_weights(self) -> frozenset[str]:
        now = dict(_weights(self._root))
        read = ((name, now.get(key)) for name, key in self._read_weights.items())
        return frozenset(
            name
            for name, tensor in read
            if tensor is None or to_array(tensor).tobytes() != self.tensors[name].read().tobytes()
        )

    def _bind(self, tensor: torch.Tensor, name: str) -> str:
        self.tensors.setdefault(name, Tensor(name, DTYPES[tensor.dtype], tuple(tensor.shape)))
        self._known[tensor] = name, len(self._writes.get(_storage(tensor), ()))
        return name

    def _name_of(self, tensor: torch.Tensor) -> str:
        if tensor not in self._known:
            self._add_unknown(tensor)
        name, seen = self._known[tensor]
        for write in self._writes.get(_storage(tensor), [])[seen:]:
            function = partial(_overlay, _View.of(tensor), write.view)
            self._emit(
                VIEW_WRITE, Call(function, (Operand(0), Operand(1)), {}, write.place), [name, write.tensor], [tensor]
            )
            name = self._known[tensor][0]
        return name

    def _add_unknown(self, tensor: torch.Tensor) -> None:
        """A weight, or else a tensor that came from NumPy or from compiled code."""
        if id(tensor) not in self._own and isinstance(tensor, torch.nn.Parameter):  # Its layer is in a plain list.
            self._own[id(tensor)] = _joined(self._stack[-1].place.module, "parameter"), tensor
        if id(tensor) not in self._own:
            self._emit(UNTRACED, Call(tensor.detach().clone().clone, (), {}, self._place()), [], [tensor])
            return
        key, is_parameter = self._own[id(tensor)][0], isinstance(tensor, torch.nn.Parameter)
        name = self._names.fresh(key)
        self.tensors[name] = Tensor.of(to_array(tensor if is_parameter else tensor.clone()), name=name)
        if id(tensor) in self.state.shared:
            self.tensors[name] = replace(self.tensors[name], data=Computed(partial(to_array, tensor)))
        self._bind(tensor, name)
        if not is_parameter:
            self._read_weights[name] = key

    def _alias(self, tensor: torch.Tensor, place: Place) -> torch.Tensor:
        alias = tensor.view_as(tensor)
        self._emit("identity", Call(torch.clone, (Operand(0),), {}, place), [self._name_of(tensor)], [alias])
        return alias

    def _emit(self, op: str, call: Call, inputs: list[str], results: list[torch.Tensor]) -> None:
        module, frame = call.place.module, self._stack[-1]
        is_layer = type(frame.module).__module__.startswith("torch.nn") and frame.place.module == module != ""
        name = self._names.fresh(module if is_layer and frame.first_node == len(self.nodes) else _joined(module, op))
        outputs = [name] if len(results) == 1 else [self._names.fresh(f"{name}:{i}") for i in range(len(results))]
        scope = tuple(filter(None, module.split(".")))
        node = Node(name, op, tuple(inputs), tuple(outputs), _attributes(call), scope=scope, format=FORMAT.name)
        call = replace(call, shapes=tuple(self.tensors[name].dims for name in inputs))
        is_idle = op in DROPOUTS.split() and call.random_state is None
        self.nodes.append(replace(node, position=len(self.nodes), native=call, acts_as="identity" * is_idle))
        for index, (tensor, output) in enumerate(zip(results, outputs, strict=True)):
            if index < len(call.written):
                self._writes[_storage(tensor)].append(_Write(output, _View.of(tensor), call.place))
            self._bind(tensor, output)

    # Calls

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        op, is_in_place = _op_of(func)
        if op in ("shape", "size", "dim", "ndim", "len", "dtype", "device", "numel", "requires_grad"):
            self._escape(op, args[0])
            return func(*args, **kwargs)
        if self.state.shared and (op not in _READ_ONLY or kwargs.get("max_norm") is not None):
            self.state.unshare(tensors_in((args, kwargs)))
        template, operands = _template(_without_shape_donors(op, args), kwargs)
        inputs, versions = [self._name_of(x) for x in operands], [_version(x) for x in operands]
        random_state = torch.get_rng_state()
        result = func(*args, **kwargs)
        written = [i for i, x in enumerate(operands) if _version(x) != versions[i]]
        if operands and operands[0].is_inference() and (is_in_place or kwargs.get("inplace")):
            written = [0]
        elif len(written) > 1:  # Views of one tensor share a version.
            written = [i for i in written if template[1].get("out") == Operand(i)] or written[:1]
        if op in DROPOUTS.split() and not written and operands and result is operands[0]:
            result = result.view_as(result)  # The file may drop out here, where the module does not.
        returned = tensors_in(result)
        results = [i for i, x in enumerate(returned) if not any(x is known for known in operands)]
        if not (written or results):
            if operands and not returned:
                self._escape(op, operands[0])
            return result
        draws = not torch.equal(random_state, torch.get_rng_state())
        is_training = self._stack[-1].module.training
        call = Call(
            func, *template, self._place(), (*written,), (*results,), is_training, random_state if draws else None
        )
        self._emit(op, call, inputs, [*(operands[i] for i in written), *(returned[i] for i in results)])
        return result

    def _escape(self, op: str, tensor: Any) -> None:
        if op in _ESCAPES and id(tensor) not in self._own:
            escape = Escape(_ESCAPES[op], self._place())
            if escape not in (known := self.escapes[escape.place.module]):
                known.append(escape)
            if escape.kind == "branch":
                self._stack[-1].branches.append(escape.place)

    def _place(self) -> Place:
        """The innermost line that is not torch's own."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code is not _trace.__code__:
            if not frame.f_code.co_filename.startswith(_LIBRARIES):
                return Place(self._stack[-1].place.module, frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return self._stack[-1].place

    # Modules

    def enter(self, module: torch.nn.Module, args: tuple, kwargs: dict) -> None:
        if self._is_paused:
            return
        frame = _Frame(module, Place(self._modules[id(module)]), len(self.nodes), (args, dict(kwargs)))
        self._stack.append(frame)
        if frame.place.module in self._opaque:
            self._hidden, self._is_paused = frame, True
            self.__exit__(None, None, None)

    def leave(self, module: torch.nn.Module, args: tuple, result: Any) -> Any:
        frame = self._stack[-1]
        if frame.module is not module or (self._is_paused and self._hidden is not frame):
            return None
        self._is_paused = True
        try:
            if result is None and (error := sys.exception()) and error is not self._error:
                self.failed, self._error = frame.place.module, error
            return self._finished(frame, result)
        finally:
            if self._hidden is frame:
                self._hidden = None
                self.__enter__()
            self._is_paused = False
            self._stack.pop()

    def _finished(self, frame: _Frame, result: Any) -> Any:
        if frame is self._hidden or not self._is_accounted_for(result):
            self._add_opaque(frame, tensors_in(result))
        elif frame.branches and is_dense(result) and any(result is x for x in frame.arguments[0]):
            return self._alias(result, frame.branches[-1])  # The file may hold the other branch's ops here.
        return None

    def _is_accounted_for(self, result: Any) -> bool:
        returned = tensors_in(result) if not hasattr(result, "__dict__") or is_dense(result) else []
        return all(x in self._known or id(x) in self._own for x in returned)

    def _add_opaque(self, frame: _Frame, returned: list[torch.Tensor], function: Callable | None = None) -> None:
        """A module that is compiled, or that ends in NumPy, is one op."""
        template, operands = _template(*frame.arguments)
        function = function or partial(self.state.call, frame.module)
        call = Call(function, *template, self._place(), results=tuple(range(len(returned))))
        self._emit(type(frame.module).__name__, call, frame.inputs or [self._name_of(x) for x in operands], returned)


class _CheckingRecorder(_Recorder):
    """A write through NumPy or `.data`, autocast and autograd all change results behind the recorded calls."""

    def __init__(self, state: ModuleCopy, opaque: set[str]) -> None:
        super().__init__(state, opaque)
        self._replayed: dict[str, np.ndarray] = {}

    def add_input(self, tensor: torch.Tensor, wanted: str) -> str:
        self._replayed[name := super().add_input(tensor, wanted)] = to_array(tensor.clone())
        return name

    def enter(self, module: torch.nn.Module, args: tuple, kwargs: dict) -> None:
        if not self._is_paused:
            self._is_paused = True
            operands = _template(args, kwargs)[1]
            inputs = [self._name_of(x) for x in operands]
            if not self._agrees(operands):  # The caller has changed them, and will be one op.
                inputs = []
            self._is_paused = False
            super().enter(module, args, kwargs)
            self._stack[-1].inputs = inputs

    def _emit(self, op: str, call: Call, inputs: list[str], results: list[torch.Tensor]) -> None:
        super()._emit(op, call, inputs, results)
        node, was_paused, self._is_paused = self.nodes[-1], self._is_paused, True
        with suppress(Exception), torch.no_grad(), torch.autocast("cpu", enabled=False):  # It then has no values.
            operands = [self._replayed[x] if x in self._replayed else self.tensors[x].read() for x in inputs]
            self._replayed.update(zip(node.outputs, call(operands), strict=True))
        self._is_paused = was_paused

    def _finished(self, frame: _Frame, result: Any) -> Any:
        replacement, returned = super()._finished(frame, result), tensors_in(result)
        is_to_blame = frame.inputs or not _template(*frame.arguments)[1]
        if is_to_blame and not torch.is_autocast_enabled("cpu") and not self._agrees(returned):
            self._add_opaque(frame, returned)
            if not self._agrees(returned):  # No two calls of it agree, so its results are kept as they were.
                self._add_opaque(frame, returned, partial(_constants, [x.detach().clone() for x in returned]))
            return None
        return replacement

    def _agrees(self, tensors: list[torch.Tensor]) -> bool:
        """If so, the replay goes on from their own values, so that rounding does not add up."""
        named = {self._name_of(x): to_array(x.clone()) for x in tensors}
        own = {name: values for name, values in named.items() if not self.tensors[name].is_constant}
        if all(name in self._replayed and check(values, self._replayed[name]).ok for name, values in own.items()):
            self._replayed.update(own)
            return True
        return False


def _constants(values: list[torch.Tensor], /, *_args: Any, **_kwargs: Any) -> list[torch.Tensor]:
    return values


def _template(args: tuple, kwargs: dict) -> tuple[tuple[tuple, dict], list[torch.Tensor]]:
    """The arguments with an Operand for each tensor, and those tensors."""
    operands: list[torch.Tensor] = []

    def operand(value: Any) -> Any:
        if not is_dense(value):
            return value
        operands.append(value)
        return Operand(len(operands) - 1)

    return mapped((args, kwargs), operand), operands


def _weights(root: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Parameters, buffers, and tensors that are plain attributes."""
    yield from root.named_parameters()
    yield from root.named_buffers()
    for prefix, module in root.named_modules():
        yield from ((f"{prefix}.{key}".lstrip("."), x) for key, x in vars(module).items() if is_dense(x))


def _joined(module: str, op: str) -> str:
    return f"{module}/{op}" if module else op


def _op_of(function: Callable) -> tuple[str, bool]:
    """The function's plain name, and whether its name says that it writes in place."""
    name = getattr(function, "__name__", type(function).__name__)
    if name == "__get__":
        name = getattr(function.__self__, "__name__", name)  # type: ignore[attr-defined]
    plain = name.partition(".")[0].strip("_")
    is_in_place = plain in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    return plain.removeprefix("i") if plain in _IN_PLACE else plain, is_in_place


def _without_shape_donors(op: str, args: tuple) -> tuple:
    """An operand that gives only its shape and type is no input: equal results would say nothing about its values."""
    index = 0 if op.endswith("_like") or op.startswith("new_") else 1 if op.endswith("_as") else len(args)
    if index >= len(args) or not is_dense(args[index]):
        return args
    return (*args[:index], Blank(tuple(args[index].shape), args[index].dtype), *args[index + 1 :])


def _attributes(call: Call) -> dict[str, Any]:
    """The arguments that are plain values, by keyword or position."""
    arguments = {**{f"arg{index}": value for index, value in enumerate(call.args)}, **call.kwargs}
    plain = (bool, int, float, str)
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in arguments.items()
        if isinstance(value, plain) or (isinstance(value, tuple | list) and all(isinstance(x, plain) for x in value))
    }


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _overlay(own: _View, other: _View, old: torch.Tensor, written: torch.Tensor) -> torch.Tensor:
    """The values of the view `own` after a write to the view `other` of the same storage."""
    indices = torch.arange(max(own.end, other.end))
    storage = old.new_zeros(len(indices))
    storage[indices.as_strided(*own)] = old
    storage[indices.as_strided(*other)] = written.to(old.dtype)
    return storage[indices.as_strided(*own)]
