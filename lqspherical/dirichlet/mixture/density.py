"""Compiled densities of the mixture's kernels. Importing this module imports Numba.

Kernel h has the centre μₕ and the lower triangular inverse scale matrix Tₕ. With the residual
e = Tₕ(y − μₕ), its density is

    det(Tₕ) · c(q)ᵏ · exp(−Σⱼ |eⱼ|^q / 2),    c(q) = 1 / (2^(1 + 1/q) Γ(1 + 1/q)),

which is equation (13) of Osiewalski and Steel (1992) after a linear map. Points are stored in
tiles of shape (k, TILE_SIZE), so that the inner loops have a fixed length and are vectorised.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.powers import compute_power
from lqspherical.typing import Array

TILE_SIZE = 64
LOG2_E = math.log2(math.e)


class Mixture(NamedTuple):
    """The parameters of a mixture. Posterior draws have further leading axes."""

    weights: Array  # (kernel,)
    mu: Array  # (kernel, k)
    tau: Array  # (kernel, k, k), lower triangular


def split_into_tiles(points: Array) -> Array:
    """Copy points of shape (n, k) to shape (tile, k, TILE_SIZE), padded with zeros."""
    point_count, k = points.shape
    padded = np.zeros((math.ceil(point_count / TILE_SIZE) * TILE_SIZE, k))
    padded[:point_count] = points
    return np.ascontiguousarray(padded.reshape(-1, TILE_SIZE, k).mT)


@vectorised
def compute_log_coefficients(weights: Array, tau: Array, out: Array) -> None:
    """Write log(wₕ det Tₕ) to ``out``."""
    for h in range(len(weights)):
        out[h] = math.log(weights[h])
        for j in range(tau.shape[1]):
            out[h] += math.log(tau[h, j, j])


@vectorised
def compute_tile_densities(
    tile: Array, log_coefficients: Array, mu: Array, tau: Array, q: float, out: Array
) -> None:
    """Write each kernel's weighted density at each point, without c(q)ᵏ, to ``out[:-1]``.

    The densities of a point are divided by their maximum, whose logarithm goes to ``out[-1]``.
    ``out`` has shape (kernel + 1, TILE_SIZE).
    """
    kernel_count, k = mu.shape
    last = kernel_count
    for h in range(kernel_count):
        log_coefficient = log_coefficients[h]
        for i in range(TILE_SIZE):
            out[h, i] = log_coefficient
        for j in range(k):
            # out[last] holds coordinate j of the residuals.
            for i in range(TILE_SIZE):
                out[last, i] = 0.0
            for m in range(j + 1):
                coefficient = tau[h, j, m]
                centre = mu[h, m]
                for i in range(TILE_SIZE):
                    out[last, i] += coefficient * (tile[m, i] - centre)
            if q == 2:
                for i in range(TILE_SIZE):
                    out[h, i] -= 0.5 * out[last, i] * out[last, i]
            else:
                for i in range(TILE_SIZE):
                    out[h, i] -= 0.5 * compute_power(abs(out[last, i]), q)

    for i in range(TILE_SIZE):
        out[last, i] = -np.inf
    for h in range(kernel_count):
        for i in range(TILE_SIZE):
            out[last, i] = max(out[last, i], out[h, i])
    for h in range(kernel_count):
        for i in range(TILE_SIZE):
            out[h, i] = compute_power(2.0, LOG2_E * (out[h, i] - out[last, i]))


@vectorised
def compute_log_densities(tiles: Array, draws: Mixture, q: float) -> Array:
    """The log density of each mixture in ``draws`` at each point, over (point, draw)."""
    draw_count, kernel_count, k = draws.mu.shape
    log_constant = -k * ((1 + 1 / q) * math.log(2) + math.lgamma(1 + 1 / q))
    log_densities = np.empty((len(tiles) * TILE_SIZE, draw_count))
    log_coefficients = np.empty(kernel_count)
    terms = np.empty((kernel_count + 1, TILE_SIZE))
    for draw in range(draw_count):
        mu = draws.mu[draw]
        tau = draws.tau[draw]
        compute_log_coefficients(draws.weights[draw], tau, log_coefficients)
        for t in range(len(tiles)):
            compute_tile_densities(tiles[t], log_coefficients, mu, tau, q, terms)
            for h in range(1, kernel_count):
                for i in range(TILE_SIZE):
                    terms[0, i] += terms[h, i]
            for i in range(TILE_SIZE):
                log_density = terms[kernel_count, i]
                if log_density > -np.inf:
                    log_density += log_constant + math.log(terms[0, i])
                log_densities[t * TILE_SIZE + i, draw] = log_density
    return log_densities


@vectorised
def compute_gradients(
    tiles: Array, cotangents: Array, mixture: Mixture, q: float
) -> tuple[Array, Array, Array, Array]:
    """The gradient of Σᵢ cᵢ log f(yᵢ) in the tiles, the weights, ``mu`` and ``tau``.

    ``cotangents`` holds c, in tiles of one coordinate. It is the sum over kernels of the gradient
    of log(wₕ fₕ(yᵢ)), weighted by cᵢ and the probability that row i belongs to kernel h.
    """
    weights, mu, tau = mixture
    kernel_count, k = mu.shape
    tile_gradient = np.zeros(tiles.shape)
    weight_gradient = np.zeros(weights.shape)
    mu_gradient = np.zeros(mu.shape)
    tau_gradient = np.zeros(tau.shape)
    log_coefficients = np.empty(kernel_count)
    compute_log_coefficients(weights, tau, log_coefficients)
    terms = np.empty((kernel_count + 1, TILE_SIZE))
    factors = np.empty(TILE_SIZE)
    scores = np.empty(TILE_SIZE)
    for t in range(len(tiles)):
        compute_tile_densities(tiles[t], log_coefficients, mu, tau, q, terms)
        for i in range(TILE_SIZE):
            factors[i] = 0.0
        for h in range(kernel_count):
            for i in range(TILE_SIZE):
                factors[i] += terms[h, i]
        for i in range(TILE_SIZE):
            factors[i] = cotangents[t, 0, i] / factors[i]

        for h in range(kernel_count):
            mass = 0.0
            for i in range(TILE_SIZE):
                terms[h, i] *= factors[i]
                mass += terms[h, i]
            if weights[h] > 0:
                weight_gradient[h] += mass / weights[h]
            for j in range(k):
                # scores holds coordinate j of the residuals, and then the derivatives in them.
                for i in range(TILE_SIZE):
                    scores[i] = 0.0
                for m in range(j + 1):
                    coefficient = tau[h, j, m]
                    centre = mu[h, m]
                    for i in range(TILE_SIZE):
                        scores[i] += coefficient * (tiles[t, m, i] - centre)
                if q != 2:
                    for i in range(TILE_SIZE):
                        scores[i] = (
                            q / 2 * math.copysign(compute_power(abs(scores[i]), q - 1), scores[i])
                        )
                score_sum = 0.0
                for i in range(TILE_SIZE):
                    scores[i] *= -terms[h, i]
                    score_sum += scores[i]
                tau_gradient[h, j, j] += mass / tau[h, j, j]
                for m in range(j + 1):
                    coefficient = tau[h, j, m]
                    centre = mu[h, m]
                    product_sum = 0.0
                    for i in range(TILE_SIZE):
                        product_sum += scores[i] * (tiles[t, m, i] - centre)
                        tile_gradient[t, m, i] += coefficient * scores[i]
                    tau_gradient[h, j, m] += product_sum
                    mu_gradient[h, m] -= coefficient * score_sum
    return tile_gradient, weight_gradient, mu_gradient, tau_gradient
