"""Faults that means of bounded statistics cannot detect: outlying draws and duplicated draws.

The constants are tuning values, whose false alarm rate and power are measured by
benchmarks/check_calibration.py.
"""

import numpy as np

from lqspherical.typing import Array

#: Hill's estimator of the tail index uses this many extreme reference draws, ...
TAIL_DRAW_COUNT = 50
#: ... if more than this many are distinct. Atoms imply nothing about the tail beyond them.
MIN_DISTINCT_TAIL_DRAWS = 10
#: The assumed reciprocal tail index is the estimate times this, plus at most the increment.
TAIL_INFLATION_FACTOR = 3
MAX_TAIL_INCREMENT = 0.7
#: Autocorrelated reference draws reach as far as this many times fewer independent ones.
REFERENCE_AUTOCORRELATION_TIME = 2

#: Chains are duplicates if their increments' signs correlate by this many standard errors, ...
DUPLICATE_CHAIN_Z = 7
#: ... with the threshold on the correlation kept within these limits.
DUPLICATE_CORRELATION_LIMITS = (0.3, 0.999)
#: Draws are rounded if this fraction of the gaps between them equal the smallest gap.
MIN_GRID_GAP_FRACTION = 0.05


def compute_outlier_p_value(chains: Array, reference: Array, *, exact: bool) -> tuple[float, float]:
    """The fraction of draws outside the reference's range, and a conservative p-value for them.

    A correct chain may stay in a tail for long, so only the peak of each excursion from the central
    half counts. Beyond the reference's extreme, the tail is assumed to be Pareto, and far heavier
    than its last draws suggest. So one absurd draw is significant, and so are several distant ones.
    """
    lower_quartile, median, upper_quartile = np.quantile(reference, [0.25, 0.5, 0.75])
    starts_excursion = (lower_quartile <= chains) & (chains <= upper_quartile)
    starts_excursion[:, 0] = True
    expected_beyond_range = chains.size / reference.size
    if not exact:
        expected_beyond_range *= REFERENCE_AUTOCORRELATION_TIME

    fraction = 0.0
    p_value = 1.0
    for sign in (1, -1):
        tail = np.sort(sign * (reference - median))[-TAIL_DRAW_COUNT - 1 :]
        distances = sign * (chains.ravel() - median)
        fraction += float(np.mean(distances > tail[-1]))
        peaks = np.maximum.reduceat(distances, np.flatnonzero(starts_excursion))
        peaks = np.sort(peaks[peaks > tail[-1]])[::-1]

        expected = np.full(len(peaks), expected_beyond_range)
        if tail[0] > 0 and len(np.unique(tail)) > MIN_DISTINCT_TAIL_DRAWS:
            hill = np.mean(np.log(tail[1:] / tail[0]))
            reciprocal_index = min(TAIL_INFLATION_FACTOR * hill, hill + MAX_TAIL_INCREMENT)
            expected *= (tail[-1] / peaks) ** (1 / reciprocal_index)

        # The count beyond a point is geometric. Bonferroni weights 1 / (2k(k + 1)) sum to one.
        k = np.arange(1, len(peaks) + 1)
        adjusted = 2 * k * (k + 1) * (expected / (1 + expected)) ** k
        p_value = np.min(adjusted, initial=p_value)
    return fraction, p_value


def find_duplicate_chains(draws: Array) -> tuple[int, int] | None:
    """Two chains among (quantity, chain, draw) whose increments are significantly correlated."""
    quantity_count, chain_count, draw_count = draws.shape
    if not quantity_count or chain_count < 2:
        return None
    signs = np.sign(np.diff(draws, axis=2)).transpose(1, 0, 2).reshape(chain_count, -1)
    norms = np.maximum(np.linalg.norm(signs, axis=1), 1)
    correlations = np.triu(np.abs(signs @ signs.T) / np.outer(norms, norms), 1)
    threshold = np.clip(DUPLICATE_CHAIN_Z / np.sqrt(draw_count), *DUPLICATE_CORRELATION_LIMITS)
    if correlations.max() <= threshold:
        return None
    first, second = np.unravel_index(correlations.argmax(), correlations.shape)
    return int(first), int(second)


def compute_duplication_factor(draws: Array, reference: Array) -> float:
    """The factor by which recurring values, as after resampling, reduce the effective size.

    A value that repeats consecutively is autocorrelation, and is not counted. Nor are the
    recurrences that atoms or rounding explain.
    """
    factors = []
    for chains, reference_values in zip(draws, reference, strict=True):
        visits = chains[np.diff(chains, axis=1, prepend=np.nan) != 0]
        values, counts = np.unique(visits, return_counts=True)
        gaps = np.diff(values)
        if len(gaps) < 2 or np.mean(gaps < 1.01 * gaps.min()) >= MIN_GRID_GAP_FRACTION:
            continue
        atom_counts = np.unique(reference_values, return_counts=True)[1]
        tie_probability = (atom_counts @ (atom_counts - 1)) / len(reference_values) ** 2
        factors.append(counts @ counts / len(visits) / (1 + len(visits) * tie_probability))
    return float(max(1.0, min(factors, default=1.0)))
