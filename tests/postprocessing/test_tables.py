import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from helpers import DARWIN, STACKLOSS, Z
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import lqspherical as lq
from lqspherical.data.results import as_tree
from lqspherical.postprocessing.posterior import Posterior

IRIS = ("petal_length ~ sepal_length * species + np.log(sepal_width)", lq.datasets.iris())


def build_student_table(center, scale, df, prob=0.95):
    distribution = stats.t(df, np.ravel(center), np.ravel(scale))
    return np.column_stack(
        [
            distribution.mean(),
            distribution.std(),
            distribution.median(),
            *distribution.interval(prob),
            distribution.sf(0),
        ]
    )


def assert_near(result, expected, draws):
    """A 2.5% quantile of a Student t with 17 degrees of freedom has an error of 3.1 sd / √draws."""
    error = 3.1 * np.abs(expected[:, [1] * 5]) / np.sqrt(draws)
    assert np.all(np.abs(result.to_numpy()[:, :5] - expected[:, :5]) < Z * error)
    assert np.all(np.abs(result["p_positive"] - expected[:, 5]) < Z * 0.5 / np.sqrt(draws))


def test_at_q_2_the_tables_are_those_of_least_squares():
    fit = lq.MarginalPosterior(*IRIS)
    ols = smf.ols(*IRIS).fit()
    summary = fit.summary(0.9).loc[ols.params.index]
    np.testing.assert_allclose(summary, build_student_table(ols.params, ols.bse, ols.df_resid, 0.9))
    text = "species[T.virginica] - 2 * sepal_length:species[T.virginica] + np.log(sepal_width)"
    test = ols.t_test(text)
    expected = build_student_table(test.effect + 1, test.sd, ols.df_resid)
    np.testing.assert_allclose(fit.contrast(f"1 + {text}"), expected)
    new = IRIS[1].iloc[[140, 3, 3, 60]].set_axis(list("abcd"))
    line = ols.get_prediction(new)
    expected = build_student_table(line.predicted_mean, line.se_mean, ols.df_resid)
    np.testing.assert_allclose(fit.fitted(new), expected)
    assert list(fit.fitted(new).index) == list("abcd")
    np.testing.assert_allclose(fit.fitted()["mean"], ols.fittedvalues)


def test_tables_from_draws_match_the_exact_ones():
    fit = lq.MarginalPosterior(*STACKLOSS)
    model = lq.models.regression(*STACKLOSS)
    idata = fit.sample(5000, random_seed=1)
    text = "air_flow - water_temp / 2"
    new = STACKLOSS[1].iloc[::5] + 1
    assert list(lq.summary(idata).index) == list(fit.summary().index)
    assert_near(lq.summary(idata), fit.summary().to_numpy(), 20_000)
    assert_near(lq.contrast(idata, text), fit.contrast(text).to_numpy(), 20_000)
    assert_near(lq.residual_sd(idata, model), fit.residual_sd().to_numpy(), 20_000 / 3)
    for source in (model, fit):
        assert_near(lq.fitted(idata, source, new), fit.fitted(new).to_numpy(), 20_000)
        assert_near(lq.fitted(idata, source), fit.fitted().to_numpy(), 20_000)


def test_a_posterior_over_q_with_one_value_has_that_posteriors_tables():
    mixed = lq.QPosterior(*STACKLOSS, q=[2])
    fit = lq.MarginalPosterior(*STACKLOSS)
    assert_near(mixed.fitted(), fit.fitted().to_numpy(), 40_000)
    assert_near(mixed.residual_sd(), fit.residual_sd().to_numpy(), 40_000 / 3)
    assert list(lq.summary(mixed.sample(50)).index[-2:]) == ["acid_conc", "q"]


