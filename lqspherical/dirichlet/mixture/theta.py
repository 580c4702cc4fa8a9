"""θ for draws of a mixture. Importing this module imports Numba.

A mixture is replaced by quasi-Monte Carlo points, and θ is their weighted spatial median or
geometric quantile.
"""

import math

import numpy as np

from lqspherical.dirichlet.median.kernel.solve import build_solver
from lqspherical.dirichlet.mixture.atoms import compute_atoms
from lqspherical.dirichlet.mixture.density import Mixture
from lqspherical.dirichlet.mixture.nodes import build_sobol_nodes, round_up_to_power_of_two
from lqspherical.typing import Array

#: The integration error of θ falls almost as 1 / nodes, and its posterior sd as 1 / √n. Against
#: 16,384 pairs, on iris, Old Faithful and the galaxies, the error has a mean of at most 0.02 and a
#: root mean square of at most 0.11 sd along each whitened axis, which widens a region by under 1%.
MIN_PAIR_COUNT = 1024
PAIRS_PER_ROOT_ROW_COUNT = 60
#: Rows of the data that give the solver its starting point. They have no weight in any draw.
START_ROW_COUNT = 64


class ThetaSolver:
    """A map from draws of a mixture, in the data's units, to θ over (draw, direction, k)."""

    def __init__(self, x: Array, directions: Array, *, q: float, p: float) -> None:
        row_count, k = x.shape
        pair_count = max(MIN_PAIR_COUNT, int(PAIRS_PER_ROOT_ROW_COUNT * math.sqrt(row_count)))
        self.nodes = build_sobol_nodes(k, q, round_up_to_power_of_two(pair_count))
        start_rows = np.ascontiguousarray(x[:: math.ceil(row_count / START_ROW_COUNT)])
        self._start_row_count = len(start_rows)
        self._solve = build_solver(start_rows, np.ones(len(start_rows)), directions, p)

    def __call__(self, draws: Mixture) -> Array:
        atoms, masses = compute_atoms(draws, self.nodes)
        return self._solve(np.pad(masses, [(0, 0), (self._start_row_count, 0)]), atoms)
