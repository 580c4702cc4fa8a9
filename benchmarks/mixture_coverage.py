"""Coverage and size of 95% ellipsoids for the median: the mixture beside the Bayesian bootstrap.

    python benchmarks/mixture_coverage.py [--runs 100] [--sizes 50 200 1000] [--columns 1 2 4]

``--runs`` is the number of samples at the smallest size; it falls as 1 / √n. Each mixture is one
chain of 1,500 sweeps after its warm-up, with no test of convergence; ``sample`` runs 8,000 or more.
Its Monte Carlo error lowers the coverage slightly.
"""

import argparse
import functools
import itertools

import numpy as np
import pandas as pd
import xarray as xr
from common import print_table

import lqspherical as lq
from lqspherical.dirichlet.mixture.chains import GibbsSampler
from lqspherical.dirichlet.mixture.truncation import MAX_KERNEL_COUNT

CONCENTRATION = 2.0
POPULATION_SIZE = 1_000_000
DRAW_COUNT = 375
THINNING = 4


def draw_normal(rng, n, k):
    """Correlations of one half."""
    return rng.normal(size=(n, k)) + rng.normal(size=(n, 1))


def draw_student(rng, n, k):
    return draw_normal(rng, n, k) / np.sqrt(rng.chisquare(2, (n, 1)) / 2)


def draw_lognormal(rng, n, k):
    return rng.lognormal(0, 2, (n, k))


def draw_gamma(rng, n, k):
    return rng.gamma(2, size=(n, k))


def draw_bimodal(rng, n, k):
    """35% of the rows are shifted by 4 in every column."""
    return rng.normal(size=(n, k)) + 4 * (rng.random((n, 1)) < 0.35)


DISTRIBUTIONS = {
    "normal": draw_normal,
    "t₂": draw_student,
    "lognormal(0, 2)": draw_lognormal,
    "gamma(2)": draw_gamma,
    "bimodal": draw_bimodal,
}


def compute_mixture_region(x, rng):
    median_direction = np.zeros((1, x.shape[1]))
    sampler = GibbsSampler(x, median_direction, q=2.0, p=2.0, concentration=CONCENTRATION)
    kernel_count = lq.truncation(CONCENTRATION, None)
    chains = sampler.warm_up([rng], kernel_count=kernel_count, max_kernel_count=MAX_KERNEL_COUNT)
    theta = sampler.run_chains(chains, draw_count=DRAW_COUNT, thinning=THINNING).theta
    draws = xr.DataArray(theta[:, :, 0], dims=("chain", "draw", "feature"))
    return lq.credible_ellipsoid(draws, degrees_of_freedom=len(x) - 1)


def compute_bootstrap_region(x, rng):
    options = {"chains": 1, "cores": 1, "progressbar": False, "random_seed": rng}
    return lq.credible_ellipsoid(lq.sample_spatial_median(x, draws=DRAW_COUNT, **options))


@functools.cache
def compute_true_median(name, k):
    return lq.spatial_median(DISTRIBUTIONS[name](np.random.default_rng(k), POPULATION_SIZE, k))


def simulate_cell(name, n, k, run_count, seed):
    """A record for each sample."""
    draw = DISTRIBUTIONS[name]
    truth = compute_true_median(name, k)
    rng = np.random.default_rng([seed, list(DISTRIBUTIONS).index(name), n, k])
    for _ in range(run_count):
        x = draw(rng, n, k)
        mixture = compute_mixture_region(x, rng)
        bootstrap = compute_bootstrap_region(x, rng)
        yield {
            "distribution": name,
            "n": n,
            "k": k,
            "mixture": mixture.contains(truth),
            "bootstrap": bootstrap.contains(truth),
            "log_size": np.log(mixture.volume / bootstrap.volume) / k,
        }


def print_coverage(records, by):
    rows = []
    for labels, group in records.groupby(by, sort=False):
        coverage = group["mixture"].mean()
        standard_error = np.sqrt(coverage * (1 - coverage) / len(group))
        rows.append(
            dict(zip(by, labels, strict=True))
            | {
                "samples": len(group),
                "mixture, %": f"{100 * coverage:.1f} ± {100 * standard_error:.1f}",
                "bootstrap, %": f"{100 * group['bootstrap'].mean():.1f}",
                "diameter ratio": f"{np.exp(group['log_size'].mean()):.2f}",
            }
        )
    print_table(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 200, 1000])
    parser.add_argument("--columns", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    records = []
    for n, k, name in itertools.product(arguments.sizes, arguments.columns, DISTRIBUTIONS):
        run_count = round(arguments.runs * np.sqrt(min(arguments.sizes) / n))
        records += simulate_cell(name, n, k, run_count, arguments.seed)
        if name == list(DISTRIBUTIONS)[-1]:
            finished = pd.DataFrame(records[-run_count * len(DISTRIBUTIONS) :])
            print_coverage(finished, ["n", "k", "distribution"])
    for by in (["n", "k"], ["distribution"], ["k"], ["n"]):
        print_coverage(pd.DataFrame(records), by)


if __name__ == "__main__":
    main()
