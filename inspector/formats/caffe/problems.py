"""The kinds of problem that later work must tell apart."""

from inspector.graph import Problem

NO_WEIGHTS = Problem(
    "It has no weights.",
    "Give its .caffemodel with --weights, or try it out with --random-weights (weights= and random_weights=SEED in "
    "Python).",
)

NO_OUTPUTS = Problem(
    "It has no outputs, as none of its layers computes a blob.",
    "Check that the prototxt is whole, and that its layers belong to the chosen phase and stages.",
)


class ShapeProblem(Problem):
    """One that is looked for again whenever shapes are inferred."""

    __slots__ = ()


class SourceProblem(Problem):
    """One that only the files that were read show. A saved copy would hide it, so none is written."""

    __slots__ = ()


class LeftOut(Problem):
    """A field that the user has chosen to do without. The whole model gets a note of it."""

    __slots__ = ()


UNSHAPED_WEIGHTS = ShapeProblem(
    "The shape of its weights depends on sizes of the inputs that the file does not state.",
    "Give the shape of each input, as in --shape data=1,3,224,224 (shapes= in Python).",
)