def test_a_multiple_of_one_coefficient_is_as_exact_as_its_margin():
    fit = lq.MarginalPosterior(DARWIN, q=1)
    lower, upper = 10 - 2 * fit.interval()[::-1]
    expected = [10 - 2 * fit.mean(), 2 * fit.std(), 10 - 2 * fit.median(), lower, upper, fit.cdf(5)]
    np.testing.assert_allclose(fit.contrast("10 - 2 * mu").iloc[0], expected)
    np.testing.assert_allclose(fit.fitted(), np.tile(fit.summary(), (15, 1)))


def test_the_errors_sd_at_q_2_has_the_classical_interval():
    ols = smf.ols(*STACKLOSS).fit()
    result = lq.MarginalPosterior(*STACKLOSS).residual_sd(0.9)[["upper", "lower"]].iloc[0]
    np.testing.assert_allclose(result, np.sqrt(ols.ssr / np.array(stats.chi2(17).interval(0.9))))


@pytest.mark.parametrize("q", [0.7, 1, 5, np.inf])
def test_the_errors_sd_is_in_the_datas_units(q):
    distribution = stats.uniform(0, 300) if q == np.inf else stats.gennorm(q, scale=300)
    result = lq.MarginalPosterior(distribution.rvs(500, random_state=1), q=q).residual_sd().iloc[0]
    assert abs(result["median"] - distribution.std()) < Z * result["sd"] < 0.3 * distribution.std()


@pytest.mark.parametrize(("n", "exist"), [(3, [0, 0]), (4, [1, 0]), (5, [1, 1])])
@pytest.mark.parametrize("q", [1, 2])
def test_moments_that_do_not_exist_are_not_numbers(n, exist, q):
    data = pd.DataFrame({"x": [1, 2, 3, 5, 8], "y": [2, 1, 4, 4.5, 9]})[:n]
    fit = lq.MarginalPosterior("y ~ x", data, q=q)
    model = lq.models.regression("y ~ x", data, q=q)
    ours = fit.sample(100, random_seed=1)
    without_attributes = ours.copy()
    without_attributes["posterior"].attrs = {}
    tables = [fit.summary(), fit.contrast("x + Intercept"), fit.fitted(), fit.residual_sd()]
    for idata in (ours, without_attributes):
        tables += [lq.summary(idata), lq.contrast(idata, "2 * x"), lq.fitted(idata, model)]
    for table in tables:
        assert (table.notna() == [*exist, 1, 1, 1, 1]).all(axis=None)


def test_the_level_of_an_autoregression_has_no_sd():
    idata = lq.MarginalPosterior("level ~ year", lq.datasets.huron()).sample(50, random_seed=1)
    beta = idata.posterior["beta"].drop_attrs()
    idata["posterior"] = xr.Dataset({"beta": beta, "rho": beta[..., 1].drop_vars("coef")})
    assert lq.summary(idata)["sd"].isna().tolist() == [True, False, False]


def test_a_ratio_has_fiellers_interval_and_no_moments():
    result = lq.MarginalPosterior(*STACKLOSS).contrast("water_temp / air_flow").iloc[0]
    assert result[["mean", "sd"]].isna().all()
    for ratio, below in [(result["lower"], 0.025), (result["upper"], 0.975)]:
        t = smf.ols(*STACKLOSS).fit().t_test([0, ratio, -1, 0]).tvalue.item()
        assert abs(stats.t(17).cdf(t) - below) < Z * np.sqrt(0.025 / 40_000)


NAMES = st.text("ab[]():.*-` 2_é<$", min_size=1, max_size=6).map(lambda text: f"x{text}")


@given(st.lists(NAMES, min_size=2, max_size=3, unique=True), st.floats(-9, 9), st.floats(-1e9, 1e9))
def test_any_name_can_enter_a_contrast(names, weight, shift):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(12, len(names))), columns=names)
    fit = lq.MarginalPosterior(rng.normal(size=12), X)
    weights = [weight, -1, 0][: len(names)]
    expected = fit.fitted([weights]).iloc[0]
    result = fit.contrast(f"{shift} + {weight} * {names[0]} + -{names[1]}").iloc[0]
    np.testing.assert_allclose(result[["mean", "sd"]], expected[["mean", "sd"]] + [shift, 0])
    np.testing.assert_allclose(fit.contrast(dict(zip(names, weights, strict=True))), [expected])


