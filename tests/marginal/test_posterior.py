import itertools
import pickle

import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from helpers import ALPHA, DARWIN, STACKLOSS, Z, assert_agrees, assert_mean
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import lqspherical as lq
from lqspherical import MarginalPosterior
from lqspherical.exceptions import MultimodalPosteriorError
from lqspherical.marginal.local_norm import MAX_LOG_DENSITY_ERROR, LocalNormApproximation
from lqspherical.marginal.target import Target

# q: P(mu < 0), mean, sd and log evidence, by 30-digit quadrature.
DARWIN_POSTERIORS = {
    0.5: (0.0001005770349, 24.22314916, 5.7183445, -72.23948653),
    1: (0.00127297022, 24.65713296, 7.631259338, -71.76183825),
    1.5: (0.007290321546, 23.66293783, 9.204479666, -72.22936637),
    2: (0.02485147201, 20.93333333, 10.52640419, -72.78614322),
    4: (0.1606486769, 10.09619402, 10.98211807, -73.79236309),
    np.inf: (0.2321288923, 4.0, 8.039166942, -74.72868634),
}


def summarize(posterior):
    return [posterior.cdf(0), posterior.mean(), posterior.std(), posterior.log_evidence()]


@pytest.mark.parametrize("q", DARWIN_POSTERIORS)
def test_darwin_matches_high_precision_values(q):
    expected = DARWIN_POSTERIORS[q]
    np.testing.assert_allclose(summarize(MarginalPosterior(DARWIN, q=q)), expected, rtol=2e-9)
    # A column of twos rules out the closed forms at q = 1 and ∞.
    halved = MarginalPosterior(DARWIN, np.full(15, 2), q=q)
    assert 2 * halved.std().item() == pytest.approx(expected[2], rel=2e-9)


@pytest.mark.parametrize("q", [0.1, 1, 3, 10_000, np.inf])
@pytest.mark.parametrize(
    "x",
    [[0, 1], [2, 2, 2, 2, 2, 2, 3, 7], [-1, 0.5, 2, 3, 4.5, 1e12]],
    ids=["n=2", "heavy ties", "an outlier"],
)
def test_hard_samples_match_mpmath(x, q):
    posterior = MarginalPosterior(x, q=q, resolution=0)
    with mpmath.workdps(40):

        def density(anchor, offset):
            sizes = [abs(value - anchor - offset) for value in map(mpmath.mpf, x)]
            v = max(sizes) if q == np.inf else sum(size**q for size in sizes) ** (1 / mpmath.mpf(q))
            return (v / scale) ** -len(x)

        def integrate_piece(anchor, sign, length):
            """In the log of the distance from an anchor, which resolves its cusp."""
            top = 75 if length == np.inf else float(mpmath.log(length))
            nodes, weights = np.polynomial.legendre.leggauss(12)
            edges = np.r_[np.arange(top - 150, top - 1, 1.5), top]
            return sum(
                w * (b - a) / 2 * t * density(anchor, sign * t)
                for a, b in itertools.pairwise(edges)
                for s, w in zip(nodes, weights, strict=True)
                for t in [mpmath.exp((a + b) / 2 + s * (b - a) / 2)]
            )

        scale = mpmath.mpf(1)
        knots = sorted({*x, (min(x) + max(x)) / 2})
        masses = [integrate_piece(knots[0], -1, np.inf)]
        masses += [
            integrate_piece(a, 1, (b - a) / 2) + integrate_piece(b, -1, (b - a) / 2)
            for a, b in itertools.pairwise(knots)
        ]
        total = sum(masses) + integrate_piece(knots[-1], 1, np.inf)
        log_total = float(mpmath.log(total))
        cdf = [float(m / total) for m in np.cumsum(masses)]
    assert posterior.log_evidence() - lq.log_c_q(len(x), q) == pytest.approx(log_total, abs=1e-8)
    np.testing.assert_allclose(posterior.cdf(knots), cdf, atol=1e-8)


@pytest.mark.parametrize("q", [1, 2, np.inf])
def test_quadrature_matches_the_closed_forms_at_n_100_000(q):
    x = np.random.default_rng(1).standard_t(5, 100_000)
    exact = MarginalPosterior(x, q=q)
    numeric = MarginalPosterior(x, q=q, prior=pm.Normal.dist(0, 1e9))
    assert (exact.method, numeric.method) == ("closed form", "quadrature")
    p = np.array([0.001, 0.3, 0.9])
    np.testing.assert_allclose(numeric.cdf(exact.ppf(p)), p, atol=1e-8)
    assert numeric.std() == pytest.approx(exact.std(), rel=1e-8)


