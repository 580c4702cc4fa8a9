import mpmath as mp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lqspherical as lq
from lqspherical.dirichlet.median.kernel import solve
from lqspherical.numerics.powers import compute_power

IRIS = lq.datasets.iris().drop(columns="species")
SEEDS = st.integers(0, 2**32 - 1)
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def spread(x):
    return np.median(np.abs(x - np.median(x, axis=0)).max(axis=1))


def awkward_rows(rng, kind):
    n = rng.choice([3, 4, 7, 20, 150])
    k = rng.choice([2, 3, 6])
    x = rng.standard_cauchy((n, k)) if kind == "cauchy" else rng.normal(size=(n, k))
    if kind == "rounded":
        x = x.round()
    if kind == "outliers":
        x[: (n - 1) // 3] *= 1e12
    if kind == "repeated":
        x = x[rng.integers(n, size=n)]
    return x


def objective(x, weights, u, p, theta):
    """In mpmath, at the working precision."""
    total = 0
    for row, weight in zip(x, weights, strict=True):
        d = [mp.mpf(a) - b for a, b in zip(row, theta, strict=True)]
        total += weight * (mp.fsum(abs(v) ** p for v in d) ** (1 / mp.mpf(p)) + mp.fdot(u, d))
    return total


def golden_minimum(f, low, high, steps):
    ratio = (mp.sqrt(5) - 1) / 2
    a = high - ratio * (high - low)
    b = low + ratio * (high - low)
    fa = f(a)
    fb = f(b)
    for _ in range(steps):
        if fa < fb:
            high = b
            b = a
            fb = fa
            a = high - ratio * (high - low)
            fa = f(a)
        else:
            low = a
            a = b
            fa = fb
            b = low + ratio * (high - low)
            fb = f(b)
    return a, fa


@pytest.mark.parametrize(
    "x, weights, expected",
    [
        ([[1, 1], [1, 1], [1, 1], [9, 2], [4, 30]], None, [1, 1]),
        ([[3, 4]] * 5, None, [3, 4]),
        ([[3, 4]], None, [3, 4]),
        ([[0, 0], [-1, 0], [-1, 0], [-1, 0], [3, 0]], None, [-1, 0]),
        ([[0, 0], [10, 1], [-10, 1]], None, [0, 0]),
        ([[0, 0], [1, 2], [3, 6], [10, 20]], None, [2, 4]),
        ([[0, 0], [1, 3]], None, [0.5, 1.5]),
        (np.array([[0, 0], [2, 0], [0, 2], [2, 2], [1, 1], [9, 9], [-1, -1]]) * 1e-12, None, 1e-12),
        ([[0, 0], [5, 0], [0, 7]], [1, 1, 2.5], [0, 7]),
        ([[0, 0], [5, 0], [0, 7]], [1e308, 1e308, 0], [2.5, 0]),
        ([[0, 0], [5, 0], [0, 7]], [1e-320, 1e-320, 3e-320], [0, 7]),
    ],
)
def test_a_minimum_on_a_row_or_a_segment_is_exact(x, weights, expected):
    assert_array_equal(lq.spatial_median(x, weights=weights), expected)


def test_iris_matches_pcapp():
    assert_allclose(lq.spatial_median(IRIS), [5.932216, 2.912279, 4.215837, 1.36475], atol=1e-6)


@pytest.mark.parametrize("apex_y", [1, 1 / 3**0.5 + 1e-4, 1 / 3**0.5 + 1e-9, 1 / 3**0.5])
def test_the_fermat_point_is_found_however_near_it_is_to_a_row(apex_y):
    theta = lq.spatial_median([[-1, 0], [1, 0], [0, apex_y]])
    assert_allclose(theta, [0, 1 / 3**0.5], atol=1e-6)


@pytest.mark.parametrize("angle", [0, 0.7])
@pytest.mark.parametrize("width", [1, 1e-3, 1e-6, 1e-8])
def test_a_thin_quadrilateral_has_its_median_where_the_diagonals_cross(width, angle):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    x = np.array([[-3, -1], [-1, 2], [4, 1.0], [2, -2]]) * [1, width]
    along = np.linalg.solve(np.column_stack([x[2] - x[0], x[1] - x[3]]), x[1] - x[0])[0]
    assert_allclose(lq.spatial_median(x @ turn), (x[0] + along * (x[2] - x[0])) @ turn, atol=1e-6)


@pytest.mark.parametrize(
    "p, x, u",
    [
        (1.01, [[0, 1], [1, 1], [3, 0], [4, 5], [1, 2], [2, 7]], [0, 0]),
        (1.5, [[0, 1], [1, 1], [3, 0], [4, 5], [1e12, 2]], [0.3, -0.4]),
        (2, [[0, 0], [1, 1], [2, 2], [5, 5]], [0.5, -0.2]),
        (2, [[0, 1e-12], [1, -2e-12], [3, 3e-12], [5, -1e-12]], [0, 0]),
        (3, [[0, 1e-4], [1, -2e-4], [3, 3e-4], [5, -1e-4]], [0, 0]),
        (40, [[0, 1], [1, 3], [3, 0], [4, 5], [2, -1]], [0.2, 0.1]),
    ],
)
def test_hard_problems_match_a_search_in_mpmath(p, x, u):
    bound = 4 * np.abs(x)[:, 1].max()
    with mp.workdps(60):

        def across(first):
            def f(second):
                return objective(x, [1] * len(x), u, p, [first, second])

            return golden_minimum(f, -bound, bound, 75)

        first = golden_minimum(lambda first: across(first)[1], -9, 9, 40)[0]
        expected = [float(first), float(across(first)[0])]
    assert_allclose(lq.spatial_median(x, p=p, u=u), expected, atol=1e-6)


@quick
@given(SEEDS, st.sampled_from(["normal", "cauchy", "rounded", "outliers", "repeated"]))
def test_the_subgradient_vanishes(seed, kind):
    rng = np.random.default_rng(seed)
    x = awkward_rows(rng, kind)
    p = rng.choice([2, 2, 3, 7])
    weights = rng.dirichlet(np.ones(len(x)))
    u = rng.normal(size=x.shape[1])
    u *= rng.choice([0, 0.5, 0.95]) / np.linalg.norm(u, p / (p - 1))
    residuals = x - lq.spatial_median(x, weights=weights, p=p, u=u)
    distances = np.linalg.norm(residuals, p, axis=1, keepdims=True)
    apart = distances[:, 0] > 0
    unit = residuals[apart] / distances[apart]
    gradient = weights[apart] @ (np.sign(unit) * np.abs(unit) ** (p - 1)) + u
    assert np.linalg.norm(gradient, p / (p - 1)) <= weights[~apart].sum() + 1e-6


@settings(quick, max_examples=40)
@given(SEEDS, st.sampled_from(["rounded", "outliers"]), st.sampled_from([1.01, 1.2, 1.5, 50]))
def test_no_small_move_lowers_the_objective(seed, kind, p):
    rng = np.random.default_rng(seed)
    x = awkward_rows(rng, kind)[:20]
    weights = rng.exponential(size=len(x))
    k = x.shape[1]
    theta = lq.spatial_median(x, weights=weights, p=p)
    moves = 3e-6 * max(spread(x), 1) * np.vstack([np.eye(k), -np.eye(k), rng.normal(size=(3, k))])
    with mp.workdps(40):
        best, *others = (objective(x, weights, [0] * k, p, t) for t in [theta, *(theta + moves)])
        assert best <= min(others) + 1e-18


@quick
@given(SEEDS, st.sampled_from(["normal", "cauchy", "outliers"]), st.sampled_from([1, 1.5, 2, 3]))
def test_the_median_follows_units_offsets_and_reordering(seed, kind, p):
    rng = np.random.default_rng(seed)
    x = awkward_rows(rng, kind)
    theta = lq.spatial_median(x, p=p)
    close = {"atol": 1e-6 * spread(x), "rtol": 0}
    for unit in (1e-200, 1e-12, -1, 1e12, 1e200):
        assert_allclose(lq.spatial_median(x * unit, p=p) / unit, theta, **close)
    rounded = (x + 1e9) - 1e9
    expected = lq.spatial_median(rounded, p=p)
    assert_allclose(lq.spatial_median(x + 1e9, p=p) - 1e9, expected, rtol=0, atol=1e-6)
    columns = rng.permutation(x.shape[1])
    assert_allclose(lq.spatial_median(rng.permutation(x)[:, columns], p=p), theta[columns], **close)


@quick
@given(SEEDS)
def test_a_quantile_turns_with_the_data_at_p_2(seed):
    rng = np.random.default_rng(seed)
    x = awkward_rows(rng, "cauchy")
    turn = np.linalg.qr(rng.normal(size=(x.shape[1],) * 2))[0]
    u = 0.6 * turn[0]
    theta = lq.spatial_median(x @ turn, u=u @ turn)
    assert_allclose(theta, lq.spatial_median(x, u=u) @ turn, atol=1e-6 * spread(x), rtol=0)


@quick
@given(SEEDS, st.sampled_from([0.1, 0.25, 0.5, 0.9]))
def test_one_column_and_p_1_give_numpys_quantiles(seed, level):
    x = awkward_rows(np.random.default_rng(seed), "rounded")
    expected = np.quantile(x, level, axis=0, method="averaged_inverted_cdf")
    assert_array_equal(lq.spatial_median(x, p=1, u=np.full(x.shape[1], 2 * level - 1)), expected)
    assert_array_equal(lq.spatial_median(x[:, 0], p=3, u=2 * level - 1), expected[:1])


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("p", [1.5, 2, 3])
def test_rows_collinear_up_to_rounding_give_the_midpoint(p, offset):
    celsius = np.array([3.1, 17.3, 21.9, 36.6, 8.2, 12.7])
    x = np.column_stack([celsius, 1.8 * celsius + 32]) + offset
    assert_allclose(lq.spatial_median(x, p=p), np.median(x, axis=0), rtol=0, atol=1e-6)


def test_weightless_rows_far_away_change_nothing():
    x = np.vstack([IRIS, IRIS + 1e14, IRIS + 1e14])
    theta = lq.spatial_median(x, weights=np.arange(450) < 150)
    assert_allclose(theta, lq.spatial_median(IRIS), rtol=0, atol=1e-6)


@pytest.mark.parametrize("k", [30, 20_000])
def test_more_columns_than_rows(k):
    x = np.random.default_rng(0).normal(size=(12, k))
    u = np.full(k, 0.4 / k**0.5)
    residuals = x - lq.spatial_median(x, u=u)
    gradient = (residuals / np.linalg.norm(residuals, axis=1, keepdims=True)).mean(axis=0) + u
    assert np.linalg.norm(gradient) < 1e-7


def test_several_directions_give_one_row_each():
    u = [[0.5, 0, 0, 0], [0, 0, -0.2, 0.1]]
    assert_array_equal(lq.spatial_median(IRIS, u=u), [lq.spatial_median(IRIS, u=one) for one in u])
    assert_array_equal(lq.spatial_median(range(1, 12), u=[-0.5, 0.5]), [[3], [9]])


def test_the_vectorised_power_matches_the_c_library():
    rng = np.random.default_rng(0)
    for base, exponent in zip(
        10 ** rng.uniform(-18, 18, 500), rng.uniform(-1, 15, 500), strict=True
    ):
        assert compute_power(base, exponent) == pytest.approx(base**exponent, rel=3e-13, abs=0)
    assert (compute_power(0.0, 0.5), compute_power(1e-200, 3.0), compute_power(1e200, 3.0)) == (
        0,
        0,
        np.inf,
    )


WHOLE = (IRIS * 10).round()
READ_ONLY = WHOLE.to_numpy()
READ_ONLY.flags.writeable = False


@pytest.mark.parametrize(
    "x",
    [
        WHOLE.to_numpy().tolist(),
        WHOLE.to_numpy(dtype=np.uint8),
        WHOLE.to_numpy(dtype=np.float32),
        READ_ONLY,
        np.repeat(READ_ONLY, 2, axis=1)[:, ::2],
        np.ma.array(READ_ONLY),
        WHOLE.astype("Int64").set_axis(np.arange(150)[::-1]),
        pl.DataFrame(WHOLE.to_dict("list")),
        xr.DataArray(WHOLE),
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_container_gives_the_clean_result(x):
    clean = np.array(WHOLE, order="C")
    for estimate in (
        lq.spatial_median,
        lambda x: lq.spatial_median(x, affine=True),
        lambda x: lq.sample_spatial_median(x, draws=5, random_seed=0).posterior["theta"],
        lambda x: lq.ExactQuantilePosterior(x).interval(),
        lambda x: lq.median_normal_limit(x).cov,
    ):
        assert_array_equal(estimate(x), estimate(clean))
    assert_array_equal(clean, WHOLE)


@pytest.mark.parametrize(
    "entry",
    [
        lq.spatial_median,
        lq.sample_spatial_median,
        lq.affine_frame,
        lq.ExactQuantilePosterior,
        lq.median_normal_limit,
        lq.models.spatial_median,
        lq.models.dp_mixture,
    ],
)
@pytest.mark.parametrize(
    "x, message",
    [
        (np.array([[1, 2], [np.nan, 3]]), "x has missing values"),
        (np.ma.array([[1.0, 2], [4, 3]], mask=[[0, 1], [0, 0]]), "x has missing values"),
        (np.array([[1, 2], [np.inf, 3]]), "x has infinite values"),
        (lq.datasets.iris(), "column 'species'"),
        (np.empty((0, 2)), "x is empty"),
        (np.ones((2, 2, 2)), "x must be a vector or a table"),
    ],
)
def test_bad_rows_are_rejected_by_name(entry, x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        entry(x)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"weights": [1, -1, 1]}, "weights is negative"),
        ({"weights": [0, 0, 0]}, "weights is zero"),
        ({"weights": [1, np.nan, 1]}, "weights has missing"),
        ({"weights": [1, 1]}, "numbers of rows differ"),
        ({"weights": pd.Series([1, 2, 3], [2, 1, 0])}, "different indexes"),
        ({"p": 0.5}, "p must be at least 1"),
        ({"p": np.inf}, "p must be at least 1 and finite"),
        ({"u": [0.6, 0.8]}, "dual norm is 1"),
        ({"u": [0.7, 0.7], "p": 3}, "dual norm is 1.11"),
        ({"u": [0.1, 0.1, 0.1]}, "u must have one entry for each of 2"),
        ({"u": pd.Series({"b": 0.1, "a": 0.5})}, "u is labelled 'b', 'a'"),
        ({"u": {"b": 0.1, "a": 0.5}}, "u is labelled 'b', 'a'"),
        ({"u": [[0, 0], [0]]}, "u is not a table"),
        ({"affine": "yes"}, "affine must be"),
    ],
)
def test_bad_options_are_rejected_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        lq.spatial_median(pd.DataFrame({"a": [0, 5, 0], "b": [0, 0, 7]}), **options)


def test_too_many_dimensions_are_rejected():
    with pytest.raises(ValueError, match="past the limit of 2,000"):
        lq.spatial_median(np.eye(3, 5000), p=3)


def test_a_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(solve, "solve_safely", lambda *_: np.full(4, np.nan))
    with pytest.raises(lq.NotConverged, match="did not converge"):
        lq.spatial_median(IRIS, p=20)
