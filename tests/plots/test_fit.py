import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import lqspherical as lq

IRIS = lq.datasets.iris()
FORMULA = "petal_length ~ sepal_length * species + sepal_width"
FIT = lq.MarginalPosterior(FORMULA, IRIS)
OLS = smf.ols(FORMULA, IRIS).fit()


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_groups_band_is_the_least_squares_interval_over_its_own_data():
    ax = lq.plots.plot_fit(FIT, x="sepal_length", by="species", prob=0.8)
    assert get_legend_labels(ax) == ["setosa", "versicolor", "virginica"]
    for index, (species, rows) in enumerate(IRIS.groupby("species")):
        x, y = ax.lines[index].get_data()
        points, band = ax.collections[2 * index : 2 * index + 2]
        new = pd.DataFrame({"sepal_length": x, "species": species})
        expected = OLS.get_prediction(new.assign(sepal_width=IRIS["sepal_width"].mean()))
        assert (x[0], x[-1]) == (rows["sepal_length"].min(), rows["sepal_length"].max())
        np.testing.assert_allclose(y, expected.predicted_mean)
        limits = np.unique(band.get_paths()[0].vertices, axis=0)[:, 1].reshape(-1, 2)
        np.testing.assert_allclose(limits, expected.conf_int(alpha=0.2))
        np.testing.assert_allclose(points.get_offsets(), rows[["sepal_length", "petal_length"]])


def test_a_factor_on_the_axis_shows_adjusted_means_with_labels_as_text():
    data = IRIS.replace({"species": {"setosa": "$a$"}})
    ols = smf.ols(FORMULA, data).fit()
    ax = lq.plots.plot_fit(lq.MarginalPosterior(FORMULA, data), x="species")
    assert ax.get_xticklabels()[0].get_text() == r"\$a\$"
    expected = [ols.predict(data.assign(species=x)).mean() for x in data["species"].unique()]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)


def test_a_numeric_by_is_shown_at_its_quartiles():
    ax = lq.plots.plot_fit(FIT, x="sepal_length", by="sepal_width")
    assert get_legend_labels(ax) == ["2.8", "3", "3.3"]


@pytest.mark.parametrize("formula", ["level ~ year", "level ~ I(date.dt.year)"])
def test_dates_are_drawn_on_the_axis(formula):
    huron = lq.datasets.huron()
    huron["date"] = pd.to_datetime(huron["year"].astype(str))
    x, y = lq.plots.plot_fit(lq.MarginalPosterior(formula, huron), x="date").lines[0].get_data()
    np.testing.assert_array_equal(x, huron["date"])
    np.testing.assert_allclose(y, smf.ols("level ~ year", huron).fit().fittedvalues)


def test_draws_at_several_levels_get_a_curve_each():
    fit = lq.BootstrapPosterior("foodexp ~ income", lq.datasets.engel(), level=[0.75, 0.25])
    idata = fit.sample(50, random_seed=1)
    ax = lq.plots.plot_fit(idata, fit)
    assert get_legend_labels(ax) == ["level 0.25", "level 0.75"]
    x, y = ax.lines[1].get_data()
    np.testing.assert_allclose(y, lq.fitted(idata, fit, {"income": x}).loc[0.75, "median"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "x must name the predictor"),
        ({"x": "mass"}, "x names 'mass'"),
        ({"x": "species", "by": "site"}, "by names 'site'"),
        ({"x": "species", "by": "petal_width"}, "by names 'petal_width'"),
        ({"x": "species", "by": "species"}, "x and by must differ"),
        ({"x": "species", "response": "a"}, "response is for a fit of several"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        lq.plots.plot_fit(FIT, **options)


def test_a_predictor_in_the_position_of_model_is_told_its_keyword():
    with pytest.raises(TypeError, match="as x="):
        lq.plots.plot_fit(FIT, "species")
