"""Values on which the obvious forms are silently wrong: NaN, infinity, ties, and very large and very small ones."""

import math

import numpy as np
import pytest
from onnx import TensorProto

from inspector.conversion import convert
from tests.to_caffe.judges import judged, run
from tests.to_caffe.models import Model

pytestmark = pytest.mark.parametrize(
    ("target", "judge"), [judged("caffe", "numpy"), judged("caffe", "caffe")], indirect=["judge"]
)

LARGEST = np.finfo(np.float32).max
_SIZES = [0, 1e-45, 1e-38, 1e-20, 1e-7, 0.49999997, 0.5, 1, 1.5, 2.5, 6, 2**22 + 0.5, 2**23 - 0.5, 2**23 + 1, 2**24 + 2]
_SIZES += [1e20, LARGEST, np.inf]
EDGES = np.array([*_SIZES, *np.negative(_SIZES), np.nan], np.float32)

_MAGNITUDES = np.geomspace(1e-25, LARGEST / 2, 4000)
EVERYWHERE = np.array(
    [*_MAGNITUDES, *-_MAGNITUDES, *np.linspace(-12, 12, 4001), 0, np.inf, -np.inf, np.nan], np.float32
)


@pytest.fixture
def through(target, judge):
    """Gives what the converted model makes of a tensor."""
    return lambda model, output: run(convert(model.graph(output), target), model.inputs, judge)[output]


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Round", np.rint),
        ("Floor", np.floor),
        ("Ceil", np.ceil),
        ("Sign", np.sign),
        ("Abs", np.abs),
        ("IsNaN", np.isnan),
        ("IsInf", np.isinf),
    ],
)
def test_rounding_and_signs_are_exact(through, op, function):
    model, values = Model(), np.concatenate([EDGES, EVERYWHERE])
    np.testing.assert_array_equal(through(model, model.op(op, model.input(values))), function(values))


@pytest.mark.parametrize(
    ("op", "function", "error"),
    [
        ("Erf", np.vectorize(math.erf), 3e-7),
        ("Sin", np.sin, 5e-7),
        ("Cos", np.cos, 5e-7),
        ("Tan", np.tan, 1e-6),
        ("Atan", np.arctan, 4e-7),
        ("Asin", np.arcsin, 1e-6),
        ("Acos", np.arccos, 1e-6),
        ("Sinh", np.sinh, 1e-6),
        ("Cosh", np.cosh, 1e-6),
        ("Asinh", np.arcsinh, 1e-6),
        ("Acosh", np.arccosh, 1e-6),
        ("Atanh", np.arctanh, 1e-6),
    ],
)
def test_a_function_keeps_its_stated_relative_error_over_all_of_float32(through, op, function, error):
    model = Model()
    got = through(model, model.op(op, model.input(EVERYWHERE)))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, function(EVERYWHERE.astype(np.float64)).astype(np.float32), rtol=error)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Greater", np.greater),
        ("Less", np.less),
        ("GreaterOrEqual", np.greater_equal),
        ("LessOrEqual", np.less_equal),
        ("Equal", np.equal),
        ("Add", np.add),
        ("Sub", np.subtract),
    ],
)
def test_every_pair_of_edge_values(through, op, function, is_constant):
    model = Model()
    y = model.op(op, model.input(EDGES[:, None]), EDGES if is_constant else model.input(EDGES))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(through(model, y), function(EDGES[:, None], EDGES))


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(("op", "function"), [("Max", np.maximum), ("Min", np.minimum)])
def test_a_maximum_keeps_a_nan_from_either_side(through, op, function, is_constant):
    model, values = Model(), EDGES[~(abs(EDGES) < 1e-30)]
    y = model.op(op, model.input(values[:, None]), values if is_constant else model.input(values))
    np.testing.assert_array_equal(through(model, y), function(values[:, None], values))


@pytest.mark.parametrize("bounds", [(0.0, 6.0), (-1e-10, 1e-10), (1.0, np.inf), (3.0, -3.0)])
def test_clip_rounds_nothing(through, bounds):
    model = Model()
    np.testing.assert_array_equal(through(model, model.op("Clip", model.input(EDGES), *bounds)), EDGES.clip(*bounds))


def test_a_large_where_needs_no_large_table(through):
    model, values = Model(), np.random.default_rng(0).standard_normal((3, 200, 200))
    y = model.op("Where", np.tri(200, dtype=bool), model.input(values), -np.inf)
    np.testing.assert_array_equal(through(model, y), model.values[y])
    (step,) = convert(model.graph(y), "caffe").steps
    assert step.added_bytes < values.size * 4


