"""The interval posterior on a grid, from SciPy's distributions alone."""

import numpy as np
from scipy import special, stats


def get_errors(q):
    """The exponential power distribution with τ = 1."""
    if q == np.inf:
        return stats.uniform(-1, 2)
    return stats.gennorm(q, scale=2 ** (1 / q))


def compute_log_likelihood(errors, lower, upper, mu, log_tau):
    """The log likelihood of one group, with the shape (len(mu), len(log_tau))."""
    tau = np.exp(log_tau)
    total = np.zeros((len(mu), len(tau)))
    cells, counts = np.unique(np.column_stack([lower, upper]), axis=0, return_counts=True)
    for (low, high), count in zip(cells, counts, strict=True):
        a = np.outer(low - mu, tau)
        b = np.outer(high - mu, tau)
        if low == high:
            terms = errors.pdf(a) * tau
        else:
            terms = errors.cdf(np.minimum(b, -a)) - errors.cdf(np.minimum(a, -b))
        with np.errstate(divide="ignore"):
            total += count * np.log(terms)
    return total


def summarize_grid(mu, log_densities):
    """The log integral, the mean, the sd and the 95% interval of a density on the grid ``mu``."""
    log_masses = log_densities + np.log(np.gradient(mu))
    log_total = special.logsumexp(log_masses)
    masses = np.exp(log_masses - log_total)
    mean = masses @ mu
    limits = np.interp([0.025, 0.975], np.cumsum(masses) - masses / 2, mu)
    return log_total, mean, np.sqrt(masses @ (mu - mean) ** 2), limits


def integrate_location(errors, lower, upper, mu, log_tau, log_prior=0.0):
    """``summarize_grid`` for a location, with τ integrated over the grid ``log_tau``."""
    log_likelihood = compute_log_likelihood(errors, lower, upper, mu, log_tau)
    log_densities = special.logsumexp(log_likelihood, b=np.gradient(log_tau), axis=1)
    return summarize_grid(mu, log_densities + log_prior)


def simulate_rounded_line(row_count, step, seed=0):
    """A table with the slope 1 and Laplace errors, whose response is rounded to ``step``."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    return {"x": x, "y": step * np.rint((x + rng.laplace(size=row_count)) / step)}


#: Answers from 1 to 5 in two groups of 100.
SURVEY = {
    "answer": np.repeat([1, 2, 3, 4, 5] * 2, [8, 16, 28, 32, 16, 8, 36, 28, 16, 12]),
    "group": np.repeat(["a", "b"], 100),
}
