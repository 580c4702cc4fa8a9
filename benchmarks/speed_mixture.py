"""Effective draws of θ per second: ``MixturePosterior`` beside NUTS on ``models.dp_mixture``.

    python benchmarks/speed_mixture.py [--draws 1000] [table ...]

Both run 4 chains on every core. The ESS is the least bulk ESS of θ's coordinates. The time of
NUTS is given with and without the compilation that each ``pm.sample`` repeats; that of the Gibbs
sampler includes its warm-up, and Numba's disk cache is warm for both. A second table gives the time
and the memory of long simulated tables.
"""

import argparse

import arviz as az
import pymc as pm
from common import fresh_process, print_table, timed
from mixture_tables import LOADERS, load_table

import lqspherical as lq

ROW_COUNTS = (1000, 10_000, 100_000)
SCALING_PROGRAM = """
import resource, time, numpy as np, lqspherical as lq
rng = np.random.default_rng(0)
x = rng.normal(size=({0}, 4)) + 4 * (rng.random(({0}, 1)) < 0.35)
lq.MixturePosterior(x[:50]).sample(1)
start_time = time.perf_counter()
lq.MixturePosterior(x).sample(random_seed=1, progressbar=False)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def compute_min_ess(idata):
    return float(az.ess(idata, var_names="theta")["theta"].min())


def compare_on_table(name, draw_count):
    x = load_table(name)
    lq.MixturePosterior(x[::2]).sample(1, progressbar=False, random_seed=0)  # loads the cache
    options = {"draws": draw_count, "chains": 4, "random_seed": 1, "progressbar": False}
    gibbs, gibbs_seconds = timed(lambda: lq.MixturePosterior(x).sample(**options))
    nuts, nuts_seconds = timed(
        lambda: pm.sample(
            model=lq.models.dp_mixture(x), compute_convergence_checks=False, **options
        )
    )
    sampling_seconds = nuts.posterior.attrs["sampling_time"]
    gibbs_ess = compute_min_ess(gibbs)
    nuts_ess = compute_min_ess(nuts)
    ratio = (gibbs_ess / gibbs_seconds) / (nuts_ess / nuts_seconds)
    return {
        "table": name,
        "n × k": f"{len(x):,} × {x.shape[1]}",
        "Gibbs": f"{gibbs_ess:,.0f} in {gibbs_seconds:.2f} s",
        "NUTS": f"{nuts_ess:,.0f} in {nuts_seconds:.1f} s",
        "check": lq.check_marginal(nuts, lq.MixturePosterior(x)).verdict,
        "ratio of ESS/s": f"{ratio:.0f}",
        "without compilation": f"{ratio * sampling_seconds / nuts_seconds:.0f}",
    }


def measure_scaling(row_count):
    duration, megabytes = fresh_process(SCALING_PROGRAM.format(row_count))
    return {"Rows": f"{row_count:,} × 4", "Seconds": f"{duration:.1f}", "MB": f"{megabytes:.0f}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default_tables = ["galaxies", "faithful", "iris"]
    parser.add_argument("tables", nargs="*", choices=list(LOADERS), default=default_tables)
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    print_table([compare_on_table(name, arguments.draws) for name in arguments.tables])
    print_table(map(measure_scaling, ROW_COUNTS), "The time, and the peak memory of the process")


if __name__ == "__main__":
    main()
