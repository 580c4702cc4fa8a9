import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lqspherical as lq

G = lq.generators


@pytest.mark.parametrize("q", [0.1, 0.5, 1, 3, np.inf])
def test_an_isodensity_curve_is_the_closed_unit_sphere(q):
    _, ax = plt.subplots()
    assert lq.plots.plot_isodensity(q, ax=ax) is ax
    curve = ax.lines[0].get_xydata()
    assert_allclose(np.linalg.norm(curve, q, axis=1), 1)
    assert_allclose([curve.min(axis=0), curve.max(axis=0)], [[-1, -1], [1, 1]])
    assert_allclose(curve[0], curve[-1])


def test_curves_differ_by_more_than_colour():
    assert len({line.get_linestyle() for line in lq.plots.plot_isodensity([1, 2, 3, 4]).lines}) == 4


def test_each_panel_has_its_generators_radius():
    panels = lq.plots.plot_generators([G.Independent(), G.PearsonII(2)], q=1, random_seed=0)
    for panel, expected in zip(panels, [stats.gamma(2, scale=2), stats.beta(2, 3)], strict=True):
        radii = np.abs(panel.collections[0].get_offsets().data).sum(axis=1)
        assert stats.kstest(radii * expected.median(), expected.cdf).pvalue > 1e-3
    assert panels[0].get_xlim() == panels[1].get_xlim()


def test_the_curves_of_g_and_of_the_radius_are_those_of_the_gamma_distribution():
    left, right = lq.plots.plot_radius([G.Independent()], n=3, q=1)
    expected, (r, g) = stats.gamma(3, scale=2), left.lines[0].get_data()
    slope = np.polyfit(r, np.log(g), 1)[0]
    median = -2 * slope  # g(r) ∝ exp(−r / 2), in units of the median
    assert abs(expected.cdf(median) - 0.5) < 4 * 0.5 / np.sqrt(20_000)
    assert_allclose(g, np.exp(slope * (r - 1)))
    assert_allclose(right.lines[0].get_ydata(), median * expected.pdf(median * r))


def test_draws_are_seeded_and_titles_stay_text():
    panels = [lq.plots.plot_generators({r"$\no$": G.StudentT(3)}, random_seed=1)[0] for _ in "ab"]
    assert_array_equal(*(panel.collections[0].get_offsets() for panel in panels))
    panels[0].figure.canvas.draw()
    assert panels[0].get_title() == r"\$\no\$"


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="q must be positive"):
        lq.plots.plot_isodensity([1, 0])
    with pytest.raises(ValueError, match="q is empty"):
        lq.plots.plot_isodensity([])
    with pytest.raises(ValueError, match="generators must be a list"):
        lq.plots.plot_generators(G.Independent())
    with pytest.raises(ValueError, match="ax must hold 2 axes, not 1"):
        lq.plots.plot_generators([G.Independent()] * 2, ax=plt.gca())
