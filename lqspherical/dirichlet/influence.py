"""The influence of each row or cluster on linear functions of a regression's coefficients.

The fit solves Σ wᵢ ψ(eᵢ) xᵢ = 0. To first order, row i changes the function Lβ by aᵢ ψ(eᵢ), where
aᵢ = wᵢ L (Xᵀ W C X)⁻¹ xᵢ and C holds the curvatures ψ′. The bootstrap's variance is the sandwich
estimate Σ (Σ aᵢ ψ(eᵢ))², whose outer sum is over the independent units: rows, or clusters.

Under a working model for the errors, that variance is a sum of independent *components*. Component
j has the true variance vⱼ and the leverage hⱼ, and the residuals show only vⱼ (1 − hⱼ) of it. This
gives the estimate's bias and its Satterthwaite degrees of freedom (Bell and McCaffrey, 2002).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.weights import RowWeights
from lqspherical.typing import Array, IndexArray

#: The working model's correlation within a cluster. It is a tuning value: any value well above
#: 1 / cluster size gives nearly the same degrees of freedom.
WORKING_CORRELATION = 0.5
#: A component with more leverage is fitted exactly, up to the rounding of a poorly scaled design.
MAX_LEVERAGE = 1 - 1e-6
#: Large problems use a sample of the units, of this size or ``SAMPLED_UNITS_PER_COEFFICIENT`` times
#: the number of coefficients. Both are tuning values, which trade time against sampling error.
MIN_SAMPLED_UNITS = 400
SAMPLED_UNITS_PER_COEFFICIENT = 30
#: Rows with less than this fraction of the typical influence are not counted. A tuning value:
#: through a covariate every row has some influence on the coefficient of a rare category.
MIN_RELATIVE_INFLUENCE = 0.1
TYPICAL_INFLUENCE_ITERATIONS = 5
#: The number of most frequent response values that are checked for rare events; a tuning value.
MAX_TIED_VALUE_COUNT = 3
#: The floor on the curvatures, relative to the largest, which keeps Xᵀ W C X invertible.
MIN_RELATIVE_CURVATURE = 1e-12


class Linearization(NamedTuple):
    """The first-order behavior of a regression functional at its estimate.

    Attributes
    ----------
    curvatures
        Each row's nonnegative weight in the normal equations, on any scale.
    scores
        Each row's ψ(e), on any scale; or ``None`` if its size does not depend on the response.
    tail_probability
        The fraction of the rows on the sparser side of a quantile; 0.5 for least squares.
    smoothness
        1 for a loss with a continuous slope, and 0 for a quantile, whose bootstrap distribution
        is wide enough for independent rows without most of the correction.
    """

    curvatures: Array
    scores: Array | None = None
    tail_probability: float = 0.5
    smoothness: float = 1.0


class Diagnostics(NamedTuple):
    """One entry for each linear function of the coefficients.

    Attributes
    ----------
    row_counts
        The effective number of rows that determine it.
    event_counts
        The effective number of those whose response differs from a value that most of them
        share; infinite if there is no such value.
    degrees_of_freedom
        Those of the bootstrap's variance, under the working model.
    variance_ratios
        The true variance over the expectation of the bootstrap's.
    unidentified_fractions
        The fraction of the true variance that no residual shows.
    skewness
        The skewness of the sum of the units' influence values, from the response.
    relative_biases
        The bias of a quantile, in standard deviations.
    """

    row_counts: Array
    event_counts: Array
    degrees_of_freedom: Array
    variance_ratios: Array
    unidentified_fractions: Array
    skewness: Array
    relative_biases: Array


@dataclass(frozen=True)
class Components:
    """Components of the variance, in the order of their units.

    The variance of component j, for the whitened function l, is (``loadings[j]`` · l)².

    Attributes
    ----------
    loadings : ndarray, shape (component, d)
    leverages : ndarray, shape (component,)
    unit_starts : ndarray, shape (unit,), or None
        The index of each unit's first component; ``None`` if each unit has one.
    multiplicities : ndarray, shape (unit,)
        The number of like units that each unit represents.
    influence_values : ndarray, shape (unit, d)
        Each unit's Σ aᵢ ψ(eᵢ), for each whitened coefficient.
    """

    loadings: Array
    leverages: Array
    unit_starts: IndexArray | None
    multiplicities: Array
    influence_values: Array

    def sum_by_unit(self, values: Array) -> Array:
        """Sum ``values`` over each unit's components, along the first axis."""
        if self.unit_starts is None:
            return values
        return np.add.reduceat(values, self.unit_starts, axis=0)


