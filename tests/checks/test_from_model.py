"""A model as the reference, above all where two runs could both miss the same mode."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import DARWIN, assert_agrees

import lqspherical as lq
from lqspherical.checks.from_model import build_model_reference
from lqspherical.checks.modes import describe_multimodality_risk

SURVEY = pd.DataFrame(
    {
        "y": np.repeat([1.0, 2, 3, 4, 5] * 2, [8, 16, 28, 32, 16, 8, 36, 28, 16, 12]),
        "b": np.repeat([0.0, 1], 100),
    }
)
Y, B, X = SURVEY["y"].to_numpy(), SURVEY["b"].to_numpy(), DARWIN.to_numpy(float)
FEW_TIES = np.r_[np.random.default_rng(0).normal(3, 1, 200), [3.0] * 4]
ANY_DRAWS = {"mu": np.random.default_rng(0).normal(size=(4, 100))}


def assert_reference_has_means(model, means, sds):
    """The expected values are from a grid that is refined at each tie and mode."""
    draws = build_model_reference(model, 4000, np.random.default_rng(0)).draws
    actual = np.concatenate([np.ravel(x.mean(["chain", "draw"])) for x in draws.values()])
    assert np.all(np.abs(actual - means) < 4.5 * np.array(sds) / np.sqrt(2000))


def test_the_reference_for_tied_groups_has_the_dominant_mode():
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        lq.LqMarginal("y", mu=a + b * B, q=0.5)
    model = pm.observe(model, {"y": Y})  # with observed=, these data are rejected
    assert_reference_has_means(model, [3.965, -1.804], [0.183, 0.411])
    narrow_draws = np.random.default_rng(0).normal(0, 0.003, (2, 4, 1000))
    assert (
        lq.check_marginal({"a": 3 + narrow_draws[0], "b": narrow_draws[1]}, model).verdict
        == "disagrees"
    )


def test_the_reference_has_a_priors_narrow_mode():
    with pm.Model() as model:
        mu = pm.NormalMixture("mu", [0.5, 0.5], [0, 0], [0.01, 50])
        lq.LqMarginal("x", mu=mu, q=2, observed=X)
    assert_reference_has_means(model, [12.07], [12.63])


def test_the_closed_form_takes_each_variables_prior_and_leaves_missing_values_out():
    data, mixture = lq.datasets.stackloss().astype(float), ([0.5, 0.5], [-50, -45], 5)
    data.loc[4, "stack_loss"] = np.nan
    design = lq.read_design("stack_loss ~ air_flow + water_temp", data)
    with pm.Model(name="plant") as model:
        slopes = pm.Normal("slopes", [1, 0], [0.1, 0.2])
        mu = pm.NormalMixture("start", *mixture) + design.X[:, 1:] @ slopes + 5
        lq.blocks.observe("y", design.y + 5, mu=mu, q=1.5)
    priors = pm.NormalMixture.dist(*mixture), pm.Normal.dist(1, 0.1), pm.Normal.dist(0, 0.2)
    prior = dict(zip(design.columns.names, priors, strict=True))
    beta = lq.MarginalPosterior(design, q=1.5, prior=prior).sample(random_seed=1).posterior["beta"]
    assert_agrees({"plant::start": beta[..., 0], "plant::slopes": beta[..., 1:]}, model)


def test_the_collections_model_with_a_small_random_q_has_the_closed_form():
    q, prior = pm.Uniform.dist(0.4, 2), pm.Normal.dist(0, 10)
    model = lq.models.location(X, q=q, prior=prior)
    assert describe_multimodality_risk(lq.collapse(model)) == "q may be below 0.5"
    assert_agrees(lq.QPosterior(X, q=q, prior=prior).sample(random_seed=1), model)


def test_a_nested_model_is_checked_with_its_own_tau():
    with pm.Model() as outer, pm.Model(name="plants"):
        lq.blocks.observe("x", X, mu=pm.Flat("mu"), q=1)
    mu = lq.MarginalPosterior(X, q=1).sample(random_seed=1).posterior["mu"]
    posterior = lq.recover_scale({"plants::mu": mu}, outer, random_seed=1).posterior.to_dataset()
    wrong = posterior.assign({"plants::tau": 1.3 * posterior["plants::tau"]})
    reports = lq.compare_samplers({"right": posterior, "wrong": wrong}, outer).reports
    assert reports["right"].verdict == "agrees" and "radius" in reports["wrong"].reason


@pytest.mark.parametrize(
    ("mu", "q", "y", "cause"),
    [
        (lambda: pm.math.exp(pm.Normal("mu")), 0.7, FEW_TIES, "tied values and q may be below 1"),
        (lambda: pm.math.exp(pm.Normal("mu")), 0.3, X, "q may be below 0.5"),
        (lambda: pm.Normal("mu", pm.Normal("top")), 0.7, FEW_TIES, "tied values"),
        (lambda: pm.Normal("mu", transform=pm.distributions.transforms.log), 0.7, FEW_TIES, "tied"),
        (lambda: pm.NormalMixture("mu", [0.5, 0.5], [0, 3], 0.1) ** 3, 2, X, "is a mixture"),
    ],
)
def test_without_a_closed_form_such_a_model_is_inconclusive(mu, q, y, cause):
    with pm.Model() as model:
        lq.LqMarginal("y", mu=mu(), q=q, observed=y)
    report = lq.check_marginal(ANY_DRAWS, model)
    assert report.verdict == "inconclusive" and cause in report.reason


def test_a_mixture_is_seen_in_a_potential_and_a_constraint_is_let_through():
    with pm.Model() as model:
        mu = pm.Flat("mu")
        lq.LqMarginal("x", mu=mu, q=0.7, observed=X)
        pm.Potential("soft", -(mu**2) / 100)
        assert describe_multimodality_risk(model) is None
        pm.Potential("bump", pm.math.logaddexp(0, 9 - 1e4 * mu**2))
    assert "bump may be a mixture" in describe_multimodality_risk(model)


def test_a_model_of_many_dimensions_has_a_reference_too():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(60, 21)), rng.normal(size=60)
    with pm.Model() as model:
        lq.LqMarginal("y", mu=design @ pm.Flat("beta", shape=21), q=2, observed=y)
    assert_agrees(lq.MarginalPosterior(y, design).sample(random_seed=1), model)


def test_a_frozen_model_is_a_reference():
    model = pm.model.transform.optimization.freeze_model(lq.models.location(X, q=1))
    assert_agrees(lq.MarginalPosterior(X, q=1).sample(random_seed=1), model)
    assert lq.check_marginal(ANY_DRAWS, model).verdict == "disagrees"


def test_a_model_of_rounded_data_names_the_posterior_that_is_its_reference():
    posterior = lq.MarginalPosterior(Y, q=1, resolution=1)
    draws = posterior.sample(random_seed=1)
    report = lq.check_marginal(draws, lq.models.location(Y, q=1, resolution=1))
    assert report.verdict == "inconclusive"
    assert "MarginalPosterior with the same resolution" in report.reason
    assert_agrees(draws, posterior)
