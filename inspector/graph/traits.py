"""What the rest of the project needs to know about an op, so that it need not know the op's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inspector.graph.node import Node

Dims = Sequence[int]


@dataclass(frozen=True, slots=True)
class Traits:
    family: str
    """The same for ops that do the same job in any format, such as Conv, Gemm, Pooling, Relu, Eltwise or Reshape."""
    category: str = ""
    """What colours its box: a key of `inspector.drawing.families.FAMILY_COLOURS`. By default its name tells."""
    identity: bool = False
    """Its result is its operand."""
    rearranges: bool = False
    """Its result holds all the values of its operand, and no others."""
    copies: bool = False
    """Its results hold only values of its first operand (of any operand, in the family Concat)."""
    pointwise: bool = False
    """It sums no long rows, so it rounds very little."""
    linear: bool = False
    commutative: bool = False
    heavy: bool = False
    """It mixes channels with weights. No tool fuses two such ops into one."""
    activation: bool = False
    approximated: bool = False
    """Runtimes compute it to an absolute accuracy, however small the result."""
    statistics: bool = False
    """It sums over a whole feature map."""
    even_axes: int = 0
    """It multiplies by rounded sines or gates, so along this many last axes a zero may err as much as the largest."""
    cumulative: bool = False
    """Its last element sums a whole axis."""
    ranking: bool = False
    """Its result depends on how ties are broken."""
    quantizing: bool = False
    """It changes the type in which values are held."""
    quantized: bool = False
    """It makes or reads quantized integers."""
    result_scale: int = -1
    """Which of a quantized op's float operands is the scale of its result."""
    rounding: bool = False
    stepwise: bool = False
    """Each element of its result jumps at exact values of its operand, as in a Floor or a comparison."""
    detecting: bool = False
    """Its rows come in no particular order."""
    boxes: "Callable[[Node], str] | None" = None
    """The form of the boxes that end its rows. After an item, a class and a score come `corners` or `centres` (with
    sizes) as fractions of the picture, or corners in `pixels`. After an item alone come `regions`, in pixels."""
    with_attention: "Callable[[Node, str], Node | None] | None" = None
    """For fused attention: the same op, which also gives its softmax's weights as the tensor of this name."""
    reads_shape: bool = False
    """It reads the shape of its operand and none of its values."""
    scripted: bool = False
    """It runs code that is not in the model. One that the reader recognises has the traits of its `acts_as`."""
    roles: Mapping[int, str] = field(default_factory=dict)
    """By position, the operands that cannot take just any values, and what they are: see `runtimes.seeding`."""
    tables: Mapping[int, int] = field(default_factory=dict)
    """For an operand whose role is `index`, the position of the one that it indexes, if that is not the first."""
    filter_axis: "Callable[[Node], int]" = field(default=lambda node: 0)
    """For a heavy op, the axis of its weights that runs over the output channels."""
    multiply_adds: "Callable[[Node, Sequence[Dims], Dims], int] | None" = None
    """Counts them from the op, the shapes that it reads and that of its first result, if it multiplies matrices."""
    no_products: bool = False
    """It multiplies no matrices. That is taken for granted only of a format's own ops, and not of other domains'."""


class TraitTable(dict[str, Traits]):
    """A format's traits by op type. An op that is not listed has none, and is a family of its own.

    >>> table = TraitTable()
    >>> table.add("relu relu6", family="Relu", activation=True)
    >>> table["relu6"].family, table["other"].activation
    ('Relu', False)
    """

    def add(self, ops: str, **traits: Any) -> None:
        """Give these traits to the ops, whose names are separated by spaces, beside those that they have."""
        for op in ops.split():
            self[op] = replace(self[op], **traits)

    def __missing__(self, op: str) -> Traits:
        return self.setdefault(op, Traits(op))
