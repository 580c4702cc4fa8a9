"""Each move of the linear model, selected explicitly, against an exact posterior.

The compiled moves return their own density ratio, so the Metropolis test cannot hide their faults.
"""

import numpy as np
import pymc as pm
import pytest
from helpers import DARWIN, Z, assert_mean
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from tied_layouts import integrate_groups

import lqspherical as lq
from lqspherical import MarginalPosterior
from lqspherical.marginal import move_selection as moves
from lqspherical.marginal.chains import PosteriorSampler
from lqspherical.marginal.target import Target
from lqspherical.mcmc.moves.coordinate_kernel import CHUNK_SIZE, SparseRates, sum_powers

#: Z times the documented standard error.
TOLERANCE = Z * 0.01


def integrate_with_move(y, X, q, build_move):
    target = Target(lq.read_design(y, X), q, None)
    return PosteriorSampler(target, moves={build_move: 1}).integrate()


def assert_moments(result, mean, sd):
    errors = [[x.mean() for x in result.margins] - mean, [x.std() for x in result.margins] - sd]
    assert np.max(np.abs(errors) / sd) < TOLERANCE


def integrate_by_quadrature(y, X, q):
    fit = MarginalPosterior(y, X, q=q, resolution=0, method="quadrature")
    return fit.mean().to_numpy(), fit.std().to_numpy(), fit.log_evidence()


def test_the_sampler_builds_only_the_requested_moves():
    built = []

    def build_move(context):
        built.append(moves.build_crank_nicolson_move(context))
        return built[-1]

    sampler = PosteriorSampler(Target(lq.read_design(DARWIN), 1.5, None), moves={build_move: 2})
    assert sampler.converged_sampler.kernel.moves == {built[-1]: 2}


@pytest.mark.parametrize("shape", [(3, 5), (12, 8), (4, 3000)])
def test_the_reflective_move_matches_the_exact_posterior_of_groups(shape):
    # Given the largest residual s, each group's mean is uniform on a width of 2s less its range.
    y = np.random.default_rng(0).standard_t(5, shape)
    ranges = np.ptp(y, axis=1)
    n = y.size
    log_excess, spacing = np.linspace(-25, 4, 3000, retstep=True)
    s = ranges.max() / 2 + np.exp(log_excess)
    widths = 2 * s[:, None] - ranges
    log_masses = np.log(n * spacing) + log_excess - (n + 1) * np.log(s) + np.log(widths).sum(axis=1)
    sd = np.sqrt(special.softmax(log_masses) @ widths**2 / 12)

    X = np.repeat(np.eye(len(y)), shape[1], axis=0)
    result = integrate_with_move(y.ravel(), X, np.inf, moves.build_reflective_move)
    assert_moments(result, y.min(axis=1) + ranges / 2, sd)
    if shape[1] < 10:
        log_evidence = special.logsumexp(log_masses) + lq.log_c_q(n, np.inf)
        fit = MarginalPosterior(y.ravel(), X, q=np.inf)
        assert abs(fit.log_evidence() - log_evidence) < TOLERANCE


@pytest.mark.parametrize("q", [0.3, 0.6])
def test_the_coordinate_move_matches_the_exact_posterior_of_groups(q):
    group = np.repeat(np.arange(5), 9)
    y = np.random.default_rng(0).laplace(size=len(group))
    X = np.column_stack([np.ones(len(y)), np.eye(5)[group, 1:]])
    mean, sd, log_evidence = integrate_groups(y, group, q)
    result = integrate_with_move(y, X, q, moves.build_coordinate_move)
    assert_moments(result, mean, sd)
    assert abs(result.log_evidence - log_evidence) < TOLERANCE


