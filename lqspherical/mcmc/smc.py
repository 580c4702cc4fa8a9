"""Draws from a density in up to a few hundred dimensions, with no tuning by the user.

A population of chains is carried from a base distribution to the target by adaptive tempering
(sequential Monte Carlo: Del Moral, Doucet and Jasra, 2006). Warm-up then runs in windows, after
each of which the kernel is refitted. Draws come from the final kernel, which is fixed.
"""

import copy
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from lqspherical.exceptions import NotConverged
from lqspherical.mcmc.density import ImportanceWeighting, LogDensity, TemperedDensity
from lqspherical.mcmc.diagnostics import compute_max_autocorrelation, has_drift
from lqspherical.mcmc.kernel import Chains, Kernel
from lqspherical.mcmc.moves.base import Schedule
from lqspherical.mcmc.moves.crank_nicolson import CrankNicolsonMove
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.numerics.parallel import track_progress
from lqspherical.typing import Array

# Limits, past which the sampler raises NotConverged. They are tuning values that bound the time.
MAX_EVALUATIONS = 40_000
MAX_TEMPERING_STAGES = 400
MAX_THINNING = 2000
MAX_NONSTATIONARY_WINDOWS = 30
#: A lower mean weight means that a mode was found after the importance weighting was fixed.
MIN_MEAN_WEIGHT = 0.1

#: Each tempering stage keeps this fraction of the effective sample size, the usual choice.
TEMPERING_ESS_FRACTION = 0.5
#: A draw is kept at the lag where every autocorrelation is below this. Correlations over 256
#: chains have a standard error of 0.06, so a much lower value could not be verified.
MAX_AUTOCORRELATION = 0.25

# The rest are tuning values, which trade the time of warm-up for the efficiency of the kernel.
#: Tempering needs the chains only to separate after resampling.
MAX_TEMPERING_AUTOCORRELATION = 0.5
MAX_WINDOWS_PER_STAGE = 10
#: The preconditioner is fitted to this many states of each window.
STATES_PER_WINDOW = 5
#: The weighting has converged when no scale changes by more than this factor.
MAX_WEIGHTING_CHANGE = 1.3
#: A scale of the weighting is halved only if it is this many times too large. A rare mode that no
#: chain occupies at present would otherwise attract them all.
MAX_WEIGHTING_EXCESS = 2.5


class WarmupState(NamedTuple):
    """The chains' current state, a few of their recent states stacked, and the last kernel."""

    chains: Chains
    recent_points: Array
    kernel: Kernel


#: Called after each warm-up window. It returns the log target, which may be a fast approximation
#: near the chains, and the moves for the next window.
type Adapter = Callable[[WarmupState], tuple[LogDensity, Schedule]]


