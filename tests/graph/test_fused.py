"""The fused norm of a linear model gives the same density as the graph of standard Ops."""

import arviz as az
import mpmath
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import (
    DARWIN,
    STACKLOSS,
    assert_agrees,
    classic,
    logp,
    model_of,
    sample,
)
from hypothesis import given
from hypothesis import strategies as st
from pytensor.graph import rewrite_graph
from pytensor.graph.traversal import ancestors
from scipy import stats

import lqspherical as lq
from lqspherical.graph.fused import rewrites
from lqspherical.graph.fused.op import LogNorm
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.norms import Lq
from lqspherical.numerics.graphs import NUMPY_MODE, as_float, evaluate

EXPONENTS = [0.3, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 4.5, 60.0, 1e6, np.inf]


@pytest.fixture(autouse=True)
def fuse_small_locations(monkeypatch):
    monkeypatch.setattr(rewrites, "MIN_FUSED_LOCATION_ROW_COUNT", 0)


def find_fused_nodes(graphs):
    return {x.owner for x in ancestors(graphs) if x.owner and isinstance(x.owner.op, LogNorm)}


def build_fused_graph(errors, q):
    return rewrite_graph(Lq().log_v(errors, as_float(q)), include=["canonicalize"])


def compute_with_mpmath(errors, X, q):
    """log v_q and its gradient in β."""
    if q == np.inf:
        row = np.abs(errors).argmax()
        return np.log(abs(errors[row])), -X[row] / errors[row]
    powers = [abs(mpmath.mpf(e)) ** q for e in errors]
    total = mpmath.fsum(powers)
    fractions = np.array([float(power / total) for power in powers])
    return float(mpmath.log(total) / q), -(fractions / errors) @ X


@pytest.mark.parametrize("q", EXPONENTS)
@given(
    n=st.sampled_from([4, 30, 256, 257, 900]),
    d=st.integers(1, 3),
    scale=st.sampled_from([1e-40, 1, 1e40]),
    distance=st.sampled_from([1e-3, 0.3, 1e3]),
    seed=st.integers(0, 99),
)
def test_value_and_gradient_at_any_distance_from_the_centre(q, n, d, scale, distance, seed):
    rng = np.random.default_rng(seed)
    columns = 1e4 ** np.arange(d)
    X = rng.standard_t(3, (n, d)) * columns
    centre = rng.normal(size=d) / columns * scale
    y = X @ centre + scale * rng.standard_t(2, n)
    beta = centre + distance * scale * rng.normal(size=d) / columns
    node = build_fused_graph(as_float(y) - as_float(X) @ pt.tensor(shape=(d,)), q).owner
    actual = [[None], [None]]
    node.op.perform(node, [*(x.data for x in node.inputs[:2]), beta], actual)
    value, gradient = compute_with_mpmath(y - X @ beta, X, q)
    assert actual[0][0] == pytest.approx(value, abs=1e-10)
    assert (
        np.abs((actual[1][0] - gradient) / columns).max() < 1e-6 * np.abs(gradient / columns).max()
    )


@pytest.mark.parametrize("q", [0.5, 0.7, 1, 2, 7, np.inf])
def test_a_zero_residual_has_a_finite_gradient(q):
    y = np.array([-3.0, 0, 0, 1])
    mu = pt.dscalar()
    value = Lq().log_v(y - mu, as_float(q))
    actual = pytensor.function([mu], [value, pt.grad(value, mu)], NUMPY_MODE)(0)
    expected = compute_with_mpmath(y[[0, 3]], np.ones((2, 1)), q)
    np.testing.assert_allclose(actual, np.hstack(expected), atol=1e-12)


@pytest.mark.parametrize(("n", "q", "node_count"), [(50, 1.5, 0), (50, 8, 1), (5000, 1.5, 1)])
def test_a_small_location_does_not_compile_the_kernel(n, q, node_count, monkeypatch):
    monkeypatch.undo()
    errors = np.random.default_rng(0).normal(size=n) - pt.dscalar()
    assert len(find_fused_nodes([build_fused_graph(errors, q)])) == node_count


def build_custom_model(mean):
    with pm.Model() as model:
        lq.LqSpherical("x", mean(np.arange(15)), lq.JeffreysScale("tau"), 1.5, observed=DARWIN)
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda: lq.models.location(DARWIN, q=1),
        lambda: lq.models.regression(*STACKLOSS, q=3, prior=pm.HalfNormal.dist(10)),
        lambda: lq.models.regression("stack_loss ~ 0 + air_flow", STACKLOSS[1], q=1.5),
        lambda: build_custom_model(lambda x: pm.Normal("a") + pm.Normal("b") * x / 2),
        lambda: build_custom_model(lambda x: pm.Normal("a", shape=3)[x % 3] - x),
        lambda: lq.collapse(lq.models.regression(*STACKLOSS, q=np.inf)),
    ],
)
def test_a_nuts_step_reads_the_data_once(build):
    model = build()
    logp = rewrite_graph(model.logp(), include=["canonicalize", "merge"])
    assert len(find_fused_nodes([logp])) == 1
    point = {x: np.array(model.initial_point()[x.name] + 0.3) for x in model.value_vars}
    fast, plain = (graph.eval(point, mode=NUMPY_MODE) for graph in (logp, model.logp()))
    assert fast == pytest.approx(plain)


