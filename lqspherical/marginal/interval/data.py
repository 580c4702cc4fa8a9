"""The distinct rows of a design with bounded responses, and the propriety of its posterior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.labels import format_labels
from lqspherical.data.least_squares import LeastSquares, fit_least_squares
from lqspherical.exceptions import ImproperPosteriorError, NotConverged
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array, BoolArray

#: Ten times the feasibility tolerance of HiGHS. The programs are in units of the data's spread.
_PROGRAM_TOLERANCE = 1e-6
#: Rows that each round of constraint generation adds: a tuning value, which trades the number of
#: linear programs against their size.
_ROWS_PER_ROUND = 100


@dataclass(frozen=True)
class IntervalRows:
    """Distinct rows with their ``counts``, the exact rows first. Missing responses are omitted."""

    X: Array
    lower: Array
    upper: Array
    counts: Array

    @classmethod
    def from_design(cls, design: Design) -> Self:
        lower = upper = design.y
        if design.bounds is not None:
            lower = design.bounds.lower
            upper = design.bounds.upper
        is_informative = np.isfinite(lower) | np.isfinite(upper)
        table = np.column_stack([lower != upper, lower, upper, design.X])[is_informative]
        distinct, inverse = np.unique(table, axis=0, return_inverse=True)
        row_counts = None if design.counts is None else design.counts[is_informative]
        return cls(
            X=distinct[:, 3:].copy(),
            lower=distinct[:, 1].copy(),
            upper=distinct[:, 2].copy(),
            counts=np.bincount(inverse, row_counts).astype(float),
        )

    @cached_property
    def is_exact(self) -> BoolArray:
        return self.lower == self.upper

    @cached_property
    def is_bounded(self) -> BoolArray:
        """Which rows have two finite bounds."""
        return np.isfinite(self.upper - self.lower)

    @cached_property
    def midpoints(self) -> Array:
        """The midpoint of each interval, or its only finite bound."""
        lower = np.where(np.isfinite(self.lower), self.lower, self.upper)
        upper = np.where(np.isfinite(self.upper), self.upper, self.lower)
        return lower + (upper - lower) / 2

    @cached_property
    def least_squares(self) -> LeastSquares:
        """The fit to the midpoints, with each row multiplied by the square root of its count."""
        roots = np.sqrt(self.counts)
        return fit_least_squares(self.midpoints * roots, self.X * roots[:, None])

    @cached_property
    def spread(self) -> float:
        """The root mean square distance from that fit to the finite bounds."""
        fitted = self.X @ self.least_squares.coefficients
        distances = np.r_[self.lower - fitted, self.upper - fitted]
        is_finite = np.isfinite(distances)
        weights = np.tile(self.counts, 2)[is_finite]
        return float(np.hypot.reduce(distances[is_finite] * np.sqrt(weights / weights.sum())))


def compute_tail_index(rows: IntervalRows, prior: CoefficientPrior | None) -> float:
    """The order below which the posterior moments of β exist.

    As τ → 0, a row with two finite bounds contributes a factor τ, and a censored row a constant.
    So the index is that of exact data with the former rows alone.
    """
    bounded_count = float(rows.counts[rows.is_bounded].sum())
    flat_count = rows.X.shape[1] if prior is None else int(prior.flat.sum())
    if prior is None:
        return bounded_count - flat_count
    index = bounded_count - flat_count if flat_count else bounded_count + 0.5
    fit = fit_least_squares(rows.midpoints[rows.is_bounded], rows.X[rows.is_bounded])
    if fit.inverse_r is not None:
        return index
    return min(index, prior.tail_index(fit.null_space))


def validate_interval_propriety(design: Design, prior: CoefficientPrior | None) -> None:
    """Raise ``ImproperPosteriorError`` if the posterior under the prior 1/τ has no finite integral.

    The integral diverges as τ → 0 if too few rows have two finite bounds, along a direction of β
    that no bound opposes, and as τ → ∞ if one β satisfies every bound. These conditions are
    complete for exponential power errors. Student-t errors also need few exact rows on one fit.
    """
    validate_rows(IntervalRows.from_design(design), design, prior)


def validate_rows(rows: IntervalRows, design: Design, prior: CoefficientPrior | None) -> None:
    """``validate_interval_propriety``, given the design's distinct rows."""
    is_flat = np.ones(rows.X.shape[1], bool) if prior is None else prior.flat
    bounded_count = int(rows.counts[rows.is_bounded].sum())
    if bounded_count <= is_flat.sum():
        raise ImproperPosteriorError(
            f"The posterior is improper: {design.label} has {bounded_count} uncensored values, and "
            f"needs at least {is_flat.sum() + 1}, one more than the coefficients with a flat "
            "prior. Check censor_limits or censored(...), or add uncensored rows."
        )
    direction = _find_unbounded_direction(rows, is_flat)
    if direction is not None:
        assert design.columns is not None  # a location is identified by one uncensored row
        names = design.columns.names[is_flat][np.abs(direction) > _PROGRAM_TOLERANCE]
        raise ImproperPosteriorError(
            "The posterior is improper under a flat prior: the data do not bound "
            f"{format_labels(names)}. Either the columns of X are collinear, or all rows that "
            "determine these coefficients are censored on one side. Drop a column, or give them a "
            "proper prior with prior=."
        )
    if _has_exact_fit(rows):
        raise ImproperPosteriorError(
            f"The posterior is improper: one fit lies within the bounds of every value of "
            f"{design.label}, so the data allow an error scale of 0. Check resolution and "
            "censor_limits, or remove predictors. No prior on the coefficients prevents this."
        )


