"""The coverage of MMPosterior's 95% intervals, and the number of starts that its search needs.

    python benchmarks/mm_coverage.py [coverage|code|spread|starts] [replications]

Every coefficient is 1. A bad leverage point has predictors near 5 and a response near −10, so it
lies far from the regression. A "code" is the value 99 in the first predictor, with the response
unchanged. Each interval comes from 1,000 draws, with the correction that ``summary`` applies.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import print_table

import lqspherical as lq
from lqspherical.dirichlet.mm.estimate import fit_mm


class Scenario(NamedTuple):
    row_count: int
    coefficient_count: int
    errors: str = "normal"
    outliers: str = "none"
    outlier_fraction: float = 0.0
    sampling: str = "independent"


SCENARIOS = [
    Scenario(30, 2),
    Scenario(50, 2),
    Scenario(50, 5),
    Scenario(50, 10),
    Scenario(200, 5),
    Scenario(50, 2, outliers="leverage", outlier_fraction=0.1),
    Scenario(50, 2, outliers="leverage", outlier_fraction=0.2),
    Scenario(50, 5, outliers="leverage", outlier_fraction=0.2),
    Scenario(50, 10, outliers="leverage", outlier_fraction=0.2),
    Scenario(200, 10, outliers="leverage", outlier_fraction=0.2),
    Scenario(50, 5, outliers="code", outlier_fraction=0.2),
    Scenario(200, 2, outliers="code, slope 0.2", outlier_fraction=0.1),
    Scenario(50, 5, errors="Student t, 3"),
    Scenario(50, 3, errors="unequal"),
    Scenario(200, 2, errors="spread 3"),
    Scenario(200, 2, errors="spread 5"),
    Scenario(200, 2, errors="spread 10"),
    Scenario(100, 3, outliers="leverage", outlier_fraction=0.1, sampling="weights"),
    Scenario(150, 3, outliers="leverage", outlier_fraction=0.1, sampling="30 clusters"),
]


def simulate(scenario, rng):
    """The arguments of MMPosterior for one data set."""
    shape = (scenario.row_count, scenario.coefficient_count)
    X = rng.normal(size=shape)
    errors = rng.normal(size=scenario.row_count)
    arguments = {}
    if scenario.errors == "Student t, 3":
        errors = rng.standard_t(3, scenario.row_count)
    elif scenario.errors == "unequal":
        errors *= np.exp(X[:, 1] / 2)
    elif scenario.errors.startswith("spread"):  # a quarter of the rows have this sd
        X[:, 1] = np.arange(scenario.row_count) % 4 == 0
        errors[::4] *= float(scenario.errors.split()[1])
    if scenario.sampling == "weights":
        arguments["weights"] = rng.lognormal(0, 0.5, scenario.row_count)
    elif scenario.sampling == "30 clusters":
        cluster = np.arange(scenario.row_count) % 30
        X = (X + rng.normal(size=(30, shape[1]))[cluster]) / np.sqrt(2)
        errors = (errors + rng.normal(size=30)[cluster]) / np.sqrt(2)
        arguments["cluster"] = cluster
    X[:, 0] = 1
    y = X.sum(axis=1) + errors
    count = round(scenario.outlier_fraction * scenario.row_count)
    if scenario.outliers == "leverage":
        X[:count, 1:] = rng.normal(5, 1, (count, shape[1] - 1))
        y[:count] = rng.normal(-10, 1, count)
    elif scenario.outliers.startswith("code"):
        if scenario.outliers == "code, slope 0.2":
            y += 4 * errors  # The slope stays 1, which is 0.2 of the errors' sd.
        X[:count, 1] = 99
    return arguments | {"y": y, "X": X}


def measure_coverage(scenario, replication_count, rng):
    covered = []
    for _ in range(replication_count):
        fit = lq.MMPosterior(**simulate(scenario, rng))
        if not fit.is_supported.any():
            covered.append(np.full(scenario.coefficient_count, np.nan))
            continue
        table = lq.summary(fit.sample(1000, chains=1, random_seed=rng, progressbar=False))
        is_covered = (table["lower"] <= 1) & (table["upper"] >= 1)
        covered.append(np.where(table["lower"].isna(), np.nan, is_covered))
    covered = np.array(covered)
    coverage = np.nanmean(covered)
    deviations = np.nansum(covered - coverage, axis=1)  # The coefficients of one fit are dependent.
    return scenario._asdict() | {
        "coverage": f"{coverage:.3f}",
        "standard error": f"{np.linalg.norm(deviations) / np.isfinite(covered).sum():.3f}",
        "first slope": f"{pd.Series(covered[:, 1]).mean():.3f}",
        "it has no interval": f"{np.isnan(covered[:, 1]).mean():.3f}",
    }


def measure_breakdown(coefficient_count, replication_count, rng):
    """The fraction of fits, with 20% bad leverage points, whose S-scale is not the lowest found."""
    scenario = Scenario(100, coefficient_count, outliers="leverage", outlier_fraction=0.2)
    start_counts = [10, 40, 500, 2000]
    scales = []
    for _ in range(replication_count):
        data = simulate(scenario, rng)
        fits = [
            fit_mm(**data, weights=np.ones(100), sample_size=100, start_count=count)
            for count in start_counts
        ]
        scales.append([fit.scale for fit in fits])
    is_missed = np.array(scales) > 1.001 * np.min(scales, axis=1, keepdims=True)
    fractions = zip(start_counts, is_missed.mean(axis=0), strict=True)
    return {"coefficients": coefficient_count} | {f"{n} starts": f"{x:.2f}" for n, x in fractions}


if __name__ == "__main__":
    study = sys.argv[1] if len(sys.argv) > 1 else "coverage"
    replications = int(sys.argv[2]) if len(sys.argv) > 2 else 400
    generator = np.random.default_rng(0)
    if study == "starts":
        print_table([measure_breakdown(d, replications, generator) for d in (2, 5, 10, 14)])
    else:
        scenarios = [x for x in SCENARIOS if study == "coverage" or study in x.outliers + x.errors]
        print_table([measure_coverage(one, replications, generator) for one in scenarios])
