"""The local modes of the likelihood at q < 1, and the definition of heavily tied data.

Σ|residual|^q is concave between its kinks, so every local mode is an elemental fit, which passes
through d rows. Where ties put many more rows on a fit, its mode is high and narrow, and may be far
from the others. With groups the modes form a product, with one choice for each group.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lqspherical.numerics.residual_norm import (
    ZERO_RESIDUAL,
    ResidualNormEvaluator,
    find_changed_rows,
)
from lqspherical.typing import Array

#: Fewer coincidences than this occur in small tables of finely rounded measurements. The stack
#: loss data, with 21 rows, have 4.
MIN_TIE_THRESHOLD = 5

# The rest are tuning values of the search, which trade its time for the modes that it finds.
MAX_MODE_COUNT = 30
#: The search starts from the constant fits at this many of the most frequent responses.
MAX_CONSTANT_STARTS = 6
#: Up to this d, it also starts from the best few of this many random elemental fits.
MAX_RANDOM_START_DIMENSION = 8
RANDOM_FIT_COUNT = 60
RANDOM_START_COUNT = 3
#: It then restarts from this many of the best modes.
RESTART_COUNT = 4
#: A coefficient is a search direction if this fraction of its column is 0.
MIN_ZERO_FRACTION = 0.3
#: A direction is sparse if it changes at most this fraction of the rows.
MAX_SPARSE_ROW_FRACTION = 0.35
#: Along each direction it tries this many of the most shared kinks, and these quantiles of all.
SHARED_KINK_COUNT = 8
KINK_QUANTILE_LEVELS = (0.1, 0.3, 0.7, 0.9)
#: It continues from a fit only if the log density rises by this much, and if the fit's excess
#: count is at least 3 and this fraction of the tie threshold. Chains cross lesser modes unaided.
MIN_IMPROVEMENT = 0.5
MIN_SEARCHED_TIE_FRACTION = 1 / 8
#: Fits are the same if their orthonormal coordinates agree to this many decimals.
DECIMALS = 5


def get_tie_threshold(n: int) -> float:
    """√n rows: those within one standard error of the median's rank, which is √n/2."""
    return max(MIN_TIE_THRESHOLD, math.sqrt(n))


def is_heavily_tied(zero_residual_count: float, n: int, d: int) -> bool:
    """Whether a fit has many more zero residuals than the d that any elemental fit has."""
    return bool(zero_residual_count - d >= get_tie_threshold(n))


@dataclass(frozen=True)
class LocalModes:
    """Local modes of the likelihood. Every array has one vector of coefficients in each row.

    Attributes
    ----------
    modes
        The modes, the highest first. The last row is the starting point of the search.
    adjacent_modes
        Modes that differ from the highest along one direction, and may hold some mass.
    edges
        Directions from the highest, along each of which all but one of its d rows stay fitted.
    sparse_directions
        Directions that each change few residuals, as the level of a factor does.
    zero_residual_count
        The largest number of rows that any of the modes fits exactly.
    is_heavily_tied
        ``is_heavily_tied`` of that count.
    """

    modes: Array
    adjacent_modes: Array
    edges: Array
    sparse_directions: Array
    zero_residual_count: float
    is_heavily_tied: bool

    def to_edge_coordinates(self, beta: Array) -> Array:
        """The coordinates of ``beta − modes[0]`` in the basis ``edges``."""
        return (beta - self.modes[0]) @ np.linalg.inv(self.edges)

    @cached_property
    def mode_coordinates(self) -> list[Array]:
        """For each edge, the distinct coordinates of the modes along it."""
        coordinates = self.to_edge_coordinates(np.vstack([self.modes, self.adjacent_modes]))
        coordinates[np.abs(coordinates) <= ZERO_RESIDUAL * np.abs(coordinates).max()] = 0
        distinct = []
        for values in coordinates.T:
            _, first_indices = np.unique(values.astype(np.float32), return_index=True)
            distinct.append(values[np.sort(first_indices)])
        return distinct


