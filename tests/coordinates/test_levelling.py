"""A location at q < 1 is sampled in coordinates that join its narrow modes."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import DARWIN, assert_agrees, assert_mean, sample
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import lqspherical as lq
from lqspherical.coordinates.levelling import Levelling
from lqspherical.numerics.graphs import NUMPY_MODE, as_float, evaluate

NEWCOMB = lq.datasets.newcomb()


@given(seed=st.integers(0, 99), scale=st.sampled_from([1e-30, 1, 1e30]))
def test_any_knots_give_a_bijection_and_its_jacobian(seed, scale):
    rng = np.random.default_rng(seed)
    transform = Levelling(scale * np.sort(rng.normal(size=6)), rng.normal(size=6) - np.log(scale))
    z = np.sort(rng.normal(0, 5, 50))
    below, mu, above = (evaluate(transform.backward(as_float(z + h))) for h in (-1e-6, 0, 1e-6))
    assert np.all(np.diff(mu) > 0)
    np.testing.assert_allclose(evaluate(transform.forward(as_float(mu))), z, atol=1e-9)
    log_slopes = np.log((above - below) / 2e-6)
    assert evaluate(transform.log_jac_det(as_float(z))) == pytest.approx(log_slopes.sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("q", "prior", "options"),
    [
        (0.25, None, {}),
        (0.25, pm.Normal.dist(24, 10), {}),
        (0.5, pm.Uniform.dist(20, 27.5), {}),
        (0.35, None, {"nuts_sampler": "numpyro", "nuts": {"chain_method": "vectorized"}}),
    ],
)
def test_chains_cross_between_the_modes_of_tied_data(q, prior, options):
    """In whitened coordinates all four chains could sit in one mode, with an R-hat of 1.01."""
    idata = sample(lq.models.location(NEWCOMB, q=q, prior=prior, resolution=0), **options)
    assert az.ess(idata)["mu"] >= 400
    reference = lq.MarginalPosterior(NEWCOMB, q=q, prior=prior, resolution=0)
    assert_agrees(idata, reference, g=lq.generators.Independent())


def test_another_likelihood_keeps_the_smooth_coordinates():
    for model, levelled in [
        (lq.models.location(DARWIN, q=0.5), True),
        (lq.models.independent_t(DARWIN), False),
    ]:
        assert isinstance(model.rvs_to_transforms[model["mu"]], Levelling) == levelled


def test_a_mode_on_a_bound_of_the_prior_leaves_a_finite_density():
    ratings = np.repeat([1, 2, 3, 4, 5], [25, 25, 25, 25, 100])
    model = lq.models.location(ratings, q=0.25, prior=pm.Uniform.dist(1, 5), resolution=0)
    assert np.isfinite(model.compile_logp(mode=NUMPY_MODE)(model.initial_point()))


def test_a_levelled_model_can_be_nested_and_rewritten():
    data = lq.read_design(NEWCOMB, response="x")
    with pm.Model() as model:
        mu = lq.blocks.coefficients(data, q=0.5, prior=pm.Normal.dist(20, 10))
        with pm.Model("inner"):
            lq.blocks.observe("x", data.y, mu=mu, q=0.5)
    assert isinstance(model.rvs_to_transforms[mu], Levelling)
    assert [rv.name for rv in pm.do(model, {"mu": 27.5}).free_RVs] == ["inner::tau"]


A, B = (np.repeat([1, 2, 3, 4, 5], counts) for counts in ([8, 16, 28, 32, 16], [8, 36, 28, 16, 12]))
GROUPS = pd.DataFrame({"y": np.r_[A, B], "g": np.repeat(["a", "b"], 100)})


def test_an_intercept_alone_finds_the_mode_with_the_most_mass():
    beta = sample(lq.models.regression("y ~ 1", GROUPS[:100], q=0.5, resolution=0)).posterior[
        "beta"
    ][..., 0]
    assert_mean(beta, lq.MarginalPosterior(A, q=0.5, resolution=0).mean())
    assert beta.mean() > 3.9


def test_a_prior_with_a_narrow_mode_keeps_it():
    prior = pm.NormalMixture.dist([0.5, 0.5], [0, 0], [0.01, 50])
    mu = sample(lq.models.location(DARWIN, prior=prior)).posterior["mu"]
    flat = stats.t(14, DARWIN.mean(), stats.sem(DARWIN))
    wide = [
        integrate.quad(lambda m, k=k: m**k * flat.pdf(m) * stats.norm.pdf(m, 0, 50), -300, 300)[0]
        for k in (0, 1)
    ]
    assert_mean(mu, wide[1] / (wide[0] + flat.pdf(0)))


def build_custom_model(mu):
    with pm.Model():
        lq.blocks.observe("y", GROUPS["y"], mu=mu(), q=0.5)


NARROW = pm.NormalMixture.dist([0.5, 0.5], [0, 0], [0.01, 50])
SPLIT = np.repeat([0, 1], 100)
SURVEY = np.repeat(np.tile([1.0, 2, 3, 4, 5], 2), [46, 28, 36, 52, 38, 64, 44, 36, 45, 11])


@pytest.mark.parametrize(
    "build",
    [
        lambda: lq.models.regression("y ~ g", GROUPS, q=0.5, resolution=0),
        lambda: lq.models.regression("y ~ g", GROUPS, q=0.7, collapsed=True, resolution=0),
        lambda: lq.models.asymmetric("y ~ g", GROUPS, q=0.5, resolution=0),
        lambda: lq.models.by_hand(A, q=0.5, resolution=0),
        lambda: lq.models.regression(DARWIN, np.c_[np.ones(15), np.arange(15) - 7], prior=NARROW),
        lambda: build_custom_model(lambda: pm.Normal("a", 0, 9) + pm.Normal("b", 0, 9) * SPLIT),
        lambda: build_custom_model(
            lambda: pm.Normal("a", 0, 9) + pm.Normal("b", 0, 9, shape=2)[SPLIT]
        ),
        # NUTS would miss rare modes, and report sds that are up to 20% too small.
        lambda: lq.models.regression(
            SURVEY, np.c_[np.ones(400), np.arange(400) >= 200], q=0.8, resolution=0
        ),
    ],
)
def test_modes_that_nuts_cannot_cross_are_rejected(build):
    with pytest.raises(lq.MultimodalPosteriorError, match=r"separate modes.*MarginalPosterior"):
        build()


def test_an_unknown_q_that_ties_concentrate_at_its_bound_is_rejected():
    counts = np.repeat([0, 1, 2, 3, 4, 5, 9, 14], [56, 40, 10, 5, 3, 2, 2, 2])
    with pytest.raises(lq.MultimodalPosteriorError, match="resolution"):
        lq.models.location(counts, q=pm.Pareto.dist(1, 0.5), resolution=0)


def test_mildly_rounded_data_are_sampled_with_an_unknown_q():
    idata = sample(lq.models.location(NEWCOMB, q=pm.Pareto.dist(1, 0.5)), draws=2000)
    assert_agrees(idata, lq.QPosterior(NEWCOMB))


def test_narrow_modes_that_trap_nuts_are_rejected():
    """Beall's counts of insects under six sprays. NUTS gave R-hat 1.14 and half the sds."""
    counts = [
        [10, 7, 20, 14, 14, 12, 10, 23, 17, 20, 14, 13],
        [11, 17, 21, 11, 16, 14, 17, 17, 19, 21, 7, 13],
        [0, 1, 7, 2, 3, 1, 2, 1, 3, 0, 1, 4],
        [3, 5, 12, 6, 4, 3, 5, 5, 5, 5, 2, 4],
        [3, 5, 3, 5, 3, 6, 1, 1, 3, 2, 6, 4],
        [11, 9, 15, 22, 15, 16, 13, 10, 26, 26, 24, 13],
    ]
    data = {"count": np.ravel(counts), "spray": np.repeat(list("ABCDEF"), 12)}
    with pytest.raises(lq.MultimodalPosteriorError, match=r"tied values at q=0\.3"):
        lq.models.regression("count ~ spray", data, q=0.3, resolution=0)
    assert lq.models.regression("count ~ spray", data, q=1, resolution=0).free_RVs
