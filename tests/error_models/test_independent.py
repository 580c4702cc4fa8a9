import mpmath
import numpy as np
import pytest
from helpers import ALPHA
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lqspherical.error_models.base import ErrorScales
from lqspherical.error_models.bounded import BoundedErrors
from lqspherical.error_models.exponential_power import compute_log_exceedance
from lqspherical.error_models.independent import ExponentialPowerErrors, StudentTErrors

SCALE = 3.0
FAMILIES = [
    (StudentTErrors, 4.0, stats.t(4, scale=SCALE)),
    (ExponentialPowerErrors, np.inf, stats.uniform(-SCALE, 2 * SCALE)),
    *[(ExponentialPowerErrors, q, stats.gennorm(q, scale=SCALE)) for q in (0.4, 1.0, 2.0, 7.0)],
]
ERRORS = np.array([-2.5, -0.1, 0, 0.7, 2.9, 1.0, -1.0])
LOWER = np.array([-2.8, -0.6, -np.inf, 0.7, 2.9, -2.0, -1.0])
UPPER = np.array([-2.0, 0.4, 0.0, np.inf, 2.95, np.inf, -1.0])


def build_errors(family, shape, errors=ERRORS):
    return family(errors[None] / SCALE, ErrorScales(SCALE), shape)


def build_bounded_errors(latent, lower, upper):
    return BoundedErrors.from_bounds(latent, np.zeros((1, 1)), lower, upper)


@pytest.mark.parametrize(("family", "shape", "expected"), FAMILIES)
def test_independent_errors_match_scipy(family, shape, expected):
    errors = build_errors(family, shape)
    rng = np.random.default_rng(1)
    np.testing.assert_allclose(errors.conditional_logp()[0], expected.logpdf(ERRORS))
    np.testing.assert_allclose(errors.compute_conditional_tails().lower[0], expected.cdf(ERRORS))
    np.testing.assert_allclose(errors.draw_sd(rng), expected.std())
    draws = errors.draw_errors(rng, 5000, errors.scales)[0]
    assert stats.kstest(draws, expected.cdf).pvalue > ALPHA


@pytest.mark.parametrize(("family", "shape", "expected"), FAMILIES)
def test_bounded_errors_have_interval_probabilities_and_mid_p_tails(family, shape, expected):
    errors = build_bounded_errors(build_errors(family, shape), LOWER, UPPER)
    below = expected.cdf(LOWER)
    masses = expected.cdf(UPPER) - below
    terms = np.r_[np.log(masses[:-1]), expected.logpdf(ERRORS[-1])]
    np.testing.assert_allclose(errors.conditional_logp()[0], terms)
    np.testing.assert_allclose(errors.compute_conditional_tails().lower[0], below + masses / 2)
    levels = np.linspace(0.1, 0.9, len(ERRORS))
    quantiles = expected.ppf(below + levels * masses)
    np.testing.assert_allclose(SCALE * errors.impute_whitened(levels)[0], quantiles, atol=1e-9)


@given(st.floats(0.25, 50), st.floats(-30, 12))
def test_the_log_exceedance_is_accurate_in_both_tails(q, log_power):
    size = np.exp(log_power / q)
    with mpmath.workdps(40):
        power = mpmath.mpf(size) ** q
        expected = mpmath.log(mpmath.gammainc(1 / mpmath.mpf(q), power, regularized=True))
    actual = compute_log_exceedance(np.array([size]), q).item()
    assert actual == pytest.approx(float(expected), rel=1e-9, abs=1e-14)


@pytest.mark.parametrize("sign", [-1, 1])
def test_an_interval_in_the_far_tail_keeps_its_log_probability(sign):
    lower, upper = np.sort(sign * np.array([[300.0], [301.0]]), axis=0)
    errors = build_bounded_errors(build_errors(ExponentialPowerErrors, 2.0, lower), lower, upper)
    expected = stats.norm(scale=SCALE / np.sqrt(2)).logsf(300)
    assert errors.conditional_logp().item() == pytest.approx(expected)