class SMCSampler:
    """A population of chains that follow ``log_density``. It does not change once it is built.

    Parameters
    ----------
    log_density
        The unnormalized log target, at points of shape (count, dimension).
    base_distribution
        The distribution from which tempering starts.
    rng
        The generator for tempering and warm-up.
    moves
        A fixed schedule, or an ``Adapter``. By default a ``CrankNicolsonMove``, which mixes slowly
        and therefore gets more chains and longer tempering windows.
    burn_in
        The number of windows without drift that end warm-up. A few chains may stay in a narrow
        mode or a funnel long after the rest have mixed. With 0 the points are only approximate.
    max_df
        The largest degrees of freedom of the preconditioner, to keep its tails heavy enough.
    max_evaluations
        The density evaluations that each chain may spend in tempering and warm-up.
    initial_inverse_temperature
        1 skips the tempering, which a unimodal density does not need.

    Attributes
    ----------
    kernel
        The tuned kernel.
    recent_points
        A few states of every chain from the last window, stacked.
    thinning
        The lag at which every autocorrelation is below ``MAX_AUTOCORRELATION``.
    """

    def __init__(
        self,
        log_density: LogDensity,
        base_distribution: MultivariateT,
        rng: np.random.Generator,
        *,
        moves: Schedule | Adapter | None = None,
        burn_in: int = 1,
        max_df: float = np.inf,
        max_evaluations: int = MAX_EVALUATIONS,
        initial_inverse_temperature: float = 0,
    ) -> None:
        dimension = len(base_distribution.centre)
        chain_count = max(256, 4 * dimension)
        self._max_tempering_steps = 4
        if moves is None:
            moves = {CrankNicolsonMove(): 1}
            chain_count = max(500, 50 * dimension)
            self._max_tempering_steps = 25 * dimension
        self._moves = moves
        self._rng = rng
        self._max_df = max_df
        self._max_evaluations = max_evaluations
        self._evaluation_count = 0

        points = base_distribution.draw(chain_count, rng)
        density = TemperedDensity(log_density, base_distribution, initial_inverse_temperature)
        self.thinning = 0
        self.recent_points = points
        self.kernel = Kernel(density, {}, base_distribution, step_size=1.0)
        self._chains = Chains(points, density.evaluate_target(points))
        self._update_moves()
        _run_with_progress(self._run_tempering())
        _run_with_progress(self._run_warmup(burn_in))

    @property
    def points(self) -> Array:
        """The chains' points at the end of warm-up, with shape (chain_count, dimension)."""
        return self._chains.points

    @property
    def approximation(self) -> MultivariateT:
        """A multivariate t that was fitted to the chains."""
        return self.kernel.preconditioner

    def extend_warmup(
        self,
        burn_in: int,
        rng: np.random.Generator,
        *,
        moment_order: int = 0,
        min_window_steps: int = 1,
    ) -> Self:
        """A copy after more warm-up, with an ``ImportanceWeighting`` if ``moment_order`` > 0.

        ``min_window_steps`` lengthens the windows, so that they detect a drift that is much slower
        than the decorrelation of the bulk.
        """
        other = self._copy_with_density(replace(self.kernel.density, weighting=None), rng)
        _run_with_progress(other._run_warmup(burn_in, moment_order, min_window_steps))
        return other

    def retemper(
        self,
        base_distribution: MultivariateT,
        inverse_temperature: float,
        rng: np.random.Generator,
    ) -> Self:
        """A copy that has converged at a slightly lower inverse temperature."""
        log_target = self.kernel.density.log_target
        density = TemperedDensity(log_target, base_distribution, inverse_temperature)
        other = self._copy_with_density(density, rng)
        other._update_moves()
        _run_with_progress(other._run_warmup(window_count=2))
        return other

    def iterate_states(
        self, rng: np.random.Generator, interval: int, copies: int = 1
    ) -> Iterator[tuple[Chains, Array]]:
        """The chains and their importance weights, every ``interval`` steps without end.

        Each chain forks into ``copies`` chains, which share NumPy's overhead for each call.
        """
        points, log_targets = self._chains
        chains = Chains(np.tile(points, (copies, 1)), np.tile(log_targets, copies))
        step_count = self.thinning
        while True:
            for _ in range(step_count):
                chains, _ = self.kernel.step(chains, rng)
            weights = self.kernel.density.compute_weights(chains.points)
            if weights.mean() < MIN_MEAN_WEIGHT:
                raise self._create_error("found a new mode after warm-up")
            yield chains, weights
            step_count = interval

    def draw(self, size: int, rng: np.random.Generator, interval: int | None = None) -> Chains:
        """Unweighted draws, ``interval`` or by default ``thinning`` steps apart.

        They are ordered chain by chain, so that an ESS computed from them sees their correlation.
        """
        chain_count = len(self.points)
        states = self.iterate_states(rng, interval or self.thinning)
        saved = []
        kept_count = 0
        for chains, weights in track_progress(states, size // chain_count + 2):
            is_kept = rng.random(chain_count) < weights  # rejection undoes the weighting
            saved.append((*chains, is_kept))
            kept_count += int(is_kept.sum())
            if kept_count >= size:
                break
        order = rng.permutation(chain_count)
        points, log_targets, is_kept = (
            np.stack(arrays, axis=1)[order] for arrays in zip(*saved, strict=True)
        )
        return Chains(points[is_kept][:size], log_targets[is_kept][:size])

    def _copy_with_density(self, density: TemperedDensity, rng: np.random.Generator) -> Self:
        other = copy.copy(self)
        other._rng = rng
        other.kernel = replace(self.kernel, density=density)
        return other

    # The generators below yield after every step, for the progress bar.

    def _run_tempering(self) -> Iterator[None]:
        for _ in range(MAX_TEMPERING_STAGES):
            self._advance_tempering()
            for _ in range(MAX_WINDOWS_PER_STAGE):
                drifted = yield from self._run_window(
                    self._max_tempering_steps, MAX_TEMPERING_AUTOCORRELATION
                )
                if not drifted:
                    break
            if self.kernel.density.inverse_temperature == 1:
                return
        raise NotConverged(
            f"Tempering did not reach the posterior in {MAX_TEMPERING_STAGES} stages. "
            "It may be improper."
        )

    def _advance_tempering(self) -> None:
        """Raise the inverse temperature as far as the effective sample size allows; resample."""
        density = self.kernel.density
        points, log_targets = self._chains
        chain_count, dimension = points.shape
        log_ratios = log_targets - density.base_distribution.log_density(points)
        finite_count = np.isfinite(log_ratios).sum()
        if finite_count < 2 * dimension + 3:  # too few to fit the preconditioner
            raise NotConverged(
                f"The posterior density is positive at only {finite_count} of {chain_count} "
                "initial points."
            )

        inverse_temperature = 1.0
        while True:
            increment = inverse_temperature - density.inverse_temperature
            weights = np.exp(increment * (log_ratios - log_ratios.max()))
            effective_size = weights.sum() ** 2 / (weights @ weights)
            if effective_size >= TEMPERING_ESS_FRACTION * finite_count:
                break
            inverse_temperature = density.inverse_temperature + 0.8 * increment
        density = replace(density, inverse_temperature=inverse_temperature)
        self.kernel = replace(self.kernel, density=density)

        # Systematic resampling.
        positions = (self._rng.random() + np.arange(chain_count)) / chain_count
        indices = np.searchsorted(np.cumsum(weights), positions * weights.sum())
        self._chains = Chains(points[indices], log_targets[indices])

    def _run_warmup(
        self, window_count: int, moment_order: int = 0, min_window_steps: int = 1
    ) -> Iterator[None]:
        """Adapt until ``window_count`` windows show no drift."""
        stationary_count = 0
        for _ in range(window_count + MAX_NONSTATIONARY_WINDOWS):
            if stationary_count == window_count:
                return
            changed = yield from self._run_window(
                MAX_THINNING, MAX_AUTOCORRELATION, min_window_steps
            )
            if self.thinning == 0:
                raise self._create_error(f"remained autocorrelated at lag {MAX_THINNING}")
            # The weighting is first fitted once the unweighted chains are stationary.
            if moment_order and (self.kernel.density.weighting is not None or not changed):
                changed |= self._update_weighting(moment_order)
            if not changed:
                stationary_count += 1
        raise self._create_error(f"drifted in {MAX_NONSTATIONARY_WINDOWS} warm-up windows")

    def _run_window(
        self, max_step_count: int, max_autocorrelation: float, min_step_count: int = 1
    ) -> Generator[None, None, bool]:
        """Step until the chains decorrelate, refit the kernel, and return whether they drifted.

        ``thinning`` becomes the steps that took, or 0 if ``max_step_count`` was not enough.
        """
        initial_statistics = self._compute_statistics()
        states = [self.points]
        self.thinning = 0
        for step in range(1, max_step_count + 1):
            self._step_and_adapt()
            states.append(self.points)
            yield
            is_tested = step < 8 or step % 4 == 0  # long windows are tested less often
            if is_tested and self.thinning == 0:
                correlation = compute_max_autocorrelation(
                    initial_statistics, self._compute_statistics()
                )
                if correlation < max_autocorrelation:
                    self.thinning = step
            if self.thinning > 0 and step >= min_step_count:
                break
        drifted = has_drift(initial_statistics, self._compute_statistics())

        stride = len(states) // STATES_PER_WINDOW + 1
        self.recent_points = np.concatenate(states[::-stride])
        self.kernel = replace(self.kernel, preconditioner=self._fit_preconditioner())
        self._update_moves()
        return drifted

    def _step_and_adapt(self) -> None:
        kernel = self.kernel
        self._evaluation_count += kernel.cost
        if self._evaluation_count > self._max_evaluations:
            raise self._create_error(f"used {self._max_evaluations} evaluations each in warm-up")
        self._chains, acceptance_rate = kernel.step(self._chains, self._rng)
        step_size = next(iter(kernel.moves)).adapt_step_size(kernel.step_size, acceptance_rate)
        self.kernel = replace(kernel, step_size=step_size)

    def _compute_statistics(self) -> Array:
        """Light-tailed statistics with shape (statistic_count, chain_count), for diagnostics."""
        log_densities = self.kernel.density.compute_log_density(*self._chains)
        positions = np.arcsinh(self.approximation.whiten(self.points).T)
        return np.vstack([log_densities, positions, np.abs(positions)])

    def _fit_preconditioner(self) -> MultivariateT:
        """Fit a t to the recent points, and shrink the changes of shape that may be noise."""
        previous = self.approximation
        chain_count, dimension = self.points.shape
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                fitted = MultivariateT.fit(self.recent_points, self._max_df)
                axes, scale_ratios, _ = np.linalg.svd(previous.inverse_scale @ fitted.scale)
                log_ratios = np.log(scale_ratios)
        except (np.linalg.LinAlgError, FloatingPointError) as error:
            raise self._create_error("have a singular or infinite covariance") from error

        # Sampling noise spreads the log singular values over about ±√(dimension / chain_count).
        noise = np.sqrt((dimension + 3) / chain_count)
        deviations = log_ratios - log_ratios.mean()
        deviations[np.abs(deviations) < noise] /= 3
        scale = previous.scale @ axes * np.exp(log_ratios.mean() + deviations)
        return MultivariateT.of(fitted.centre, scale.T, fitted.df)

    def _update_moves(self) -> None:
        if not callable(self._moves):
            self.kernel = replace(self.kernel, moves=self._moves)
            return
        log_target, moves = self._moves(WarmupState(self._chains, self.recent_points, self.kernel))
        density = replace(self.kernel.density, log_target=log_target)
        self.kernel = replace(self.kernel, density=density, moves=moves)

    def _update_weighting(self, order: int) -> bool:
        """Fit the ``ImportanceWeighting``, and return whether it changed materially."""
        density = self.kernel.density
        previous = density.weighting
        center = self.recent_points.mean(axis=0) if previous is None else previous.center
        distances = np.abs(self.recent_points - center)
        max_distances = distances.max(axis=0)  # dividing by these prevents overflow
        weights = density.compute_weights(self.recent_points)
        moments = np.average((distances / max_distances) ** order, axis=0, weights=weights)
        scale = max_distances * moments ** (1 / order)

        changed = True
        if previous is not None:
            is_too_large = previous.scale > MAX_WEIGHTING_EXCESS * scale
            scale = np.where(is_too_large, previous.scale / 2, np.maximum(scale, previous.scale))
            largest_change = np.abs(np.log(scale / previous.scale)).max()
            changed = bool(largest_change > np.log(MAX_WEIGHTING_CHANGE))
        density = replace(density, weighting=ImportanceWeighting(center, scale, order))
        self.kernel = replace(self.kernel, density=density)
        return changed

    def _create_error(self, symptom: str) -> NotConverged:
        return NotConverged(
            f"MCMC did not converge in {self.points.shape[1]} dimensions: the chains {symptom}. "
            "The posterior may have several modes, very heavy tails or sharp boundaries."
        )


def _run_with_progress(steps: Iterator[None]) -> None:
    for _ in track_progress(steps, None, "Warming up"):
        pass
