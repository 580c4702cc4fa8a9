import numpy as np
import pytest
from helpers import Z, assert_mean
from scipy import special

from lqspherical import NotConverged
from lqspherical.mcmc.bridge import estimate_log_normalizer
from lqspherical.mcmc.diagnostics import compute_standard_error, has_drift
from lqspherical.mcmc.moves.base import Move, Proposal
from lqspherical.mcmc.moves.hamiltonian import SplitHamiltonianMove
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.numerics.multivariate_t import MultivariateT

DISTANT_BASE = MultivariateT(np.full(3, 30.0), np.eye(3), 2)
NEARBY_BASE = MultivariateT(np.ones(3), np.eye(3), 4)


def log_density(points):
    """Each exp(x) is Gamma(3)."""
    return np.sum(3 * points - np.exp(points), axis=1)


class UniformStepMove(Move):
    """A move that is written from the documentation of ``Move`` alone."""

    def propose(self, state, rng):
        steps = rng.uniform(-1.5, 1.5, state.points.shape) @ state.preconditioner.scale.T
        return Proposal(state.points + steps, np.zeros(len(steps)))


@pytest.mark.parametrize(
    ("moves", "base"),
    [
        (None, DISTANT_BASE),
        ({SplitHamiltonianMove(lambda points, _: 3 - np.exp(points)): 1}, NEARBY_BASE),
        ({UniformStepMove(): 2}, NEARBY_BASE),
    ],
    ids=["default", "gradient", "a new move"],
)
def test_the_sampler_reaches_a_skewed_density(moves, base):
    rng = np.random.default_rng(0)
    sampler = SMCSampler(log_density, base, rng, moves=moves, burn_in=3)
    assert moves is None or sampler.kernel.moves == moves
    draws = sampler.draw(8000, rng)
    np.testing.assert_allclose(draws.log_targets, log_density(draws.points))
    assert_mean(np.exp(draws.points[:, 0]).reshape(4, -1), 3)


@pytest.mark.parametrize("offset", [0, 2], ids=["direct", "through tempered densities"])
def test_bridge_sampling_finds_a_known_constant(offset):
    rng = np.random.default_rng(0)
    sampler = SMCSampler(log_density, NEARBY_BASE, rng, burn_in=3)
    reference = MultivariateT(np.full(3, 1.0 + offset), 0.6 * np.eye(3), 30)
    estimate = estimate_log_normalizer(
        sampler, reference, rng, target_error=0.03, max_draw_count=200_000
    )
    assert estimate.standard_error <= 0.03
    assert abs(estimate.value - 3 * special.gammaln(3)) < Z * 0.03


def test_the_limit_on_evaluations_raises():
    with pytest.raises(NotConverged, match="3 dimensions: the chains used 10 evaluations"):
        SMCSampler(log_density, DISTANT_BASE, np.random.default_rng(0), max_evaluations=10)


def test_the_standard_error_allows_for_correlation_within_chains():
    chain_count = 2000
    values = np.tile(np.random.default_rng(0).normal(size=chain_count), 7)
    error = compute_standard_error(values - values.mean(), np.ones(len(values)), chain_count)
    assert error == pytest.approx(chain_count**-0.5, rel=Z / np.sqrt(2 * chain_count))


def test_drift_is_a_change_of_the_mean():
    before, after = np.random.default_rng(0).normal(size=(2, 5, 256))
    assert not has_drift(before, after)
    assert has_drift(before, after + np.eye(5, 1))
