"""What holds of every model in the collection that has errors."""

import ast
import inspect

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import DARWIN, STACKLOSS, assert_agrees, assert_converged, density, sample
from scipy import stats

import lqspherical as lq
from lqspherical.generators import Independent, PearsonII, StudentT
from lqspherical.numerics.graphs import NUMPY_MODE, evaluate

FORMULA = "stack_loss ~ air_flow"
DATA = STACKLOSS[1]
OPTIONS = {"q": 1.5, "g": StudentT(4)}
PARTIAL_PRIOR = {"air_flow": pm.HalfNormal.dist(3)}
CALLS = {
    "location": ((DARWIN.where(DARWIN.index != 2),), OPTIONS | {"prior": pm.Gamma.dist(2, 0.1)}),
    "regression": ((FORMULA, DATA), OPTIONS | {"prior": PARTIAL_PRIOR}),
    "ar1": ((FORMULA, DATA), OPTIONS),
    "heteroscedastic": ((FORMULA, DATA, "~ water_temp"), OPTIONS),
    "linear_errors": (
        (FORMULA, DATA, lambda eta, n: pt.eye(n) + eta * pt.eye(n, k=-1)),
        OPTIONS | {"eta": pm.Uniform.dist(-1, 1)},
    ),
    "homogeneous": ((FORMULA, DATA, lambda e: pt.abs(e).sum()), OPTIONS),
    "asymmetric": ((FORMULA, DATA), OPTIONS | {"level": 0.8}),
    "proper_scale": ((DARWIN,), OPTIONS),
    "shared_scale": ((DARWIN,), OPTIONS),
    "independent_t": ((FORMULA, DATA), {"nu": pm.Gamma.dist(2, 0.1)}),
    "by_hand": ((DARWIN,), {"q": 1.5}),
}
each_model = pytest.mark.parametrize("name", CALLS)


def build_model(name, function=None, /, **overrides):
    arguments, options = CALLS[name]
    return (function or getattr(lq.models, name))(*arguments, **options | overrides)


def get_point_near_start(model):
    """Values of the model's own variables."""
    graphs = model.replace_rvs_by_values(model.free_RVs)
    start = model.initial_point()
    values = pm.compile(model.value_vars, graphs, mode=NUMPY_MODE)(
        *(start[x.name] + 0.2 for x in model.value_vars)
    )
    return {rv.name: value for rv, value in zip(model.free_RVs, values, strict=True)}


def parse_source(name):
    return ast.parse(inspect.getsource(inspect.getmodule(getattr(lq.models, name))))


@pytest.mark.parametrize("name", lq.models.__all__)
def test_a_file_imports_only_public_names(name):
    for node in ast.walk(parse_source(name)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lqspherical"):
            assert node.module == "lqspherical.typing"
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"by_hand"}))
def test_with_its_coordinate_arguments_deleted_it_is_the_same_model(name):
    tree = parse_source(name)
    names = {}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        is_scale = getattr(call.func, "attr", "") == "JeffreysScale"
        call.keywords = [x for x in call.keywords if x.arg != "coordinates" and not is_scale]
    exec(compile(tree, name, "exec"), names)
    model = build_model(name)
    plain = build_model(name, names[name])
    assert plain.rvs_to_values[plain["tau"]].name == "tau_log__"
    point = get_point_near_start(model)
    assert density(plain, **point) == pytest.approx(density(model, **point))


@each_model
def test_two_copies_nest_in_one_model(name):
    with pm.Model() as both:
        build_model(name, name="a")
        build_model(name, name="b")
    alone = build_model(name)
    point = get_point_near_start(alone)
    doubled = {f"{prefix}::{key}": value for prefix in "ab" for key, value in point.items()}
    assert density(both, **doubled) == pytest.approx(2 * density(alone, **point))


def test_nested_models_may_differ_in_their_rows_and_columns():
    with pm.Model() as model:
        first = lq.models.regression(FORMULA, DATA, name="a", collapsed=True)
        second = lq.models.regression(STACKLOSS[0], DATA[:15], name="b", q=1)
    idata = sample(model)
    assert_agrees(idata, lq.MarginalPosterior(FORMULA, DATA), var_names=[first["beta"].name])
    assert_agrees(idata, lq.MarginalPosterior(STACKLOSS[0], DATA[:15], q=1), var_names=["b::beta"])
    assert [rv.name for rv in lq.collapse(second).free_RVs] == ["b::beta"]


