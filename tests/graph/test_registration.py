"""What importing the package registers with other libraries."""

import importlib
import subprocess
import sys

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import DARWIN, STACKLOSS
from pymc.model_graph import ModelGraph
from pytensor.compile.mode import optdb
from pytensor.graph.replace import vectorize_graph

import lqspherical as lq
from lqspherical.dirichlet.exact_step import ExactStep
from lqspherical.graph import registration
from lqspherical.graph.fused.op import LogNorm
from lqspherical.graph.fused.rewrites import NUTPIE_INPUT_NAME
from lqspherical.graph.variables import convert_to_graph, convert_to_model
from lqspherical.norms.log_lq import LogLq
from lqspherical.numerics.graphs import NUMPY_MODE, as_float

UNRELATED_MODEL_SCRIPT = """
import numpy as np, pymc as pm
def print_draws():
    with pm.Model():
        beta = pm.Normal("beta", shape=2)
        errors = np.arange(4.0) - np.vander(np.arange(4.0), 2) @ beta
        pm.Potential("loss", -(abs(errors) ** 1.5).sum())
        idata = pm.sample(20, tune=20, chains=1, random_seed=1, quiet=True)
        print(idata.posterior["beta"].values.tolist())
print_draws()
import lqspherical
print_draws()
"""


def test_an_unrelated_model_draws_the_same_after_our_import():
    before, after = subprocess.check_output(
        [sys.executable, "-c", UNRELATED_MODEL_SCRIPT]
    ).splitlines()
    assert before == after and len(before) > 500


def test_nutpie_gets_one_smoothed_op_by_the_name_of_its_input():
    model = lq.models.regression(*STACKLOSS, q=np.inf)
    graph = nutpie.compile_pymc_model(model).logp_func.maker.fgraph
    assert [x.name for x in graph.inputs] == [NUTPIE_INPUT_NAME]
    [op] = (node.op for node in graph.apply_nodes if isinstance(node.op, LogNorm))
    assert op.smoothed


@pytest.mark.parametrize("mode", [NUMPY_MODE, "JAX"])
def test_numpy_and_jax_get_standard_ops(mode):
    model = lq.models.location(DARWIN, q=1.5, collapsed=True)
    function = pm.compile(model.value_vars, model.logp(), mode=mode)
    assert not any(isinstance(x.op, LogLq | LogNorm) for x in function.maker.fgraph.apply_nodes)
    assert np.isfinite(function(0.3))


def test_the_norm_of_many_vectors_is_that_of_each():
    vector = pt.dvector()
    batch = as_float([[3, 4], [5, 12]])
    graph = vectorize_graph(lq.norms.Lq().log_v(vector, as_float(2)), {vector: batch})
    np.testing.assert_allclose(np.exp(graph.eval(mode=NUMPY_MODE)), [5, 13])


def test_an_improper_variable_has_a_shape_without_a_draw():
    with pm.Model() as model:
        lq.JeffreysScale("tau", shape=3)
    assert "label=3" in pm.model_to_graphviz(model).source


def test_reloading_registers_nothing_twice():
    def list_registrations():
        return [*pm.step_methods.STEP_METHODS, *(x.name for x in optdb.query("+numba"))]

    expected = list_registrations()
    importlib.reload(registration)
    assert list_registrations() == expected
    assert pm.step_methods.STEP_METHODS.count(ExactStep) == 1
    assert "x ~ LqSpherical" in str(lq.models.location(DARWIN))


def test_a_nested_model_with_initial_values_is_copied_and_unchanged():
    with pm.Model(), pm.Model("inner") as inner:
        pm.Normal("x", initval=3.0)
    copy = convert_to_model(convert_to_graph(inner), inner)
    assert copy["inner::x"] is not inner["x"]
    assert copy.initial_point() == inner.initial_point() == {"inner::x": 3}


def test_a_model_of_ours_prints_its_equations_and_others_print_as_before():
    model = lq.models.regression(*STACKLOSS, q=1, g=lq.generators.StudentT(nu=3))
    assert "y ~ LqSpherical[StudentT](f(X, beta), tau, 1, 3)" in str(model)
    assert "role" not in str(model)
    assert "y ~ LqMarginal" in str(lq.collapse(model))
    with pm.Model() as other:
        pm.Normal("z")
    assert str(other) == object.__repr__(other)


def test_the_graph_has_arrows_for_the_likelihood_and_for_coordinates():
    model = lq.models.regression(*STACKLOSS, q=1)
    assert ModelGraph.get_parent_names.__code__.co_filename == pm.model_graph.__file__
    assert ModelGraph(model).make_compute_graph() == {
        "X": set(),
        "q": set(),
        "beta": set(),
        "tau": {"X", "beta", "q"},
        "y": {"X", "beta", "q", "tau"},
    }
