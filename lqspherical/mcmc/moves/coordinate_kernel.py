"""The compiled loop of ``CoordinateMetropolisMove``.

The chains of a block are updated together, and lie along the last axis of every array. Each inner
loop runs over them, so that it uses SIMD instructions whichever rows a direction changes.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.powers import approximate_power
from lqspherical.typing import Array, IndexArray

type SingleArray = NDArray[np.float32]
#: In single or double precision, which is the same for the residuals, their rates and the steps.
type ResidualArray = NDArray[np.floating]

#: Sums in single precision have at most this many terms, to keep about six digits.
CHUNK_SIZE = 256
#: A proposal shifts the histogram's CDF by a uniform amount in (this, 1 − this), modulo 1. The
#: shift is symmetric, and never returns to the current point. It is a tuning value.
MIN_CDF_SHIFT = 0.1

# Counting references to slices would cost more than the arithmetic on them.
_compile = partial(vectorised, _nrt=False)


class SparseRates(NamedTuple):
    """For each direction, the rows that it changes, their rates and their counts, in CSR form.

    One more direction comes last, which has every row with a rate of 0.
    """

    starts: IndexArray
    rows: NDArray[np.uint32]
    rates: ResidualArray
    counts: SingleArray


class Histograms(NamedTuple):
    """For each direction, the knots and the levels of a piecewise linear CDF, in CSR form."""

    starts: IndexArray
    knots: Array
    levels: Array


class SweepDensity(NamedTuple):
    """log f = log ``AuxiliaryFactor`` − (n/q)·log(Σ counts·|residual|^q + quadratic term).

    ``n`` includes the inverse temperature. ``feature_rates`` has, for each direction, the
    derivative of ``SweepChains.features``.
    """

    feature_rates: Array
    n: float
    factor_df: float
    factor_power: float


class SweepChains(NamedTuple):
    """A block of chains. The kernel updates ``residuals``, ``features`` and ``quadratic_terms``.

    Attributes
    ----------
    residuals
        The shape is (row, chain).
    features
        Linear functions of the point: its position along each direction, half the derivative of
        the quadratic term along each, and the auxiliary factor's z.
    uniform_draws
        The shape is (update, 2, chain): one for the proposal, and one for its test.
    """

    residuals: ResidualArray
    features: Array
    quadratic_terms: Array
    q: SingleArray
    uniform_draws: Array


@vectorised
def run_sweep(
    chains: SweepChains,
    order: IndexArray,
    sparse: SparseRates,
    histograms: Histograms,
    density: SweepDensity,
) -> tuple[Array, Array]:
    """Update the directions in ``order``.

    Return the displacements, with shape (direction, chain), and each chain's decrease of log f.
    """
    residuals, features, quadratic_terms, q, uniform_draws = chains
    direction_count = len(density.feature_rates)
    chain_count = len(q)
    z = features[2 * direction_count :]
    displacements = np.zeros((direction_count, chain_count))
    log_decreases = np.zeros(chain_count)
    steps = np.zeros(chain_count, residuals.dtype)
    no_steps = np.zeros(chain_count, residuals.dtype)
    proposal_ratios = np.empty(chain_count)
    old_sums = np.empty(chain_count)
    new_sums = np.empty(chain_count)
    new_factor_bases = np.empty(chain_count)
    buffer = np.empty((2, chain_count), np.float32)

    power_sums = np.empty(chain_count)
    sum_powers(residuals, sparse, direction_count, no_steps, q, buffer, power_sums)
    factor_bases = np.empty(chain_count)
    _compute_factor_bases(z, np.zeros(len(z)), no_steps, density.factor_df, factor_bases)

    for update, direction in enumerate(order):
        # Propose a step for each chain, and evaluate it on only the rows that change.
        positions = features[direction]
        shifts = uniform_draws[update, 0]
        _propose_steps(histograms, direction, positions, shifts, steps, proposal_ratios)
        sum_powers(residuals, sparse, direction, steps, q, buffer, new_sums)
        if sparse.starts[direction + 1] - sparse.starts[direction] < len(residuals):
            sum_powers(residuals, sparse, direction, no_steps, q, buffer, old_sums)
            for chain in range(chain_count):
                new_sums[chain] += power_sums[chain] - old_sums[chain]
        feature_rates = density.feature_rates[direction]
        z_rates = feature_rates[2 * direction_count :]
        _compute_factor_bases(z, z_rates, steps, density.factor_df, new_factor_bases)
        half_curvature = feature_rates[direction_count + direction]

        # Test it. A rejected step becomes 0.
        for chain in range(chain_count):
            step = steps[chain]
            half_slope = features[direction_count + direction, chain]
            new_quadratic_term = quadratic_terms[chain]
            new_quadratic_term += step * (2 * half_slope + step * half_curvature)
            old_total = power_sums[chain] + quadratic_terms[chain]
            new_total = new_sums[chain] + new_quadratic_term
            log_increase = -density.n / q[chain] * np.log(new_total / old_total)
            if new_factor_bases[chain] != factor_bases[chain]:
                log_increase += density.factor_power * np.log(
                    new_factor_bases[chain] / factor_bases[chain]
                )
            threshold = uniform_draws[update, 1, chain] / proposal_ratios[chain]
            if log_increase > np.log(threshold):
                power_sums[chain] = new_sums[chain]
                quadratic_terms[chain] = new_quadratic_term
                factor_bases[chain] = new_factor_bases[chain]
                log_decreases[chain] -= log_increase
                displacements[direction, chain] += step
            else:
                steps[chain] = 0
        _apply_steps(chains, sparse, direction, feature_rates, steps)
    return displacements, log_decreases


@_compile
def _propose_steps(
    histograms: Histograms,
    direction: int,
    positions: Array,
    uniform_draws: Array,
    steps: ResidualArray,
    proposal_ratios: Array,
) -> None:
    """Draw ``steps`` from the histogram. A chain beyond its range gets a proposal ratio of 0."""
    cells = slice(histograms.starts[direction], histograms.starts[direction + 1])
    knots = histograms.knots[cells]
    levels = histograms.levels[cells]
    for chain in range(len(positions)):
        position = positions[chain]
        level, proposal_density = _interpolate(position, knots, levels)
        level += MIN_CDF_SHIFT + (1 - 2 * MIN_CDF_SHIFT) * uniform_draws[chain]
        new_position, new_spacing = _interpolate(level - (level >= 1), levels, knots)
        is_inside = knots[0] < position < knots[-1]
        steps[chain] = new_position - position
        proposal_ratios[chain] = proposal_density * new_spacing if is_inside else 0.0


@_compile
def _interpolate(point: float, x: Array, y: Array) -> tuple[float, float]:
    """The value and the slope of a piecewise linear function, which extends beyond its knots."""
    interior = x[1:-1]
    cell = 0
    for i in range(len(interior)):  # with SIMD, counting is faster than a binary search
        cell += interior[i] <= point
    slope = (y[cell + 1] - y[cell]) / (x[cell + 1] - x[cell])
    return y[cell] + slope * (point - x[cell]), slope


@_compile
def _compute_factor_bases(
    z: Array, rates: Array, steps: ResidualArray, df: float, out: Array
) -> None:
    """The ``AuxiliaryFactor`` at z + step·rates, before it is raised to its power."""
    for chain in range(len(out)):
        out[chain] = df if df > 0 else 1.0
    for j in range(len(z)):
        rate = rates[j]
        for chain in range(len(out)):
            size = abs(z[j, chain] + steps[chain] * rate)
            out[chain] = out[chain] + size * size if df > 0 else max(out[chain], size)


@_compile
def sum_powers(
    residuals: ResidualArray,
    sparse: SparseRates,
    direction: int,
    steps: ResidualArray,
    q: SingleArray,
    buffer: SingleArray,
    out: Array,
) -> None:
    """Σ counts·|residual + step·rate|^q over a direction's rows, to three digits.

    The final Metropolis test corrects the error of the powers, which is a function of the point.
    The rounding of the sums is not, and is about 1e-7 of them. ``buffer`` has two rows.
    """
    chunk_sums = buffer[0]
    magnitudes = buffer[1]
    is_square_root = True
    for chain in range(len(out)):
        out[chain] = 0.0
        is_square_root &= q[chain] == 0.5
    stop = sparse.starts[direction + 1]
    for start in range(sparse.starts[direction], stop, CHUNK_SIZE):
        for chain in range(len(out)):
            chunk_sums[chain] = 0
        for entry in range(start, min(start + CHUNK_SIZE, stop)):
            row = residuals[sparse.rows[entry]]
            rate = sparse.rates[entry]
            count = sparse.counts[entry]
            if is_square_root:
                for chain in range(len(out)):
                    magnitude = np.float32(abs(row[chain] + steps[chain] * rate))
                    chunk_sums[chain] += count * np.sqrt(magnitude)
            else:
                # In one loop, residuals in double precision would halve the SIMD width of powers.
                for chain in range(len(out)):
                    magnitudes[chain] = abs(row[chain] + steps[chain] * rate)
                for chain in range(len(out)):
                    chunk_sums[chain] += count * approximate_power(magnitudes[chain], q[chain])
        for chain in range(len(out)):
            out[chain] += chunk_sums[chain]


@_compile
def _apply_steps(
    chains: SweepChains,
    sparse: SparseRates,
    direction: int,
    feature_rates: Array,
    steps: ResidualArray,
) -> None:
    for j in range(len(feature_rates)):
        feature_rate = feature_rates[j]
        for chain in range(len(steps)):
            chains.features[j, chain] += steps[chain] * feature_rate
    for entry in range(sparse.starts[direction], sparse.starts[direction + 1]):
        row = chains.residuals[sparse.rows[entry]]
        rate = sparse.rates[entry]
        for chain in range(len(steps)):
            row[chain] += steps[chain] * rate
