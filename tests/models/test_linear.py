"""The location and regression models. benchmarks/sampling_grid.py runs the whole grid."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from helpers import (
    DARWIN,
    STACKLOSS,
    assert_agrees,
    assert_converged,
    assert_quantiles,
    classic,
    model_of,
    sample,
)
from scipy import stats

import lqspherical as lq
from lqspherical.generators import Contaminated, FromRadius, Independent, Kotz, PearsonII, StudentT
from lqspherical.numerics.graphs import NUMPY_MODE

TWO_MODES = FromRadius(pm.Mixture.dist([0.7, 0.3], pm.LogNormal.dist([0, 3], 0.2)))


@pytest.mark.parametrize(
    ("data", "q", "g"),
    [
        ("Darwin", 0.5, Kotz(2, 1.5)),
        ("Darwin", 50, Independent()),
        ("Darwin", 1, TWO_MODES),
        ("stackloss", 1, StudentT(3)),
        ("stackloss", 4, Contaminated(0.1, 5)),
        ("stackloss", np.inf, PearsonII(2)),
        ("Longley", 1.5, Independent()),
        ("Longley", 2, PearsonII(2)),
    ],
    ids=lambda x: x if isinstance(x, str) else str(x)[:9],
)
def test_plain_sampling_gives_the_closed_form_and_the_distribution_of_the_radius(data, q, g):
    idata = sample(model_of(*classic(data), q=q, g=g))
    assert_converged(idata)
    assert_agrees(idata, lq.MarginalPosterior(*classic(data), q=q), g=g)


@pytest.mark.parametrize("g", [Independent(), StudentT(3), Kotz(2, 1)], ids=str)
def test_the_theorem_holds_in_plain_log_tau(g):
    """The radius transform is the theorem's proof, so this model does without it."""
    with pm.Model() as model:
        mu = pm.Flat("mu")
        lq.LqSpherical("x", mu, lq.JeffreysScale("tau"), 1.5, g, observed=DARWIN)
    assert model.value_vars[1].name == "tau_log__"
    assert_agrees(sample(model, draws=4000), lq.MarginalPosterior(DARWIN, q=1.5), g=g)


def test_tau_under_contamination_is_the_mixture_of_two_chi_distributions():
    tau = sample(lq.models.location(DARWIN, g=Contaminated(0.3, 50))).posterior["tau"]
    root = np.sqrt(np.sum((DARWIN - DARWIN.mean()) ** 2))
    # Given the mode of the radius, mu integrates out to leave a chi with n − 1 degrees of freedom.
    chi = stats.chi(14, scale=1 / root)
    assert_quantiles(0.7 * chi.cdf(tau) + 0.3 * chi.cdf(tau / 50), lambda p: p)


@pytest.mark.parametrize(
    ("data", "prior"),
    [
        ((DARWIN,), pm.Uniform.dist(-5, 10)),
        ((DARWIN + 1e9,), pm.Normal.dist(0, 1e10)),
        (STACKLOSS, pm.Normal.dist(0, 2)),
    ],
)
def test_collapsed_models_with_a_proper_prior_agree(data, prior):
    idata = sample(model_of(*data, q=1, prior=prior, collapsed=True))
    assert "tau" not in idata.posterior
    assert_agrees(idata, lq.MarginalPosterior(*data, q=1, prior=prior))


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_sampling_is_indifferent_to_units(scale, offset):
    posterior = sample(lq.models.location(scale * DARWIN + offset, q=50)).posterior
    restored = {"mu": (posterior["mu"] - offset) / scale, "tau": posterior["tau"] * scale}
    assert_agrees(restored, lq.MarginalPosterior(DARWIN, q=50), g=Independent())


@pytest.mark.parametrize("g", [StudentT(3), PearsonII(1)], ids=str)
def test_imputing_under_any_generator_gives_one_predictive(g):
    x = DARWIN.where(~DARWIN.index.isin([2, 9]))
    idata = sample(lq.models.location(x, q=4, g=g))
    assert idata.posterior["missing"].to_numpy().tolist() == [2, 9]
    assert_agrees(idata, lq.MarginalPosterior(x, q=4), g=g)
    closed_form = lq.MarginalPosterior(x, q=4).sample(200_000, chains=1, random_seed=1).posterior
    assert_quantiles(idata.posterior["x_missing"][..., 1], closed_form["x_missing"].quantile)


