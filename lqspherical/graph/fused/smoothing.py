"""The width within which the gradient is smoothed, at q < 1 and at q = ∞.

Hamiltonian Monte Carlo is exact under any position-dependent force if the acceptance step uses the
true density (Neal, 2011, "MCMC using Hamiltonian dynamics", section 5.5). A force that is the
gradient of a smoothed density allows longer steps, and adds to the energy error the difference
between the two log densities. The width is the largest that keeps that difference small. It
affects the efficiency of NUTS, and never its stationary distribution.
"""

import numpy as np

from lqspherical.typing import Array

#: The largest standard deviation of the added energy error. From 0.36 on, no step size attains the
#: acceptance rate of 80% to which NUTS is tuned, so the step size would shrink to 0.
MAX_ENERGY_ERROR = 0.15
#: At q = ∞ the gradient is that at q = 1 / width. A tuning value, which keeps that q at 10 or more.
MAX_RIDGE_WIDTH = 0.1
#: The normal approximation of ``compute_cusp_width`` gave 0.8 to 1.6 times the width from posterior
#: draws, with a median of 1.2, on six data sets of 16 to 5,000 rows at q = 0.3, 0.5 and 0.8.
APPROXIMATION_CORRECTION = 0.8
#: The quadrature nodes for the size of a residual, relative to the largest. They are also the
#: candidate widths.
_RELATIVE_SIZES = 2.0 ** np.linspace(-40, 0, 161)


def compute_ridge_width(row_count: int) -> float:
    """The width at q = ∞, where k rows that tie for the maximum add n·width·log k to the error."""
    return min(2 * MAX_ENERGY_ERROR / row_count, MAX_RIDGE_WIDTH)


def compute_cusp_width(residuals: Array, X: Array, q: float) -> float:
    """The width w at q < 1, given the ``residuals`` at a point near the posterior's center.

    Within |e| < w, |e|^q is replaced by the parabola with the same value and slope at w. For
    t = min(|e| / w, 1), that changes the log density −(n/q)·log Σ|e|^q by about

        λ·w^q·(1 + (q/2)(t² − 1) − t^q),   λ = n / (q·Σ|e|^q).

    The variance of the change is summed over rows. The posterior of a row's residual is taken as
    a normal density, with a variance in proportion to its leverage, times its cusp exp(−λ|e|^q).
    """
    row_count, column_count = X.shape
    leverages = np.sum(np.linalg.qr(X).Q ** 2, axis=1)
    error_scale = (np.sum(np.abs(residuals) ** q) / (row_count - column_count)) ** (1 / q)
    sds = error_scale * np.sqrt(leverages)
    rate = row_count / (q * np.sum(np.hypot(residuals, sds) ** q))

    # Equal rows share one cusp. Only the O(√n) rows nearest to a zero residual contribute.
    _, distinct, counts = np.unique(
        np.column_stack([residuals, X]), axis=0, return_index=True, return_counts=True
    )
    can_vary = X[distinct].any(axis=1)
    distinct = distinct[can_vary]
    counts = counts[can_vary]
    order = np.argsort(np.abs(residuals[distinct]) / sds[distinct])
    nearest = order[: 10 + 4 * int(np.sqrt(row_count))]
    means = np.abs(residuals[distinct[nearest], None])
    sds = sds[distinct[nearest], None]
    rates = rate * counts[nearest, None]

    sizes = np.max(means + 4 * sds) * _RELATIVE_SIZES
    log_normal = np.logaddexp(
        -(((sizes - means) / sds) ** 2) / 2, -(((sizes + means) / sds) ** 2) / 2
    )
    log_weights = log_normal - rates * sizes**q + np.log(sizes)
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)

    best_width = 0.0
    for width in sizes[sizes <= means.max()]:
        t = np.minimum(sizes / width, 1)
        change = width**q * (1 + q / 2 * (t**2 - 1) - t**q)
        variances = weights @ change**2 - (weights @ change) ** 2
        if rates[:, 0] ** 2 @ variances > MAX_ENERGY_ERROR**2:
            break
        best_width = width
    return APPROXIMATION_CORRECTION * best_width
