"""The linear models, compared with the plain hand-written PyMC model under nutpie.

Every time is for the whole call, with the compile cache warm.
"""

import gc
import signal
import sys
from typing import NamedTuple

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from common import (
    Draws,
    classic_data,
    diagnostics,
    model_of,
    print_table,
    sample,
    timed,
)
from scipy.stats import gmean

import lqspherical as lq

EXPONENTS = [1, 2, 4]  # at 0.5 and ∞ the plain model seldom converges
TIMEOUT_SECONDS = 12  # for all the repeats of one model


def simulate_correlated(n, d, seed=0):
    """Predictors with correlation 0.8 and mean 1, and Student-t errors."""
    rng = np.random.default_rng(seed)
    X = 1 + np.sqrt(0.8) * rng.normal(size=(n, 1)) + np.sqrt(0.2) * rng.normal(size=(n, d))
    X[:, 0] = 1
    return X @ rng.normal(size=d) + rng.standard_t(8, n), X


def build_plain_model(y, X, q, whiten=lambda errors: errors):
    """Flat coefficients, flat log tau, and exponential power errors."""
    with pm.Model() as model:
        mu = pm.Flat("mu") if X is None else X @ pm.Flat("beta", shape=X.shape[1])
        # The start must lie inside the support at q=∞.
        log_tau = pm.Flat("log_tau", initval=-np.log(10 * np.abs(y).max()) if q == np.inf else None)
        size = pt.abs(pm.Deterministic("tau", pt.exp(log_tau)) * whiten(y - mu))
        kernel = pt.switch(size.max() < 1, 0, -np.inf) if q == np.inf else -pt.sum(size**q) / 2
        pm.Potential("likelihood", len(y) * log_tau + kernel)
    return model


class Timing(NamedTuple):
    """Draws, and the means over seeds of seconds and of the smallest bulk ESS a second."""

    idata: object = None
    seconds: float = np.inf
    rate: float = 0
    converged: bool = False


def time_sampling(build, repeats):
    runs = []
    for seed in range(20):
        try:
            runs.append(timed(lambda seed=seed: sample(build(), seed)))
        except BaseException as error:
            # nutpie panics at a gradient of exactly 0, as the plain model's can be at q=1.
            if type(error).__name__ != "PanicException":
                raise
        if len(runs) == repeats:
            break
    results = [diagnostics(idata) for idata, _ in runs]
    times = [seconds for _, seconds in runs]
    converged = [x["ess"] >= 400 and x["rhat"] <= 1.03 and x["divergent"] < 0.005 for x in results]
    # Garbage collection falls on some calls and not on others, so times are averaged.
    rate = sum(x["ess"] for x in results) / sum(times)
    return Timing(runs[0][0], np.mean(times), rate, np.mean(converged) > 0.5)


def time_with_timeout(seconds, build, repeats):
    nutpie.compile_pymc_model(build())  # fills the compile cache
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(seconds)
    try:
        return time_sampling(build, repeats)
    except TimeoutError, RuntimeError:  # at q=∞ nutpie may find no point to start from
        return Timing()
    finally:
        signal.alarm(0)


def compare_with_plain_model(y, X, q):
    repeats = 3
    if X is not None:
        repeats = 1 if X.size > 10_000 else 2
    ours = time_with_timeout(TIMEOUT_SECONDS, lambda: model_of(y, X, q=q), repeats)
    plain = time_with_timeout(TIMEOUT_SECONDS, lambda: build_plain_model(y, X, q), repeats)
    plain_rate = plain.rate if plain.converged else np.nan
    gc.collect()  # or PyMC's garbage is charged to the next two
    direct, direct_seconds = timed(lambda: lq.MarginalPosterior(y, X, q=q).sample(random_seed=1))
    verdicts = []
    check_seconds = np.nan
    if ours.idata:
        report, check_seconds = timed(
            lambda: lq.check_marginal(ours.idata, lq.MarginalPosterior(y, X, q=q))
        )
        verdicts = [report.verdict, lq.check_marginal(ours.idata, Draws(direct)).verdict]
    if plain.converged:
        verdicts.append(lq.check_marginal(plain.idata, Draws(direct)).verdict)
    result = {
        "model": ours.rate / plain_rate,
        "direct": diagnostics(direct)["ess"] / direct_seconds / plain_rate,
        "check": check_seconds / ours.seconds,
        "seconds": ours.seconds,
        "direct seconds": direct_seconds,
        "converged": ours.converged,
        "disagreements": verdicts.count("disagrees"),
    }
    print(len(y), q, result, file=sys.stderr)
    return result


def raise_timeout(*_):
    raise TimeoutError


def print_ratios(inputs):
    results = {
        name: [compare_with_plain_model(y, X, q) for q in EXPONENTS]
        for name, (y, X) in inputs.items()
    }
    titles = {
        "model": (
            "pm.sample() on our model: ESS a second over the plain model's (seconds)",
            "seconds",
        ),
        "direct": ("MarginalPosterior.sample: the same ratio (seconds)", "direct seconds"),
        "check": (
            "Building the reference and checking, as a fraction of the sampling's time",
            None,
        ),
    }
    for key, (title, seconds) in titles.items():
        values = np.array([run[key] for runs in results.values() for run in runs])
        values = values[np.isfinite(values)]
        extent = f"from {values.min():.3g} to {values.max():.3g}"
        print(f"{title}. Geometric mean {gmean(values):.3g}, {extent}\n")

        def format_cell(run, key=key, seconds=seconds):
            if not seconds:
                return "" if np.isnan(run[key]) else f"{run[key]:.2f}"
            if np.isinf(run[seconds]):
                return "timeout"
            ratio = "–" if np.isnan(run[key]) else f"{run[key]:,.{int(run[key] < 20)}f}×"
            footnote = " †" if key == "model" and not run["converged"] else ""
            return f"{ratio} ({run[seconds]:.2g}){footnote}"

        print_table(
            {"Data": name}
            | {f"q={q:g}": format_cell(run) for q, run in zip(EXPONENTS, runs, strict=True)}
            for name, runs in results.items()
        )
    count = sum(run["disagreements"] for runs in results.values() for run in runs)
    print("–: the plain model does not converge, or runs out of time. †: ours does not converge.")
    print(f"Disagreements between the answers: {count}\n")


def build_held_out_data():
    """Shapes and error distributions on which nothing was tuned."""
    rng = np.random.default_rng(7)
    stars = lq.datasets.stars().to_numpy(float)
    X = np.column_stack([np.ones(3000), rng.lognormal(size=(3000, 4)), rng.random((3000, 3)) < 0.3])
    wide = np.column_stack([np.ones(250), rng.normal(size=(250, 13)).cumsum(axis=1)])
    return {
        "stars": (stars[:, 1], np.column_stack([np.ones(len(stars)), stars[:, 0]])),
        "800, logistic": (50 + 3 * rng.logistic(size=800), None),
        "250×14, Laplace": (wide @ rng.normal(size=14) + rng.laplace(size=250), wide),
        "3,000×8, normal": (X @ rng.normal(size=8) + rng.normal(size=3000), X),
    }


def main():
    large = {"1,000×5": simulate_correlated(1000, 5), "20,000×10": simulate_correlated(20_000, 10)}
    print_ratios(
        classic_data() | large | {f"*{name}*": data for name, data in build_held_out_data().items()}
    )


if __name__ == "__main__":
    main()
