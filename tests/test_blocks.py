"""The building blocks and distributions, as users put them in models of their own."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import ALPHA, DARWIN, assert_quantiles, density, draw, sample
from scipy import stats

import lqspherical as lq
from lqspherical.priors import CoefficientPrior


def test_a_prior_may_use_the_models_own_variable():
    with pm.Model(coords={"k": range(2)}) as model:
        s = pm.HalfNormal("s")
        lq.blocks.variable("eta", pm.Normal.dist(0, s), dims="k")
    expected = stats.halfnorm.logpdf(2) + stats.norm(0, 2).logpdf([1, 3]).sum()
    assert density(model, s=2, eta=[1, 3]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (None, lambda beta: 0 * beta[:, 0]),
        (pm.Gamma.dist(2, 1), lambda beta: stats.gamma(2).logpdf(beta).sum(axis=1)),
        (pm.MvNormal.dist([0, 0], cov=np.eye(2)), stats.multivariate_normal([0, 0]).logpdf),
        ({"air_flow": pm.HalfNormal.dist(3)}, lambda beta: stats.halfnorm(0, 3).logpdf(beta[:, 1])),
    ],
    ids=["flat", "scalar", "multivariate", "dict"],
)
def test_a_prior_has_one_density_in_a_model_and_in_numpy(prior, expected):
    design = lq.read_design("stack_loss ~ air_flow", lq.datasets.stackloss())
    points = np.array([[0.5, 2.0], [3.0, 0.1]])
    with pm.Model() as model:
        lq.blocks.coefficients(design, prior=prior)
    np.testing.assert_allclose([density(model, beta=point) for point in points], expected(points))
    view = CoefficientPrior.from_labels(prior, ["Intercept", "air_flow"])
    np.testing.assert_allclose(view.log_density(points), expected(points))
    np.testing.assert_allclose(view.from_unconstrained(view.to_unconstrained(points)), points)


def test_two_vectors_get_a_scale_each():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 50)
        lq.blocks.observe("x", DARWIN, mu=mu)
        lq.blocks.observe("z", DARWIN[:5], mu=mu)
    assert [rv.name for rv in model.free_RVs] == ["mu", "tau", "z_tau"]
    assert [rv.name for rv in lq.collapse(model).free_RVs] == ["mu"]


def test_an_observed_vector_follows_its_dimension():
    with pm.Model(coords={"obs": range(3)}) as model:
        x = lq.LqSpherical("x", mu=pm.Normal("mu"), observed=[1, 2, 4], dims="obs")
    model.set_dim("obs", 5, coord_values=range(5))
    assert draw(x).shape == (5,)


def test_an_improper_distribution_gives_no_numbers_under_jax():
    for dist in (lq.JeffreysScale.dist(), lq.LqMarginal.dist(np.zeros(3))):
        assert np.isnan(pm.draw(dist, mode="JAX")).all()


def test_single_precision_is_rejected():
    with pytensor.config.change_flags(floatX="float32"), pytest.raises(ValueError, match="floatX"):
        lq.models.location(DARWIN)


@dataclass(frozen=True, eq=False, repr=False)
class Shells(lq.generators.Generator):
    """log r is one of two normals: a vector parameter, and two sources of noise."""

    centres: Any
    bounds: ClassVar = {"centres": (-np.inf, np.inf)}

    def log_g(self, log_r, n, q):
        terms = (pm.logp(pm.Normal.dist(self.centres[i], 0.1), log_r) for i in (0, 1))
        return pt.logaddexp(*terms) - np.log(2) - n * log_r

    def log_radius(self, noise, n, q):
        return (
            pt.switch(noise.uniform() < 0.5, self.centres[0], self.centres[1])
            + 0.1 * noise.normal()
        )


@dataclass(frozen=True, eq=False, repr=False)
class Pareto(lq.generators.Generator):
    """r = U^(−1/index), which falls as its noise rises."""

    index: Any
    bounds: ClassVar = {"index": (0, np.inf)}

    def log_g(self, log_r, n, q):
        return pt.switch(log_r > 0, pt.log(self.index) - (self.index + n) * log_r, -np.inf)

    def log_radius(self, noise, n, q):
        return -pt.log(noise.uniform()) / self.index


@pytest.mark.parametrize(
    ("g", "cdf"),
    [
        (Shells([0, 3]), lambda s: (stats.norm.cdf(s, 0, 0.1) + stats.norm.cdf(s, 3, 0.1)) / 2),
        (Pareto(2), stats.expon(scale=0.5).cdf),
    ],
    ids=["shells", "Pareto"],
)
def test_a_users_generator_gives_its_radius_in_draws_and_under_nuts(g, cdf):
    assert draw(lq.LqSpherical.dist(np.zeros(3), g=g)).shape == (3,)
    vectors = draw(lq.LqSpherical.dist(g=g, shape=(2000, 3)))
    assert stats.kstest(lq.log_v_q(vectors, 2), cdf).pvalue > ALPHA
    model = lq.models.location(DARWIN, g=g)
    sampled = sample(model)
    for idata in (sampled, lq.recover_scale(sampled, model, random_seed=1)):
        errors = DARWIN.to_numpy() - idata.posterior["mu"].to_numpy()[..., None]
        assert_quantiles(cdf(np.log(idata.posterior["tau"]) + lq.log_v_q(errors, 2)), lambda p: p)


def test_a_scale_confined_by_another_likelihoods_radius_is_rejected():
    x = DARWIN.to_numpy(float)
    bounded = lq.generators.PearsonII(1)
    for errors, g in ((x, lq.generators.StudentT(3)), (2 * x, bounded)):
        with pm.Model(), pytest.raises(ValueError, match="must be those of x"):
            mu = pm.Normal("mu")
            tau = lq.JeffreysScale("tau", errors=errors - mu, g=bounded)
            lq.LqSpherical("x", mu, tau, g=g, observed=x)


def test_tau_is_recovered_under_a_generator_with_a_random_vector_parameter():
    with pm.Model() as model:
        g = Shells(pm.Normal("centres", shape=2))
        lq.LqSpherical("x", pm.Flat("mu"), lq.JeffreysScale("tau"), g=g, observed=DARWIN)
    draws = {"mu": np.zeros((1, 400)), "centres": np.tile([0.0, 3], (1, 400, 1))}
    tau = lq.recover_scale(draws, model, random_seed=1).posterior["tau"]
    log_r = np.log(tau.to_numpy().ravel()) + lq.log_v_q(DARWIN, 2)
    assert stats.kstest(np.abs(log_r - 1.5), stats.norm(1.5, 0.1).cdf).pvalue > ALPHA
