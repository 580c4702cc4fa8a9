import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.formula.api as smf
from helpers import ALPHA, DARWIN, STACKLOSS
from scipy import stats

import lqspherical as lq


@pytest.mark.parametrize("q", [0.5, 2, np.inf])
def test_a_model_predicts_as_the_closed_form_does(q):
    posterior = lq.MarginalPosterior(DARWIN, q=q)
    model = lq.models.location(DARWIN, q=q, g=lq.generators.StudentT(2))
    new = lq.predict(posterior.sample(5000, random_seed=1), model, size=2, random_seed=2)
    expected = posterior.predict(draws=5000, random_seed=3).predictions["x"]
    assert stats.ks_2samp(new.predictions["x"][..., 1], expected[..., 0], axis=None).pvalue > ALPHA


def test_new_rows_go_through_the_formula():
    iris = lq.datasets.iris()
    formula = "petal_length ~ center(sepal_length) + species"
    new = pd.DataFrame({"species": ["virginica"], "sepal_length": [6.5]}, index=["flower"])
    fit = smf.ols(formula, iris).fit().get_prediction(new)
    idata = lq.MarginalPosterior(formula, iris).sample(5000, random_seed=1)
    model = lq.models.regression(formula, iris)
    draws = lq.predict(idata, model, new, random_seed=1).predictions["y"].sel(obs="flower")
    distribution = stats.t(146, fit.predicted_mean[0], fit.se_obs[0])
    assert stats.kstest(draws, distribution.cdf, axis=None).pvalue > ALPHA
    with pytest.raises(ValueError, match="'rose'"):
        lq.predict(idata, model, new.assign(species="rose"))
    with pytest.raises(ValueError, match="'species' has missing values"):
        lq.predict(idata, model, new.assign(species=None))


def test_a_users_own_model_is_extended_through_its_data():
    data = STACKLOSS[1]
    with pm.Model() as model:
        flow = pm.Data("flow", data["air_flow"].astype(float))
        lq.ExponentialPower(
            "y",
            pm.Flat("beta") * flow,
            sigma=lq.JeffreysScale("s"),
            q=1,
            observed=data["stack_loss"],
        )
    posterior = lq.MarginalPosterior(data["stack_loss"], data["air_flow"], q=1)
    draws = {"beta": posterior.sample(5000, random_seed=1).posterior["beta"][..., 0]}
    new = lq.predict(draws, model, {"flow": [90]}, random_seed=2).predictions["y"]
    expected = posterior.predict([90], 5000, random_seed=3).predictions["y"]
    assert stats.ks_2samp(new, expected, axis=None).pvalue > ALPHA
    with pytest.raises(ValueError, match="X_new is needed"):
        lq.predict(draws, model)


def test_predictors_that_are_not_data_cannot_be_extended():
    with pm.Model() as model:
        lq.blocks.observe("y", DARWIN, mu=pm.Flat("beta") * np.arange(15))
    with pytest.raises(ValueError, match=r"must be a pm\.Data"):
        lq.predict({"beta": np.ones((1, 10))}, model)


@pytest.mark.parametrize("formula", ["y ~ level", "y ~ C(count)"])
def test_a_category_written_as_a_number_stays_a_category(formula):
    data = pd.DataFrame({"count": [4, 6] * 3, "y": [30, 20, 30.1, 20.1, 29.9, 19.9]})
    posterior = lq.MarginalPosterior(formula, data.assign(level=pd.Categorical(data["count"])))
    assert posterior.mean().index[1].endswith("[T.6]")
    new = posterior.predict({"count": [6, 4], "level": [6, 4]}, random_seed=1).predictions["y"]
    np.testing.assert_allclose(new.median(("chain", "draw")), [20, 30], atol=0.1)
    with pytest.raises(ValueError, match="5"):
        posterior.predict({"count": [5], "level": [5]})


def test_new_columns_are_matched_by_label():
    X = STACKLOSS[1][["air_flow", "water_temp"]].astype(float)
    with pm.Model(coords={"obs": range(21), "column": X.columns}) as model:
        mu = pm.Data("X", X, dims=("obs", "column")) @ pm.Flat("beta", dims="column")
        lq.blocks.observe("y", STACKLOSS[1]["stack_loss"], mu=mu)
    draws = {"beta": np.tile([1.0, -2], (1, 5, 1))}
    first, second = (
        lq.predict(draws, model, rows, random_seed=1).predictions["y"]
        for rows in (X, X.iloc[:, ::-1])
    )
    np.testing.assert_array_equal(first, second)
    with pytest.raises(ValueError, match="must be a dict with the keys 'X', 'Z'"):
        lq.predict(draws, lq.models.heteroscedastic(STACKLOSS[1]["stack_loss"], X, np.log(X)), X)


@pytest.mark.parametrize("q", [1, 3])
def test_a_posterior_predicts_from_draws_as_it_does_alone(q):
    fit = lq.MarginalPosterior("stack_loss ~ air_flow", STACKLOSS[1], q=q)
    new = {"air_flow": [90]}
    result = lq.predict(fit.sample(2000, random_seed=1), fit, new, random_seed=1).predictions["y"]
    expected = fit.predict(new, 2000, random_seed=2).predictions["y"]
    assert stats.ks_2samp(result, expected, axis=None).pvalue > ALPHA


