import arviz as az
import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from helpers import ALPHA, DARWIN, STACKLOSS, Z, draw
from scipy import linalg, stats

import lqspherical as lq
from lqspherical.postprocessing.linear_model import LinearDraws
from lqspherical.postprocessing.prediction import compute_log_likelihood, draw_replicates


def compute_terms(model, **point):
    draws = {name: np.array(value)[None, None] for name, value in point.items()}
    [values] = lq.pointwise_log_likelihood(draws, model).log_likelihood.data_vars.values()
    return values.to_numpy()[0, 0]


@pytest.mark.parametrize("q", [1, 2, 4])
def test_leave_one_out_matches_exact_refits(q):
    posterior = lq.MarginalPosterior(DARWIN, q=q)
    idata = posterior.sample(5000, random_seed=1)
    idata = lq.pointwise_log_likelihood(idata, lq.models.location(DARWIN, q=q))
    refits = [lq.MarginalPosterior(DARWIN.drop(i), q=q).log_evidence() for i in range(15)]
    weights = np.exp(-idata.log_likelihood["x"].to_numpy().reshape(-1, 15))
    errors = weights.std(axis=0) / weights.mean(axis=0) / np.sqrt(len(weights))
    result = az.loo(idata, pointwise=True).elpd_i
    assert np.all(np.abs(result - (posterior.log_evidence() - np.array(refits))) < Z * errors)


def test_models_can_be_compared():
    x = lq.datasets.newcomb()
    fits = {}
    for q in (1, 2):
        idata = lq.MarginalPosterior(x, q=q).sample(random_seed=1)
        fits[f"q={q}"] = lq.pointwise_log_likelihood(idata, lq.models.location(x, q=q))
    assert az.compare(fits).index[0] == "q=1"


@pytest.mark.parametrize("q", [0.5, 2, 300, np.inf])
def test_terms_do_not_cancel_when_one_residual_dominates(q):
    x = np.array([1, -2, 0.5, 2, 1e12])
    whole = lq.log_c_q(5, q) - 5 * lq.log_v_q(x - 0.5, q)
    expected = [
        whole - lq.log_c_q(4, q) + 4 * lq.log_v_q(np.delete(x, i) - 0.5, q) for i in range(5)
    ]
    np.testing.assert_allclose(
        compute_terms(lq.models.location(x, q=q), mu=0.5), expected, rtol=1e-12
    )


def test_terms_under_other_norms_are_conditional_student_densities():
    rng = np.random.default_rng(0)
    y = rng.normal(size=6)
    X = np.ones((6, 1))
    ar1 = linalg.toeplitz(0.7 ** np.arange(6)) / (1 - 0.7**2)
    A = np.eye(6) + rng.normal(size=(6, 6)) / 5
    scales = np.arange(1.0, 7)
    for model, covariance in [
        (lq.models.ar1(y, X), ar1),
        (lq.models.linear_errors(y, X, lambda eta, n: A), A @ A.T),
        (lq.models.linear_errors(y, X, lambda eta, n: scales), np.diag(scales**2)),
    ]:
        expected = []
        for i in range(6):
            rest = np.arange(6) != i
            inverse = np.linalg.inv(covariance[rest][:, rest])
            slopes = covariance[i, rest] @ inverse
            variance = (
                (covariance[i, i] - slopes @ covariance[i, rest])
                * (y[rest] @ inverse @ y[rest])
                / 5
            )
            expected.append(stats.t(5, slopes @ y[rest], variance**0.5).logpdf(y[i]))
        np.testing.assert_allclose(compute_terms(model, beta=[0.0], rho=0.7), expected)


def test_missing_values_have_no_term():
    filled = compute_terms(lq.models.location([1, 4, 2, 7], q=1), mu=3)
    result = compute_terms(lq.models.location([1, np.nan, 2, 7], q=1), mu=3, x_missing=[4])
    np.testing.assert_allclose(result, filled[[0, 2, 3]])


