"""The simplex method for quantile regression (Barrodale and Roberts, 1973).

It minimizes Σᵢ wᵢ·ρ(eᵢ), where ρ(e) = e·(level − [e < 0]). A vertex is a fit through d rows, the
basis. An edge releases one of them, and a pivot follows it past every row that it crosses for as
long as the loss decreases. The design's rows have unit length, and their weights are multiplied
by their original lengths and scaled to sum to about 1.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.regression.kernel import ZERO
from lqspherical.numerics.numba_utils import compiled, vectorised
from lqspherical.numerics.products import subtract_product
from lqspherical.typing import Array, IndexArray

SLOPE_TOLERANCE = 1e-13  # a smaller slope is rounding error
EMPTY = -1  # a basis position that has no row yet
EMPTY_PRIORITY = 1e3  # exceeds every slope, so that empty positions are filled first
#: A residual that ties with the vertex becomes a distinct multiple of this, to prevent cycling.
PERTURBATION = 1e-120


class ActiveSet(NamedTuple):
    """The rows that a pivot may cross. Each array has the capacity for all rows."""

    columns: Array
    rows: IndexArray  # their indexes in the whole design
    order: IndexArray
    residuals: Array
    weights: Array
    signs: Array  # of the residuals; 0 for a row of the basis
    rates: Array  # the change of each residual along the current edge
    step_lengths: Array  # at which each row is crossed
    slope_changes: Array  # of the loss, when each row is crossed


class Vertex(NamedTuple):
    """The state of the simplex method."""

    basis: IndexArray  # indexes in the active set
    edges: Array  # the inverse of the basis matrix: each column is an edge
    coefficients: Array  # relative to the starting fit
    descent: Array  # from all rows outside the basis, active or not
    edge_descents: Array  # the product of ``descent`` with each edge
    direction: Array
    scratch: Array


@vectorised
def run_simplex(
    active: ActiveSet, size: int, vertex: Vertex, level: float, rounding_tolerance: float
) -> bool:
    """Pivot to the optimum. Return False if an edge descends past all ``size`` active rows.

    A row whose rate along an edge is below ``rounding_tolerance`` is treated as parallel to it.
    """
    columns, _, order, residuals, weights, signs, rates, step_lengths, slope_changes = active
    basis, edges, coefficients, descent, edge_descents, direction, scratch = vertex
    d = len(coefficients)
    max_pivots = 1000 + 200 * d
    for _pivot in range(max_pivots):
        # Select the steepest edge. scratch holds the squared lengths of the edges.
        for k in range(d):
            edge_descents[k] = 0.0
            scratch[k] = 0.0
        for j in range(d):
            for k in range(d):
                edge_descents[k] += descent[j] * edges[j, k]
                scratch[k] += edges[j, k] * edges[j, k]
        best_score = 0.0
        leaving = -1
        edge_slope = 0.0
        for k in range(d):
            is_empty = basis[k] == EMPTY
            weight = 0.0 if is_empty else weights[basis[k]]
            release_cost = weight * abs(level - (edge_descents[k] > 0))
            slope = (abs(edge_descents[k]) - release_cost) / math.sqrt(scratch[k])
            score = slope - SLOPE_TOLERANCE + EMPTY_PRIORITY * is_empty
            if score > best_score:
                best_score = score
                leaving = k
                edge_slope = slope - SLOPE_TOLERANCE / 2
        if leaving < 0:
            return True
        side = 1.0 if edge_descents[leaving] > 0 else -1.0
        for j in range(d):
            direction[j] = edges[j, leaving] * (side / math.sqrt(scratch[leaving]))

        # Find the row at which the loss stops decreasing, among those that the edge approaches.
        for i in range(size):
            rates[i] = 0.0
        subtract_product(columns, ZERO, size, direction, rates)
        for i in range(size):
            slope_changes[i] = weights[i] * abs(rates[i])
            step_lengths[i] = abs(residuals[i] / rates[i])
        candidate_count = ZERO
        for i in range(size):
            step_lengths[np.uint64(candidate_count)] = step_lengths[i]
            order[np.uint64(candidate_count)] = i
            candidate_count += rates[i] * signs[i] < -rounding_tolerance
        crossed_count = select_weighted(
            step_lengths, order, slope_changes, candidate_count, edge_slope
        )
        if crossed_count == candidate_count:
            return False
        step_length = step_lengths[crossed_count]
        entering = order[crossed_count]

        # Update the signs of the crossed rows, the entering row and the leaving row.
        for position in range(crossed_count + 1 + (basis[leaving] != EMPTY)):
            if position < crossed_count:
                i = order[position]
                sign = -signs[i]
            elif position == crossed_count:
                i = entering
                sign = 0.0
            else:
                i = basis[leaving]
                sign = -side
            change = (sign - signs[i]) / 2 + (abs(sign) - abs(signs[i])) * (level - 0.5)
            signs[i] = sign
            for j in range(d):
                descent[j] += change * weights[i] * columns[j, i]
        for i in range(size):
            distance = (residuals[i] + step_length * rates[i]) * signs[i]
            row_hash = i * i * 40503 & 0xFFFFF
            residuals[i] = signs[i] * (distance if distance > 0 else PERTURBATION * (1 + row_hash))

        # Update the inverse of the basis matrix. scratch holds the entering row times the edges.
        basis[leaving] = entering
        for k in range(d):
            scratch[k] = 0.0
        for j in range(d):
            coefficients[j] += step_length * direction[j]
            for k in range(d):
                scratch[k] += columns[j, entering] * edges[j, k]
        for j in range(d):
            new_edge = edges[j, leaving] / scratch[leaving]
            for k in range(d):
                edges[j, k] -= scratch[k] * new_edge
            edges[j, leaving] = new_edge
    return False


@compiled
def select_weighted(
    keys: Array, order: IndexArray, weights: Array, count: int, target: float
) -> int:
    """The rank, by ``keys``, at which ``weights[order]`` sum to ``target``; or else ``count``.

    This is quickselect: it permutes ``keys`` and ``order`` so that smaller keys precede that rank.
    """
    lower = ZERO
    upper = count
    while lower < upper:
        # The rank is usually small, so the pivot is the smallest of three keys.
        last = upper - 1
        middle = (lower + upper) // 2
        chosen = middle if keys[middle] < keys[last] else last
        chosen = lower if keys[lower] < keys[chosen] else chosen
        pivot_key = keys[chosen]
        pivot_row = order[chosen]
        keys[chosen] = keys[last]
        order[chosen] = order[last]

        # Lomuto's partition, without branches.
        split = lower
        weight_below = 0.0
        for position in range(lower, last):
            source = np.uint64(position)
            destination = np.uint64(split)
            key = keys[source]
            row = order[source]
            keys[source] = keys[destination]
            order[source] = order[destination]
            keys[destination] = key
            order[destination] = row
            weight_below += weights[np.uint64(row)] * (key < pivot_key)
            split += key < pivot_key
        keys[last] = keys[split]
        order[last] = order[split]
        keys[split] = pivot_key
        order[split] = pivot_row

        if weight_below >= target and split > lower:
            upper = split
        elif weight_below + weights[pivot_row] >= target:
            return split
        else:
            lower = split + 1
            target = target - weight_below - weights[pivot_row]
    return upper
