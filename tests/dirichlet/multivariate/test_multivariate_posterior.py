"""The tables, draws, model and errors of ``MultivariateMedianPosterior``."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import lqspherical as lq
from lqspherical.exceptions import (
    InsufficientDataError,
    LimitExceededError,
    NotConverged,
    UnsupportedDataError,
)

IRIS = lq.datasets.iris()
RESPONSES = ["sepal_length", "sepal_width"]
FORMULA = "c(sepal_length, sepal_width) ~ species"
Posterior = lq.MultivariateMedianPosterior


@pytest.fixture(scope="module")
def fit():
    return Posterior(FORMULA, IRIS)


@pytest.fixture(scope="module")
def idata(fit):
    return fit.sample(random_seed=1)


def test_one_factor_gives_the_spatial_median_of_each_group(fit):
    medians = lq.spatial_median(IRIS[[*RESPONSES, "species"]], by="species")
    estimate = fit.estimate()
    assert list(estimate.columns) == RESPONSES
    np.testing.assert_allclose(estimate.iloc[0], medians.iloc[0], atol=1e-5)
    np.testing.assert_allclose(estimate.iloc[1:], medians.iloc[1:] - medians.iloc[0], atol=1e-5)


def test_the_posterior_of_a_difference_is_that_of_two_spatial_medians(idata):
    beta = idata.posterior["beta"]
    assert beta.dims == ("chain", "draw", "coef", "feature")
    theta = lq.sample_spatial_median(IRIS[[*RESPONSES, "species"]], by="species", random_seed=2)
    difference = theta.posterior["theta"].isel(group=[0, 1]).diff("group")
    for feature in RESPONSES:
        samples = [x.sel(feature=feature).values.ravel() for x in (beta.isel(coef=1), difference)]
        assert stats.ks_2samp(*np.round(samples, 6)).pvalue > 1e-3


@pytest.mark.parametrize(("u", "p", "affine"), [(0, 2, False), (0.5, 3, True)])
def test_one_response_gives_the_quantile_regression(u, p, affine):
    engel = lq.datasets.engel()
    multivariate = Posterior("foodexp ~ income", engel, u=u, p=p, affine=affine)
    univariate = lq.BootstrapPosterior("foodexp ~ income", engel, level=(1 + u) / 2)
    np.testing.assert_allclose(multivariate.summary(), univariate.summary())


def test_draws_do_not_depend_on_the_number_of_cores(fit, idata):
    for cores in (1, 3):
        xr.testing.assert_identical(fit.sample(random_seed=1, cores=cores), idata)


def test_tables_have_a_row_for_each_response(fit, idata):
    summary = fit.summary()
    assert summary.index.get_level_values("feature").unique().tolist() == RESPONSES
    beta = idata.posterior["beta"]
    draws = beta.isel(coef=0, feature=0) - beta.isel(coef=0, feature=1)
    contrast = fit.contrast("Intercept[sepal_length] - Intercept[sepal_width]")
    # Four standard errors of the difference of two Monte Carlo means.
    tolerance = 4 * float(draws.std()) * np.sqrt(1 / 4000 + 1 / 10_000)
    assert contrast["mean"].item() == pytest.approx(float(draws.mean()), abs=tolerance)
    fitted = fit.fitted({"species": ["setosa"]})
    np.testing.assert_allclose(fitted, summary.xs("Intercept", level=1))
    np.testing.assert_allclose(
        lq.fitted(idata, fit, {"species": ["setosa"]})["mean"],
        beta.isel(coef=0).mean(("chain", "draw")),
    )
    assert "sepal_width" in fit._repr_html_()


def test_effects_and_term_tests_cover_all_responses(fit, idata):
    effects = fit.estimate_effects("species")
    slopes = fit.summary().drop("Intercept", level=1)
    for median in slopes["median"]:
        assert np.isclose(effects["median"], median).any()
    assert len(fit.estimate_means("species")) == 6
    for tests in (fit.test_terms(), lq.test_terms(idata, fit)):
        assert tests.loc["species"].tolist() == [4, 0]


def test_a_term_test_is_near_hotellings_for_normal_errors_in_many_dimensions():
    # The spatial median of eight normal columns has an efficiency of 0.94 relative to the mean.
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(400), np.arange(400) % 2]
    y = rng.normal(size=(400, 8))
    y -= X @ np.linalg.lstsq(X, y)[0]
    y[1::2, 0] += 0.4  # T² = 16 on 8 degrees of freedom, so p = 0.04
    probability = Posterior(y, X).test_terms()["tail_probability"].iloc[1]
    assert stats.chi2.isf(probability, 8) == pytest.approx(16, rel=0.4)


def test_an_ellipsoid_has_the_correction_of_its_own_row(fit, idata, tmp_path):
    # The intercept is the median of 50 rows, and a difference is that of twice as many.
    idata.to_netcdf(tmp_path / "draws.nc")
    for tree in (idata, xr.load_datatree(tmp_path / "draws.nc")):
        beta = tree.posterior["beta"]
        intercept = lq.credible_ellipsoid(beta.sel(coef="Intercept"))
        difference = lq.credible_ellipsoid(beta.isel(coef=1))
        assert difference.degrees_of_freedom == pytest.approx(2 * intercept.degrees_of_freedom, 0.1)
        from_tree = lq.credible_ellipsoid(tree.isel(coef=1), var_name="beta")
        assert from_tree.radius == difference.radius
        derived = lq.credible_ellipsoid(beta.isel(coef=1) + beta.isel(coef=0))
        assert derived.degrees_of_freedom == pytest.approx(intercept.degrees_of_freedom)


def test_a_location_has_the_correction_of_the_spatial_median():
    median = lq.credible_ellipsoid(lq.sample_spatial_median(IRIS[RESPONSES][:50], random_seed=1))
    location = Posterior(IRIS[RESPONSES][:50]).sample(random_seed=1)
    region = lq.credible_ellipsoid(location, var_name="mu")
    assert region.degrees_of_freedom == pytest.approx(median.degrees_of_freedom)


@pytest.mark.parametrize("affine", [False, True])
def test_tied_medians_differ_by_exactly_zero(affine):
    rng = np.random.default_rng(0)
    y = rng.integers(1, 6, size=(300, 2)) / 10
    y[rng.random(300) < 0.7] = 0.3
    data = pd.DataFrame(y, columns=["a", "b"]).assign(g=np.resize(["x", "y", "z"], 300))
    fit = Posterior("c(a, b) ~ g", data, affine=affine)
    idata = fit.sample(100, random_seed=1)
    assert (idata.posterior["beta"].isel(coef=[1, 2]) == 0).all()
    assert lq.summary(idata)["p_positive"].tolist().count(0) == 4


def test_weights_repeat_rows_in_the_estimate_and_clusters_share_their_weight():
    counts = 1 + np.arange(150) % 3
    repeated = IRIS.loc[IRIS.index.repeat(counts)]
    np.testing.assert_allclose(
        Posterior(FORMULA, IRIS, weights=counts).estimate(),
        Posterior(FORMULA, repeated).estimate(),
        atol=1e-6,
    )
    copies = IRIS.loc[IRIS.index.repeat(4)]
    clustered = Posterior(FORMULA, copies, cluster=copies.index.to_numpy()).summary()
    # Each sd has a relative Monte Carlo error of under 1%.
    np.testing.assert_allclose(clustered["sd"], Posterior(FORMULA, IRIS).summary()["sd"], rtol=0.05)


@pytest.mark.parametrize("p", [1, 2])
def test_as_many_clusters_are_required_as_for_one_median(p):
    y = np.random.default_rng(0).normal(size=(210, 2))
    with pytest.raises(InsufficientDataError, match=r"Too few clusters.*requires 7"):
        Posterior(y, p=p, cluster=np.arange(210) % 6).summary()
    assert Posterior(y, p=p, cluster=np.arange(210) % 7).is_supported.all()


def test_a_rare_level_gets_a_reason_and_the_others_get_intervals():
    fit = Posterior(FORMULA, IRIS[:102])
    summary = fit.summary()
    assert summary["lower"].isna().tolist() == [False, False, True] * 2
    assert summary["reason"].iloc[2].startswith("Too few rows")
    beta = fit.sample(100, random_seed=1).posterior["beta"]
    assert not lq.credible_ellipsoid(beta.isel(coef=1)).contains(0)
    with pytest.raises(InsufficientDataError, match="too few rows"):
        lq.credible_ellipsoid(beta.isel(coef=2))


def test_the_model_has_the_same_posterior_and_correction(fit, idata):
    with lq.models.multivariate_median(FORMULA, IRIS) as model:
        sampled = pm.sample(200, chains=2, cores=1, random_seed=1, progressbar=False)
    beta = sampled.posterior["beta"]
    assert beta.dims == idata.posterior["beta"].dims
    samples = [np.round(x.posterior["beta"].values.reshape(-1, 6), 6) for x in (sampled, idata)]
    assert stats.ks_2samp(*samples).pvalue.min() > 1e-3 / 6
    regions = [lq.credible_ellipsoid(x.isel(coef=1), var_name="beta") for x in (sampled, idata)]
    assert regions[0].degrees_of_freedom == pytest.approx(regions[1].degrees_of_freedom)
    np.testing.assert_allclose(
        lq.fitted(sampled, model, {"species": ["setosa"]})["mean"],
        beta.isel(coef=0).mean(("chain", "draw")),
    )


def test_draws_of_another_fit_are_rejected(idata):
    for settings in ({"p": 3}, {"affine": True}, {"u": [0, 0.1]}):
        with pytest.raises(ValueError, match="idata is of"):
            lq.fitted(idata, Posterior(FORMULA, IRIS, **settings))


BAD_INPUTS = {
    "text response": ("c(sepal_length, species) ~ 1", {}, "species"),
    "unknown response": ("c(sepal_length, stem) ~ species", {}, "stem"),
    "collinear responses": (
        "c(sepal_length, sepal_width, I(sepal_length - sepal_width)) ~ species",
        {},
        "y has collinear responses: 'I",
    ),
    "constant response": ("c(sepal_length, I(0 * sepal_width + 1)) ~ 1", {}, "is constant"),
    "collinear predictors": (f"{FORMULA} + petal_width + I(2 * petal_width)", {}, "X lacks full"),
    "p below 1": (FORMULA, {"p": 0.5}, "p must be at least 1"),
    "u too long": (FORMULA, {"u": [0.8, 0.8]}, "u must lie inside"),
    "u of another size": (FORMULA, {"u": [0.1, 0.1, 0.1]}, "u must have one entry"),
    "several u": (FORMULA, {"u": [[0.1, 0], [0, 0.1]]}, "u must be one direction"),
    "affine as text": (FORMULA, {"affine": "rows"}, "affine must be True or False"),
}


@pytest.mark.parametrize(("formula", "settings", "message"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_bad_input_is_named(formula, settings, message):
    for function in (Posterior, lq.models.multivariate_median):
        with pytest.raises((ValueError, TypeError), match=message):
            function(formula, IRIS, **settings)


def test_a_missing_response_is_an_error_unless_its_row_is_dropped():
    incomplete = IRIS.assign(sepal_width=IRIS["sepal_width"].mask(IRIS.index == 7))
    with pytest.raises(ValueError, match="missing"):
        Posterior(FORMULA, incomplete)
    with pytest.warns(UserWarning, match="Dropped"):
        dropped = Posterior(FORMULA, incomplete, missing="drop")
    pd.testing.assert_frame_equal(dropped.estimate(), Posterior(FORMULA, IRIS.drop(7)).estimate())


def test_too_few_rows_are_not_reported_as_collinear():
    with pytest.raises(InsufficientDataError, match="requires 4 distinct rows"):
        Posterior("c(sepal_length, sepal_width) ~ petal_length", IRIS[:3])


def test_the_limits_name_remedies_that_work():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(100, 26))
    X = rng.normal(size=(100, 20))
    with pytest.raises(LimitExceededError, match=r"520 coefficients.*p=1"):
        Posterior(y, X)
    assert Posterior(y, X, p=1).estimate().shape == (20, 26)

    with pytest.raises(UnsupportedDataError, match="Use affine=True"):
        Posterior(y[:, :2] * [1, 1e12], X[:, :2])
    np.testing.assert_allclose(
        Posterior(y[:, :2] * [1, 1e12], X[:, :2], affine=True).estimate() / [1, 1e12],
        Posterior(y[:, :2], X[:, :2], affine=True).estimate(),
        atol=1e-6,
    )
    assert "affine=True" in Posterior(y[:, :2] * [1, 100])._repr_html_()


def test_a_solve_that_does_not_converge_is_an_error():
    with pytest.raises(NotConverged, match="use p=2"):
        Posterior(FORMULA, IRIS, p=1e12).sample(50, random_seed=1)
