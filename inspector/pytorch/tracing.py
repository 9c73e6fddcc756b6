"""Running a copy of a module, and recording each call of a torch function as an op of a graph.

A function mode sees functional code as well as layers; hooks only keep the stack of modules. Every write in place gives
a new tensor of the graph, so that any op can be run again by itself.
"""

import copy
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from inspector.base.errors import InputError
from inspector.base.names import Names
from inspector.graph import Graph, Node, Tensor
from inspector.graph.traversal import ancestors
from inspector.pytorch.calls import DROPOUTS, FORMAT, UNTRACED, VIEW_WRITE, Blank, Call, Operand, Place
from inspector.pytorch.values import DTYPES, KeyPath, is_dense, leaves, mapped, tensors_in, to_array

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
_ESCAPES = {"bool": "branch", "is_nonzero": "branch", "equal": "branch", "allclose": "branch"}
_ESCAPES |= dict.fromkeys(("item", "tolist", "numpy", "array", "int", "float", "index"), "value")
_ESCAPES |= dict.fromkeys(("len", "size", "shape", "numel", "iter"), "size")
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
    branches: list[Place] = field(default_factory=list)


def copy_of(module: torch.nn.Module) -> torch.nn.Module:
    """On the CPU. Tensors that are part of an autograd graph, as under weight norm, cannot be copied as they are."""
    held = (x for part in module.modules() for x in (*vars(part).values(), *part.buffers(recurse=False)))
    memo = {id(x): x.detach().clone() for x in held if isinstance(x, torch.Tensor) and not x.is_leaf}
    try:
        return copy.deepcopy(module, memo).cpu()
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{type(module).__name__} is run as a copy, and copy.deepcopy fails on it: {error}") from error


@contextmanager
def _running(module: torch.nn.Module) -> Iterator[None]:
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]):
            yield
    except InputError:
        raise
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"{type(module).__name__} fails on the inputs: {type(error).__name__}: {error}") from error


def _copied(arguments: Any) -> Any:
    """A tensor that is given twice becomes two, as the file has an input for each."""
    memo = {id(x): x.detach().cpu().clone() for x in tensors_in(arguments)}
    return mapped(copy.deepcopy(arguments, memo), lambda x: x.clone() if is_dense(x) else x)


def outputs_of(module: torch.nn.Module, args: tuple, kwargs: Mapping[str, Any]) -> dict[KeyPath, np.ndarray]:
    """What a copy of the module returns, with nothing recorded."""
    with _running(module):
        args, kwargs = _copied((args, dict(kwargs)))
        return {path: to_array(tensor) for path, tensor in leaves(copy_of(module)(*args, **kwargs))}


def trace(module: torch.nn.Module, args: tuple, kwargs: Mapping[str, Any], names: list[str]) -> Trace:
    """`names` are for the tensors among the arguments. The module, the arguments and the random state are kept."""
    with _running(module):
        root, (args, kwargs) = copy_of(module), _copied((args, dict(kwargs)))
        recorder, given = _Recorder(root), zip(names, tensors_in((args, kwargs)), strict=True)
        inputs = {recorder.add_input(x, name): to_array(x.clone()) for name, x in given}
        with (
            register_module_forward_pre_hook(recorder.enter),
            register_module_forward_hook(recorder.leave, with_kwargs=True, always_call=True),
            recorder,
        ):
            result = root(*args, **kwargs)
        returned = dict(leaves(result))
        if not returned:
            raise InputError(f"{type(module).__name__} returns no tensor, so there is nothing to compare.")
        outputs = recorder.add_outputs(returned)
    nodes = tuple(ancestors(recorder.nodes, outputs.values()))
    used = {*inputs, *(name for node in nodes for name in (*node.inputs, *node.outputs))}
    tensors = {name: tensor for name, tensor in recorder.tensors.items() if name in used}
    graph = Graph(FORMAT.name, type(module).__name__, nodes, tensors, tuple(inputs), tuple(outputs.values()))
    values = {outputs[path]: to_array(tensor) for path, tensor in returned.items()}
    types = {name: type(part).__name__ for name, part in root.named_modules()}
    return Trace(graph, inputs, outputs, values, dict(recorder.escapes), recorder.changed_weights(), types)


class _Recorder(TorchFunctionMode):
    def __init__(self, root: torch.nn.Module) -> None:
        self.nodes: list[Node] = []
        self.tensors: dict[str, Tensor] = {}
        self.escapes: dict[str, list[Escape]] = defaultdict(list)
        self._root, self._names = root, Names()
        self._modules = {id(module): name for name, module in root.named_modules()}
        self._own = {id(tensor): (name, tensor) for name, tensor in _weights(root)}
        self._stack = [_Frame(root, Place(""), 0)]
        self._known = WeakTensorKeyDictionary()
        """For each live tensor, its name, and how many of the writes to its storage that name accounts for."""
        self._writes: dict[int, list[_Write]] = defaultdict(list)
        self._read_weights: dict[str, str] = {}
        self._is_paused = False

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
        if id(tensor) not in self._own:
            self._emit(UNTRACED, Call(tensor.detach().clone().clone, (), {}, self._place()), [], [tensor])
            return
        key, is_parameter = self._own[id(tensor)][0], isinstance(tensor, torch.nn.Parameter)
        name = self._names.fresh(key)
        self.tensors[name] = Tensor.of(to_array(tensor if is_parameter else tensor.clone()), name=name)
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
        while frame and frame.f_code is not trace.__code__:
            if not frame.f_code.co_filename.startswith(_LIBRARIES):
                return Place(self._stack[-1].place.module, frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return self._stack[-1].place

    # Modules

    def enter(self, module: torch.nn.Module, args: tuple) -> None:
        if id(module) in self._modules:
            self._stack.append(_Frame(module, Place(self._modules[id(module)]), len(self.nodes)))

    def leave(self, module: torch.nn.Module, args: tuple, *rest: Any) -> Any:
        """torch leaves out the keyword arguments when the module has raised."""
        if self._stack[-1].module is not module:
            return None
        self._is_paused = True
        try:
            return self._finished(self._stack[-1], args, *rest) if len(rest) == 2 else None
        finally:
            self._is_paused = False
            self._stack.pop()

    def _finished(self, frame: _Frame, args: tuple, kwargs: dict, result: Any) -> Any:
        returned = tensors_in(result) if not hasattr(result, "__dict__") or is_dense(result) else []
        if any(x not in self._known and id(x) not in self._own for x in returned):
            self._add_opaque(frame, args, kwargs, returned)
        elif frame.branches and is_dense(result) and any(result is x for x in args):
            return self._alias(result, frame.branches[-1])  # The file may hold the other branch's ops here.
        return None

    def _add_opaque(self, frame: _Frame, args: tuple, kwargs: dict, returned: list[torch.Tensor]) -> None:
        """A module that is compiled, or that ends in NumPy, is one op."""
        template, operands = _template(args, kwargs)
        call = Call(frame.module, *template, self._place(), results=tuple(range(len(returned))))
        self._emit(type(frame.module).__name__, call, [self._name_of(x) for x in operands], returned)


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