@pytest.mark.parametrize(
    "model", [lq.models.independent_t, lq.models.proper_scale, lq.models.shared_scale]
)
def test_each_counterexample_disagrees(model):
    report = lq.check_marginal(sample(model(DARWIN)), lq.MarginalPosterior(DARWIN))
    assert report.verdict == "disagrees"
    with pytest.raises(lq.TheoremError):
        lq.collapse(model(DARWIN))


def test_several_independent_normal_vectors_are_no_counterexample():
    assert_agrees(sample(lq.models.shared_scale(DARWIN, nu=None)), lq.MarginalPosterior(DARWIN))


@pytest.mark.parametrize(
    "options",
    [
        {"nuts_sampler": "numpyro", "nuts": {"chain_method": "vectorized"}},
        {"nuts_sampler": "pymc", "mp_ctx": "spawn", "cores": 2},
    ],
    ids=["numpyro", "pymc under spawn"],
)
def test_a_pickled_model_works_under_other_samplers(options):
    g = Contaminated(0.2, 3)
    model = cloudpickle.loads(cloudpickle.dumps(lq.models.regression(*STACKLOSS, q=1.5, g=g)))
    assert_agrees(sample(model, chains=2, **options), lq.MarginalPosterior(*STACKLOSS, q=1.5), g=g)


def test_results_survive_netcdf_and_can_be_checked_again(tmp_path):
    model = lq.models.regression(*STACKLOSS, q=1)
    reference = lq.MarginalPosterior(*STACKLOSS, q=1)
    for name, idata in {"nuts": sample(model), "direct": reference.sample(random_seed=1)}.items():
        idata = lq.pointwise_log_likelihood(lq.predict(idata, model, STACKLOSS[1][:2]), model)
        idata.to_netcdf(tmp_path / f"{name}.nc")
        loaded = xr.load_datatree(tmp_path / f"{name}.nc")
        for group in ("posterior", "predictions", "log_likelihood"):
            xr.testing.assert_equal(loaded[group].to_dataset(), idata[group].to_dataset())
        assert loaded.posterior["coef"].to_numpy().tolist()[:2] == ["Intercept", "air_flow"]
        assert_agrees(loaded, reference)


def test_one_prior_serves_many_models():
    prior = pm.Normal.dist(0, 10)
    first, second = (lq.models.location(DARWIN, prior=prior) for _ in range(2))
    assert prior.name is None and first["mu"] is not second["mu"]


@pytest.mark.parametrize("q", [1, np.inf])
def test_sampling_survives_a_density_that_is_constant_on_a_region(q):
    """nutpie aborts at a gradient with an entry of exactly 0."""
    y = [1, 2, 8, 9.5, 3, 4, 5, 7]
    groups = np.repeat(np.eye(2), 4, axis=0)
    idata = sample(lq.models.regression(y, groups, q=q), chains=16, draws=250)
    assert_agrees(idata, lq.MarginalPosterior(y, groups, q=q))


def test_improper_counterexamples_are_rejected():
    x = [5, 5, 5, 5, 5, 1, 2, 3, 4, 9]
    with pytest.raises(lq.ImproperPosteriorError, match="nu=None"):
        lq.models.shared_scale(x, vectors=2)
    assert lq.models.shared_scale(x, vectors=2, nu=None).free_RVs
    with pytest.raises(ValueError, match="improper"):
        lq.models.independent_t([5, 5, 5, 5, 5, 1])


def test_every_kind_of_model_has_the_same_density_and_gradient_in_jax():
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    models = lq.models
    custom = lq.generators.FromLogG(lambda r: -(r**1.5))
    for model in (
        models.location([1, np.nan, 4, 9], q=pm.Pareto.dist(1, 0.5), g=PearsonII(1)),
        models.location(DARWIN, q=np.inf, g=TWO_MODES, prior=pm.HalfNormal.dist(30)),
        models.ar1(*STACKLOSS, q=0.7, g=custom),
        models.linear_errors(
            *STACKLOSS, lambda eta, n: np.eye(21) + eta * np.tri(21), eta=pm.Beta.dist(2, 9)
        ),
        models.asymmetric(*STACKLOSS, level=0.8, g=Kotz(1, 2)),
        models.homogeneous(*STACKLOSS, lambda e: abs(e).sum(), collapsed=True),
    ):
        start = model.initial_point()
        point = [start[x.name] + 0.1 for x in model.value_vars]
        value, gradient = jax.value_and_grad(get_jaxified_logp(model))(point)
        expected = pm.compile(model.value_vars, [model.logp(), model.dlogp()], mode=NUMPY_MODE)(
            *point
        )
        np.testing.assert_allclose(value, expected[0])
        np.testing.assert_allclose(np.hstack(gradient), expected[1], atol=1e-6)
