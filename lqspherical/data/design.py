"""The data of a model."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.bounds import (
    Censoring,
    ResponseBounds,
)
from lqspherical.data.categories import Grouping
from lqspherical.data.columns import Columns
from lqspherical.data.formula import Terms
from lqspherical.data.labels import flatten_labels, format_labels
from lqspherical.data.least_squares import LeastSquares, fit_least_squares
from lqspherical.data.panel_index import Panel, read_panel
from lqspherical.data.tables import (
    Table,
    read_table,
)
from lqspherical.data.time_index import TimeIndex, find_time_indexes, select_agreed_steps
from lqspherical.data.transformation import ResponseTransformation
from lqspherical.exceptions import ImproperPosteriorError, UnsupportedDataError
from lqspherical.typing import (
    Array,
    BoolArray,
    TableLike,
)

__all__ = ["Columns", "Design", "LeastSquares", "get_row_labels"]

#: Residuals within this many machine epsilons of the terms of y − Xβ are rounding error.
EXACT_FIT_ERROR_MULTIPLE = 8


@dataclass(frozen=True)
class Design:
    """The data of a model: a response, its predictors, and what else is known of each row.

    Attributes
    ----------
    y
        The response as floats, of shape (n,), or (n, k) if it was read with ``multivariate=True``.
        It is NaN where it is missing. In a rounded or censored row it is a point within the bounds.
    X
        The design matrix, which is a column of ones in a location model.
    rows
        The labels of the rows.
    columns
        The columns of ``X``; ``None`` in a location model.
    response
        The name of the observed variable in a model.
    label
        The response as the user wrote it, such as ``"np.log(price)"``.
    dropped
        The labels of the rows that the reader left out.
    extras
        The further inputs, by name, as pandas objects without the dropped rows.
    tensors
        Those of ``y``, ``X`` and the further inputs that were given as ``pm.Data`` or as tensors.
    features
        The labels of the k columns of a multivariate response, or ``None``.
    counts, weights
        The number of observations that each row stands for, and its survey weight, or ``None``.
    cluster, groups
        The ``codes`` and ``labels`` of the clusters and of the groups of ``by``, or ``None``.
    bounds
        The ``lower`` and ``upper`` bound of each response, or ``None`` if all are exact.
    resolution
        The declared rounding step of each row, on the scale of the data, or ``None``.
    censor_limits
        The declared limits on the scale of the data, infinite where there is none, or ``None``.
    censoring
        The arguments of ``censored(...)``, or ``None``.
    frame
        The table that formulas and names refer to, or else the predictors, with the user's index.
    """

    y: Array
    X: Array
    rows: pd.Index
    columns: Columns | None
    response: str
    label: str = "y"
    dropped: pd.Index = field(default_factory=lambda: pd.RangeIndex(0))
    extras: dict[str, Any] = field(default_factory=dict, repr=False)
    tensors: dict[str, TensorVariable] = field(default_factory=dict, repr=False)
    features: pd.Index | None = field(default=None, repr=False)
    counts: Array | None = field(default=None, repr=False)
    weights: Array | None = field(default=None, repr=False)
    cluster: Grouping | None = field(default=None, repr=False)
    groups: Grouping | None = field(default=None, repr=False)
    bounds: ResponseBounds | None = field(default=None, repr=False)
    resolution: Array | None = field(default=None, repr=False)
    censor_limits: tuple[float, float] | None = field(default=None, repr=False)
    censoring: Censoring | None = field(default=None, repr=False)
    frame: pd.DataFrame | None = field(default=None, repr=False)
    #: The formulas of a computed response, under "y", and of the further inputs.
    _terms: dict[str, Terms] = field(default_factory=dict, repr=False)
    #: Whether rows were removed between the first and the last.
    _has_gaps: bool = field(default=False, repr=False)

    @property
    def coords(self) -> dict[str, pd.Index]:
        """Coordinates for a model: ``obs``, and ``coef`` in a regression."""
        if self.columns is None:
            return {"obs": self.rows}
        return {"obs": self.rows, "coef": self.columns.names}

    @property
    def variable(self) -> str:
        """The name of the location parameter: ``beta`` in a regression, and otherwise ``mu``."""
        return "beta" if self.columns else "mu"

    @property
    def is_observed(self) -> BoolArray:
        """Whether each row has a response, in every column."""
        is_missing = np.isnan(self.y)
        return ~is_missing if self.y.ndim == 1 else ~is_missing.any(axis=1)

    @property
    def has_declared_bounds(self) -> bool:
        """Whether ``resolution``, even of 0, ``censor_limits`` or ``censored(...)`` was given."""
        declarations = [self.resolution, self.censor_limits, self.censoring]
        return any(declaration is not None for declaration in declarations)

    @cached_property
    def observed(self) -> tuple[Array, Array]:
        """y and X without the rows whose response is missing."""
        is_observed = self.is_observed
        if is_observed.all():
            return self.y, self.X
        return self.y[is_observed], self.X[is_observed]

    @cached_property
    def least_squares(self) -> LeastSquares:
        """The unweighted least-squares fit to the observed rows."""
        return fit_least_squares(*self.observed)

    @property
    def raw_predictors(self) -> pd.DataFrame:
        """The data's columns that X is built from; for a matrix, its own columns."""
        index = self.rows if self.frame is None else self.frame.index
        if self.columns is None:
            return pd.DataFrame(index=index)
        if self.columns.formula is None or self.frame is None:
            return pd.DataFrame(self.X, index, self.columns.names)
        return self.frame[self.columns.variables]

    @property
    def raw_response(self) -> Array:
        """The response before a formula's transformation; ``y`` if no one column is that."""
        transformation = self._build_transformation(self.is_observed)
        if transformation is None or len(transformation.raw_aliases) != 1:
            return self.y
        values = self.y.copy()
        values[self.is_observed] = transformation.raw_values
        return values

    def table(self, name: str) -> tuple[Table, Columns]:
        """Get a further input as a matrix, and the columns that read its new rows."""
        if name not in self.extras:
            raise ValueError(f"{name} is needed: a table, a column's name or a formula '~ a + b'.")
        table = read_table(self.extras[name], name)
        return table, Columns(table.columns, self._terms.get(name))

    def select_rows(self, rows: ArrayLike) -> Design:
        """Select rows by a mask or by positions. The columns of X and their coding do not change.

        The result holds the tensors' current values, and no longer follows ``pm.set_data``.
        """
        positions = np.arange(len(self.y))[np.asarray(rows)]
        changes: dict[str, Any] = {}
        for name in ("y", "X", "rows", "counts", "weights", "resolution"):
            if getattr(self, name) is not None:
                changes[name] = getattr(self, name)[positions]
        for name in ("cluster", "groups", "bounds", "censoring"):
            if getattr(self, name) is not None:
                changes[name] = getattr(self, name).select_rows(positions)
        if self.frame is not None:
            changes["frame"] = self.frame.iloc[positions]
        changes["rows"] = get_row_labels(changes["rows"])
        extras = {name: value.iloc[positions] for name, value in self.extras.items()}
        has_gaps = self._has_gaps or bool((np.diff(positions) != 1).any())
        return replace(self, **changes, extras=extras, tensors={}, _has_gaps=has_gaps)

    def log_jacobian(self) -> Array:
        """Compute log |d y / d raw response| in each row, to add to a log density of y.

        It is NaN where y is missing. It is zero if no formula transforms y, and in rounded or
        censored rows, whose probability does not depend on the scale.
        """
        result = np.where(self.is_observed, 0.0, np.nan)
        has_density = self.is_observed if self.bounds is None else self.bounds.is_exact
        has_density = has_density & self.is_observed
        transformation = self._build_transformation(has_density)
        if transformation is not None:
            result[has_density] = transformation.compute_log_jacobian()
        return result

    def validate_unweighted(self) -> None:
        """Raise ``UnsupportedDataError`` for arguments that a likelihood would ignore."""
        given = {"weights": self.weights, "cluster": self.cluster}
        names = " and ".join(f"{name}=" for name, value in given.items() if value is not None)
        if names:
            raise UnsupportedDataError(
                f"A likelihood for the errors cannot use {names}, and its intervals would be too "
                "narrow."
            )
        if self.counts is not None:
            raise UnsupportedDataError(
                "A likelihood for the errors cannot use counts=. Repeat each row by its count."
            )

    def require_proper(self, *, flat_prior: bool) -> None:
        """Raise ``ImproperPosteriorError`` if the posterior of exact responses is improper."""
        y, X = self.observed
        row_count, coefficient_count = X.shape
        min_row_count = coefficient_count + 1 if flat_prior else 2
        if row_count < min_row_count:
            raise ImproperPosteriorError(
                f"The posterior is improper: {self.response} has too few observed values, "
                f"{row_count}, and needs at least {min_row_count}."
            )
        fit = self.least_squares
        magnitudes = np.abs(y) + np.abs(X) @ np.abs(fit.coefficients)
        tolerance = EXACT_FIT_ERROR_MULTIPLE * np.finfo(float).eps * magnitudes.max()
        if np.abs(fit.residuals).max() <= tolerance:
            cause = "X fits it exactly" if self.columns else "it is constant"
            raise ImproperPosteriorError(
                f"The posterior is improper: {self.response} leaves no residual, because {cause} "
                "(up to rounding). It is improper under every prior on the location."
            )
        if flat_prior and fit.dependent_column is not None:
            assert self.columns
            name = format_labels(self.columns.names[[fit.dependent_column]])
            raise ImproperPosteriorError(
                "The posterior is improper under a flat prior: the columns of X are collinear "
                f"({name} follows from those before it). Drop a column, or give a proper prior."
            )

    def require_consecutive(self) -> None:
        """Raise ``UnsupportedDataError`` unless the rows are one equally spaced time series.

        With the further input ``group``, the rows of each group must be one.
        """
        if self.panel is None:
            _ = self._time_indexes

    @cached_property
    def panel(self) -> Panel | None:
        """The time series that the further input ``group`` defines, or ``None`` without it."""
        if "group" not in self.extras or self.frame is None:
            return None
        panel = read_panel(
            self.frame,
            self.extras["group"],
            predictors=self._predictors,
            time=self.extras.get("time"),
            coefficient_count=self.X.shape[1],
        )
        if not panel.time_indexes:  # Times would show whether a dropped row was inside a series.
            self._validate_no_gaps()
        return panel

    def steps_ahead(self, new_rows: TableLike) -> NDArray[np.int64]:
        """Count the steps from the last row to each new row: 1, 2, ... if they have no time."""
        assert self.columns
        frame = self.columns.frame(new_rows, "X_new")
        counts = [time_index.count_steps_ahead(frame) for time_index in self._time_indexes]
        steps = select_agreed_steps(counts)
        return np.arange(1, len(frame) + 1) if steps is None else steps

    def next_rows(self, steps: int) -> pd.DataFrame:
        """Build the next rows in time, with time variables continued and constant columns kept."""
        if self.panel:
            return self.panel.build_next_rows(self.raw_predictors, steps)
        future = {index.column: index.extend(steps) for index in self._time_indexes}
        index: pd.Index = pd.RangeIndex(1, steps + 1)
        if None in future:
            index = future[None]
        elif future:
            index = next(iter(future.values())).rename(None)

        columns: dict[Hashable, Any] = {}
        for label, column in self.raw_predictors.items():
            if column.nunique() == 1:
                columns[label] = column.iloc[0]
        for label, times in future.items():
            if self.frame is not None and label in self.frame.columns:
                columns[label] = times.array
        return pd.DataFrame(columns, index)

    def _validate_no_gaps(self) -> None:
        if self._has_gaps:
            raise UnsupportedDataError(
                "The rows must be consecutive in time, but dropping rows "
                f"{format_labels(self.dropped)} leaves gaps. Keep them: the response may be NaN, "
                "but the predictors must be filled in."
            )

    @cached_property
    def _time_indexes(self) -> list[TimeIndex]:
        self._validate_no_gaps()
        if self.frame is None:
            return []
        return find_time_indexes(
            self.frame,
            predictors=self._predictors,
            time=self.extras.get("time"),
            coefficient_count=self.X.shape[1],
        )

    @property
    def _predictors(self) -> list[Hashable]:
        return self.columns.variables if self.columns else []

    def _build_transformation(self, mask: BoolArray) -> ResponseTransformation | None:
        if "y" not in self._terms or self.frame is None or not mask.any():
            return None
        terms = self._terms["y"]
        return ResponseTransformation.from_rows(terms, self.frame[mask], self._predictors)


def get_row_labels(index: pd.Index) -> pd.Index:
    """Get the user's row labels, or positions if the labels repeat."""
    return pd.RangeIndex(len(index)) if index.has_duplicates else flatten_labels(index)
