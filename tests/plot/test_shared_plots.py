import io
from types import SimpleNamespace

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import sdrm
from sdrm import plot

X = np.array([10.0, 100, 1000])
GRID = np.array([[1, 2, np.inf], [0.01, np.nan, 3]])
TERMS = SimpleNamespace(
    bias=[3, 2, 1],
    var_data=[1, 1, 1],
    var_features=[0, 0, 0],
    var_data_features=[0, 0, 0],
    var_data_noise=[1, 2, 0],
    var_data_features_noise=[0, 0, 0],
)
TEXT = r"_$\cost$ <b> =1"
PLOTS = {
    "learning_curve": lambda **o: plot.learning_curve(X, GRID[0], label=TEXT, **o),
    "stacked_variances": lambda **o: plot.stacked_variances(X, TERMS, **o),
    "heat_map": lambda **o: plot.heat_map(X, [1, 2], GRID, label=TEXT, **o),
    "phase_diagram": lambda **o: plot.phase_diagram(X, [1], [[TEXT, "b", "b"]], **o),
    "density": lambda **o: plot.density(X, 1 / X, eigenvalues=X, log=True, label=TEXT, **o),
}


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize("draw", PLOTS.values(), ids=PLOTS)
def test_text_stays_text_and_no_setting_changes(draw, ax):
    before = dict(mpl.rcParams)
    assert draw(ax=ax, xlabel=TEXT, title=TEXT) is ax
    assert dict(mpl.rcParams) == before
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(drawing := io.StringIO(), format="svg")
    expected = 2 if draw is PLOTS["stacked_variances"] else 3
    assert drawing.getvalue().count(r"_$\cost$ &lt;b&gt; =1</text>") == expected


def test_without_axes_a_figure_is_made():
    ax = PLOTS["learning_curve"]()
    assert ax.figure is plt.gcf()
    plt.close(ax.figure)


def test_curves_share_their_colour_with_their_band_and_points(ax):
    errors = np.array([[3, np.inf, 1], [6, 4, 2]])
    band = (errors / 2, errors * 2)
    plot.learning_curve(X, errors, band=band, measured=[[3], [5]], measured_at=[20], ax=ax)
    plot.learning_curve(X, errors[1], ax=ax)
    first, first_points, second, second_points, later = ax.lines
    np.testing.assert_array_equal(first.get_ydata(), [3, np.nan, 1])
    assert second_points.get_xydata().tolist() == [[20, 5]]
    assert first.get_color() == first_points.get_color()
    assert mpl.colors.same_color(ax.collections[1].get_facecolor()[0, :3], second.get_color())
    assert len({line.get_color() for line in (first, second, later)}) == 3


def test_the_stack_reaches_the_excess_error_and_omits_absent_terms(ax):
    plot.stacked_variances(X, TERMS, ax=ax)
    assert len(ax.collections) == 3
    top = ax.collections[-1].get_paths()[0].vertices
    assert [top[top[:, 0] == x, 1].max() for x in X] == [5, 5, 2]


@pytest.mark.parametrize(
    ("draw", "labels", "field"),
    [
        (plot.error_terms, ["excess error", "training error", "bias²", "data"], "excess_error"),
        (plot.renormalization, ["κ₁", "df₁", "df₂", "γ₁"], "kappa_data"),
    ],
)
def test_each_part_of_a_prediction_has_its_own_colour(draw, labels, field, ax):
    theory = sdrm.predict(sdrm.Task.from_spectrum([1.0], [1.0], [50]), X, 0.1)
    mean = SimpleNamespace(**vars(theory), gcv=theory.test_error)
    stderr = SimpleNamespace(**dict.fromkeys(vars(mean), np.zeros(3)))
    draw(X, theory, simulation=SimpleNamespace(mean=mean, stderr=stderr), ax=ax)
    lines = [line for line in ax.lines if line.get_label() in labels]
    assert [line.get_label() for line in lines] == labels
    assert len({mpl.colors.to_hex(line.get_color()) for line in lines}) == len(labels)
    for line in ax.lines[:2]:  # The first curve, and its points.
        np.testing.assert_array_equal(np.float64(line.get_ydata()), getattr(theory, field))
        assert line.get_color() == lines[0].get_color()


def test_a_heat_map_centres_its_cells_and_colours_infinity_as_the_top(ax):
    plot.heat_map(X[::-1], [1, 2], GRID, ax=ax)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "linear")
    np.testing.assert_allclose(ax.get_xlim(), [10**0.5, 10**3.5])
    cells = ax.collections[0].get_array()
    assert cells[0, 0] == cells.max()
    assert cells.mask.tolist() == [[False] * 3, [False, True, False]]


def test_a_histogram_leaves_an_atom_its_share(ax):
    sample = np.r_[np.zeros(500), np.linspace(1, 2, 500)]
    plot.density([1, 2], [0.5, 0.5], eigenvalues=sample, ax=ax)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(0.5)


def test_wrong_shapes_are_refused_by_name(ax):
    with pytest.raises(ValueError, match=r"error must have shape \(curves, 3\)"):
        plot.learning_curve(X, GRID.T, ax=ax)
    with pytest.raises(ValueError, match="y by x"):
        plot.heat_map(X, [1, 2], GRID.T, ax=ax)
