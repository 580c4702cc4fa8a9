"""The one solver, against HiGHS, closed forms and mpmath."""

import mpmath
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.interpolate import BSpline
from scipy.optimize import linprog

import lqspherical as lq
from lqspherical.dirichlet.regression import solve
from lqspherical.dirichlet.regression.kernel import active_set
from lqspherical.dirichlet.regression.solve import build_solver, solve_lq_regression
from lqspherical.dirichlet.whitening import whiten

N = 300
DESIGNS = {
    "normal": lambda rng: np.c_[np.ones(N), rng.normal(size=(N, 5))],
    "dummies": lambda rng: np.c_[np.eye(7)[np.arange(N) % 7], rng.integers(2, size=N)],
    "integers": lambda rng: np.c_[np.ones(N), rng.integers(3, size=(N, 4))],
    "splines": lambda rng: BSpline.design_matrix(
        rng.integers(50, size=N) / 50, np.r_[0, 0, 0, np.linspace(0, 1, 8), 1, 1, 1], 3
    ).toarray(),
    "a cubic in years": lambda rng: np.vander(rng.integers(1950, 2020, N).astype(float), 4),
    "leverage": lambda rng: np.c_[np.ones(N), rng.standard_cauchy((N, 2)) ** 2],
    "rows of zeros": lambda rng: rng.integers(-1, 2, (N, 2)).astype(float),
}
RESPONSES = {
    "normal": lambda rng: rng.normal(size=N),
    "Cauchy": lambda rng: rng.standard_cauchy(N),
    "five values": lambda rng: rng.integers(5, size=N) / 10,
    "mostly zero": lambda rng: rng.poisson(0.3, N).astype(float),
}


def compute_excess_loss(y, X, level, weights, beta):
    """How far the loss of beta lies above the optimum of HiGHS's dual program, in proportion."""
    basis = np.linalg.qr(X / np.abs(X).max(axis=0))[0]
    residuals = y - X @ beta
    bounds = np.outer(weights, [level - 1, level])
    best = linprog(-residuals, A_eq=basis.T, b_eq=np.zeros(X.shape[1]), bounds=bounds)
    loss = weights @ (residuals * (level - (residuals < 0)))
    return (loss + best.fun) / max(loss, 1)


def solve_draws(y, X, q, level, weights):
    return build_solver(whiten(y, X, np.ones(len(y))), q, level).solve(weights, len(y))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("response", RESPONSES)
def test_the_estimate_and_each_draw_are_as_good_as_highs(design, response):
    rng = np.random.default_rng(1)
    X = DESIGNS[design](rng)
    y = RESPONSES[response](rng)
    weights = rng.exponential(size=(3, N))
    for level in (0.5, 0.9):
        assert (
            compute_excess_loss(y, X, level, np.ones(N), solve_lq_regression(y, X, 1, level)) < 1e-8
        )
        for w, beta in zip(weights, solve_draws(y, X, 1, level, weights), strict=True):
            assert compute_excess_loss(y, X, level, w, beta) < 1e-8


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("is_tied", [False, True])
def test_draws_from_the_near_rows_are_optimal_for_all_rows(level, is_tied):
    """The last weights depend on the response, so their fit crosses rows that are not near."""
    rng = np.random.default_rng(2)
    n = 3000
    X = np.c_[np.ones(n), rng.lognormal(size=n), rng.integers(2, size=n)]
    y = X.sum(axis=1) + X[:, 1] * rng.lognormal(size=n)
    if is_tied:
        y, X = y.round(), X.round()
    weights = rng.exponential(size=(4, n))
    weights[-1] *= np.where(y > np.median(y), 1.9, 0.1)
    solver = build_solver(whiten(y, X, np.ones(n)), 1, level)
    assert len(solver._program._near_problem.rows) < n / 2
    for w, beta in zip(weights, solver.solve(weights, n), strict=True):
        assert compute_excess_loss(y, X, level, w, beta) < 1e-8


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("max_product_count", [0, solve.MAX_PRODUCT_COUNT])
def test_least_squares_draws_have_numpys_fitted_values(design, max_product_count, monkeypatch):
    monkeypatch.setattr(solve, "MAX_PRODUCT_COUNT", max_product_count)
    rng = np.random.default_rng(3)
    X = DESIGNS[design](rng)
    y = rng.normal(size=N)
    weights = rng.exponential(size=(3, N))
    basis = np.linalg.qr(X / np.abs(X).max(axis=0)).Q
    for roots, beta in zip(np.sqrt(weights), solve_draws(y, X, 2, 0.5, weights), strict=True):
        expected = basis @ np.linalg.lstsq(basis * roots[:, None], y * roots)[0]
        np.testing.assert_allclose(X @ beta, expected, atol=1e-6)


