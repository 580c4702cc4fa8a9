"""What the studies of l_q-spherical models share."""

import logging
import os
import subprocess
import sys
import time

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import lqspherical as lq
from lqspherical.data.reference import Reference

logging.getLogger("pymc").setLevel(logging.ERROR)

GENERATORS = [
    lq.generators.Independent(),
    lq.generators.StudentT(nu=3),
    lq.generators.Kotz(m=2, s=1.5),
    lq.generators.PearsonII(m=2),
    lq.generators.Contaminated(eps=0.1, k=5),
]


def classic_data():
    """Darwin, stackloss and Longley, each as (y, X)."""

    def split(frame, response):
        X = frame.drop(columns=response).to_numpy(float)
        return frame[response].to_numpy(float), np.column_stack([np.ones(len(X)), X])

    return {
        "Darwin": (lq.datasets.darwin().to_numpy(float), None),
        "stackloss": split(lq.datasets.stackloss(), "stack_loss"),
        "Longley": split(lq.datasets.longley(), "employed"),
    }


def model_of(y, X, **options):
    return lq.models.location(y, **options) if X is None else lq.models.regression(y, X, **options)


def sample(model, seed):
    return pm.sample(model=model, chains=4, random_seed=seed, progressbar=False)


def diagnostics(idata):
    """The smallest bulk ESS, the largest R-hat, and the fraction of divergences."""
    ess = az.ess(idata).to_dataset()
    rhat = az.rhat(idata).to_dataset()
    stats = idata.children.get("sample_stats")
    return {
        "ess": min(float(x.min()) for x in ess.values()),
        "rhat": max(float(x.max()) for x in rhat.values()),
        "divergent": float(stats["diverging"].mean()) if stats else 0.0,
    }


class Draws:
    """One sampler's draws, as the reference for a check of another's."""

    def __init__(self, idata, names=None):
        posterior = idata.posterior.to_dataset()
        self.posterior = posterior[names] if names else posterior

    def as_reference(self, size, rng):
        return Reference(self.posterior)


def timed(job):
    start = time.perf_counter()
    result = job()
    return result, time.perf_counter() - start


def seconds(job, budget=0.2):
    """The shortest time of the calls that fit in the budget. A short call runs at least twice."""
    times = []
    while sum(times) < (budget if len(times) > 1 else 1):
        times.append(timed(job)[1])
    return min(times)


def fresh_process(program, cache=None):
    """The numbers that a program prints in a new process, with compiler caches in ``cache``."""
    environment = dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # pip writes bytecode when it installs
    if cache:
        environment |= {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    # A direct child would report this process's peak memory as its own.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, program]
    output = subprocess.check_output(command, env=environment)
    return [float(word) for word in output.split()]


def print_table(rows, title=None):
    frame = pd.DataFrame(rows)
    if title:
        print(title, end="\n\n")
    for line in (frame.columns, ["---"] * frame.shape[1], *frame.to_numpy()):
        print("| " + " | ".join(map(str, line)) + " |")
    print(flush=True)
