"""BootstrapPosterior with a resolution, against closed forms and numerical integration."""

import numpy as np
import pytest
from helpers import ALPHA, assert_mean
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import lqspherical as lq

ANSWERS = np.repeat([1, 2, 3, 4, 5], [46, 28, 36, 52, 38])


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_the_estimate_is_the_quantile_of_the_histogram(level):
    histogram = stats.rv_histogram(np.histogram(ANSWERS, np.arange(0.5, 6)), density=False)
    estimate = lq.BootstrapPosterior(ANSWERS, level=level, resolution=1).estimate()
    assert estimate == pytest.approx(histogram.ppf(level), abs=1e-7)


def test_the_draws_are_quantiles_of_dirichlet_histograms():
    probabilities = np.random.default_rng(0).dirichlet(np.bincount(ANSWERS)[1:], 4000)
    cdfs = np.c_[np.zeros(4000), probabilities.cumsum(axis=1)]
    expected = [np.interp(0.5, cdf, np.arange(0.5, 6)) for cdf in cdfs]
    draws = lq.BootstrapPosterior(ANSWERS, resolution=1).sample(random_seed=1).posterior["mu"]
    assert stats.ks_2samp(draws.values.ravel(), expected).pvalue > ALPHA


@settings(max_examples=30)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([1, 1.2, 2, 4]),
    st.sampled_from([0.2, 0.5, 0.9]),
    st.sampled_from([1e-9, 1e-3, 0.3, 2]),
)
def test_no_step_reduces_the_loss_averaged_over_the_cells(seed, q, level, step):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(60), rng.normal(size=60), np.arange(60) % 2]
    y = step * np.round((X[:, 1] + rng.standard_t(3, 60)) / step)
    weights = rng.exponential(size=60)
    posterior = lq.BootstrapPosterior(y, X, q=q, level=level, resolution=step, weights=weights)
    offsets = step * ((np.arange(500) + 0.5) / 500 - 0.5)

    def compute_loss(beta):
        errors = (y - X @ beta)[:, None] + offsets
        return weights @ (np.abs(level - (errors < 0)) * np.abs(errors) ** q).mean(axis=1)

    estimate = posterior.estimate().to_numpy()
    losses = [compute_loss(estimate + change) for change in 0.01 * rng.normal(size=(10, 3))]
    # The midpoint rule errs by (step / 500)² / 8 over the step, at the kink of one cell.
    assert min(losses) >= compute_loss(estimate) - 1e-6 * weights.sum()


@pytest.mark.parametrize("step", [0, 1e-6])
def test_a_negligible_resolution_gives_the_exact_fit(step):
    engel = lq.datasets.engel().round(6)
    fits = [
        lq.BootstrapPosterior("foodexp ~ income", engel, level=0.7, resolution=resolution)
        for resolution in (None, step)
    ]
    exact, rounded = (fit.sample(50, random_seed=np.random.default_rng(0)) for fit in fits)
    assert_allclose(rounded.posterior["beta"], exact.posterior["beta"], rtol=1e-3)


def test_least_squares_does_not_depend_on_the_resolution():
    assert lq.BootstrapPosterior(ANSWERS, q=2, resolution=1).estimate() == pytest.approx(3.04)


def test_intervals_cover_the_interpolated_median_of_rounded_data():
    edges = np.arange(-7.5, 8)
    truth = np.interp(0.5, stats.laplace.cdf(edges, 0.3), edges)
    rng = np.random.default_rng(1)
    covered = []
    for y in rng.laplace(0.3, size=(150, 200)).round():
        idata = lq.BootstrapPosterior(y, resolution=1).sample(400, chains=1, random_seed=rng)
        covered.append(abs((idata.posterior["mu"].values < truth).mean() - 0.5) < 0.475)
    assert_mean([covered], 0.95)


def test_invalid_resolutions_are_rejected():
    with pytest.raises(ValueError, match="resolution"):
        lq.BootstrapPosterior(ANSWERS, resolution=-1)
    data = {"y": ANSWERS - 0.5}
    with pytest.raises(ValueError, match=r"resolution gives .* an infinite rounding cell"):
        lq.BootstrapPosterior("np.log(y) ~ 1", data, resolution=1)
    assert np.isfinite(lq.BootstrapPosterior("y ~ 1", data, resolution=1).estimate()).all()
