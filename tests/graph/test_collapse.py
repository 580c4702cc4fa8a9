import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import DARWIN, assert_agrees, assert_mean, density, sample
from pymc.distributions.transforms import Interval
from pymc.model.transform.optimization import freeze_model
from scipy import special

import lqspherical as lq
from lqspherical.numerics.graphs import NUMPY_MODE

X = DARWIN.to_numpy(float)
WEIGHTS = np.linspace(1, 2, 15)


def add_errors(mu, **scale):
    return lq.ExponentialPower("x", mu=mu, q=1.5, observed=X, **scale)


def build_model(body):
    with pm.Model() as model:
        body(pm.Normal("mu", 0, 50, initval=3.0))
    return model


@pytest.mark.parametrize(
    "body",
    [
        lambda mu: add_errors(mu, inv_scale=lq.JeffreysScale("s")),
        lambda mu: add_errors(mu, sigma=pm.Deterministic("sigma", lq.JeffreysScale("s") ** -0.5)),
        lambda mu: add_errors(mu, sigma=pt.exp(2 * pm.Flat("s") + WEIGHTS * mu / 50)),
        lambda mu: add_errors(mu, inv_scale=WEIGHTS / lq.JeffreysScale("s")),
        lambda mu: lq.LqSpherical(
            "x", mu, lq.JeffreysScale("s"), 1, lq.generators.StudentT(3), observed=X
        ),
        lambda mu: lq.LqSpherical("x", mu, lq.JeffreysScale("s"), 3, observed=X.reshape(3, 5)),
    ],
)
def test_the_collapsed_density_is_the_integral_over_the_scale(body):
    model = build_model(body)
    collapsed = lq.collapse(model)
    assert [rv.name for rv in collapsed.free_RVs] == ["mu"] and "s" in model.named_vars
    assert collapsed.initial_point()["mu"] == 3
    joint = pm.compile(model.value_vars, model.logp(), mode=NUMPY_MODE)
    marginal = pm.compile(collapsed.value_vars, collapsed.logp(), mode=NUMPY_MODE)
    differences = [
        special.logsumexp([joint(mu, s) for s in np.arange(-15, 15, 0.04)]) - marginal(mu)
        for mu in (-10.0, 20.0, 35.0)
    ]
    assert np.ptp(differences) < 1e-7


def share_scale(mu):
    tau = lq.JeffreysScale("s")
    add_errors(mu, inv_scale=tau)
    lq.LqSpherical("z", mu, tau, observed=X)


def use_scale_in_potential(mu):
    tau = lq.JeffreysScale("s")
    add_errors(mu, inv_scale=tau)
    pm.Potential("penalty", -tau)


def use_scale_in_location(mu):
    sigma = lq.JeffreysScale("s")
    add_errors(mu + sigma, sigma=sigma)


def use_scale_in_prior(mu):
    tau = lq.JeffreysScale("s")
    add_errors(mu + pm.Normal("b", 0, 1 / tau), inv_scale=tau)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda mu: add_errors(mu, sigma=pm.HalfNormal("s")), "not 1/τ"),
        (lambda mu: add_errors(mu, sigma=pm.HalfFlat("s")), "not 1/τ"),
        (lambda mu: add_errors(mu, sigma=pm.Flat("s")), "not 1/τ"),
        (lambda mu: add_errors(mu, sigma=1 + lq.JeffreysScale("s")), "not 1/τ"),
        (lambda mu: add_errors(mu, sigma=lq.JeffreysScale("s") ** WEIGHTS), "not 1/τ"),
        (lambda mu: add_errors(mu, sigma=pt.exp(pm.Flat("s") * WEIGHTS)), "not 1/τ"),
        (lambda mu: add_errors(mu, sigma=3), "it is fixed"),
        (use_scale_in_location, "used elsewhere"),
        (
            lambda mu: add_errors(
                mu, sigma=lq.JeffreysScale("s", default_transform=Interval(1, 9))
            ),
            "bounds s",
        ),
        (use_scale_in_potential, "used elsewhere: in 'penalty'"),
        (use_scale_in_prior, "used elsewhere"),
        (share_scale, "Several independent vectors share s"),
        (lambda mu: pm.StudentT("x", 3, mu=mu, observed=X), "no observed LqSpherical"),
    ],
)
def test_the_failing_condition_is_named(body, message):
    with pytest.raises(lq.TheoremError, match=message):
        lq.collapse(build_model(body))


