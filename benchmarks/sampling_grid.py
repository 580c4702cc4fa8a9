"""Plain pm.sample() on three data sets, seven q and five generators, each checked.

uv run python benchmarks/sampling_grid.py
"""

import itertools
import sys

import numpy as np
import pandas as pd
from common import GENERATORS, classic_data, diagnostics, model_of, print_table, sample

import lqspherical as lq


def main():
    runs = []
    grid = itertools.product(classic_data().items(), [0.5, 1, 1.5, 2, 4, 50, np.inf], GENERATORS)
    for seed, ((name, (y, X)), q, g) in enumerate(grid):
        idata = sample(model_of(y, X, q=q, g=g), seed)
        report = lq.check_marginal(idata, lq.MarginalPosterior(y, X, q=q), g=g, random_seed=seed)
        runs.append({"data": name, "q": q, "g": g, **diagnostics(idata), "verdict": report.verdict})
        reason = "" if report.verdict == "agrees" else report.reason
        print(*runs[-1].values(), reason, file=sys.stderr)

    print_table(
        {
            "Data": name,
            "Runs": len(part),
            "Bulk ESS: least, median": f"{part.ess.min():.0f}, {part.ess.median():.0f}",
            "R̂: largest, median": f"{part.rhat.max():.3f}, {part.rhat.median():.3f}",
            "Most divergences": f"{part.divergent.max():.2%}",
            "Verdicts": ", ".join(
                f"{count} {verdict}" for verdict, count in part.verdict.value_counts().items()
            ),
        }
        for name, part in pd.DataFrame(runs).groupby("data", sort=False)
    )


if __name__ == "__main__":
    main()
