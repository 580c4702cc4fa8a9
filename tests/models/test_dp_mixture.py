import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import ALPHA, assert_agrees, density, sample
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import lqspherical as lq

FAITHFUL = lq.datasets.faithful()
IRIS = lq.datasets.iris().drop(columns="species")


def evaluate_at(model, name, **values):
    inputs = {model[key]: np.asarray(value, dtype=float) for key, value in values.items()}
    return model[name].eval(inputs, mode="FAST_COMPILE", on_unused_input="ignore")


def draw_parameters(kernel_count, k):
    rng = np.random.default_rng(0)
    values = {
        "sticks": rng.beta(2, 4, kernel_count - 1),
        "position": rng.normal(size=(kernel_count, k)),
        "width": rng.gamma(4, 1 / 8, (kernel_count, k)),
        "shear": rng.normal(0, 0.4, (kernel_count, k * (k - 1) // 2)),
    }
    return {name: value for name, value in values.items() if value.size}


def compute_log_densities(x, weights, mu, inv_scale, q):
    residuals = np.matvec(inv_scale, x[:, None] - mu)
    terms = stats.gennorm(q, scale=2 ** (1 / q)).logpdf(residuals).sum(axis=-1)
    return special.logsumexp(terms, b=weights * np.linalg.det(inv_scale), axis=1)


@pytest.fixture(scope="module")
def iris_draws():
    model = cloudpickle.loads(cloudpickle.dumps(lq.models.dp_mixture(IRIS, nodes=128)))
    options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
    return pm.sample(model=model, random_seed=0, **options)


def test_nuts_has_400_effective_draws_of_theta_on_iris(iris_draws):
    assert az.ess(iris_draws, var_names="theta")["theta"].min() >= 400
    assert lq.check_truncation(iris_draws) < 0.01


def test_nuts_agrees_with_the_gibbs_sampler():
    x = np.random.default_rng(0).gamma(2, size=40)
    options = {"concentration": 0.5, "u": 0.4}
    idata = sample(lq.models.dp_mixture(x, nodes=128, **options), chains=2)
    assert_agrees(idata, lq.MixturePosterior(x, **options))


def test_the_integration_error_is_under_5_percent_of_the_posterior_sd(iris_draws):
    default = lq.models.dp_mixture(IRIS)
    fine = lq.models.dp_mixture(IRIS, nodes=4096)
    sd = iris_draws.posterior["theta"].std(("chain", "draw"))
    for index in range(0, 700, 140):
        draw = iris_draws.posterior.isel(chain=0, draw=index)
        values = {rv.name: draw[rv.name] for rv in default.free_RVs}
        error = evaluate_at(default, "theta", **values) - evaluate_at(fine, "theta", **values)
        assert (abs(error) < 0.05 * sd).all()


@pytest.mark.parametrize("q", [1, 2, 3])
def test_the_log_density_is_that_of_the_documented_prior_and_likelihood(q):
    x = IRIS.to_numpy()[::5, :3]
    model = lq.models.dp_mixture(x, q=q, concentration=0.1, components=3, nodes=2)
    values = draw_parameters(3, 3)
    _, centre, spread = lq.standardise(lq.read_rows(x))
    frame = lq.mixture_frame(lq.read_rows(x))
    triangle = np.tile(np.eye(3), (3, 1, 1))
    triangle[:, [1, 2, 2], [0, 0, 1]] = values["shear"]
    sigma = frame.min_width + np.cosh(values["position"]) * values["width"]
    axes = spread[:, None] * frame.axes
    y = np.linalg.solve(axes, (x - centre - spread * frame.origin).T).T
    first, second = values["sticks"]
    weights = np.array([first, (1 - first) * second, (1 - first) * (1 - second)])

    standard_sd = stats.gennorm(q, scale=2 ** (1 / q)).std()
    terms = [
        compute_log_densities(
            y, weights, np.sinh(values["position"]), triangle / sigma[:, None], q
        ),
        np.full(len(x), -np.log(np.linalg.det(axes))),
        stats.beta(1, 0.1).logpdf(values["sticks"]),
        stats.logistic.logpdf(values["position"]),
        stats.gamma(4, scale=1 / (12 * standard_sd)).logpdf(values["width"]),
        stats.norm(0, 0.4).logpdf(values["shear"]),
    ]
    assert density(model, **values) == pytest.approx(sum(term.sum() for term in terms))


@pytest.mark.parametrize("q", [1, 2, 3.5])
def test_the_gradient_of_the_likelihood_matches_finite_differences(q):
    def compute_logp(value, log_weights, mu, inv_scale):
        with pm.Model():
            weights = pt.special.softmax(log_weights, axis=0)
            return pm.logp(lq.LqMixture("x", weights, mu, inv_scale, q=q), value)

    rng = np.random.default_rng(0)
    point = [rng.normal(size=shape) for shape in [(70, 2), (3,), (3, 2)]]
    point.append(rng.uniform(0.5, 1, (3, 2, 2)))
    pytensor.gradient.verify_grad(compute_logp, point, n_tests=1, rng=rng, mode="FAST_COMPILE")


def test_draws_of_the_likelihood_have_exponential_power_residuals():
    mu = np.array([[0.0, 0.0], [1000.0, 0.0]])
    inv_scale = np.array([[[1, 0], [2, 0.5]], [[3, 0], [-1, 1.0]]])
    with pm.Model():
        x = lq.LqMixture("x", [0.3, 0.7], mu, inv_scale, q=1.5, shape=(4000, 2))
    values = pm.draw(x, random_seed=0, mode="FAST_COMPILE")
    labels = (values[:, 0] > 500).astype(int)
    assert stats.binomtest(labels.sum(), 4000, 0.7).pvalue > ALPHA
    residuals = np.matvec(inv_scale[labels], values - mu[labels]).ravel()
    assert stats.kstest(residuals, stats.gennorm(1.5, scale=2 ** (1 / 1.5)).cdf).pvalue > ALPHA


def test_invalid_parameters_of_the_likelihood_have_no_density():
    def compute_logp(weights, inv_scale):
        with pm.Model():
            x = lq.LqMixture("x", weights, np.zeros((2, 1)), inv_scale)
        return pm.logp(x, [0.0]).eval(mode="FAST_COMPILE")

    assert compute_logp([0.5, 0.6], np.ones((2, 1, 1))) == -np.inf
    assert compute_logp([0.5, 0.5], -np.ones((2, 1, 1))) == -np.inf
    with pytest.raises(ValueError, match="must have the shapes"):
        compute_logp([0.5, 0.5], np.ones((3, 1, 1)))


@pytest.mark.parametrize("q", [1, 3])
def test_theta_and_predictions_are_in_the_units_of_the_galaxies(q):
    x = lq.datasets.galaxies()
    model = lq.models.dp_mixture(x, q=q, u=0.4, concentration=0.005, components=2, nodes=4096)
    values = {"sticks": [0.6], "position": [[-1.0], [2.0]], "width": [[1.0], [0.2]]}
    spread = stats.median_abs_deviation(x, scale=0.6745)
    locations = x.median() + spread * np.sinh([-1, 2])
    scales = 2 ** (1 / q) * spread * np.cosh([-1, 2]) * [1, 0.2]
    kernels = stats.gennorm(q, locations, scales)

    def compute_cdf(t):
        return kernels.cdf(np.asarray(t)[..., None]) @ [0.6, 0.4]

    quantile = optimize.brentq(lambda t: compute_cdf(t) - 0.7, 0, 1e5)
    # A run of N Sobol points has a discrepancy of at most log₂(N) / N.
    assert compute_cdf(evaluate_at(model, "theta", **values)) == pytest.approx(
        compute_cdf(quantile), abs=2 * 12 / 4096
    )

    posterior = {
        name: np.tile(value, (1, 10, *[1] * np.ndim(value))) for name, value in values.items()
    }
    dims = dict.fromkeys(["position", "width"], ("kernel", "feature"))
    idata = az.from_dict({"posterior": posterior}, dims=dims, coords={"feature": ["velocity"]})
    options = {"random_seed": 0, "progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    predictive = pm.sample_posterior_predictive(idata, model, **options).posterior_predictive
    assert predictive["x_observed"].shape == (1, 10, 82, 1)
    assert stats.kstest(predictive["x_observed"].values.ravel(), compute_cdf).pvalue > ALPHA


def test_units_change_theta_and_no_parameter():
    units = np.array([1e-12, 1e12])
    plain, scaled = (lq.models.dp_mixture(x, p=1) for x in (FAITHFUL, (FAITHFUL + 5) * units))
    values = draw_parameters(20, 2)
    assert density(scaled, **values) == pytest.approx(density(plain, **values))
    theta = evaluate_at(scaled, "theta", **values)
    assert_allclose(theta / units - 5, evaluate_at(plain, "theta", **values))


def test_a_short_truncation_is_reported_before_and_after_sampling():
    with pytest.warns(UserWarning, match="prior mean weight of 25.0%. Try components=20"):
        lq.models.dp_mixture(FAITHFUL, concentration=1, components=3)
    with pytest.warns(UserWarning, match="posterior mean weight of 20.0%"):
        lq.check_truncation({"weights": [[[0.5, 0.2, 0.3], [0.5, 0.4, 0.1]]]})
    assert len(lq.models.dp_mixture(FAITHFUL, concentration=5).coords["kernel"]) == 36


@pytensor.config.change_flags(cxx="")  # or PyMC compiles C to find the shapes
def test_the_model_has_a_graph():
    assert "weights -> theta" in pm.model_to_graphviz(lq.models.dp_mixture(FAITHFUL)).source


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q": np.inf}, "q must be from"),
        ({"concentration": 0}, "concentration must be positive"),
        ({"concentration": 1000}, "past the limit of 200"),
        ({"nodes": 1000}, "power of two"),
        ({"nodes": 2**30}, "past the limit"),
        ({"x": FAITHFUL * [1, 0]}, "constant column"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        lq.models.dp_mixture(**({"x": FAITHFUL} | options))


def test_the_model_follows_the_users_data():
    new = FAITHFUL.values[:40] * 1000
    with pm.Model() as model:
        lq.models.dp_mixture(pm.Data("x", FAITHFUL.values), nodes=16)
        pm.set_data({"x": new})
    rebuilt = lq.models.dp_mixture(new, nodes=16)
    values = draw_parameters(20, 2)
    assert density(model, **values) == pytest.approx(density(rebuilt, **values))
    assert_allclose(evaluate_at(model, "theta", **values), evaluate_at(rebuilt, "theta", **values))


def test_a_named_model_works_with_numpyro_the_log_likelihood_and_do():
    x = FAITHFUL[:20]
    model = lq.models.dp_mixture(x, concentration=0.1, components=3, nodes=16, name="m")
    options = {"chains": 1, "quiet": True, "compute_convergence_checks": False, "random_seed": 0}
    idata = pm.sample(5, tune=5, model=model, nuts_sampler="numpyro", **options)
    draw = idata.posterior.isel(chain=0, draw=-1)
    fixed = pm.do(model, {rv.name: draw[rv.name].values for rv in model.free_RVs})
    assert_allclose(draw["m::theta"], fixed["m::theta"].eval(mode="FAST_COMPILE"), rtol=1e-6)

    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    terms = pm.compute_log_likelihood(idata, model=model, **options).log_likelihood
    z, _, spread = lq.standardise(lq.read_rows(x))
    parameters = (draw[name].values for name in ("m::weights", "m::mu", "m::tau"))
    expected = compute_log_densities(z, *parameters, 2) - np.log(spread).sum()
    assert_allclose(terms["m::x_observed"][0, -1], expected)
