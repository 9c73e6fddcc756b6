"""Recorded calls of torch functions as the ops of a graph, and the runtime that makes them again."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inspector.base.errors import InputError, RunError
from inspector.base.text import shape_text
from inspector.graph import FORMATS, Format, Graph, Node, TraitTable
from inspector.graph.format import InputShapes
from inspector.pytorch.values import mapped, tensors_in, to_array, to_tensor
from inspector.runtimes.runtime import Arrays, Runtime, Session

VIEW_WRITE, UNTRACED = "write_through_view", "untraced"
"""Ops that are no calls: what an in-place call does to other views of its tensor, and a value from outside torch."""

DROPOUTS = "dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout"


def _of_each_rank(names: str) -> str:
    return " ".join(f"{name}{rank}d" for name in names.split() for rank in (1, 2, 3))


TRAITS = TraitTable()
add = TRAITS.add
add(_of_each_rank("conv"), family="Conv", heavy=True, linear=True)
add(_of_each_rank("conv_transpose"), family="ConvTranspose", heavy=True, linear=True)
add("linear matmul mm bmm addmm baddbmm einsum bilinear", family="Gemm", category="matrix", heavy=True, linear=True)
add("scaled_dot_product_attention multi_head_attention_forward", family="Attention", heavy=True, approximated=True)
add(
    "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell",
    category="recurrent",
    heavy=True,
    approximated=True,
)
add(_of_each_rank("max_pool avg_pool adaptive_max_pool adaptive_avg_pool"), family="Pooling")
add("interpolate", family="Resize", category="pooling")
add("grid_sample mean sum amax amin var std", category="pooling")
add("batch_norm", family="BatchNormalization", linear=True)
add("group_norm instance_norm", statistics=True)
add("cumsum", cumulative=True)
add("argmax argmin argsort topk sort max min", ranking=True, category="pooling")
add("floor ceil round trunc floor_divide floordiv long int", rounding=True, category="arithmetic")

_RESHAPES = "view reshape view_as reshape_as flatten unflatten squeeze unsqueeze ravel"
_TRANSPOSES = "permute transpose t T mT movedim moveaxis swapaxes swapdims"
_IDENTITIES = "identity clone contiguous detach data"
add(_RESHAPES, family="Reshape")
add(_TRANSPOSES, family="Transpose")
add(_IDENTITIES, family="Identity", identity=True)
add(f"{_RESHAPES} {_TRANSPOSES} {_IDENTITIES}", rearranges=True, copies=True, pointwise=True, category="arrangement")
add("cat concat concatenate stack", family="Concat", copies=True, pointwise=True, category="arrangement")
add("getitem split chunk unbind narrow select", family="Slice", copies=True, pointwise=True, category="arrangement")
add("expand expand_as repeat tile", family="Expand", copies=True, pointwise=True, category="arrangement")
add("to type type_as float half double bool", family="Cast", copies=True, category="arrangement")
add(f"pad setitem copy embedding gather index_select roll flip {VIEW_WRITE}", category="arrangement")
add("add", family="Eltwise")
add("add sub rsub mul div neg pow sqrt rsqrt exp log abs erf sin cos", category="arithmetic")
add("eq ne lt le gt ge and or invert where masked_fill", category="logic")
add("arange zeros ones full tensor zeros_like ones_like full_like new_zeros new_ones", category="constant")
_SMOOTH = "elu selu celu gelu silu mish sigmoid tanh softplus hardsigmoid hardswish"
add(f"relu relu6 leaky_relu prelu hardtanh clamp clip {_SMOOTH}", activation=True, category="activation")
add(f"{_SMOOTH} erf log sin cos log_softmax", approximated=True)
add("softmax log_softmax", category="activation")


@dataclass(frozen=True, slots=True)
class Operand:
    """Stands for a node's input among a call's arguments."""

    index: int


@dataclass(frozen=True, slots=True)
class Blank:
    """Stands for an argument of which only the shape and the type count."""

    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True, slots=True)
class Place:
    """Where in the user's code something happened."""

    module: str
    """As `named_modules()` calls it."""
    file: str = ""
    line: int = 0


@dataclass(frozen=True, slots=True)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    place: Place
    written: tuple[int, ...] = ()
    """The operands that it changes in place. They are its first outputs."""
    results: tuple[int, ...] = (0,)
    """Which of the tensors that it returns are its other outputs."""
    is_training: bool = False
    """Whether its module was in training mode."""
    random_state: torch.Tensor | None = None
    """The generator's, if it draws random numbers."""
    shapes: tuple[tuple[int, ...], ...] = ()
    """Those of the operands that it was recorded with."""

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        operands = [to_tensor(array) for array in arrays]
        # A norm in training mode updates its statistics without saying so.
        for index in range(len(operands)) if self.is_training else self.written:
            operands[index] = operands[index].clone()

        def argument(value: Any) -> Any:
            if isinstance(value, Blank):
                return torch.empty(value.shape, dtype=value.dtype)
            return operands[value.index] if isinstance(value, Operand) else value

        args, kwargs = mapped((self.args, self.kwargs), argument)
        with torch.random.fork_rng([], enabled=self.random_state is not None):
            if self.random_state is not None:
                torch.set_rng_state(self.random_state)
            returned = tensors_in(self.function(*args, **kwargs))
        return [to_array(x) for x in (*(operands[i] for i in self.written), *(returned[i] for i in self.results))]


class TraceFormat(Format):
    """A trace has no file, and holds only for the inputs that it was recorded on."""

    name, title, suffixes, traits = "pytorch", "PyTorch", (), TRAITS
    is_view_only = True

    def read(self, path: Path, /) -> Graph:
        raise InputError(f"{path}: a PyTorch module is given as an object, and never read from a file.")

    def with_shapes(self, graph: Graph, shapes: InputShapes) -> Graph:
        if shapes:
            raise InputError(f"{graph.title} was traced at one size. Compare it again, with inputs of another.")
        return graph


FORMAT = FORMATS.add(TraceFormat(), listed=False)


class Replay(Runtime):
    name, formats, optimises = "pytorch", (FORMAT.name,), False

    def describe(self) -> str:
        return f"PyTorch {torch.__version__} (CPU)"

    def open(self, graph: Graph, tensors: Sequence[str] | None = None) -> Session:
        wanted = set(graph.outputs if tensors is None else tensors)

        def run(inputs: Arrays) -> Iterator[tuple[str, np.ndarray]]:
            live = dict(inputs)
            for node in graph.nodes:
                operands = [live[name] if name in live else graph.tensors[name].read() for name in node.inputs]
                _check_sizes(node, operands)
                live.update(zip(node.outputs, _replayed(node, operands), strict=True))
                yield from ((name, live[name]) for name in node.outputs if name in wanted)

        return run


def _check_sizes(node: Node, operands: Sequence[np.ndarray]) -> None:
    """torch's recurrent kernels leave the checks to their modules, and corrupt memory on a wrong size."""
    call = node.native
    for index, operand in enumerate(operands if node.traits.category == "recurrent" else ()):
        recorded = list(call.shapes[index])
        if index == 0 and operand.ndim == len(recorded) == 3:  # Only the number of steps is free.
            time = int(call.args[-1] is True)
            recorded[time] = operand.shape[time] or 1
        if list(operand.shape) != recorded:
            raise RunError(f"PyTorch cannot run {node.name!r} on a tensor of {shape_text(operand.shape)}.", node.name)


def _replayed(node: Node, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return node.native(operands)
    except (RuntimeError, IndexError, ValueError, AssertionError) as error:
        raise RunError(f"PyTorch cannot run {node.name!r} on these values: {error}", node.name) from error
