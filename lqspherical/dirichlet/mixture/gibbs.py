"""One sweep of the blocked Gibbs sampler. Importing this module imports Numba.

With the labels sᵢ, which assign each row to a kernel, and the kernels' row counts nₕ, a sweep draws

1. each label, with probabilities proportional to wₕ fₕ(yᵢ);
2. each kernel given its rows, or from the prior if it has none;
3. the kernels' order given the counts, with the sticks integrated out;
4. each stick from Beta(1 + nₕ, concentration + Σ_{l > h} nₗ).

Steps 1, 2 and 4 are those of Ishwaran and James (2001), JASA 96, 161-173. Step 3 is a label-swap
move, after Papaspiliopoulos and Roberts (2008), Biometrika 95, 169-186: the stick-breaking prior
is not exchangeable, and the other steps change the order of large kernels very slowly.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.mixture.base_measure import BaseMeasure, draw_kernel
from lqspherical.dirichlet.mixture.density import (
    TILE_SIZE,
    Mixture,
    compute_log_coefficients,
    compute_tile_densities,
)
from lqspherical.dirichlet.mixture.kernel_update import update_kernel
from lqspherical.numerics.numba_utils import compiled
from lqspherical.typing import Array, IndexArray


class Target(NamedTuple):
    """The data and the prior."""

    rows: Array  # (n, k), whitened
    tiles: Array  # the same rows, from ``split_into_tiles``
    base: BaseMeasure
    concentration: float
    q: float


@compiled
def draw_labels(
    tiles: Array, mixture: Mixture, q: float, labels: IndexArray, rng: np.random.Generator
) -> None:
    """Step 1, by inversion of each row's cumulative probabilities."""
    weights, mu, tau = mixture
    kernel_count = len(weights)
    log_coefficients = np.empty(kernel_count)
    compute_log_coefficients(weights, tau, log_coefficients)
    terms = np.empty((kernel_count + 1, TILE_SIZE))
    thresholds = np.empty(TILE_SIZE)
    tile_labels = np.empty(TILE_SIZE, np.intp)
    for t in range(len(tiles)):
        compute_tile_densities(tiles[t], log_coefficients, mu, tau, q, terms)
        for h in range(1, kernel_count):
            for i in range(TILE_SIZE):
                terms[h, i] += terms[h - 1, i]
        for i in range(TILE_SIZE):
            thresholds[i] = rng.random() * terms[kernel_count - 1, i]
            tile_labels[i] = 0
        for h in range(kernel_count - 1):
            for i in range(TILE_SIZE):
                tile_labels[i] += terms[h, i] < thresholds[i]
        for i in range(min(TILE_SIZE, len(labels) - t * TILE_SIZE)):
            labels[t * TILE_SIZE + i] = tile_labels[i]


@compiled
def update_kernels(
    target: Target, mixture: Mixture, labels: IndexArray, rng: np.random.Generator
) -> IndexArray:
    """Step 2. Returns the row count of each kernel."""
    kernel_count, k = mixture.mu.shape
    counts = np.zeros(kernel_count, np.intp)
    for label in labels:
        counts[label] += 1

    # A counting sort, after which kernel h has the rows order[ends[h] - counts[h] : ends[h]].
    ends = np.zeros(kernel_count, np.intp)
    for h in range(1, kernel_count):
        ends[h] = ends[h - 1] + counts[h - 1]
    order = np.empty(len(labels), np.intp)
    for row in range(len(labels)):
        order[ends[labels[row]]] = row
        ends[labels[row]] += 1

    rows = target.rows
    for h in range(kernel_count):
        mu = mixture.mu[h]
        tau = mixture.tau[h]
        if counts[h] == 0:
            draw_kernel(target.base, mu, tau, rng)
            continue
        residuals = np.empty((k + 1, counts[h]))
        for i in range(counts[h]):
            row = order[ends[h] - counts[h] + i]
            for j in range(k):
                residual = 0.0
                for m in range(j + 1):
                    residual += tau[j, m] * (rows[row, m] - mu[m])
                residuals[j, i] = residual
            residuals[k, i] = 1.0
        update_kernel(residuals, mu, tau, target.base, target.q, rng)
    return counts


@compiled
def swap_kernels(
    mixture: Mixture, counts: IndexArray, concentration: float, rng: np.random.Generator
) -> None:
    """Step 3: propose to swap each pair of adjacent kernels, from the last pair to the first.

    The labels have a probability proportional to Πₕ B(1 + nₕ, concentration + Σ_{l > h} nₗ), over
    all kernels but the last.
    """
    _, mu, tau = mixture
    kernel_count, k = mu.shape
    later_mass = concentration
    for h in range(kernel_count - 2, -1, -1):
        first = counts[h]
        second = counts[h + 1]
        if h == kernel_count - 2:
            log_ratio = math.lgamma(1.0 + second) + math.lgamma(concentration + first)
            log_ratio -= math.lgamma(1.0 + first) + math.lgamma(concentration + second)
            ratio = math.exp(log_ratio)
        else:
            ratio = (later_mass + second) / (later_mass + first)
        if rng.random() < ratio:
            counts[h] = second
            counts[h + 1] = first
            for j in range(k):
                saved = mu[h, j]
                mu[h, j] = mu[h + 1, j]
                mu[h + 1, j] = saved
                for m in range(j + 1):
                    saved = tau[h, j, m]
                    tau[h, j, m] = tau[h + 1, j, m]
                    tau[h + 1, j, m] = saved
        later_mass += counts[h + 1]


@compiled
def draw_weights(
    weights: Array, counts: IndexArray, concentration: float, rng: np.random.Generator
) -> None:
    """Step 4. A stick is a ratio of gamma variates, which keeps 1 − stick accurate near 0."""
    later_count = 0
    for count in counts:
        later_count += count
    remainder = 1.0
    for h in range(len(weights) - 1):
        later_count -= counts[h]
        own = rng.standard_gamma(1.0 + counts[h])
        later = rng.standard_gamma(concentration + later_count)
        weights[h] = remainder * own / (own + later)
        remainder *= later / (own + later)
    weights[-1] = remainder


@compiled
def run_sweeps(
    target: Target,
    state: Mixture,
    thinning: int,
    draws: Mixture,
    occupied_counts: IndexArray,
    rng: np.random.Generator,
) -> None:
    """Advance ``state`` in place, and write it to ``draws`` after every ``thinning`` sweeps.

    ``occupied_counts`` receives each draw's number of kernels that have rows.
    """
    kernel_count, k = state.mu.shape
    labels = np.empty(len(target.rows), np.intp)
    for sweep in range(thinning * len(occupied_counts)):
        draw_labels(target.tiles, state, target.q, labels, rng)
        counts = update_kernels(target, state, labels, rng)
        swap_kernels(state, counts, target.concentration, rng)
        draw_weights(state.weights, counts, target.concentration, rng)
        if (sweep + 1) % thinning:
            continue
        draw = sweep // thinning
        occupied_counts[draw] = 0
        for h in range(kernel_count):  # slice assignment would take seconds longer to compile
            occupied_counts[draw] += counts[h] > 0
            draws.weights[draw, h] = state.weights[h]
            for j in range(k):
                draws.mu[draw, h, j] = state.mu[h, j]
                for m in range(k):
                    draws.tau[draw, h, j, m] = state.tau[h, j, m]
