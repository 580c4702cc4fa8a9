"""Adjusted means, average effects and tests of terms."""

import numpy as np
import pandas as pd
import patsy
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from helpers import Z
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import lqspherical as lq

IRIS = lq.datasets.iris()
FORMULA = (
    "petal_length ~ np.log(sepal_length) * species + sepal_width * sepal_length + I(sepal_width**2)"
)
FIT = lq.MarginalPosterior(FORMULA, IRIS)
OLS = smf.ols(FORMULA, IRIS).fit()
LIMITS = ["median", "lower", "upper"]


def average_design(ols, data, weights=None, **values):
    """Return the mean row of statsmodels' design matrix, after these columns have been set."""
    spec = getattr(ols.model.data, "design_info", None) or ols.model.data.model_spec
    [matrix] = patsy.build_design_matrices([spec], data.assign(**values))
    return np.average(matrix, axis=0, weights=weights)


def assert_matches_t_test(table, ols, weights):
    test = ols.t_test(np.array(weights))
    expected = np.column_stack([test.effect, test.conf_int()])
    np.testing.assert_allclose(table[LIMITS], expected, rtol=1e-6, atol=1e-9)


def simulate_data(seed, row_count=80):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.lognormal(size=row_count), "z": rng.normal(size=row_count)})
    data["g"] = np.resize(["a", "b", "c"], row_count)
    data["k"] = np.resize([4, 8], row_count)
    data["y"] = data["x"] * (data["g"] == "b") + data["z"] + rng.normal(size=row_count)
    return data


def test_results_match_the_marginaleffects_package():
    """The values are from marginaleffects 0.6.1, for statsmodels' fit of the same formula.

    Its standard errors come from numerical derivatives, which are good to about 0.1%.
    """
    tables = [
        FIT.estimate_effects("sepal_length"),  # avg_slopes(variables="sepal_length")
        FIT.estimate_effects("sepal_width", by="species"),  # avg_slopes(..., by="species")
        FIT.estimate_means("species"),  # avg_predictions(variables="species", by="species")
    ]
    estimates = [0.46646502, 0.1341727, 0.17095086, 0.05325502, 1.58372935, 4.26776625, 5.05547688]
    errors = [0.0650773, 0.1409281, 0.0964987, 0.095604, 0.1541217, 0.0607262, 0.0878659]
    values = np.vstack(tables)
    np.testing.assert_allclose(values[:, 0], estimates, atol=1e-7)
    np.testing.assert_allclose(values[:, 1] * np.sqrt(138 / 140), errors, rtol=2e-3)


def test_a_slope_follows_the_variable_through_transformations_and_interactions():
    def differentiate(data):
        weights = pd.Series(0.0, OLS.params.index)
        weights["np.log(sepal_length)"] = np.mean(1 / data["sepal_length"])
        for level in ("versicolor", "virginica"):
            term = f"np.log(sepal_length):species[T.{level}]"
            weights[term] = np.mean((data["species"] == level) / data["sepal_length"])
        weights[["sepal_length", "sepal_width:sepal_length"]] = [1, data["sepal_width"].mean()]
        return weights

    assert_matches_t_test(FIT.estimate_effects("sepal_length"), OLS, [differentiate(IRIS)])
    table = FIT.estimate_effects("sepal_length", by="species")
    assert_matches_t_test(table, OLS, [differentiate(x) for _, x in IRIS.groupby("species")])
    assert table.index.names == ["slope", "species"] and table.columns.name == "petal_length"
    table = FIT.estimate_effects("sepal_length", by={"sepal_length": [5, 9]})
    assert_matches_t_test(table, OLS, [differentiate(IRIS.assign(sepal_length=x)) for x in (5, 9)])


def test_a_factors_levels_are_compared_with_the_first_or_pairwise():
    first, second, third = (average_design(OLS, IRIS, species=x) for x in IRIS["species"].unique())
    table = FIT.estimate_effects("species")
    assert list(table.index) == ["versicolor - setosa", "virginica - setosa"]
    assert_matches_t_test(table, OLS, [second - first, third - first])
    table = FIT.estimate_effects("species", comparison="pairwise")
    assert_matches_t_test(table, OLS, [second - first, third - first, third - second])
    table = FIT.estimate_effects("species", values=["virginica", "setosa"])
    assert_matches_t_test(table, OLS, [first - third])


TERMS = ["x", "z", "g", "C(k)", "x:z", "z:g", "np.log(x):g", "x:z:C(k)", "I(x*z**2)", "g:C(k)"]


