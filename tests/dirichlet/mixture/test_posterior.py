import arviz as az
import numpy as np
import pandas as pd
import pytest
from helpers import ALPHA, Z
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import lqspherical as lq
from lqspherical.dirichlet.mixture import chains

FAITHFUL = lq.datasets.faithful()
GALAXIES = lq.datasets.galaxies()
SHORT = {"draws": 250, "random_seed": 0}


@pytest.fixture(scope="module")
def faithful():
    return lq.MixturePosterior(FAITHFUL)


@pytest.fixture(scope="module")
def galaxies():
    return lq.MixturePosterior(GALAXIES[::2], q=1.5)


def get_kernels(idata, draw):
    kernels = idata["kernels"].isel(chain=0, draw=draw)
    return (kernels[name].to_numpy() for name in ("weights", "mu", "inv_scale"))


@pytest.mark.parametrize("q", [1, 4])
def test_theta_is_the_quantile_of_each_drawn_mixture(q):
    idata = lq.MixturePosterior(GALAXIES, q=q, u=[-0.5, 0, 0.8]).sample(**SHORT)
    theta = idata.posterior["theta"]
    assert theta.dims == ("chain", "draw", "direction", "feature")
    for draw in range(0, 250, 25):
        weights, mu, inv_scale = get_kernels(idata, draw)
        kernels = stats.gennorm(q, mu.ravel(), 2 ** (1 / q) / inv_scale.ravel())
        levels = kernels.cdf(theta[0, draw].to_numpy()) @ weights
        # The integration error is about a tenth of a posterior sd at most.
        expected = np.array([0.25, 0.5, 0.9])
        assert (abs(levels - expected) < np.sqrt(expected * (1 - expected) / 82) / 10).all()


@pytest.mark.parametrize(("p", "u"), [(2, [0, 0]), (3, [0.2, -0.3])])
def test_theta_minimises_the_expected_distance_in_the_units_of_the_data(p, u):
    x = FAITHFUL[:80] * [10, 1]
    idata = lq.MixturePosterior(x, p=p, u=u).sample(**SHORT)
    weights, mu, inv_scale = get_kernels(idata, 0)
    rng = np.random.default_rng(0)
    labels = rng.choice(len(weights), 80_000, p=weights)
    noise = rng.normal(size=(len(labels), 2, 1))
    points = mu[labels] + (np.linalg.inv(inv_scale)[labels] @ noise)[..., 0]
    expected = optimize.minimize(
        lambda theta: np.mean(np.linalg.norm(points - theta, p, axis=1) + (points - theta) @ u),
        x.median(),
    ).x
    theta = idata.posterior["theta"]
    # 1,000 times the rows give the oracle an error of about 1 / √1000 posterior sd.
    tolerance = Z / np.sqrt(1000) * theta.std(("chain", "draw"))
    assert (abs(theta[0, 0] - expected) < tolerance).all()


def test_the_density_is_the_mean_of_the_drawn_mixtures_with_their_quantiles_as_band(faithful):
    points = pd.DataFrame({"waiting": [54, 70, 80], "eruptions": [2, 3.3, 4.4]}, list("abc"))
    table = faithful.pdf(points, prob=0.8)
    assert list(table.index) == list("abc")

    kernels = faithful.sample(random_seed=1)["kernels"]
    weights, mu, inv_scale = (kernels[name].to_numpy() for name in ("weights", "mu", "inv_scale"))
    for label, point in points[FAITHFUL.columns].iterrows():
        residuals = np.matvec(inv_scale, point.to_numpy() - mu)
        terms = weights * np.linalg.det(inv_scale) * stats.norm.pdf(residuals).prod(axis=-1)
        densities = terms.sum(axis=-1)
        # Both runs have Monte Carlo error, and pdf uses 1,000 draws.
        error = np.sqrt(2 / min(az.ess(densities), 1000))
        assert abs(densities.mean() - table.loc[label, "mean"]) < Z * error * densities.std()
        for column, level in [("lower", 0.1), ("upper", 0.9)]:
            assert abs(np.mean(densities < table.loc[label, column]) - level) < Z * error * 0.3


def test_predictions_follow_the_density_which_integrates_to_one(galaxies):
    grid = 21_000 + 1000 * np.sinh(np.linspace(-15, 15, 1201))
    cdf = integrate.cumulative_simpson(galaxies.pdf(grid)["mean"], x=grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-4)
    x = galaxies.predict(random_seed=1).predictions["x"]
    assert x.sizes == {"chain": 4, "draw": 1000, "feature": 1}
    assert stats.kstest(x.values.ravel(), lambda t: np.interp(t, grid, cdf)).pvalue > ALPHA


