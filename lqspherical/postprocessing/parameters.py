"""Draws of named scalars, from a posterior or from any sampler, and their contrasts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from lqspherical.postprocessing.calibration import Assessment, Calibration
from lqspherical.postprocessing.expressions import (
    ROUNDING_TOLERANCE,
    ContrastLike,
    Expression,
    format_name,
    read_contrasts,
)
from lqspherical.postprocessing.table import SummaryRows, build_table, summarize_draws
from lqspherical.typing import Array


class ScalarDraws(NamedTuple):
    """The draws of one scalar.

    Attributes
    ----------
    label
        Its label in a summary.
    draws
        The shape is (level, draw), with one level if the scalar does not vary with the level.
    tail_index
        The order below which its moments exist.
    solver_error
        A bound on the absolute rounding error that the computation of a draw has left in it.
    """

    label: Hashable
    draws: Array
    tail_index: float = np.inf
    solver_error: float = 0.0


class Argument(NamedTuple):
    """What a name in a contrast refers to: a scalar's position, and those of its levels."""

    position: int
    level_positions: list[int]


@dataclass(frozen=True)
class ParameterDraws:
    """Scalars that are drawn jointly. They are the coefficients of ``calibration``, in order."""

    scalars: Sequence[ScalarDraws]
    levels: pd.Index | None = None
    calibration: Calibration | None = None

    def summarize(self, prob: float) -> pd.DataFrame:
        rows = []
        for position, scalar in enumerate(self.scalars):
            gradient = np.ones((1, len(scalar.draws)))
            summary = summarize_draws(
                scalar.draws[:, None],
                prob,
                zero_tolerance=scalar.solver_error,
                assessment=self._assess([self._get_argument(position)], gradient),
            )
            rows.append(summary)
        labels = [scalar.label for scalar in self.scalars]
        return self._tabulate(rows, labels, [scalar.tail_index for scalar in self.scalars])

    def contrast(self, contrasts: ContrastLike, prob: float) -> pd.DataFrame:
        """Summarize functions of the scalars, by level unless every name is at one level."""
        known_arguments = self._index_by_name()
        expressions = read_contrasts(contrasts, known_arguments)
        rows = []
        tail_indexes = []
        for expression in expressions:
            arguments = [known_arguments[name] for name in expression.names]
            rows.append(self._summarize_expression(expression, arguments, prob))
            tail_index = min(self.scalars[argument.position].tail_index for argument in arguments)
            tail_indexes.append(tail_index if expression.is_linear else 0)
        return self._tabulate(rows, [expression.text for expression in expressions], tail_indexes)

    def _get_argument(self, position: int) -> Argument:
        return Argument(position, list(range(len(self.scalars[position].draws))))

    def _index_by_name(self) -> dict[str, Argument]:
        """Include names of the form ``a[0.9]``, for a scalar at one level."""
        arguments = {
            format_name(scalar.label): self._get_argument(position)
            for position, scalar in enumerate(self.scalars)
        }
        if self.levels is None:
            return arguments
        for name, argument in list(arguments.items()):
            if len(argument.level_positions) != len(self.levels):
                continue
            for level_position, level in enumerate(self.levels):
                suffix = f"[{level:g}]" if isinstance(level, float) else f"[{level}]"
                arguments.setdefault(name + suffix, Argument(argument.position, [level_position]))
        return arguments

    def _summarize_expression(
        self, expression: Expression, arguments: Sequence[Argument], prob: float
    ) -> SummaryRows:
        """A nonlinear contrast is calibrated as its linearization at the median."""
        draws = np.broadcast_arrays(
            *(self.scalars[position].draws[levels] for position, levels in arguments)
        )
        medians = np.median(draws, axis=-1)
        if expression.is_linear:
            weights, shift = expression.get_linear_form()
            values = np.tensordot(weights, draws, axes=1) + shift
            gradient = np.broadcast_to(weights[:, None], medians.shape)
        else:
            values = expression.evaluate(draws)
            gradient = expression.compute_gradient(medians)

        solver_errors = [[self.scalars[argument.position].solver_error] for argument in arguments]
        errors = solver_errors + ROUNDING_TOLERANCE * np.abs(np.nan_to_num(medians, posinf=0))
        return summarize_draws(
            values[:, None],
            prob,
            zero_tolerance=np.sum(errors * np.abs(gradient), axis=0)[:, None],
            assessment=self._assess(arguments, gradient),
        )

    def _assess(self, arguments: Sequence[Argument], gradient: Array) -> Assessment | None:
        """Assess the functions whose derivatives have the shape (argument, function)."""
        if self.calibration is None:
            return None
        functions = np.arange(gradient.shape[1])
        level_count = 1 if self.levels is None else len(self.levels)
        weights = np.zeros((len(functions), level_count, len(self.scalars)))
        for argument, derivatives in zip(arguments, gradient, strict=True):
            weights[functions, argument.level_positions, argument.position] += derivatives
        return self.calibration.assess(weights)

    def _tabulate(
        self, parts: Sequence[SummaryRows], labels: Sequence[Hashable], tail_indexes: list[float]
    ) -> pd.DataFrame:
        rows = SummaryRows.concatenate(parts)
        has_levels = self.levels is not None and len(rows.values) == len(self.levels)
        levels = self.levels if has_levels else None
        return build_table(rows, labels, tail_index=tail_indexes, levels=levels)
