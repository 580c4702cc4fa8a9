import numpy as np
import pymc as pm
import pytest
import threadpoolctl
from helpers import STACKLOSS, Z, assert_mean
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import lqspherical as lq
from lqspherical import MarginalPosterior
from lqspherical.numerics.blas import limit_blas_threads


def integrate_balanced_groups(y, q):
    """For groups in rows: means, sds and log evidence, from one integral a group at each scale."""
    grid = np.linspace(y.min() - 4, y.max() + 4, 1500)
    sums = (np.abs(y[..., None] - grid) ** q).sum(axis=1)
    min_sums = sums.min(axis=1)
    power = y.size / q
    log_rates = np.log(power / min_sums.sum()) + np.linspace(-0.8, 0.4, 61)
    terms = np.exp(-np.exp(log_rates)[:, None, None] * (sums - min_sums[:, None]))
    log_terms = np.log(terms.sum(2) * np.diff(grid)[0]).sum(1) + power * log_rates
    log_terms -= np.exp(log_rates) * min_sums.sum()
    mean, second = (special.softmax(log_terms) @ (terms @ grid**k / terms.sum(2)) for k in (1, 2))
    total = special.logsumexp(log_terms) + np.log(0.02) - special.gammaln(power)
    return mean, np.sqrt(second - mean**2), total + lq.log_c_q(y.size, q)


def test_a_factor_with_over_60_levels_matches_its_exact_posterior():
    y = np.random.default_rng(0).laplace(size=(90, 5))
    mean, sd, log_evidence = integrate_balanced_groups(y, 1)
    fit = MarginalPosterior(y.ravel(), np.repeat(np.eye(90), 5, axis=0), q=1)
    assert np.max(np.abs([fit.mean() - mean, fit.std() - sd]) / sd) < Z * 0.01
    assert abs(fit.log_evidence() - log_evidence) < Z * 0.01


def test_q_drawn_with_the_coefficients_matches_an_integral_at_each_q():
    y = np.random.default_rng(1).standard_t(4, size=(3, 25))
    edges = np.linspace(0.25, 1, 31)
    q = 2 / (edges[1:] + edges[:-1])
    means, sds, log_terms = map(
        np.array, zip(*(integrate_balanced_groups(y, each) for each in q), strict=True)
    )
    masses = log_terms + np.log(-np.diff(1 / edges) / 3)
    weights = special.softmax(masses)
    mean = weights @ means
    sd = np.sqrt(weights @ (sds**2 + (means - mean) ** 2))

    fit = lq.QPosterior(y.ravel(), np.repeat(np.eye(3), 25, axis=0), q=pm.Uniform.dist(1, 4))
    tolerance = Z * 0.01
    assert fit.error <= 0.01
    assert np.max(np.abs([fit.mean() - mean, fit.std() - sd]) / sd) < tolerance
    assert abs(fit.log_evidence() - special.logsumexp(masses)) < tolerance
    np.testing.assert_allclose(1 - fit.q_cdf(1 / edges[1:]), np.cumsum(weights), atol=tolerance / 2)
    bulk = fit.table[fit.table["posterior"] > 0.05]
    expected = np.interp(1 / bulk.index, 1 / q, log_terms)
    np.testing.assert_allclose(bulk["log_evidence"], expected, atol=2 * tolerance)
    draws = fit.sample(random_seed=1).posterior
    is_small = draws["q"] < 1 / edges[20]
    small = slice(20, None)
    assert_mean(is_small, weights[small].sum())
    squares = (draws["beta"][..., 0] - mean[0]) ** 2 * is_small
    assert_mean(squares, weights[small] @ (sds**2 + (means - mean) ** 2)[small, 0])


@pytest.mark.parametrize(
    ("x", "bound"),
    [
        (stats.cauchy.rvs(size=200, random_state=1), 0.5),
        (stats.uniform.rvs(size=200, random_state=1), np.inf),
        (stats.norm.rvs(size=200, random_state=1), None),
    ],
    ids=["Cauchy", "uniform", "normal"],
)
def test_q_reports_that_it_concentrates_at_a_bound(x, bound):
    fit = lq.QPosterior(x, np.column_stack([np.ones(200), np.arange(200)]))
    assert fit.at_bound == bound
    assert (
        ("concentrated" in repr(fit))
        == ("concentrates" in fit._repr_html_())
        == (bound is not None)
    )


@settings(max_examples=10)
@given(st.floats(-0.5, 2), st.integers(0, 1000))
def test_repeated_rows_count_as_often_as_they_occur(log_q, seed):
    rng = np.random.default_rng(seed)
    q = 10**log_q
    X = np.c_[np.ones(40), rng.integers(0, 3, (40, 2))]
    y = rng.integers(0, 3, 40)
    points = rng.normal(size=(5, 3))
    actual = MarginalPosterior(y, X, q=q, resolution=0).log_norm(points)
    np.testing.assert_allclose(
        actual, np.log((np.abs(y - points @ X.T) ** q).sum(1)) / q, atol=1e-12
    )


def test_the_limit_on_blas_threads_is_restored_afterwards():
    def get_thread_counts():
        return {
            x["num_threads"] for x in threadpoolctl.threadpool_info() if "numpy" in x["filepath"]
        }

    with threadpoolctl.threadpool_limits(2):
        with limit_blas_threads():
            MarginalPosterior(*STACKLOSS, q=1.5).mean()
            assert get_thread_counts() <= {1}
        assert get_thread_counts() <= {2}
        assert get_thread_counts() != {1}
