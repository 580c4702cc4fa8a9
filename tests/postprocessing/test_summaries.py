"""``lq.summary`` and ``lq.contrast``: groups, roles, rounding and stored corrections."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from helpers import DARWIN, STACKLOSS, Z
from hypothesis import given
from hypothesis import strategies as st
from pymc.model.transform.optimization import freeze_model
from scipy import stats

import lqspherical as lq
from lqspherical.data.results import as_tree
from lqspherical.postprocessing.calibration import Assessment
from lqspherical.postprocessing.table import summarize_draws

FORMULA = "stack_loss ~ air_flow"
DATA = STACKLOSS[1]
NEW = pd.DataFrame({"air_flow": [55, 75]}, index=["slow", "fast"])
NORMAL_SCORES = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)


def test_the_summary_of_predictions_has_a_row_for_each_new_row():
    fit = lq.MarginalPosterior(FORMULA, DATA)
    tree = lq.predict(fit.sample(random_seed=1), fit, NEW, random_seed=1)
    for idata in (tree, fit.predict(NEW, random_seed=1)):
        table = lq.summary(idata, 0.9)
        draws = idata.predictions["y"]
        assert list(table.index) == ["slow", "fast"] and table.columns.name == "stack_loss"
        np.testing.assert_allclose(table["upper"], draws.quantile(0.95, ("chain", "draw")))
        np.testing.assert_allclose(table["sd"], draws.std(("chain", "draw")))
    for options in ({"group": "posterior"}, {"var_names": "beta"}):
        assert list(lq.summary(tree, **options).index) == ["Intercept", "air_flow"]
    with pytest.raises(ValueError, match="no group 'predictions'"):
        lq.summary(fit.sample(5), group="predictions")
    with pytest.raises(ValueError, match="group must be"):
        lq.summary(tree, group="prior")


def test_predictions_with_cauchy_tails_have_no_moments():
    table = lq.summary(lq.MarginalPosterior([1.0, 2.5]).predict(random_seed=1))
    assert table[["mean", "sd"]].isna().all(axis=None)


def test_a_users_variables_named_like_ours_have_their_moments():
    draws = np.linspace(1, 2, 50)[None]
    tree = as_tree({"mu": draws, "q": draws, "tau": draws, "effect": draws})
    tree["observed_data"] = xr.Dataset({"y": ("obs", DARWIN.to_numpy())})
    for idata in (tree, {"q": draws, "tau": draws}):
        np.testing.assert_allclose(lq.summary(idata).loc[["q", "tau"], "mean"], 1.5)


def test_the_exponent_has_no_moments_under_any_name():
    with pm.Model() as model:
        mu = pm.Normal("q", 20, 10)
        lq.blocks.observe("y", DARWIN, mu=mu, q=pm.Uniform("shape", 1, 3))
    draws = np.linspace(1, 2, 50)[None]
    idata = as_tree({"q": draws, "shape": draws, "tau": draws})
    idata["constant_data"] = pm.to_inference_data(model=model, prior={"q": draws[0]}).constant_data
    assert lq.summary(idata)["mean"].isna().to_dict() == {"q": False, "shape": True}


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "abs"])
def test_a_column_may_be_named_like_a_function(name):
    fit = lq.MarginalPosterior(DATA["stack_loss"], pd.DataFrame({name: DATA["air_flow"], "x": 1.0}))
    table = fit.contrast([f"{name}({name})", f"2 * {name}"])
    slope = fit.summary().loc[name]
    np.testing.assert_allclose(table["mean"].iloc[1], 2 * slope["mean"])
    # The median of 40,000 draws has an error of 1.25 sd / 200, and no slope here exceeds 3.
    error = 3 * 1.25 * slope["sd"] / 200
    assert abs(table["median"].iloc[0] - getattr(np, name)(slope["median"])) < Z * error


@pytest.mark.parametrize(("offset", "unit"), [(0, 0.1), (1000.3, 0.1), (0, 1e-20 / 3)])
def test_a_contrast_that_is_zero_up_to_rounding_is_exactly_zero(offset, unit):
    g = np.arange(2000) % 2
    y = offset + (np.resize([1, 1, 1, 1, 2, 2, 3, 3, 3, 3], 2000) + g) * unit
    fit = lq.BootstrapPosterior("y ~ g", pd.DataFrame({"y": y, "g": g}), level=[0.25, 0.75])
    text = "g[0.75] - g[0.25]"
    for table in (fit.contrast(text), lq.contrast(fit.sample(50, random_seed=1), text)):
        assert (table.to_numpy() == 0).all()


def test_weights_that_cancel_up_to_rounding_are_exactly_zero():
    fit = lq.MarginalPosterior(FORMULA, DATA)
    text = "0.1 * air_flow + 0.2 * air_flow - 0.3 * air_flow"
    for table in (fit.contrast(text), lq.contrast(fit.sample(50), text)):
        assert (table.to_numpy() == 0).all()
    assert fit.contrast("1e-30 * air_flow")["p_positive"].item() > 0.99


def test_a_frozen_model_gives_the_results_of_its_original():
    idata = lq.MarginalPosterior(FORMULA, DATA).sample(50, random_seed=1)
    model = lq.models.regression(FORMULA, DATA)
    frozen = freeze_model(model)
    for function in (lq.fitted, lq.residuals, lq.residual_sd, lq.test_terms):
        pd.testing.assert_frame_equal(function(idata, frozen), function(idata, model))
    for function in (
        lambda source: lq.predict(idata, source, NEW, random_seed=1).predictions["y"],
        lambda source: lq.replicate(idata, source, random_seed=1).posterior_predictive["y"],
        lambda source: lq.recover_scale(idata, source, random_seed=1).posterior["tau"],
    ):
        xr.testing.assert_allclose(function(frozen), function(model))


@given(st.floats(-8, 8), st.floats(1, 2), st.floats(2, 100), st.floats(0.5, 0.99))
def test_the_correction_turns_normal_draws_into_a_student_t(center, scale, df, prob):
    assessment = Assessment(np.array([scale]), np.array([df]), [""])
    [row] = summarize_draws((center + NORMAL_SCORES)[None], prob, assessment=assessment).values
    expected = stats.t(df, center, scale)
    # One rank among the ten outermost draws is 1% of their normal score.
    np.testing.assert_allclose(
        row[3:5] - center, np.subtract(expected.interval(prob), center), 0.01
    )
    assert row[5] == pytest.approx(expected.sf(0), abs=0.002)


def build_calibrated_tree():
    """Three coefficients, of which the second is corrected and the third is withheld."""
    beta = np.stack([NORMAL_SCORES, 2 + NORMAL_SCORES, np.nan * NORMAL_SCORES], axis=-1)[None]
    coords = {"coef": ["a", "b", "c"]}
    tree = as_tree({"beta": beta}, {"beta": ["coef"]}, coords)
    constants = {
        "beta_interval_scale": ("coef", [1, 1.2, 1]),
        "beta_degrees_of_freedom": ("coef", [np.inf, 9, np.inf]),
        "beta_reason": ("coef", ["", "", "One row determines it."]),
    }
    tree["constant_data"] = xr.Dataset(constants, coords)
    return tree


def test_stored_corrections_apply_to_each_function_by_itself():
    tree = build_calibrated_tree()
    table = lq.summary(tree)
    upper_limits = [stats.norm.ppf(0.975), stats.t(9, 2, 1.2).ppf(0.975), np.nan]
    np.testing.assert_allclose(table["upper"], upper_limits, rtol=0.002)
    assert table["reason"].tolist() == ["", "", "One row determines it."]
    contrasts = lq.contrast(tree, ["a + b + 0 * c", "exp(b)", "a - c", "a / c"])
    expected = [stats.t(9, 2, 2.4).ppf(0.975), np.exp(upper_limits[1]), np.nan, np.nan]
    np.testing.assert_allclose(contrasts["upper"], expected, rtol=0.005)
    assert "reason" not in lq.contrast(tree, "a + b")


def test_draws_that_are_partly_nan_are_rejected():
    with pytest.raises(ValueError, match="NaN among the draws of 'a'"):
        lq.summary({"a": [[1.0, np.nan]]})
