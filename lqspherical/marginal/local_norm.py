"""A fast approximation of v_q(y − Xβ) near the posterior, and its smoothed gradient."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from lqspherical.marginal.distant_rows import (
    RowApproximation,
    approximate_distant_rows,
    select_exponent_range,
)
from lqspherical.numerics.quadratic_form import Exponents
from lqspherical.numerics.residual_norm import (
    MIN_COMPILED_WORK,
    ResidualNormEvaluator,
    map_point_blocks,
    select_exponents,
)
from lqspherical.typing import Array

#: The error allowed in the log density at the test points: a third of the Monte Carlo error.
MAX_LOG_DENSITY_ERROR = 3e-3
#: Single precision errs by about 1e-7·n/q, which is within that up to this n at q=0.25. The test of
#: a smaller table therefore does not load the compiled loop.
MAX_UNTESTED_COMPILED_N = 7500
#: Test points are draws that were moved this many times as far from the center.
TEST_POINT_INFLATION = 1.5
#: The omitted rows of a large q add less than e^−20 to Σ|residual|^q, relatively.
NEGLIGIBLE_LOG_RATIO = 20

# The rest are tuning values. They affect the time and the acceptance rate, and not the result.
#: The error allowed in the log density from which proposals are computed.
MAX_PROPOSAL_ERROR = 0.7
#: A row is left out of the gradient at large q if its power is always e^−5 of the largest.
NEGLIGIBLE_GRADIENT_LOG_RATIO = 5
#: Above this q, small residuals are omitted. Otherwise, large ones are approximated.
MIN_PRUNING_Q = 8
#: The quadratic approximation needs this many rows, and five for each coefficient, to repay
#: each of its nodes.
MIN_QUADRATIC_ROW_COUNT = 150
#: With more rows than this, coordinate proposals use the coarse approximation too.
MIN_COARSE_PROPOSAL_ROW_COUNT = 1000
#: For q < 2, the kink of |r| is smoothed over this fraction of the change in r in one step.
KINK_SMOOTHING = 0.6
#: Powers are clipped to e^±44, whose square is within the range of single precision.
MAX_LOG_POWER = 44
TINY = np.float32(1e-30)


class LogNormGradient(NamedTuple):
    """The derivatives of log v_q in β, with shape (point, d), and in 1/q."""

    beta: Array
    reciprocal_q: Array


class LocalNormApproximation:
    """v_q near ``draws``, from fewer rows. Far from the draws it uses all of the rows.

    ``q`` is a number, or has a value for each draw.
    """

    @np.errstate(all="ignore")
    def __init__(self, evaluator: ResidualNormEvaluator, draws: Array, q: Exponents) -> None:
        self._exact = evaluator
        center = draws.mean(axis=0)
        columns = np.vstack([evaluator.compute_residuals(center[None]), evaluator.columns[1:]])
        centered = replace(evaluator, origin=center, columns=columns)
        deviations = centered.to_augmented(draws)[:, 1:]
        covariance_root = np.linalg.qr(deviations, mode="r") / np.sqrt(len(draws))
        residual_sds = np.linalg.norm(covariance_root @ columns[1:], axis=0)

        self._whitening = centered.to_orthonormal @ np.linalg.pinv(covariance_root)
        distances = np.linalg.norm((draws - center) @ self._whitening, axis=1)
        self._radius = 3 + 1.3 * distances.max()  # in sds; few proposals go farther
        inflated = center + TEST_POINT_INFLATION * (draws - center)
        # About 28 typical points, and the 4 most distant.
        tested = np.r_[0 : len(draws) : len(draws) // 28, np.argsort(distances)[-4:]]
        test_points = inflated[tested]
        test_q = select_exponents(q, tested)

        fine = RowApproximation(centered, np.ones(centered.row_count, bool))
        coarse = fine
        self._q_range = select_exponent_range(q)
        min_row_count = (MIN_QUADRATIC_ROW_COUNT + 5 * len(center)) * self._q_range.node_count
        if np.min(q) > MIN_PRUNING_Q:
            pruned = _omit_small_residuals(centered, self._radius * residual_sds, np.min(q))
            gradient_q = min(np.min(q), self._get_max_gradient_q(smoothing=0.2))
            coarse = _omit_inactive_rows(centered, pruned, np.vstack([draws, inflated]), gradient_q)
            if not isinstance(q, np.ndarray):  # a sampled q could later fall below these draws'
                fine = pruned
        elif np.max(q) <= MIN_PRUNING_Q and centered.row_count > min_row_count:
            fine, coarse = approximate_distant_rows(
                centered,
                residual_sds,
                test_points,
                test_q,
                q_range=self._q_range,
                tolerances=(MAX_LOG_DENSITY_ERROR, MAX_PROPOSAL_ERROR),
            )

        self._select_precision = partial(_select_precision, test_points=test_points, q=test_q)
        self._fine = self._select_precision(fine.evaluator)
        self._coarse = coarse.evaluator
        # The gradient need only be approximate, so it is in single precision.
        self._gradient_rows = self._coarse.columns.T.clip(-1e15, 1e15).astype(np.float32, "C")
        weighted_columns = self._gradient_rows.T * self._coarse.counts
        self._weighted_columns = weighted_columns.astype(np.float32, "C")
        self._residual_sds = residual_sds[coarse.is_kept, None].astype(np.float32)

    @cached_property
    def full_evaluator(self) -> ResidualNormEvaluator:
        """All of the rows, in single precision if that is accurate enough."""
        if self._fine.row_count == self._exact.row_count:
            return replace(self._exact, single_precision=self._fine.single_precision)
        return self._select_precision(self._exact)

    @property
    def proposal_evaluator(self) -> ResidualNormEvaluator:
        """The rows for coordinate proposals. With large n, fewer rows repay more rejections."""
        if self._exact.row_count > MIN_COARSE_PROPOSAL_ROW_COUNT:
            return self._coarse
        return self._fine

    @property
    def row_count(self) -> int:
        """The mean number of rows that the norm and its gradient read."""
        return (self._fine.row_count + self._coarse.row_count) // 2

    @np.errstate(all="ignore")
    def log_norm(self, beta: Array, q: Exponents) -> Array:
        if self._fine.row_count == self._exact.row_count:
            return self.full_evaluator.log_norm(beta, q)
        log_norms = self._fine.log_norm(beta, q)
        whitened = (beta - self._fine.origin) @ self._whitening
        is_far = np.vecdot(whitened, whitened) > self._radius**2
        is_far |= np.abs(q - self._q_range.center) > self._q_range.radius
        if is_far.any():
            far_q = select_exponents(q, is_far)
            log_norms[is_far] = self.full_evaluator.log_norm(beta[is_far], far_q)
        return log_norms

    def _get_max_gradient_q(self, smoothing: float) -> float:
        """The q at which the corners of v_q are about ``smoothing`` posterior sds wide."""
        return max(4, self._exact.n / (1.5 * smoothing * len(self._exact.origin)))

    # With residuals r = a @ columns and the smoothed weights w = (r² + ε²)^(q/2 − 1),
    #
    #     ∂ log v_q / ∂a = columns @ (w·r) / Σ w·r²,
    #     ∂ log v_q / ∂(1/q) = −Σ s log s,    where s = w·r² / Σ w·r².
    def compute_gradient(self, beta: Array, q: Exponents, smoothing: float) -> LogNormGradient:
        """The gradient, with kinks and corners smoothed over ``smoothing`` posterior sds."""
        evaluator = self._coarse
        is_q_sampled = isinstance(q, np.ndarray)
        q = np.minimum(q, self._get_max_gradient_q(smoothing))
        # Rescaling the weights prevents overflow, but would change the quadratic's relative size.
        min_rescaled_q = 4 if is_q_sampled else 2
        is_rescaled = evaluator.quadratic_form is None and np.max(q) > min_rescaled_q
        kink_width = KINK_SMOOTHING * smoothing if np.min(q) < 2 else 1e-3
        squared_widths = (self._residual_sds * np.float32(kink_width)) ** 2 + TINY
        exponents = np.asarray(q / 2 - 1, np.float32)
        counts = evaluator.counts.astype(np.float32)
        augmented = evaluator.to_augmented(beta)
        single_augmented = augmented.astype(np.float32)

        def evaluate(block: slice) -> Array:
            """The numerator of ∂/∂a, followed by ∂/∂(1/q). Arrays are reused for speed."""
            residuals = self._gradient_rows @ single_augmented[block].T
            terms = np.square(residuals)
            terms += squared_widths
            np.log(terms, out=terms)
            if is_rescaled:
                terms -= terms.max(axis=0)
            terms *= exponents[block] if is_q_sampled else exponents
            terms.clip(-MAX_LOG_POWER, MAX_LOG_POWER, out=terms)
            np.exp(terms, out=terms)
            terms *= residuals
            numerators = self._weighted_columns @ terms

            entropies = np.zeros(terms.shape[1])
            if is_q_sampled:
                shares = np.multiply(terms, residuals, out=terms)
                shares *= 1 / (counts @ shares)
                log_shares = np.log(np.add(shares, TINY, out=residuals), out=residuals)
                entropies[:] = -counts @ np.multiply(shares, log_shares, out=log_shares)
            return np.column_stack([numerators.T, entropies])

        results = map_point_blocks(evaluate, len(beta), row_count=evaluator.row_count)
        numerators = results[:, :-1]
        power_sums = np.vecdot(numerators, augmented)
        entropies = results[:, -1]
        form = evaluator.quadratic_form
        if form is not None:
            half_gradients = form.multiply(augmented, q)
            kept_sums = power_sums
            power_sums = kept_sums + np.vecdot(half_gradients, augmented)
            numerators += half_gradients * 2 / np.reshape(q, (-1, 1))
            if is_q_sampled:
                # For S = Σ|r|^q, the entropy is log S − q·S′/S, and q·S′ adds over the rows.
                slopes = kept_sums * (np.log(kept_sums) - entropies)
                slopes += q * form.differentiate().evaluate(augmented, q)
                entropies = np.log(power_sums) - slopes / power_sums
        beta_gradients = numerators[:, 1:] / power_sums[:, None] @ evaluator.to_orthonormal.T
        return LogNormGradient(beta_gradients, entropies)


def _select_precision(
    evaluator: ResidualNormEvaluator, test_points: Array, q: Exponents
) -> ResidualNormEvaluator:
    """``evaluator`` in single precision, if that is accurate enough at ``test_points``."""
    single = replace(evaluator, single_precision=True)
    point_count = len(test_points)
    repeated = np.arange(point_count)
    if evaluator.n > MAX_UNTESTED_COMPILED_N:  # only a large job runs the compiled loop
        repeated = np.tile(repeated, 1 + MIN_COMPILED_WORK // (point_count * evaluator.row_count))
    log_norms = single.log_norm(test_points[repeated], select_exponents(q, repeated))
    errors = log_norms[:point_count] - evaluator.log_norm(test_points, q)
    if evaluator.n * np.abs(errors).max() < MAX_LOG_DENSITY_ERROR:
        return single
    return evaluator


def _omit_small_residuals(
    evaluator: ResidualNormEvaluator, max_changes: Array, q: float
) -> RowApproximation:
    """Omit the rows that stay negligible at q, if each residual changes by ``max_changes``."""
    magnitudes = np.abs(evaluator.columns[0])
    min_largest = np.max(magnitudes - max_changes)
    threshold = min_largest * np.exp(-(NEGLIGIBLE_LOG_RATIO + np.log(evaluator.n)) / q)
    is_negligible = magnitudes + max_changes < threshold
    return RowApproximation(evaluator.select_rows(~is_negligible), ~is_negligible)


def _omit_inactive_rows(
    evaluator: ResidualNormEvaluator, pruned: RowApproximation, points: Array, q: float
) -> RowApproximation:
    """Omit also the rows that are far from being the largest residual at every point."""
    magnitudes = np.abs(pruned.evaluator.compute_residuals(points))
    thresholds = np.exp(-NEGLIGIBLE_GRADIENT_LOG_RATIO / q) * magnitudes.max(axis=1, keepdims=True)
    is_kept = pruned.is_kept.copy()
    is_kept[pruned.is_kept] = ~np.all(magnitudes < thresholds, axis=0)
    return RowApproximation(evaluator.select_rows(is_kept), is_kept)
