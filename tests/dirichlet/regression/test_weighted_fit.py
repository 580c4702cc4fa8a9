"""The fit as a PyTensor Op."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import lqspherical as lq
from lqspherical.dirichlet.regression.solve import solve_lq_regression

RNG = np.random.default_rng(1)
VALUES = RNG.normal(size=15), RNG.normal(size=(15, 3)), RNG.exponential(size=15)


@pytest.mark.parametrize("q", [1, 1.5, 2, 4])
def test_the_gradient_equals_finite_differences(q):
    inputs = [pt.dvector(), pt.dmatrix(), pt.dvector()]
    mix = np.array([1, -2, 0.5])
    cost = lq.weighted_fit(*inputs, q=q, level=0.7) @ mix
    gradients = pytensor.function(inputs, pt.grad(cost, inputs), mode="FAST_COMPILE")(*VALUES)
    for index, gradient in enumerate(gradients):
        change = np.random.default_rng(index).normal(size=gradient.shape) * 1e-6
        ends = []
        for sign in (1, -1):
            y, X, w = (x + sign * change if i == index else x for i, x in enumerate(VALUES))
            ends.append(solve_lq_regression(y, X, q, 0.7, w) @ mix)
        assert np.sum(gradient * change) == pytest.approx((ends[0] - ends[1]) / 2, 1e-4, 1e-12)


def test_bad_weights_are_named():
    with pytest.raises(ValueError, match="weights must not be negative"):
        lq.weighted_fit(*VALUES[:2], -VALUES[2]).eval(mode="FAST_COMPILE")
    with pytest.raises(ValueError, match="weights has 3"):
        lq.weighted_fit(*VALUES[:2], [1, 2, 3])
