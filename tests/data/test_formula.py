"""A formula gives the matrix that a statistician means, or an error with the remedy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lqspherical as lq

STACKLOSS = lq.datasets.stackloss()
R_IRIS = lq.datasets.iris().set_axis(
    ["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width", "Species"], axis=1
)
DATA = pd.DataFrame(
    {
        "y": [1.0, 4, 2, 8, 5, 7, 11, 9, 14],
        "x": [1, 2, 3, 4, 5, 6, 7, 8, 10],
        "z": [2.5, 1, 4, 1.5, 3, 7, 2, 6, 5],
        "g": ["north", "south", "west"] * 3,
    }
)
EXPECTED = lq.read_design("y ~ x + g", DATA)


def build_new_matrix(formula, rows, data=DATA):
    return lq.read_design(formula, data).columns.read(rows, "X_new").values


def test_rs_dotted_names_give_rs_coefficients():
    fit = lq.MarginalPosterior("Sepal.Length ~ Petal.Length", R_IRIS).mean()
    assert fit.round(3).to_dict() == {"Intercept": 4.307, "Petal.Length": 0.409}


@given(st.text("ab.1 _-()/%é|~", min_size=1, max_size=6).filter(lambda s: s.strip() == s))
def test_a_columns_name_does_not_matter(name):
    data = DATA.rename(columns={"x": name, "z": f"{name}2"})
    design = lq.read_design(f"y ~ `{name}` + center(`{name}2`):np.log(`{name}`)", data)
    expected = lq.read_design("y ~ x + center(z):np.log(x)", DATA).X
    np.testing.assert_array_equal(design.X, expected)
    np.testing.assert_array_equal(design.columns.read(data[3:5], "new").values, expected[3:5])
    assert design.columns.names[1] == name


@pytest.mark.parametrize("name", ["Acid.Conc.", "yield", "C", "scale", "X.1", "id"])
def test_dotted_and_reserved_names_work_without_quotes(name):
    data = DATA.rename(columns={"x": name})
    design = lq.read_design(f"y ~ scale({name}) + C(g) + {name}.clip(0, 4)", data)
    expected = lq.read_design("y ~ scale(x) + g + x.clip(0, 4)", DATA)
    np.testing.assert_array_equal(design.X, expected.X)
    assert design.columns.names[1] == f"scale({name})"


def test_a_dot_stands_for_the_columns_that_have_no_other_role():
    data = DATA.assign(w=1.0, note=[None, *"abcdefgh"])
    design = lq.read_design("np.log(y) ~ . - z - note", data=data, weights="w")
    pd.testing.assert_index_equal(design.columns.names, EXPECTED.columns.names)
    np.testing.assert_array_equal(design.columns.read(DATA[["x", "g"]], "new").values, EXPECTED.X)


def test_the_callers_variables_are_used_as_they_were_at_the_fit():
    knot = 4
    powers = [1, 2]
    scale = 10
    w = np.arange(9.0)
    formula = "y ~ 0 + np.maximum(x - knot, 0) + I(x ** powers[1] / scale) + center(z) + w"
    design = lq.read_design(formula, DATA)
    expected = [np.maximum(DATA.x - knot, 0), DATA.x**2 / scale, DATA.z - DATA.z.mean(), w.copy()]
    powers[1] = 5
    w[:] = 0
    np.testing.assert_allclose(design.X.T, expected)
    new = design.columns.read({"x": 6, "z": DATA.z.mean(), "w": 3}, "X_new").values
    np.testing.assert_allclose(new, [[2, 3.6, 0, 3]])
    with pytest.raises(ValueError, match="no column 'w' in X_new"):
        design.columns.read(DATA, "X_new")


def test_a_callers_series_must_have_the_datas_labels():
    w = DATA["z"][::-1]  # noqa: F841
    with pytest.raises(ValueError, match="different indexes"):
        lq.read_design("y ~ w", DATA)


@pytest.mark.parametrize(
    "term",
    [
        "I(air_flow - air_flow.mean())",
        "I(air_flow / air_flow.max())",
        "air_flow.rank()",
        "air_flow.cumsum()",
        "I(air_flow > air_flow.median())",
        "np.arange(len(air_flow))",
    ],
)
def test_a_term_that_depends_on_other_rows_is_fitted_but_not_predicted(term):
    posterior = lq.MarginalPosterior(f"stack_loss ~ {term}", STACKLOSS)
    with pytest.raises(ValueError, match=r"depends on the other rows. Use center"):
        posterior.predict(pd.DataFrame({"air_flow": [75]}))


def test_center_predicts_what_the_plain_term_does():
    fit = lq.MarginalPosterior("stack_loss ~ center(air_flow)", STACKLOSS).mean()
    at_80 = build_new_matrix("stack_loss ~ center(air_flow)", {"air_flow": [80]}, STACKLOSS) @ fit
    assert at_80 == pytest.approx([37.49], abs=0.01)


@pytest.mark.parametrize(
    "right",
    ["scale(x) * g", "poly(x, 2)", "bs(x, df=4)", "cr(x, df=3) - 1", "C(x > 3)", "C(g, contr.sum)"],
)
@given(rows=st.lists(st.integers(0, 8), min_size=1, max_size=3))
def test_old_rows_given_as_new_get_their_own_values(right, rows):
    design = lq.read_design(f"y ~ {right}", DATA)
    new = design.columns.read(DATA.iloc[rows], "X_new").values
    np.testing.assert_allclose(new, design.X[rows], atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y - x ~ z", r"I\(y - x\)"),
        ("y / x ~ z", r"I\(y / x\)"),
        ("-y ~ z", r"I\(-y\)"),
        ("y**2 ~ z", r"I\(y\*\*2\)"),
        ("y ~ x + x**2", r"I\(x \*\* 2\)"),
        ("y ~ x + x^2", r"I\(x \*\* 2\)"),
        ("y ~ np.log(x)^2", r"I\(np.log\(x\) \*\* 2\)"),
        ("y ~ x * x", r"I\(x \* x\)"),
        ("y ~ x + x:x", r"I\(x \* x\)"),
        ("y ~ x - z", r"I\(x - z\)"),
        ("y ~ x / z", r"I\(x / z\)"),
        ("y ~ 1 / x", r"I\(1 / x\)"),
        ("y ~ 2 * x", r"inside I\(\)"),
        ("y ~ I(x^2)", r"written \*\*"),
        ("y ~ x + (1 | g)", "lq.bambi_family"),
        ("y ~ x + (x || g)", "lq.bambi_family"),
        ("y ~ factor(g)", r"C\(x\)"),
        ("y ~ sqrt(x)", "np.sqrt"),
        ("y ~ np.log(x - 1)", r"np.log\(x - 1\) is NaN or infinite, in rows 0"),
        ("y ~ pd.cut(x, [1, 5, 10])", "gives nan, which is not among its levels"),
        ("y ~ C(g.map({'north': 'n', 'west': 'w'}))", "gives nan"),
        ("y ~ np.where(x > 2, 'a', 'b')", "cannot be computed"),
        ("y ~ x.values", r"I\(x.values\)"),
        ("y ~ lag(x)", "NaN or infinite, in rows 0"),
        ("y ~ X", "no column 'X' in data, only 'y', 'x', 'z', 'g'. Did you mean 'x'"),
        ("y ~ np.log(zz)", "no column 'zz'.*Did you mean 'z'"),
        ("y ~ DATA", "no column 'DATA'"),
        ("g ~ x", "must be numeric, but 'g' holds 'north'"),
        ("y ~ 0", "without any column"),
        ("y ~ x ~ z", "y ~ a"),
        ("y ~ x +", "cannot be read"),
        ("y ~ (x", "cannot be read"),
    ],
)
def test_a_formula_that_would_mean_something_else_is_rejected(formula, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lq.read_design(formula, DATA)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("(x + z)**2", "Intercept x z x:z"),
        ("x * z - z - 1", "x x:z"),
        ("0 + g / x", "g[north] g[south] g[west] g[north]:x g[south]:x g[west]:x"),
        ("-1 + I((x < 2) | (x > 5))", "I((x<2)|(x>5))"),
        ("1", "Intercept"),
    ],
)
def test_operators_that_combine_terms_still_do(right, names):
    actual = lq.read_design(f"y ~ {right}", DATA).columns.names
    assert [name.replace(" ", "") for name in actual] == names.split()


@pytest.mark.parametrize(
    "data",
    [
        DATA.convert_dtypes(),
        DATA.convert_dtypes(dtype_backend="pyarrow"),
        DATA.astype(object),
        DATA.assign(g=pd.Categorical(DATA["g"], ["east", "north", "south", "up", "west"])),
        DATA.set_index("x"),
        DATA.set_axis(["a"] * 9),
        DATA.to_records(index=False),
        DATA.to_dict("records"),
    ],
    ids=["nullable", "arrow", "object", "unused", "index", "repeated", "records", "dicts"],
)
def test_every_form_of_a_table_with_groups_gives_the_same_matrix(data):
    design = lq.read_design("y ~ x + g", data)
    pd.testing.assert_index_equal(design.columns.names, EXPECTED.columns.names)
    np.testing.assert_array_equal(design.X, EXPECTED.X)
    np.testing.assert_array_equal(EXPECTED.columns.read(data, "X_new").values, EXPECTED.X)


@pytest.mark.parametrize("right", ["g", "C(g)", "x:g", "I(g=='south')"])
@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    "variant", ["south ", "South", "south.", "south\t", "so\u200buth", "\xa0south", "ｓouth"]
)
def test_two_spellings_of_a_group_are_rejected(right, dtype, variant):
    data = DATA.assign(g=pd.Series([*DATA["g"][:-1], variant], dtype=dtype))
    with pytest.raises(ValueError, match="equal after normalization") as caught:
        lq.read_design(f"y ~ {right}", data)
    assert "'south'" in str(caught.value) and repr(variant) in str(caught.value)


def test_two_unicode_forms_of_a_label_are_escaped_in_the_message():
    with pytest.raises(ValueError, match=r"'co.u0302te' and 'c.xf4te'"):
        lq.read_design("y ~ g", DATA.assign(g=["c\xf4te", "co\u0302te", "west"] * 3))


def test_groups_that_differ_only_in_case_can_be_listed():
    data = DATA.assign(g=["AA", "Aa", "aa"] * 3)
    design = lq.read_design("y ~ x + C(g, levels=['AA', 'Aa', 'aa'])", data)
    np.testing.assert_array_equal(design.X, EXPECTED.X)


DAYS = pd.date_range("2024-01-20", periods=3).repeat(3)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (DAYS, "dates"),
        (DAYS.date, "dates"),
        (DAYS.to_period("D"), "dates"),
        (DAYS - DAYS[0], "dates"),
        *((DAYS.strftime(form), "dates") for form in ("%Y-%m-%d", "%d/%m/%Y", "%d %b %Y")),
        (["1,250", "980", "2,100"] * 3, "numbers as text, because of '1,250', '2,100'"),
        (["1,5", "2,5", "3,5"] * 3, "numbers as text"),
        (["$5", "$7", "12%"] * 3, "numbers as text"),
        (["1", "2", "3", "4", "5", "6", "7", "?", "9"], "because of '\\?'"),
        ([f"{k} kg" for k in range(9)], "different text in every row"),
    ],
)
def test_dates_and_numbers_as_text_are_not_taken_for_groups(column, message):
    for formula in ("y ~ v", "v ~ x", "y ~ np.log(v)", "np.sqrt(v) ~ x"):
        with pytest.raises(TypeError, match=f"'v' holds.*{message}"):
            lq.read_design(formula, DATA.assign(v=column))


@pytest.mark.parametrize(
    ("term", "column"),
    [("v", ["18-24", "25-34", "35+"]), ("C(v)", ["1", "2", "3"]), ("C(v)", DAYS.unique())],
)
def test_labels_made_of_digits_can_be_groups(term, column):
    data = DATA.assign(v=list(column) * 3)
    np.testing.assert_array_equal(build_new_matrix(f"y ~ x + {term}", data, data), EXPECTED.X)


@pytest.mark.parametrize(
    "row",
    [DATA.iloc[4].to_frame().T, DATA.iloc[4], DATA.iloc[4].to_dict(), DATA[4:5].convert_dtypes()],
    ids=["transposed", "series", "dict", "nullable"],
)
def test_one_new_row_is_read_in_any_form(row):
    np.testing.assert_array_equal(EXPECTED.columns.read(row, "X_new").values, EXPECTED.X[[4]])


@pytest.mark.parametrize("term", ["k", "C(k)"])
def test_a_category_written_as_a_number_stays_a_category(term):
    data = DATA.assign(k=pd.Series([1, 2, 3] * 3, dtype="category" if term == "k" else int))
    np.testing.assert_array_equal(build_new_matrix(f"y ~ {term}", {"k": [3.0]}, data), [[1, 0, 1]])
    with pytest.raises(ValueError, match=r"2\.5"):
        build_new_matrix(f"y ~ {term}", {"k": [2.5]}, data)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"x": [1], "g": ["South"]}, "'South', but the data have only the levels 'north'"),
        ({"x": ["1"], "g": ["south"]}, "column 'x' must be numeric"),
        ({"x": [np.nan], "g": ["south"]}, "'x' has missing values"),
        ({"g": ["south"]}, "no column 'x' in X_new, only 'g'"),
    ],
)
def test_invalid_new_rows_are_rejected(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        EXPECTED.columns.read(rows, "X_new")


def test_a_plain_array_of_new_rows_is_read_by_position():
    columns = lq.read_design(DATA["y"], DATA[["x", "z"]].set_axis([1, 0], axis=1)).columns
    assert columns.read(np.array([[10, 20]]), "X_new").values.tolist() == [[10, 20]]
    assert columns.read(pd.DataFrame({0: [20], 1: [10]}), "X_new").values.tolist() == [[10, 20]]


def test_a_one_sided_formula_has_no_intercept_and_reads_new_rows():
    table, columns = lq.read_design("y ~ x", DATA, Z="~ center(z) + g").table("Z")
    assert list(table.columns) == ["center(z)", "g[T.south]", "g[T.west]"]
    np.testing.assert_array_equal(columns.read(DATA[7:], "X_new").values, table.values[7:])
    np.testing.assert_allclose(table.values[:, 0], DATA["z"] - DATA["z"].mean())


def test_a_design_can_be_pickled():
    design = pickle.loads(pickle.dumps(lq.read_design("np.log(y) ~ np.sqrt(x) + C(g)", DATA)))
    np.testing.assert_array_equal(design.columns.read(DATA, "X_new").values, design.X)


def test_the_natural_spline_that_is_named_for_rs_ns_can_be_fitted():
    data = lq.datasets.stackloss()
    with pytest.raises(ValueError, match="no function ns") as error:
        lq.read_design("stack_loss ~ ns(air_flow, df=4)", data)
    term = str(error.value).partition("Write ")[2].removesuffix(".")
    X = lq.read_design(f"stack_loss ~ {term}", data.assign(x=data["acid_conc"])).X
    assert np.linalg.matrix_rank(X) == X.shape[1] == 5
