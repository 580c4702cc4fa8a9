"""The bounds of rounded and censored responses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lqspherical as lq
from lqspherical.data.rounding import infer_censor_limits, infer_resolution

INF = np.inf
DATA = pd.DataFrame(
    {
        "y": [1.0, 2, 4, 8, np.nan],
        "upper": [np.nan, np.nan, 5, 16, np.nan],
        "status": ["left", "none", "right", "interval", None],
        "x": [1.0, 3, 2, 5, 4],
    }
)


def read_bounds(*args, **kwargs):
    design = lq.read_design(*args, allow_bounds=True, **kwargs)
    y = design.y[design.is_observed]
    bounds = design.bounds.select_rows(design.is_observed)
    assert np.isfinite(y).all()
    assert np.all((bounds.lower <= y) & (y <= bounds.upper))
    return np.column_stack([design.bounds.lower, design.bounds.upper])


@pytest.mark.parametrize(
    ("y", "arguments", "expected"),
    [
        ([3, np.nan, 5], {"resolution": 1}, [[2.5, 3.5], [-INF, INF], [4.5, 5.5]]),
        ([2.5, 7.5], {"resolution": 5}, [[0, 5], [5, 10]]),
        ([3, 20, 1.23], {"resolution": [1, 10, 0]}, [[2.5, 3.5], [15, 25], [1.23, 1.23]]),
        ([-1, 0, 2, 9], {"censor_limits": (0, 7)}, [[-INF, 0], [-INF, 0], [2, 2], [7, INF]]),
        (
            [1, 3, 5, 6],
            {"resolution": 1, "censor_limits": (1, 5)},
            [[-INF, 1.5], [2.5, 3.5], [4.5, INF], [4.5, INF]],
        ),
        (
            [0.3, 1, 4, 4.2],
            {"resolution": 1, "censor_limits": (0.3, 4.2)},
            [[-INF, 0.5], [0.5, 1.5], [3.5, 4.5], [4.5, INF]],
        ),
        (np.float32([0.1, 0.5]), {"censor_limits": (0.1, None)}, [[-INF, 0.1], [0.5, 0.5]]),
    ],
)
def test_bounds_of_a_vector(y, arguments, expected):
    np.testing.assert_allclose(read_bounds(y, **arguments), expected)
    if not np.isnan(y).any():
        np.testing.assert_allclose(read_bounds(lq.read_design(y), **arguments), expected)


@pytest.mark.parametrize(
    ("left", "arguments", "expected"),
    [
        ("np.sqrt(y)", {"resolution": 2}, [[-INF, 1], [1, 3**0.5], [3**0.5, 5**0.5]]),
        ("np.log(y)", {"resolution": 2}, [[-INF, 0], [0, np.log(3)], np.log([3, 5])]),
        ("I(1 / (y + 0.5))", {"resolution": 2}, [[2 / 3, INF], [2 / 7, 2 / 3], [2 / 11, 2 / 7]]),
        ("I(1 / y)", {"resolution": 2}, [[1, INF], [1 / 3, 1], [1 / 5, 1 / 3]]),
        ("I(-y)", {"censor_limits": (0, 4)}, [[0, INF], [-2, -2], [-INF, -4]]),
        ("I(-1 / y)", {"censor_limits": (1, 4)}, [[-INF, -1], [-0.5, -0.5], [-0.25, INF]]),
        ("np.log(y)", {"censor_limits": (1, None)}, [[-INF, 0], [np.log(2)] * 2, [np.log(4)] * 2]),
        ("scale(y)", {"resolution": 2}, [[-1.5, -0.5], [-0.5, 0.5], [0.5, 1.5]]),
        ("I(y / x)", {"resolution": 2}, [[-1, 1], [-3, -1], [1.5, 2.5]]),
    ],
)
def test_bounds_are_set_on_the_raw_scale_and_then_transformed(left, arguments, expected):
    data = {"y": [0, 2, 4], "x": [1, -1, 2]}
    np.testing.assert_allclose(read_bounds(f"{left} ~ x", data, **arguments), expected)


@pytest.mark.parametrize(
    ("left", "function"),
    [("y", lambda y: y), ("np.log(y)", np.log), ("I(1 / y)", np.reciprocal)],
)
@settings(max_examples=12)
@given(seed=st.integers(0, 1000), step=st.sampled_from([0.01, 0.25, 1 / 3, 2]))
def test_bounds_contain_the_latent_response(left, function, seed, step):
    latent = np.random.default_rng(seed).lognormal(1, 1, 50)
    recorded = np.clip(step * np.rint(latent / step), None, 6).astype(np.float32)
    design = lq.read_design(
        f"{left} ~ 1", {"y": recorded}, resolution=step, censor_limits=(None, 6)
    )
    assert np.all(design.bounds.lower <= function(latent))
    assert np.all(function(latent) <= design.bounds.upper)
    assert np.isfinite(design.y).all()


RAW_BOUNDS = np.array([[-INF, 1], [2, 2], [4, INF], [8, 16], [-INF, INF]])
LOG_BOUNDS = np.array([[-INF, 0], [1, 1], [2, INF], [3, 4], [-INF, INF]])


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ("censored(y, upper, status)", RAW_BOUNDS),
        ("censored(np.log2(y), np.log2(upper), status)", LOG_BOUNDS),
        ("np.log2(censored(y, upper, status))", LOG_BOUNDS),
        ("I(-censored(y, upper, status))", -RAW_BOUNDS[:, ::-1]),
        ("center(censored(y, upper, status))", RAW_BOUNDS - 3.75),
        ("censored(y - x, upper - x, status)", RAW_BOUNDS - DATA[["x"]].to_numpy()),
        (
            "censored(y, np.where(y > 3, 'right', 'none'))",
            [[1, 1], [2, 2], [4, INF], [8, INF], [-INF, INF]],
        ),
    ],
)
def test_censored_follows_the_status_of_each_row(left, expected):
    np.testing.assert_allclose(read_bounds(f"{left} ~ x", DATA), expected)


def test_rounding_widens_censored_rows_but_not_intervals():
    bounds = read_bounds("censored(y, upper, status) ~ x", DATA, resolution=1)
    np.testing.assert_allclose(bounds[:4], [[-INF, 1.5], [1.5, 2.5], [3.5, INF], [8, 16]])


@pytest.mark.parametrize(
    "left", ["censored(np.log(a), np.log(b), 'interval')", "np.log(censored(a, b, 'interval'))"]
)
def test_an_interval_may_start_at_zero_or_end_at_infinity(left):
    bounds = read_bounds(f"{left} ~ 1", {"a": [0, 1, 1], "b": [1, np.e, INF]})
    np.testing.assert_allclose(bounds, [[-INF, 0], [0, 1], [0, INF]])


def test_dropping_keeps_rows_that_need_no_upper_bound():
    data = DATA.assign(step=[1, 1, 0, 1, 1])
    with pytest.warns(UserWarning, match="Dropped 1 of 5"):
        bounds = read_bounds(
            "censored(y, upper, status) ~ .", data, missing="drop", resolution="step"
        )
    np.testing.assert_allclose(bounds, [[-INF, 1.5], [1.5, 2.5], [4, INF], [8, 16]])


def test_declarations_are_recorded_even_when_every_row_is_exact():
    assert not lq.read_design([1, 2]).has_declared_bounds
    for arguments in ({"resolution": 0}, {"censor_limits": (0, None)}):
        design = lq.read_design([1, 2], **arguments)
        assert design.has_declared_bounds
        assert design.bounds is None


def test_only_exact_rows_have_a_jacobian():
    design = lq.read_design("np.log(y) ~ x", DATA, censor_limits=(1, 8))
    np.testing.assert_allclose(design.log_jacobian(), [0, -np.log(2), -np.log(4), 0, np.nan])
    np.testing.assert_array_equal(design.raw_response, DATA["y"])


@pytest.mark.parametrize(
    ("left", "arguments", "message"),
    [
        ("y", {"resolution": -1}, "resolution must be finite and at least 0, not -1"),
        ("y", {"resolution": np.nan}, "resolution must be a number"),
        ("y", {"resolution": True}, "resolution must be a number"),
        ("y", {"resolution": [1, -1, 1, 1, 1]}, "resolution must be at least 0.*rows 1"),
        ("y", {"resolution": "upper"}, "negative or missing in rows 0, 1"),
        ("y", {"resolution": [1, 1]}, "resolution has 2"),
        ("y", {"resolution": 2}, "resolution=2 does not match.*rows 0.*pass resolution=1,"),
        ("y", {"censor_limits": (5, 1)}, r"lower < upper, not \(5, 1\)"),
        ("y", {"censor_limits": 0}, "censor_limits must be a pair"),
        ("y", {"censor_limits": (np.nan, 1)}, r"censor_limits\[0\] must be a number"),
        ("np.round(y)", {"resolution": 1}, "flat"),
        ("np.abs(y - 3)", {"resolution": 1}, "increases in some rows"),
        ("I(y - y.mean())", {"resolution": 1}, "depends on the other rows"),
        ("np.log(y - 3)", {"resolution": 1}, "NaN or infinite, in rows 0, 1"),
        ("censored(y, x)", {}, "must be one of 'none', 'left', 'right', 'interval', but x has 1"),
        ("censored(y, status)", {}, r"'interval' in rows 3.*censored\(lower, upper, status\)"),
        ("censored(y, x, status)", {}, "first argument.*rows 4"),
        ("censored(y, upper, 'interval')", {}, "upper bound.*rows 0, 1"),
        ("censored(y, upper - 10, status)", {}, "order is reversed in rows 3"),
        ("censored(y)", {}, r"must be censored\(y, status\)"),
        ("censored(1 / y, 1 / upper, status)", {}, "ambiguous"),
        ("np.exp(censored(y + 1, status))", {}, "both inside and outside"),
        ("censored(y, upper, status)", {"censor_limits": (4, None)}, "opposite directions"),
    ],
)
def test_invalid_declarations_are_rejected(left, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lq.read_design(f"{left} ~ x", DATA, allow_bounds=True, **arguments)


def test_functions_without_bounds_reject_them():
    formula = "censored(y, upper, status) ~ x"
    for function in (lq.read_design, lq.models.ar1, lq.BootstrapPosterior):
        with pytest.raises(ValueError, match="is censored, which this function does not support"):
            function(formula, DATA[:4])
    with pytest.raises(ValueError, match="is censored"):
        lq.read_design(formula, DATA, resolution=1)
    with pytest.raises(ValueError, match="is rounded"):
        lq.models.ar1(lq.read_design("y ~ x", DATA, resolution=1))


@given(
    step=st.sampled_from([0.001, 0.05, 0.25, 1 / 3, 1, 2.54, np.pi, 500]),
    offset=st.sampled_from([0, 0.5, -40, 300.37]),
    dtype=st.sampled_from([np.float64, np.float32]),
    seed=st.integers(0, 1000),
)
def test_the_step_of_a_grid_is_inferred(step, offset, dtype, seed):
    multiples = np.r_[0, 1, np.random.default_rng(seed).integers(-30, 30, 40)]
    values = ((multiples + offset) * step).astype(dtype).astype(float)
    inferred = infer_resolution(np.r_[values, np.nan])
    assert inferred == pytest.approx(step, rel=1e-4)
    assert lq.read_design(values, resolution=inferred).bounds is not None


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10.1, 10.4, 11.1], 0.1),
        ([0.1 + 0.2, 0.3, 0.5], 0.2),
        (np.round(np.arange(3, 16) / 3, 2), pytest.approx(1 / 3)),
        ([2, 2, 2], 0),
        (np.random.default_rng(0).normal(size=20), 0),
        (np.random.default_rng(0).normal(size=100_000), 0),
        (np.random.default_rng(0).normal(size=100_000).astype(np.float32), 0),
    ],
)
def test_inferred_step(values, expected):
    assert infer_resolution(np.array(values, dtype=float)) == expected


def test_accumulation_at_an_extreme_is_inferred():
    latent = np.random.default_rng(0).normal(size=300)
    assert infer_censor_limits(latent) == (None, None)
    assert infer_censor_limits(np.round(latent)) == (None, None)
    assert infer_censor_limits(np.clip(latent, -1, None)) == (-1, None)
    assert infer_censor_limits(np.round(np.clip(latent, -0.5, 1), 1)) == (-0.5, 1)