def test_predictions_have_the_correlation_of_the_data(faithful):
    x = faithful.predict(random_seed=1).predictions["x"].values.reshape(-1, 2)
    long_eruptions = FAITHFUL[FAITHFUL["eruptions"].between(3.2, 5.5)]
    predicted = x[(x[:, 0] > 3.2) & (x[:, 0] < 5.5)]
    difference = stats.spearmanr(predicted).statistic - stats.spearmanr(long_eruptions).statistic
    assert abs(difference) < 3 / np.sqrt(len(long_eruptions))


def test_points_may_be_a_number_a_vector_or_a_frame_with_other_columns(faithful, galaxies):
    expected = faithful.pdf(FAITHFUL[:1]).to_numpy()
    for points in (FAITHFUL[:1].assign(note="a"), FAITHFUL.iloc[0], FAITHFUL.values[0].tolist()):
        assert_array_equal(faithful.pdf(points), expected)
    assert_array_equal(galaxies.pdf(20_000), galaxies.pdf([20_000, 1])[:1])
    assert_array_equal(galaxies.pdf(1e300), [[0, 0, 0]])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.ones((4, 3)), "points must have 2 columns"),
        (FAITHFUL.rename(columns=str.upper), "points must have the columns"),
        ([[1, np.nan]], "points"),
    ],
)
def test_invalid_points_raise(faithful, points, message):
    with pytest.raises(ValueError, match=message):
        faithful.pdf(points)


def test_separated_groups_are_the_clusters_in_order_of_size():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat([0, 1, 2], [60, 40, 20]))
    errors = rng.normal(size=(120, 2))
    values = errors + np.array([[0, 0], [15, 0], [5, 20]])[groups]
    x = pd.DataFrame(values, index=np.arange(120) + 1000)
    expected = pd.Series(groups, x.index, name="cluster")
    clusters = lq.MixturePosterior(x).assign_clusters()
    is_typical = np.hypot(*errors.T) < 3  # a remote row may be a cluster of its own
    pd.testing.assert_series_equal(clusters[is_typical], expected[is_typical])
    assert (expected.groupby(clusters).nunique() == 1).all()


def test_summaries_are_those_of_converged_draws(faithful):
    idata = faithful.sample(random_seed=2)
    assert az.rhat(idata, var_names="theta")["theta"].max() <= 1.01
    assert az.ess(idata, var_names="theta")["theta"].min() >= 400
    assert lq.check_truncation(idata) < 0.01

    table = faithful.summary()
    assert list(table.index) == ["theta[eruptions]", "theta[waiting]", "cluster_count"]
    error = np.sqrt(2 / az.ess(idata).to_dataset().to_dataarray().min().item())
    assert (abs(lq.summary(idata)["mean"] - table["mean"]) < Z * error * table["sd"]).all()
    theta = idata.posterior["theta"].values
    plain = lq.credible_ellipsoid(idata, degrees_of_freedom=np.inf)
    assert plain.contains(theta).mean() == pytest.approx(0.95, abs=1e-3)
    hotelling_ratio = 2 * 271 / 270 * stats.f(2, 270).ppf(0.95) / stats.chi2(2).ppf(0.95)
    radius = lq.credible_ellipsoid(idata).radius
    assert radius == pytest.approx(plain.radius * np.sqrt(hotelling_ratio))
    assert "theta[waiting]" in faithful._repr_html_()


def test_the_reference_rejects_shifted_draws():
    fit = lq.MixturePosterior(FAITHFUL[:20])
    theta = fit.sample(**SHORT).posterior["theta"]
    shifted = theta + theta.std(("chain", "draw")) / 2
    assert lq.check_marginal(shifted.to_dataset(), fit).verdict == "disagrees"


@settings(max_examples=3)
@given(st.integers(-100, 100), st.integers(1, 2))
def test_draws_follow_the_units_on_any_number_of_cores(exponent, cores):
    units = 2.0**exponent

    def sample_theta(x, cores):
        rng = np.random.default_rng(0)
        idata = lq.MixturePosterior(x).sample(3, chains=1, random_seed=rng, cores=cores)
        return idata.posterior["theta"].to_numpy()

    expected = sample_theta(FAITHFUL[:20], 1)
    assert expected.shape == (1, 3, 2)
    assert_allclose(sample_theta(FAITHFUL[:20] * units, cores) / units, expected)


def test_theta_is_not_biased_on_lognormal_data():
    log_ratios = []
    for seed in range(10):
        x = np.random.default_rng(seed).lognormal(0, 2, 100)
        theta = lq.MixturePosterior(x).sample(**SHORT).posterior["theta"]
        log_ratios.append(np.log(theta.median() / np.median(x)))
    # The median's log has the standard error 2 √(π / 2n) = 0.25. A bias of a third of that lowers
    # a 95% interval's coverage to 93.7%.
    assert abs(np.mean(log_ratios)) < 0.25 / 3