@pytest.mark.parametrize("q", [1, [1, 2, np.inf]])
def test_a_posterior_is_accepted_as_the_model(q):
    formula = STACKLOSS[0]
    data = STACKLOSS[1].astype(float)
    data.loc[[2, 7], "stack_loss"] = np.nan
    fit = (lq.MarginalPosterior if q == 1 else lq.QPosterior)(formula, data, q=q)
    idata = fit.sample(20, random_seed=1)
    model = lq.models.regression(formula, data.dropna(), q=1 if q == 1 else pm.Pareto.dist(1, 0.5))
    result = lq.pointwise_log_likelihood(idata, fit).log_likelihood
    expected = lq.pointwise_log_likelihood(idata.posterior, model).log_likelihood
    xr.testing.assert_allclose(result["y"], expected["y"])


def test_arviz_works_on_our_trees_with_missing_responses():
    x = lq.datasets.newcomb().rename(lambda row: f"run {row}").astype(float)
    trees = {}
    x.iloc[[5, 8]] = np.nan
    for q in (1, 2):
        fit = lq.MarginalPosterior(x, q=q)
        trees[f"q={q}"] = lq.replicate(fit.sample(250, random_seed=1), fit, random_seed=1)
    assert az.compare(trees).index[0] == "q=1"
    pit = az.loo_pit(trees["q=1"])["x"].to_series()
    assert list(pit.index) == list(x.dropna().index) and pit[x.idxmin()] < 0.01
    assert az.plot_ppc_dist(trees["q=1"], num_samples=5).viz["observed_dist"]["x"].item()


@pytest.mark.parametrize(
    ("q", "g"),
    [
        (1, lq.generators.StudentT(1)),
        (2, lq.generators.PearsonII(1)),
        (np.inf, lq.generators.Independent()),
    ],
)
def test_leave_one_out_pits_are_uniform_under_every_generator(q, g):
    """Each data set gives one PIT, so that they are independent."""
    samples = draw(lq.LqSpherical.dist(np.zeros(8), q=q, g=g, shape=(200, 8)))
    pits = []
    rng = np.random.default_rng(1)
    for x in samples:
        fit = lq.MarginalPosterior(x, q=q)
        fitted_model = fit.as_fitted_model().with_draws(
            LinearDraws(fit.ppf(rng.random((400, 1))), np.full(400, q))
        )
        weights = np.exp(-compute_log_likelihood(fitted_model)[:, 0])
        pits.append(np.average(draw_replicates(fitted_model, rng)[:, 0] < x[0], weights=weights))
    assert stats.kstest(np.abs(2 * np.array(pits) - 1), "uniform").pvalue > ALPHA


def test_arvizs_pits_are_exact_even_after_pymcs_own_replicates():
    model = lq.models.location(DARWIN, g=lq.generators.StudentT(1))
    idata = lq.recover_scale(
        lq.MarginalPosterior(DARWIN).sample(random_seed=1), model, random_seed=1
    )
    whole = draw(
        lq.LqSpherical.dist(
            np.full(15, 21), 1 / 38, g=lq.generators.StudentT(1), shape=(4, 1000, 15)
        )
    )
    idata["posterior_predictive"] = xr.Dataset({"x": (("chain", "draw", "obs"), whole)})
    result = az.loo_pit(lq.pointwise_log_likelihood(idata, model))["x"]
    t = sm.OLS(DARWIN, np.ones(15)).fit().get_influence().resid_studentized_external
    assert np.all(np.abs(result - stats.t(13).cdf(t)) < Z * 0.5 / np.sqrt(2000))


def repeat_point(count=20_000, **point):
    return {name: np.broadcast_to(x, (1, count, *np.shape(x))) for name, x in point.items()}


