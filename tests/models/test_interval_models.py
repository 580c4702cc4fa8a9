"""Models of rounded and censored responses, against the direct posterior and SciPy."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import assert_agrees, density, logp, sample
from interval_oracle import compute_log_likelihood, get_errors, simulate_rounded_line
from scipy import stats

import lqspherical as lq
from lqspherical.numerics.graphs import NUMPY_MODE

DATA = simulate_rounded_line(25, 1)
DATA["y"][3] = np.nan
BOUNDS = {"resolution": 1, "censor_limits": (-1, None)}
LOWER = np.array([0.1, -0.3, 0.2, -0.5, -np.inf, 0.4, -np.inf, 0.7])
UPPER = np.array([0.1, -0.299, 0.6, 2.5, 0.3, np.inf, np.inf, 0.8])
FAMILIES = {
    **{
        f"q={q}": (lambda mu, q=q: lq.ExponentialPower.dist(mu, 1, q), get_errors(q))
        for q in (0.5, 2, 3, np.inf)
    },
    "Student": (lambda mu: pm.StudentT.dist(3, mu=mu), stats.t(3)),
    "Laplace": (lambda mu: pm.Laplace.dist(mu, 1), stats.laplace()),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_log_probability_and_its_gradient_match_scipy(name):
    build, errors = FAMILIES[name]
    mu = pt.dscalar()
    total = pm.logp(lq.IntervalCensored.dist(build(mu), LOWER, UPPER), np.full(8, 0.1)).sum()
    grid = 0.25 + np.array([-1e-5, 0, 1e-5])
    expected = compute_log_likelihood(errors, LOWER, UPPER, grid, np.zeros(1))[:, 0]
    value, gradient = pt.stack([total, pt.grad(total, mu)]).eval({mu: 0.25}, mode=NUMPY_MODE)
    assert value == pytest.approx(expected[1], abs=1e-8)
    assert gradient == pytest.approx((expected[2] - expected[0]) / 2e-5, abs=1e-4)


def test_a_remote_interval_does_not_underflow():
    dist = lq.IntervalCensored.dist(lq.ExponentialPower.dist(0, 1, 2), [100, -101], [101, -100])
    np.testing.assert_allclose(logp(dist, np.zeros(2)), stats.norm.logsf(100))


def test_invalid_arguments_are_rejected():
    with pytest.raises(TypeError, match="dist must be"):
        lq.IntervalCensored.dist(pm.Gamma.dist(2, 1), 0, 1)
    with pytest.raises(ValueError, match="lower must be at most upper"):
        lq.IntervalCensored.dist(pm.Normal.dist(), 1, 0)
    with pm.Model(), pytest.raises(ValueError, match="needs observed="):
        lq.IntervalCensored("y", pm.Normal.dist(), 0, 1)


def test_the_model_has_the_interval_likelihood_and_the_prior_of_the_theorem():
    x = np.array([10.0, 10, 12, 11, 9])
    model = lq.models.location(x, q=1.5, resolution=1)
    point = np.array([10.3]), np.log([0.7])
    expected = compute_log_likelihood(get_errors(1.5), x - 0.5, x + 0.5, *point).item() - np.log(
        0.7
    )
    assert density(model, mu=10.3, tau=0.7) == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [
        {"q": 1},
        {"q": np.inf},
        # The theorem: latent responses under any generator give the same posterior.
        {"q": 1, "g": lq.generators.StudentT(nu=3)},
        {"q": 1, "g": lq.generators.PearsonII(m=2)},
        {"q": 1, "g": lq.generators.Kotz(m=2, s=1.5)},
        {"q": 1, "collapsed": True},
    ],
    ids=str,
)
def test_nuts_agrees_with_the_direct_posterior(options):
    model = lq.models.regression("y ~ x", DATA, **options, **BOUNDS)
    idata = sample(model, chains=2)
    assert_agrees(idata, lq.MarginalPosterior("y ~ x", DATA, q=options["q"], **BOUNDS))
    assert idata.posterior["y_missing"].coords["missing"].values.tolist() == [3]


def test_separate_modes_are_rejected_for_nuts():
    x = np.repeat([1, 2, 3, 4, 5], [300, 300, 100, 300, 300])
    with pytest.raises(lq.MultimodalPosteriorError, match="Use MarginalPosterior"):
        lq.models.location(x, q=0.5, resolution=1)
