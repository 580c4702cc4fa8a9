"""The compiled loop that large evaluations of the residual norm use, against the definition."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lqspherical as lq
from lqspherical.marginal.local_norm import MAX_LOG_DENSITY_ERROR, LocalNormApproximation
from lqspherical.numerics.powers import compute_single_power
from lqspherical.numerics.residual_norm import MIN_COMPILED_WORK, ResidualNormEvaluator

SINGLE_EPSILON = float(np.finfo(np.float32).eps)


def evaluate_large_job(y, X, q, rng):
    """The log norms at enough points to select the compiled loop, and their exact values."""
    d = X.shape[1]
    evaluator = ResidualNormEvaluator.from_design(lq.read_design(y, X), np.zeros(d))
    beta = 0.1 * rng.normal(size=(MIN_COMPILED_WORK // evaluator.row_count + 1, d))
    exponents = rng.uniform(*q, len(beta)) if isinstance(q, tuple) else q
    actual = replace(evaluator, single_precision=True).log_norm(beta, exponents)
    magnitudes = np.abs(y - beta @ X.T)
    largest = magnitudes.max(axis=1)
    powers = (magnitudes / largest[:, None]) ** np.reshape(exponents, (-1, 1))
    return actual, np.log(largest) + np.log(powers.sum(axis=1)) / exponents


@settings(max_examples=20, deadline=None)
@given(
    st.sampled_from([0.25, 0.5, 1.0, 2.5, 8.0, (0.3, 3.0)]),
    st.integers(100, 1200),
    st.integers(1, 9),
)
def test_the_log_norm_has_single_precision(q, row_count, d):
    rng = np.random.default_rng(row_count)
    rows = rng.integers(row_count, size=row_count)  # so that some are repeated
    y = rng.standard_t(3, row_count)[rows]
    X = rng.normal(size=(row_count, d))[rows]
    actual, expected = evaluate_large_job(y, X, q, rng)
    # A few roundings in each power and in its sum, which 1/q multiplies by up to 4.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=16 * SINGLE_EPSILON)


@pytest.mark.parametrize(("outlier", "q"), [(1e9, 7.0), (1e13, 3.0)])
def test_powers_beyond_the_range_of_single_precision_are_not_clipped(outlier, q):
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(size=999), outlier)
    actual, expected = evaluate_large_job(y, np.ones((len(y), 1)), q, rng)
    np.testing.assert_allclose(actual, expected, rtol=SINGLE_EPSILON)


@pytest.mark.parametrize("base", [0, np.inf, np.nan])
def test_a_single_power_keeps_zero_infinity_and_nan(base):
    np.testing.assert_equal(compute_single_power(np.float32(base), np.float32(0.3)), base)


def test_the_errors_of_single_powers_cancel_in_a_sum():
    """A relative bias b would shift the log evidence by n·b/q."""
    bases = np.random.default_rng(0).lognormal(sigma=2, size=20_000).astype(np.float32)
    exponent = np.float32(0.7)
    actual = np.array([compute_single_power(base, exponent) for base in bases])
    errors = actual / bases.astype(float) ** float(exponent) - 1
    assert abs(errors.mean()) < SINGLE_EPSILON / 10


@pytest.mark.parametrize("q", [0.5, 1.0, 1.3])
def test_heavily_repeated_rows_keep_the_accuracy_of_the_log_density(q):
    """n multiplies the rounding error, and there are few distinct rows to average it over."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=300)
    count = 2000
    evaluator = ResidualNormEvaluator.from_design(lq.read_design(values), np.zeros(1))
    n = count * len(values)
    evaluator = replace(evaluator, counts=count * evaluator.counts, n=n)
    draws = rng.normal(size=(MIN_COMPILED_WORK // 200, 1)) / np.sqrt(n)
    approximation = LocalNormApproximation(evaluator, draws, q)
    expected = np.log(count * np.sum(np.abs(values - draws) ** q, axis=1)) / q
    errors = approximation.full_evaluator.log_norm(draws, q) - expected
    assert n * np.abs(errors).max() < MAX_LOG_DENSITY_ERROR