@settings(max_examples=100)
@given(
    arrays(float, (12, 5), elements=st.integers(0, 3), fill=st.nothing()),
    st.sampled_from([0.05, 0.25, 0.5, 2 / 3]),
)
def test_small_tables_of_whole_numbers_are_solved_however_degenerate(table, level):
    y = table[:, 0]
    weights = table[:, 1]
    X = table[:, 2:]
    assume(np.linalg.matrix_rank(X * weights[:, None]) == 3)
    assert (
        compute_excess_loss(y, X, level, weights, solve_lq_regression(y, X, 1, level, weights))
        < 1e-8
    )


def test_far_rows_that_change_sign_are_found_on_long_uneven_data():
    rng = np.random.default_rng(2)
    X = np.c_[np.ones(4000), rng.exponential(size=4000), np.arange(4000) < 30]
    y = rng.normal(size=4000) * np.exp(X[:, 1])
    weights = rng.exponential(size=(3, 4000)) ** 3
    for w, beta in zip(weights, solve_draws(y, X, 1, 0.8, weights), strict=True):
        assert compute_excess_loss(y, X, 0.8, w, beta) < 1e-8


@pytest.mark.parametrize("size", [1e6, 1e15, 1e100, 1e300])
def test_the_size_of_an_outlier_does_not_move_a_quantile(size):
    rng = np.random.default_rng(3)
    X = DESIGNS["normal"](rng)
    y = rng.normal(size=N)
    weights = rng.exponential(size=(20, N))
    near, far = (np.r_[big, -big, big / 3, y[3:]] for big in (100, size))
    np.testing.assert_allclose(
        solve_lq_regression(far, X), solve_lq_regression(near, X), rtol=1e-11
    )
    np.testing.assert_allclose(
        *(solve_draws(y, X, 1, 0.5, weights) for y in (far, near)), rtol=1e-11
    )


@pytest.mark.parametrize("q", [1, 1.05, 1.5, 2, 7])
def test_units_and_offsets_do_not_matter(q):
    rng = np.random.default_rng(4)
    X = DESIGNS["integers"](rng)
    y = rng.integers(1000, size=N).astype(float)
    beta = solve_lq_regression(y, X, q, 0.3)
    units = np.array([1, 1e-150, 1e150, 3, 1e-9])
    np.testing.assert_allclose(
        solve_lq_regression(y * 1e-90, X * units, q, 0.3) * units, beta * 1e-90, rtol=1e-8
    )
    np.testing.assert_allclose(
        solve_lq_regression(y + 1e9, X + 1e6 * (units != 1), q, 0.3)[1:], beta[1:], atol=1e-5
    )


def test_a_flat_optimum_gives_its_lower_end():
    y = np.random.default_rng(5).permutation(20).astype(float)
    for level in (0.1, 0.25, 0.5, 0.9):
        assert solve_lq_regression(y, np.ones((20, 1)), 1, level) == np.quantile(
            y, level, method="inverted_cdf"
        )