@np.errstate(all="ignore")
def find_local_modes(evaluator: ResidualNormEvaluator, y: Array, X: Array, q: float) -> LocalModes:
    """Run a basis exchange search from several starts. It is heuristic, and may miss modes."""
    n, d = X.shape
    # The search works in orthonormal coordinates, with the starting point at the origin.
    orthonormal = replace(
        evaluator, origin=np.zeros(d), to_orthonormal=np.eye(d), scale=1.0, single_precision=True
    )
    constant_direction = -evaluator.columns[1:] @ evaluator.counts  # adds 1 to every fitted value
    is_indicator = np.mean(X == 0, axis=0) > MIN_ZERO_FRACTION
    directions = np.vstack([constant_direction, evaluator.to_orthonormal[is_indicator]])
    search = _BasisExchangeSearch(orthonormal, q, directions)

    values, counts = np.unique(y, return_counts=True)
    frequent_count = min(MAX_CONSTANT_STARTS, np.sum(counts > 2 + n / 100))
    frequent_values = values[np.argsort(-counts)[:frequent_count]]
    constant_fits = np.outer(frequent_values / evaluator.scale, constant_direction)
    starts = [np.zeros((1, d)), constant_fits - evaluator.origin @ evaluator.to_orthonormal]
    if d <= MAX_RANDOM_START_DIMENSION:
        starts.append(search.draw_elemental_fits())
    for start in np.concatenate(starts):
        search.run(start)
    for start in search.get_sorted_modes()[:RESTART_COUNT]:
        search.run(start)

    modes = search.get_sorted_modes()[:MAX_MODE_COUNT]
    best = max(search.vertices.values(), key=lambda vertex: vertex.log_density)
    zero_residual_count = max(orthonormal.count_zero_residuals(mode) for mode in modes)
    to_beta = evaluator.from_orthonormal
    edges = best.edges @ to_beta
    level_directions = _iterate_level_directions(X, constant_direction @ to_beta / evaluator.scale)
    return LocalModes(
        modes=evaluator.origin + np.vstack([modes, np.zeros(d)]) @ to_beta,
        adjacent_modes=evaluator.origin + best.adjacent_modes @ to_beta,
        edges=edges,
        sparse_directions=_select_sparse(evaluator, np.vstack([*level_directions, edges])),
        zero_residual_count=zero_residual_count,
        is_heavily_tied=is_heavily_tied(zero_residual_count, n, d),
    )


def _iterate_level_directions(X: Array, constant_direction: Array) -> Iterator[Array]:
    """Each coefficient alone, and the reference level of each run of disjoint dummy variables."""
    is_covered = np.zeros(len(X), bool)
    reference_level = constant_direction
    for column, direction in zip(X.T, np.eye(X.shape[1]), strict=True):
        yield direction
        is_nonzero = column != 0
        if np.any(is_covered & is_nonzero):  # this column starts another factor
            yield reference_level
            is_covered = np.zeros(len(X), bool)
            reference_level = constant_direction
        is_covered |= is_nonzero
        reference_level = reference_level - direction / (column[np.argmax(is_nonzero)] or 1)
    yield reference_level


def _select_sparse(evaluator: ResidualNormEvaluator, directions: Array) -> Array:
    """The directions that change few rows, with one for each set of rows."""
    is_changed = find_changed_rows(directions @ evaluator.to_orthonormal @ evaluator.columns[1:])
    _, distinct = np.unique(np.packbits(is_changed, axis=1), axis=0, return_index=True)
    fractions = is_changed[distinct].mean(axis=1)
    return directions[distinct[(fractions > 0) & (fractions <= MAX_SPARSE_ROW_FRACTION)]]


class _Vertex(NamedTuple):
    """An elemental fit whose neighbors have been evaluated."""

    point: Array
    log_density: float
    edges: Array
    adjacent_modes: Array


