"""The coverage of 95% credible ellipsoids for the spatial median, under the default prior.

python benchmarks/ellipsoid_coverage.py [--runs 300] [--cases 0 1 ...]
"""

import argparse
from functools import cache
from typing import NamedTuple

import numpy as np
from common import print_table

import lqspherical as lq

DRAW_COUNT = 1000
ROWS_PER_CLUSTER = 8
#: The sample that stands for a population. Its median errs by under 3% of a posterior sd.
POPULATION_SIZE = 300_000


def draw_normal(rng, n, k):
    """Unit variances and correlations of one half."""
    return (rng.normal(size=(n, k)) + rng.normal(size=(n, 1))) / np.sqrt(2)


def draw_spherical(rng, n, k):
    return rng.normal(size=(n, k))


def draw_cauchy(rng, n, k):
    return draw_normal(rng, n, k) / np.abs(rng.normal(size=(n, 1)))


def draw_exponential(rng, n, k):
    return rng.exponential(size=(n, k))


DISTRIBUTIONS = {
    "spherical normal": draw_spherical,
    "correlated normal": draw_normal,
    "Cauchy": draw_cauchy,
    "exponential": draw_exponential,
}


class Case(NamedTuple):
    """A row of the table. ``size`` counts clusters if ``design`` is "clusters", or else rows."""

    size: int
    k: int
    distribution: str = "spherical normal"
    p: float = 2
    affine: bool = False
    u_length: float = 0
    design: str = "rows"


CASES = [
    Case(20, 2, "correlated normal"),
    Case(100, 3, "correlated normal"),
    Case(20, 3, "exponential"),
    Case(20, 3, "Cauchy"),
    Case(20, 8),
    Case(50, 10),
    Case(50, 20),
    Case(100, 50),
    Case(30, 20, p=1),
    Case(20, 3, "correlated normal", p=3),
    Case(50, 6, "correlated normal", affine=True),
    Case(21, 2, u_length=0.75),
    Case(55, 2, u_length=0.9),
    Case(20, 4, u_length=0.9),
    Case(6, 2, design="clusters"),
    Case(20, 8, design="clusters"),
    Case(100, 2, "correlated normal", design="survey"),
    Case(100, 3, "correlated normal", affine=True),
]


def get_options(case):
    return {"p": case.p, "affine": case.affine, "u": case.u_length * np.eye(case.k)[0]}


@cache
def compute_true_median(case):
    if case.distribution != "exponential" and case.u_length == 0:
        return np.zeros(case.k)
    x = DISTRIBUTIONS[case.distribution](np.random.default_rng(0), POPULATION_SIZE, case.k)
    return lq.spatial_median(x, **get_options(case))


def simulate(case, rng):
    """Return the rows, and the arguments that describe how they were sampled."""
    draw = DISTRIBUTIONS[case.distribution]
    if case.design == "clusters":  # with a correlation of one half within each
        cluster = np.arange(case.size).repeat(ROWS_PER_CLUSTER)
        x = draw(rng, case.size, case.k)[cluster] + draw(rng, len(cluster), case.k)
        return x, {"cluster": cluster}
    if case.design == "survey":  # rows with a positive first entry are four times as likely
        x = draw(rng, round(case.size / 0.625), case.k)
        probabilities = np.where(x[:, 0] > 0, 1, 0.25)
        is_sampled = rng.random(len(x)) < probabilities
        return x[is_sampled], {"weights": 1 / probabilities[is_sampled]}
    return draw(rng, case.size, case.k), {}


def check_regions(case, rng):
    """Return whether the corrected region covers, and whether the paper's does."""
    x, design = simulate(case, rng)
    theta = lq.sample_spatial_median(
        x, draws=DRAW_COUNT, chains=1, cores=1, random_seed=rng, **get_options(case), **design
    ).posterior["theta"]
    regions = [lq.credible_ellipsoid(theta, degrees_of_freedom=df) for df in (None, np.inf)]
    return [region.contains(compute_true_median(case)) for region in regions]


def main(run_count, indexes):
    rows = []
    for index in indexes:
        case = CASES[index]
        rng = np.random.default_rng([100, index])
        corrected, uncorrected = np.mean([check_regions(case, rng) for _ in range(run_count)], 0)
        settings = [f"p={case.p:g}"]
        if case.affine:
            settings.append("affine")
        if case.u_length:
            settings.append(f"‖u‖={case.u_length:g}")
        rows.append(
            {
                "Sample": f"{case.size} {case.design.replace('survey', 'weighted rows')}",
                "Columns": case.k,
                "Distribution": case.distribution,
                "Median": ", ".join(settings),
                "Coverage, %": f"{100 * corrected:.0f}",
                "Uncorrected, %": f"{100 * uncorrected:.0f}",
            }
        )
    error = 100 * np.sqrt(0.95 * 0.05 / run_count)
    print_table(rows, f"{run_count:,} runs a row (± {error:.1f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    arguments = parser.parse_args()
    main(arguments.runs, arguments.cases)
