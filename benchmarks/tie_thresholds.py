"""The fraction of tied rows at which treating rounded data as exact covers only 90%.

The script prints the table in lqspherical/marginal/interval/thresholds.py. For each error
distribution and n it simulates rounded samples of a location, integrates the exact-data posterior
on a grid, and bisects on the rounding step. The unit of length is the step, and the location is
uniform in (0, 1).

    python benchmarks/tie_thresholds.py [replications]
"""

import sys

import numpy as np
from scipy import stats

EXPONENTS = [0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 3, 4, 8, 16, np.inf]
STUDENT_DF = 3
ROW_COUNTS = [10, 30, 100, 300, 1000, 3000]
TARGET_COVERAGE = 0.90
PHASE_COUNT = 50
BISECTION_COUNT = 8
MAX_CENTRAL_PROBABILITY = 0.7


def build_grid(q):
    """Values of the location. Below q=1 they cluster at the integers, where the cusps are."""

    def subdivide(cells, node_count):
        t = np.arange(node_count) / node_count
        exponent = 3 if q < 1 else 1
        return np.add.outer(cells, t**exponent / (t**exponent + (1 - t) ** exponent)).ravel()

    outer = np.geomspace(21, 2000, 30)
    parts = [subdivide(np.arange(-1, 2), 100), subdivide(np.arange(-20, 21), 8), outer, -outer]
    return np.unique(np.concatenate(parts))


def simulate_counts(errors, row_count, replications, rng):
    """The true locations, the recorded values, and each value's count in each sample."""
    radius = int(np.ceil(errors.isf(1e-4 / row_count))) + 2
    values = np.arange(-min(radius, 1500), min(radius, 1500) + 1.0)
    has_long_tails = radius > 4 * errors.isf(0.25)
    if radius > 100 and has_long_tails:  # distant cells hardly affect the posterior
        distant = np.unique(np.rint(np.geomspace(100, radius, 150)))
        values = np.unique(np.r_[-distant, np.arange(-100, 101), distant])
    locations = (np.arange(PHASE_COUNT) + 0.5) / PHASE_COUNT
    edges = np.r_[-np.inf, (values[1:] + values[:-1]) / 2, np.inf]
    probabilities = np.diff(errors.cdf(edges - locations[:, None]), axis=1).clip(0)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    size = (replications // PHASE_COUNT, PHASE_COUNT)
    counts = rng.multinomial(row_count, probabilities, size).reshape(-1, len(values))
    return np.resize(locations, len(counts)), values, counts.astype(float)


def compute_log_posteriors(q, scale, values, counts, grid):
    """The log posterior of each sample on the grid. ``q=None`` is Student's t."""
    distances = np.abs(values[:, None] - grid) / scale
    row_count = counts[0].sum()
    if q is None:
        total = np.full((len(counts), len(grid)), -np.inf)
        for log_tau in np.linspace(-1.5, 2.5, 30):
            log_terms = np.log1p((np.exp(log_tau) * distances) ** 2 / STUDENT_DF)
            log_likelihoods = row_count * log_tau - (STUDENT_DF + 1) / 2 * counts @ log_terms
            total = np.logaddexp(total, log_likelihoods)
        return total
    if q == np.inf:
        first = (counts > 0).argmax(axis=1)
        last = len(values) - 1 - (counts[:, ::-1] > 0).argmax(axis=1)
        return -row_count * np.log(np.maximum(distances[first], distances[last]))
    return -row_count / q * np.log(counts @ distances**q)


def measure_coverage(q, central_probability, row_count, replications):
    """The coverage, and the mean fraction of the other rows that equal the sample median."""
    if q is None:
        family = stats.t(STUDENT_DF)
    elif q == np.inf:
        family = stats.uniform(-1, 2)
    else:
        family = stats.gennorm(q)
    scale = 0.5 / family.isf((1 - central_probability) / 2)
    errors = (
        stats.uniform(-scale, 2 * scale) if q == np.inf else family.dist(*family.args, 0, scale)
    )
    rng = np.random.default_rng(0)
    locations, values, counts = simulate_counts(errors, row_count, replications, rng)
    is_proper = counts.max(axis=1) < (0.75 if q is None else 1) * row_count
    locations = locations[is_proper]
    counts = counts[is_proper]

    grid = build_grid(q or 2)
    log_posteriors = compute_log_posteriors(q, scale, values, counts, grid)
    densities = np.exp(log_posteriors - log_posteriors.max(axis=1, keepdims=True))
    masses = np.cumsum((densities[:, 1:] + densities[:, :-1]) * np.diff(grid), axis=1)
    pairs = zip(locations, masses, strict=True)
    levels = np.array([np.interp(location, grid[1:], row) / row[-1] for location, row in pairs])
    medians = (np.cumsum(counts, axis=1) >= row_count / 2).argmax(axis=1)
    tied_counts = counts[np.arange(len(counts)), medians] - 1
    return np.mean(np.abs(levels - 0.5) < 0.475), tied_counts.mean() / (row_count - 1)


def find_threshold(q, row_count, replications):
    """The tied fraction at which the coverage is ``TARGET_COVERAGE``, or 1 if it stays above."""
    low = 0.5 / row_count
    high = MAX_CENTRAL_PROBABILITY
    if measure_coverage(q, high, row_count, replications)[0] >= TARGET_COVERAGE:
        return 1.0
    for _ in range(BISECTION_COUNT):
        middle = np.sqrt(low * high)
        coverage, tied_fraction = measure_coverage(q, middle, row_count, replications)
        if coverage >= TARGET_COVERAGE:
            low = middle
        else:
            high = middle
    return tied_fraction


def main():
    replications = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    print(f"Standard error of each coverage: {np.sqrt(0.09 / replications):.3f}\n")
    print("| Errors | " + " | ".join(f"n={n}" for n in ROW_COUNTS) + " |")
    print("|---" * (len(ROW_COUNTS) + 1) + "|")
    for q in [*EXPONENTS, None]:
        label = f"Student, ν={STUDENT_DF}" if q is None else f"q={q:g}"
        cells = [f"{find_threshold(q, n, replications):.2g}" for n in ROW_COUNTS]
        print(f"| {label} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