@pytest.mark.parametrize("is_constant", [False, True])
def test_the_floor_of_a_whole_quotient_is_that_quotient(through, is_constant):
    model, divisors = Model(), np.arange(-200, 200, dtype=np.float32) * 2 + 1
    dividends = np.arange(-30, 30)[:, None] * divisors
    y = model.op("Floor", model.op("Div", model.input(dividends), divisors if is_constant else model.input(divisors)))
    np.testing.assert_array_equal(through(model, y), dividends // divisors)


@pytest.mark.parametrize(
    "later",
    [
        [("Reshape", [2, -1]), ("Floor",)],
        [("Clip", 0.0, 9.0), ("Mul", 2.0), ("Floor",)],
        [("Equal", 1.0)],
        [("Sub", 1.0), ("Less", 0.0)],
    ],
)
def test_a_quotient_is_exact_if_it_is_rounded_or_compared_some_ops_later(through, later):
    model = Model()
    y = model.op("Div", model.input(range(1, 201)), model.input(range(1, 201)))
    for op, *operands in later:
        y = model.op(op, y, *operands)
    np.testing.assert_array_equal(through(model, y), model.values[y])


@pytest.mark.parametrize(("op", "settings"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
def test_integers_divide_exactly_up_to_what_float32_holds(through, op, settings):
    model, near_limit = Model(), 2**24 - np.arange(300)
    dividends = model.input(np.concatenate([np.arange(-50, 50), near_limit, -near_limit])[:, None], np.int64)
    y = model.op(op, dividends, model.input([1, -1, 2, 3, -3, 7, 41, -97, 4099, 2**24 - 1], np.int64), **settings)
    np.testing.assert_array_equal(through(model, y), model.values[y])


def test_quantizing_rounds_halves_to_even_and_saturates(through):
    model, scale = Model(), np.float32(0.37)
    values = np.concatenate([np.arange(-300, 300, 0.5, np.float32) * scale, [1e30, -1e30, np.nan]])
    y = model.op("QuantizeLinear", model.input(values), scale, np.uint8(101))
    np.testing.assert_array_equal(through(model, y), model.values[y])


def test_a_round_trip_through_float16_rounds_and_overflows(through):
    model = Model()
    values = np.concatenate([EDGES, EVERYWHERE, 1 + np.arange(64) / 2048, [65519, 65520]])
    y = model.op("Cast", model.op("Cast", model.input(values), to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(through(model, y), values.astype(np.float32).astype(np.float16))


def test_powers_of_negative_bases_zero_one_and_infinity(through):
    model, far = Model(), [np.inf, -np.inf, np.nan]
    bases, exponents = [-2.5, -1, 0, 0.3, 1, 7, *far], [-3, -2, -0.5, 0, 0.5, 1, 2, 3, *far]
    y = model.op("Pow", model.input(np.c_[bases]), model.input(exponents))
    np.testing.assert_allclose(through(model, y), model.values[y], rtol=2e-6)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin", "Hardmax"])
def test_a_tie_goes_to_the_first_index(through, op):
    model = Model()
    y = model.op(op, model.input(np.random.default_rng(0).integers(0, 3, (5, 40))), axis=1)
    np.testing.assert_array_equal(through(model, y), model.values[y])


def test_ties_in_top_k_come_in_order(through):
    model = Model()
    _, index = model.op("TopK", model.input(np.random.default_rng(0).integers(0, 3, (5, 40))), [20], outputs=2)
    np.testing.assert_array_equal(through(model, index), model.values[index])


def test_a_maximum_of_minus_infinity_is_that(through):
    model = Model()
    y = model.op("ReduceMax", model.input(np.full((1, 2, 3, 3), -np.inf)), [2, 3])
    np.testing.assert_array_equal(through(model, y), np.full((1, 2, 1, 1), -np.inf))


def test_the_log_of_a_small_sigmoid_is_finite(through):
    model, values = Model(), np.array([-60, -20, 0, 5.0])
    y = model.op("Log", model.op("Sigmoid", model.input(values)))
    np.testing.assert_allclose(through(model, y), -np.logaddexp(0, -values), rtol=1e-5)


def test_an_integer_made_of_an_infinity_can_be_discarded(through):
    """T5 sorts distances into buckets this way, and the log of the distance 0 is minus infinity."""
    model = Model()
    x = model.input([0, -1, 1, 5, 100])
    y = model.op("Where", model.op("Less", x, 2.0), 7, model.op("Cast", model.op("Log", x), to=TensorProto.INT64))
    np.testing.assert_array_equal(through(model, y), [7, 7, 7, 1, 4])


def test_a_slice_backwards_to_the_largest_integer_reaches_the_start(through):
    model = Model()
    y = model.op("Slice", model.input(range(5)), [3], [2**63 - 1], [0], [-1])
    np.testing.assert_array_equal(through(model, y), model.values[y])


def test_resizing_leaves_the_batch_and_the_channels_alone(through):
    model, values = Model(opset=11), np.arange(36).reshape(2, 2, 3, 3)
    settings = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "ceil"}
    y = model.op("Resize", model.input(values), np.zeros(0), [1.0, 1.0, 2.0, 2.0], **settings)
    np.testing.assert_array_equal(through(model, y), model.values[y])


@pytest.mark.parametrize(
    ("op", "operands", "settings"),
    [
        ("Pad", [[0, 0, 2, 1, 0, 0, 1, 2]], {"mode": "reflect"}),
        ("Gather", [np.arange(40) * 7 % 6], {"axis": 3}),
        ("CumSum", [3], {}),
    ],
)
def test_moving_elements_does_not_spread_a_nan(through, op, operands, settings):
    model, values = Model(), np.arange(60.0).reshape(1, 2, 5, 6)
    values[0, 0, 3, 2], values[0, 1, 2, 3] = np.nan, np.inf
    y = model.op(op, model.input(values), *operands, **settings)
    np.testing.assert_array_equal(through(model, y), model.values[y])