def test_predictions_do_not_depend_on_the_number_of_threads(monkeypatch):
    fit = lq.MarginalPosterior(DARWIN, q=1.5)
    results = []
    idata = fit.sample(random_seed=1)
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(lq.predict(idata, fit, size=100, random_seed=1).predictions["x"])
    np.testing.assert_array_equal(*results)
    assert len(np.unique(results[0])) == results[0].size


def test_an_autoregression_forecasts_at_the_horizon_of_the_new_rows():
    huron = lq.datasets.huron()
    rho = 0.9
    beta = [620.0, -0.021]
    model = lq.models.ar1("level ~ year", huron)
    draws = {"rho": np.full((1, 5000), rho), "beta": np.tile(beta, (1, 5000, 1))}
    e = (huron["level"] - beta[0] - beta[1] * huron["year"]).to_numpy()
    variance = (np.sum((e[1:] - rho * e[:-1]) ** 2) + (1 - rho**2) * e[0] ** 2) / 98
    by_year = lq.predict(draws, model, {"year": [2000, 1974]}, random_seed=1).predictions["y"]
    by_steps = lq.predict(draws, model, steps=28, random_seed=1).predictions["y"]
    for h, result in [(28, by_year[..., 0]), (2, by_year[..., 1]), (28, by_steps.sel(obs=2000))]:
        center = beta[0] + beta[1] * (1972 + h) + rho**h * e[-1]
        distribution = stats.t(98, center, np.sqrt(variance * (1 - rho ** (2 * h)) / (1 - rho**2)))
        assert stats.kstest(result, distribution.cdf, axis=None).pvalue > ALPHA
    with pytest.raises(ValueError, match="after the last row"):
        lq.predict(draws, model, {"year": [1950]})
    model = lq.models.linear_errors(
        "level ~ year", huron, lambda _, n: pt.eye(n) + pt.eye(n, k=-1) / 2
    )
    with pytest.raises(ValueError, match="every step after the last row"):
        lq.predict(draws, model, {"year": [2000]})


def test_one_table_gives_the_mean_and_the_scale():
    data = STACKLOSS[1]
    new = pd.DataFrame({"air_flow": [70], "water_temp": [30]})
    model = lq.models.heteroscedastic("stack_loss ~ air_flow", data, "~ np.log(water_temp)")
    draws = {"eta": np.full((1, 5000, 1), 2.0), "beta": np.tile([-44.0, 1], (1, 5000, 1))}
    e = (data["stack_loss"] + 44 - data["air_flow"]) / data["water_temp"] ** 2
    distribution = stats.t(21, 26, 30**2 * np.sqrt(np.mean(e**2)))
    result = lq.predict(draws, model, new, random_seed=1).predictions["y"]
    assert stats.kstest(result, distribution.cdf, axis=None).pvalue > ALPHA
    assert lq.fitted(draws, model, new[["air_flow"]])["median"].item() == 26


@pytest.mark.parametrize(("first", "kind"), [(0, "int64"), (1, "int32"), (0, "uint8")])
def test_a_new_group_in_ones_own_model_is_rejected(first, kind):
    with pm.Model() as model:
        group = pm.Data("group", (np.arange(15) % 3 + first).astype(kind))
        dose = pm.Data("dose", np.arange(15.0))
        mu = pm.Normal("effect", shape=3)[group - first] + pm.Flat("slope") * dose
        lq.blocks.observe("y", DARWIN, mu=mu)
    draws = {"effect": np.tile([1.0, 2, 3], (1, 9, 1)), "slope": np.full((1, 9), 10.0)}
    new = pd.DataFrame({"group": [first + 2, first], "dose": [1, 2]})
    assert lq.fitted(draws, model, new)["mean"].tolist() == [13, 21]
    assert lq.predict(draws, model, new).predictions["y"].shape == (1, 9, 2)
    for index in (first + 3, first - 1, first + 256):
        for function in (lq.predict, lq.fitted):
            with pytest.raises(ValueError, match=r"has a new group: 'group'.*groups are 0 to 2"):
                function(draws, model, new.assign(group=index))


def test_a_named_model_and_a_predictor_called_x_need_nothing_special():
    data = pd.DataFrame({"y": DARWIN, "X": np.arange(15) ** 2})
    beta = lq.MarginalPosterior("y ~ X", data, q=1).sample(20, random_seed=1).posterior["beta"]
    result = []
    for name, key in [("", "beta"), ("a", "a::beta")]:
        draws = beta.to_dataset(name=key)
        model = lq.models.regression("y ~ X", data, q=1, name=name)
        [new] = lq.predict(
            draws, model, {"X": [5, 9]}, random_seed=1
        ).predictions.data_vars.values()
        result.append(np.r_[new.values.ravel(), lq.residuals(draws, model)["tail_probability"]])
    np.testing.assert_array_equal(*result)
