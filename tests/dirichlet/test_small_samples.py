"""The small-sample correction of the spatial median's regions and tests."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import ALPHA
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import lqspherical as lq
from lqspherical import InsufficientDataError
from lqspherical.postprocessing.hotelling import compute_joint_tail_probability

ROWS = np.random.default_rng(0).normal(size=(400, 4))


def sample_theta(x, **options):
    return lq.sample_spatial_median(x, **({"random_seed": 0} | options)).posterior["theta"]


def get_degrees_of_freedom(draws):
    return lq.credible_ellipsoid(draws).degrees_of_freedom


def is_supported(function):
    try:
        function()
    except InsufficientDataError:
        return False
    return True


def test_the_joint_test_of_normal_draws_is_hotellings():
    x = ROWS[:12, :3] + 0.6
    covariance = np.cov(x.T) / 12
    draws = np.random.default_rng(1).multivariate_normal(x.mean(axis=0), covariance, 40_000)
    statistic = x.mean(axis=0) @ np.linalg.solve(covariance, x.mean(axis=0))
    expected = stats.f.sf(statistic * 9 / 33, 3, 9)
    probability, reason = compute_joint_tail_probability(draws, 1.0, 11.0)
    assert reason == ""
    assert probability == pytest.approx(expected, abs=4.5 * np.sqrt(2 * expected / 40_000))


@pytest.mark.parametrize(("group_count", "n", "k"), [(1, 20, 8), (2, 15, 10)])
def test_corrected_regions_cover_in_many_dimensions(group_count, n, k):
    rng = np.random.default_rng(2)
    run_count = 100
    groups = np.arange(group_count).repeat(n)
    covered = []
    for x in rng.normal(size=(run_count, group_count * n, k)):
        theta = sample_theta(x, by=groups, draws=400, chains=1, random_seed=rng)
        draws = theta.diff("group") if group_count > 1 else theta
        regions = [lq.credible_ellipsoid(draws, degrees_of_freedom=df) for df in (None, np.inf)]
        covered.append([region.contains(0) for region in regions])
    corrected_count, uncorrected_count = np.sum(covered, axis=0)
    assert stats.binomtest(corrected_count, run_count, 0.95, "less").pvalue > ALPHA
    assert corrected_count > uncorrected_count


def test_the_papers_region_holds_exactly_its_fraction_of_the_draws():
    theta = sample_theta(ROWS[:20])
    region = lq.credible_ellipsoid(theta, degrees_of_freedom=np.inf)
    assert region.contains(theta.values).mean() == 0.95
    assert "no small-sample correction" in repr(region)
    assert lq.credible_ellipsoid(theta).radius > region.radius


def test_degrees_of_freedom_follow_the_groups_that_a_region_involves():
    x = ROWS.copy()
    x[190:220] *= 30
    theta = sample_theta(x, by=np.repeat(list("abcde"), [10, 90, 90, 30, 180]))
    alone = {n: get_degrees_of_freedom(sample_theta(ROWS[:n])) for n in (10, 30, 90)}
    assert get_degrees_of_freedom(theta.sel(group="a", drop=True)) == pytest.approx(alone[10])
    # Welch's limits: two like samples add their degrees of freedom, and a dominant one keeps its
    # own. The variances of two samples of 90 differ by about 30%, which costs up to 10%.
    similar = get_degrees_of_freedom(theta.sel(group="b") - theta.sel(group="c"))
    assert similar == pytest.approx(2 * alone[90], rel=0.1)
    dominated = get_degrees_of_freedom(theta.sel(group="d") - theta.sel(group="e"))
    assert dominated == pytest.approx(alone[30], rel=0.01)


def test_the_correction_survives_separate_calls_concatenation_and_netcdf(tmp_path):
    small = sample_theta(ROWS[:12])
    large = sample_theta(ROWS[12:])
    expected = get_degrees_of_freedom(small - large)
    assert 1 < expected / get_degrees_of_freedom(small) < 1.3
    assert get_degrees_of_freedom(xr.concat([small, large], "g").diff("g")) == pytest.approx(
        expected
    )
    (small - large).to_netcdf(tmp_path / "difference.nc")
    with xr.open_dataarray(tmp_path / "difference.nc") as loaded:
        assert get_degrees_of_freedom(loaded) == pytest.approx(expected)
    chains = xr.concat([small, sample_theta(ROWS[:12], random_seed=1)], "chain")
    assert get_degrees_of_freedom(chains) == pytest.approx(get_degrees_of_freedom(small))


def test_groups_that_share_clusters_are_one_sample():
    theta = sample_theta(ROWS[:, :2], by=np.arange(400) // 200, cluster=np.arange(400) % 20)
    assert get_degrees_of_freedom(theta.diff("group")) == pytest.approx(19)


def test_a_models_draws_get_the_samplers_correction():
    with pm.Model():
        first = lq.models.spatial_median(ROWS[:15], name="first")
        second = lq.models.spatial_median(100 * ROWS[15:40], name="second")
        pm.Deterministic("difference", first["theta"] - second["theta"], dims="feature")
        idata = pm.sample(300, chains=1, random_seed=0, quiet=True)
    for name, rows in {"first::theta": ROWS[:15], "difference": ROWS[15:40]}.items():
        region = lq.credible_ellipsoid(idata, var_name=name)
        assert region.degrees_of_freedom == pytest.approx(
            get_degrees_of_freedom(sample_theta(rows))
        )


def test_too_many_dimensions_are_an_error_and_fewer_are_not():
    theta = sample_theta(ROWS[:, :4], cluster=np.arange(400) % 5)
    with pytest.raises(InsufficientDataError, match=r"4 dimensions.*Select fewer"):
        lq.credible_ellipsoid(theta)
    assert lq.credible_ellipsoid(theta.sel(feature=[0, 1])).contains(0)


@settings(max_examples=25)
@given(
    st.integers(2, 300),
    st.sampled_from([0.01, 0.1, 0.5, 0.75, 0.99]),
    st.sampled_from([None, 3, 6, 30]),
)
def test_the_median_and_the_regression_share_one_rule(n, level, cluster_count):
    x = ROWS[:n, 0]
    options = {"cluster": np.arange(n) % cluster_count} if cluster_count else {}
    expected = is_supported(lq.BootstrapPosterior(x, level=level, **options).require_support)
    assert is_supported(lambda: sample_theta(x, u=2 * level - 1, draws=2, **options)) == expected


@pytest.mark.parametrize(
    "function",
    [
        lq.sample_spatial_median,
        lq.models.spatial_median,
        lambda x, u: lq.ExactQuantilePosterior(x, u=u).interval(),
    ],
)
def test_an_extreme_quantile_of_few_rows_has_only_an_estimate(function):
    x = ROWS[:100, 0]
    with pytest.raises(InsufficientDataError, match=r"Too few rows.*spatial_median"):
        function(x, u=0.98)
    assert np.sort(x)[-2] <= lq.spatial_median(x, u=0.98).item() <= x.max()


def test_a_small_group_does_not_withhold_the_others():
    idata = lq.sample_spatial_median(ROWS[:50, :2], by=["rare"] * 3 + ["common"] * 47)
    table = lq.summary(idata)
    assert table["lower"].isna().tolist() == [False, False, True, True]
    assert "Too few rows" in table["reason"].iloc[-1]
    with pytest.raises(InsufficientDataError, match="NaN for 'rare, 0'"):
        lq.credible_ellipsoid(idata.posterior["theta"])
    assert lq.credible_ellipsoid(idata.sel(group="common")).volume > 0
