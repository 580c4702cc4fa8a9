"""The compiled likelihood, against SciPy's distributions."""

import numpy as np
import pytest
from interval_oracle import compute_log_likelihood, get_errors
from scipy import special, stats

from lqspherical.marginal.interval.data import IntervalRows
from lqspherical.marginal.interval.likelihood import IntervalLikelihood, StudentFamily

EXPONENTS = [0.25, 0.5, 1, 1.5, 2, 4, 30, np.inf]
#: An exact row, narrow and wide cells, and censoring on each side.
LOWER = np.array([0.1, -0.3, 0.2, -0.5, -np.inf, 0.4])
UPPER = np.array([0.1, -0.299, 0.6, 2.5, 0.3, np.inf])


def evaluate(lower, upper, mu, log_tau, q=2, student=None):
    rows = IntervalRows(np.ones((len(lower), 1)), lower, upper, np.ones(len(lower)))
    points = np.broadcast_arrays(mu, log_tau, 1 / q)
    return IntervalLikelihood(rows, student).evaluate(
        points[0][:, None], *points[1:], with_gradient=True
    )


@pytest.mark.parametrize("q", EXPONENTS)
@pytest.mark.parametrize("width", [0.01, 0.3, 3, np.inf])
def test_the_probability_of_an_interval_matches_scipy(q, width):
    errors = get_errors(q)
    mu = errors.ppf(np.linspace(1e-6, 1 - 1e-6, 500))
    bounds = np.array([0.0]), np.array([width])
    expected = compute_log_likelihood(errors, *bounds, mu, np.zeros(1))[:, 0]
    np.testing.assert_allclose(evaluate(*bounds, mu, 0.0, q).log_likelihood, expected, atol=1e-7)


@pytest.mark.parametrize("nu", [0.5, 1, 3, 7.5, 30, 200])
def test_the_student_tail_matches_scipy(nu):
    z = np.r_[0, np.geomspace(1e-3, 30, 200), 1e8 if nu < 30 else 0, np.inf]
    np.testing.assert_allclose(StudentFamily(nu).compute_tail(z), stats.t.sf(z, nu), 1e-8, 1e-70)


def test_a_remote_interval_does_not_underflow():
    """At q=2 and τ=1 the errors are standard normal."""
    mu = np.array([-1000.0, 1000.0])
    values = evaluate(np.array([-0.5]), np.array([0.5]), mu, 0.0).log_likelihood
    np.testing.assert_allclose(values, special.log_ndtr(-999.5), rtol=1e-11)


@pytest.mark.parametrize("q", [0.5, 2, np.inf])
def test_a_narrow_interval_has_the_density_times_its_width(q):
    mu = np.array([-0.9, -0.2, 0.7])
    values = evaluate(np.array([0.0]), np.array([1e-13]), mu, 0.0, q).log_likelihood
    np.testing.assert_allclose(values, get_errors(q).logpdf(mu) + np.log(1e-13), atol=1e-8)


@pytest.mark.parametrize("errors", [*EXPONENTS, StudentFamily(3.0)])
def test_the_value_and_the_gradient_of_mixed_rows(errors):
    if isinstance(errors, StudentFamily):
        options = {"student": errors}
        distribution = stats.t(errors.nu)
    else:
        options = {"q": errors}
        distribution = get_errors(errors)
    mu = np.array([0.03, 0.25])
    step = 1e-5

    def compute_expected(mu_step, log_tau_step):
        log_tau = np.array([0.35 + log_tau_step])
        return compute_log_likelihood(distribution, LOWER, UPPER, mu + mu_step, log_tau)[:, 0]

    values = evaluate(LOWER, UPPER, mu, 0.35, **options)
    mu_gradient = (compute_expected(step, 0) - compute_expected(-step, 0)) / (2 * step)
    log_tau_gradient = (compute_expected(0, step) - compute_expected(0, -step)) / (2 * step)
    np.testing.assert_allclose(values.log_likelihood, compute_expected(0, 0), atol=1e-7)
    np.testing.assert_allclose(values.beta_gradient[:, 0], mu_gradient, atol=1e-4)
    np.testing.assert_allclose(values.log_tau_gradient, log_tau_gradient, atol=1e-4)
