import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import DARWIN, STACKLOSS, Z
from scipy import integrate, stats

import lqspherical as lq

#: The documented relative Monte Carlo error of a reliable tail probability.
RELIABLE_ERROR = 0.05


def test_at_q_2_tail_probabilities_are_those_of_studentized_residuals():
    formula = STACKLOSS[0]
    data = STACKLOSS[1].rename(lambda row: f"day {row + 1}")
    ols = smf.ols(formula, data).fit()
    fit = lq.MarginalPosterior(formula, data)
    expected = ols.outlier_test()["unadj_p"]
    pd.testing.assert_series_equal(fit.residuals()["tail_probability"], expected, check_names=False)
    np.testing.assert_allclose(fit.residuals()["residual"], ols.resid)
    result = lq.residuals(fit.sample(random_seed=1), lq.models.regression(formula, data))
    assert result["reliable"].sum() >= 19
    ratios = (result["tail_probability"] / expected)[result["reliable"]]
    assert np.all(np.abs(np.log(ratios)) < Z * RELIABLE_ERROR)


def test_an_influential_row_is_flagged_as_unreliable_in_a_models_draws():
    x = DARWIN.where(DARWIN.index != 1, -1e4)
    result = lq.residuals(lq.MarginalPosterior(x).sample(random_seed=1), lq.models.location(x))
    assert result.index[~result["reliable"]].tolist() == [1]


@pytest.mark.parametrize("outlier", [-200, -1e9])
def test_an_outlier_gets_its_tail_probability_from_a_fit_without_it(outlier):
    x = DARWIN.where(DARWIN.index != 1, outlier)
    rest = x.drop(1)
    t = (outlier - rest.mean()) / (rest.std() * np.sqrt(1 + 1 / 14))
    for fit, error in [(lq.MarginalPosterior(x), 1e-6), (lq.QPosterior(x, q=[2]), 0.05)]:
        result = fit.residuals()
        assert result["reliable"].all()
        assert result["tail_probability"][1] == pytest.approx(2 * stats.t(13).cdf(t), error, 0)


def test_tail_probabilities_at_q_1_are_integrals_of_the_evidence():
    x = DARWIN.where(DARWIN.index != 1, -300.0).to_numpy()
    result = lq.MarginalPosterior(x, q=1).residuals()["tail_probability"]
    for row in (0, 1):
        base = lq.MarginalPosterior(np.delete(x, row), q=1).log_evidence()

        def density(value, row=row, base=base):
            moved = np.where(np.arange(15) == row, value, x)
            return np.exp(lq.MarginalPosterior(moved, q=1).log_evidence() - base)

        ends = (x[row], x[row] + 2000) if x[row] > 24 else (x[row] - 2000, x[row])
        expected = 2 * integrate.fixed_quad(np.vectorize(density), *ends, n=40)[0]
        assert result[row] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("q", [1, 2])
def test_a_row_that_alone_determines_a_coefficient_has_no_tail_probability(q):
    data = pd.DataFrame({"y": DARWIN, "g": ["rare"] + ["usual"] * 14})
    result = lq.MarginalPosterior("y ~ g", data, q=q).residuals()
    assert result.index[result["tail_probability"].isna()].tolist() == [0]
    assert result.index[~result["reliable"]].tolist() == [0]


def test_missing_responses_do_not_change_an_outliers_tail_probability():
    x = pd.Series([-0.3, 0.1, 0.4, 0.9, -0.6, 0.2, 6])
    fit, complete = (lq.MarginalPosterior(z, q=1.5) for z in (x.reindex(range(30)), x))
    idata = fit.sample(2500, random_seed=1)
    result = lq.residuals(idata, fit).loc[6, "tail_probability"]
    # The pooled weights lie in (0, 1), so 10,000 draws leave an error of about 1%.
    assert result == pytest.approx(complete.residuals().loc[6, "tail_probability"], rel=0.05)


@pytest.mark.parametrize("q", [1, 2])
def test_an_autoregression_has_innovation_residuals_at_any_q(q):
    huron = lq.datasets.huron()
    draws = {"rho": np.full((1, 5), 0.8), "beta": np.tile([579.0, 0], (1, 5, 1))}
    table = lq.residuals(draws, lq.models.ar1("level ~ year", huron, q=q))
    errors = huron["level"].to_numpy() - 579
    innovations = np.r_[0.6 * errors[0], errors[1:] - 0.8 * errors[:-1]]
    np.testing.assert_allclose(table["innovation"], innovations)
    if q == 1:  # an innovation's size, given the others, has a Lomax distribution
        sizes = np.abs(innovations)
        expected = stats.lomax(len(sizes) - 1, scale=sizes.sum() - sizes).sf(sizes)
        np.testing.assert_allclose(table["tail_probability"], expected)