def test_gross_outliers_move_theta_no_more_than_mild_ones():
    x = np.random.default_rng(0).normal(size=(100, 2))
    means = []
    for distance in (1e2, 1e12):
        x[:3] = distance * np.array([[1, 0], [-1, 1], [0.1, 0.5]])
        theta = lq.MixturePosterior(x).sample(**SHORT).posterior["theta"]
        means.append(theta.mean(("chain", "draw")))
    assert (abs(means[0] - means[1]) < Z * np.sqrt(2 / 400) * theta.std(("chain", "draw"))).all()


def test_the_density_resolves_scales_that_differ_a_thousandfold():
    parts = stats.norm([0, 5, 0], [1e-3, 1, 1e3])
    x = parts.rvs((60, 3), random_state=0).ravel()
    points = np.array([0, 5, 500])
    expected = parts.pdf(points[:, None]).mean(axis=1)
    # The log of a density that is estimated from 60 rows has a standard error of about 1 / √60.
    log_ratios = np.log(lq.MixturePosterior(x).pdf(points)["mean"] / expected)
    assert (abs(log_ratios) < Z / np.sqrt(60)).all()


def test_kernels_do_not_collapse_onto_rounded_values():
    x = np.random.default_rng(0).normal(0, 1.5, 300).round()
    density = lq.MixturePosterior(x).pdf([0, 0.5, 1])["mean"]
    expected = stats.norm.pdf([0, 0.5, 1], scale=1.5)
    assert_allclose(np.log(density), np.log(expected), atol=Z / np.sqrt(np.sum(x == 0)))


def test_the_default_truncation_grows_with_the_data_and_a_fixed_one_warns():
    with pytest.warns(UserWarning, match="prior mean weight"):
        fit = lq.MixturePosterior(GALAXIES, components=3)
    with pytest.warns(UserWarning, match="posterior mean weight"):
        assert fit.sample(**SHORT)["kernels"].sizes["kernel"] == 3

    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2, (80, 4))
    sampler = chains.GibbsSampler(x, np.zeros((1, 4)), q=2.0, p=2.0, concentration=2.0)
    started = sampler.warm_up([rng], kernel_count=20, max_kernel_count=200)
    draws = sampler.run_chains(started, draw_count=20, thinning=5)
    assert draws.weights.shape[-1] > 20
    assert lq.check_truncation({"weights": draws.weights}) < 0.01


def test_an_unconverged_run_raises(monkeypatch):
    monkeypatch.setattr(chains, "MIN_ESS", 1e6)
    monkeypatch.setattr(chains, "MAX_SWEEP_COUNT", 10_000)
    with pytest.raises(lq.NotConverged, match=r"in 6,000 sweeps.*sample_spatial_median"):
        lq.MixturePosterior(GALAXIES[::4]).summary()
    assert lq.sample_spatial_median(GALAXIES[::4]).posterior["theta"].std() > 0


def draw_zero_inflated(fraction):
    rng = np.random.default_rng(0)
    return np.where(rng.random(150) < fraction, 0, rng.lognormal(5, 1, 150))


@pytest.mark.parametrize("build", [lq.MixturePosterior, lq.models.dp_mixture])
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (draw_zero_inflated(0.7), "has an atom: 96 of its 150 values equal 0,"),
        (draw_zero_inflated(0.2), "has an atom"),
        (FAITHFUL.assign(eruptions=FAITHFUL["eruptions"].clip(2)), "'eruptions' of x has an atom"),
        (FAITHFUL.assign(long=1.0 * (FAITHFUL["waiting"] > 70)), "'long' of x has an atom"),
        (FAITHFUL.assign(one=1), "constant column 'one'"),
        (FAITHFUL.assign(total=FAITHFUL.sum(axis=1) + 3), "linear function of the others"),
        (FAITHFUL[:6], "too few rows"),
        (np.random.default_rng(0).normal(size=(200, 65)), "limit of 64"),
    ],
)
def test_rows_without_a_density_raise_and_name_a_method_that_accepts_them(build, x, message):
    with pytest.raises(lq.UnsupportedDataError, match=f"{message}.*sample_spatial_median"):
        build(x)
    theta = lq.sample_spatial_median(x, draws=20, chains=1, random_seed=0).posterior["theta"]
    assert np.isfinite(theta).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q": 0.5}, "q must be from 1 to 4"),
        ({"p": 0}, "p must be at least 1"),
        ({"u": [1, 1]}, "u must lie inside"),
        ({"concentration": -1}, "concentration must be positive"),
        ({"components": 1}, "components must be a whole number"),
        ({"x": FAITHFUL.mask(FAITHFUL == 79)}, 'missing="drop"'),
        ({"x": lq.read_rows(FAITHFUL, counts=np.full(272, 2))}, "which a mixture does not take"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        lq.MixturePosterior(**({"x": FAITHFUL} | options))


@pytest.mark.parametrize("options", [{"draws": 0}, {"chains": 1.5}, {"cores": 0}, {"draws": 10**9}])
def test_invalid_sample_sizes_raise(faithful, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        faithful.sample(**options)
