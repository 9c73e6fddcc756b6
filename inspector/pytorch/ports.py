"""Which of a module's arguments and results stand for which of a file's inputs and outputs."""

import copy
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import torch

from inspector.base.errors import InputError
from inspector.comparison.align.fingerprints import relative_l2_error
from inspector.comparison.align.layouts import SAME, layouts
from inspector.comparison.align.ports import input_layout
from inspector.comparison.execute.samples import LOUD, QUIET, plain_samples
from inspector.graph import Graph
from inspector.graph.sizes import shapes_differ
from inspector.pytorch.values import KeyPath, leaves, mapped, to_array, to_tensor
from inspector.runtimes.decoders import TokenInputs
from inspector.runtimes.filling import filled_in, filling_notes
from inspector.runtimes.inputs import fit_inputs
from inspector.runtimes.runtime import Arrays

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_SAME_OUTPUT = 0.5

Parameters = Mapping[str, inspect.Parameter]


@dataclass(frozen=True)
class Arguments:
    """Those of one call of the module."""

    label: str
    parameters: Parameters
    args: tuple = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def by_name(self) -> dict[str, Any]:
        """Under the names of the parameters of `forward`, in the order of `args` and `kwargs`."""
        names = [name for name, parameter in self.parameters.items() if parameter.kind in _POSITIONAL]
        names += [f"args.{index}" for index in range(len(self.args) - len(names))]
        return {**dict(zip(names, self.args, strict=False)), **self.kwargs}

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {".".join(map(str, path)): tensor for path, tensor in leaves(self.by_name)}


@dataclass(frozen=True)
class Binding:
    """One sample, for both sides."""

    arguments: Arguments
    arrays: Arrays
    """The file's inputs."""
    sources: Mapping[str, str]
    """For each of those that the module was given too, its key in `arguments.tensors`."""
    notes: Sequence[str] = ()


def arguments_for(module: torch.nn.Module, b: Graph, inputs: Any, seed: int) -> list[Arguments]:
    """The calls that `inputs` stand for: a tuple or a dict of arguments, a list of those, or inputs for the file."""
    parameters = _parameters(module)
    if isinstance(inputs, list) and inputs and all(isinstance(item, tuple | Mapping) for item in inputs):
        found = [call for item in inputs for call in arguments_for(module, b, item, seed)]
        return [replace(call, label=f"sample {index}") for index, call in enumerate(found)] if found[1:] else found
    items = inputs.values() if isinstance(inputs, Mapping) else inputs if isinstance(inputs, list) else [inputs]
    is_stored = any(isinstance(item, os.PathLike | str) for item in items) and not any(leaves(inputs))
    if inputs is None or is_stored:
        samples, decoder = plain_samples(b, inputs, seed), TokenInputs.of(b)
        if inputs is None and decoder and decoder.past:  # A module takes its cache in a form of its own.
            samples = [replace(s, arrays={decoder.tokens: s.arrays[decoder.tokens]}) for s in samples]
        return [_from_arrays(sample.label, parameters, b, sample.arrays) for sample in samples]
    if isinstance(inputs, Mapping):
        return [_from_arrays("the given inputs", parameters, b, inputs)]
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    return [Arguments("the given inputs", parameters, mapped(args, _as_tensor))]


def _parameters(module: torch.nn.Module) -> Parameters:
    try:
        return inspect.signature(module.forward).parameters
    except ValueError:  # Compiled code has no signature.
        return {}


def _as_tensor(value: Any) -> Any:
    return to_tensor(value) if isinstance(value, np.ndarray) else value


def _from_arrays(label: str, parameters: Parameters, b: Graph, given: Mapping[str, Any]) -> Arguments:
    """Keywords; or else positional arguments, if the names are only the file's. An empty KV cache is left out."""
    values = mapped(dict(given), _as_tensor)
    if parameters.keys() & values.keys():
        values = {key: x for key, x in values.items() if key in parameters or 0 not in getattr(x, "shape", ())}
    takes_any = any(parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in parameters.values())
    is_keywords = values.keys() <= parameters.keys() or (takes_any and not parameters.keys().isdisjoint(values))
    cached = [name for name in decoder.past if name in values] if (decoder := TokenInputs.of(b)) else []
    if is_keywords and (ignored := [name for name in cached if name not in parameters]):
        raise InputError(f"The module would ignore {ignored[0]!r}. Give the cache as its forward takes it, or none.")
    if not is_keywords and values.keys() <= set(b.inputs):
        return Arguments(label, parameters, tuple(values[name] for name in b.inputs if name in values))
    return Arguments(label, parameters, (), {key: values[key] for key in (*parameters, *values) if key in values})