# Local search over elemental fits, as in the simplex method for l₁ regression (Barrodale and
# Roberts, 1973): release one fitted row, and move along that edge to another row's kink.
class _BasisExchangeSearch:
    """``directions`` are tried at every vertex, in addition to its edges."""

    def __init__(self, evaluator: ResidualNormEvaluator, q: float, directions: Array) -> None:
        self.vertices: dict[bytes, _Vertex] = {}
        self._evaluator = evaluator
        self._q = q
        self._directions = directions
        self._response = evaluator.columns[0]
        self._basis = -evaluator.columns[1:]
        # A lower mode may be wider in every direction, and even a rare one can change the sd.
        self._log_density_range = 25 + 3 * len(self._basis)

    def draw_elemental_fits(self) -> Array:
        """The best few of some random elemental fits."""
        evaluator = self._evaluator
        probabilities = evaluator.counts / evaluator.n
        shape = (RANDOM_FIT_COUNT, len(self._basis))
        rows = np.random.default_rng(0).choice(evaluator.row_count, shape, p=probabilities)
        fits = (np.linalg.pinv(self._basis.T[rows]) @ self._response[rows, None])[..., 0]
        return fits[np.argsort(-self._compute_log_densities(fits))[:RANDOM_START_COUNT]]

    def get_sorted_modes(self) -> Array:
        """The distinct modes that may hold some mass, the highest first."""
        groups = [np.vstack([x.point, x.adjacent_modes]) for x in self.vertices.values()]
        points = np.concatenate(groups)
        _, distinct = np.unique(_round_point(points), axis=0, return_index=True)
        log_densities = self._compute_log_densities(points[distinct])
        count = np.sum(log_densities >= log_densities.max() - self._log_density_range)
        return points[distinct[np.argsort(-log_densities)[:count]]]

    def run(self, point: Array) -> None:
        """Ascend from the elemental fit nearest to ``point``, and record each vertex."""
        min_excess = max(3, MIN_SEARCHED_TIE_FRACTION * get_tie_threshold(self._evaluator.n))
        while True:
            point, edges = self._find_nearest_vertex(point)
            key = _round_point(point).tobytes()
            if key in self.vertices:
                return
            log_density = float(self._compute_log_densities(point[None])[0])
            neighbors = self._find_neighbors(point, np.vstack([edges, self._directions]))
            log_densities = self._compute_log_densities(neighbors)

            # A neighbor is another mode if the midpoint is lower than both by a factor of e.
            is_high = log_densities > log_density - self._log_density_range
            at_midpoints = self._compute_log_densities((neighbors[is_high] + point) / 2)
            is_mode = np.minimum(log_densities[is_high], log_density) > at_midpoints + 1
            self.vertices[key] = _Vertex(point, log_density, edges, neighbors[is_high][is_mode])

            excess = self._evaluator.count_zero_residuals(point) - len(point)
            if log_densities.max() < log_density + MIN_IMPROVEMENT or excess < min_excess:
                return
            point = neighbors[log_densities.argmax()]

    def _compute_log_densities(self, points: Array) -> Array:
        return -self._evaluator.n * self._evaluator.log_norm(points, self._q)

    def _find_nearest_vertex(self, point: Array) -> tuple[Array, Array]:
        """The fit through d independent rows with small residuals or high counts, and its edges."""
        from scipy.linalg import qr

        residuals = self._response - point @ self._basis
        priorities = self._evaluator.counts / (np.abs(residuals) + 10 * ZERO_RESIDUAL)
        _, pivots = qr(self._basis * priorities, mode="r", pivoting=True)
        rows = pivots[: len(point)]
        edges = np.linalg.inv(self._basis[:, rows])
        return self._response[rows] @ edges, edges

    def _find_neighbors(self, point: Array, directions: Array) -> Array:
        """Along each direction, the kinks that most rows share, and some quantiles of the rest."""
        rates = directions @ self._basis
        is_changed = find_changed_rows(rates)
        kinks = np.where(is_changed, (self._response - point @ self._basis) / rates, 0)
        weights = is_changed * self._evaluator.counts * np.abs(rates) ** self._q
        order = np.argsort(kinks, axis=1)
        kinks = np.take_along_axis(kinks, order, axis=1)
        cumulative = np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1)

        # The total weight of each run of equal kinks is stored at the run's last index.
        gaps = np.diff(kinks, append=np.inf) * np.abs(rates).max(axis=1, keepdims=True)
        is_run_end = gaps > ZERO_RESIDUAL
        run_weights = np.diff(np.maximum.accumulate(cumulative * is_run_end, axis=1), prepend=0)
        shared_count = min(SHARED_KINK_COUNT, kinks.shape[1] - 1)
        shared = np.argpartition(-run_weights, shared_count)[:, :shared_count]
        quantiles = [np.sum(cumulative < p * cumulative[:, -1:], 1) for p in KINK_QUANTILE_LEVELS]
        lengths = np.take_along_axis(kinks, np.column_stack([shared, *quantiles]), axis=1)
        return (point + lengths[..., None] * directions[:, None]).reshape(-1, len(point))


def _round_point(points: Array) -> Array:
    return np.round(points, DECIMALS) + 0.0  # the addition turns −0 into 0