def test_the_fast_sum_over_cusps_matches_the_direct_one():
    posterior = MarginalPosterior(np.random.default_rng(2).laplace(size=3000), q=0.5)
    a, b = posterior.ppf([0.4, 0.6])
    x = posterior.design.y
    knots = np.r_[a, np.sort(x[(x > a) & (x < b)]), b]
    mass = sum(integrate.quad(posterior.pdf, *pair)[0] for pair in itertools.pairwise(knots))
    assert mass == pytest.approx(0.2, abs=1e-8)


@given(st.floats(-1, 4), st.sampled_from([1e-12, -3, 1e12]), st.integers(0, 1000))
def test_location_posterior_is_equivariant(log_q, scale, seed):
    rng = np.random.default_rng(seed)
    q = 10**log_q
    x = rng.integers(-500, 500, 7)
    original = MarginalPosterior(x, q=q, resolution=0)
    p = np.array([0.1, 0.5, 0.9])
    scaled = MarginalPosterior(scale * rng.permutation(x), q=q, resolution=0)
    np.testing.assert_allclose(np.sort(scaled.ppf(p) / scale), original.ppf(p), atol=1e-5)
    assert scaled.log_evidence() + 6 * np.log(abs(scale)) == pytest.approx(original.log_evidence())
    shifted = MarginalPosterior(x + 1e9, q=q, resolution=0)
    assert (shifted.mean() - 1e9, shifted.std()) == pytest.approx(
        (original.mean(), original.std()), abs=1e-5
    )


def test_longley_matches_the_certified_values():
    coefficients = [-3482258.63459582, 15.0618722713733, -0.035819179292591, -2.02022980381683]
    coefficients += [-1.03322686717359, -0.0511041056535807, 1829.15146461355]
    errors = [890420.383607373, 84.9149257747669, 0.0334910077722432, 0.488399681651699]
    errors += [0.214274163161675, 0.22607320006937, 455.478499142212]
    formula = "employed ~ deflator + gnp + unemployed + armed_forces + population + year"
    posterior = MarginalPosterior(formula, lq.datasets.longley())
    np.testing.assert_allclose(posterior.mean(), coefficients, rtol=1e-9)
    np.testing.assert_allclose(posterior.std(), np.multiply(errors, np.sqrt(9 / 7)), rtol=1e-9)


def test_a_hard_polynomial_design_matches_mpmath():
    t = np.linspace(-9, -3, 60)
    X = np.vander(t, 11)
    y = np.sin(t) + np.random.default_rng(3).normal(0, 0.01, 60)
    with mpmath.workdps(80):
        exact = mpmath.qr_solve(mpmath.matrix(X.tolist()), mpmath.matrix(y.tolist()))[0]
    posterior = MarginalPosterior(y, X)
    assert np.all(
        np.abs(posterior.mean() - np.array(exact.tolist(), float)[:, 0]) < 1e-4 * posterior.std()
    )
    near = MarginalPosterior(y, X, q=2 + 1e-9)
    assert abs(near.log_evidence() - posterior.log_evidence()) < Z * 0.01


@pytest.mark.parametrize("q", [0.5, 1, 1.5, np.inf])
def test_two_coefficients_match_nested_one_dimensional_integrals(q):
    y = np.array([1.0, 3.1, 2.2, 5.3, 4.1, 7.9, 6.0])
    t = np.array([0, 0, 1, 2, 3, 4, 4.5])
    posterior = MarginalPosterior(y, np.column_stack([np.ones(7), t]), q=q)
    assert posterior.method == "quadrature"

    def density(slope):
        evidence = MarginalPosterior(y - slope * t, q=q).log_evidence()
        return np.exp(evidence - posterior.log_evidence())

    # The margin of the slope has a cusp wherever the line can pass through two points.
    pairs = itertools.combinations(range(7), 2)
    cusps = [(y[i] - y[j]) / (t[i] - t[j]) for i, j in pairs if t[i] != t[j]]
    limits = posterior.interval(0.9).iloc[1]
    knots = np.unique(np.r_[cusps, limits, 1 + np.outer([-1, 1], 3.0 ** np.arange(1, 9)).ravel()])
    nodes, weights = np.polynomial.legendre.leggauss(14)
    slopes = knots[:-1, None] + np.diff(knots)[:, None] * (nodes + 1) / 2
    mass = np.vectorize(density)(slopes) * np.diff(knots)[:, None] * weights / 2
    mean = np.sum(mass * slopes)
    inside = mass[(slopes > limits["lower"]) & (slopes < limits["upper"])].sum()
    expected = [1, 0.9, posterior.mean()[1], posterior.std()[1]]
    actual = [mass.sum(), inside, mean, np.sum(mass * (slopes - mean) ** 2) ** 0.5]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("n", "d"), [(20_000, 2), (30_000, 3), (7, 4), (60, 12)])
