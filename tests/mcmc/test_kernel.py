"""Each general move leaves a skewed, correlated density invariant, and mixes on it."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers import ALPHA, Z
from scipy import stats

from lqspherical.mcmc.density import ImportanceWeighting, TemperedDensity
from lqspherical.mcmc.kernel import Chains, Kernel
from lqspherical.mcmc.moves.base import Move, Proposal
from lqspherical.mcmc.moves.crank_nicolson import CrankNicolsonMove
from lqspherical.mcmc.moves.hamiltonian import SplitHamiltonianMove
from lqspherical.mcmc.moves.independent import IndependenceMove
from lqspherical.mcmc.moves.last_axis import LastAxisMove
from lqspherical.mcmc.moves.mode_jump import ModeJumpMove
from lqspherical.mcmc.moves.random_walk import RandomWalkMove
from lqspherical.numerics.multivariate_t import MultivariateT

CHAIN_COUNT = 10_000
#: The target is that of x = u @ MIXING, for independent u with exp(u) ~ Gamma(2).
MIXING = np.array([[1.0, 0.5], [-0.3, 2.0]])
UNMIXING = np.linalg.inv(MIXING)
COMPONENT = stats.loggamma(2)
PRECONDITIONER = MultivariateT(np.array([0.5, 0.5]), np.array([[1.0, 0.3], [0, 1.5]]), 5)


def log_density(points):
    return np.sum(2 * points @ UNMIXING - np.exp(points @ UNMIXING), axis=1)


def compute_gradient(points, smoothing):
    return (2 - np.exp(points @ UNMIXING)) @ UNMIXING.T


def compute_wrong_gradient(points, smoothing):
    return 6 * np.sin(points)


def create_mode_jump():
    modes = np.array([[0.0, 0.0], [1.0, 2.0], [-1.0, 0.5]])
    draws = np.random.default_rng(0).normal(size=(50, 2))
    return ModeJumpMove(modes, MIXING, list((modes @ UNMIXING).T), draws)


MOVES = {
    "Crank-Nicolson": CrankNicolsonMove(),
    "Hamiltonian": SplitHamiltonianMove(compute_gradient),
    "Hamiltonian with reflections": SplitHamiltonianMove(compute_wrong_gradient),
    "independence": IndependenceMove(),
    "last axis": LastAxisMove(),
    "mode jump": create_mode_jump(),
    "random walk": RandomWalkMove(np.array([1.0, -1.0])),
}


@dataclass(frozen=True, eq=False)
class MoveWithoutRatio(Move):
    move: Move

    def propose(self, state, rng):
        return Proposal(self.move.propose(state, rng).points, np.zeros(len(state.points)))


def run_chains(move, step_count=12, weighting=None):
    """Independent exact draws, before and after the steps, in the coordinates u."""
    rng = np.random.default_rng(1)
    initial = COMPONENT.rvs((CHAIN_COUNT, 2), random_state=rng)
    density = TemperedDensity(log_density, PRECONDITIONER, 1, weighting)
    kernel = Kernel(density, {move: 1}, PRECONDITIONER, step_size=0.7)
    chains = Chains(initial @ MIXING, log_density(initial @ MIXING))
    for _ in range(step_count):
        chains, _ = kernel.step(chains, rng)
    np.testing.assert_allclose(chains.log_targets, log_density(chains.points))
    return initial, chains.points @ UNMIXING


def compute_min_p_value(points):
    return min(stats.kstest(column, COMPONENT.cdf).pvalue for column in points.T)


@pytest.mark.parametrize("name", MOVES)
def test_a_move_leaves_the_density_invariant(name):
    initial, final = run_chains(MOVES[name])
    assert np.mean(np.any(np.abs(final - initial) > 1e-9, axis=1)) > 0.5
    assert compute_min_p_value(final) > ALPHA


@pytest.mark.parametrize("name", [name for name in MOVES if name != "random walk"])
def test_the_invariance_test_detects_a_missing_proposal_ratio(name):
    _, final = run_chains(MoveWithoutRatio(MOVES[name]))
    assert compute_min_p_value(final) < ALPHA


def test_importance_weights_undo_the_weighting():
    weighting = ImportanceWeighting(np.zeros(2), np.full(2, 0.5), order=2)
    _, final = run_chains(MOVES["Hamiltonian"], step_count=30, weighting=weighting)
    assert compute_min_p_value(final) < ALPHA
    weights = np.exp(-weighting.compute_log_factor(final @ MIXING))
    terms = weights[:, None] * (np.exp(final) - 2)
    assert np.all(np.abs(terms.mean(axis=0)) < Z * stats.sem(terms))
