import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import lqspherical as lq

IRIS = lq.datasets.iris()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_each_pair_in_each_group_is_fitted_separately():
    grid = lq.plots.plot_median_pairs(IRIS, by="species", random_seed=0)
    assert (grid[2, 1].get_xlabel(), grid[2, 0].get_ylabel()) == ("sepal_width", "petal_width")
    assert [text.get_text() for text in grid[0, 2].get_legend().texts] == [*IRIS.species.unique()]
    rows = IRIS.set_index("species").loc["virginica", ["sepal_width", "petal_width"]]
    expected = lq.credible_ellipsoid(lq.sample_spatial_median(rows, random_seed=1))
    outline, center = (line.get_xydata() for line in grid[2, 1].lines[-2:])
    error = 4 * np.sqrt(2 / 4000)
    assert (np.abs(center - expected.center) < error * np.sqrt(np.diag(expected.cov))).all()
    assert_allclose(np.ptp(outline, axis=0), np.ptp(expected.outline(), axis=0), rtol=error)


def test_labels_stay_text():
    x = IRIS.iloc[:, :2].set_axis([r"$\bad$", "b"], axis=1)
    ax = lq.plots.plot_median_pairs(x, by=["_a", r"$\worse$"] * 75, draws=50)
    assert len(ax.get_legend().texts) == 2
    ax.figure.canvas.draw()  # mathtext would raise here
    lq.plots.plot_quantile_contours(x, 0.5, draws=20).figure.canvas.draw()


def test_ellipsoids_can_share_a_grid_of_projections():
    first, second = (
        lq.credible_ellipsoid(lq.sample_spatial_median(x.iloc[:, :3], random_seed=0))
        for x in (IRIS[:50], IRIS[50:])
    )
    grid = second.plot(first.plot())
    old, _, new, _ = grid[1, 1].lines
    assert_allclose(new.get_xydata(), second.project("sepal_width", "petal_length").outline())
    assert old.get_color() != new.get_color() and old.get_linestyle() != new.get_linestyle()


def test_the_contour_of_a_spherical_normal_is_the_known_circle():
    def compute_slope(radius):  # of the mean distance from a point, which is Rice distributed
        def mean(b):
            return integrate.quad(lambda r: r * stats.rice.pdf(r, b), 0, 12)[0]

        return (mean(radius + 1e-4) - mean(radius - 1e-4)) / 2e-4

    n = 4000
    radius = optimize.brentq(lambda r: compute_slope(r) - 0.5, 0.1, 3)
    x = np.random.default_rng(0).normal(size=(n, 2))
    ax = lq.plots.plot_quantile_contours(x, [0.5], affine=False, draws=200, random_seed=0)
    contour = ax.lines[0].get_xydata()
    assert_allclose(np.linalg.norm(contour, axis=1), radius, atol=4 * 1.3 / np.sqrt(n))
    band = np.linalg.norm(ax.patches[0].get_path().vertices.reshape(-1, 4, 2)[:, :3], axis=-1)
    sd = np.sqrt(lq.median_normal_limit(x, u=[0.5, 0]).cov[0, 0])
    width = np.ptp(band, axis=1).mean()
    assert width == pytest.approx(2 * 1.96 * sd, rel=0.25)  # 3.5 errors of a range of 200 draws


def test_contours_stay_in_the_range_of_columns_in_unrelated_units():
    faithful = lq.datasets.faithful() * [1, 100]
    ax = lq.plots.plot_quantile_contours(faithful, [0.5, 0.99], draws=30, random_seed=0)
    contour = ax.lines[0].get_xydata()
    assert (faithful.min() < contour.min(axis=0)).all()
    assert (contour.max(axis=0) < faithful.max()).all()
    assert len(ax.patches) == 1
    assert "too few rows" in ax.get_legend().texts[1].get_text()


@pytest.mark.parametrize(
    "plot, message",
    [
        (lambda: lq.plots.plot_quantile_contours(IRIS.iloc[:, :3]), "two columns"),
        (lambda: lq.plots.plot_quantile_contours(IRIS.iloc[:, :2], [1.5]), "levels must lie"),
        (lambda: lq.plots.plot_median_pairs(IRIS, by="kind"), "kind"),
        (lambda: lq.plots.plot_median_pairs(np.eye(3), by=["a", None, "a"]), "by has missing"),
        (lambda: lq.plots.plot_median_pairs(IRIS.iloc[:, :2], by=IRIS.species[::-1]), "indexes"),
        (lambda: lq.plots.plot_median_pairs(pd.DataFrame(np.eye(30))), "2 to 10 columns"),
    ],
)
def test_bad_input_is_rejected_by_name(plot, message):
    with pytest.raises(ValueError, match=message):
        plot()


def test_small_ellipses_get_insets_on_one_scale():
    panel = lq.plots.plot_median_pairs(IRIS.iloc[:, 2:], by="species", draws=250, random_seed=0)
    widths = [np.ptp(inset.get_xlim()) for inset in panel.child_axes]
    assert_allclose(widths, [widths[0]] * 3)
    for inset, line in zip(panel.child_axes, panel.lines[::2], strict=True):
        assert_allclose(inset.lines[0].get_xydata(), line.get_xydata())
        assert inset.get_xlim()[0] < line.get_xdata().min() < inset.get_xlim()[1]
    assert widths[0] < np.ptp(panel.get_xlim()) / 5
