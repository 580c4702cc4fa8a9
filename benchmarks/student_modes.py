"""The modes of Student errors on contaminated designs, against independent computations.

    python benchmarks/student_modes.py [design count]

With one predictor, the reference is a grid over the intercept, the slope and log σ. With up to 20,
it is the better of two optima, from the fit to the clean rows and from the fit to all rows.
"""

import sys

import numpy as np
from common import print_table
from scipy import optimize, stats

import lqspherical as lq
from lqspherical.student.posterior import StudentPosterior

NU = 3
LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])


def simulate(row_count, predictor_count, rng):
    """Data whose slopes are 1, with a group of 2% to 20% of the rows shifted in x and in y."""
    X = np.column_stack([np.ones(row_count), rng.normal(size=(row_count, predictor_count))])
    noise_sd = rng.uniform(0.15, 0.6)
    y = X[:, 1:].sum(axis=1) + noise_sd * rng.normal(size=row_count)
    count = max(1, round(row_count * rng.uniform(0.02, 0.2)))
    shift = rng.uniform(3, 15)
    X[:count, 1] += shift
    y[:count] += shift * rng.uniform(-1, 0)
    return y, X, count


def compute_slope_cdf(y, x):
    """The slope's posterior CDF at the upper edges of the cells of a grid."""
    slopes = np.arange(-1.8, 1.8, 0.01)
    intercepts = np.arange(-2, 2, 0.035)
    squares = (y - intercepts[:, None, None] - slopes[:, None] * x).astype("f4") ** 2
    log_densities = [
        -len(y) * log_sigma - (NU + 1) / 2 * np.log1p(squares * factor).sum(axis=2, dtype=float)
        for log_sigma in np.arange(-2.8, 1.8, 0.15)
        for factor in [np.float32(np.exp(-2 * log_sigma) / NU)]
    ]
    masses = np.exp(log_densities - np.max(log_densities)).sum(axis=(0, 1))
    return slopes + 0.005, masses.cumsum() / masses.sum()


def compare_with_grid(rng):
    y, X, _ = simulate(rng.integers(20, 70), 1, rng)
    edges, cdf = compute_slope_cdf(y, X[:, 1])
    design = lq.read_design(y, X)
    posterior = StudentPosterior(design, NU)
    wide = posterior.summary().iloc[1]
    narrow = posterior.summary(0.5).iloc[1]
    quantiles = [wide["lower"], narrow["lower"], wide["median"], narrow["upper"], wide["upper"]]
    result = {
        "error": np.abs(np.interp(quantiles, edges, cdf) - LEVELS).max(),
        "has_several_modes": np.sort(posterior.mixture.masses)[:-1].sum() > 0.02,
    }
    # The mass of the start's basin: that between the deepest minima of the density around it.
    densities = np.diff(cdf, prepend=0)
    try:
        start = lq.coordinates.find_dominant_mode(design).coefficients.centre[1]
    except lq.MultimodalPosteriorError:
        return result | {"raised": True, "missed_mass": np.nan}
    index = np.searchsorted(edges, start)
    is_barrier = densities < densities[index] * np.exp(-8)
    basins = np.cumsum(is_barrier)
    return result | {"raised": False, "missed_mass": 1 - densities[basins == basins[index]].sum()}


def compare_with_optima(predictor_count, rng):
    """How far the log density at the dominant mode is below the better reference optimum."""
    y, X, count = simulate(rng.integers(8, 15) * (predictor_count + 1), predictor_count, rng)

    def compute_loss(point):
        errors = (y - X @ point[:-1]) / np.exp(point[-1])
        scores = (NU + 1) * errors / (NU + errors**2)
        residual_count = len(y) - X.shape[1]
        loss = residual_count * point[-1] - stats.t.logpdf(errors, NU).sum()
        return loss, np.append(-scores @ X / np.exp(point[-1]), residual_count - scores @ errors)

    losses = []
    for rows in (slice(count, None), slice(None)):
        beta = np.linalg.lstsq(X[rows], y[rows])[0]
        start = np.append(beta, np.log(np.std(y[rows] - X[rows] @ beta)))
        losses.append(optimize.minimize(compute_loss, start, jac=True).fun)
    modes = StudentPosterior(lq.read_design(y, X), NU).mixture.modes
    shortfall = min(compute_loss(mode.point)[0] for mode in modes) - min(losses)
    return shortfall, losses[0] < losses[1] - 1


if __name__ == "__main__":
    design_count = int(sys.argv[1]) if len(sys.argv) > 1 else 120
    generator = np.random.default_rng(0)
    results = [compare_with_grid(generator) for _ in range(design_count)]
    columns = {name: np.array([result[name] for result in results]) for name in results[0]}
    summary = {
        "designs": design_count,
        "with several modes": columns["has_several_modes"].sum(),
        "largest CDF error": f"{columns['error'].max():.3f}",
        "the model raises": columns["raised"].sum(),
        "largest mass that NUTS cannot reach otherwise": f"{np.nanmax(columns['missed_mass']):.3f}",
    }
    print_table([summary], "One predictor, against a grid")
    rows = []
    for predictors in (2, 5, 10, 20):
        pairs = [compare_with_optima(predictors, generator) for _ in range(design_count // 2)]
        shortfalls, is_clean_better = np.transpose(pairs)
        rows.append(
            {
                "predictors": predictors,
                "designs": len(pairs),
                "least squares leads to the wrong mode": int(is_clean_better.sum()),
                "best mode missed": int((shortfalls > 0.05).sum()),
            }
        )
    print_table(rows, "Several predictors, against optima from known starts")