@settings(max_examples=15)
@given(st.sets(st.sampled_from(TERMS)), st.integers(0, 99))
def test_adjusted_means_are_averages_of_predictions_for_any_formula(terms, seed):
    data = simulate_data(seed)
    formula = "y ~ " + " + ".join(sorted(terms | {"x", "z", "g", "C(k)"}))
    fit = lq.MarginalPosterior(formula, data)
    ols = smf.ols(formula, data).fit()
    table = fit.estimate_means({"x": [0.5, 1, 3, 4], "g": ["c", "a"]})
    assert_matches_t_test(table, ols, [average_design(ols, data, x=x, g=g) for x, g in table.index])
    table = fit.estimate_effects("k", by="g")
    differences = [
        average_design(ols, rows, k=8) - average_design(ols, rows, k=4)
        for _, rows in data.groupby("g")
    ]
    assert_matches_t_test(table, ols, differences)


def test_a_splines_slope_is_defined_at_the_ends_of_the_data():
    x = np.linspace(1, 4, 30)
    noise = 1e-7 * np.random.default_rng(0).normal(size=30)
    fit = lq.MarginalPosterior("y ~ bs(x, df=5)", pd.DataFrame({"x": x, "y": x**3 + noise}))
    # A one-sided difference has a relative error of about its step, 1e-5.
    assert fit.estimate_effects("x")["mean"].item() == pytest.approx(np.mean(3 * x**2), rel=1e-4)
    np.testing.assert_allclose(fit.estimate_effects("x", {"x": [1, 4]})["mean"], [3, 48], rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_slope_of_a_logarithm_is_accurate_over_many_orders_of_magnitude(scale):
    data = simulate_data(0).assign(x=scale * np.logspace(-3, 3, 80))
    fit = lq.MarginalPosterior("y ~ np.log(x)", data)
    expected = fit.mean()["np.log(x)"] * np.mean(1 / data["x"])
    assert fit.estimate_effects("x")["mean"].item() == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_plain_matrix_and_a_missing_response_are_accepted():
    data = simulate_data(1).assign(one=1.0)
    data.loc[:9, "y"] = np.nan
    fit = lq.MarginalPosterior(data["y"], data[["one", "x", "z"]])
    np.testing.assert_allclose(fit.estimate_effects("x"), fit.summary().loc[["x"]])
    assert fit.estimate_means()["mean"].item() == pytest.approx(data["y"].mean())


def test_survey_weights_and_levels_are_respected():
    data = simulate_data(2, 600).assign(w=lambda frame: 1 + 3 * (frame["z"] > 0))
    fit = lq.BootstrapPosterior("y ~ g * z", data, q=2, level=[0.7, 0.3], weights="w")
    z = np.average(data["z"], weights=data["w"])
    expected = fit.contrast({"g[T.b]": 1, "g[T.b]:z": z})
    np.testing.assert_allclose(fit.estimate_effects("g").xs("b - a", level="g"), expected)
    expected = fit.fitted(pd.DataFrame({"g": ["a", "b", "c"], "z": z}))
    np.testing.assert_allclose(fit.estimate_means("g"), expected)
    assert fit.test_terms().index.names == ["level", "term"]


def test_an_unsupported_effect_is_withheld_alone():
    data = simulate_data(3, 300)
    data.loc[:1, "g"] = "rare"
    fit = lq.BootstrapPosterior("y ~ g + z", data, q=2)
    idata = fit.sample(250, random_seed=1)
    model = lq.models.expectile("y ~ g + z", data)
    for effects, tests in [
        (fit.estimate_effects("g"), fit.test_terms()),
        (lq.estimate_effects(idata, fit, "g"), lq.test_terms(idata, fit)),
        (lq.estimate_effects(idata, model, "g"), lq.test_terms(idata, model)),
    ]:
        assert effects["lower"].isna().tolist() == [False, False, True]
        assert (effects["reason"] != "").tolist() == [False, False, True]
        assert tests["tail_probability"].isna().to_dict() == {"g": True, "z": False}


def test_at_q_2_the_test_of_a_term_is_its_f_test():
    expected = OLS.wald_test_terms(scalar=True).table.drop("Intercept")
    table = FIT.test_terms().loc[expected.index]
    np.testing.assert_allclose(table["tail_probability"], expected["pvalue"].astype(float))
    assert table["df"].tolist() == expected["df_constraint"].tolist()


def test_a_models_draws_give_the_posteriors_tables():
    draw_count = 20_000
    idata = FIT.sample(draw_count // 4, random_seed=1)
    model = lq.models.regression(FORMULA, IRIS)
    for actual, expected in [
        (lq.estimate_means(idata, model, "species"), FIT.estimate_means("species")),
        (lq.estimate_effects(idata, model, "sepal_width"), FIT.estimate_effects("sepal_width")),
    ]:
        assert actual.index.equals(expected.index)
        assert np.all(abs(actual["mean"] - expected["mean"]) < Z * expected["sd"] / draw_count**0.5)
    # The draws' mean and covariance add an error of up to twice that of counting them.
    differences = lq.test_terms(idata, model) - FIT.test_terms()
    assert np.all(differences["tail_probability"].abs() < Z * 1.5 / draw_count**0.5)


def test_the_bootstraps_test_has_the_small_sample_correction():
    """Intervals promise a coverage of 92%, so the test may be at most 8/5 as liberal as Welch's."""
    scores = stats.norm.ppf((np.arange(12) + 0.5) / 12)
    data = pd.DataFrame({"y": np.r_[scores, scores + 0.8], "g": np.repeat(["a", "b"], 12)})
    fit = lq.BootstrapPosterior("y ~ g", data, q=2)
    draws = fit.sample(2500, random_seed=1).posterior["beta"].sel(coef="g[T.b]").to_numpy()
    uncorrected = np.mean(np.abs(draws - draws.mean()) > draws.mean())
    welch = stats.ttest_ind(scores, scores + 0.8, equal_var=False).pvalue
    corrected = fit.test_terms()["tail_probability"].item()
    error = np.sqrt(welch / 10_000)
    assert corrected > uncorrected + Z * error
    assert 5 / 8 * welch < corrected < welch + Z * error


def test_effects_follow_a_users_nonlinear_model():
    data = simulate_data(4)
    with pm.Model() as model:
        mu = pm.math.exp(pm.Flat("rate") * pm.Data("z", data["z"])) * pm.Data("x", data["x"])
        lq.blocks.observe("y", data["y"], mu=mu)
    draws = {"rate": np.full((1, 10), 0.3)}
    slope = np.mean(0.3 * np.exp(0.3 * data["z"]) * data["x"])
    assert lq.estimate_effects(draws, model, "z")["mean"].item() == pytest.approx(slope)
    means = lq.estimate_means(draws, model, {"z": [0, 1]})["mean"]
    np.testing.assert_allclose(means, data["x"].mean() * np.exp([0, 0.3]))
    with pytest.raises(ValueError, match="needs a regression whose location is X @ beta"):
        lq.test_terms(draws, model)


@pytest.mark.parametrize("formula", ["y ~ I(k > 5):z + z", "y ~ I(x > 1)", "y ~ x + I(x >= 2)"])
def test_a_step_function_is_compared_at_two_values(formula):
    data = simulate_data(5).assign(k=np.resize([4, 6, 8], 80), x=np.resize([0.5, 2, 3, 7], 80))
    fit = lq.MarginalPosterior(formula, data)
    ols = smf.ols(formula, data).fit()
    variable = "k" if "k" in formula else "x"
    with pytest.raises(ValueError, match=r"has no average slope.*values=\[a, b\]"):
        fit.estimate_effects(variable)
    low, high = (average_design(ols, data, **{variable: value}) for value in (0.5, 7))
    assert_matches_t_test(fit.estimate_effects(variable, values=[0.5, 7]), ols, [high - low])


def test_dates_are_compared_at_two_values():
    data = simulate_data(6).assign(date=pd.date_range("2000", periods=80, freq="QS"))
    fit = lq.MarginalPosterior("y ~ I(date.dt.year)", data)
    with pytest.raises(ValueError, match="'date' holds times"):
        fit.estimate_effects("date")
    table = fit.estimate_effects("date", values=pd.to_datetime(["2001", "2004"]))
    assert table["mean"].item() == pytest.approx(3 * fit.mean().iloc[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variable": "mass"}, "variable names 'mass', which is not among the model's"),
        ({"variable": "petal_width"}, "variable names 'petal_width'"),
        ({"by": "site"}, "by names 'site', which is not among the data's columns"),
        ({"by": []}, "by must name at least one column"),
        ({"by": {"species": []}}, "by has no rows"),
        ({"by": pd.DataFrame()}, "by has no rows"),
        ({"by": {"species": ["rose"]}}, "by's column 'species' has 'rose'"),
        ({"variable": "species", "by": "species"}, "by names 'species', the variable"),
        ({"values": [3]}, "values must hold at least two"),
        ({"values": [3, np.nan]}, "values has missing values"),
        ({"comparison": "all"}, "comparison must be"),
        ({"prob": 95}, "prob must lie"),
        ({"by": {"sepal_length": range(1, 10_002)}}, "past the limit of 10,000"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        FIT.estimate_effects(**{"variable": "sepal_width"} | options)


def test_groups_without_rows_are_rejected():
    data = simulate_data(7, 300).assign(note=["seen", None] * 150)
    data["w"] = (data["k"] == 4).astype(float)
    with pytest.raises(ValueError, match="by names 'note', which has no value in 150"):
        lq.MarginalPosterior("y ~ z", data).estimate_effects("z", by="note")
    filled = lq.MarginalPosterior("y ~ z", data.fillna({"note": "unknown"}))
    assert len(filled.estimate_effects("z", by="note")) == 2
    with pytest.raises(ValueError, match="by has no rows with a positive weight in the groups 8"):
        lq.BootstrapPosterior("y ~ z", data, q=2, weights="w").estimate_effects("z", by="k")


def test_a_sample_without_predictors_has_no_effects():
    fit = lq.MarginalPosterior(lq.datasets.darwin())
    with pytest.raises(ValueError, match="no predictors"):
        fit.estimate_means()
    with pytest.raises(ValueError, match="needs a regression"):
        fit.test_terms()