def bind(b: Graph, call: Arguments) -> Binding:
    """Feed the file from the arguments. Inputs that they lack are filled in, for the module too where it takes them."""
    tensors, sources = call.tensors, _sources(b, call)
    arrays, notes = {}, []
    for name, key in sources.items():
        values = to_array(tensors[key]) if key in tensors else np.asarray(call.by_name[key])
        if (layout := input_layout(b, name, values.shape)) != SAME:
            notes.append(f"B holds {key!r} in another layout, as {name!r}.")
        arrays[name] = layout.to_b(values)
    if unused := [repr(key) for key in tensors if key not in sources.values()]:
        notes.append(f"B has no input for {', '.join(unused)}.")
    arrays = fit_inputs(b, arrays, partial=True)
    if len(arrays) == len(b.inputs):
        return Binding(call, arrays, sources, notes)
    filled = filled_in(b, arrays)
    call = _extended(call, {name: to_tensor(filled[name]) for name in filled.filled})
    return Binding(call, dict(filled), sources, [*notes, *filling_notes([filled])])


def _sources(b: Graph, call: Arguments) -> dict[str, str]:
    """By name; and the rest in order, passing over arguments that the exporter dropped."""
    shapes = {key: tuple(tensor.shape) for key, tensor in call.tensors.items()}
    numbers = {key: () for key, value in call.by_name.items() if isinstance(value, int | float)}
    sources = {name: name for name in b.inputs if name in shapes or name in numbers}
    # Under a parameter's name, an input is no stand-in for another keyword.
    names = [name for name in b.inputs if name not in sources and not (call.kwargs and name in call.parameters)]
    spare = [key for key in shapes if key not in sources]
    if len(names) == len(spare):
        return sources | dict(zip(names, spare, strict=True))
    spare += [key for key in numbers if key not in sources]
    for name in names:
        declared = b.tensors[name].shape
        for key in spare:
            shape = (shapes | numbers)[key]
            if declared is None or not shapes_differ(declared, shape):
                sources[name] = key
                spare.remove(key)
                break
    if b.inputs and not sources:
        raise InputError(f"{b.title}: none of the module's inputs fits one of its own, {', '.join(b.inputs)}.")
    return sources


def _extended(call: Arguments, filled: Mapping[str, torch.Tensor]) -> Arguments:
    """With what was filled in: under its own name, in the parameters that still need a value, or in `*args`."""
    given = call.by_name
    values = given | {name: x for name, x in filled.items() if name in call.parameters and name not in given}
    rest = [x for name, x in filled.items() if name not in values]
    needed = [p.name for p in call.parameters.values() if p.default is p.empty and p.kind not in _VARIADIC]
    needed = [name for name in needed if name not in values]
    if len(needed) == 1 and len(rest) > 1:
        values[needed[0]], rest = rest, []
    values |= {name: rest.pop(0) for name in needed[: len(rest)]}
    positional = [name for name, parameter in call.parameters.items() if parameter.kind in _POSITIONAL]
    has_room = any(parameter.kind is inspect.Parameter.VAR_POSITIONAL for parameter in call.parameters.values())
    if has_room and all(name in values for name in positional):
        args = (*(values[name] for name in positional), *call.args[len(positional) :], *rest)
        return replace(call, args=args, kwargs={key: x for key, x in call.kwargs.items() if key not in positional})
    return replace(call, kwargs={**call.kwargs, **{key: x for key, x in values.items() if key not in given}})


