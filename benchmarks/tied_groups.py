"""MarginalPosterior at q < 1 on random layouts of tied responses, beside their exact posteriors.

    python benchmarks/tied_groups.py [LAYOUTS]

The responses are treated as exact, and q is from 0.35 to 0.9. Errors of means and sds are in exact
sds, and are the largest over the coefficients.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table

import lqspherical as lq
from lqspherical.exceptions import MultimodalPosteriorError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tied_layouts import simulate_layout


def measure_errors(seed):
    kind, y, X, q, exact = simulate_layout(seed)
    fit = lq.MarginalPosterior(y, X, q=q, resolution=0)
    try:
        table = fit.summary()
    except MultimodalPosteriorError:
        return {"Layout": kind}
    draws = fit.sample(250, random_seed=1).posterior["beta"].to_numpy()
    return {
        "Layout": kind,
        "Mean": np.max(np.abs(table["mean"] - exact.mean) / exact.sd),
        "Sd": np.max(np.abs(table["sd"] - exact.sd) / exact.sd),
        "Log evidence": abs(fit.log_evidence() - exact.log_evidence),
        "Mean of 1,000 draws": np.max(np.abs(draws.mean(axis=(0, 1)) - exact.mean) / exact.sd),
    }


def main(layout_count):
    layouts = pd.DataFrame(map(measure_errors, range(layout_count))).groupby("Layout")
    table = layouts.max().map("{:.2g}".format)
    table["Layouts"] = layouts.size()
    table["Rejected"] = layouts.size() - layouts["Mean"].count()
    print_table(table.reset_index(), "The largest errors")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 60)
