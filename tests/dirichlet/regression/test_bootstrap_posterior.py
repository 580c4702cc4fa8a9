"""BootstrapPosterior: its distribution, its labels, and invalid input."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import ALPHA, DARWIN, Z, assert_mean
from scipy import stats

import lqspherical as lq
from lqspherical import BootstrapPosterior

ENGEL = ("foodexp ~ income", lq.datasets.engel())
SLEEP = ("reaction ~ days", lq.datasets.sleepstudy())


def sample_draws(posterior, count=500, seed=1, **options):
    rng = np.random.default_rng(seed)
    return posterior.sample(count, random_seed=rng, **options).posterior[posterior.design.variable]


def test_engels_quantile_lines_are_those_of_statsmodels():
    estimate = BootstrapPosterior(*ENGEL, level=[0.9, 0.1, 0.5]).estimate()
    assert list(estimate.index) == [0.9, 0.1, 0.5]
    for level, row in estimate.iterrows():
        expected = smf.quantreg(*ENGEL).fit(level, p_tol=1e-9).params
        pd.testing.assert_series_equal(row, expected, check_names=False, rtol=1e-5)


def test_a_samples_quantile_has_its_beta_distribution_with_ties():
    x = np.random.default_rng(1).integers(12, size=40)
    mu = sample_draws(BootstrapPosterior(x, level=0.7), 2000)
    assert mu.dims == ("chain", "draw") and np.isin(mu, x).all()
    for value in (6, 8, 9):
        assert_mean(mu <= value, stats.beta.sf(0.7, np.sum(x <= value), np.sum(x > value)))


def test_a_samples_mean_has_rubins_variance():
    mu = sample_draws(BootstrapPosterior(DARWIN, q=2), 2000)
    assert_mean(mu, DARWIN.mean())
    assert_mean((mu - DARWIN.mean()) ** 2, DARWIN.var(ddof=0) / (len(DARWIN) + 1))


def test_clusters_share_a_weight():
    """Every subject has the same days, so the slope is a Dirichlet mean of their own slopes."""
    slopes = SLEEP[1].groupby("subject").apply(lambda one: np.polyfit(one.days, one.reaction, 1)[0])
    slope = sample_draws(BootstrapPosterior(*SLEEP, q=2, cluster="subject"), 2000).sel(coef="days")
    assert_mean((slope - slopes.mean()) ** 2, slopes.var(ddof=0) / (len(slopes) + 1))


def test_survey_weights_multiply_the_draws_weights_and_are_not_counts():
    rng = np.random.default_rng(2)
    x = rng.integers(30, size=60)
    weights = rng.integers(0, 4, size=60)
    masses = rng.exponential(size=(2000, 60)) * weights
    mu = sample_draws(BootstrapPosterior(x, q=2, weights=weights * 1e-200))
    assert stats.ks_2samp(mu.values.ravel(), masses @ x / masses.sum(axis=1)).pvalue > ALPHA
    assert BootstrapPosterior(x, weights=weights).estimate() == np.quantile(
        x.repeat(weights), 0.5, method="inverted_cdf"
    )


def test_levels_share_each_draw():
    together = sample_draws(BootstrapPosterior(*ENGEL, level=np.arange(0.1, 0.5, 0.1)))
    assert together.dims == ("chain", "draw", "level", "coef")
    alone = sample_draws(BootstrapPosterior(*ENGEL, level=0.3))
    np.testing.assert_array_equal(together.sel(level=0.3), alone)


@pytest.mark.parametrize("q", [1, 1.5])
def test_draws_are_the_same_on_any_number_of_threads_and_after_pickling(q):
    posterior = BootstrapPosterior(*ENGEL, q=q)
    one = sample_draws(posterior, cores=1)
    np.testing.assert_array_equal(one, sample_draws(pickle.loads(pickle.dumps(posterior)), cores=3))


def test_two_data_sets_under_one_seed_get_independent_draws():
    a, b = (BootstrapPosterior(DARWIN + k, q=2).sample(random_seed=1).posterior.mu for k in (0, 1))
    assert abs(np.corrcoef(a.values.ravel(), b.values.ravel())[0, 1]) < Z / np.sqrt(a.size)


def test_a_difference_that_ties_make_zero_is_exactly_zero():
    table = pd.DataFrame({"y": np.tile([0.1, 0.3, 0.3, 0.3, 0.7], 80), "g": ["a", "b"] * 200})
    assert np.all(sample_draws(BootstrapPosterior("y ~ g", table)).isel(coef=1) == 0)


def test_intervals_cover_at_level_90_when_the_spread_grows():
    rng = np.random.default_rng(3)
    runs = 300
    X = np.c_[np.ones(200), np.linspace(0, 1, 200)]
    truth = 2 * stats.norm.ppf(0.9)
    hits = 0
    for errors in rng.normal(size=(runs, 200)):
        posterior = BootstrapPosterior(X @ [1, 2] * errors, X, level=0.9)
        hits += (
            abs((sample_draws(posterior, 300, rng, chains=1).values[0, :, 1] < truth).mean() - 0.5)
            < 0.475
        )
    assert stats.binomtest(hits, runs, 0.95).pvalue > ALPHA


def test_memory_does_not_grow_with_the_number_of_draws():
    posterior = BootstrapPosterior(np.random.default_rng(4).normal(size=30_000))
    posterior.estimate()
    tracemalloc.start()
    sample_draws(posterior, 200, cores=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 800 * 30_000 * 8 / 10


def test_a_missing_response_is_rejected_or_dropped_with_a_warning():
    table = ENGEL[1].assign(foodexp=ENGEL[1].foodexp.mask(ENGEL[1].index == 7))
    with pytest.raises(ValueError, match=r'rows 7.*missing="drop"'):
        BootstrapPosterior(ENGEL[0], table)
    with pytest.warns(UserWarning, match="7"):
        dropped = BootstrapPosterior(ENGEL[0], data=table, missing="drop")
    assert dropped.estimate().equals(BootstrapPosterior(ENGEL[0], table.dropna()).estimate())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 1}, "level must lie strictly between"),
        ({"level": [0.5, 90]}, "level must lie strictly between"),
        ({"level": [0.5, 0.5]}, "level repeats"),
        ({"level": []}, "level must be a number or a list"),
        ({"level": "median"}, "level must be a number"),
        ({"q": 0.5}, "q must be at least 1"),
        ({"q": np.inf}, "q must be finite"),
        ({"weights": -np.ones(235)}, "weights is negative"),
        ({"weights": np.zeros(235)}, "weights is zero"),
        ({"weights": np.eye(235)[0]}, "full rank.*'income'"),
        ({"cluster": range(10)}, "cluster has 10"),
        ({"cluster": "village"}, "village"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        BootstrapPosterior(*ENGEL, **options)


def test_a_collinear_column_is_named():
    table = ENGEL[1].assign(twice=2 * ENGEL[1].income + 1, other=np.arange(235))
    with pytest.raises(ValueError, match=r"full rank.*'twice'"):
        BootstrapPosterior("foodexp ~ income + twice + other", table)
