"""Observed data are validated however they reach a likelihood."""

import numpy as np
import nutpie
import pymc as pm
import pytest
from helpers import DARWIN, assert_agrees, sample

import lqspherical as lq
from lqspherical.generators import Contaminated, PearsonII, StudentT
from lqspherical.numerics.graphs import NUMPY_MODE, as_float, assert_data_unchanged, evaluate

X = DARWIN.to_numpy(float)
#: Answers from 1 to 5 in two groups of 100.
GROUP = np.repeat([0, 1], 100)
TIED = np.repeat(np.tile([1.0, 2, 3, 4, 5], 2), [8, 16, 28, 32, 16, 8, 36, 28, 16, 12])
UNTIED = TIED + np.random.default_rng(0).uniform(-0.5, 0.5, len(TIED))
LIKELIHOODS = {
    "LqSpherical": lambda **kw: lq.LqSpherical("y", inv_scale=lq.JeffreysScale("tau"), **kw),
    "LqMarginal": lambda **kw: lq.LqMarginal("y", **kw),
    "ExponentialPower": lambda **kw: lq.ExponentialPower("y", sigma=lq.JeffreysScale("s"), **kw),
}
each_likelihood = pytest.mark.parametrize("likelihood", LIKELIHOODS)


def build_group_model(likelihood, observed, *, q=0.5, mutable=False):
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        mu = pm.Flat("beta", dims="group")[GROUP]
        if mutable:
            observed = pm.Data("answers", observed)
        LIKELIHOODS[likelihood](mu=mu, q=q, observed=observed, shape=len(GROUP))
    return model


def expect_separated_modes():
    return pytest.raises(lq.MultimodalPosteriorError, match=r"separate modes.*resolution=")


@each_likelihood
@pytest.mark.parametrize("observed", [TIED, np.r_[np.nan, TIED[1:]]], ids=["complete", "missing"])
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_tied_data_are_rejected_by_the_constructor(likelihood, observed):
    with expect_separated_modes():
        build_group_model(likelihood, observed)


@each_likelihood
@pytest.mark.parametrize("original", [None, UNTIED], ids=["unobserved", "observed"])
def test_tied_data_from_observe_are_rejected(likelihood, original):
    model = build_group_model(likelihood, original)
    with expect_separated_modes():
        pm.observe(model, {"y": TIED}).logp()
    untied = pm.observe(model, {"y": UNTIED[::-1]})
    assert np.isfinite(untied.compile_logp(mode=NUMPY_MODE)(untied.initial_point()))


@each_likelihood
def test_tied_data_from_set_data_are_rejected(likelihood):
    model = build_group_model(likelihood, UNTIED, mutable=True)
    pm.set_data({"answers": TIED}, model)
    with expect_separated_modes():
        model.logp()


def test_tied_data_are_rejected_after_collapsing():
    collapsed = lq.collapse(build_group_model("ExponentialPower", UNTIED))
    with expect_separated_modes():
        pm.observe(collapsed, {"y": TIED}).logp()


def test_the_remedies_for_tied_data_build_a_model():
    assert build_group_model("ExponentialPower", TIED, q=1).observed_RVs
    assert lq.models.regression(TIED, np.eye(2)[GROUP], q=0.5, resolution=1).observed_RVs


def test_the_density_of_an_unnamed_distribution_accepts_tied_data():
    with pm.Model():
        dist = lq.ExponentialPower.dist(mu=pm.Flat("beta", shape=2)[GROUP], q=0.5)
    assert pm.logp(dist, TIED, warn_rvs=False).type.shape == (len(TIED),)


def test_data_bound_coordinates_reject_other_observations():
    for model in (
        lq.models.location(X, q=np.inf),
        lq.models.location(X, g=PearsonII(1)),
        lq.models.location(X, g=Contaminated(0.1, 3)),
        lq.models.location(DARWIN.where(DARWIN.index != 2)),
        lq.collapse(lq.models.location(X, q=0.5)),
    ):
        with pytest.raises(ValueError, match="x has changed"):
            pm.observe(model, {"x": X / 2 + 10}).logp()


def build_with_blocks(x):
    lq.models.location(x, q=0.5)


def build_with_transform(x):
    mu = pm.Flat("mu", transform=lq.whitening(lq.read_design(x), q=0.5))
    lq.blocks.observe("x", x, mu=mu, q=0.5)


@pytest.mark.parametrize("build", [build_with_blocks, build_with_transform])
@pytest.mark.parametrize("new_values", [X / 2, X[:-1]], ids=["values", "length"])
def test_data_bound_coordinates_reject_set_data(build, new_values):
    with pm.Model() as model:
        build(pm.Data("sample", X))
        logp = model.compile_logp(mode=NUMPY_MODE)
        point = model.initial_point()
        assert np.isfinite(logp(point))
        pm.set_data({"sample": new_values})
    with pytest.raises(ValueError, match="sample has changed"):
        logp(point)
    with pytest.raises(ValueError, match="sample has changed"):
        model.compile_logp(mode=NUMPY_MODE)(point)


def test_data_bound_coordinates_reject_the_data_of_nutpie():
    with pm.Model() as model:
        build_with_blocks(pm.Data("sample", X))
    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": 1, "tune": 50, "draws": 50, "seed": 1, "progress_bar": False}
    assert nutpie.sample(compiled.with_data(sample=X), **options).posterior.sizes["draw"] == 50
    with pytest.raises(RuntimeError, match="initialization"):
        nutpie.sample(compiled.with_data(sample=np.r_[X[:8] / 5, X[8:] / 5 + 150]), **options)


def test_other_data_are_sampled_where_the_coordinates_allow():
    g = StudentT(3)
    model = pm.observe(lq.models.location(X, q=1, g=g), {"x": X / 2 + 10})
    assert_agrees(sample(model), lq.MarginalPosterior(X / 2 + 10, q=1), g=g)


def test_the_guard_treats_nan_as_equal_to_nan_alone():
    with pm.Model():
        data = pm.Data("data", [1.0, 2.0])
    data.set_value(np.array([1.0, np.nan]))
    output = assert_data_unchanged(as_float(7), data=data)
    assert evaluate(output) == 7
    data.set_value(np.array([1.0, 0.0]))
    with pytest.raises(ValueError, match="data has changed"):
        evaluate(output)
