"""The normalizing constant of a sampler's target, by bridge sampling."""

import itertools
from typing import NamedTuple

import numpy as np

from lqspherical.mcmc.kernel import Chains
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

#: Draws are ordered by chain, so this many batches of them are nearly independent.
BATCH_COUNT = 64
INITIAL_BATCH_SIZE = 64
MAX_ITERATIONS = 200
#: The fixed-point iteration stops at a hundredth of the usual standard error.
ITERATION_TOLERANCE = 1e-4

# These are tuning values, which trade the number of intermediate densities for their overlap.
#: The sd of the log ratio of neighboring densities.
LOG_RATIO_SD = 2.2
#: An intermediate density is skipped if it keeps less than this fraction of the previous t.
MIN_TEMPERATURE_FRACTION = 0.1
MAX_LEVEL_COUNT = 30


class Estimate(NamedTuple):
    value: float
    standard_error: float


def estimate_log_normalizer(
    sampler: SMCSampler,
    reference: MultivariateT,
    rng: np.random.Generator,
    *,
    target_error: float,
    max_draw_count: int,
    interval: int | None = None,
) -> Estimate:
    """Estimate log ∫ target, with more draws until ``target_error`` or ``max_draw_count``.

    ``reference`` is a normalized approximation of the target. If they overlap poorly, the bridge
    passes through target^t · reference^(1 − t). ``interval`` is as in ``SMCSampler.draw``.
    """
    samplers = _build_tempered_samplers(sampler, reference, rng)
    inverse_temperatures = [level.kernel.density.inverse_temperature for level in samplers] + [0]
    # A draw from the reference costs one evaluation, so it gets more draws than a costly kernel.
    reference_multiple = 1 + min(sampler.kernel.cost, 12) // 3

    def draw_log_ratios(batch_size: int) -> list[Array]:
        size = batch_size * BATCH_COUNT
        samples = [level.draw(size, rng, interval) for level in samplers]
        points = reference.draw(size * reference_multiple, rng)
        samples.append(Chains(points, sampler.kernel.density.evaluate_target(points)))
        return [
            (sample.log_targets - reference.log_density(sample.points)).reshape(BATCH_COUNT, -1)
            for sample in samples
        ]

    max_batch_size = max_draw_count // (len(samplers) * BATCH_COUNT)
    log_ratios = draw_log_ratios(INITIAL_BATCH_SIZE)
    while True:
        estimate = solve_bridge_equations(log_ratios, inverse_temperatures)
        batch_size = log_ratios[0].shape[1]
        if estimate.standard_error <= target_error or batch_size >= max_batch_size:
            return estimate
        # The error is itself an estimate, so the sample grows by a limited factor, with a margin.
        growth = 1.2 * min(estimate.standard_error / target_error, 3) ** 2
        new_batch_size = int(min(growth * batch_size, max_batch_size)) + 1
        additions = draw_log_ratios(new_batch_size - batch_size)
        log_ratios = [np.hstack(pair) for pair in zip(log_ratios, additions, strict=True)]


def _build_tempered_samplers(
    sampler: SMCSampler, reference: MultivariateT, rng: np.random.Generator
) -> list[SMCSampler]:
    """``sampler``, then copies at decreasing inverse temperatures until one is near 0."""
    samplers = [sampler]
    while len(samplers) < MAX_LEVEL_COUNT:
        last = samplers[-1]
        density = last.kernel.density
        log_ratios = density.evaluate_target(last.points) - reference.log_density(last.points)
        inverse_temperature = density.inverse_temperature - LOG_RATIO_SD / np.std(log_ratios)
        if inverse_temperature < MIN_TEMPERATURE_FRACTION * density.inverse_temperature:
            break
        samplers.append(last.retemper(reference, inverse_temperature, rng))
    return samplers


# The optimal bridge (Meng and Wong, 1996). For neighboring densities f₁ and f₀ with N₁ and N₀
# draws, let u = log(f₁/f₀) − c + log(N₁/N₀). The log ratio c of their constants solves
#
#     Σ over f₀'s draws of expit(u)  =  Σ over f₁'s draws of expit(−u).
#
# The standard error is that of the sum of all c, by the delta method on batch sums.
def solve_bridge_equations(log_ratios: list[Array], inverse_temperatures: list[float]) -> Estimate:
    """``log_ratios`` has log(target/reference) over (batch, draw) at each inverse temperature."""
    from scipy.special import expit

    total = 0.0
    influences = np.zeros(BATCH_COUNT)
    increments = -np.diff(inverse_temperatures)
    for (upper, lower), increment in zip(itertools.pairwise(log_ratios), increments, strict=True):
        log_size_ratio = np.log(upper.size / lower.size)
        log_constant_ratio = float(np.median(increment * upper))
        for _ in range(MAX_ITERATIONS):
            offset = log_size_ratio - log_constant_ratio
            lower_sums = expit(increment * lower + offset).sum(axis=1) + 1e-300
            upper_sums = expit(-increment * upper - offset).sum(axis=1) + 1e-300
            imbalance = np.log(lower_sums.sum() / upper_sums.sum())
            log_constant_ratio += imbalance / 2
            if abs(imbalance) < ITERATION_TOLERANCE:
                break
        total += log_constant_ratio
        influences += lower_sums / lower_sums.mean() - upper_sums / upper_sums.mean()
    return Estimate(float(total), float(influences.std() / np.sqrt(BATCH_COUNT - 1)))
