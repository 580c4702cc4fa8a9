"""The small-sample correction of a bootstrap regression, for each function of its coefficients.

A function's interval is the pair of quantiles of its draws at the normal scores ± scale · t(ν),
which is the expanded percentile interval of Hesterberg (2015). The terms of 1 / ν are for few
units, for few units beyond a quantile, and for a skewed response.

Every constant here was set by ``benchmarks/bootstrap_coverage.py``, so that 95% intervals cover at
least 92% wherever they are given.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lqspherical.dirichlet.influence import Diagnostics, Influence, Linearization
from lqspherical.dirichlet.sample_size import (
    describe_insufficient_functions,
    describe_insufficient_sample,
)
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.dirichlet.whitening import Whitened, whiten
from lqspherical.postprocessing.calibration import Assessment
from lqspherical.postprocessing.hotelling import compute_joint_tail_probability
from lqspherical.typing import Array

#: The sandwich formula's bias overstates the bootstrap's, whose nonlinear terms restore about half
#: of it. So the variance is multiplied by this power of the ratio.
VARIANCE_RATIO_POWER = 0.5
#: A quantile adds this multiple of (1 − 2t) / (expected units beyond it) to 1 / ν, where t is its
#: tail probability. A cluster counts as ``ROWS_PER_CLUSTER`` rows at most.
TAIL_COEFFICIENT = 0.5
ROWS_PER_CLUSTER = 2
#: The skewness g of the estimate adds ``SKEWNESS_COEFFICIENT`` · g² to 1 / ν, which is the form of
#: its term in the Edgeworth expansion of a two-sided interval's coverage (Hall, 1992).
SKEWNESS_COEFFICIENT = 2.5
#: The largest such addition. A sample with a dominant outlier has a wide posterior already.
MAX_SKEWNESS_TERM = 0.3
#: Up to this number of functions are assessed on every row; more, on a sample of the rows.
MAX_EXACT_FUNCTION_COUNT = 256
#: The number of values in each array of a block of functions. It fits a processor's cache.
MAX_BLOCK_VALUES = 2**17


class InfluenceCalibration:
    """The ``Calibration`` of a regression functional, with one ``Linearization`` for each level."""

    def __init__(
        self, data: Whitened, row_weights: RowWeights, linearizations: Sequence[Linearization]
    ) -> None:
        self._data = data
        self._row_weights = row_weights
        self._linearizations = linearizations

    def assess(self, weights: Array) -> Assessment:
        """Assess the functions whose ``weights`` are over (function, level, coef).

        A function of several levels gets the largest of their corrections.
        """
        function_count = len(weights)
        is_exact = function_count <= MAX_EXACT_FUNCTION_COUNT
        influences = self._exact_influences if is_exact else self._sampled_influences
        scale = np.ones(function_count)
        degrees_of_freedom = np.full(function_count, np.inf)
        reasons = [""] * function_count
        for level_index, influence in enumerate(influences):
            linearization = influence.linearization
            sample_reason = describe_insufficient_sample(self._row_weights, linearization)
            involved = np.flatnonzero(weights[:, level_index].any(axis=1))
            block_size = max(1, MAX_BLOCK_VALUES // influence.values_per_function)
            for start in range(0, len(involved), block_size):
                block = involved[start : start + block_size]
                diagnostics = influence.compute_diagnostics(weights[block, level_index])
                block_scale, block_degrees = self._compute_correction(diagnostics, linearization)
                scale[block] = np.maximum(scale[block], block_scale)
                degrees_of_freedom[block] = np.minimum(degrees_of_freedom[block], block_degrees)
                block_reasons = describe_insufficient_functions(
                    diagnostics, linearization, is_clustered=self._row_weights.is_clustered
                )
                for index, reason in zip(block, block_reasons, strict=True):
                    reasons[index] = reasons[index] or sample_reason or reason
        return Assessment(scale, degrees_of_freedom, reasons)

    def compute_tail_probability(self, weights: Array, draws: Array) -> tuple[float, str]:
        """Test that the k functions with these ``weights`` are all zero, from their ``draws``."""
        scale, degrees_of_freedom, reasons = self.assess(weights)
        for reason in reasons:
            if reason:
                return np.nan, reason
        joint_degrees = float(degrees_of_freedom.min())
        if len(weights) > 1:
            joint_degrees = np.inf
            for level_index, influence in enumerate(self._exact_influences):
                level_weights = weights[weights[:, level_index].any(axis=1), level_index]
                if len(level_weights):
                    diagnostics = influence.compute_diagnostics(level_weights)
                    degrees = influence.compute_joint_degrees_of_freedom(level_weights)
                    inverse_degrees = self._get_strength(influence.linearization) / degrees
                    inverse_degrees += np.mean(compute_skewness_term(diagnostics)) / len(weights)
                    if inverse_degrees > 0:
                        joint_degrees = min(joint_degrees, float(1 / inverse_degrees))
        return compute_joint_tail_probability(draws, float(scale.mean()), joint_degrees)

    def _get_strength(self, linearization: Linearization) -> float:
        """Return the fraction of the linear model's correction that applies."""
        return 1.0 if self._row_weights.is_clustered else linearization.smoothness

    def _compute_correction(
        self, diagnostics: Diagnostics, linearization: Linearization
    ) -> tuple[Array, Array]:
        """Return the scale and the degrees of freedom of each function's Student t correction."""
        strength = self._get_strength(linearization)
        tail = linearization.tail_probability
        counts = diagnostics.row_counts
        if self._row_weights.is_clustered:
            counts = np.minimum(counts, ROWS_PER_CLUSTER * diagnostics.degrees_of_freedom)
        inverse_degrees = strength / diagnostics.degrees_of_freedom
        inverse_degrees += TAIL_COEFFICIENT * (1 - 2 * tail) / (tail * counts)
        inverse_degrees += compute_skewness_term(diagnostics)
        variance_factors = diagnostics.variance_ratios ** (VARIANCE_RATIO_POWER * strength)
        variance_factors *= 1 + diagnostics.relative_biases**2
        with np.errstate(divide="ignore"):
            return np.sqrt(variance_factors), 1 / inverse_degrees

    @cached_property
    def _exact_influences(self) -> list[Influence]:
        return self._build_influences(subsample=False)

    @cached_property
    def _sampled_influences(self) -> list[Influence]:
        return self._build_influences(subsample=True)

    def _build_influences(self, *, subsample: bool) -> list[Influence]:
        data = self._data
        return [
            Influence(
                data.y, data.columns, data.transform, self._row_weights, one, subsample=subsample
            )
            for one in self._linearizations
        ]


def assess_location(
    row_weights: RowWeights, tail_probabilities: Array, smoothness: float
) -> Assessment:
    """Assess a location at each tail probability, as a regression on an intercept alone."""
    row_weights = row_weights.take(row_weights.mean > 0)
    if row_weights.is_unscaled:
        row_weights = RowWeights(row_weights.counts.sum(keepdims=True), np.ones(1))
    ones = np.ones(len(row_weights.counts))
    tails, inverse = np.unique(tail_probabilities.round(12), return_inverse=True)
    linearizations = [Linearization(ones, None, tail, smoothness) for tail in tails]
    data = whiten(ones, ones[:, None], row_weights.mean)
    calibration = InfluenceCalibration(data, row_weights, linearizations)
    scale, degrees_of_freedom, reasons = calibration.assess(np.eye(len(tails))[:, :, None])
    return Assessment(scale[inverse], degrees_of_freedom[inverse], [reasons[i] for i in inverse])


def compute_skewness_term(diagnostics: Diagnostics) -> Array:
    """Return each function's addition to 1 / ν for the skewness of the response."""
    return np.minimum(SKEWNESS_COEFFICIENT * diagnostics.skewness**2, MAX_SKEWNESS_TERM)
