"""Quasi-Monte Carlo points that stand for a mixture. Importing this module imports Numba."""

import numpy as np

from lqspherical.dirichlet.mixture.density import Mixture
from lqspherical.numerics.numba_utils import compiled
from lqspherical.typing import Array


@compiled
def compute_atoms(draws: Mixture, nodes: Array) -> tuple[Array, Array]:
    """Points over (draw, 2 × node, k), and their masses, from the nodes of a standard kernel.

    Each kernel takes a run of the nodes, of a length in proportion to its weight, and maps node e
    to μ ± T⁻¹e. A kernel whose weight is under 1 / len(nodes) may get none.
    """
    weights, mu, tau = draws
    draw_count, kernel_count, k = mu.shape
    node_count = len(nodes)
    atoms = np.zeros((draw_count, 2 * node_count, k))
    masses = np.zeros((draw_count, 2 * node_count))
    offset = np.empty(k)
    for draw in range(draw_count):
        cumulative_weight = 0.0
        start = 0
        for h in range(kernel_count):
            cumulative_weight += weights[draw, h]
            stop = min(max(int(cumulative_weight * node_count + 0.5), start), node_count)
            for i in range(start, stop):
                for j in range(k):  # forward substitution for T · offset = node
                    total = nodes[i, j]
                    for m in range(j):
                        total -= tau[draw, h, j, m] * offset[m]
                    offset[j] = total / tau[draw, h, j, j]
                    atoms[draw, i, j] = mu[draw, h, j] + offset[j]
                    atoms[draw, node_count + i, j] = mu[draw, h, j] - offset[j]
                masses[draw, i] = weights[draw, h] / (2 * (stop - start))
                masses[draw, node_count + i] = masses[draw, i]
            start = stop
    return atoms, masses