@pytest.mark.parametrize("missing_values", [[], [np.nan]])
def test_the_gradient_at_tied_extremes_is_that_of_finite_differences(missing_values):
    data = pd.DataFrame({"y": [1, 1, 1, 2, 3, 5, 5, *missing_values]})
    model = lq.models.regression("y ~ 1", data, q=np.inf, collapsed=True, resolution=0)
    f = pm.compile(model.value_vars, [model.logp(), model.dlogp()], mode=NUMPY_MODE)
    rest = [np.array([0.1])] * len(missing_values)
    below, (_, gradient), above = (f(np.array([0.7 + h]), *rest) for h in (-1e-6, 0, 1e-6))
    assert gradient[0] == pytest.approx((above[0] - below[0]) / 2e-6, rel=1e-5)


def test_other_data_give_their_own_density():
    y, X = classic("stackloss")
    beta = np.array([-40, 0.7, 1.3, -0.15])
    model = lq.models.regression(y, X, collapsed=True)

    def expected(y, X):
        return logp(lq.LqMarginal.dist(X @ beta), y)

    for changed, data in [
        (model, (y, X)),
        (pm.observe(model, {"y": y[::-1]}), (y[::-1], X)),
        (pm.do(model, {"X": X[::-1]}), (y, X[::-1])),
    ]:
        actual = evaluate(pm.do(changed, {"beta": beta}, make_interventions_shared=False).logp())
        assert actual == pytest.approx(expected(*data))


def test_the_hessian_at_q_2_is_that_of_the_student_t():
    model = lq.models.location(DARWIN, collapsed=True)
    n = len(DARWIN)
    plain = pm.model.transform.remove_value_transforms(model)
    hessian = plain.d2logp(negate_output=False).eval({"mu": DARWIN.mean()}, mode=NUMPY_MODE)
    assert hessian.item() == pytest.approx(-n / (n - 1) / stats.sem(DARWIN) ** 2)


@pytest.mark.parametrize("q", [0.5, np.inf])
def test_only_nutpie_gets_the_smoothed_gradient(q):
    model = lq.models.regression(*STACKLOSS, q=q, collapsed=True)
    exact = model.logp_dlogp_function(ravel_inputs=True)
    smoothed = nutpie.compile_pymc_model(model)
    exact.set_extra_values({})
    points = np.random.default_rng(0).normal(size=(100, 4))
    step = np.array([1e-7, 0, 0, 0])
    values, slopes, *_ = np.array([np.hstack(exact(z)) for z in points]).T
    differences = [(exact(z + step)[0] - exact(z - step)[0]) / 2e-7 for z in points]
    np.testing.assert_allclose(slopes, differences, rtol=1e-4)
    smoothed_values, smoothed_slopes, *_ = np.array(
        [np.hstack(smoothed.logp_func(z)) for z in points]
    ).T
    np.testing.assert_allclose(smoothed_values, values)
    assert np.isfinite(smoothed_slopes).all() and np.max(np.abs(smoothed_slopes / slopes - 1)) > 0.1


@pytest.mark.parametrize("data", ["Longley", "stackloss"])
def test_smoothed_cusps_leave_the_posterior_as_it_is(data):
    y, X = classic(data)
    idata = sample(model_of(y, X, q=0.5))
    assert az.ess(idata)["beta"].min() >= 400
    assert idata.sample_stats["n_steps"].mean() < 150  # the exact gradient takes 290 and 900
    assert_agrees(idata, lq.MarginalPosterior(y, X, q=0.5), g=lq.generators.Independent())


def test_a_rewrite_starts_no_sampler(monkeypatch):
    y, X = classic("stackloss")
    errors = as_float(y + np.arange(len(y)) / 7) - as_float(X) @ pt.tensor(shape=(4,))
    monkeypatch.setattr(SMCSampler, "__init__", lambda *_, **__: pytest.fail("A sampler started."))
    node = build_fused_graph(errors, 0.5).owner
    smoothing_width = node.inputs[1].data[1, -1]
    assert smoothing_width > 0


def test_new_data_reuse_the_compiled_loops():
    def compile_ops(x):
        graph = nutpie.compile_pymc_model(lq.models.location(x, q=1.5)).logp_func.maker.fgraph
        return {node.op for node in graph.apply_nodes}

    assert compile_ops(DARWIN) == compile_ops(lq.datasets.newcomb())