def test_q_2_gives_least_squares_and_expectiles():
    rng = np.random.default_rng(6)
    X = DESIGNS["splines"](rng)
    y = rng.normal(size=N)
    weights = rng.exponential(size=(5, N))
    for w, beta in zip(weights**0.5, solve_draws(y, X, 2, 0.5, weights), strict=True):
        np.testing.assert_allclose(beta, np.linalg.lstsq(X * w[:, None], y * w)[0], atol=1e-8)
    for w, beta in zip(weights, solve_draws(y, np.ones((N, 1)), 2, 0.9, weights), strict=True):
        assert beta[0] == pytest.approx(stats.expectile(y, 0.9, weights=w), abs=1e-8)


@pytest.mark.parametrize("q", [1.001, 1.08, 1.2, 1.5, 3, 30])
def test_each_groups_fit_is_the_root_that_mpmath_finds(q):
    rng = np.random.default_rng(7)
    groups = np.arange(24) % 2
    y = rng.integers(6, size=24).astype(float)
    weights = rng.exponential(size=(2, 24))
    for w, beta in zip(
        weights, solve_draws(y, np.c_[np.ones(24), groups], q, 0.7, weights), strict=True
    ):
        for group, fit in enumerate(beta.cumsum()):
            pairs = list(zip(y[groups == group], w[groups == group], strict=True))

            def compute_score(t, pairs=pairs):
                return sum(w * (0.7 - (y < t)) * abs(y - t) ** (q - 1) for y, w in pairs)

            assert compute_score(mpmath.mpf(fit) - 1e-7) > 0 > compute_score(mpmath.mpf(fit) + 1e-7)


def test_draws_are_rejected_where_a_high_power_dominates_a_group():
    rng = np.random.default_rng(7)
    groups = np.arange(N) % 2
    y = rng.normal(size=N) * 1000.0**groups
    X = np.c_[np.ones(N), groups]
    with pytest.raises(solve.NotConverged, match="smaller q"):
        solve_draws(y, X, 8, 0.5, rng.exponential(size=(2, N)))


def test_the_ends_of_the_range_of_q_meet_the_linear_programs():
    rng = np.random.default_rng(8)
    X = DESIGNS["normal"](rng)
    y = rng.normal(size=N)
    np.testing.assert_allclose(
        solve_lq_regression(y, X, 1 + 1e-9, 0.3), solve_lq_regression(y, X, 1, 0.3), atol=1e-7
    )
    sides = np.c_[np.r_[X, -X], -np.ones(2 * N)]
    minimax = linprog(np.eye(7)[6], sides, np.r_[y, -y], bounds=(None, None)).x[:6]
    np.testing.assert_allclose(solve_lq_regression(y, X, 1e12), minimax, atol=1e-6)


@pytest.mark.parametrize("q", [1, 1.01, 2, 100])
def test_an_exact_fit_is_found(q):
    X = DESIGNS["integers"](np.random.default_rng(9))
    for beta in (np.zeros(5), np.arange(5.0)):
        np.testing.assert_allclose(solve_lq_regression(X @ beta, X, q, 0.9), beta, atol=1e-12)


def test_a_draw_that_is_not_proved_is_solved_again_and_else_is_an_error(monkeypatch):
    posterior = lq.BootstrapPosterior("foodexp ~ income", lq.datasets.engel())
    expected = posterior.sample(5, random_seed=1).posterior["beta"]
    real = active_set.solve

    def unproved_draws(problem, weights, offsets, is_cold_start):
        bases, is_optimal = real(problem, weights, offsets, is_cold_start)
        return bases * is_cold_start, is_optimal & is_cold_start

    def unproved_fits(problem, weights, *arguments):
        return real(problem, weights, *arguments)[0], np.zeros(len(weights), bool)

    monkeypatch.setattr(active_set, "solve", unproved_draws)
    np.testing.assert_allclose(posterior.sample(5, random_seed=1).posterior["beta"], expected)
    monkeypatch.setattr(active_set, "solve", unproved_fits)
    with pytest.raises(solve.NotConverged):
        posterior.sample(5)
