"""Running the user's module so that it, its arguments and the random generators are left as they were.

The module objects themselves run, with a copy of their attributes in place. A copy of the objects would not do: a
patched `forward` or a lambda still refers to the original, and would run and change that.
"""

import copy
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from inspector.base.errors import InputError
from inspector.pytorch.values import KeyPath, is_dense, leaves, mapped, tensors_in, to_array

_READ_ONLY_LAYERS = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d, torch.nn.Embedding)


class ModuleCopy:
    """The attributes of a module and of all its parts, copied to the CPU."""

    def __init__(self, module: torch.nn.Module, shares: bool) -> None:
        """If it `shares`, the weights of plain layers stay in the user's memory. Call `unshare` before any write."""
        self.shared: dict[int, torch.Tensor] = {}
        # TorchScript keeps its state outside Python, so such a part is replaced as a whole.
        parts = [part for part in module.modules() if not isinstance(part, torch.jit.ScriptModule)]
        memo: dict[int, Any] = {id(part): part for part in parts}
        for part in parts:
            mapped([*vars(part).values(), *part.buffers(recurse=False)], partial(_detach, memo))
        if shares and len(parts) == len([*module.modules()]):
            weights = (part._parameters.get("weight") for part in parts if type(part) in _READ_ONLY_LAYERS)
            plain = (x for x in weights if type(x) is torch.nn.Parameter and x.is_cpu and is_dense(x))
            # With a storage of its own over that memory: NumPy would mark the user's as not resizable.
            shared = {id(x): torch.nn.Parameter(torch.from_dlpack(x.data), x.requires_grad) for x in plain}
            memo |= shared
            self.shared = {id(x): x for x in shared.values()}
        self._states = [(part, {key: _copy(x, memo) for key, x in vars(part).items()}) for part in parts]
        self._root = copy.deepcopy(module, memo)
        with self.in_place() as root:
            root.cpu()

    @contextmanager
    def in_place(self) -> Iterator[torch.nn.Module]:
        """Yield the module, which has the copied attributes until the block ends."""
        own = [(part, vars(part), type(part)) for part, _ in self._states]
        try:
            for part, state in self._states:
                object.__setattr__(part, "__dict__", state)
            yield self._root
        finally:
            for part, state, kind in own:
                object.__setattr__(part, "__dict__", state)
                object.__setattr__(part, "__class__", kind)  # A lazy module changes its own.

    def unshare(self, tensors: Iterable[torch.Tensor] | None = None) -> None:
        """Copy those of these tensors that are shared, or else all that are."""
        for tensor in [*self.shared.values()] if tensors is None else tensors:
            if self.shared.pop(id(tensor), None) is not None:
                tensor.data = tensor.data.clone()

    def call(self, part: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Call one part, on copies of the arguments."""
        self.unshare()
        args, kwargs = copied((args, kwargs))
        with _same_random_state(), self.in_place():
            return part(*args, **kwargs)


def _detach(memo: dict[int, Any], value: Any) -> None:
    """Tensors that are part of an autograd graph, as under weight norm, cannot be copied as they are."""
    if isinstance(value, torch.Tensor) and not value.is_leaf:
        memo[id(value)] = value.detach().clone()


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    if isinstance(value, dict | set) and not value:  # Most are empty tables of hooks.
        return memo.setdefault(id(value), value.copy())
    try:
        return copy.deepcopy(value, memo)
    except TypeError:  # A lock, an open file or the like.
        return value


@contextmanager
def _same_random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def running(module: torch.nn.Module) -> Iterator[None]:
    try:
        with torch.inference_mode(False), torch.no_grad(), _same_random_state():
            yield
    except InputError:
        raise
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"{type(module).__name__} fails on the inputs: {type(error).__name__}: {error}") from error


def copy_of(module: torch.nn.Module, *, shares: bool = False) -> ModuleCopy:
    try:
        return ModuleCopy(module, shares)
    except RuntimeError as error:
        raise InputError(f"{type(module).__name__} runs with a copy of its state, which fails: {error}") from error


def copied(arguments: Any) -> Any:
    """A tensor that is given twice becomes two, as the file has an input for each."""
    memo = {id(x): x.detach().cpu().clone() for x in tensors_in(arguments)}
    return mapped(copy.deepcopy(arguments, memo), lambda x: x.clone() if is_dense(x) else x)


def with_tensors(result: Any) -> Any:
    """A module's result, with its numbers and arrays as tensors: a file has outputs for those too."""

    def as_tensor(value: Any) -> Any:
        is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
        return torch.tensor(value) if is_array or isinstance(value, int | float) else value

    return mapped(result, as_tensor)


def outputs_of(module: torch.nn.Module, args: tuple, kwargs: Mapping[str, Any]) -> dict[KeyPath, np.ndarray]:
    """What the module returns, with nothing recorded."""
    with running(module), copy_of(module).in_place() as root:
        args, kwargs = copied((args, dict(kwargs)))
        return {path: to_array(tensor) for path, tensor in leaves(with_tensors(root(*args, **kwargs)))}
