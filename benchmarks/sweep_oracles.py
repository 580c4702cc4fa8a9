"""Independent references for the sweep, and its comparisons within Monte Carlo error."""

import arviz as az
import numpy as np
from scipy import optimize, sparse, special

#: A full sweep makes about 50,000 comparisons, of which this many standard errors fail 0.002.
Z = 5.5
#: A Monte Carlo summary has an error of 0.01 sd, which is that of this many independent draws.
SUMMARY_ESS = 10_000
LEVELS = {"lower": 0.025, "median": 0.5, "upper": 0.975}
GRID_SIZE = 241


def compute_check_loss(residuals, level):
    return np.sum(residuals * (level - (residuals < 0)))


def minimize_check_loss(y, X, level):
    """The minimum of the quantile regression loss, by HiGHS on the dual linear program."""
    basis = np.linalg.qr(X)[0]
    residuals = y - basis @ (basis.T @ y)
    scale = np.abs(residuals).mean()
    result = optimize.linprog(
        -residuals / scale,
        A_eq=sparse.csr_array(basis.T),
        b_eq=np.zeros(X.shape[1]),
        bounds=(level - 1, level),
    )
    assert result.success, result.message
    return -result.fun * scale


def minimize_norm_sum(Y, X):
    """The smallest sum of the rows' Euclidean residual norms that SciPy's BFGS reaches."""
    basis = np.linalg.qr(X)[0]
    scale = np.linalg.norm(Y, axis=1).mean() or 1.0

    def compute_loss(coefficients):
        residuals = Y / scale - basis @ coefficients.reshape(X.shape[1], -1)
        norms = np.linalg.norm(residuals, axis=1) + 1e-300
        return norms.sum(), -(basis.T @ (residuals / norms[:, None])).ravel()

    start = np.full(X.shape[1] * Y.shape[1], 1e-3)
    return scale * optimize.minimize(compute_loss, start, jac=True).fun


def integrate_on_grid(y, X, q, center, covariance):
    """The mean and sd of v_q(y − Xβ)^−n at d ≤ 2, on a grid that widens into the tails.

    ``center`` and ``covariance`` only position the grid, which extends for 400 sd.
    """
    n, d = X.shape
    axis = np.linspace(-6.7, 6.7, GRID_SIZE if d == 2 else 20 * GRID_SIZE)
    nodes = np.stack(np.meshgrid(*[axis] * d), axis=-1).reshape(-1, d)
    beta = center + np.sinh(nodes) @ np.linalg.cholesky(covariance).T
    log_weights = np.log(np.cosh(nodes)).sum(axis=1)
    for block in np.array_split(np.arange(len(beta)), 1 + len(beta) * n // 10**6):
        log_weights[block] -= n * np.log(np.linalg.norm(y - beta[block] @ X.T, q, axis=1))
    weights = special.softmax(log_weights)
    mean = weights @ beta
    return mean, np.sqrt(weights @ (beta - mean) ** 2)


def assert_quantile(draws, value, level, label, summary_ess=SUMMARY_ESS):
    """``value`` is the ``level`` quantile of draws over (chain, draw), which may have atoms."""
    rounding = 1e-9 * abs(value) + 1e-9 * np.ptp(draws)
    ess = min(az.ess(draws), draws.size) if np.ptp(draws) else draws.size
    tolerance = Z * np.sqrt(level * (1 - level) * (1 / ess + 1 / summary_ess))
    below = np.mean(draws < value - rounding)
    at_most = np.mean(draws <= value + rounding)
    assert below - tolerance <= level <= at_most + tolerance, (
        f"{label}: {value:.6g} should be the {level} quantile, but is at {below:.3f} in the draws"
    )


def assert_summary_matches_draws(summary, draws, columns=tuple(LEVELS), summary_ess=SUMMARY_ESS):
    """``draws`` is over (chain, draw, row of ``summary``). Rows without an interval are skipped."""
    for index, (name, row) in enumerate(summary.iterrows()):
        if not np.isnan(row["lower"]):
            for column in columns:
                label = f"{name} {column}"
                assert_quantile(draws[..., index], row[column], LEVELS[column], label, summary_ess)
