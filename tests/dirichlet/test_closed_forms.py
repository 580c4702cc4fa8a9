import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lqspherical as lq


def test_the_bootstrap_median_has_binomial_atoms():
    x = np.array([-3.5, -1e-300, 0.1, 0.3, 7.0, 1e12])
    posterior = lq.ExactQuantilePosterior(x)
    cumulative = stats.binom(5, 0.5).cdf(np.arange(6))
    assert_allclose(posterior.cdf(x[:, None])[:, 0], cumulative)
    assert_array_equal(posterior.cdf([[-4], [np.inf]]), [[0], [1]])
    assert_array_equal(posterior.ppf(cumulative - 1e-9)[:, 0], x)


def test_the_base_fills_the_gaps_between_the_atoms():
    base = pm.MvNormal.dist([0, 1], [[4, 1], [1, 9]])
    posterior = lq.ExactQuantilePosterior([[0, 0], [1, 5]], concentration=3, base=base, u=[0.5, 0])
    mass = stats.norm([0, 1], [2, 3]).cdf([0.5, 6])
    expected = stats.beta(3 * mass + [1, 2], 3 * (1 - mass) + [1, 0]).sf([0.75, 0.5])
    assert_allclose(posterior.cdf([0.5, 6]), expected)
    assert_allclose(np.diag(posterior.ppf(expected)), [0.5, 6])


def test_a_base_without_known_margins_is_rejected():
    base = pm.MvStudentT.dist(nu=3, mu=[0, 0], scale=np.eye(2))
    with pytest.raises(ValueError, match="margins with a known CDF"):
        lq.ExactQuantilePosterior([[0, 0], [1, 5]], concentration=1, base=base)


def test_the_normal_limit_of_a_spherical_normal_has_variance_four_over_pi_n():
    n = 200_000
    limit = lq.median_normal_limit(np.random.default_rng(0).normal(size=(n, 2)))
    # The mean of 1 / distance has a relative error of about sqrt(log(n) / n), and enters twice.
    assert_allclose(n * limit.cov, 4 / np.pi * np.eye(2), atol=8 * np.sqrt(np.log(n) / n))
    assert limit.ellipsoid(0.9, degrees_of_freedom=np.inf).radius == pytest.approx(
        stats.chi(2).ppf(0.9)
    )


@pytest.mark.parametrize("options", [{}, {"p": 3, "u": [0.3, -0.2, 0]}, {"p": 1.8}])
def test_the_posterior_approaches_the_normal_limit(options):
    x = np.random.default_rng(0).gamma(2, size=(20_000, 3)) @ [[1, 1, 0], [0, 1, 0], [0, 1, 2]]
    idata = lq.sample_spatial_median(x, draws=500, random_seed=0, **options)
    limit = lq.median_normal_limit(x, **options)
    offsets = idata.posterior["theta"].values.reshape(-1, 3) - limit.mean
    z = np.linalg.solve(np.linalg.cholesky(limit.cov), offsets.T)
    assert_allclose(z.mean(axis=1), 0, atol=4 / np.sqrt(2000))
    assert_allclose(np.cov(z), np.eye(3), atol=4 * np.sqrt(2 / 2000))


@pytest.mark.parametrize(
    "x, message",
    [
        ([1, 2, 4], "use ExactQuantilePosterior"),
        (np.outer(range(6), [1, 2]), "collinear"),
        ([[1, 1], [1, 1], [1, 1], [9, 2], [4, 30]], "tied values"),
    ],
)
def test_a_limit_that_does_not_exist_is_rejected(x, message):
    with pytest.raises(ValueError, match=message):
        lq.median_normal_limit(x)


def test_the_cdf_of_one_column_takes_a_vector_of_points():
    x = lq.datasets.darwin()
    t = np.array([0, 20, 30, 45])
    expected = stats.binom(14, 0.5).cdf((x.to_numpy() <= t[:, None]).sum(axis=1) - 1)
    assert_allclose(expected, [0.0009, 0.2120, 0.9102, 0.9713], atol=5e-5)
    assert_allclose(lq.ExactQuantilePosterior(x).cdf(t), expected)
    assert_allclose(lq.ExactQuantilePosterior(x).cdf(t.reshape(2, 2)), expected.reshape(2, 2))
    with pytest.raises(ValueError, match="one entry for each of 2 columns, not 4"):
        lq.ExactQuantilePosterior(lq.datasets.faithful()).cdf(t)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("scales", [[1, 1e-3], [1, 1, 1e4]])
def test_an_inaccurate_limit_is_rejected(scales, seed):
    x = np.random.default_rng(seed).normal(size=(200, len(scales))) * scales
    with pytest.raises(ValueError, match=r"is inaccurate.*sample_spatial_median"):
        lq.median_normal_limit(x)


@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 3, 5]), st.sampled_from([1.5, 2, 3]))
def test_well_behaved_data_have_a_limit(seed, k, p):
    x = np.random.default_rng(seed).standard_t(5, size=(150, k))
    exact = lq.credible_ellipsoid(lq.sample_spatial_median(x, p=p, chains=1, random_seed=0))
    ratios = np.sqrt(np.diag(lq.median_normal_limit(x, p=p).cov / exact.cov))
    assert np.abs(np.log(ratios)).max() < np.log(1.5) + 4 / np.sqrt(1000)


def test_a_row_beside_the_median_does_not_shrink_the_limit():
    x = np.random.default_rng(0).normal(size=(100, 2))
    x = np.vstack([x, -x, [[1e-6, 0], [-1e-6, 1e-7]]])
    sd = np.sqrt(np.diag(lq.median_normal_limit(x).cov))
    assert_allclose(sd, np.sqrt(4 / np.pi / 202), rtol=0.3)
