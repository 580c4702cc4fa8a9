"""Size and power of 5% tests of equal spatial medians, beside MANOVA's test of equal means.

python benchmarks/median_comparisons.py [runs]
"""

import sys
from typing import NamedTuple

import numpy as np
from common import print_table
from ellipsoid_coverage import DISTRIBUTIONS
from scipy import stats

import lqspherical as lq

DRAW_COUNT = 1000
SIGNIFICANCE_LEVEL = 0.05


class Case(NamedTuple):
    """Groups of n rows and k columns. The last group's errors are ``sd_ratio`` times as large."""

    group_count: int
    n: int
    k: int
    distribution: str = "spherical normal"
    sd_ratio: float = 1


CASES = [
    Case(2, 30, 2),
    Case(2, 30, 2, "Cauchy"),
    Case(3, 30, 2, "exponential"),
    Case(2, 30, 20),
    Case(2, 30, 20, sd_ratio=3),
    Case(10, 20, 4),
]


def compute_wilks_p_value(groups):
    """Wilks's Λ by Rao's F approximation, which is exact for two or three groups."""
    group_count, n, k = groups.shape
    within = sum(np.cov(rows.T) for rows in groups) * (n - 1)
    total = np.cov(groups.reshape(-1, k).T) * (group_count * n - 1)
    wilks = np.linalg.det(np.linalg.solve(total, within))
    numerator_df = (group_count - 1) * k
    power = 1.0
    if numerator_df > 2:
        power = np.sqrt((numerator_df**2 - 4) / (k**2 + (group_count - 1) ** 2 - 5))
    denominator_df = power * (group_count * n - 1 - (k + group_count) / 2) - numerator_df / 2 + 1
    statistic = (wilks ** (-1 / power) - 1) * denominator_df / numerator_df
    return stats.f.sf(statistic, numerator_df, denominator_df)


def compute_p_values(case, rng):
    """Return p-values over (corrected, uncorrected, MANOVA) and (equal centers, last shifted)."""
    shape = (case.group_count, case.n, case.k)
    groups = DISTRIBUTIONS[case.distribution](rng, case.group_count * case.n, case.k).reshape(shape)
    groups[-1] *= case.sd_ratio
    shift = np.zeros((case.group_count, 1, case.k))
    shift[-1] = np.sqrt(32 / (case.n * case.k)) * case.sd_ratio
    labels = np.arange(case.group_count).repeat(case.n)
    idata = lq.sample_spatial_median(
        np.vstack(groups), by=labels, draws=DRAW_COUNT, chains=1, cores=1, random_seed=rng
    )
    differences = idata.posterior["theta"].diff("group")
    # Shifting the data shifts the draws with them, so one posterior serves both hypotheses.
    points = np.outer([0, -1], np.diff(shift, axis=0))
    regions = [lq.credible_ellipsoid(differences, degrees_of_freedom=df) for df in (None, np.inf)]
    manova = [compute_wilks_p_value(x) for x in (groups, groups + shift)]
    return [*(region.tail_probability(points) for region in regions), manova]


def main(run_count=300):
    rows = []
    for seed, case in enumerate(CASES):
        rng = np.random.default_rng([100, seed])
        p_values = np.array([compute_p_values(case, rng) for _ in range(run_count)])
        corrected, uncorrected, manova = 100 * np.mean(p_values < SIGNIFICANCE_LEVEL, axis=0)
        distribution = case.distribution
        if case.sd_ratio != 1:
            distribution += f", sd ratio {case.sd_ratio:g}"
        rows.append(
            {
                "Groups": f"{case.group_count} of {case.n}",
                "Columns": case.k,
                "Distribution": distribution,
                "Size, %": f"{corrected[0]:.1f} ({manova[0]:.1f})",
                "Uncorrected size, %": f"{uncorrected[0]:.1f}",
                "Power, %": f"{corrected[1]:.0f} ({manova[1]:.0f})",
            }
        )
    print_table(rows, f"Rejections in {run_count:,} runs, with MANOVA's in parentheses")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