def test_numerical_methods_match_the_student_t(n, d):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, d)) @ np.triu(np.ones((d, d)))
    y = X.sum(axis=1) + rng.normal(size=n)
    exact = MarginalPosterior(y, X)
    numeric = MarginalPosterior(y, X, q=2 + 1e-12)
    assert 0 < numeric.error < (1e-5 if d == 2 else 0.02)
    tolerance = 1e-5 if d == 2 else Z * 0.01
    assert abs(numeric.log_evidence() - exact.log_evidence()) < tolerance
    for moment in (MarginalPosterior.mean, MarginalPosterior.std):
        assert np.max(np.abs(moment(numeric) - moment(exact)) / exact.std()) < tolerance


@pytest.mark.parametrize("q", [0.3, 0.5, 1])
def test_monte_carlo_finds_the_local_modes_of_stackloss(q):
    """Importance sampling about every exact fit; Cauchy and Binet's formula gives its density."""
    posterior = MarginalPosterior(*STACKLOSS, q=q, resolution=0)
    rng = np.random.default_rng(4)
    y, X = posterior.design.observed
    subsets = np.array(list(itertools.combinations(range(21), 4)))
    volumes = np.abs(np.linalg.det(X[subsets])).round(6)
    rows = subsets[rng.choice(len(subsets), 300_000, p=volumes / volumes.sum())]
    noise = stats.gennorm(q, 0, (q * lq.v_q(y - X @ posterior.mode(), q) ** q / 21) ** (1 / q))
    beta = np.linalg.solve(X[rows], (y[rows] - noise.rvs(rows.shape, rng))[..., None])[..., 0]
    gram = np.einsum("mi,ijk->mjk", noise.pdf(y - beta @ X.T), X[:, :, None] * X[:, None])
    weights = posterior.pdf(beta) * volumes.sum() / np.linalg.det(gram)
    for values, expected in (
        (weights, 1),
        (weights * (beta[:, 1] - posterior.mean().iloc[1]) / posterior.std().iloc[1], 0),
    ):
        error = np.hypot(values.std() / np.sqrt(len(values)), 0.01)
        assert abs(values.mean() - expected) < Z * error


@pytest.mark.parametrize("q", [0.5, 1, 1.5, 5, 50, np.inf])
def test_leaving_rows_out_keeps_the_log_density_near_the_draws_and_far_from_them(q):
    rng = np.random.default_rng(1)
    n = 20_000
    X = np.column_stack([np.ones(n), 1e6 + rng.normal(size=n), rng.exponential(1e-9, n)])
    y = 1e-20 * rng.standard_t(8, n)
    posterior = MarginalPosterior(y, X, q=q)
    points = posterior.sample(100, random_seed=1).posterior["beta"].to_numpy().reshape(-1, 3)
    evaluator = Target(posterior.design, q, None).norm_evaluator
    approximation = LocalNormApproximation(evaluator, points[:256], q)
    assert approximation.row_count < 0.4 * n
    fresh = points[256:]
    for trials in (fresh, fresh + 100 * (fresh - fresh.mean(axis=0))):
        assert (
            np.std(n * (approximation.log_norm(trials, q) - lq.log_v_q(y - trials @ X.T, q))) < 2e-3
        )
    copy = pickle.loads(pickle.dumps(posterior))
    assert copy.sample(10, random_seed=1).equals(posterior.sample(10, random_seed=1))


