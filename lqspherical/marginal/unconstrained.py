"""The posterior of β, or of β and q, in the unconstrained coordinates in which chains move."""

from dataclasses import dataclass

import numpy as np

from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.local_norm import LocalNormApproximation
from lqspherical.marginal.multimodality import compute_barrier_depths
from lqspherical.marginal.target import Target
from lqspherical.numerics.lq import log_c_reciprocal_q
from lqspherical.numerics.quadratic_form import Exponents
from lqspherical.numerics.residual_norm import ResidualNormEvaluator
from lqspherical.typing import Array

type NormEvaluator = LocalNormApproximation | ResidualNormEvaluator

#: A sampled q is at most this, at which v_q equals v_∞ in double precision.
MAX_SAMPLED_Q = 1e15
#: The step of the central difference in q's coordinate, whose posterior sd is above 1e-3.
DIFFERENCE_STEP = 1e-4
#: The number of points at which a path between two modes is evaluated. It is a tuning value.
PATH_POINT_COUNT = 12


@dataclass(frozen=True)
class UnconstrainedPosterior:
    """A point has the d unconstrained coefficients and, given ``q_prior``, the coordinate of 1/q.

    With a ``q_prior``, ``target.q`` is only an initial estimate, and must not be 2.
    """

    target: Target
    q_prior: ReciprocalQPrior | None = None

    @property
    def q_range(self) -> tuple[float, float]:
        if self.q_prior is None:
            return self.target.q, self.target.q
        return self.q_prior.min_q, self.q_prior.max_q

    def get_beta(self, points: Array) -> Array:
        return self.target.from_unconstrained(points[:, : self.target.d])

    def get_q(self, points: Array) -> Exponents:
        if self.q_prior is None:
            return self.target.q
        return 1 / np.maximum(self.q_prior.from_unconstrained(points[:, -1]), 1 / MAX_SAMPLED_Q)

    def log_density(self, points: Array, evaluator: NormEvaluator | None = None) -> Array:
        """The unnormalized log density, by default from all of the rows."""
        target = self.target
        evaluator = evaluator or target.norm_evaluator
        beta = self.get_beta(points)
        log_densities = -target.n * evaluator.log_norm(beta, self.get_q(points))
        if target.prior is not None:
            log_densities += target.prior.log_density(beta)
            log_densities += target.log_jacobian(points[:, : target.d])
        if self.q_prior is None:
            return log_densities + target.log_c
        return log_densities + _compute_log_q_factor(target.n, self.q_prior, points[:, -1])

    def compute_gradient(
        self, points: Array, smoothing: float, approximation: LocalNormApproximation
    ) -> Array:
        """The approximate gradient of ``log_density``; see ``hamiltonian.Gradient``."""
        target = self.target
        gradient = approximation.compute_gradient(
            self.get_beta(points), self.get_q(points), smoothing
        )
        beta_gradients = -target.n * gradient.beta
        if target.prior is not None:
            coefficients = points[:, : target.d]
            beta_gradients = target.prior.unconstrained_gradient(coefficients, beta_gradients)
        if self.q_prior is None:
            return beta_gradients

        z = points[:, -1]
        shifted = np.concatenate([z + DIFFERENCE_STEP, z - DIFFERENCE_STEP])
        above, below = _compute_log_q_factor(target.n, self.q_prior, shifted).reshape(2, -1)
        z_gradients = -target.n * gradient.reciprocal_q * np.exp(self.q_prior.log_jacobian(z))
        z_gradients += (above - below) / (2 * DIFFERENCE_STEP)
        return np.column_stack([beta_gradients, z_gradients])

    @np.errstate(all="ignore")
    def compute_barrier_depths(self, start: Array, ends: Array) -> Array:
        """The barrier from ``start`` to each of ``ends``, on a path that is straight in β.

        The ridges of a likelihood are straight in β, and not in the unconstrained coordinates.
        """
        target = self.target
        starts = np.tile(start, (len(ends), 1))
        paths = np.linspace(starts, ends, PATH_POINT_COUNT).reshape(-1, len(start))
        beta = np.linspace(self.get_beta(starts), self.get_beta(ends), PATH_POINT_COUNT)
        paths[:, : target.d] = target.to_unconstrained(beta.reshape(-1, target.d))
        log_densities = self.log_density(paths) - target.log_jacobian(paths[:, : target.d])
        return compute_barrier_depths(log_densities.reshape(PATH_POINT_COUNT, -1))


def _compute_log_q_factor(n: int, q_prior: ReciprocalQPrior, z: Array) -> Array:
    """The terms of the log density that depend on q alone."""
    log_c = log_c_reciprocal_q(n, q_prior.from_unconstrained(z))
    return log_c + q_prior.log_unconstrained_density(z)


def approximate_q_posterior(target: Target, q_prior: ReciprocalQPrior) -> tuple[float, float]:
    """The mean and the sd of the unconstrained coordinate of 1/q, given β = ``target.start``.

    They come from a grid of 17 points over ±4 sd, which is refitted twice.
    """
    mean = 0.0
    sd = 1.2
    for _ in range(3):
        z, spacing = np.linspace(mean - 4 * sd, mean + 4 * sd, 17, retstep=True)
        beta = np.tile(target.start, (len(z), 1))
        log_norms = target.norm_evaluator.log_norm(beta, 1 / q_prior.from_unconstrained(z))
        log_densities = _compute_log_q_factor(target.n, q_prior, z) - target.n * log_norms
        weights = np.exp(log_densities - np.nanmax(log_densities))
        mean = float(np.average(z, weights=weights))
        sd = max(np.sqrt(np.average((z - mean) ** 2, weights=weights)), spacing / 3)
    return mean, sd
