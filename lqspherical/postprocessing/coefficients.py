"""The posterior of a vector of coefficients, and summaries of linear functions of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.postprocessing.calibration import Assessment, Calibration
from lqspherical.postprocessing.expressions import (
    ROUNDING_TOLERANCE,
    ContrastLike,
    Expression,
    format_name,
    read_contrasts,
)
from lqspherical.postprocessing.parameters import ParameterDraws, ScalarDraws
from lqspherical.postprocessing.table import (
    COLUMNS,
    MarginalDistribution,
    SummaryRows,
    build_table,
    summarize_draws,
    summarize_marginal,
    summarize_student_t,
)
from lqspherical.typing import Array

#: The name of the axis of quantile levels. The axis of several responses is ``FEATURE_DIM``.
LEVEL_DIM = "level"
FEATURE_DIM = "feature"
#: With 4,000 draws, the fewest that a posterior makes, each tail of this interval holds two.
MAX_MONTE_CARLO_PROB = 0.999
#: A tuning value: 16 MB of draws at a time bounds memory, and amortizes the cost of a call.
VALUES_PER_BLOCK = 2_000_000


@dataclass(frozen=True)
class Coefficients:
    """The posterior of β. Its draws are made only if no exact distribution answers a query.

    Attributes
    ----------
    names
        The labels of the coefficients.
    get_draws
        Returns draws of shape (draw, level, coef), with one level if ``levels`` is ``None``.
    levels
        The labels of the second axis, named ``LEVEL_DIM`` or ``FEATURE_DIM``.
    tail_index
        The order below which moments exist.
    student
        The joint distribution, if it is exactly a Student t.
    get_marginals
        Returns each coefficient's distribution, if that is known better than from the draws.
    calibration
        The small-sample correction of a bootstrap posterior.
    solver_error
        For draws that solve an optimization problem, each coefficient's rounding error.
    max_prob
        The largest probability of an interval that may be computed from the draws.
    """

    names: pd.Index
    get_draws: Callable[[], Array]
    levels: pd.Index | None = None
    tail_index: float = np.inf
    student: MultivariateT | None = None
    get_marginals: Callable[[], Sequence[MarginalDistribution] | None] = lambda: None
    calibration: Calibration | None = None
    solver_error: Array | float = 0.0
    max_prob: float = 1.0

    @cached_property
    def draws(self) -> Array:
        return self.get_draws()

    @property
    def level_count(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    def summarize(self, prob: float) -> pd.DataFrame:
        return self.summarize_linear(np.eye(len(self.names)), self.names, prob)

    def contrast(self, contrasts: ContrastLike, prob: float) -> pd.DataFrame:
        if self.levels is not None:
            return self._contrast_draws(contrasts, prob)
        names = pd.Index([format_name(name) for name in self.names])

        def summarize_expression(expression: Expression) -> pd.DataFrame:
            if not expression.is_linear:
                return self._contrast_draws(expression.text, prob)
            form = expression.get_linear_form()
            weights = np.zeros((1, len(names)))
            weights[0, names.get_indexer(expression.names)] = form.weights
            return self.summarize_linear(weights, [expression.text], prob, shift=form.shift)

        table = pd.concat(map(summarize_expression, read_contrasts(contrasts, names)))
        return table.fillna(dict.fromkeys(table.columns.difference(COLUMNS), ""))

    def summarize_linear(
        self,
        weights: Array,
        index: pd.Index | Sequence[str],
        prob: float,
        *,
        shift: float = 0.0,
        sort_levels: bool = False,
    ) -> pd.DataFrame:
        """Summarize weights·β + shift for each row of ``weights``, as exactly as possible.

        With ``sort_levels``, values at several quantile levels are sorted within each draw, so
        that they do not cross (Chernozhukov, Fernández-Val and Galichon, 2010).
        """
        if self.student:
            center = weights @ self.student.centre + shift
            scale = np.hypot.reduce(weights @ self.student.scale, axis=1, initial=0)
            values = summarize_student_t(center, scale, df=self.student.df, prob=prob)
            return build_table(SummaryRows.from_values(values), index, tail_index=self.tail_index)

        levels = self.levels
        level_order = np.arange(self.level_count)
        sort_levels = sort_levels and levels is not None and levels.name == LEVEL_DIM
        if sort_levels and levels is not None:
            level_order = levels.argsort()
            levels = levels[level_order]

        distinct, positions = np.unique(weights, axis=0, return_inverse=True)
        rows = SummaryRows.from_values(np.empty((self.level_count, len(distinct), len(COLUMNS))))
        is_pending = self._fill_from_marginals(rows.values[0], distinct, shift, prob)
        pending = np.flatnonzero(is_pending)
        if len(pending):
            self.validate_monte_carlo_prob(prob)
            draws = np.ascontiguousarray(self.draws[:, level_order].transpose(1, 2, 0))
            block_size = max(1, VALUES_PER_BLOCK // draws[:, 0].size)
            for block in np.split(pending, range(block_size, len(pending), block_size)):
                values = distinct[block] @ draws + shift
                assessment = self._assess(distinct[block], level_order)
                if sort_levels:
                    values = _sort_supported_levels(values, assessment)
                rows.values[:, block], rows.reasons[:, block] = summarize_draws(
                    values,
                    prob,
                    zero_tolerance=np.abs(distinct[block]) @ self._rounding_errors,
                    assessment=assessment,
                )
        rows = rows.select_rows(positions)
        return build_table(rows, index, tail_index=self.tail_index, levels=levels)

    def expand_weights(self, weights: Array, level_position: int) -> Array:
        """Return the same functions at one level, in the shape that a ``Calibration`` takes."""
        expanded = np.zeros((len(weights), self.level_count, len(self.names)))
        expanded[:, level_position] = weights
        return expanded

    def list_scalars(self) -> list[ScalarDraws]:
        """Return each coefficient's draws."""
        solver_errors = np.broadcast_to(self.solver_error, len(self.names))
        return [
            ScalarDraws(name, draws, self.tail_index, solver_error)
            for name, draws, solver_error in zip(
                self.names, self.draws.T, solver_errors, strict=True
            )
        ]

    def validate_monte_carlo_prob(self, prob: float) -> None:
        if prob > self.max_prob:
            raise ValueError(
                f"prob must be at most {self.max_prob:g}, since this answer is by Monte Carlo."
            )

    @cached_property
    def _rounding_errors(self) -> Array:
        return self.solver_error + ROUNDING_TOLERANCE * np.abs(self.draws).mean(axis=(0, 1))

    def _contrast_draws(self, contrasts: ContrastLike, prob: float) -> pd.DataFrame:
        self.validate_monte_carlo_prob(prob)
        parameters = ParameterDraws(self.list_scalars(), self.levels, self.calibration)
        return parameters.contrast(contrasts, prob)

    def _fill_from_marginals(
        self, values: Array, weights: Array, shift: float, prob: float
    ) -> np.ndarray:
        """Fill the rows that are multiples of one coefficient, and return a mask of the others."""
        is_single = np.count_nonzero(weights, axis=1) == 1
        marginals = self.get_marginals() if is_single.any() else None
        if not marginals:
            return np.full(len(weights), True)
        for marginal, factors in zip(marginals, weights.T, strict=True):
            is_selected = is_single & (factors != 0)
            if is_selected.any():
                values[is_selected] = summarize_marginal(
                    marginal, factors[is_selected], shift, prob=prob, tail_index=self.tail_index
                )
        return ~is_single

    def _assess(self, weights: Array, level_order: np.ndarray) -> Assessment | None:
        if self.calibration is None:
            return None
        expanded = [self.expand_weights(weights, position) for position in level_order]
        return self.calibration.assess(np.concatenate(expanded))


def _sort_supported_levels(values: Array, assessment: Assessment | None) -> Array:
    """Sort values of shape (level, row, draw) over the levels, leaving out those withheld."""
    if assessment is None or not any(assessment.reasons):
        return np.sort(values, axis=0)
    is_supported = np.reshape(assessment.reasons, values.shape[:2]) == ""
    ordered = np.sort(np.where(is_supported[..., None], values, np.inf), axis=0)
    ranks = np.maximum(np.cumsum(is_supported, axis=0) - 1, 0)
    return np.take_along_axis(ordered, ranks[..., None], axis=0)


def estimate_solver_error(y: Array, X: Array) -> Array:
    """Return the change in each coefficient that moves the fit by the rounding error of y."""
    column_sizes = np.abs(X).max(axis=0)
    return ROUNDING_TOLERANCE * np.nanmax(np.abs(y)) / np.where(column_sizes > 0, column_sizes, 1)