@pytest.mark.parametrize(
    ("build_move", "q", "n"),
    [
        (moves.build_coordinate_move, 0.5, 40),
        (moves.build_coordinate_move, 0.7, 1500),
        (moves.build_reflective_move, np.inf, 40),
        (moves.build_reflective_move, np.inf, 1500),
        (moves.build_hamiltonian_move, 1, 1500),
        (moves.build_hamiltonian_move, 20, 40),
        (moves.build_independence_move, 1.5, 40),
        (moves.build_crank_nicolson_move, 1.5, 40),
    ],
)
def test_a_move_matches_quadrature_on_a_line_with_high_leverage(build_move, q, n):
    rng = np.random.default_rng(0)
    y = rng.normal(size=n)
    X = np.column_stack([np.ones(n), rng.lognormal(size=n)])
    mean, sd, log_evidence = integrate_by_quadrature(y, X, q)
    result = integrate_with_move(y, X, q, build_move)
    assert_moments(result, mean, sd)
    assert abs(result.log_evidence - log_evidence) < TOLERANCE


@pytest.mark.parametrize(
    ("x", "q"),
    [
        (np.random.default_rng(0).standard_t(1.5, 150), pm.Uniform.dist(0.3, 1.5)),
        (DARWIN, pm.Pareto.dist(0.2, 0.5)),
    ],
    ids=["small q", "a long tail of q"],
)
def test_draws_of_q_reach_both_its_tails(x, q):
    fit = lq.QPosterior(x, q=q)
    draws = fit.sample(4000, random_seed=1).posterior["q"]
    for level in (0.03, 0.5, 0.97):
        assert_mean(draws < fit.q_ppf(level), level)


@settings(max_examples=20)
@given(
    st.just(0.5) | st.floats(0.25, 2),
    st.integers(1, 3 * CHUNK_SIZE),
    st.integers(-8, 8),
    st.sampled_from([np.float32, np.float64]),
)
def test_the_approximate_sum_of_powers_has_three_digits(q, size, log_scale, dtype):
    rng = np.random.default_rng(size)
    chain_count = 37
    residuals = (rng.normal(size=(2 * size, chain_count)) * 10.0**log_scale).astype(dtype)
    rates = (rng.normal(size=size) * 10.0**log_scale).astype(dtype)
    rows = rng.permutation(2 * size)[:size].astype(np.uint32)
    counts = np.arange(1, size + 1, dtype=np.float32)
    steps = rng.normal(size=chain_count).astype(dtype)
    sparse = SparseRates(np.array([0, size]), rows, rates, counts)
    exponents = np.full(chain_count, q, np.float32)
    actual = np.empty(chain_count)
    buffer = np.empty((2, chain_count), np.float32)
    sum_powers(residuals, sparse, 0, steps, exponents, buffer, actual)
    expected = counts @ np.abs(residuals[rows] + np.outer(rates, steps)).astype(float) ** q
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_thousands_of_tied_facets_do_not_displace_the_opposite_one():
    rng = np.random.default_rng(0)
    y = rng.poisson(1, 20_000)
    X = np.column_stack([np.ones(len(y)), rng.random(len(y))])
    mean, sd, _ = integrate_by_quadrature(y, X, np.inf)
    assert_moments(integrate_with_move(y, X, np.inf, moves.build_reflective_move), mean, sd)


def test_a_row_of_zeros_is_no_constraint():
    y = np.r_[np.tile([1.0, 2, 2], 6), np.zeros(6)]
    X = np.repeat(np.eye(4), 6, axis=0)[:, :3]
    fit = MarginalPosterior(y, X, q=np.inf, resolution=0)
    assert np.max(np.abs(fit.mean() - 1.5) / fit.std()) < TOLERANCE


@pytest.mark.parametrize("q", [0.5, np.inf])
def test_the_units_of_the_columns_do_not_matter(q):
    rng = np.random.default_rng(0)
    units = np.array([1, 1e-30, 1e30])
    y = rng.normal(size=40)
    X = np.column_stack([np.ones(40), rng.normal(size=(40, 2))])
    original = MarginalPosterior(y, X, q=q)
    scaled = MarginalPosterior(y, X * units, q=q)
    differences = np.abs(scaled.mean() * units - original.mean()) / original.std()
    assert differences.max() < TOLERANCE * np.sqrt(2)
