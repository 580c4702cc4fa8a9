import mpmath
import numpy as np
import pytest
from helpers import ALPHA, Z
from scipy import stats

import lqspherical as lq
from lqspherical.error_models.base import UNIT_SCALES
from lqspherical.error_models.exponential_power import draw_exponential_power
from lqspherical.error_models.spherical import SphericalErrors


@pytest.mark.parametrize("q", [0.4, 1, 2, 7, np.inf])
@pytest.mark.parametrize("positive_probability", [0.5, 0.2])
def test_unit_errors_have_the_exponential_power_distribution(q, positive_probability):
    draws = draw_exponential_power(
        np.random.default_rng(1), q, (3, 33_333), positive_probability=positive_probability
    ).ravel()
    sizes = stats.uniform() if q == np.inf else stats.halfgennorm(q)
    assert stats.binomtest(int(np.sum(draws > 0)), len(draws), positive_probability).pvalue > ALPHA
    for side in (draws[draws > 0], -draws[draws < 0]):
        assert stats.kstest(side, sizes.cdf).pvalue > ALPHA
    assert abs(np.corrcoef(np.abs(draws[:49_999]), np.abs(draws[50_000:]))[0, 1]) < Z / 49_999**0.5


@pytest.mark.parametrize("q", [0.5, 1, 2, 40, 3000, np.inf])
def test_tail_probabilities_are_integrals_of_the_conditional_density(q):
    u = [0.3, -1.0, 1e-7, 0.9, -2.5, 0.0]
    lower, _ = SphericalErrors(np.array([u]), UNIT_SCALES, q).compute_conditional_tails()
    for i, value in enumerate(u):
        rest = float(lq.v_q(np.delete(u, i), q))

        def density(t):
            return max(t, 1) ** -6 if q == np.inf else (1 + t**q) ** (-6 / mpmath.mpf(q))

        start = abs(value) / rest
        knots = [0, 0.9, 0.99, 1, 1.01, 1.1, mpmath.inf]
        beyond = mpmath.quad(density, [start, *(x for x in knots if x > start)])
        side = float(beyond / mpmath.quad(density, knots) / 2)
        assert lower[0, i] == pytest.approx(side if value < 0 else 1 - side, rel=1e-6)


def test_each_draw_may_have_its_own_q():
    u = np.tile([0.3, -1.0, 0.9, 1e9], (3, 1))
    q = np.array([[1], [2], [np.inf]])
    together = SphericalErrors(u, UNIT_SCALES, q)
    for row in range(3):
        alone = SphericalErrors(u[:1], UNIT_SCALES, q[row, 0])
        np.testing.assert_allclose(together.conditional_logp()[row], alone.conditional_logp()[0])
        np.testing.assert_allclose(
            together.compute_conditional_tails()[1][row], alone.compute_conditional_tails()[1][0]
        )
