"""The error rates of check_marginal, on chains whose distribution is known exactly.

    uv run python benchmarks/check_calibration.py [runs]

Chains are stationary AR(1) in a Gaussian copula, so their margins are exact and their ESS is set.
"""

import sys
from pathlib import Path

import numpy as np
from common import print_table
from joblib import Parallel, delayed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from known_chains import KnownDistribution, get_verdict


def estimate_rate(distribution, rho, ess, runs, expected="disagrees"):
    seeds = np.random.SeedSequence(
        [distribution.d, int(100 * rho), ess, int(distribution.df or 0)]
    ).spawn(runs)
    verdicts = Parallel(-1)(delayed(get_verdict)(distribution, rho, ess, seed) for seed in seeds)
    fraction = verdicts.count(expected) / runs
    return f"{100 * fraction:.1f} ± {100 * np.sqrt(fraction * (1 - fraction) / runs):.1f}"


def main(runs=100):
    tails = {"normal": None, "t₂": 2, "Cauchy": 1}
    settings = {"Independent, ESS 2,000": (0, 2000), "ρ=0.8, ESS 450": (0.8, 450)}
    settings["ρ=0.95, ESS 100"] = (0.95, 100)
    print(f'False "disagrees", in percent of {runs:,} runs\n')
    print_table(
        {"Tails": name, "d": d}
        | {
            label: estimate_rate(KnownDistribution(d, df), rho, ess, runs)
            for label, (rho, ess) in settings.items()
        }
        for name, df in tails.items()
        for d in (1, 4, 10)
    )
    faults = {
        "Shift 0.15": {"shift": 0.15},
        "Scale 1.1": {"scale": 1.1},
        "Scale 0.9": {"scale": 0.9},
    }
    faults["Correlation 0.3 for 0.5"] = {"correlation": 0.3}
    faults["One draw at 10⁶"] = {"outliers": (1, 1e6)}
    faults["Eight draws at 30"] = {"outliers": (8, 30)}
    del tails["Cauchy"]
    runs //= 2
    print(f"Faults found at ESS 2,000, in percent of {runs:,} runs\n")
    print_table(
        {"Tails": name, "d": d}
        | {
            label: ""
            if d == 1 and "correlation" in fault
            else estimate_rate(KnownDistribution(d, df, **fault), 0, 2000, runs)
            for label, fault in faults.items()
        }
        for name, df in tails.items()
        for d in (1, 4, 10)
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
