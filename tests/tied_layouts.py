"""Random layouts of rounded responses, and their exact posteriors by independent quadrature."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import special

import lqspherical as lq


class ExactPosterior(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    log_evidence: float


class Layout(NamedTuple):
    kind: str
    y: np.ndarray
    X: np.ndarray
    q: float
    exact: ExactPosterior


def build_tanh_sinh_rule(knots, node_count):
    """Nodes and weights between the knots along the last axis."""
    t, step = np.linspace(-3.1, 3.1, node_count, retstep=True)
    fractions = special.expit(np.pi * np.sinh(t))
    derivatives = np.pi * np.cosh(t) * fractions * special.expit(-np.pi * np.sinh(t))
    widths = np.diff(knots)[..., None]
    nodes = knots[..., :-1, None] + widths * fractions
    weights = widths * step * derivatives
    return nodes.reshape(*knots.shape[:-1], -1), weights.reshape(*knots.shape[:-1], -1)


def integrate_groups(y, group, q):
    """With treatment contrasts. Given the rate of exp(−rate·Σ|r|^q), the groups are independent."""
    n = len(y)
    power = n / q
    values = np.unique(y)
    nodes, weights = build_tanh_sinh_rule(np.r_[values[0] - 30, values, values[-1] + 30], 161)
    distances = np.abs(nodes[:, None] - values) ** q
    group_sums = [distances @ (y[group == g, None] == values).sum(0) for g in np.unique(group)]
    log_offsets = np.linspace(-1, 1, 81) * (0.05 + 9 / np.sqrt(power))
    rates = power / sum(sums.min() for sums in group_sums) * np.exp(log_offsets)
    log_masses = power * np.log(rates)
    moments = []
    for sums in group_sums:
        terms = np.exp(-np.outer(rates, sums - sums.min())) * weights
        log_masses += np.log(terms.sum(1)) - rates * sums.min()
        moments.append([terms @ nodes**order / terms.sum(1) for order in (1, 2)])
    means, second_moments = np.moveaxis(moments, 1, 0)
    variances = second_moments - means**2
    means[1:] -= means[0]
    variances[1:] += variances[0]
    probabilities = special.softmax(log_masses)
    mean = means @ probabilities
    sd = np.sqrt((variances + (means - mean[:, None]) ** 2) @ probabilities)
    log_total = special.logsumexp(log_masses) + np.log(np.diff(log_offsets)[0])
    return ExactPosterior(mean, sd, lq.log_c_q(n, q) + log_total - special.gammaln(power))


def integrate_straight_line(y, x, q):
    """A nested rule, with knots at every kink and at the slopes of the best elemental fits."""
    n = len(y)
    (y, x), counts = np.unique([y, x], axis=1, return_counts=True)

    def log_density(intercept, slope):
        return -n / q * np.log(np.abs(y - intercept[..., None] - slope * x) ** q @ counts)

    i, j = np.array([(i, j) for i, j in itertools.combinations(range(len(y)), 2) if x[i] != x[j]]).T
    slopes = (y[i] - y[j]) / (x[i] - x[j])
    at_fits = log_density(y[i] - slopes * x[i], slopes[:, None])
    order = np.argsort(-at_fits)[: np.sum(at_fits > at_fits.max() - 30)]
    best_slopes = list(dict.fromkeys(slopes[order].round(12)))[:20]
    outer, outer_weights = build_tanh_sinh_rule(np.unique([-8, *best_slopes, 8]), 61)
    inner, inner_weights = build_tanh_sinh_rule(np.sort(y - np.outer(outer, x)), 41)
    log_densities = np.array([log_density(a, b) for a, b in zip(inner, outer, strict=True)])
    masses = np.exp(log_densities - log_densities.max()) * inner_weights * outer_weights[:, None]
    points = np.array(np.broadcast_arrays(inner, outer[:, None])).reshape(2, -1)
    mean = np.average(points, 1, masses.ravel())
    sd = np.sqrt(np.average((points - mean[:, None]) ** 2, 1, masses.ravel()))
    return ExactPosterior(mean, sd, lq.log_c_q(n, q) + log_densities.max() + np.log(masses.sum()))


def simulate_layout(seed):
    """In turn: survey answers in two groups, the same on a covariate, and mildly tied groups."""
    rng = np.random.default_rng(seed)
    q = rng.choice([0.5, 0.5, 0.7, 0.9, 0.35])
    size = rng.choice([30, 100, 300])
    if seed % 3 == 1:
        x = rng.integers(0, rng.choice([3, 5, 8, 16]), 2 * size).astype(float)
        line = 3 + rng.uniform(-2, 2) * (x - x.mean()) / np.ptp(x)
        y = np.clip(np.round(line + rng.normal(0, rng.uniform(0.6, 1.3), len(x))), 1, 5)
        q = max(q, 0.5)
        X = np.column_stack([np.ones(len(x)), x])
        return Layout("One covariate", y, X, q, integrate_straight_line(y, x, q))

    if seed % 3 == 0:
        kind = "Two groups"
        group = np.repeat([0, 1], rng.integers(size // 2, 3 * size // 2, 2))
        cdfs = np.cumsum(rng.dirichlet([2, 4, 5, 4, 2], 2), axis=1)
        y = 1.0 + np.sum(rng.random((len(group), 1)) > cdfs[group], axis=1)
    else:
        kind = "3 to 6 groups, mildly tied"
        group = np.repeat(np.arange(rng.integers(3, 7)), size // 3)
        step = 0.6 / np.sqrt(len(group))
        y = step * np.round(rng.normal(size=len(group)) / step)
    X = np.column_stack([np.ones(len(y)), np.eye(group.max() + 1)[group, 1:]])
    return Layout(kind, y, X, q, integrate_groups(y, group, q))
