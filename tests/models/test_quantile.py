"""Quantile and expectile regression as PyMC models."""

import numpy as np
import pymc as pm
import pytest
from helpers import ALPHA, DARWIN, sample
from scipy import stats

import lqspherical as lq
from lqspherical.data.results import as_tree

ENGEL = ("foodexp ~ income", lq.datasets.engel())
Y = ENGEL[1].foodexp.to_numpy()
X = np.c_[np.ones(235), ENGEL[1].income]


def draw(variable, count=1):
    return pm.draw(variable, count, random_seed=1, mode="FAST_COMPILE")


def test_plain_sampling_draws_the_bootstrap_posterior():
    options = {"level": [0.25, 0.75], "cluster": np.arange(235) // 3, "weights": np.arange(235) % 4}
    idata = sample(lq.models.quantile(*ENGEL, **options), draws=250, cores=1)
    direct = lq.BootstrapPosterior(*ENGEL, **options).sample(random_seed=1).posterior["beta"]
    beta = idata.posterior["beta"]
    assert beta.dims == direct.dims and list(beta["level"]) == [0.25, 0.75]
    assert list(lq.summary(idata).loc[0.25].index) == ["Intercept", "income"]
    ours, theirs = (x.values.reshape(-1, 4).round(8) for x in (beta, direct))
    assert stats.ks_2samp(ours, theirs).pvalue.min() > ALPHA


def test_each_draw_of_the_mean_is_weighted_least_squares():
    model = lq.models.expectile(*ENGEL)
    weights, beta = draw([model["weights"], model["beta"]])
    np.testing.assert_allclose(beta, np.linalg.solve(X.T * weights @ X, X.T * weights @ Y))


def test_fixing_the_weights_gives_the_estimate():
    model = pm.do(lq.models.quantile(*ENGEL, level=0.9), {"weights": np.full(235, 1 / 235)})
    estimate = lq.BootstrapPosterior(*ENGEL, level=0.9).estimate()
    np.testing.assert_allclose(draw(model["beta"]), estimate)


def test_named_models_nest_with_their_own_rows_and_levels():
    with pm.Model():
        a = lq.models.quantile(*ENGEL, level=[0.2, 0.8], name="a")
        b = lq.models.expectile("foodexp ~ 1", ENGEL[1][:99], level=[0.4, 0.5, 0.6], name="b")
        c = lq.models.quantile(DARWIN, name="c")
    assert [np.shape(x) for x in draw([a["beta"], b["beta"], c["mu"]])] == [(2, 2), (3, 1), ()]


def test_the_users_own_data_containers_are_followed():
    with pm.Model():
        y = pm.Data("response", Y)
        matrix = pm.Data("matrix", X)
        beta = lq.models.quantile(y, matrix)["beta"]
        before = draw(beta)
        pm.set_data({"response": 2 * Y})
        np.testing.assert_allclose(draw(beta), 2 * before)


def test_changed_survey_weights_are_an_error_and_not_a_stale_answer():
    with pm.Model():
        beta = lq.models.quantile(*ENGEL, weights=pm.Data("survey", 1.0 + Y % 2))["beta"]
        assert np.isfinite(draw(beta)).all()
        pm.set_data({"survey": np.ones(235)})
        with pytest.raises(ValueError, match="weights has changed"):
            draw(beta)


@pytest.mark.parametrize("model", [lq.models.quantile, lq.models.expectile])
def test_what_needs_an_error_distribution_leads_to_the_asymmetric_model(model):
    with pytest.raises(ValueError, match=r"models\.asymmetric"):
        lq.collapse(model(*ENGEL))
    idata = lq.BootstrapPosterior(*ENGEL).sample(5)
    with pytest.raises(ValueError, match=r"models\.asymmetric"):
        lq.predict(idata, model(*ENGEL), ENGEL[1])


def test_infinite_q_is_rejected():
    with pytest.raises(ValueError, match="q must be finite"):
        lq.models.quantile(*ENGEL, q=np.inf)


def test_fitted_values_are_those_of_the_nested_model_that_is_named():
    levels = {"a": [0.2, 0.8], "b": 0.7, "c": [0.6, 0.3, 0.4]}
    with pm.Model() as model:
        parts = {key: lq.models.quantile(*ENGEL, level=x, name=key) for key, x in levels.items()}
    values = dict(zip(levels, draw([part["beta"] for part in parts.values()], 3), strict=True))
    draws = {f"{key}::beta": x[None] for key, x in values.items()}
    dims = {name: model.named_vars_to_dims[name] for name in draws}
    idata = as_tree(draws, dims, model.coords)
    for key, part in parts.items():
        lines = np.sort((values[key] @ [1, 900]).reshape(3, -1))
        np.testing.assert_allclose(lq.fitted(idata, part, {"income": 900})["mean"], lines.mean(0))
    with pytest.raises(ValueError, match="several regressions"):
        lq.fitted(idata, model)


def test_a_quantile_of_one_sample_has_no_fitted_line():
    model = lq.models.quantile(np.random.default_rng(0).normal(size=100))
    with pytest.raises(ValueError, match=r"no predictors.*lq.summary"):
        lq.fitted({"mu": np.zeros((1, 10))}, model)
