import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lqspherical as lq

entries = st.floats(-1e200, 1e200).filter(lambda x: x == 0 or abs(x) > 1e-200)


@given(st.lists(entries, min_size=1, max_size=6).filter(any), st.floats(-1, 4))
def test_log_norm_matches_mpmath(a, log_q):
    q = 10**log_q
    with mpmath.workdps(40):
        expected = mpmath.log(sum(abs(mpmath.mpf(x)) ** q for x in a)) / q
    assert lq.log_v_q(a, q) == pytest.approx(float(expected), rel=1e-12, abs=1e-12)


@pytest.mark.parametrize(("q", "volume"), [(1, 4 / 3), (2, 4 * np.pi / 3), (np.inf, 8)])
def test_c_q_is_the_inverse_of_n_times_the_volume_of_the_ball(q, volume):
    assert lq.c_q(3, q) == pytest.approx(1 / (3 * volume))


def test_variances_are_those_of_the_paper():
    assert [lq.variance(4, q, inv_scale=2) for q in (1, 2, np.inf)] == pytest.approx(
        [2, 1 / 4, 1 / 12]
    )
    g = lq.generators.Kotz(1, 3)
    assert lq.variance(5, np.inf, g) == pytest.approx(7 / 15 * lq.radius_moment(2, 5, np.inf, g))
    assert lq.moment([4, 0], np.inf, g) == pytest.approx(6 / 10 * lq.radius_moment(4, 2, np.inf, g))
    assert lq.variance(3, 2, lq.generators.StudentT(5)) == pytest.approx(5 / 3)


@pytest.mark.parametrize(
    "g", [lq.generators.StudentT(2), lq.generators.FromLogG(lambda r: -5 * np.log1p(r))]
)
def test_moments_that_do_not_exist_are_not_finite(g):
    assert lq.variance(3, 2, g) == math.inf
    with pytest.raises(ValueError, match="no moments of order 3"):
        lq.moment([3, 0, 0], 2, g)


def test_c_q_raises_instead_of_underflowing():
    with pytest.raises(OverflowError, match="log_c_q"):
        lq.c_q(10_000, 2)