class Influence:
    """The influence of the rows on one fit.

    ``columns`` = (X · ``transform``)ᵀ is a well-conditioned basis of the design's columns. With
    ``subsample``, a sample of the rows represents them all, and the cost of a function no longer
    grows with their number.
    """

    def __init__(
        self,
        y: Array,
        columns: Array,
        transform: Array,
        row_weights: RowWeights,
        linearization: Linearization,
        *,
        subsample: bool = False,
    ) -> None:
        self.linearization = linearization
        self._row_weights = row_weights
        self._curvatures = np.maximum(
            linearization.curvatures / linearization.curvatures.max(), MIN_RELATIVE_CURVATURE
        )
        gram = (columns * (row_weights.mean * self._curvatures)) @ columns.T
        whitener = np.linalg.inv(np.linalg.cholesky(gram)).T
        self._transform = transform @ whitener
        self._rows = columns.T @ whitener
        self._squared_norms = np.einsum("ij,ij->i", self._rows, self._rows)
        self._sample_size = max(MIN_SAMPLED_UNITS, SAMPLED_UNITS_PER_COEFFICIENT * len(columns))

        self._scores = np.zeros(len(y))
        self._is_event = np.empty((0, len(y)))
        if linearization.scores is not None:
            self._scores = linearization.scores / (np.abs(linearization.scores).max() or 1.0)
            self._is_event = y != find_tied_values(y, row_weights.counts)[:, None]

        self._positions: IndexArray | slice = slice(None)
        self._counts = row_weights.counts
        if subsample:
            self._positions, multiplicities = sample_units(self._importance, self._sample_size)
            self._counts = row_weights.counts[self._positions] * multiplicities

    @property
    def values_per_function(self) -> int:
        """The length of the arrays that ``compute_diagnostics`` holds for one function."""
        return max(len(self._counts), len(self._components.leverages))

    def compute_diagnostics(self, weights: Array) -> Diagnostics:
        """Return the diagnostics of the functions ``weights`` · β, none of which is constant."""
        functions = self._whiten(weights)
        influence = self._row_components.loadings @ functions.T
        squares = influence**2
        row_variances = self._counts @ squares
        row_counts = compute_effective_row_counts(influence, self._counts)
        event_variances = (self._is_event[:, self._positions] * self._counts) @ squares
        event_fractions = event_variances.min(axis=0, initial=np.inf) / row_variances

        # Each row attracts a quantile toward the median, in proportion to its leverage.
        tail = self.linearization.tail_probability
        attraction = (self._counts * self._row_components.leverages) @ influence
        biases = (0.5 - tail) * np.abs(attraction) / np.sqrt(tail * (1 - tail) * row_variances)

        components = self._components
        if self._row_weights.is_clustered:
            squares = (components.loadings @ functions.T) ** 2
        multiplicities = components.multiplicities
        is_fitted_exactly = components.leverages[:, None] > MAX_LEVERAGE
        leverages = components.leverages[:, None].clip(max=MAX_LEVERAGE)
        variances = multiplicities @ components.sum_by_unit(squares)
        unidentified = multiplicities @ components.sum_by_unit(squares * is_fitted_exactly)
        visible_squares = squares * (1 - leverages)
        visible_by_unit = components.sum_by_unit(visible_squares)
        visible = multiplicities @ visible_by_unit
        # The residuals are correlated, which costs the mean leverage: n − d for a balanced design.
        leverage_sums = multiplicities @ components.sum_by_unit(visible_squares * leverages)
        degrees = visible * (visible - leverage_sums) / (multiplicities @ visible_by_unit**2)

        return Diagnostics(
            row_counts=row_counts,
            event_counts=np.where(event_fractions < 0.5, event_fractions * row_counts, np.inf),
            degrees_of_freedom=degrees,
            variance_ratios=variances / visible,
            unidentified_fractions=unidentified / variances,
            skewness=compute_skewness(components.influence_values @ functions.T, multiplicities),
            relative_biases=biases,
        )

    def compute_joint_degrees_of_freedom(self, weights: Array) -> float:
        """Return the degrees of freedom of the covariance of k functions.

        They are those of the Wishart distribution with the same total variance of its entries:
        k (k + 1) / Σ [tr(Ω)² + tr(Ω²)], where Ω is a unit's share of the standardized covariance
        (Pustejovsky and Tipton, 2018).
        """
        components = self._components
        visible_fractions = 1 - components.leverages.clip(max=MAX_LEVERAGE)
        loadings = components.loadings @ self._whiten(weights).T
        loadings *= np.sqrt(visible_fractions)[:, None]
        starts = components.unit_starts
        if starts is None:
            starts = np.arange(len(loadings))
        multiplicities = components.multiplicities.repeat(np.diff(starts, append=len(loadings)))
        covariance = (loadings.T * multiplicities) @ loadings
        eigenvalues, axes = np.linalg.eigh(covariance)
        is_positive = eigenvalues > np.finfo(float).eps * len(weights) * eigenvalues[-1]
        loadings = loadings @ (axes[:, is_positive] / np.sqrt(eigenvalues[is_positive]))
        dimension = loadings.shape[1]

        squared_norms = np.einsum("ij,ij->i", loadings, loadings)
        traces = components.sum_by_unit(squared_norms)
        square_traces = traces**2
        if components.unit_starts is not None:
            units = np.split(loadings, starts[1:])
            square_traces = np.array([np.sum((unit.T @ unit) ** 2) for unit in units])
        total = components.multiplicities @ (traces**2 + square_traces)
        return float(dimension * (dimension + 1) / total)

    def _whiten(self, weights: Array) -> Array:
        """Return the functions in whitened coordinates, scaled so that no square overflows."""
        functions = (weights / np.abs(weights).max(axis=1, keepdims=True)) @ self._transform
        return functions / np.abs(functions).max(axis=1, keepdims=True)

    @cached_property
    def _leverages(self) -> Array:
        return self._row_weights.survey * self._curvatures * self._squared_norms

    @cached_property
    def _importance(self) -> Array:
        """Each row's share of the variance, by the working model plus by the response."""
        weights = self._row_weights
        shares = weights.counts * weights.survey**2 * self._squared_norms
        expected = shares * self._curvatures
        observed = shares * self._scores**2
        return expected / expected.sum() + observed / (observed.sum() or 1.0)

    @cached_property
    def _row_components(self) -> Components:
        positions = self._positions
        influence = self._rows[positions] * self._row_weights.survey[positions, None]
        return Components(
            loadings=influence * np.sqrt(self._curvatures[positions, None]),
            leverages=self._leverages[positions],
            unit_starts=None,
            multiplicities=self._counts,
            influence_values=influence * self._scores[positions, None],
        )

    @cached_property
    def _components(self) -> Components:
        if not self._row_weights.is_clustered:
            return self._row_components
        cluster = self._row_weights.cluster
        assert cluster is not None
        indexes, multiplicities = sample_units(
            np.bincount(cluster, self._importance), self._sample_size
        )
        order = np.argsort(cluster, kind="stable")
        edges = np.append(0, np.bincount(cluster).cumsum())
        members = [order[edges[index] : edges[index + 1]] for index in indexes]
        loadings, leverages = zip(*map(self._decompose_cluster, members), strict=True)
        weighted_scores = self._row_weights.mean * self._scores
        return Components(
            loadings=np.concatenate(loadings),
            leverages=np.concatenate(leverages),
            unit_starts=np.cumsum([0, *map(len, leverages[:-1])]),
            multiplicities=multiplicities,
            influence_values=np.array(
                [weighted_scores[rows] @ self._rows[rows] for rows in members]
            ),
        )

    def _decompose_cluster(self, positions: IndexArray) -> tuple[Array, Array]:
        """Return the loadings and leverages of one cluster's components.

        The independent errors give one component for each eigenvector of the cluster's block of
        the hat matrix. The shared error gives one more.
        """
        weights = self._row_weights.mean[positions] * self._curvatures[positions]
        rows = self._rows[positions]
        _, singular_values, axes = np.linalg.svd(
            rows * np.sqrt(weights)[:, None], full_matrices=False
        )
        mean_survey_weight = np.average(self._row_weights.survey[positions], weights=weights)
        independent_sd = np.sqrt((1 - WORKING_CORRELATION) * mean_survey_weight)
        total = weights @ rows
        loadings = np.vstack(
            [independent_sd * singular_values[:, None] * axes, np.sqrt(WORKING_CORRELATION) * total]
        )
        return loadings, np.append(singular_values**2, total @ total / weights.sum())


