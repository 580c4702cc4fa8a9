"""Booleans, categoricals and labelled values have the same meaning in every library."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lqspherical as lq

A = np.array([False, True, False, True] * 3)
B = np.array([False, False, True, True] * 3)
BOOLEANS = pd.DataFrame({"y": [1, 3, 3, 5] * 3, "a": A, "b": B, "x": np.arange(12.0)})
A_NUMBER = np.where(A, 1.0, 0.0)
B_NUMBER = np.where(B, 1.0, 0.0)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(a + b)", A_NUMBER + B_NUMBER),
        ("I(a - b)", A_NUMBER - B_NUMBER),
        ("I(-a)", -A_NUMBER),
        ("I(a * b + a)", A_NUMBER * B_NUMBER + A_NUMBER),
        ("I((a + b) / 2)", (A_NUMBER + B_NUMBER) / 2),
        ("I((x > 3) + (x > 7))", np.arange(12) // 4),
        ("center(a + b)", A_NUMBER + B_NUMBER - 1),
        ("np.log1p(a + b)", np.log1p(A_NUMBER + B_NUMBER)),
        ("np.exp(a)", np.exp(A_NUMBER)),
        ("exp10(a)", 10**A_NUMBER),
        ("np.add(a, b)", A_NUMBER + B_NUMBER),
        ("a.add(b)", A_NUMBER + B_NUMBER),
        ("I(a + b == 2)", A & B),
        ("I(a & ~b)", A & ~B),
        ("I(~(a | b) + a)", ~(A | B) + A_NUMBER),
        ("np.where(np.logical_xor(a, b), x, 0)", (A ^ B) * np.arange(12)),
    ],
)
def test_arithmetic_treats_booleans_as_zero_and_one(term, expected):
    design = lq.read_design(f"{term} ~ 0 + {term}", BOOLEANS)
    assert list(design.columns.names) == list(design.columns.terms) == [term]
    np.testing.assert_allclose(design.y, expected, rtol=1e-14)
    np.testing.assert_allclose(design.X[:, 0], expected, rtol=1e-14)
    new_rows = BOOLEANS[3:6].convert_dtypes()
    np.testing.assert_array_equal(design.columns.read(new_rows, "X_new").values, design.X[3:6])


def test_a_sum_of_booleans_gives_the_slope_and_levels_of_r():
    assert lq.read_design("y ~ I(a + b)", BOOLEANS).least_squares.coefficients == pytest.approx(
        [1, 2]
    )
    columns = lq.read_design("y ~ C(a + b) * x", BOOLEANS).columns
    assert list(columns.names[1:3]) == ["C(a + b)[T.1]", "C(a + b)[T.2]"]
    positions = {term: indices.tolist() for term, indices in columns.terms.items()}
    assert positions == {"Intercept": [0], "C(a + b)": [1, 2], "x": [3], "C(a + b):x": [4, 5]}


LEVELS = ["low", "mid", "high"]
DOSES = {"y": [3.0, 1, 2] * 2, "dose": ["high", "low", "mid"] * 2}
ORDERED = pd.DataFrame(DOSES).astype({"dose": pd.CategoricalDtype(LEVELS, ordered=True)})
POLARS_ENUM = pl.DataFrame(DOSES, schema_overrides={"dose": pl.Enum(["unused", *LEVELS])})
FRAMES = {
    "pandas": ORDERED,
    "polars": POLARS_ENUM,
    "lazy": POLARS_ENUM.lazy(),
    "dict of series": POLARS_ENUM.to_dict(),
    "pyarrow": pa.Table.from_pandas(ORDERED.set_axis(list("abcdef"))),
    "arrow dtype": pa.Table.from_pandas(ORDERED).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("data", FRAMES.values(), ids=FRAMES)
def test_the_order_of_levels_is_kept(data):
    design = lq.read_design("y ~ .", data)
    assert list(design.columns.names) == ["Intercept", "dose[T.mid]", "dose[T.high]"]
    np.testing.assert_array_equal(design.columns.read(data, "X_new").values, design.X)
    polynomial = lq.read_design("y ~ C(dose, contr.poly)", data).least_squares
    assert polynomial.coefficients[1] == pytest.approx(2**0.5)
    assert lq.read_design("y ~ I(dose > 'low')", data).X[:3, 1].tolist() == [1, 0, 1]
    assert list(lq.read_design(data, by="dose").groups.labels) == LEVELS


def test_a_polars_categorical_is_sorted_by_name():
    data = pl.DataFrame(DOSES, schema_overrides={"dose": pl.Categorical})[::-1]
    assert list(lq.read_design(data, by="dose").groups.labels) == sorted(LEVELS)


def test_polars_is_read_without_the_conversions_that_need_pyarrow(monkeypatch):
    data = POLARS_ENUM.with_columns(
        count=pl.Series([1, 2, None, 4, 5, 6]),
        nested=pl.struct("y"),
        flag=pl.Series([True, None] * 3),
        day=pl.date(2020, 1, 1),
    )
    for method in ("to_arrow", "to_pandas"):
        monkeypatch.delattr(pl.DataFrame, method)
        monkeypatch.delattr(pl.Series, method)
    np.testing.assert_array_equal(lq.read_design("count ~ dose", data).y, [1, 2, np.nan, 4, 5, 6])


def test_a_number_with_value_labels_is_rejected_and_the_remedies_work():
    ages = pd.DataFrame({"age": np.arange(60, 81, dtype=np.int32).repeat(2), "y": np.arange(42.0)})
    file = io.BytesIO()
    ages.to_stata(file, write_index=False, value_labels={"age": {80: "80 or over"}})
    labelled = pd.read_stata(io.BytesIO(file.getvalue()))
    for formula in ("y ~ age", "age ~ y", "y ~ np.log(age)", "y ~ center(age)", "y ~ I(age**2)"):
        with pytest.raises(TypeError, match="numbers mixed with the value labels '80 or over'"):
            lq.read_design(formula, labelled)
    assert lq.read_design("y ~ C(age)", labelled).X.shape[1] == 21
    numeric = pd.read_stata(io.BytesIO(file.getvalue()), convert_categoricals=False)
    np.testing.assert_array_equal(lq.read_design("y ~ age", numeric).X[:, 1], ages["age"])


def test_a_categorical_of_text_levels_is_a_factor_even_if_they_look_numeric():
    data = pd.DataFrame({"y": range(8), "children": pd.Categorical(["0", "1", "2", "3+"] * 2)})
    assert lq.read_design("y ~ children", data).X.shape[1] == 4
