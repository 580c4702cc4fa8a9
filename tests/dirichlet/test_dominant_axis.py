"""The plain median of rows that lie nearly on a line is rejected only where its region misses."""

import numpy as np
import pytest
from dominant_axis import build_rows, compute_true_median
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import lqspherical as lq

MESSAGE = "dominates the norm.*affine=True"


def draw_rows(shape, noise_sd, ratio, n=200, seed=0):
    return build_rows(*np.random.default_rng(seed).normal(size=(2, n)), shape, noise_sd, ratio)


@pytest.mark.parametrize(
    "fit",
    [
        lambda x, **options: lq.sample_spatial_median(x, draws=50, **options),
        lambda x, **options: lq.models.spatial_median(x, **options),
        lambda x, **options: lq.MultivariateMedianPosterior(x, **options).sample(50),
        lambda x, **options: lq.MultivariateMedianPosterior(
            x, np.c_[np.ones(len(x)), np.arange(len(x)) % 2], **options
        ).sample(50),
    ],
    ids=["sampler", "model", "intercept", "regression"],
)
def test_a_biased_region_is_rejected_with_remedies_that_work(fit):
    x = draw_rows("parabola", 0.02, 1000, n=600)
    with pytest.raises(lq.InsufficientDataError, match=MESSAGE):
        fit(x)
    fit(x, affine=True)
    fit(x / x.std(axis=0))


def test_the_line_need_not_be_a_column():
    rotation = np.array([[0.6, 0.8], [-0.8, 0.6]])
    with pytest.raises(lq.InsufficientDataError, match=MESSAGE):
        lq.sample_spatial_median(draw_rows("parabola", 0.02, 1000) @ rotation)


def test_only_the_biased_group_loses_its_interval():
    x = np.vstack([draw_rows("parabola", 0.02, 1000), draw_rows("none", 0.02, 1000)])
    theta = lq.sample_spatial_median(x, by=np.arange(400) // 200, draws=50).posterior["theta"]
    assert theta.isnull().all(("chain", "draw", "feature")).values.tolist() == [True, False]


@given(
    shape=st.sampled_from(["none", "line"]),
    ratio=st.sampled_from([1, 30, 1000, 1e6]),
    n=st.sampled_from([12, 60, 400]),
    p=st.sampled_from([1.5, 2, 3]),
    seed=st.integers(0, 999),
)
def test_a_dominant_column_alone_is_accepted(shape, ratio, n, p, seed):
    lq.read_rows(draw_rows(shape, 0.3, ratio, n, seed)).require_enough(p=p)


def test_tied_and_collinear_rows_are_accepted():
    z = np.random.default_rng(0).normal(size=50)
    mostly_zero = np.c_[z, z**2] * (np.arange(50) < 10)[:, None]
    for x in (mostly_zero, np.c_[z, 1 - 3 * z], np.c_[z, np.ones(50)], np.c_[z, 1 - z, z**2]):
        lq.read_rows(x).require_enough()


def test_regions_that_are_returned_miss_no_more_than_they_claim():
    """Without the test, about 60% of these regions miss."""
    design = ("parabola", 0.02, 1000)
    run_count = 60
    miss_count = 0
    for seed in range(run_count):
        x = draw_rows(*design, n=100, seed=seed)
        if not lq.read_rows(x).assess_median().reasons[0]:
            region = lq.credible_ellipsoid(lq.sample_spatial_median(x, draws=200, random_seed=0))
            miss_count += not region.contains(compute_true_median(*design))
    assert miss_count <= stats.binom.isf(1e-3, run_count, 0.05)
