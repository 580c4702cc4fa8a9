"""Marginal distributions from MCMC draws, and the evidence by bridge sampling."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lqspherical.exceptions import NotConverged
from lqspherical.marginal.integral import WeightedEmpiricalDistribution
from lqspherical.mcmc.bridge import Estimate, estimate_log_normalizer
from lqspherical.mcmc.diagnostics import compute_standard_error
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.numerics.parallel import track_progress
from lqspherical.typing import Array

#: The documented standard error of every mean and sd, in sds, and of the log evidence.
TARGET_ERROR = 0.01
#: The documented errors at which a result that has reached its limits raises ``NotConverged``.
MAX_MOMENT_ERROR = 0.05
MAX_LOG_EVIDENCE_ERROR = 0.1

# The rest are tuning values, which bound the time and the memory.
#: Slightly fewer than the 10,000 independent draws that the target requires.
INITIAL_DRAW_COUNT = 8000
#: Correlated draws still reduce the error, so about this many are saved in each thinning interval.
SAVES_PER_THINNING_INTERVAL = 5
DRAW_COUNT_RANGE = (10_000, 300_000)
MAX_SAVED_VALUES = 2e7
RESIDUAL_BUDGET = 5e10
#: The overhead of one evaluation, in rows.
EVALUATION_OVERHEAD_ROWS = 200
#: If this many more saves are needed, and an evaluation reads so few rows that NumPy's overhead
#: dominates, each chain forks into ``FORK_COUNT``.
MIN_FORKED_SAVE_COUNT = 60
MAX_FORKED_ROW_COUNT = 1000
FORK_COUNT = 4


class SampledPosterior(NamedTuple):
    """Chains on a posterior whose first d coordinates determine β.

    Attributes
    ----------
    sampler
        Chains that have completed warm-up.
    get_beta
        Maps their points to β. The other coordinates are also run to ``TARGET_ERROR``.
    tail_index
        Moments exist of every order below this.
    row_count
        The rows that one evaluation reads.
    """

    sampler: SMCSampler
    get_beta: Callable[[Array], Array]
    tail_index: float
    row_count: int


class MonteCarloResult:
    """An ``IntegrationResult`` from chains that run until they reach ``TARGET_ERROR``.

    The evidence can cost more than the moments, so it is computed only when it is read.

    Attributes
    ----------
    points, weights
        The draws in unconstrained coordinates, flattened from (save, chain), and their weights.
    """

    method = "Monte Carlo"

    @limit_blas_threads()
    def __init__(self, posterior: SampledPosterior) -> None:
        self._posterior = posterior
        sampler = posterior.sampler
        self._save_interval = 1 + sampler.thinning // SAVES_PER_THINNING_INTERVAL
        residuals_per_step = sampler.kernel.cost * (posterior.row_count + EVALUATION_OVERHEAD_ROWS)
        affordable_count = RESIDUAL_BUDGET / (self._save_interval * residuals_per_step)
        storable_count = MAX_SAVED_VALUES / sampler.points.shape[1]
        self._max_draw_count = int(
            np.clip(min(affordable_count, storable_count), *DRAW_COUNT_RANGE)
        )

        self.points, self.weights, self._moment_error = self._run_chains()
        if not self._moment_error < MAX_MOMENT_ERROR:
            raise NotConverged(
                f"The Monte Carlo error is {self._moment_error:.2g} posterior sds after "
                f"{len(self.points)} draws, and must be below {MAX_MOMENT_ERROR}."
            )
        beta = posterior.get_beta(self.points)
        self.margins = [WeightedEmpiricalDistribution(x, self.weights) for x in beta.T.copy()]

    @property
    def error(self) -> float:
        return max(self._moment_error, self._log_evidence.standard_error)

    @property
    def log_evidence(self) -> float:
        value, standard_error = self._log_evidence
        if not standard_error < MAX_LOG_EVIDENCE_ERROR:
            raise NotConverged(
                f"The Monte Carlo error of the log evidence is {standard_error:.2g}, and must be "
                f"below {MAX_LOG_EVIDENCE_ERROR}."
            )
        return value

    def _run_chains(self) -> tuple[Array, Array, float]:
        """The points, their weights, and the largest standard error of a moment."""
        sampler = self._posterior.sampler
        chain_count = len(sampler.points)
        can_fork = self._posterior.row_count < MAX_FORKED_ROW_COUNT
        rng = np.random.default_rng(1)
        states = sampler.iterate_states(rng, self._save_interval)
        copies = 1
        saved_points = []
        saved_weights = []
        save_count = 0
        target_save_count = math.ceil(INITIAL_DRAW_COUNT / chain_count)
        while True:
            remaining_count = target_save_count - save_count
            if can_fork and copies == 1 and remaining_count > MIN_FORKED_SAVE_COUNT:
                copies = FORK_COUNT
                states = sampler.iterate_states(rng, self._save_interval, copies)
            if save_count > 0:  # the target is itself an estimate, so it is revised on the way
                remaining_count = min(remaining_count, save_count // 2)
            state_count = math.ceil(remaining_count / copies)
            for chains, weights in track_progress(
                itertools.islice(states, state_count), state_count
            ):
                saved_points.append(chains.points)
                saved_weights.append(weights)
            save_count += state_count * copies

            points = np.concatenate(saved_points)
            weights = np.concatenate(saved_weights)
            error = self._compute_max_error(points, weights, chain_count)
            if not error > TARGET_ERROR or len(points) >= self._max_draw_count:
                return points, weights, error
            required_count = 1.02 * save_count * (error / TARGET_ERROR) ** 2
            target_save_count = math.ceil(min(required_count, self._max_draw_count / chain_count))

    def _compute_max_error(self, points: Array, weights: Array, chain_count: int) -> float:
        """Over β and the other coordinates. Forks of a chain count as that chain."""
        beta = self._posterior.get_beta(points)
        columns = [*beta.T.copy(), *points.T[beta.shape[1] :]]
        errors = [
            compute_standard_error(influences, weights, chain_count)
            for values in columns
            for influences in _compute_influences(values, weights, self._posterior.tail_index)
        ]
        return float(np.max(errors))

    @cached_property
    @limit_blas_threads()
    def _log_evidence(self) -> Estimate:
        rng = np.random.default_rng(2)
        draws = self.points[rng.random(len(self.points)) < self.weights]
        reference = MultivariateT.fit(draws, max(self._posterior.tail_index, 1))
        return estimate_log_normalizer(
            self._posterior.sampler,
            reference,
            rng,
            target_error=TARGET_ERROR,
            max_draw_count=self._max_draw_count,
            interval=self._save_interval,
        )


def _compute_influences(values: Array, weights: Array, tail_index: float) -> list[Array]:
    """The influence functions of the mean and the sd, in sds, or of what replaces them.

    Without a variance, the scale is half of the central 68% interval. Without a mean, the values
    are also clipped at two scales.
    """
    distribution = WeightedEmpiricalDistribution(values, weights)
    if tail_index > 2:
        z = (values - distribution.mean()) / distribution.std()
        return [z, (z**2 - 1) / 2]
    lower, median, upper = distribution.ppf(np.array([0.16, 0.5, 0.84]))
    z = 2 * (values - median) / (upper - lower)
    if tail_index <= 1:
        z = z.clip(-2, 2)
    return [z - np.average(z, weights=weights)]
