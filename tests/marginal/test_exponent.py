import numpy as np
import pymc as pm
import pytest
from helpers import DARWIN, STACKLOSS, assert_agrees, assert_mean, sample
from scipy import special, stats

import lqspherical as lq


def test_a_list_of_exponents_is_weighted_by_evidence():
    weights = special.softmax([-71.76183825, -72.78614322, -74.72868634])
    fit = lq.QPosterior(DARWIN, q=[1, 2, np.inf])
    np.testing.assert_allclose(fit.table["posterior"], weights, rtol=1e-7)
    assert fit.mean() == pytest.approx(weights @ [24.65713296, 20.93333333, 4])
    assert fit.q_cdf(2) == pytest.approx(weights[:2].sum())


@pytest.mark.parametrize(
    ("x", "prior", "distribution"),
    [
        (DARWIN, None, stats.pareto(1, scale=0.5)),
        (DARWIN, pm.Uniform.dist(1, 3), stats.uniform(1, 2)),
        (DARWIN, pm.LogNormal.dist(1, 0.1), stats.lognorm(0.1, scale=np.e)),
        (DARWIN, pm.Uniform.dist(0.5, 1000), stats.uniform(0.5, 999.5)),
        (DARWIN, pm.Pareto.dist(0.2, 0.5), stats.pareto(0.2, scale=0.5)),
        (stats.gennorm(3).rvs(150, random_state=1), None, stats.pareto(1, scale=0.5)),
    ],
)
def test_the_posterior_of_q_matches_a_fine_grid(x, prior, distribution):
    fit = lq.QPosterior(x, q=prior)
    edges = np.linspace(0, 1, 61)[:, None] ** 2
    nodes, masses = np.polynomial.legendre.leggauss(3)
    widths = np.diff(edges, axis=0)
    levels = (edges[:-1] + widths * (nodes + 1) / 2).ravel()
    parts = [lq.MarginalPosterior(x, q=q) for q in distribution.ppf(levels)]
    log_joint = [part.log_evidence() for part in parts] + np.log(widths * masses / 2).ravel()
    weights = special.softmax(log_joint)
    below = np.cumsum(weights)[2:-1:3]
    np.testing.assert_allclose(fit.q_cdf(distribution.ppf(edges[1:-1, 0])), below, atol=1e-3)
    assert fit.log_evidence() == pytest.approx(special.logsumexp(log_joint), abs=1e-3)
    lower = fit.interval()["lower"]
    assert weights @ [part.cdf(lower) for part in parts] == pytest.approx(0.025, abs=1e-4)
    draws = fit.sample(random_seed=1).posterior
    for edge in np.searchsorted(below, [0.1, 0.5, 0.8]):
        assert_mean(draws["q"] < distribution.ppf(edges[1 + edge, 0]), below[edge])
    # The draws are joint: μ among those with a small q is that of the grid's small q.
    half = 3 * (1 + np.searchsorted(below, 0.5))
    centred = [part.mean() - fit.mean() for part in parts[:half]]
    is_small = draws["q"] < distribution.ppf(edges[half // 3, 0])
    assert_mean((draws["mu"] - fit.mean()) * is_small, weights[:half] @ centred)


@pytest.mark.parametrize("data", [(DARWIN,), STACKLOSS], ids=["location", "regression"])
def test_a_model_with_random_q_agrees(data):
    build = lq.models.location if len(data) == 1 else lq.models.regression
    idata = sample(build(*data, q=pm.Pareto.dist(alpha=1, m=0.5)), draws=2000)
    assert_agrees(idata, lq.QPosterior(*data))


def test_a_prior_with_much_mass_near_zero_is_rejected():
    with pytest.raises(ValueError, match=r"stay above 0\.25"):
        lq.QPosterior(DARWIN, q=pm.Exponential.dist(1))
