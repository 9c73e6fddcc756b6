"""The plots show the values that they are given."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import inspector
from inspector import examples
from inspector.drawing import plots
from inspector.drawing.pair import Pair
from inspector.drawing.plots.layer import MAX_POINTS

LAYER_PLOTS = (plots.feature_maps, plots.histograms, plots.scatter, plots.error_by_channel)


@pytest.fixture
def sides():
    """They differ by 2 at [1, 3, 4, 5], and by 0.5 at [0, 1, 0, 0]."""
    a = np.random.default_rng(0).integers(-9, 9, (2, 4, 6, 7)).astype(np.float32)
    b = a.copy()
    b[1, 3, 4, 5] += 2
    b[0, 1, 0, 0] -= 0.5
    return a, b


def lines(figure):
    return {line.get_label(): line for line in figure.axes[0].lines}


def test_error_by_depth_has_both_curves_and_rings_the_culprit():
    report = inspector.compare(inspector.convert(examples.classifier(), "caffe", rules=examples.wrong_rules()))
    drawn, pool = lines(plots.error_by_depth(report)), report.layer("pool")
    assert list(drawn["culprit"].get_xdata()) == [pool.index]
    assert list(np.flatnonzero(drawn["isolated"].get_ydata() > 1e-3)) == [pool.index]
    assert drawn["isolated"].get_ydata()[pool.index] == pool.isolated.max_rel
    assert (drawn["accumulated"].get_ydata()[pool.index :][:4] > 1e-3).all()


def test_feature_maps_open_on_the_worst_element(sides):
    a, b = sides
    left, right, difference = plots.feature_maps(a, b).axes
    assert left.get_title() == "A, channel 3"
    np.testing.assert_array_equal(left.images[0].get_array(), a[1, 3])
    np.testing.assert_array_equal(right.images[0].get_array(), b[1, 3])
    np.testing.assert_array_equal(difference.images[0].get_array(), (b - a)[1, 3])
    assert left.images[0].get_clim() == right.images[0].get_clim()
    assert difference.lines[0].get_xydata().tolist() == [[5, 4]]


def test_feature_maps_take_a_channel_and_its_axis(sides):
    a, b = (side.transpose(0, 2, 3, 1) for side in sides)
    left, _, difference = plots.feature_maps(a, b, channel=1, axis=-1).axes
    np.testing.assert_array_equal(left.images[0].get_array(), a[0, :, :, 1])
    assert difference.images[0].get_clim() == (-2, 2)


def test_a_large_difference_map_keeps_a_fault_of_one_row():
    a, b = np.zeros((2, 1, 2, 1000, 1000), np.float32)
    b[0, 1, -1] = -3
    image = plots.feature_maps(a, b).axes[2].images[0]
    shown = image.get_array()
    assert len(shown) <= 200 and (shown[-1] == -3).all() and not shown[:-1].any()
    assert list(image.get_extent()) == [-0.5, 999.5, 999.5, -0.5]


def test_a_nan_on_one_side_is_the_worst_element_and_on_both_is_none(sides):
    a, b = sides
    a[0, 0, 0, 0] = b[0, 0, 0, 0] = np.nan
    assert Pair(a, b).worst() == (1, 3, 4, 5)
    b[0, 2, 1, 1] = np.nan
    assert Pair(a, b).worst() == (0, 2, 1, 1)


def test_error_by_channel(sides):
    largest, mean = (patch.get_data().values for patch in plots.error_by_channel(*sides).axes[0].patches)
    assert largest.tolist() == [0, 0.5, 0, 2]
    np.testing.assert_allclose(mean, largest / (2 * 6 * 7))


def test_histograms_share_their_bins_and_count_every_element(sides):
    in_a, in_b = (patch.get_data() for patch in plots.histograms(sides[0], sides[1] + 50, bins=10).axes[0].patches)
    np.testing.assert_array_equal(in_a.edges, in_b.edges)
    assert in_a.values[:5].sum() == in_b.values[5:].sum() == sides[0].size


def test_a_large_scatter_keeps_the_one_wrong_element():
    a = np.linspace(0, 1, 50 * MAX_POINTS)
    b = a.copy()
    b[123_456] = 7
    points = plots.scatter(a, b).axes[0].lines[-1].get_xydata()
    assert len(points) <= MAX_POINTS and [a[123_456], 7] in points.tolist()


def test_a_plot_draws_on_the_callers_axes(sides):
    figure = Figure()
    axes = figure.subplots(1, 4)
    assert plots.feature_maps(*sides, ax=axes[:3]) is plots.scatter(*sides, ax=axes[3]) is figure
    assert axes[0].images and axes[3].lines


AWKWARD = {
    "scalars": (np.float32(1), np.float32(2)),
    "empty": (np.zeros((0, 7)), np.zeros((0, 7))),
    "empty on one side": (np.ones((1, 1, 2, 7)), np.zeros((1, 1, 0, 7))),
    "other ranks": (np.ones((1, 3, 4, 4)), np.ones((3, 16))),
    "no finite value": (np.full((1, 2, 3, 3), np.nan), np.full((1, 2, 3, 3), -np.inf)),
    "stand-ins": (np.array([-3.4e38, 1, 3.4e38], "f4"), np.array([3.4e38, 1, -3.4e38], "f4")),
    "flags": (np.eye(3, dtype=bool), np.ones((3, 3), bool)),
    "one large value": (np.full((2, 2, 2, 2, 2), 2**60), np.full((2, 2, 2, 2, 2), 2**60)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("arrays", AWKWARD.values(), ids=AWKWARD)
def test_awkward_tensors_are_drawn_without_a_warning(arrays):
    for plot in LAYER_PLOTS:
        stream = io.BytesIO()
        plot(*arrays).savefig(stream, format="png", dpi=30)
        assert stream.getvalue().startswith(b"\x89PNG")


def test_differing_shapes_are_said():
    texts = plots.feature_maps(np.ones((1, 2, 4, 4)), np.ones((1, 2, 5, 5))).axes[2].texts
    assert texts[0].get_text() == "The shapes differ:\n1×2×4×4 in A\n1×2×5×5 in B"


def test_bad_arguments_are_named(sides):
    with pytest.raises(inspector.InputError, match="no channel 4"):
        plots.feature_maps(*sides, channel=4)
    with pytest.raises(inspector.InputError, match="no axis 4"):
        plots.error_by_channel(*sides, axis=4)
    with pytest.raises(inspector.InputError, match="Only real numbers"):
        plots.scatter(["a"], ["b"])