@each_model
def test_do_the_log_likelihood_the_graph_and_jax_work(name):
    from pymc.sampling.jax import get_jaxified_logp

    model = build_model(name)
    point = get_point_near_start(model)
    assert evaluate(pm.do(model, point).logp()) < np.inf
    draws = az.from_dict({"posterior": {key: x[None, None] for key, x in point.items()}})
    if model.observed_RVs:  # by_hand has potentials alone
        options = {"progressbar": False, "compile_kwargs": {"mode": NUMPY_MODE}}
        [actual] = pm.compute_log_likelihood(draws, model=model, **options).log_likelihood.values()
        assert actual.sum() == pytest.approx(evaluate(pm.do(model, point).datalogp))
    source = pm.model_to_graphviz(model).source
    assert all(f"{rv.name} [label" in source for rv in model.basic_RVs)
    start = [model.initial_point()[x.name] + 0.1 for x in model.value_vars]
    expected = pm.compile(model.value_vars, model.logp(), mode=NUMPY_MODE)(*start)
    assert get_jaxified_logp(model)(start) == pytest.approx(expected)


def test_a_printed_model_reads_like_the_mathematics():
    model = lq.models.ar1(FORMULA, DATA, q=1, g=StudentT(3))
    assert [line.strip() for line in str(model).splitlines()[2:]] == [
        "rho ~ Uniform(-1, 1)",
        "beta ~ Flat()",
        "tau ~ JeffreysScale()",
        "y ~ LqSpherical[StudentT, AR1](f(X, beta), tau, 1, 3, rho)",
    ]
    assert "LqSpherical[StudentT, AR1]" in pm.model_to_graphviz(model).source


@pytest.mark.parametrize(
    ("q", "log_g"),
    [(1.5, None), (1, lambda r: -18 * pt.log1p(r / 3)), (2, lambda r: 3 * pt.log(r) - r)],
    ids=["independent", "Student", "Kotz"],
)
def test_the_model_by_hand_agrees_with_the_closed_form(q, log_g):
    x = 1e6 + DARWIN[:14] / 1000
    idata = sample(lq.models.by_hand(x, q=q, log_g=log_g), draws=2000)
    g = lq.generators.FromLogG(log_g) if log_g else Independent()
    assert_agrees(idata, lq.MarginalPosterior(x, q=q), g=g)


def test_the_model_by_hand_samples_a_density_with_a_constant_maximum():
    x = [1, 2, 3, 8, 9, 9.5]
    idata = sample(lq.models.by_hand(x, q=1), draws=300, tune=300, chains=40)
    assert_agrees(idata, lq.MarginalPosterior(x, q=1))


def test_the_model_by_hand_rejects_a_g_that_it_cannot_sample():
    for log_g in (
        lambda r: pt.switch(r < 1, 0, -np.inf),
        lambda r: pt.logaddexp(-(r**2), -((r / 50) ** 2) - 15 * np.log(50)),
    ):
        with pytest.raises(ValueError, match="FromLogG"):
            lq.models.by_hand(DARWIN, log_g=log_g)


@pytest.mark.parametrize("name", ["proper_scale", "shared_scale", "independent_t"])
def test_under_a_counterexample_the_answer_depends_on_g(name):
    """The log marginal density of μ, with τ summed out on a grid, changes in shape."""
    log_tau = np.arange(-9, 1, 0.02)
    contrasts = []
    bounded = getattr(lq.models, name)(DARWIN, g=PearsonII(2))
    assert np.isfinite(density(bounded, **get_point_near_start(bounded)))
    for g in (Independent(), StudentT(3)):
        model = getattr(lq.models, name)(DARWIN, g=g)
        plain = pm.model.transform.remove_value_transforms(model)
        f = pm.compile(plain.value_vars, plain.logp(), mode=NUMPY_MODE)
        masses = [
            np.logaddexp.reduce([f(mu=mu, tau=np.exp(s)) + s for s in log_tau]) for mu in (0, 30)
        ]
        contrasts.append(masses[1] - masses[0])
    assert abs(contrasts[1] - contrasts[0]) > 0.1


def test_independent_t_is_a_regression_with_scipys_density():
    model = lq.models.independent_t(FORMULA, DATA, nu=pm.Gamma.dist(2, 0.1))
    errors = DATA["stack_loss"] + 44 - DATA["air_flow"]
    expected = stats.t(4, scale=2).logpdf(errors).sum() + stats.gamma(2, scale=10).logpdf(4)
    assert density(model, nu=4, beta=[-44, 1], tau=0.5) == pytest.approx(expected + np.log(2))


