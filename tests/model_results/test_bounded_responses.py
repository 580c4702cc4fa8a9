"""Post-processing of rounded and censored responses."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import ALPHA, Z
from scipy import stats

import lqspherical as lq

FORMULA = "y ~ x"
BOUNDS = {"resolution": 1, "censor_limits": (0, None)}
DRAW_COUNT = 4000
BETA = [1.0, 2.0]
TAU = 0.8
NEW = {"x": [-1.0]}


def simulate_data(row_count=40):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    latent = BETA[0] + BETA[1] * x + rng.normal(size=row_count) / TAU
    return pd.DataFrame({"x": x, "y": np.maximum(np.round(latent), 0)})


DATA = simulate_data()
LOCATION = BETA[0] + BETA[1] * DATA["x"].to_numpy()
POINT = {"beta": np.tile(BETA, (1, DRAW_COUNT, 1)), "tau": np.full((1, DRAW_COUNT), TAU)}


def build_censored_model(build_distribution):
    with pm.Model() as model:
        beta = pm.Flat("beta", shape=2)
        mu = beta[0] + beta[1] * pm.Data("x", DATA["x"])
        distribution = build_distribution(mu, pm.HalfNormal("tau"))
        pm.Censored("y", distribution, lower=0, observed=DATA["y"])
    return model


def assert_fraction(indicators, expected):
    error = np.sqrt(np.maximum(expected * (1 - expected), 1 / DRAW_COUNT) / DRAW_COUNT)
    assert np.all(np.abs(indicators.mean(axis=0) - expected) < Z * error)


def assert_common_results(model, errors, lower, upper):
    """Compare with SciPy at one parameter value, and return the replicates."""
    below = errors.cdf(lower - LOCATION)
    masses = errors.cdf(upper - LOCATION) - below
    densities = np.where(lower == upper, errors.pdf(lower - LOCATION), masses)
    tree = lq.replicate(POINT, model, random_seed=1)
    np.testing.assert_allclose(tree.log_likelihood["y"][0, 0], np.log(densities))
    assert lq.residual_sd(POINT, model)["median"].item() == pytest.approx(errors.std())
    mid_p = below + masses / 2
    tails = lq.residuals(POINT, model)["tail_probability"]
    np.testing.assert_allclose(tails, 2 * np.minimum(mid_p, 1 - mid_p))
    predictions = lq.predict(POINT, model, NEW, random_seed=1).predictions["y"].to_numpy()
    assert stats.kstest(predictions.ravel() + 1, errors.cdf).pvalue > ALPHA
    return tree.posterior_predictive["y"].to_numpy()[0]


@pytest.mark.parametrize("build", [lq.MarginalPosterior, lq.models.regression])
def test_rounded_and_censored_rows_use_their_interval_probabilities(build):
    errors = stats.gennorm(1.5, scale=2 ** (1 / 1.5) / TAU)
    y = DATA["y"].to_numpy()
    model = build(FORMULA, DATA, q=1.5, **BOUNDS)
    lower = np.where(y == 0, -np.inf, y - 0.5)
    replicates = assert_common_results(model, errors, lower, y + 0.5)
    assert np.all(replicates == np.round(replicates)) and replicates.min() == 0
    assert_fraction(replicates <= 2, errors.cdf(2.5 - LOCATION))


@pytest.mark.parametrize(
    ("build_distribution", "errors"),
    [
        (
            lambda mu, tau: lq.ExponentialPower.dist(mu, tau, q=3),
            stats.gennorm(3, scale=2 ** (1 / 3) / TAU),
        ),
        (lambda mu, tau: pm.StudentT.dist(4, mu=mu, sigma=1 / tau), stats.t(4, scale=1 / TAU)),
        (lambda mu, tau: pm.Normal.dist(mu, 1 / tau), stats.norm(scale=1 / TAU)),
        (lambda mu, tau: pm.Laplace.dist(mu, 1 / tau), stats.laplace(scale=1 / TAU)),
    ],
)
def test_a_users_censored_model_is_accepted(build_distribution, errors):
    y = DATA["y"].to_numpy()
    model = build_censored_model(build_distribution)
    replicates = assert_common_results(model, errors, np.where(y == 0, -np.inf, y), y)
    assert_fraction(replicates == 0, errors.cdf(-LOCATION))
    np.testing.assert_allclose(lq.fitted(POINT, model)["median"], LOCATION)


def test_a_model_with_latent_responses_draws_the_scale_of_independent_errors():
    model = lq.models.regression(FORMULA, DATA, g=lq.generators.StudentT(3), **BOUNDS)
    draws = {"beta": POINT["beta"], "y_latent": np.tile(DATA["y"], (1, DRAW_COUNT, 1))}
    scale = np.sqrt(np.mean((DATA["y"] - LOCATION) ** 2))
    predictions = lq.predict(draws, model, NEW, random_seed=1).predictions["y"].to_numpy()
    assert stats.kstest(predictions.ravel(), stats.t(len(DATA), -1, scale).cdf).pvalue > ALPHA


def test_a_fine_resolution_gives_the_results_of_exact_responses():
    data = lq.datasets.stackloss().astype(float)
    data.loc[5, "stack_loss"] = np.nan
    exact = lq.MarginalPosterior("stack_loss ~ air_flow", data)
    rounded = lq.MarginalPosterior("stack_loss ~ air_flow", data, resolution=0.001)

    actual = rounded.residuals()
    ratios = actual["tail_probability"] / exact.residuals()["tail_probability"]
    assert actual["reliable"].all()
    assert np.all(np.abs(np.log(ratios)) < Z * 0.05)  # the documented error of a reliable row

    # The median of 40,000 draws has a Monte Carlo error of 1.25 sd / 200, if they are independent.
    expected = exact.residual_sd().iloc[0]
    difference = rounded.residual_sd()["median"].item() - expected["median"]
    assert abs(difference) < Z * 0.01 * expected["sd"]

    posterior = rounded.sample(random_seed=1).posterior
    reference = exact.predict(data.loc[[5]], random_seed=2).predictions["y"]
    predictions = rounded.predict(data.loc[[5]], random_seed=3).predictions["y"]
    for draws in (posterior["y_missing"], predictions):
        assert stats.ks_2samp(draws, reference, axis=None).pvalue > ALPHA
    assert list(lq.summary(posterior).index) == ["Intercept", "air_flow"]


def test_the_qq_plot_spreads_rounded_residuals_along_the_line():
    data = simulate_data(500)
    ax = lq.plots.plot_qq(lq.MarginalPosterior(FORMULA, data, **BOUNDS))
    residuals = ax.collections[1].get_offsets()[:, 1]
    assert stats.kstest(residuals, stats.norm(scale=1 / TAU).cdf).pvalue > ALPHA