def test_replicates_follow_the_conditional_distributions_of_other_errors():
    y = np.array([0.5, -1, 2, 0.3, -0.2, 1])
    X = np.ones((6, 1))
    with pm.Model() as skewed:
        v = lq.norms.Asymmetric.at_level(0.8, 1.5)
        lq.blocks.observe("y", y, mu=pm.Flat("beta", shape=1), q=1.5, v=v)
    for model, others in [
        (skewed, {}),
        (lq.models.ar1(y, X), {"rho": 0.7}),
        (lq.models.linear_errors(y, X, lambda eta, n: np.arange(1.0, 7), q=1), {}),
    ]:
        draws = repeat_point(beta=[0.1], **others)
        replicates = lq.replicate(draws, model, random_seed=1).posterior_predictive["y"].values[0]
        tails = lq.residuals(draws, model)["tail_probability"].to_numpy()
        below = np.mean(replicates < y, axis=0)
        assert np.all(np.abs(np.minimum(below, 1 - below) - tails / 2) < Z * 0.5 / 20_000**0.5)


def test_independent_student_errors_have_their_own_terms():
    model = lq.models.independent_t(DARWIN, nu=4)
    draws = repeat_point(mu=20.0, tau=1 / 30)
    distribution = stats.t(4, 20, 30)
    tree = lq.replicate(draws, model, random_seed=1)
    np.testing.assert_allclose(tree.log_likelihood["x"][0, 0], distribution.logpdf(DARWIN))
    tails = lq.residuals(draws, model)["tail_probability"]
    np.testing.assert_allclose(
        tails, 2 * np.minimum(distribution.cdf(DARWIN), distribution.sf(DARWIN))
    )
    assert lq.residual_sd(draws, model)["median"].item() == pytest.approx(distribution.std())
    new = lq.predict(draws, model, random_seed=1).predictions["x"]
    for values in (new, tree.posterior_predictive["x"][..., 1]):
        assert stats.kstest(values, distribution.cdf, axis=None).pvalue > ALPHA


def test_leave_one_out_is_on_the_scale_of_the_data():
    formula = "np.log(stack_loss) ~ air_flow"
    data = STACKLOSS[1]
    fit = lq.MarginalPosterior(formula, data)
    influence = smf.ols(formula, data).fit().get_influence()
    scales = np.sqrt(influence.sigma2_not_obsi / (1 - influence.hat_matrix_diag))
    exact = stats.t(18).logpdf(influence.resid_studentized_external) - np.log(
        scales * data.stack_loss
    )
    idata = fit.sample(5000, random_seed=1)
    for source in (fit, lq.models.regression(formula, data)):
        weights = np.exp(-lq.pointwise_log_likelihood(idata, source).log_likelihood["y"].values)
        means = weights.mean((0, 1))
        sds = weights.std((0, 1))
        assert np.all(np.abs(-np.log(means) - exact) < Z * sds / means / 20_000**0.5)
        assert lq.predict(idata, source, data).predictions["y"].long_name == "np.log(stack_loss)"
    assert fit.predict(data, 5).predictions["y"].long_name == "np.log(stack_loss)"
    floored = lq.MarginalPosterior("np.maximum(stack_loss, 12) ~ air_flow", data)
    with pytest.raises(ValueError, match="scale of the data"):
        lq.pointwise_log_likelihood(floored.sample(5), floored)


@pytest.mark.parametrize(("family", "q"), [(pm.Normal, 2), (pm.Laplace, 1)])
def test_pymcs_own_errors_under_the_theorems_prior_have_the_same_terms(family, q):
    scales = np.arange(1.0, 16)
    with pm.Model() as model:
        family("y", pm.Flat("mu"), lq.JeffreysScale("s") * scales, observed=DARWIN.to_numpy())
    expected = compute_terms(lq.models.location((DARWIN - 20) / scales, q=q), mu=0.0) - np.log(
        scales
    )
    np.testing.assert_allclose(compute_terms(model, mu=20.0), expected)
