"""Rows whose residuals stay far from 0, summed into one quadratic form.

Such a row is smooth in β. With δ the relative change of its residual r,

    |r(1 + δ)|^q ≈ |r|^q · (1 + qδ + q(q − 1)δ²/2),

and δ is linear in β, so any number of these rows sum to one quadratic form. This extends the
preprocessing of Portnoy and Koenker (1997), which is exact at q=1, to other q. Where q is sampled,
the form is interpolated in q.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lqspherical.numerics.quadratic_form import ExponentRange, Exponents, QuadraticForm
from lqspherical.numerics.residual_norm import ResidualNormEvaluator
from lqspherical.typing import Array, BoolArray

# These are tuning values. They affect the time, and not the result.
#: Rows are added to the form in this many groups, and only if over a fifth of them qualify.
ROW_GROUP_COUNT = 25
MIN_APPROXIMATED_FRACTION = 0.2
#: The form for a sampled q has this many nodes, on this multiple of the range of the draws of q.
EXPONENT_NODE_COUNT = 7
EXPONENT_RANGE_INFLATION = 1.8


class RowApproximation(NamedTuple):
    """An evaluator with fewer rows, and which of the original rows it keeps."""

    evaluator: ResidualNormEvaluator
    is_kept: BoolArray


def select_exponent_range(q: Exponents) -> ExponentRange:
    """The values at which the form must hold, given the fixed q or draws of it."""
    if not isinstance(q, np.ndarray):
        return ExponentRange(q)
    radius = EXPONENT_RANGE_INFLATION * np.ptp(q) / 2 + np.spacing(q.max())
    return ExponentRange((q.min() + q.max()) / 2, radius, EXPONENT_NODE_COUNT)


def approximate_distant_rows(
    evaluator: ResidualNormEvaluator,
    residual_sds: Array,
    test_points: Array,
    test_q: Exponents,
    *,
    q_range: ExponentRange,
    tolerances: Sequence[float],
) -> list[RowApproximation]:
    """For each tolerance, the fewest rows that keep the error of the log density below it."""
    residuals = evaluator.columns[0]
    center_q = q_range.center
    center_powers = evaluator.counts * np.abs(residuals) ** center_q

    # Order the rows by their error at ±5 sds. The last always stays, so that some row does.
    extreme_changes = np.outer([-5, 5], residual_sds / residuals)
    max_remainders = np.abs(_compute_remainders(extreme_changes, center_q)).max(axis=0)
    # At q=1 most remainders are 0, so a small cubic term orders those rows by their distance.
    max_errors = center_powers * (max_remainders + 1e-6 * np.abs(extreme_changes[0]) ** 3)
    groups = np.array_split(np.argsort(max_errors)[:-1], ROW_GROUP_COUNT)

    offsets = evaluator.to_augmented(test_points)[:, 1:]
    exponents = np.reshape(test_q, (-1, 1)) if np.ndim(test_q) else test_q
    group_errors = []
    for rows in groups:
        changes = offsets @ (evaluator.columns[1:, rows] / residuals[rows])
        group_errors.append(_compute_remainders(changes, exponents) @ center_powers[rows])
    rms_errors = np.sqrt(np.mean(np.cumsum(group_errors, axis=0) ** 2, axis=1))
    to_log_density = evaluator.n / (center_q * center_powers.sum())

    approximations = []
    for tolerance in tolerances:
        group_count = np.cumprod(to_log_density * rms_errors < tolerance).sum()
        approximation = RowApproximation(evaluator, np.ones(len(residuals), bool))
        if group_count > MIN_APPROXIMATED_FRACTION * len(groups):
            is_kept = np.ones(len(residuals), bool)
            is_kept[np.concatenate(groups[:group_count])] = False
            form = _build_form(evaluator.select_rows(~is_kept), q_range)
            # The last term of a Chebyshev series bounds its error, if the terms fall quickly.
            series_error = abs(form.coefficients[-1, 0, 0]) if q_range.radius else 0
            if to_log_density * series_error < tolerance:
                reduced = replace(evaluator.select_rows(is_kept), quadratic_form=form)
                approximation = RowApproximation(reduced, is_kept)
        approximations.append(approximation)
    return approximations


def _compute_remainders(changes: Array, q: Exponents) -> Array:
    return np.abs(1 + changes) ** q - 1 - q * changes * (1 + (q - 1) / 2 * changes)


def _build_form(distant: ResidualNormEvaluator, q_range: ExponentRange) -> QuadraticForm:
    residuals = distant.columns[0]
    rates = distant.columns / residuals
    matrices = []
    for q in q_range.nodes:
        matrix = (rates * (distant.counts * np.abs(residuals) ** q)) @ rates.T
        matrix[1:, 1:] *= q * (q - 1) / 2
        matrix[0, 1:] *= q / 2
        matrix[1:, 0] *= q / 2
        matrices.append(matrix)
    return QuadraticForm.interpolate(q_range, np.array(matrices))
