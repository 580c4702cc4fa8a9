"""Every container gives the same result, and invalid data are rejected at every entry point."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
import xarray as xr
from helpers import STACKLOSS

import lqspherical as lq
from lqspherical.numerics.graphs import evaluate

FORMULA, DATA = STACKLOSS
Y = DATA["stack_loss"].to_numpy(float)
X = DATA[["air_flow", "water_temp"]].to_numpy(float)
SHUFFLED = np.random.default_rng(0).permutation(21)


def make_read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


CONVERTERS = {
    "list": np.ndarray.tolist,
    "int8": lambda x: x.astype(np.int8),
    "uint8": lambda x: x.astype(np.uint8),
    "float32": lambda x: x.astype(np.float32),
    "object": lambda x: x.astype(object),
    "read-only": make_read_only,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "masked": np.ma.masked_array,
    "column": lambda x: x.reshape(21, -1),
    "nullable": lambda x: pd.DataFrame(x).astype("Int64"),
    "shuffled index": lambda x: pd.DataFrame(x, index=SHUFFLED),
    "repeated index": lambda x: pd.DataFrame(x, index=["a"] * 21),
    "polars": lambda x: pl.Series(x) if x.ndim == 1 else pl.DataFrame(x),
    "pyarrow": lambda x: pa.chunked_array([x]) if x.ndim == 1 else pl.DataFrame(x).to_arrow(),
    "xarray": xr.DataArray,
}


def get_observed_values(model):
    [rv] = model.observed_RVs
    return evaluate(model.rvs_to_values[rv])


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_every_container_gives_the_result_of_arrays(convert):
    expected = lq.MarginalPosterior(Y, X)
    posterior = lq.MarginalPosterior(convert(Y), convert(X))
    np.testing.assert_array_equal(posterior.mean(), expected.mean())
    new = [
        p.predict(rows, 5, random_seed=1).predictions["y"]
        for p, rows in ((expected, X), (posterior, convert(X)))
    ]
    np.testing.assert_array_equal(*new)
    assert lq.QPosterior(convert(Y), q=[1, 3]).mean() == lq.QPosterior(Y, q=[1, 3]).mean()
    model = lq.models.heteroscedastic(convert(Y), convert(X), convert(X))
    np.testing.assert_array_equal(get_observed_values(model), Y)
    np.testing.assert_array_equal(model["X"].data, X)


@pytest.mark.parametrize(
    "data",
    [
        DATA.astype("Int8"),
        DATA.iloc[SHUFFLED],
        pl.DataFrame(DATA),
        DATA.to_dict("list"),
        DATA.to_xarray(),
        DATA.astype(object),
    ],
    ids=["nullable", "shuffled", "polars", "dict", "xarray", "object"],
)
def test_formulas_read_every_kind_of_table(data):
    formula = "stack_loss ~ air_flow + I(air_flow**2)"
    original = repr(data)
    expected = np.polynomial.polynomial.polyfit(X[:, 0], Y, 2)
    np.testing.assert_allclose(lq.MarginalPosterior(formula, data).mean(), expected)
    assert repr(data) == original


@pytest.mark.parametrize(
    "values",
    [
        np.ma.masked_array([1, 99, 4, 9], [0, 1, 0, 0]),
        pd.Series([1, pd.NA, 4, 9], dtype="Int64"),
        pl.Series([1, None, 4, 9]),
        [1, None, 4, 9],
    ],
)
def test_every_representation_of_a_missing_value_is_missing_data(values):
    assert lq.MarginalPosterior(values).mean() == pytest.approx(14 / 3)
    assert "x_missing" in lq.models.location(values).named_vars


COLLINEAR = np.column_stack([np.ones(6), np.arange(1, 7), 2 * np.arange(1, 7)])
INVALID_INPUTS = {
    "constant": ([2, 2, 2, 2], None, "it is constant"),
    "one value": ([3.5], None, "too few observed values"),
    "all missing": ([np.nan] * 3, None, "too few observed values"),
    "exact fit": ([0.4, 0.7, 1.0, 1.3, 1.6], COLLINEAR[:5, :2], "X fits it exactly"),
    "collinear": ([1, 3, 2, 5, 4, 7], COLLINEAR, "collinear"),
    "n = d": ([1, 3], np.eye(2), "too few observed values"),
    "empty": ([], None, "is empty"),
    "infinite": ([1, 2, np.inf], None, "infinite values, in rows 2"),
    "text": (["1,5", "2", "3"], None, "must be numeric"),
    "complex": ([1j, 2, 3], None, "must be numeric"),
    "dates": (pd.date_range("2020", periods=3).to_series(), None, "must be numeric"),
    "two columns": (X, None, "must be one vector"),
    "ragged": (Y, [[1, 2], [3]], "X is not a table"),
    "lengths": (Y, X[:5], "y has 21, X has 5"),
    "indexes": (pd.Series(Y, SHUFFLED), pd.DataFrame(X), "different indexes"),
    "NaN predictor": (Y, np.where(X == 75, np.nan, X), r"X has missing values \(NaN\), in rows 2"),
    "NaN in a formula": (
        FORMULA,
        DATA.replace(75, np.nan),
        "'air_flow' has missing values.*rows 2",
    ),
    "NaN category": ("y ~ a", {"y": [1, 2, 4, 3], "a": ["u", None, "v", "u"]}, "'a' has missing"),
    "NaN from a transform": ("np.log(stack_loss - 7.5) ~ air_flow", DATA, "NaN.*rows 15"),
    "a word among numbers": (
        FORMULA,
        DATA.astype(object).mask(DATA == 75, "#N/A!"),
        "numbers as text.*#N/A!",
    ),
    "unknown column": ("stack_loss ~ nothing", DATA, "nothing"),
    "one-sided formula": ("air_flow", DATA, "must have the form"),
}


@pytest.mark.parametrize(("y", "X", "message"), INVALID_INPUTS.values(), ids=INVALID_INPUTS)
def test_invalid_data_are_rejected_with_their_cause(y, X, message):
    model = (lambda y, X: lq.models.location(y)) if X is None else lq.models.regression
    for entry_point in (lq.MarginalPosterior, lq.QPosterior, model):
        with pytest.raises((TypeError, ValueError), match=message):
            entry_point(y, X)


@pytest.mark.parametrize("q", [0, -1, np.nan, "2", None])
def test_an_invalid_q_is_rejected(q):
    for entry_point in (lq.MarginalPosterior, lq.models.location):
        with pytest.raises((TypeError, ValueError), match="q must be"):
            entry_point(Y, q=q)


def test_an_exact_fit_is_improper_under_a_proper_prior():
    with pytest.raises(ValueError, match="it is constant"):
        lq.models.location([2, 2, 2], prior=pm.Normal.dist())
