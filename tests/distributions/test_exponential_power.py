import mpmath
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import ALPHA, Z, draw, logp
from hypothesis import given
from hypothesis import strategies as st
from pymc.testing import BaseTestDistributionRandom, assert_support_point_is_expected
from scipy import stats

import lqspherical as lq
from lqspherical.numerics.graphs import NUMPY_MODE, evaluate

EP = lq.ExponentialPower.dist


class TestAsPyMCDistribution(BaseTestDistributionRandom):
    pymc_dist = lq.ExponentialPower
    pymc_dist_params = expected_rv_op_params = {"mu": 1.0, "inv_scale": 2.0, "q": 1.5}  # noqa: RUF012
    checks_to_run = ("check_pymc_params_match_rv_op", "check_rv_size")


def test_support_point_is_the_location():
    with pm.Model() as model:
        lq.ExponentialPower("x", mu=[1, 2], q=0.5, shape=(3, 2))
    assert_support_point_is_expected(model, np.tile([1, 2], (3, 1)))


@pytest.mark.parametrize("q", [0.2, 1, 1.5, 2, 9, np.inf])
def test_the_documented_conversion_matches_scipy(q):
    reference = stats.gennorm(q, 1, 3) if q < np.inf else stats.uniform(-2, 6)
    dist = EP(mu=1, inv_scale=2 ** (1 / q) / 3, q=q)
    x = np.array([-4, -1.5, 1, 1.01, 3.9, 4.5])
    p = np.array([1e-9, 0.2, 0.5, 0.9])
    np.testing.assert_allclose(logp(dist, x), reference.logpdf(x))
    np.testing.assert_allclose(np.exp(evaluate(pm.logcdf(dist, x))), reference.cdf(x))
    np.testing.assert_allclose(evaluate(pm.icdf(dist, p)), reference.ppf(p), rtol=1e-6)
    np.testing.assert_allclose(logp(EP(mu=1, sigma=reference.std(), q=q), x), reference.logpdf(x))
    assert stats.kstest(draw(EP(1, 2 ** (1 / q) / 3, q, size=20_000)), reference.cdf).pvalue > ALPHA


def test_far_tail_and_large_q():
    assert evaluate(pm.logcdf(EP(q=4), -10)) == pytest.approx(-5008.369214557592, rel=1e-13)
    assert np.exp(evaluate(pm.logcdf(EP(q=1000), 0.3))) == pytest.approx(0.6499824879849736)
    assert evaluate(pm.icdf(EP(q=1000), 0.6499824879849736)) == pytest.approx(0.3)


@given(st.floats(-1, 4), st.floats(-60, 9))
def test_logcdf_matches_mpmath(log_q, log_power):
    q = 10**log_q
    z = float(np.exp(log_power / q))
    with mpmath.workdps(60):
        tail = mpmath.gammainc(1 / mpmath.mpf(q), mpmath.mpf(z) ** q / 2, regularized=True) / 2
        expected = [float(mpmath.log(tail)), float(mpmath.log1p(-tail))]
    np.testing.assert_allclose(evaluate(pm.logcdf(EP(q=q), [-z, z])), expected, 1e-8, 1e-300)


@pytest.mark.parametrize("q", [0.25, 1, 2, 30])
def test_both_tails_and_their_derivatives_match_mpmath(q):
    sizes = np.array([1e-30, 1, 100, 1100, 1e5]) ** (1 / q)
    points = np.r_[-sizes, 0, sizes[:3]]
    expected = []
    with mpmath.workdps(60):
        shape = 1 / mpmath.mpf(q)
        for point in points:
            argument = abs(mpmath.mpf(point)) ** q / 2
            tail = mpmath.gammainc(shape, argument, regularized=True) / 2
            cdf = tail if point < 0 else 1 - tail
            pdf = mpmath.exp(-argument) / (2 ** (1 + shape) * mpmath.gamma(1 + shape))
            expected.append([float(mpmath.log(cdf)), float(pdf / cdf)])
    z = pt.dvector()
    for graph in (pm.logcdf(EP(q=q), z), pm.logccdf(EP(q=q), -z)):
        function = pm.compile([z], [graph, pt.grad(graph.sum(), z)], mode=NUMPY_MODE)
        np.testing.assert_allclose(np.transpose(function(points)), expected, rtol=1e-10)


@pytest.mark.parametrize("q", [0.5, 1, 2, np.inf])
def test_infinite_values_have_exact_probabilities_and_no_gradient(q):
    inv_scale = pt.dscalar()
    cdf = pm.logcdf(EP(1, inv_scale, q), [-np.inf, np.inf]).exp()
    function = pm.compile([inv_scale], [cdf, pt.grad(cdf.sum(), inv_scale)], mode=NUMPY_MODE)
    assert np.hstack(function(2.0)).tolist() == [0, 1, 0]


def test_draws_have_tails_and_do_not_underflow():
    p = 0.007967809325280566
    assert abs(np.mean(np.abs(draw(EP(q=1.5, size=200_000))) > 4) - p) < Z * np.sqrt(p / 200_000)
    assert np.all(draw(EP(q=1000, size=5000)) != 0)


def test_it_can_be_truncated_and_censored():
    reference = stats.gennorm(1.5, 0, 2 ** (1 / 1.5))
    base = EP(q=1.5)
    truncated = pm.Truncated.dist(base, -1, 2, size=5000)
    mass = reference.cdf(2) - reference.cdf(-1)
    np.testing.assert_allclose(logp(truncated, 0.3), reference.logpdf(0.3) - np.log(mass))
    scores = (reference.cdf(pm.draw(truncated, random_seed=1)) - reference.cdf(-1)) / mass
    assert stats.kstest(scores, "uniform").pvalue > ALPHA
    censored = logp(pm.Censored.dist(base, -1, 2), [-1, 0.3, 2])
    np.testing.assert_allclose(
        censored, [reference.logcdf(-1), reference.logpdf(0.3), reference.logsf(2)]
    )


@pytest.mark.parametrize("function", [pm.logp, pm.logcdf])
def test_gradients_are_finite_at_the_centre_and_in_the_tails(function):
    point = pt.dvector()
    total = function(EP(point[0], point[1], point[2]), [0.0, 1e-30, -30.0, 30.0]).sum()
    gradient = pm.compile([point], pt.grad(total, point), mode=NUMPY_MODE)
    assert np.isfinite([gradient([0, 1, q]) for q in (0.5, 1, 3)]).all()


def test_scale_arguments_are_checked():
    with pytest.raises(TypeError, match="inv_scale=, not tau="):
        EP(tau=1)
    with pytest.raises(ValueError, match="not both"):
        EP(inv_scale=1, sigma=1)
