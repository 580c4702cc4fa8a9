import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import lqspherical as lq

X = lq.datasets.darwin()
STACK, FORMULA = lq.datasets.stackloss(), "stack_loss ~ air_flow + water_temp"


def test_each_curve_is_the_normalised_power_of_its_norm():
    exponents = [0.5, 1, 2, np.inf]
    for q, line in zip(exponents, lq.plots.plot_q_sensitivity(X, q=exponents).lines, strict=True):
        mu, density = line.get_data()
        kernel = np.linalg.norm(X.to_numpy() - mu[:, None], q, axis=1) ** -15.0
        assert_allclose(density, kernel / np.trapezoid(kernel, mu), rtol=0.01)
        assert {23, 24, 28} <= set(mu)  # the cusps


def test_a_coefficients_curve_is_students_t_at_q_2():
    fit = smf.ols(FORMULA, STACK).fit()
    expected = stats.t(fit.df_resid, fit.params["water_temp"], fit.bse["water_temp"])
    [line] = lq.plots.plot_q_sensitivity(FORMULA, STACK, q=2, coef="water_temp").lines
    assert_allclose(line.get_ydata(), expected.pdf(line.get_xdata()), atol=0.07)


def test_a_prior_reaches_the_curve():
    [line] = lq.plots.plot_q_sensitivity(X, q=2, prior=pm.Uniform.dist(0, 10)).lines
    assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(0.998, abs=0.002)
    assert 0 <= line.get_xdata().min() < line.get_xdata().max() <= 10


def test_the_density_of_inverse_q_is_the_prior_times_the_evidence():
    fit = lq.QPosterior(X, q=pm.Uniform.dist(1, 4))
    ax = lq.plots.plot_q_posterior(fit)
    (inverse, posterior), (_, prior) = (line.get_data() for line in ax.lines)
    assert_allclose(prior, 1 / (3 * inverse**2), rtol=1e-4)
    evidence = [lq.MarginalPosterior(X, q=1 / x).log_evidence() for x in inverse[::800]]
    expected = prior[::800] * np.exp(np.array(evidence) - fit.log_evidence())
    assert_allclose(posterior[::800], expected, rtol=1e-3)
    assert [ax.xaxis.get_major_formatter()(x) for x in (0, 0.5, 2)] == ["∞", "2", "0.5"]


def test_a_list_of_exponents_gives_bars():
    fit = lq.QPosterior(X, q=[np.inf, 1])
    ax = lq.plots.plot_q_posterior(fit)
    assert_allclose([bar.get_height() for bar in ax.patches], [*fit.table["posterior"], 0.5, 0.5])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "∞"]


def test_influence_follows_the_mean_at_q_2_and_is_bounded_at_q_1():
    x = X.set_axis(list("abcdefghijklmno")).rename(r"$\no$")
    ax = lq.plots.plot_influence(x, row="c", values=[1000, -1000, 0], prob=0.8)
    moved = np.array([x.mask(x.index == "c", value) for value in (-1000, 0, 1000)])
    assert_allclose(ax.lines[1].get_ydata(), moved.mean(axis=1))
    assert np.ptp(ax.lines[0].get_ydata()) < 10
    band = ax.collections[1].get_paths()[0].vertices
    limits = stats.t.interval(0.8, 14, moved[1].mean(), stats.sem(moved[1]))
    assert_allclose(np.unique(band[band[:, 0] == 0, 1]), limits)
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.lines[2].get_xdata()[0]) == (r"\$\no\$ in row c", X[2])
    assert (x.to_numpy() == lq.datasets.darwin()).all()


def test_influence_in_a_regression_moves_the_worst_row_and_allows_gaps():
    data = STACK.assign(stack_loss=STACK.stack_loss.mask(STACK.index == 5))
    ax = lq.plots.plot_influence(FORMULA, data, q=2, coef="air_flow")
    row = smf.ols(FORMULA, data).fit().resid.abs().idxmax()
    assert ax.get_xlabel() == f"stack_loss in row {row}"
    data.loc[row, "stack_loss"], slope = ax.lines[0].get_xydata()[-1]
    assert slope == pytest.approx(smf.ols(FORMULA, data).fit().params["air_flow"])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="coef must be one of 'Intercept', 'air_flow'"):
        lq.plots.plot_q_sensitivity(FORMULA, STACK)
    with pytest.raises(ValueError, match="coef is for a regression"):
        lq.plots.plot_q_sensitivity(X, coef="a")
    with pytest.raises(ValueError, match="row must be the label"):
        lq.plots.plot_influence(X, row=15)
    with pytest.raises(ValueError, match="constant"):
        lq.plots.plot_influence(pd.Series([1, 1, 1]))
    with pytest.raises(TypeError, match="fit must be a QPosterior"):
        lq.plots.plot_q_posterior(X)