def test_unnamed_columns_are_named_by_position():
    fit = lq.MarginalPosterior(DARWIN, np.vander(np.arange(15), 2))
    np.testing.assert_allclose(fit.contrast("2 * beta[1] - beta[0]"), fit.fitted([[-1, 2]]))
    assert len(lq.contrast(fit.sample(10), ["beta[0]", "beta[1] - 1"])) == 2


@pytest.mark.parametrize("text", ["flow", "air_flow +", "3", "air_flow > 0", "f(air_flow)", "_0"])
def test_a_bad_contrast_is_rejected_with_the_names(text):
    with pytest.raises(ValueError, match="'air_flow', 'water_temp'"):
        lq.MarginalPosterior(*STACKLOSS).contrast(text)


CROSSING_DRAWS = np.tile([[1.0, 1], [0, 2]], (50, 1, 1))


class Crossing(Posterior):
    """Two fixed lines, 1 + x at level 0.9 and 2x at level 0.1, which cross at x = 1."""

    design = lq.read_design("y ~ x", pd.DataFrame({"x": [0, 2, 3], "y": [0, 1, 5]}))
    _levels = (0.9, 0.1)

    def _draw_coefficients(self, rng):
        return CROSSING_DRAWS


def test_fits_at_several_levels_are_sorted_within_a_draw():
    fit = Crossing()
    coords = {"level": [0.9, 0.1], "coef": ["Intercept", "x"]}
    idata = as_tree({"beta": CROSSING_DRAWS[None]}, {"beta": ["level", "coef"]}, coords)
    for table in (fit.fitted(), lq.fitted(idata, fit)):
        assert table["median"].loc[0.1].tolist() == [0, 3, 4]
        assert table["median"].loc[0.9].tolist() == [1, 4, 6]
    for table in (fit.summary(), lq.summary(idata)):
        assert table["mean"].loc[0.1].to_dict() == {"Intercept": 0, "x": 2}
    for contrast in (fit.contrast, lambda text: lq.contrast(idata, text)):
        assert contrast("x[0.9] - x[0.1]")["mean"].tolist() == [-1]
        assert contrast("x - Intercept")["mean"].tolist() == [0, 2]


def test_a_notebook_shows_the_summary_with_labels_as_text():
    data = pd.DataFrame({"y": DARWIN, "<b>": np.r_[np.nan, np.arange(14.0)]})
    with pytest.warns(UserWarning):
        fit = lq.MarginalPosterior(lq.read_design("y ~ `<b>`", data, missing="drop"))
    html = fit._repr_html_()
    assert "&lt;b&gt;</th>" in html and f"{fit.mean().iloc[1]:.4g}" in html and "dropped" in html


def test_two_groups_under_one_seed_get_independent_draws():
    widths = lq.datasets.iris().groupby("species")["sepal_width"]
    fits = [lq.MarginalPosterior(widths.get_group(name)) for name in ("versicolor", "virginica")]
    for draw in (
        lambda fit: fit.sample(random_seed=1).posterior["mu"],
        lambda fit: fit.predict(random_seed=1).predictions["x"],
        lambda fit: lq.predict(fit.sample(), fit, random_seed=1).predictions["x"],
    ):
        assert abs(xr.corr(*map(draw, fits))) < Z / np.sqrt(4000)


def test_a_dict_of_weights_takes_names_and_not_sums():
    with pytest.raises(ValueError, match=r"weights 'air_flow \+ water_temp', not among"):
        lq.MarginalPosterior(*STACKLOSS).contrast({"air_flow + water_temp": 0.5})


def test_the_probability_of_a_certain_sign_is_not_negative():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(500), rng.normal(size=(500, 5))])
    y = np.rint(rng.normal(size=500) - X.sum(axis=1))
    assert lq.MarginalPosterior(y, X, resolution=1).summary()["p_positive"].between(0, 1e-9).all()
