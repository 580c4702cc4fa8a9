"""The posterior of ``models.independent_t`` under a flat prior, without NUTS."""

import math
from functools import cached_property

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.mcmc.moves.hamiltonian import SplitHamiltonianMove
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.student.errors import read_errors
from lqspherical.student.importance import ModeMixture, weigh_modes
from lqspherical.student.modes import find_modes
from lqspherical.student.separation import (
    MAX_UNREACHABLE_MASS,
    describe_modes,
    validate_connected_modes,
)
from lqspherical.student.target import StudentTarget
from lqspherical.typing import Array

#: The effective number of draws behind a table. A mean's Monte Carlo error is then 0.01 sd.
TARGET_EFFECTIVE_SIZE = 10_000
#: Importance sampling is used while its effective size is at least this fraction of its draws. An
#: independent draw by MCMC costs about 20 evaluations of the density or its gradient.
MIN_EFFICIENCY = 0.05
BATCH_SIZE = 4000
#: Resampling this many times the effective size adds at most a quarter to the variance.
RESAMPLING_FACTOR = 4


class StudentPosterior(Posterior):
    """Independent Student-t errors, with a flat prior on β and the prior 1/σ on their scale.

    Draws come from importance sampling around the modes, which weighs them. Where that is
    inefficient, as with few rows per coefficient, they come from the SMC sampler.
    """

    def __init__(self, design: Design, nu: float) -> None:
        self.design = design
        self.nu = nu
        self._target = StudentTarget(design, read_errors(nu))

    @property
    def _tail_index(self) -> float:
        # A coefficient that one row determines has the tails of that row's error.
        return min(self._target.uncensored_count - self._target.coefficient_count, self.nu)

    @cached_property
    def mixture(self) -> ModeMixture:
        """The modes and their masses."""
        rng = create_data_seeded_rng(0, self.design.y)
        with limit_blas_threads():
            return weigh_modes(self._target, find_modes(self._target), rng)

    def _list_notes(self) -> list[str]:
        masses = self.mixture.masses
        relevant = [k for k in np.argsort(-masses) if masses[k] > MAX_UNREACHABLE_MASS]
        if len(relevant) < 2:
            return super()._list_notes()
        description = describe_modes(self.mixture, relevant)
        return [*super()._list_notes(), f"The interval spans several modes. {description}"]

    @limit_blas_threads()
    def _draw_coefficients(self, rng: np.random.Generator) -> Array:
        points = self._draw_by_importance(rng)
        if points is None:
            points = self._draw_by_smc(rng)
        return self._target.get_coefficients(points)

    def _draw_by_importance(self, rng: np.random.Generator) -> Array | None:
        """Resampled points, or ``None`` if the efficiency falls below ``MIN_EFFICIENCY``."""
        batches = []
        effective_size = 0.0
        while effective_size < TARGET_EFFECTIVE_SIZE:
            batches.append(self.mixture.draw(BATCH_SIZE, rng))
            log_weights = np.concatenate([batch.log_weights for batch in batches])
            weights = np.exp(log_weights - log_weights.max())
            effective_size = weights.sum() ** 2 / (weights @ weights)
            if effective_size < MIN_EFFICIENCY * len(weights):
                return None
        count = math.ceil(RESAMPLING_FACTOR * effective_size)
        positions = (rng.random() + np.arange(count)) / count * weights.sum()
        indices = np.searchsorted(np.cumsum(weights)[:-1], positions)
        return np.vstack([batch.points for batch in batches])[rng.permutation(indices)]

    def _draw_by_smc(self, rng: np.random.Generator) -> Array:
        mixture = self.mixture
        validate_connected_modes(mixture, "Check those rows, or use MMPosterior.")
        target = self._target
        move = SplitHamiltonianMove(lambda points, _: target.compute_gradient(points))
        shape = mixture.modes[mixture.masses.argmax()].shape
        sampler = SMCSampler(target.log_density, shape, rng, moves={move: 1})
        return sampler.draw(TARGET_EFFECTIVE_SIZE, rng).points