@pytest.mark.parametrize("center_q", [0.6, 1, 1.4, 3])
def test_leaving_rows_out_keeps_the_log_density_and_its_gradient_at_a_sampled_q(center_q):
    rng = np.random.default_rng(2)
    n = 20_000
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    y = stats.gennorm.rvs(center_q, size=n, random_state=rng)
    target = Target(lq.read_design(y, X), center_q, None)
    points = target.student.draw(300, rng)
    q = center_q * (1 + 2 * rng.normal(size=300) / np.sqrt(n))
    approximation = LocalNormApproximation(target.norm_evaluator, points[:256], q[:256])
    assert approximation.row_count < 0.5 * n

    def compute_log_norms(exponents):
        sizes = np.abs(y - points[256:] @ X.T)
        return np.log(np.sum(sizes ** exponents[:, None], axis=1)) / exponents

    for exponents in (q[256:], 2 * q[256:]):  # the second are outside the interpolated range
        errors = approximation.log_norm(points[256:], exponents) - compute_log_norms(exponents)
        assert np.std(n * errors) < MAX_LOG_DENSITY_ERROR
    step = 1e-5
    above, below = (compute_log_norms(1 / (1 / q[256:] + h)) for h in (step, -step))
    gradient = approximation.compute_gradient(points[256:], q[256:], smoothing=0.01)
    # Over one posterior sd of 1/q, the error changes the log density by under 0.1.
    errors = gradient.reciprocal_q - (above - below) / (2 * step)
    assert n * np.abs(errors).max() * np.std(1 / q) < 0.1


@pytest.mark.parametrize("q", [1, np.inf])
@pytest.mark.parametrize("digits", [0, 8])
def test_the_mode_from_a_few_rows_is_that_of_the_whole_linear_program(q, digits):
    rng = np.random.default_rng(digits)
    n = 3000
    X = np.column_stack([np.ones(n), rng.lognormal(size=(n, 2)), np.arange(n) < 4]).round(digits)
    y = (X.sum(axis=1) + rng.standard_t(2, n)).round(digits)
    # By duality the least norm is the most that y·a can be, for Xᵀa = 0 and a in the dual ball.
    ball = {"bounds": (0, 1)} if q == 1 else {"A_ub": np.ones((1, 2 * n)), "b_ub": [1]}
    min_norm = -optimize.linprog(np.r_[-y, y], A_eq=np.c_[X.T, -X.T], b_eq=np.zeros(4), **ball).fun
    actual = lq.v_q(y - X @ MarginalPosterior(y, X, q=q, resolution=0).mode(), q)
    assert actual == pytest.approx(min_norm, rel=1e-9)


def test_predictions_at_a_tiny_q_are_finite():
    values = MarginalPosterior(DARWIN, q=0.005).predict(draws=100, random_seed=1).predictions["x"]
    assert np.isfinite(values).all()


@pytest.mark.parametrize("seed", [5, 6, 7])
def test_draws_at_q_infinity_and_large_n_match_rejection_sampling(seed):
    """The d+1 extreme rows have exponential slacks; a draw stands if no other row is outside."""
    rng = np.random.default_rng(seed)
    n = 20_000
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 4))])
    y = rng.normal(size=n)
    posterior = MarginalPosterior(y, X, q=np.inf)
    residuals = y - X @ posterior.mode()
    rows = np.argsort(-np.abs(residuals))[:300]
    signs = np.sign(residuals[rows[:6]])
    min_norm = np.abs(residuals).max()
    system = np.column_stack([signs[:, None] * X[rows[:6]], np.ones(6)])
    slacks = rng.exponential(size=(8000, 6)) * min_norm / (n * np.linalg.inv(system)[-1])
    solved = np.linalg.solve(system, (signs * y[rows[:6]] + slacks).T).T
    beta = solved[:, :5]
    bound = solved[:, 5]
    kept = beta[np.abs(y[rows] - beta @ X[rows].T).max(axis=1) <= bound]
    assert_agrees({"beta": kept[None]}, posterior)


