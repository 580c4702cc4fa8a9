"""The sum over rows in the Student-t log likelihood."""

import numpy as np

from lqspherical.numerics.numba_utils import vectorised
from lqspherical.typing import Array

#: Factors in each product. It overflows only if residuals exceed 1e9 cutoffs in geometric mean.
FACTOR_COUNT = 16


# Σ log aᵢ = log Π aᵢ, so most logarithms become multiplications, which use SIMD.
@vectorised
def sum_log_terms(y: Array, locations: Array, cutoffs: Array) -> Array:
    """Σᵢ log(1 + ((yᵢ − μᵢ) / cutoff)²), for ``locations`` μ over (point, row)."""
    totals = np.zeros(len(locations))
    product_count = -(-len(y) // FACTOR_COUNT)
    products = np.empty(product_count)
    for point in range(len(locations)):
        inverse_cutoff = 1 / cutoffs[point]
        for i in range(product_count):
            products[i] = 1.0
        for start in range(0, len(y), product_count):
            responses = y[start : start + product_count]
            means = locations[point, start : start + product_count]
            for i in range(len(responses)):
                products[i] *= 1 + ((responses[i] - means[i]) * inverse_cutoff) ** 2
        total = 0.0
        for product in products:
            total += np.log(product)
        if total == np.inf:
            total = 0.0
            for i in range(len(y)):
                total += 2 * np.log(np.hypot(1.0, (y[i] - locations[point, i]) * inverse_cutoff))
        totals[point] = total
    return totals
