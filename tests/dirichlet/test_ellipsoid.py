import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import lqspherical as lq

ROTATION = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
LENGTHS = np.array([5, 2, 0.5])
SIZE = 100_000
DRAWS = np.random.default_rng(0).normal(size=(1, SIZE, 3)) * LENGTHS @ ROTATION.T + [1, 2, 3]
REGION = lq.credible_ellipsoid({"theta": DRAWS}, 0.9)


def test_normal_draws_give_the_chi_square_ellipsoid():
    radius = np.sqrt(stats.chi2(3).ppf(0.9))
    error = 4 / np.sqrt(SIZE)
    assert_allclose(REGION.center, [1, 2, 3], atol=5 * error)
    assert_allclose(REGION.axes, ROTATION, atol=error)
    assert_allclose(REGION.half_lengths, radius * LENGTHS, rtol=error)
    assert REGION.radius == pytest.approx(radius, rel=error)
    assert REGION.volume == pytest.approx(4 / 3 * np.pi * REGION.half_lengths.prod())


def test_it_holds_the_stated_fraction_of_skewed_draws():
    skewed = np.exp(DRAWS / 5)
    assert lq.credible_ellipsoid({"theta": skewed}, 0.8).contains(skewed).mean() == 0.8


def test_a_projection_bounds_the_projected_surface():
    sphere = DRAWS[0] - REGION.center
    sphere /= np.sqrt((sphere @ np.linalg.inv(REGION.cov) * sphere).sum(axis=1))[:, None]
    surface = (REGION.center + 0.999999 * REGION.radius * sphere)[:, [2, 0]]
    projection = REGION.project(2, 0)
    assert projection.contains(surface).all()
    assert_allclose(np.ptp(projection.outline(), axis=0), np.ptp(surface, axis=0), rtol=1e-3)


def test_columns_may_have_any_units():
    units = np.array([1e-12, 1, 1e12])
    region = lq.credible_ellipsoid({"theta": DRAWS * units}, 0.9)
    assert region.volume == pytest.approx(REGION.volume)
    assert region.half_lengths.prod() == pytest.approx(REGION.half_lengths.prod())
    assert_array_equal(region.contains(DRAWS * units), REGION.contains(DRAWS))


def test_a_scalar_gives_an_interval():
    region = lq.credible_ellipsoid({"gap": DRAWS[..., 2]}, var_name="gap")
    assert region.volume == pytest.approx(2 * 1.96 * 0.5, rel=4 / np.sqrt(SIZE))
    assert region.contains(3) is True


def test_labels_are_kept_checked_and_escaped():
    x = pd.DataFrame(DRAWS[0, :50], columns=["<b>a", "b", "c"])
    region = lq.credible_ellipsoid(lq.sample_spatial_median(x, random_seed=0))
    assert list(region.project("c", "b").labels) == ["c", "b"]
    assert "&lt;b&gt;a" in region._repr_html_() and "<b>a" in repr(region)
    with pytest.raises(ValueError, match="point is labelled 'c'"):
        region.contains(x.median()[::-1])
    with pytest.raises(ValueError, match="no coordinate 'd'"):
        region.project("b", "d")


@pytest.mark.parametrize(
    "x, options, message",
    [
        (np.outer(range(9), [1, 2]), {}, "singular covariance: they lie in a hyperplane"),
        (DRAWS[0, :15].reshape(5, 9), {}, "singular covariance: they lie in a hyperplane"),
        (DRAWS[0, :9] * [1, 1, 0] + 0.1, {}, "singular covariance: every draw has the same 2"),
        (DRAWS[0, :20], {"u": np.eye(3) / 2}, r"idata.isel\(direction=0\)"),
        (DRAWS[0, :9], {"draws": 2}, "at least 20 draws"),
    ],
)
def test_draws_without_an_ellipsoid_get_a_clear_message(x, options, message):
    with pytest.raises(ValueError, match=message):
        lq.credible_ellipsoid(lq.sample_spatial_median(x, random_seed=0, **options))


@pytest.mark.parametrize("options", [{}, {"p": 3}, {"affine": True}])
def test_ellipsoids_cover_the_median_of_a_normal_distribution(options):
    def fit(x, prob, rng):
        idata = lq.sample_spatial_median(x, chains=1, random_seed=rng, cores=1, **options)
        return lq.credible_ellipsoid(idata, prob)

    def simulate(rng):
        return rng.normal(size=(200, 2)) @ [[1, 0.5], [0, 1]], [0, 0]

    study = lq.coverage_study(simulate, fit, prob=0.8, runs=300, random_seed=0, progressbar=False)
    assert abs(study.table["coverage"].item() - 0.8) < 3.5 * np.sqrt(0.8 * 0.2 / 300)


def test_the_tail_probability_of_normal_draws_is_chi_square():
    points = np.array([1, 2, 3]) + np.outer([0.5, 1.5, 3], 2 * ROTATION[:, 1])
    expected = stats.chi2(3).sf([0.25, 2.25, 9])
    error = 4 / np.sqrt(SIZE)
    assert_allclose(REGION.tail_probability(points), expected, atol=error)
    margin = REGION.project(2).tail_probability(3 + 1.96 * 0.5)
    assert margin == pytest.approx(0.05, abs=error)


def test_a_point_is_inside_when_its_tail_is_heavy_enough():
    points = DRAWS[0, :500] * 1.1
    assert_array_equal(REGION.contains(points), REGION.tail_probability(points) >= 0.1)
    limit = lq.median_normal_limit(DRAWS[0, :500]).ellipsoid(0.9).project(0, 1)
    expected = stats.f(2, 498).sf(limit.radius**2 * 498 / (2 * 499))
    assert_allclose(limit.tail_probability(limit.outline()), expected)


def test_a_data_array_is_one_vector_whatever_its_dimensions():
    idata = lq.sample_spatial_median(lq.datasets.iris(), by="species", random_seed=0)
    theta = idata.posterior["theta"]
    one = lq.credible_ellipsoid(theta.sel(group="setosa").transpose("feature", ...))
    assert_array_equal(one.cov, lq.credible_ellipsoid(idata.sel(group="setosa")).cov)
    differences = lq.credible_ellipsoid(theta.diff("group"))
    assert differences.labels[5] == "virginica, sepal_width"
    assert differences.center[5] == pytest.approx(
        float((theta[:, :, 2, 1] - theta[:, :, 1, 1]).mean())
    )
    # The verdict does not depend on which contrasts span the differences.
    others = lq.credible_ellipsoid(theta[:, :, 1:] - theta.isel(group=0, drop=True))
    tails = [region.tail_probability(0.95 * region.center) for region in (differences, others)]
    assert 0 < tails[0] == tails[1] < 1
    with pytest.raises(ValueError, match="dimensions chain and draw"):
        lq.credible_ellipsoid(theta.mean("draw"))