@pytest.mark.parametrize("q", [0.5, 1, 2, np.inf])
def test_location_draws_follow_the_cdf(q):
    posterior = MarginalPosterior(DARWIN, q=q)
    draws = posterior.sample(5000, random_seed=1).posterior["mu"]
    assert draws.shape == (4, 5000)
    assert posterior.cdf(posterior.median()) == pytest.approx(0.5)
    assert stats.kstest(draws.to_numpy().ravel(), posterior.cdf).pvalue > ALPHA


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (pm.Normal.dist(300, 20), stats.norm(300, 20)),
        (pm.Uniform.dist(-5, 10), stats.uniform(-5, 15)),
        (pm.Cauchy.dist(-100, 0.01), stats.cauchy(-100, 0.01)),
    ],
)
def test_a_proper_prior_multiplies_the_flat_posterior(prior, distribution):
    flat = MarginalPosterior(DARWIN, q=1)
    posterior = MarginalPosterior(DARWIN, q=1, prior=prior)
    tails = 10.0 ** np.arange(-7, 0)
    knots = np.unique(np.r_[DARWIN, distribution.ppf(np.r_[tails, 1 - tails]), -5, 10, -1e4, 1e4])
    total, first = (
        sum(
            integrate.quad(
                lambda m, k=k: m**k * flat.pdf(m) * distribution.pdf(m), *pair, epsabs=0
            )[0]
            for pair in itertools.pairwise(knots)
        )
        for k in (0, 1)
    )
    assert posterior.log_evidence() == pytest.approx(flat.log_evidence() + np.log(total), abs=1e-7)
    assert posterior.mean() == pytest.approx(first / total, rel=1e-7)


@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 2], [1, 2]])
def test_a_normal_prior_matches_the_conjugate_answer_even_for_collinear_columns(columns):
    y = np.array([1, 3, 2, 5, 4, 7.0])
    X = np.column_stack([np.ones(6), np.arange(1, 7), 2 * np.arange(1, 7)])[:, columns]
    posterior = MarginalPosterior(y, X, prior=pm.Normal.dist(0, 2))
    log_tau = np.linspace(-8, 4, 1201)
    covariances = [4 * X @ X.T + np.exp(-2 * s) * np.eye(6) for s in log_tau]
    terms = [stats.multivariate_normal(cov=c).logpdf(y) for c in covariances]
    mean = special.softmax(terms) @ [4 * X.T @ np.linalg.solve(c, y) for c in covariances]
    tolerance = 1e-5 if len(columns) == 2 else Z * 0.01
    assert abs(posterior.log_evidence() - special.logsumexp(terms) - np.log(0.01)) < tolerance
    assert np.max(np.abs(posterior.mean() - mean) / posterior.std()) < tolerance
    assert_mean(posterior.sample(random_seed=1).posterior["beta"][..., 0], mean[0])


def test_moments_that_do_not_exist_are_not_reported():
    with pytest.raises(ValueError, match="too heavy for a mean"):
        MarginalPosterior([0, 1], q=1).mean()
    assert MarginalPosterior([0, 1, 5], q=1.5).std() == np.inf
    X = np.outer(np.arange(6), [1, 0])
    with pytest.raises(ValueError, match="too heavy for a mean"):
        MarginalPosterior([1, 3, 2, 5, 4, 7], X, prior=pm.Cauchy.dist(0, 1)).mean()


def test_modes_are_the_published_fits():
    lad = [-39.68985507, 0.83188406, 0.57391304, -0.06086957]
    np.testing.assert_allclose(MarginalPosterior(*STACKLOSS, q=1).mode(), lad, atol=1e-8)
    minimax = [-27.175494, 0.576793, 1.85845, -0.336543]
    np.testing.assert_allclose(MarginalPosterior(*STACKLOSS, q=np.inf).mode(), minimax, atol=1e-6)
    assert MarginalPosterior([1, 2, 4, 9], q=1).mode() == 3


@given(st.sampled_from([0.2, 0.7, 1, 1.01, 1.5, 3, 300, np.inf]), st.integers(0, 1000))
def test_no_search_improves_on_the_mode(q, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(9), rng.normal(size=9)])
    y = rng.standard_cauchy(9)
    mode = MarginalPosterior(y, X, q=q).mode().to_numpy()

    def compute_objective(beta):
        residuals = y - X @ beta
        return lq.log_v_q(residuals * (np.abs(residuals) > 1e-11), q)

    for start in (mode, rng.normal(size=2)):
        assert (
            optimize.minimize(compute_objective, start, method="Nelder-Mead").fun
            > compute_objective(mode) - 1e-9
        )


