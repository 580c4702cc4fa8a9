import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph import vectorize_graph

import lqspherical as lq

RNG = np.random.default_rng(0)
X = RNG.normal(size=(9, 3))
WEIGHTS = RNG.uniform(0.5, 1.5, 9)
SYMBOLS = pt.dmatrix("x"), pt.dvector("weights"), pt.dvector("u")


@pytest.mark.filterwarnings("error:Numba will use object mode")
@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
def test_the_op_gives_the_point_estimate_and_checks_its_values(mode):
    x, weights, u = SYMBOLS
    median = pytensor.function(SYMBOLS, lq.weighted_median(x, weights, p=3, u=u), mode=mode)
    expected = lq.spatial_median(X, weights=WEIGHTS, p=3, u=[0.1, 0, 0.2])
    assert_allclose(median(np.asfortranarray(X), WEIGHTS, [0.1, 0, 0.2]), expected, atol=1e-7)
    assert np.isnan(median(X, WEIGHTS * np.nan, np.zeros(3))).all()
    for bad, message in [
        ((X, -WEIGHTS, np.zeros(3)), "must not be negative"),
        ((X, WEIGHTS[1:], np.zeros(3)), "one entry for each row"),
        ((X, WEIGHTS, np.ones(3)), "unit ball"),
    ]:
        with pytest.raises(ValueError, match=message):
            median(*bad)


@pytest.mark.parametrize(
    "p, x, weights",
    [
        (2, X, WEIGHTS),
        (1.5, X, WEIGHTS),
        (4, X, WEIGHTS),
        (1, X, WEIGHTS),
        (2, X[:, :1], WEIGHTS),
        (2, X, WEIGHTS + 20 * np.eye(9)[4]),
    ],
    ids=["p=2", "p=1.5", "p=4", "p=1", "one column", "on a row"],
)
def test_the_gradient_matches_finite_differences(p, x, weights):
    values = [x, weights, np.full(x.shape[1], 0.1)]
    mix = np.arange(1.0, x.shape[1] + 1)
    cost = lq.weighted_median(*SYMBOLS[:2], p=p, u=SYMBOLS[2]) @ mix
    gradients = pytensor.function(SYMBOLS, pt.grad(cost, SYMBOLS), mode="FAST_COMPILE")(*values)
    for which, gradient in enumerate(gradients):
        step = 1e-4 * np.random.default_rng(which).normal(size=gradient.shape)

        def moved(by, which=which):
            x, weights, u = (v + by if i == which else v for i, v in enumerate(values))
            return lq.spatial_median(x, weights=weights, p=p, u=u) @ mix

        expected = (moved(step) - moved(-step)) / 2
        assert (gradient * step).sum() == pytest.approx(expected, rel=1e-3, abs=1e-12)


def test_the_op_vectorises_over_weights():
    weights = SYMBOLS[1]
    many = np.array([WEIGHTS, WEIGHTS[::-1]])
    batch = vectorize_graph(lq.weighted_median(X, weights), {weights: pt.constant(many)})
    expected = [lq.spatial_median(X, weights=one) for one in many]
    assert_allclose(batch.eval(mode="FAST_COMPILE"), expected, atol=1e-7)


def test_a_frame_gives_the_affine_quantiles():
    frame = lq.affine_frame(X, p=3)
    u = [[0.2, 0, 0], [0, 0, 0]]
    theta = lq.weighted_median(X, frame.counts, p=3, u=u, frame=frame).eval(mode="FAST_COMPILE")
    assert_allclose(theta, lq.spatial_median(X, p=3, u=u, affine=True), atol=1e-7)


@pytest.mark.parametrize("u", [None, [0.3, -0.2, 0.1]])
@pytest.mark.parametrize("heavy, nu", [(0, 1), (12, 4)])
def test_the_refitted_median_and_its_gradient_match_the_estimate(u, heavy, nu):
    rng = np.random.default_rng(1)
    values = [rng.gamma(2, size=(30, 3)), rng.uniform(0.5, 1.5, 30)]
    frame = lq.affine_frame(values[0])
    values[1][values[0].sum(axis=1).argmax()] += heavy
    assert lq.affine_frame(values[0], weights=values[1]).nu == nu

    def estimate(x, weights):
        return lq.spatial_median(x, weights=weights, u=u, affine=True) @ [1, 2, 3]

    cost = lq.weighted_median(*SYMBOLS[:2], u=u, frame=frame) @ np.array([1, 2, 3])
    outputs = [cost, *pt.grad(cost, SYMBOLS[:2])]
    value, *gradients = pytensor.function(SYMBOLS[:2], outputs, mode="FAST_COMPILE")(*values)
    assert value == pytest.approx(estimate(*values), abs=1e-6)
    for which, gradient in enumerate(gradients):
        step = 1e-3 * rng.normal(size=gradient.shape)
        up, down = (
            [v + by if i == which else v for i, v in enumerate(values)] for by in (step, -step)
        )
        expected = (estimate(*up) - estimate(*down)) / 2
        assert (gradient * step).sum() == pytest.approx(expected, rel=1e-3)


def test_jax_can_run_and_differentiate_the_op():
    import jax
    from pymc.sampling.jax import get_jaxified_graph

    weights = SYMBOLS[1]
    cost = lq.weighted_median(X, weights).sum()
    function = get_jaxified_graph([weights], [cost])
    value, gradient = jax.jit(jax.value_and_grad(lambda w: function(w)[0]))(WEIGHTS)
    assert float(value) == pytest.approx(lq.spatial_median(X, weights=WEIGHTS).sum())
    assert_allclose(gradient, pt.grad(cost, weights).eval({weights: WEIGHTS}, mode="FAST_COMPILE"))
