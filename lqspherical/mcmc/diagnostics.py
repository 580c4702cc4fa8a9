"""Diagnostics that compare hundreds of short, independent chains.

ArviZ's ESS is designed for a few long chains without weights. Here the variation between chains
gives the standard errors directly, with weights, and with no estimate of an autocorrelation time.
"""

import numpy as np

from lqspherical.typing import Array

#: A mean change beyond this many standard errors is drift. By chance it has the probability 6e-5.
MAX_DRIFT_Z_SCORE = 4


@np.errstate(all="ignore")
def compute_max_autocorrelation(before: Array, after: Array) -> float:
    """The largest correlation across chains of a statistic with its earlier value.

    Both arrays have the shape (statistic_count, chain_count).
    """
    before = before - before.mean(axis=1, keepdims=True)
    after = after - after.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.vecdot(before, before) * np.vecdot(after, after))
    return float(np.max(np.vecdot(before, after) / norms))


def has_drift(before: Array, after: Array) -> bool:
    """Whether a paired z-test finds that the mean of any statistic has changed."""
    changes = after - before
    standard_errors = (changes.std(axis=1) + 1e-12) / np.sqrt(changes.shape[1])
    return bool(np.any(np.abs(changes.mean(axis=1)) > MAX_DRIFT_Z_SCORE * standard_errors))


def compute_standard_error(influences: Array, weights: Array, chain_count: int) -> float:
    """The standard error of a weighted mean, given its centered terms ``influences``.

    Both arrays are flattened from the shape (draw_count, chain_count).
    """
    chain_sums = (influences * weights).reshape(-1, chain_count).sum(axis=0)
    return float(chain_sums.std() * np.sqrt(chain_count) / weights.sum())