@pytest.mark.parametrize("q", [0.5, 1, 1.5, 4, np.inf])
def test_regression_moves_with_units_offsets_and_order(q):
    original = MarginalPosterior(*STACKLOSS, q=q)
    y, X = original.design.observed
    units = np.array([1, 1e-12, 1e12, 1])
    rows = np.random.default_rng(0).permutation(21)
    moved = MarginalPosterior(y[rows] + 1e9, (X * units)[rows, ::-1], q=q)

    def restore_units(beta):
        return beta.to_numpy()[::-1] * units

    np.testing.assert_allclose(
        restore_units(moved.mode()) - [1e9, 0, 0, 0], original.mode(), atol=1e-4
    )
    error = np.hypot(0.01, 0.01)
    assert (
        np.max(
            np.abs(restore_units(moved.mean()) - [1e9, 0, 0, 0] - original.mean()) / original.std()
        )
        < Z * error
    )
    assert abs(moved.log_evidence() - original.log_evidence()) < Z * error


def test_a_gross_outlier_does_not_move_the_least_absolute_fit():
    y, X = MarginalPosterior(*STACKLOSS).design.observed
    far = np.where(np.arange(21) == 0, 1e12, y)
    expected = MarginalPosterior(y, X, q=1).mode()
    np.testing.assert_allclose(MarginalPosterior(far, X, q=1).mode(), expected, atol=1e-6)


def test_the_mode_under_a_prior_maximises_the_density():
    posterior = MarginalPosterior(*STACKLOSS, q=2, prior=pm.Normal.dist(0, 3))
    search = optimize.minimize(lambda beta: -posterior.logpdf(beta), posterior.mean())
    assert np.max(np.abs(posterior.mode() - search.x) / posterior.std()) < 1e-3


def test_prediction_at_q_2_is_the_classical_interval():
    new = pd.DataFrame({"acid_conc": [80], "water_temp": [30], "air_flow": [50]}, index=["day"])
    fit = smf.ols(*STACKLOSS).fit().get_prediction(new)
    distribution = stats.t(17, fit.predicted_mean[0], fit.se_obs[0])
    draws = MarginalPosterior(*STACKLOSS).predict(new, 10_000, random_seed=1).predictions["y"]
    assert stats.kstest(draws.sel(obs="day").to_numpy().ravel(), distribution.cdf).pvalue > ALPHA


@pytest.mark.parametrize("q", [0.7, 5, np.inf])
def test_the_predictive_density_is_a_ratio_of_evidences(q):
    posterior = MarginalPosterior(DARWIN, q=q)

    def density(new):
        return np.exp(
            MarginalPosterior([*DARWIN, new], q=q).log_evidence() - posterior.log_evidence()
        )

    mass = integrate.fixed_quad(np.vectorize(density), 30, 90, n=40)[0]
    missing = MarginalPosterior([*DARWIN, np.nan], q=q).sample(5000, random_seed=1)
    for draws in (
        posterior.predict(draws=5000, random_seed=2).predictions["x"],
        missing.posterior["x_missing"],
    ):
        assert_mean((draws[..., 0] > 30) & (draws[..., 0] < 90), mass)


def test_too_many_draws_are_rejected():
    with pytest.raises(ValueError, match="limit"):
        MarginalPosterior(DARWIN).sample(10**10)


def test_a_second_mode_from_a_conflicting_prior_is_not_lost_silently():
    rng = np.random.default_rng(2)
    X = np.column_stack([np.ones(100), rng.normal(size=100)])
    y = X @ [10, 10] + 0.1 * rng.normal(size=100)
    with pytest.raises(MultimodalPosteriorError, match="two separate modes"):
        MarginalPosterior(y, X, prior=pm.Normal.dist(0, 0.456)).mean()
    # Where one mode has all the mass, it is the answer.
    assert MarginalPosterior(y, X, prior=pm.Normal.dist(0, 0.2)).mean()[0] < 1
    assert MarginalPosterior(y, X, prior=pm.Normal.dist(0, 0.8)).mean()[0] > 9.9


def test_two_cauchy_priors_on_one_sum_leave_a_mean():
    posterior = MarginalPosterior(DARWIN, np.ones((15, 2)), prior=pm.Cauchy.dist(0, 10))
    total = MarginalPosterior(DARWIN, prior=pm.Cauchy.dist(0, 20))
    error = 2e-3 * posterior.std().sum()
    assert posterior.mean().sum() == pytest.approx(total.mean(), abs=error)
