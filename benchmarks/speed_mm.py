"""MMPosterior against R's robustbase::lmrob, on the same data with 10% bad leverage points.

    python benchmarks/speed_mm.py

It needs Rscript with robustbase. Both sides read a formula, and use one core. A draw is compared
with a refit of lmrob on a resample, through lmrob.fit with no covariance, which is its fastest way.
"""

import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, seconds

import lqspherical as lq
from lqspherical.numerics.blas import limit_blas_threads

SHAPES = [(100, 5), (1000, 2), (1000, 10), (10_000, 10), (100_000, 10)]
R_PROGRAM = """
library(robustbase)
data <- read.csv(commandArgs(TRUE)[1])
least_time <- function(job) min(replicate(3, system.time(job())[["elapsed"]]))
fit <- lmrob(y ~ ., data, x = TRUE)
refit <- function() {
  rows <- sample(nrow(data), replace = TRUE)
  lmrob.fit(fit$x[rows, ], data$y[rows], lmrob.control(cov = "none"))
}
cat(least_time(function() lmrob(y ~ ., data)), least_time(refit), fit$scale, coef(fit))
"""


def simulate(row_count, coefficient_count, rng):
    X = rng.normal(size=(row_count, coefficient_count - 1))
    y = X.sum(axis=1) + rng.normal(size=row_count)
    X[: row_count // 10, 0] += 10
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def run_lmrob(data):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "data.csv")
        data.to_csv(path, index=False)
        output = subprocess.check_output(["Rscript", "-e", R_PROGRAM, path])
    return np.array(output.split(), float)


def compare(data):
    formula = "y ~ " + " + ".join(data.columns[:-1])
    fit_time, refit_time, scale, *coefficients = run_lmrob(data)
    fit = lq.MMPosterior(formula, data)
    draw_count = min(4000, 20_000_000 // len(data))

    def draw():
        fit.sample(draw_count, chains=1, cores=1, progressbar=False)

    draw()
    own_fit_time = seconds(lambda: lq.MMPosterior(formula, data).estimate())
    own_draw_time = seconds(draw) / draw_count
    tracemalloc.start()
    lq.MMPosterior(formula, data).sample(draw_count, chains=1, progressbar=False)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "rows × coefficients": f"{len(data):,} × {len(coefficients)}",
        "estimate": f"{1e3 * own_fit_time:.1f} ms",
        "lmrob": f"{1e3 * fit_time:.0f} ms",
        "ratio": f"{fit_time / own_fit_time:.1f}×",
        "draw": f"{1e3 * own_draw_time:.3f} ms",
        "refit": f"{1e3 * refit_time:.0f} ms",
        "draw ratio": f"{refit_time / own_draw_time:,.0f}×",
        "S-scale / lmrob's": f"{fit.scale / scale:.5f}",
        "largest difference": f"{np.abs(fit.estimate() - coefficients).max():.0e}",
        "peak memory": f"{peak_bytes / 1e6:.0f} MB",
    }


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    with limit_blas_threads():
        print_table([compare(simulate(*shape, generator)) for shape in SHAPES])
