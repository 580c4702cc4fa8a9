"""The fraction of tied rows above which the exact-data posterior is unreliable."""

import numpy as np

MIN_COVERAGE = 0.90

#: The tied fraction of a sample at which coverage falls to ``MIN_COVERAGE``, by q and by the
#: number of rows; 1 if it never does. From ``python benchmarks/tie_thresholds.py``, except that
#: q=2 is 1 by definition.
THRESHOLD_ROW_COUNTS = (10, 30, 100, 300, 1000, 3000)
MAX_TIED_FRACTIONS: dict[float, tuple[float, ...]] = {
    0.25: (0.07, 0.041, 0.023, 0.011, 0.0046, 0.0021),
    0.5: (0.2, 0.13, 0.079, 0.044, 0.021, 0.011),
    0.75: (0.32, 0.22, 0.13, 0.077, 0.046, 0.026),
    1: (0.42, 0.3, 0.2, 0.12, 0.069, 0.041),
    1.25: (0.53, 0.42, 0.28, 0.2, 0.12, 0.078),
    1.5: (1, 0.54, 0.43, 0.31, 0.21, 0.14),
    1.75: (1, 1, 0.59, 0.5, 0.39, 0.3),
    2: (1, 1, 1, 1, 1, 1),
    3: (1, 0.6, 0.58, 0.55, 0.51, 0.5),
    4: (0.55, 0.59, 0.49, 0.46, 0.42, 0.42),
    8: (0.5, 0.29, 0.23, 0.23, 0.2, 0.2),
    16: (0.37, 0.18, 0.11, 0.099, 0.094, 0.079),
    np.inf: (0.36, 0.1, 0.03, 0.011, 0.0035, 0.00088),
}
#: The same for Student-t errors with 3 degrees of freedom.
MAX_STUDENT_TIED_FRACTIONS = (1, 0.54, 0.53, 0.49, 0.47, 0.43)


def get_max_tied_fraction(q: float, row_count: float) -> float:
    """Interpolate ``MAX_TIED_FRACTIONS`` in logs, and extrapolate it to larger ``row_count``."""
    exponents = np.array(list(MAX_TIED_FRACTIONS))[::-1]
    logs = [_interpolate_log_fraction(MAX_TIED_FRACTIONS[value], row_count) for value in exponents]
    if q > exponents[1]:  # the threshold falls as a power of q, until it reaches that of q = ∞
        slope = (logs[1] - logs[2]) / np.log(exponents[1] / exponents[2])
        return float(np.exp(max(logs[1] + slope * np.log(q / exponents[1]), logs[0])))
    return float(np.exp(np.interp(-np.log(q), -np.log(exponents[1:]), logs[1:])))


def get_max_student_tied_fraction(nu: float, row_count: float) -> float:
    """The threshold at ν=3, scaled by ν / (ν + 1), the fraction at which ties make it improper."""
    log_fraction = _interpolate_log_fraction(MAX_STUDENT_TIED_FRACTIONS, row_count)
    return float(np.exp(log_fraction) * nu / (nu + 1) / 0.75)


def _interpolate_log_fraction(fractions: tuple[float, ...], row_count: float) -> float:
    log_counts = np.log(THRESHOLD_ROW_COUNTS)
    log_fractions = np.log(fractions)
    slope = (log_fractions[-1] - log_fractions[-3]) / (log_counts[-1] - log_counts[-3])
    excess = max(np.log(row_count) - log_counts[-1], 0)
    return float(np.interp(np.log(row_count), log_counts, log_fractions) + slope * excess)