def find_tied_values(y: Array, counts: Array) -> Array:
    """Return the most frequent of the response values that occur more than twice."""
    values, inverse = np.unique(y, return_inverse=True)
    frequencies = np.bincount(inverse, counts)
    most_frequent = np.argsort(-frequencies, kind="stable")[:MAX_TIED_VALUE_COUNT]
    return values[most_frequent[frequencies[most_frequent] > 2]]


def sample_units(importance: Array, size: int) -> tuple[IndexArray, Array]:
    """Return a systematic sample in proportion to ``importance``, and its inverse probabilities.

    A unit that holds over 1 / ``size`` of the total is always included.
    """
    candidates = np.flatnonzero(importance)
    if len(candidates) <= 2 * size:
        return candidates, np.ones(len(candidates))
    order = candidates[np.argsort(importance[candidates], kind="stable")]
    probabilities = np.minimum(size * importance[order] / importance.sum(), 1)
    crossings = np.diff(np.floor(np.cumsum(probabilities) + 0.5), prepend=0)
    is_selected = (crossings > 0) | (probabilities == 1)
    return order[is_selected], 1 / probabilities[is_selected]


def compute_skewness(influence_values: Array, multiplicities: Array) -> Array:
    """Return Σ u³ / (Σ u²)^(3/2) for each column; 0 where all values are 0."""
    squares = influence_values**2
    denominators = (multiplicities @ squares) ** 1.5
    third_moments = multiplicities @ (squares * influence_values)
    return third_moments / np.where(denominators > 0, denominators, 1)


def compute_effective_row_counts(influence: Array, counts: Array) -> Array:
    """Return the number of rows of typical influence that would give each function its variance.

    ``influence`` is over (row, function). The typical influence is taken on the side, positive or
    negative, that gives most of the variance. So the result is about the size of a rare category,
    and 0.63 n for the slope of a normal predictor.
    """
    variances = counts @ influence**2
    is_positive = 2 * (counts @ np.maximum(influence, 0) ** 2) >= variances
    sizes = np.maximum(influence * np.where(is_positive, 1, -1), 0)
    squares = sizes**2
    typical = (counts @ (squares * sizes)) / (counts @ squares)
    for _ in range(TYPICAL_INFLUENCE_ITERATIONS):
        counted = sizes * (sizes > MIN_RELATIVE_INFLUENCE * typical)
        typical = (counts @ (counted * sizes)) / (counts @ counted)
    return variances / typical**2
