"""Coverage of the plain spatial median when one column dominates, with and without its test.

    python benchmarks/dominant_axis.py [--runs 40]

The rows are (ratio·z, f(z) + noise·e), for independent standard normal z and e.
"""

import argparse
import itertools
from functools import cache

import numpy as np
import pandas as pd
from common import print_table
from scipy import stats

import lqspherical as lq
from lqspherical.dirichlet.median.sampling import SpatialMedian

SHAPES = {
    "none": np.zeros_like,
    "line": np.positive,
    "parabola": np.square,
    "step": lambda z: 1.0 * (z > 0.6),
}
NOISE_SDS = (0.02, 0.3)
RATIOS = (1, 10, 100, 1000, 100_000)
SIZES = (30, 100, 500)
DRAW_COUNT = 500


def build_rows(z, e, shape, noise_sd, ratio):
    return np.column_stack([ratio * z, SHAPES[shape](z) + noise_sd * e])


@cache
def compute_true_median(*design):
    """By quadrature, on a grid in z that is geometric about 0, where the weight concentrates."""
    sizes = np.geomspace(1e-11, 6, 1500)
    z = np.r_[-sizes, sizes]
    e = stats.norm.ppf((np.arange(40) + 0.5) / 40)
    rows = build_rows(z.repeat(len(e)), np.tile(e, len(z)), *design)
    return lq.spatial_median(rows, weights=(np.abs(z) * stats.norm.pdf(z)).repeat(len(e)))


def simulate(design, n, rng):
    """Whether the sample is rejected, and whether its region covers if the test is skipped."""
    rows = lq.read_rows(build_rows(*rng.normal(size=(2, n)), *design))
    _, degrees_of_freedom, [reason] = rows.assess_median()
    median = SpatialMedian(rows, None, np.zeros((1, 2)), 2.0, affine=False)
    theta = median.solve(median.row_weights.draw(rng, DRAW_COUNT), rng)[:, 0]
    offset = compute_true_median(*design) - theta.mean(axis=0)
    sds = theta.std(axis=0) + 1e-12
    distance = (offset / sds) @ np.linalg.pinv(np.cov((theta / sds).T)) @ (offset / sds)
    df = degrees_of_freedom[0]
    limit = 2 * df / (df - 1) * stats.f.ppf(0.95, 2, df - 1)
    return bool(reason), distance <= limit


def summarize(group):
    is_wrong = ~group["covers"] & ~group["rejected"]
    return pd.Series(
        {
            "Samples": len(group),
            "Misses without the test, %": round(100 * (1 - group["covers"].mean()), 1),
            "Rejected, %": round(100 * group["rejected"].mean(), 1),
            "Misses with it, %": round(100 * is_wrong.mean(), 1),
        }
    )


def main(run_count):
    rng = np.random.default_rng(0)
    records = [
        (*design, n, *simulate(design, n, rng))
        for design in itertools.product(SHAPES, NOISE_SDS, RATIOS)
        for n in SIZES
        for _ in range(run_count)
    ]
    frame = pd.DataFrame(records, columns=["shape", "noise", "ratio", "n", "rejected", "covers"])
    for keys in (["shape", "noise", "ratio"], ["ratio"], ["n"]):
        print_table(frame.groupby(keys, sort=False).apply(summarize).reset_index())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    main(parser.parse_args().runs)
