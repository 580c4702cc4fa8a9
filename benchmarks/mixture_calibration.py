"""Simulation-based calibration of the mixture's Gibbs sampler (Talts and others, 2018).

    python benchmarks/mixture_calibration.py [--runs 300]

A mixture is drawn from the prior, rows are drawn from it, and a chain starts where the library
would start it. If the sampler is right, the rank of a true value among its draws is uniform. The
library estimates the prior's coordinates from the rows; here they are fixed, as the method needs.
"""

import argparse

import numpy as np
from common import print_table
from scipy import stats

from lqspherical.dirichlet.mixture.base_measure import build_base_measure
from lqspherical.dirichlet.mixture.chains import draw_initial_mixture
from lqspherical.dirichlet.mixture.density import Mixture, compute_log_densities, split_into_tiles
from lqspherical.dirichlet.mixture.gibbs import Target, run_sweeps
from lqspherical.dirichlet.mixture.theta import ThetaSolver

ROW_COUNT = 30
KERNEL_COUNT = 20
CONCENTRATION = 2.0
MIN_WIDTH = 0.02
WARMUP_DRAW_COUNT = 10
DRAW_COUNT = 19
THINNING = 30


def simulate_data(k, q, rng):
    """A mixture from the prior of ``models.dp_mixture``, its rows, and its number of clusters."""
    kernel = stats.gennorm(q, scale=2 ** (1 / q))
    sticks = np.append(rng.beta(1, CONCENTRATION, KERNEL_COUNT - 1), 1)
    weights = sticks * np.cumprod(np.append(1, 1 - sticks[:-1]))
    position = rng.logistic(size=(KERNEL_COUNT, k))
    width = rng.gamma(4, 1 / (12 * kernel.std()), (KERNEL_COUNT, k))
    triangle = np.eye(k) + np.tril(rng.normal(0, 0.4, (KERNEL_COUNT, k, k)), -1)
    tau = triangle / (MIN_WIDTH + np.cosh(position) * width)[:, None, :]
    mixture = Mixture(weights, np.sinh(position), tau)
    labels = rng.choice(KERNEL_COUNT, ROW_COUNT, p=weights)
    residuals = kernel.rvs((ROW_COUNT, k, 1), random_state=rng)
    rows = mixture.mu[labels] + np.linalg.solve(tau[labels], residuals)[..., 0]
    return mixture, rows, len(set(labels))


def compute_ranks(k, q, solve_theta, rng):
    truth, rows, cluster_count = simulate_data(k, q, rng)
    tiles = split_into_tiles(rows)
    target = Target(rows, tiles, build_base_measure(q, np.full(k, MIN_WIDTH)), CONCENTRATION, q)
    size = WARMUP_DRAW_COUNT + DRAW_COUNT
    draws = Mixture(*(np.empty((size, *values.shape)) for values in truth))
    counts = np.empty(size, np.intp)
    run_sweeps(
        target, draw_initial_mixture(target, KERNEL_COUNT, rng), THINNING, draws, counts, rng
    )

    # The truth comes first, and then the draws after the warm-up.
    pairs = zip(truth, draws, strict=True)
    both = Mixture(*(np.concatenate([true[None], drawn[-DRAW_COUNT:]]) for true, drawn in pairs))
    quantities = {
        "θ₁": solve_theta(both)[:, 0, 0],
        "log likelihood": compute_log_densities(tiles, both, q)[:ROW_COUNT].sum(axis=0),
        "clusters": np.append(cluster_count, counts[-DRAW_COUNT:]) + rng.random(1 + DRAW_COUNT),
        "first weight": both.weights[:, 0],
    }
    return {name: np.sum(values[1:] < values[0]) for name, values in quantities.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    run_count = parser.parse_args().runs
    rng = np.random.default_rng(0)
    table = []
    for k, q in [(1, 2.0), (2, 1.0), (2, 4.0), (4, 2.0)]:
        solve_theta = ThetaSolver(rng.normal(size=(ROW_COUNT, k)), np.zeros((1, k)), q=q, p=2.0)
        ranks = [compute_ranks(k, q, solve_theta, rng) for _ in range(run_count)]
        row = {"k": k, "q": f"{q:g}"}
        for name in ranks[0]:
            counts = np.bincount([run[name] // 2 for run in ranks], minlength=10)
            row[name] = f"{stats.chisquare(counts).pvalue:.3f}"
        table.append(row)
    print_table(table, f"p-values of χ² tests that {run_count} ranks are uniform over 10 bins")


if __name__ == "__main__":
    main()