def test_a_frozen_model_collapses_to_the_same_density():
    model = lq.models.location(DARWIN, q=1.5)
    expected = density(lq.collapse(model), mu=10)
    assert density(lq.collapse(freeze_model(model)), mu=10) == pytest.approx(expected)


def test_a_growth_curve_is_checked_from_its_model_and_a_fault_is_caught():
    trees = lq.datasets.orange()
    with pm.Model() as model:
        top = pm.Normal("top", 200, 50)
        middle = pm.Normal("middle", 700, 200)
        curve = top * pm.math.sigmoid(
            (trees["age"].to_numpy() - middle) / pm.LogNormal("time", 6, 0.5)
        )
        lq.LqSpherical(
            "y",
            curve,
            lq.JeffreysScale("tau"),
            1.5,
            lq.generators.StudentT(4),
            observed=trees["circumference"],
        )
    posterior = sample(model).posterior.to_dataset()
    assert_agrees(posterior, model)
    report = lq.check_marginal(posterior.assign(tau=1.3 * posterior["tau"]), model)
    assert report.verdict == "disagrees" and "tau" in report.reason


@pytest.mark.parametrize("extra", [lambda: pm.Flat("loose"), lambda: pm.Normal("many", shape=300)])
def test_a_model_with_no_trustworthy_reference_is_inconclusive(extra):
    model = build_model(lambda mu: (extra(), add_errors(mu, sigma=lq.JeffreysScale("s"))))
    draws = np.random.default_rng(0).normal(size=(4, 1000))
    report = lq.check_marginal({"mu": draws, "loose": draws}, model)
    assert report.verdict == "inconclusive" and "No trustworthy reference" in report.reason


def test_tau_is_recovered_under_any_generator():
    g = lq.generators.StudentT(3)
    collapsed = lq.models.location(DARWIN, q=1.5, collapsed=True)
    idata = lq.MarginalPosterior(DARWIN, q=1.5).sample(random_seed=1)
    recovered = lq.recover_scale(idata, collapsed, g, random_seed=1)
    assert "tau" not in idata.posterior
    # r^q/ν is BetaPrime(n/q, ν/q), whose log has this mean.
    log_r = np.log(recovered.posterior["tau"]) + lq.log_v_q(
        X - idata.posterior["mu"].to_numpy()[..., None], 1.5
    )
    assert_mean(log_r, (np.log(3) + special.digamma(10) - special.digamma(2)) / 1.5)
    assert_agrees(recovered, lq.models.location(DARWIN, q=1.5, g=g))


@pytest.mark.parametrize(
    "scale",
    [
        lambda: {"sigma": lq.JeffreysScale("s")},
        lambda: {"inv_scale": 3 * pt.exp(-2 * pm.Flat("s"))},
    ],
)
def test_a_joint_model_gets_its_own_scale_variable_back(scale):
    with pm.Model() as model:
        add_errors(pm.Flat("mu"), **scale())
    idata = lq.MarginalPosterior(DARWIN, q=1.5).sample(random_seed=1)
    report = lq.check_marginal(lq.recover_scale(idata, model, random_seed=1), model)
    assert report.verdict == "agrees" and report.table["quantity"].str.contains("radius").any()


@pytest.mark.parametrize(
    ("family", "scale", "q"), [(pm.Laplace, "b", 1), (pm.Normal, "sigma", 2), (pm.Normal, "tau", 2)]
)
def test_pymcs_own_errors_collapse(family, scale, q):
    with pm.Model() as model:
        family("x", pm.Flat("mu"), **{scale: lq.JeffreysScale("s")}, observed=X)
    exact = lq.MarginalPosterior(X, q=q)
    actual = density(lq.collapse(model), mu=10)
    assert actual == pytest.approx(exact.logpdf(10) + exact.log_evidence())
