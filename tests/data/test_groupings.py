"""Clusters, groups, weights, several responses, and the selection of rows."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lqspherical as lq

STRATUM, PSU = np.array(list(itertools.product(range(1, 13), repeat=2)) * 2).T
RNG = np.random.default_rng(0)
SURVEY = pd.DataFrame(
    {"y": RNG.normal(size=288), "x": RNG.normal(size=288), "stratum": STRATUM, "psu": PSU}
)
EXPECTED_CODES = np.arange(288) % 144
IRIS = lq.datasets.iris()


@pytest.mark.parametrize(
    "cluster",
    [
        "~ stratum:psu",
        "~ stratum / psu",
        "~ stratum * psu",
        "~ C(stratum):C(psu)",
        "~ I(100 * stratum + psu)",
        ["stratum", "psu"],
        ("stratum", "psu"),
        [SURVEY["stratum"], SURVEY["psu"]],
        [STRATUM, PSU],
        SURVEY[["stratum", "psu"]],
        pd.MultiIndex.from_arrays([STRATUM, PSU]),
        list(zip(STRATUM, PSU, strict=True)),
        pd.Series(list(zip(STRATUM, PSU, strict=True))),
        [f"{a} {b}" for a, b in zip(STRATUM, PSU, strict=True)],
    ],
    ids=lambda cluster: cluster if isinstance(cluster, str) else type(cluster).__name__,
)
def test_several_columns_define_joint_clusters(cluster):
    design = lq.read_design("y ~ x", SURVEY, cluster=cluster)
    np.testing.assert_array_equal(design.cluster.codes, EXPECTED_CODES)
    assert len(design.cluster.labels) == 144


@pytest.mark.parametrize("cluster", [["stratum", "psu"], "~ stratum:psu"])
@pytest.mark.parametrize("index", [[], ["stratum"], ["stratum", "psu"]])
def test_clusters_may_be_index_levels_and_are_not_predictors(cluster, index):
    data = SURVEY.set_index(index) if index else SURVEY
    design = lq.read_design("y ~ .", data, cluster=cluster)
    np.testing.assert_array_equal(design.cluster.codes, EXPECTED_CODES)
    assert list(design.columns.names) == ["Intercept", "x"]
    table = lq.read_design(data, multivariate=True, cluster=cluster)
    np.testing.assert_array_equal(table.cluster.codes, EXPECTED_CODES)
    assert list(table.features) == ["y", "x"]


def test_multi_way_clustering_is_rejected_and_the_remedy_works():
    with pytest.raises(ValueError, match="multi-way clustering") as error:
        lq.read_design("y ~ x", SURVEY, cluster="~ stratum + psu")
    remedy = str(error.value).split("'")[-2]
    assert len(lq.read_design("y ~ x", SURVEY, cluster=remedy).cluster.labels) == 144


def test_cluster_labels_are_compared_exactly_and_group_labels_are_not():
    labels = ["aB", "Ab", "ab", "aB"]
    assert lq.read_design([1, 2, 3, 4], cluster=labels).cluster.codes.tolist() == [0, 1, 2, 0]
    with pytest.raises(ValueError, match="equal after normalization"):
        lq.read_design([1, 2, 3, 4], by=labels)


@pytest.mark.parametrize(
    "build_frame",
    [
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        lambda columns: pd.DataFrame(columns | {"id": pd.array(columns["id"], "Int64")}),
    ],
    ids=["polars", "lazy", "pyarrow", "arrow dtype", "nullable"],
)
def test_large_integer_identifiers_stay_distinct(build_frame):
    identifiers = [10**17 + int(code) for code in EXPECTED_CODES]
    data = build_frame({"y": SURVEY["y"].tolist(), "id": [*identifiers[:-1], None]})
    with pytest.warns(UserWarning, match="Dropped 1 of 288"):
        design = lq.read_design("y ~ C(id)", data, cluster="id", missing="drop")
    np.testing.assert_array_equal(design.cluster.codes, EXPECTED_CODES[:-1])
    assert design.X.shape[1] == 144
    new_rows = design.columns.read({"id": identifiers[3]}, "X_new")
    np.testing.assert_array_equal(new_rows.values, design.X[[3]])


def test_a_large_identifier_is_compared_exactly():
    data = {"y": [1, 2, 3], "id": [10**17, 10**17 + 1, 10**17 + 2]}
    assert lq.read_design(f"y ~ 0 + I(id == {10**17 + 1})", data).X[:, 0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("identifiers", [1e17 + EXPECTED_CODES, np.float32(1e8 + EXPECTED_CODES)])
def test_identifiers_that_floats_have_merged_are_rejected(identifiers):
    data = SURVEY.assign(id=identifiers)
    for formula, cluster in [("y ~ x", "id"), ("y ~ C(id)", None)]:
        with pytest.raises(ValueError, match="distinct labels may have merged"):
            lq.read_design(formula, data, cluster=cluster)


def test_joint_groups_follow_the_order_of_each_column():
    size = pd.Categorical(["large", "small", "large", "small"], ["small", "unused", "large"])
    data = pd.DataFrame({"y": [1, 2, 3, 4], "size": size, "sex": ["m", "m", "f", "m"]})
    members = lq.read_design(data, by=["size", "sex"]).groups.get_members()
    assert [(label, rows.tolist()) for label, rows in members.items()] == [
        ("small:m", [1, 3]),
        ("large:f", [2]),
        ("large:m", [0]),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cluster": ["stratum", "pus"]}, "no column 'pus'.*cluster.*Did you mean 'psu'"),
        ({"cluster": [1, 2, 1]}, "cluster has 3"),
        ({"cluster": "~ 1"}, "cluster must name a column"),
        ({"cluster": [None, *PSU[1:]]}, "cluster has missing values.*rows 0"),
        ({"cluster": SURVEY["psu"][::-1]}, "different indexes"),
        ({"weights": "x"}, "weights is negative"),
        ({"weights": np.zeros(288)}, "weights is zero for every row"),
        ({"counts": PSU / 2}, "counts must be whole numbers"),
        ({"counts": PSU > 6, "weights": PSU <= 6}, "No row has both"),
    ],
)
def test_invalid_row_attributes_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        lq.read_design("y ~ x", SURVEY, **arguments)


@pytest.mark.parametrize("species", ["setosa", "virginica"])
@pytest.mark.parametrize("argument", ["weights", "counts"])
def test_a_level_without_weight_gives_the_design_without_its_rows(species, argument):
    data = IRIS.assign(w=np.where(IRIS["species"] == species, 0, 2))
    formula = "sepal_length ~ center(petal_length) * species"
    with pytest.warns(UserWarning, match=f"Dropped 50 of 150 rows, for zero {argument}"):
        design = lq.read_design(formula, data, **{argument: "w"})
    expected = lq.read_design(formula, data[data["w"] > 0])
    pd.testing.assert_index_equal(design.columns.names, expected.columns.names)
    np.testing.assert_array_equal(design.X, expected.X)
    assert len(design.dropped) == 50
    assert getattr(design, argument).tolist() == [2] * 100


def test_other_rows_without_weight_are_kept():
    design = lq.read_design("sepal_length ~ species", IRIS, weights=np.arange(150) % 2)
    assert len(design.y) == 150


def test_several_responses_are_read_from_a_formula_or_from_arrays():
    expected = np.c_[IRIS["sepal_length"], np.log(IRIS["sepal_width"]), IRIS["petal_width"] / 2]
    formula = "c(sepal_length, np.log(sepal_width), petal_width / 2) ~ . - species"
    design = lq.read_design(formula, IRIS, multivariate=True)
    assert list(design.features) == ["sepal_length", "np.log(sepal_width)", "I(petal_width / 2)"]
    assert list(design.columns.names) == ["Intercept", "petal_length"]
    for result in (design, lq.read_design(expected, design.X, multivariate=True)):
        np.testing.assert_array_equal(result.y, expected)
        coefficients = np.linalg.lstsq(design.X, expected)[0]
        np.testing.assert_allclose(result.least_squares.coefficients, coefficients)
    with pytest.raises(ValueError, match="has 3 responses"):
        lq.MarginalPosterior(formula, IRIS)
    with pytest.raises(ValueError, match="must be one vector"):
        lq.MarginalPosterior(design)


def test_a_table_reports_its_incomplete_rows_and_its_tensors():
    x = [[1, 2], [np.nan, 3], [4, 5], [6, 7]]
    by = ["a", "b", np.nan, "b"]
    with pytest.warns(UserWarning, match="in 'x', 'by': rows 1, 2"):
        design = lq.read_design(x, multivariate=True, by=by, missing="drop")
    assert design.y.tolist() == [[1, 2], [6, 7]]
    assert list(design.dropped) == [1, 2]
    with pytest.raises(ValueError, match=r"x has missing values.*rows 1"):
        lq.read_design(x, multivariate=True, allow_missing=False)
    with pm.Model():
        weights = pm.Data("weights", np.ones(4))
    assert lq.read_design(x, multivariate=True, weights=weights).tensors == {"weights": weights}


@settings(max_examples=10)
@given(positions=st.lists(st.integers(0, 287), min_size=1, max_size=20, unique=True))
def test_selecting_rows_equals_reading_them(positions):
    arguments = {"cluster": ["stratum", "psu"], "by": "psu", "weights": "psu", "Z": "~ x"}
    arguments["censor_limits"] = (None, -5)
    formula = "np.exp(y) ~ x"
    selected = lq.read_design(formula, SURVEY, **arguments).select_rows(positions)
    expected = lq.read_design(formula, SURVEY.iloc[positions], **arguments)
    for name in ("y", "X", "rows", "weights", "raw_response", "raw_predictors"):
        np.testing.assert_array_equal(getattr(selected, name), getattr(expected, name))
    for name in ("cluster", "groups"):
        actual_labels = getattr(selected, name).labels[getattr(selected, name).codes]
        expected_labels = getattr(expected, name).labels[getattr(expected, name).codes]
        assert list(actual_labels) == list(expected_labels)
        assert len(getattr(selected, name).labels) == len(set(expected_labels))
    np.testing.assert_array_equal(selected.bounds.lower, expected.bounds.lower)
    np.testing.assert_array_equal(selected.table("Z")[0].values, expected.table("Z")[0].values)
