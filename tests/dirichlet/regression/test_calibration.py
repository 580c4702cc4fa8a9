"""The small-sample correction of a bootstrap regression, and the intervals that it withholds."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ALPHA, STACKLOSS, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lqspherical as lq
from lqspherical import BootstrapPosterior, InsufficientDataError
from lqspherical.dirichlet.influence import Influence, Linearization

ENGEL = ("foodexp ~ income", lq.datasets.engel())
SLEEP = ("reaction ~ days", lq.datasets.sleepstudy())
LIMITS = ["lower", "upper"]


def build_influence(posterior, **options):
    data = posterior.distinct
    linearization = Linearization(np.ones(len(data.y)))
    return Influence(
        data.y, data.columns, data.transform, posterior.row_weights, linearization, **options
    )


def add_group(size, label):
    return "foodexp ~ g", ENGEL[1].assign(g=np.where(np.arange(235) < size, label, "m"))


@pytest.mark.parametrize("cluster", [None, np.arange(48) // 4])
def test_a_mean_has_the_degrees_of_freedom_of_the_t_test(cluster):
    y = np.random.default_rng(0).normal(size=48)
    influence = build_influence(BootstrapPosterior(y, q=2, cluster=cluster))
    diagnostics = influence.compute_diagnostics(np.ones((1, 1)))
    unit_count = 48 if cluster is None else 12
    assert_allclose(diagnostics.degrees_of_freedom, unit_count - 1)
    assert_allclose(diagnostics.variance_ratios, unit_count / (unit_count - 1))


@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1))
def test_the_sandwichs_bias_and_degrees_of_freedom_follow_from_the_hat_matrix(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(60), rng.normal(size=(60, 2))]
    function = rng.normal(size=3)
    influence = function @ np.linalg.pinv(X)
    quadratic_form = np.outer(influence, influence) * (np.eye(60) - X @ np.linalg.pinv(X))
    expectation = np.trace(quadratic_form)
    posterior = BootstrapPosterior(rng.normal(size=60), X, q=2)
    diagnostics = build_influence(posterior).compute_diagnostics(function[None])
    assert_allclose(diagnostics.variance_ratios, influence @ influence / expectation)
    # The off-diagonal terms are approximated by the mean leverage, which is under 0.3 here.
    exact_degrees = expectation**2 / np.sum(quadratic_form**2)
    assert_allclose(diagnostics.degrees_of_freedom, exact_degrees, rtol=0.3)


def test_the_means_of_equal_groups_have_their_joint_degrees_of_freedom():
    """Each of 60 rows has a share of 1/20 in one of k=3 directions: k (k + 1) / (2 · 60 / 20²)."""
    posterior = BootstrapPosterior(np.arange(60.0), np.eye(3).repeat(20, axis=0), q=2)
    assert build_influence(posterior).compute_joint_degrees_of_freedom(np.eye(3)) == pytest.approx(
        40
    )


def test_a_sample_of_the_rows_finds_a_rare_category():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(20_000), rng.normal(size=20_000), np.arange(20_000) < 7]
    posterior = BootstrapPosterior(rng.normal(size=20_000), X)
    influences = [build_influence(posterior, subsample=flag) for flag in (False, True)]
    exact, sampled = (influence.compute_diagnostics(np.eye(3)) for influence in influences)
    assert influences[1].values_per_function < 500
    assert sampled.row_counts[2] == pytest.approx(7, rel=0.01)
    # Four standard errors of a ratio of moments from 260 rows.
    assert_allclose(sampled.row_counts, exact.row_counts, rtol=0.4)


def simulate_clusters(rng):
    cluster = np.arange(60) // 10
    return rng.normal(size=6)[cluster] + rng.normal(size=60), {"cluster": cluster}, 0


@pytest.mark.parametrize(
    ("simulate", "target"),
    [
        (lambda rng: (rng.normal(size=7), {}, 0), 0.92),
        (simulate_clusters, 0.92),
        (lambda rng: (rng.lognormal(0, 1.5, 60), {}, np.exp(1.125)), 0.90),
    ],
    ids=["7 rows", "6 clusters", "lognormal"],
)
def test_corrected_intervals_for_a_mean_cover(simulate, target):
    rng = np.random.default_rng(1)
    run_count = 250
    covered_count = 0
    for _ in range(run_count):
        y, options, truth = simulate(rng)
        posterior = BootstrapPosterior(y, q=2, **options)
        draws = posterior.functional.solve(posterior.row_weights.draw(rng, 2000), rng).ravel()
        scale, degrees_of_freedom = posterior.interval_correction.values()
        tail = stats.norm.cdf(scale * stats.t.ppf(0.025, degrees_of_freedom))
        covered_count += tail <= np.mean(draws < truth) <= 1 - tail
    # Uncorrected intervals cover 0.87, 0.85 and 0.79.
    assert stats.binomtest(covered_count, run_count, target, "less").pvalue > ALPHA
    assert covered_count < run_count


def test_the_interval_of_six_cluster_means_is_wider_than_the_draws_quantiles():
    y, options, _ = simulate_clusters(np.random.default_rng(0))
    posterior = BootstrapPosterior(y, q=2, **options)
    width = np.ptp(posterior.summary()[LIMITS].to_numpy())
    draws = posterior.sample(random_seed=1).posterior["mu"]
    t_width = np.ptp(stats.ttest_1samp(y.reshape(6, 10).mean(axis=1), 0).confidence_interval())
    raw_width = np.ptp(np.quantile(draws, [0.025, 0.975]))
    assert abs(width - t_width) < abs(raw_width - t_width) / 2


@pytest.mark.parametrize("event_count", [1, 2, 4])
@pytest.mark.parametrize("common_value", [0, 1])
def test_rare_events_get_no_interval(event_count, common_value):
    x = np.arange(100) % 2
    is_event = (x == 1) & (np.arange(100) < 2 * event_count)
    posterior = BootstrapPosterior("y ~ x", {"x": x, "y": 1.0 * (is_event != common_value)}, q=2)
    with pytest.raises(InsufficientDataError, match="Too few events"):
        posterior.summary()


def test_a_constant_group_does_not_withhold_the_others():
    x = np.arange(100) % 2
    y = np.where(x == 0, 1, np.arange(100) % 10 < 3)
    table = BootstrapPosterior("y ~ x", {"x": x, "y": y}, q=2).summary()
    assert table["lower"].isna().tolist() == [True, False]


@pytest.mark.parametrize("q", [1, 2])
def test_fixed_effects_with_clusters_give_slopes_and_no_dummies(q):
    arguments = ("reaction ~ days + C(subject)", SLEEP[1])
    posterior = BootstrapPosterior(*arguments, q=q, cluster="subject")
    table = posterior.summary()
    assert list(table.dropna().index) == ["days"]
    assert table["reason"].drop("days").str.contains("cluster's own effect").all()
    assert posterior.fitted()["lower"].isna().all()
    slopes = SLEEP[1].groupby("subject").apply(lambda one: np.polyfit(one.days, one.reaction, 1)[0])
    assert table.loc["days", "lower"] < slopes.mean() < table.loc["days", "upper"]


@pytest.mark.parametrize(
    ("data", "options", "unsupported", "message"),
    [
        (add_group(2, "z"), {}, ["g[T.z]"], "Too few rows.*number is 2,"),
        (add_group(1, "z"), {"q": 2}, ["g[T.z]"], "Too few rows"),
        (add_group(12, "z"), {"level": 0.9}, ["g[T.z]"], "Too few rows"),
        (add_group(20, "z"), {"cluster": np.arange(235) // 10}, ["g[T.z]"], "Too few clusters"),
    ],
)
def test_one_weak_coefficient_does_not_withhold_the_others(data, options, unsupported, message):
    posterior = BootstrapPosterior(*data, **options)
    idata = posterior.sample(200, random_seed=1)
    for table in (posterior.summary(), lq.summary(idata)):
        assert list(table.index[table["lower"].isna()]) == unsupported
        assert table.loc[unsupported, "reason"].str.contains(message).all()
    assert idata.posterior["beta"].sel(coef=unsupported).isnull().all()
    for table in (
        posterior.fitted({"g": ["m", "z"]}),
        lq.fitted(idata, posterior, {"g": ["m", "z"]}),
    ):
        assert table["lower"].isna().tolist() == [False, True]


def test_a_contrast_is_judged_apart_from_its_coefficients():
    groups = np.where(np.arange(235) < 2, "a", np.resize(["b", "c"], 235))
    posterior = BootstrapPosterior("foodexp ~ g + income", ENGEL[1].assign(g=groups))
    assert posterior.is_supported.tolist() == [False, False, False, True]
    table = posterior.contrast(["g[T.c] - g[T.b]", "exp(g[T.c] / 1000)"])
    assert table["lower"].isna().tolist() == [False, True]


def test_the_model_withholds_and_corrects_as_the_posterior_does(tmp_path):
    data = add_group(2, "z")
    options = {"q": 2, "cluster": np.arange(235) % 12}
    idata = sample(lq.models.quantile(*data, **options), draws=200, chains=1)
    idata.to_netcdf(tmp_path / "draws.nc")
    with xr.open_datatree(tmp_path / "draws.nc") as loaded:
        table = lq.summary(loaded)
    assert table["lower"].isna().tolist() == [False, True]
    raw_limits = np.quantile(idata.posterior["beta"][..., 0], [0.025, 0.975])
    assert table["lower"].iloc[0] < raw_limits[0] < raw_limits[1] < table["upper"].iloc[0]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_covariates_do_not_hide_a_rare_category(size):
    rng = np.random.default_rng(0)
    is_rare = np.arange(500) < size
    X = np.c_[np.ones(500), is_rare, rng.normal(size=(500, 6)) + 1.5 * is_rare[:, None]]
    posterior = BootstrapPosterior(rng.normal(size=500), X)
    assert_array_equal(posterior.is_supported, np.arange(8) != 1)


def test_many_coefficients_bias_only_the_intercept_of_an_outer_level():
    rng = np.random.default_rng(5)
    X = np.c_[np.ones(400), rng.normal(size=(400, 29))]
    posterior = BootstrapPosterior(rng.normal(size=400), X, level=0.9)
    assert_array_equal(posterior.is_supported, np.arange(30) != 0)


@pytest.mark.parametrize(
    ("data", "options", "cause", "remedies"),
    [
        (ENGEL, {"level": 0.998}, "Too few rows", ["median regression", "asymmetric"]),
        (ENGEL, {"q": 12}, "Too few rows", ["median regression", "asymmetric"]),
        (([1.0, 2, 4, 8],), {}, "Too few rows", []),
        (ENGEL, {"weights": np.r_[1000, np.ones(234)]}, "Too few rows", []),
        (ENGEL, {"cluster": np.arange(235) % 3}, "Too few clusters", []),
        (SLEEP, {"cluster": "subject", "level": 0.99}, "Too few", ["median regression"]),
    ],
)
def test_an_error_names_only_remedies_that_work(data, options, cause, remedies):
    posterior = BootstrapPosterior(*data, **options)
    for call in (posterior.sample, posterior.summary, lambda: lq.models.quantile(*data, **options)):
        with pytest.raises(InsufficientDataError, match=cause) as error:
            call()
    assert [x for x in ("median regression", "asymmetric") if x in str(error.value)] == remedies
    assert np.isfinite(posterior.estimate()).all()
    if "median regression" in remedies:
        median = BootstrapPosterior(*data, **(options | {"q": 1, "level": 0.5}))
        assert np.isfinite(median.sample(5).posterior["beta"]).all()
    if "asymmetric" in remedies:
        model = lq.models.asymmetric(*data, level=options.get("level", 0.5), collapsed=True)
        logp = model.compile_logp(mode="FAST_COMPILE")
        assert np.isfinite(logp(model.initial_point()))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (ENGEL, {"level": [0.05, 0.95]}),
        (ENGEL, {"level": 0.9, "q": 2}),
        (STACKLOSS, {"level": [0.25, 0.75]}),
        (STACKLOSS, {"q": 2}),
        (SLEEP, {"cluster": "subject", "q": 2}),
        (SLEEP, {"cluster": "subject", "level": 0.75}),
        ((lq.datasets.newcomb(),), {"q": 2}),
        (("waiting ~ eruptions", lq.datasets.faithful()), {"level": 0.95}),
        (("sepal_length ~ species + petal_width", lq.datasets.iris()), {"level": 0.9}),
    ],
)
def test_ordinary_tables_get_every_interval(data, options):
    assert BootstrapPosterior(*data, **options).is_supported.all()


def test_a_tied_contrast_between_levels_is_exactly_zero():
    g = np.arange(2000) % 2
    data = pd.DataFrame({"g": g, "y": (np.resize([1, 1, 1, 1, 2, 2, 3, 3, 3, 3], 2000) + g) / 10})
    posterior = BootstrapPosterior("y ~ g", data, level=[0.25, 0.75])
    assert (posterior.contrast("g[0.75] - g[0.25]") == 0).all(axis=None)