def resized(b: Graph, call: Arguments) -> Iterator[Arguments]:
    """The arguments at other sizes of the file's dynamic axes, the most telling first. Their values repeat."""
    tensors = call.tensors
    axes = {
        key: [axis for axis, size in enumerate(b.tensors[name].shape or ()) if not isinstance(size, int)]
        for name, key in _sources(b, call).items()
        if key in tensors and input_layout(b, name, tuple(tensors[key].shape)) == SAME
    }
    sizes = {tensors[key].shape[axis] for key, free in axes.items() for axis in free} - {0}
    batches = {tensors[key].shape[0] for key, free in axes.items() if 0 in free}
    changes: list[Callable[[int], int]] = [lambda n: n + (1 if n < 8 else 5), lambda n: 2 * n]
    changes += [lambda n: n + (n in batches), lambda n: n - n // 2]
    if any(x + y in sizes for x, y in combinations(sizes, 2)):  # A mask is as long as the past and the tokens together.
        del changes[0]
    for change in (change for change in changes if any(change(size) != size for size in sizes)):
        memo = {id(x): _repeated(x.detach(), axes.get(key, ()), change) for key, x in tensors.items()}
        shapes = dict.fromkeys("×".join(map(str, memo[id(tensors[key])].shape)) for key in axes)
        args, kwargs = copy.deepcopy((call.args, dict(call.kwargs)), memo)
        yield replace(call, label=f"the inputs resized to {', '.join(shapes)}", args=args, kwargs=kwargs)


def rescaled(call: Arguments) -> Iterator[Arguments]:
    """The arguments with large, small and negated values. Whole numbers stay, as they may be indices or a mask."""
    tensors = [x.detach() for x in call.tensors.values()]
    is_signal = [x.is_floating_point() and not torch.equal(x, x.round()) for x in tensors]
    gains = {f"{LOUD} times as large": LOUD, f"{QUIET:,} times as small": 1 / QUIET, "negated": -1}
    for how, gain in gains.items() if any(is_signal) else ():
        changed = (x * gain if scales else x for x, scales in zip(tensors, is_signal, strict=True))
        memo = dict(zip(map(id, call.tensors.values()), changed, strict=True))
        args, kwargs = copy.deepcopy((call.args, dict(call.kwargs)), memo)
        yield replace(call, label=f"the inputs {how}", args=args, kwargs=kwargs)


def _repeated(tensor: torch.Tensor, axes: Sequence[int], change: Callable[[int], int]) -> torch.Tensor:
    """Indices and masks stay valid. Other values are made smaller where they repeat, so that no two rows are equal."""
    is_exact = not tensor.is_floating_point() or torch.equal(tensor, tensor.round())
    for axis in (axis for axis in axes if tensor.shape[axis]):
        size = tensor.shape[axis]
        tensor = tensor.index_select(axis, torch.arange(change(size), device=tensor.device) % size)
        if not is_exact and change(size) > size:
            tensor.narrow(axis, size, change(size) - size).mul_(0.8)
    return tensor


def output_pairs(b: Graph, want: Mapping[KeyPath, np.ndarray], got: Arrays) -> dict[KeyPath, str]:
    """By name. The rest pair in order if both sides have as many, and else by values and then by shape."""
    outputs = b.outputs
    named = (path for path in want if path and isinstance(path[0], str))
    pairs = {path: name for path in named if (name := ".".join(map(str, path))) in outputs}
    paths, spare = [path for path in want if path not in pairs], [n for n in outputs if n not in pairs.values()]
    if len(paths) == len(spare):
        return pairs | dict(zip(paths, spare, strict=True))

    def distance(path: KeyPath, name: str) -> float:
        forms = layouts(want[path].shape, got[name].shape) if isinstance(got.get(name), np.ndarray) else ()
        return min((relative_l2_error(want[path], got[name], layout) for layout in forms), default=np.inf)

    def fits(path: KeyPath, name: str) -> bool:
        return (declared := b.tensors[name].shape) is None or not shapes_differ(declared, want[path].shape)

    close = sorted(((distance(path, name), path, name) for path in paths for name in spare), key=lambda x: x[0])
    fitting = [(path, name) for path in paths for name in spare if fits(path, name)]
    for path, name in (*((path, name) for error, path, name in close if error < _SAME_OUTPUT), *fitting):
        if path not in pairs and name not in pairs.values():
            pairs[path] = name
    return pairs or dict(zip(paths, spare, strict=False))
