"""The plots of a regression across levels."""

import numpy as np
import pytest

import lqspherical as lq
from lqspherical.plots import plot_quantile_coefficients, plot_quantile_curves

IRIS = lq.datasets.iris().rename(columns={"sepal_length": "$y^$"})
FIT = lq.BootstrapPosterior("`$y^$` ~ np.log(petal_length) + species", IRIS, level=[0.75, 0.25])


def test_the_coefficients_panels_show_the_summary_by_rising_level():
    panels = plot_quantile_coefficients(FIT, prob=0.8)
    rows = FIT.summary(0.8).xs("np.log(petal_length)", level=1).sort_index()
    assert len(panels) == 4
    np.testing.assert_array_equal(panels[1].lines[0].get_xydata(), rows["median"].reset_index())
    band = panels[1].collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*rows["lower"], *rows["upper"]}
    panels[0].figure.canvas.draw()


def test_the_curves_are_the_fitted_ones_with_the_other_predictors_held():
    ax = plot_quantile_curves(FIT, at={"species": "virginica"})
    grid, upper = ax.lines[0].get_data()
    expected = FIT.fitted({"petal_length": grid, "species": "virginica"}).loc[0.75, "median"]
    np.testing.assert_allclose(upper, expected)
    assert "species = virginica" in ax.get_title()
    ax.figure.canvas.draw()


def test_one_level_from_arrays_has_a_curve_but_no_panels():
    fit = lq.BootstrapPosterior(IRIS.sepal_width, np.c_[np.ones(150), IRIS.petal_length])
    assert len(plot_quantile_curves(fit).lines) == 1
    with pytest.raises(ValueError, match="several levels"):
        plot_quantile_coefficients(fit)


def test_unknown_names_are_rejected_with_the_known_ones():
    with pytest.raises(ValueError, match="petal_length"):
        plot_quantile_curves(FIT, "species")
    with pytest.raises(ValueError, match="'kind', but the others are 'species'"):
        plot_quantile_curves(FIT, at={"kind": "setosa"})
    with pytest.raises(ValueError, match="Intercept"):
        plot_quantile_coefficients(FIT, coef="slope")


def test_an_unsupported_level_has_an_estimate_and_no_band():
    fit = lq.BootstrapPosterior("foodexp ~ income", lq.datasets.engel(), level=[0.3, 0.5, 0.995])
    [panel] = plot_quantile_coefficients(fit, coef="income")
    assert panel.collections[0].get_paths()[0].vertices[:, 0].max() == 0.5
    estimate = fit.estimate().loc[0.995, "income"]
    np.testing.assert_array_equal(panel.lines[1].get_xydata(), [[0.995, estimate]])
    ax = plot_quantile_curves(fit)
    assert ax.collections[1].get_paths() == []
    assert ax.get_legend().texts[-1].get_text() == "estimate, no interval"