def test_a_prior_by_name_leaves_the_other_coefficients_flat():
    prior = {"air_flow": pm.TruncatedNormal.dist(0, 0.3, lower=0)}
    idata = sample(lq.models.regression(FORMULA, DATA, q=1, prior=prior))
    assert_agrees(idata, lq.MarginalPosterior(FORMULA, DATA, q=1, prior=prior))


def test_a_far_prior_needs_no_initial_value_and_can_be_drawn_from():
    model = lq.models.location(DARWIN + 1e9, prior=pm.Normal.dist(0, 1e10))
    assert abs(get_point_near_start(model.copy())["mu"] - 1e9) < 100
    assert (
        stats.kstest(
            pm.draw(model["mu"], 500, random_seed=1, mode=NUMPY_MODE) / 1e10, "norm"
        ).pvalue
        > 1e-5
    )


def test_users_data_can_be_set_again():
    y = DATA["stack_loss"].to_numpy(float)
    X = np.c_[np.ones(21), DATA["air_flow"]]
    with pm.Model() as model:
        lq.models.regression(pm.Data("loss", y), pm.Data("flow", X), q=np.inf)
        pm.set_data({"loss": y[:15] / 2, "flow": X[:15]})
    assert_agrees(sample(model), lq.MarginalPosterior(y[:15] / 2, X[:15], q=np.inf))


def test_scales_that_span_twenty_powers_of_e_converge():
    rng = np.random.default_rng(0)
    z = np.linspace(-10, 10, 200)
    X = np.c_[np.ones(200), rng.normal(size=200)]
    idata = sample(lq.models.heteroscedastic(X @ [1, 2] + np.exp(z) * rng.normal(size=200), X, z))
    assert_converged(idata)
    for draws, truth in ((idata.posterior["eta"], 1), (idata.posterior["beta"][..., 1], 2)):
        assert abs(draws.mean() - truth) < 4.5 * draws.std() < 0.1


@pytest.mark.parametrize(
    "build",
    [
        lambda y, x, **options: lq.models.asymmetric(y, np.c_[np.ones(len(x)), x], **options),
        lambda y, x, **options: lq.models.heteroscedastic(y, np.eye(2)[x], x, **options),
        lambda y, x, **options: lq.models.by_hand(y, **options),
        lambda y, x, **options: lq.models.ar1(y, np.eye(2)[x], **options),
        lambda y, x, **options: lq.models.linear_errors(y, np.eye(2)[x], **options),
        lambda y, x, **options: lq.models.proper_scale(y, **options),
        lambda y, x, **options: lq.models.shared_scale(y, vectors=4, **options),
        lambda y, x, q, **options: lq.models.homogeneous(
            y, np.eye(2)[x], lambda e: (abs(e) ** q).sum() ** (1 / q), **options
        ),
    ],
    ids=[
        "asymmetric",
        "heteroscedastic",
        "by_hand",
        "ar1",
        "linear_errors",
        "proper_scale",
        "shared_scale",
        "homogeneous",
    ],
)
def test_coarsely_rounded_responses_are_rejected_with_remedies_that_work(build):
    y = np.random.default_rng(0).laplace(size=200).round()
    group = np.arange(200) % 2
    with pytest.raises(lq.TiedDataError, match=r"resolution=0.*q=2.*models.regression"):
        build(y, group, q=1)
    with pytest.raises(ValueError, match="resolution must be None or 0"):
        build(y, group, q=1, resolution=1)
    assert build(y, group, q=1, resolution=0).free_RVs
    assert build(y, group, q=2).free_RVs


@pytest.mark.parametrize(
    ("v", "expected"),
    [
        (lambda e: (abs(e) ** 0.5).sum() ** 2, 0.5),
        (lambda e: (e * (0.9 - (e < 0))).sum(), 1),
        (lambda e: abs(e).sum() + (e**2).sum() ** 0.5, 1),
        (lambda e: (e**2).sum() ** 0.5, 2),
        (lambda e: (e**4).sum() ** 0.25, 4),
        (lambda e: abs(e).max(), np.inf),
    ],
)
@pytest.mark.parametrize("n", [20, 5000])
def test_the_exponent_of_a_users_norm_is_its_order_at_a_zero_error(v, expected, n):
    assert lq.norms.Homogeneous(v).estimate_exponent(n) == expected


def test_a_level_at_an_infinite_q_is_rejected():
    with pytest.raises(ValueError, match="mid-range at every level"):
        lq.models.asymmetric(FORMULA, DATA, level=0.9, q=np.inf)
