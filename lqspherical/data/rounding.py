"""The grid of a rounded response, and the limits at which its values accumulate."""

import numpy as np
from scipy import special

from lqspherical.typing import Array

#: The distance from a grid point that is still on it, as a fraction of the step. Thirds that are
#: written with two decimals differ from their grid by up to 0.02 steps.
GRID_TOLERANCE = 0.025
#: The rounding error allowed in a float64, in machine epsilons: a few arithmetic operations.
FLOAT64_ERROR_MULTIPLE = 8
#: A step is inferred only if it is this multiple of the storage error. An unrounded value then
#: lies within two errors of the grid with a probability of at most 4 / 40.
MIN_STEP_TO_ERROR_RATIO = 40
#: The grid's offset and step are fitted, so 7 unrounded values lie on it by chance with a
#: probability of the order of (2 × GRID_TOLERANCE)**4, which is under 1e-5.
MIN_APPROXIMATE_GRID_VALUES = 7
#: The smallest gap between values is tried as up to this many steps. A tuning value: data with
#: wider gaps have few ties, so their step has little effect.
MAX_STEPS_IN_SMALLEST_GAP = 12
#: The count at an extreme is compared with the largest count of this many adjacent values, and is
#: an accumulation if its Poisson tail probability at that rate is below the second constant. They
#: are tuning values: without other ties, 6 equal extreme values are an accumulation.
ADJACENT_VALUE_COUNT = 3
MAX_ACCUMULATION_PROBABILITY = 1e-3


def compute_storage_error(values: Array) -> Array:
    """Bound the error of each finite value from its storage as a float64 or, earlier, a float32."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    # Integers and short binary fractions are exact in float32, and show nothing of the storage.
    is_short_fraction = values * 64 % 1 == 0
    if (single == values).all() and not is_short_fraction.all():
        return np.spacing(np.abs(single)).astype(float)
    return FLOAT64_ERROR_MULTIPLE * np.finfo(float).eps * np.abs(values)


def compute_grid_distance(values: Array, origin: Array | float, step: Array | float) -> Array:
    """Compute the distance of each value from the nearest point ``origin + k * step``."""
    multiples = (values - origin) / step
    return np.abs(multiples - np.rint(multiples)) * step


def infer_resolution(values: Array) -> float:
    """Infer the largest step of a grid, with any offset, that contains all values.

    NaN is ignored. The result is 0 if the values are constant or lie on no grid.
    """
    distinct, _, error = _count_distinct_values(values)
    if len(distinct) < 2:
        return 0.0
    gaps = np.diff(distinct)
    decimal_step = _find_decimal_step(distinct, error)

    # A grid of thirds, or of converted units, may be written with a few decimals.
    if len(distinct) >= MIN_APPROXIMATE_GRID_VALUES:
        step = _refine_step(gaps, gaps[gaps < 1.5 * gaps.min()].mean())
        is_coarser = step > max(1.5 * decimal_step, MIN_STEP_TO_ERROR_RATIO * error)
        if is_coarser and _is_on_grid(distinct, step, GRID_TOLERANCE * step):
            return step
    if decimal_step:
        return decimal_step

    for step_count in range(1, MAX_STEPS_IN_SMALLEST_GAP + 1):
        step = _refine_step(gaps, gaps.min() / step_count)
        if step > MIN_STEP_TO_ERROR_RATIO * error and _is_on_grid(distinct, step, 2 * error):
            return step
    return 0.0


def infer_censor_limits(values: Array) -> tuple[float | None, float | None]:
    """Return the minimum and the maximum, each only if the values accumulate there.

    NaN is ignored. An extreme that is not much more frequent than its neighbours gives ``None``.
    """
    distinct, counts, _ = _count_distinct_values(values)
    if len(distinct) < 2:
        return None, None
    lower = float(distinct[0]) if _is_accumulation(counts) else None
    upper = float(distinct[-1]) if _is_accumulation(counts[::-1]) else None
    return lower, upper


def _count_distinct_values(values: Array) -> tuple[Array, Array, float]:
    """Count the values that differ by more than their storage error, which is also returned."""
    ordered = np.sort(np.asarray(values, dtype=float), axis=None)
    ordered = ordered[np.isfinite(ordered)]
    if not len(ordered):
        return ordered, ordered, 0.0
    error = float(compute_storage_error(ordered).max())
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > error)
    return ordered[starts], np.diff(starts, append=len(ordered)).astype(float), error


def _find_decimal_step(distinct: Array, error: float) -> float:
    """Find the greatest common divisor of differences that have few decimals, or 0."""
    differences = distinct - distinct[0]
    exponent = int(np.ceil(np.log10(differences[-1])))
    while 10.0**exponent > MIN_STEP_TO_ERROR_RATIO * error:
        if _is_on_grid(distinct, 10.0**exponent, 2 * error):
            multiples = np.rint(differences / 10.0**exponent).astype(np.int64)
            return float(f"{np.gcd.reduce(multiples)}e{exponent}")
        exponent -= 1
    return 0.0


def _refine_step(gaps: Array, step: float) -> float:
    return float(gaps.sum() / np.rint(gaps / step).sum())


def _is_on_grid(distinct: Array, step: float, tolerance: float) -> bool:
    return bool(compute_grid_distance(distinct, distinct[0], step).max() <= tolerance)


def _is_accumulation(counts: Array) -> bool:
    rate = counts[1 : 1 + ADJACENT_VALUE_COUNT].max()
    tail_probability = special.gammainc(counts[0], rate)  # P(Poisson(rate) >= counts[0])
    return bool(tail_probability < MAX_ACCUMULATION_PROBABILITY)