def _find_unbounded_direction(rows: IntervalRows, is_flat: BoolArray) -> Array | None:
    """A direction of the flat coefficients along which no row's likelihood decreases.

    It is in units of the columns' norms. This is the separation of Albert and Anderson (1984).
    """
    from scipy.optimize import linprog

    if not is_flat.any():
        return None
    X = rows.X[:, is_flat]
    X = X / np.maximum(np.hypot.reduce(X, axis=0, initial=0), np.finfo(float).tiny)
    # Zero rows keep the matrix at least as tall as it is wide.
    bounded = np.vstack([X[rows.is_bounded], np.zeros((X.shape[1], X.shape[1]))])
    null_space = fit_least_squares(np.zeros(len(bounded)), bounded).null_space
    if not len(null_space):
        return None
    basis = np.linalg.qr(null_space.T).Q
    signs = np.where(np.isfinite(rows.lower), 1.0, -1.0)[~rows.is_bounded]
    # The rate at which each censored row's fit moves into its interval.
    rates = np.vstack(
        [signs[:, None] * X[~rows.is_bounded] @ basis, np.zeros_like(basis.T @ basis)]
    )
    _, singular_values, right_vectors = np.linalg.svd(rates, full_matrices=False)
    if singular_values[-1] < _PROGRAM_TOLERANCE:
        return basis @ right_vectors[-1]
    result = linprog(-rates.sum(axis=0), A_ub=-rates, b_ub=np.zeros(len(rates)), bounds=(-1, 1))
    return basis @ result.x if -result.fun > _PROGRAM_TOLERANCE else None


def _has_exact_fit(rows: IntervalRows) -> bool:
    """Whether one β fits the exact rows, and lies strictly inside every interval.

    A linear program maximizes the margin m in lᵢ + m ≤ xᵢβ ≤ uᵢ − m, where exact rows have no
    margin. Constraint generation adds the most violated rows, so most data need one small program.
    """
    from scipy.optimize import linprog

    fit = rows.least_squares
    fitted = rows.X @ fit.coefficients
    if rows.spread <= 8 * np.finfo(float).eps * np.abs(rows.midpoints).max():
        return True
    basis = rows.X if fit.inverse_r is None else rows.X @ fit.inverse_r
    basis = basis / np.maximum(np.abs(basis).max(axis=0), np.finfo(float).tiny)
    margins = np.tile(~rows.is_exact, 2)
    # In units of the widest cell, so that a gross outlier cannot hide the margins.
    widest = np.max((rows.upper - rows.lower)[rows.is_bounded])
    unit = min(rows.spread, widest) if widest > 0 else rows.spread
    limits = np.r_[rows.upper - fitted, fitted - rows.lower] / unit
    constraints = np.column_stack([np.vstack([basis, -basis]), margins])
    objective = -np.eye(constraints.shape[1])[-1]
    variable_bounds = [(None, None)] * basis.shape[1] + [(0, 1)]

    is_active = np.zeros(len(limits), bool)
    violations = -limits
    while True:
        violations[is_active] = -np.inf
        worst = np.argsort(-violations)[:_ROWS_PER_ROUND]
        is_active[worst[np.isfinite(violations[worst])]] = True
        result = linprog(
            objective, A_ub=constraints[is_active], b_ub=limits[is_active], bounds=variable_bounds
        )
        if result.status == 2:  # infeasible
            return False
        if not result.success:
            raise NotConverged(f"The test for an exact fit did not converge: {result.message}")
        if result.x[-1] < _PROGRAM_TOLERANCE:
            return False
        violations = constraints @ result.x - limits
        if violations[~is_active].max(initial=0) < _PROGRAM_TOLERANCE:
            return True
