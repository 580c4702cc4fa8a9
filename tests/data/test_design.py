"""Missing values, further inputs, tensors, and the response's Jacobian."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lqspherical as lq
from lqspherical.exceptions import ImproperPosteriorError

STACKLOSS = lq.datasets.stackloss()
Y = STACKLOSS["stack_loss"].to_numpy(float)
INCOMPLETE = STACKLOSS.assign(stack_loss=STACKLOSS["stack_loss"].mask(STACKLOSS.index == 3))


@pytest.mark.parametrize(
    "left", ["np.where(stack_loss > 9, stack_loss, 9)", "scale(stack_loss)", "I(stack_loss > 15)"]
)
def test_a_missing_response_stays_missing_under_any_function(left):
    design = lq.read_design(f"{left} ~ air_flow", INCOMPLETE)
    assert np.flatnonzero(np.isnan(design.y)).tolist() == [3]
    complete = lq.read_design(f"{left} ~ air_flow", STACKLOSS.drop(3))
    np.testing.assert_array_equal(design.observed[0], complete.y)


@pytest.mark.parametrize("blank", [None, np.nan, "", "  "])
@pytest.mark.parametrize("term", ["tree.kind", "C(tree.kind)", "I(tree.kind == 'a')"])
def test_a_missing_label_never_joins_a_group(blank, term):
    data = {"y": [1, 2, 4, 3, 7], "tree.kind": ["a", blank, "b", "a", "b"]}
    with pytest.raises(ValueError, match=r"'tree.kind' has missing.*rows 1.*missing=\"drop\""):
        lq.read_design(f"y ~ {term}", data)


@given(st.sets(st.tuples(st.integers(0, 20), st.integers(0, 3)), min_size=1, max_size=6))
def test_dropping_gives_the_design_of_the_complete_rows(missing_cells):
    data = STACKLOSS.astype(float).set_axis([f"day {k}" for k in range(21)]).assign(unused=np.nan)
    for row, column in missing_cells:
        data.iloc[row, column] = np.nan
    original = data.copy()
    complete = data.drop(columns="unused").dropna()
    formula = "stack_loss ~ center(air_flow)"
    others = {"Z": "~ scale(water_temp)", "weights": "acid_conc"}
    with pytest.warns(UserWarning, match=f"Dropped {21 - len(complete)} of 21 rows") as caught:
        design = lq.read_design(formula, data, missing="drop", cluster=range(21), **others)
    expected = lq.read_design(formula, complete, **others)
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_array_equal(np.c_[design.y, design.X], np.c_[expected.y, expected.X])
    pd.testing.assert_frame_equal(design.extras["Z"], expected.extras["Z"])
    pd.testing.assert_series_equal(design.extras["weights"], complete["acid_conc"])
    assert list(data.index[design.extras["cluster"]]) == list(design.rows) == list(complete.index)
    assert list(design.dropped) == list(data.index.drop(complete.index))
    pd.testing.assert_frame_equal(data, original)


def test_an_invalid_policy_and_a_table_without_complete_rows_are_rejected():
    with pytest.raises(ValueError, match='missing must be "drop" or None'):
        lq.read_design(Y, missing="omit")
    with pytest.raises(ValueError, match="No row is complete"):
        lq.read_design([np.nan, 1], by=["a", None], missing="drop")


def test_the_first_dependent_column_is_named():
    formula = "stack_loss ~ air_flow + I(2 * air_flow) + water_temp + I(3 * water_temp)"
    with pytest.raises(ImproperPosteriorError, match=r"'I\(2 \* air_flow\)' follows"):
        lq.read_design(formula, STACKLOSS).require_proper(flat_prior=True)


def test_tensors_are_read_at_their_current_values_and_kept():
    with pm.Model():
        y = pm.Data("y", Y)
        X = pt.constant(STACKLOSS[["air_flow"]].to_numpy())
        pm.set_data({"y": 2 * Y})
        design = lq.read_design(y, X, Z=pt.log(y), weights=Y)
        with pytest.raises(TypeError, match="X must be data"):
            lq.read_design(y, X * pm.Normal("a"))
    assert list(design.tensors) == ["y", "X", "Z"] and design.tensors["y"] is y
    np.testing.assert_array_equal(design.y, 2 * Y)
    np.testing.assert_allclose(design.table("Z")[0].values[:, 0], np.log(2 * Y))


@pytest.mark.parametrize(
    ("left", "derivative"),
    [
        ("y", lambda y: 1),
        ("np.log(y)", lambda y: 1 / y),
        ("np.log10(y + 1)", lambda y: 1 / (y + 1) / np.log(10)),
        ("I(-1 / y)", lambda y: y**-2.0),
        ("np.sqrt(y)", lambda y: 0.5 / np.sqrt(y)),
        ("scale(y)", lambda y: 1 / y.std(ddof=1)),
        ("np.log(y / x)", lambda y: 1 / y),
    ],
)
@given(log_scale=st.floats(-4, 9), log_range=st.floats(0.01, 4))
def test_the_jacobian_is_the_derivative_in_any_units(left, derivative, log_scale, log_range):
    y = 10 ** (log_scale + log_range * np.linspace(0, 1, 6))
    design = lq.read_design(f"{left} ~ x", {"y": [*y, np.nan], "x": range(1, 8)})
    expected = [*np.log(derivative(y) * np.ones(6)), np.nan]
    np.testing.assert_allclose(design.log_jacobian(), expected, atol=1e-5)
    assert design.label == left


def test_a_difference_of_two_columns_has_a_unit_jacobian():
    design = lq.read_design("I(stack_loss - water_temp) ~ air_flow", STACKLOSS)
    np.testing.assert_allclose(design.log_jacobian(), 0, atol=1e-8)


@pytest.mark.parametrize(
    ("left", "cause"),
    [
        ("np.maximum(stack_loss, 9.5)", "flat"),
        ("np.round(stack_loss)", "flat"),
        ("np.sqrt(stack_loss - 7)", "no derivative in rows 15"),
        ("np.abs(stack_loss - 16)", "increases in some rows and decreases"),
        ("stack_loss.rank()", "depends on the other rows"),
        ("I(stack_loss / stack_loss.sum())", "depends on the other rows"),
        ("I(stack_loss / water_temp)", "could be the raw response"),
    ],
)
def test_a_response_without_a_jacobian_raises_with_the_cause(left, cause):
    design = lq.read_design(f"{left} ~ air_flow", STACKLOSS)
    with pytest.raises(ValueError, match=cause):
        design.log_jacobian()
