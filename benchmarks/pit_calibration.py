"""How often ArviZ's leave-one-out PITs fall in their tails, for data from each generator."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
from common import GENERATORS, print_table

import lqspherical as lq
from lqspherical.numerics.graphs import NUMPY_MODE

SAMPLES = 100
ROWS = 20


def main():
    """A sample's PITs are dependent, so the standard error is from the spread between samples."""
    warnings.filterwarnings("ignore", "DataTree.ds is deprecated")
    rows = []
    for seed, (g, q) in enumerate(zip(GENERATORS, [np.inf, 1, 2, 4, 0.7], strict=True)):
        distribution = lq.LqSpherical.dist(np.zeros(ROWS), q=q, g=g, shape=(SAMPLES, ROWS))
        pits = []
        for x in pm.draw(distribution, random_seed=seed, mode=NUMPY_MODE):
            x[:2] = np.nan
            fit = lq.MarginalPosterior(x, q=q)
            pits.append(
                az.loo_pit(lq.replicate(fit.sample(250, random_seed=1), fit, random_seed=1))
            )
        sizes = np.abs(2 * np.array([pit["x"] for pit in pits]) - 1)
        rows.append({"Generator": g.label, "q": q})
        for fraction in (0.5, 0.1):
            result = np.mean(sizes > 1 - fraction, axis=1)
            cell = f"{result.mean():.3f} ± {result.std() / np.sqrt(SAMPLES):.3f}"
            rows[-1][f"In the outer {fraction:.0%}"] = cell
    print_table(rows)


if __name__ == "__main__":
    main()
