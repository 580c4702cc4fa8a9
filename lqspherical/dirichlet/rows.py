"""The rows of a median, with their weights and groups, and the labels of the result."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.directions import read_directions, read_p
from lqspherical.data.labels import flatten_labels, format_labels
from lqspherical.data.reader import read_design
from lqspherical.data.tables import read_table, read_weights
from lqspherical.dirichlet import dominant_axis
from lqspherical.dirichlet.calibration import assess_location
from lqspherical.dirichlet.median_correction import compute_smoothness, compute_tail_probabilities
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.exceptions import InsufficientDataError
from lqspherical.postprocessing.calibration import Assessment
from lqspherical.typing import Array, ColumnLike, GroupsLike, IndexArray, MissingPolicy, TableLike

type Affine = bool | Literal["rows"]

#: The median absolute deviation of a standard normal variable.
NORMAL_MAD = 0.6745


@dataclass(frozen=True, eq=False)
class Rows:
    """A table that has been read, with its rows' weights and groups.

    Attributes
    ----------
    values : ndarray, shape (n, k)
        The numbers.
    columns : Index
        The columns' labels.
    index : Index
        The rows' labels.
    weights : RowWeights
        The counts, survey weights and clusters.
    groups : dict
        The positions of each group's rows. It is empty without ``by``.
    tensors : dict
        The arguments that were given as ``pm.Data``.
    """

    values: Array = field(repr=False)
    columns: pd.Index
    index: pd.Index = field(repr=False)
    weights: RowWeights = field(repr=False)
    groups: dict[Hashable, IndexArray] = field(default_factory=dict, repr=False)
    tensors: dict[str, TensorVariable] = field(default_factory=dict, repr=False)

    def split(self) -> list[Rows]:
        """Each group's own rows, or all of them if there are no groups."""
        parts = []
        for name, members in self.groups.items():
            weights = self.weights.take(members)
            total = weights.mean.sum()
            if total == 0:
                raise ValueError(f"Every row of the group {name!r} has zero weight.")
            weights = replace(weights, survey=weights.survey * (weights.counts.sum() / total))
            parts.append(Rows(self.values[members], self.columns, self.index[members], weights))
        return parts or [self]

    def as_tensor(self) -> TensorVariable:
        """The values as a matrix, which follows ``pm.set_data`` if they came as ``pm.Data``."""
        x = self.tensors.get("x")
        if x is None:
            return pt.constant(self.values)
        x = x if x.ndim == 2 else x[:, None]
        return pt.specify_shape(x.astype("float64"), (None, len(self.columns)))

    def assess_median(
        self,
        *,
        p: float = 2,
        u: ArrayLike | None = None,
        affine: Affine = False,
        concentration: float = 0,
    ) -> Assessment:
        """Return the small-sample correction of the median, with an entry for each direction.

        The rule is that of a regression on an intercept, which for one column is the quantile at
        the level (1 + u) / 2.
        """
        k = len(self.columns)
        p = read_p(p)
        directions = np.atleast_2d(read_directions(u, k, p))
        tail_probabilities = compute_tail_probabilities(directions, p)
        is_refitted = p == 2 and bool(affine) and affine != "rows"
        smoothness = compute_smoothness(k, p, is_refitted=is_refitted)
        if p == 1 and self.weights.is_clustered:  # each coordinate needs a quantile's clusters
            smoothness = 0.0
        assessment = assess_location(self.weights, tail_probabilities, smoothness)
        scale, degrees_of_freedom, size_reasons = assessment
        reasons = list(size_reasons)
        # A prior supplies the tails that few rows lack, but no more independent clusters.
        if concentration > 0 and not self.weights.is_clustered:
            scale = np.ones(len(directions))
            reasons = [""] * len(directions)
        if k > 1 and p > 1 and not affine:
            for index, direction in enumerate(directions):
                if not size_reasons[index] and self._has_dominant_axis_bias(direction, p):
                    reasons[index] = dominant_axis.REASON
        return Assessment(scale, degrees_of_freedom + concentration, reasons)

    def _has_dominant_axis_bias(self, u: Array, p: float) -> bool:
        from lqspherical.dirichlet.median.location_fit import fit_location  # imports Numba

        return dominant_axis.has_dominant_axis_bias(fit_location(self.values, self.weights, u, p))

    def require_enough(
        self,
        *,
        p: float = 2,
        u: ArrayLike | None = None,
        affine: Affine = False,
        concentration: float = 0,
    ) -> Assessment:
        """``assess_median``, or ``InsufficientDataError`` if some direction has no interval."""
        assessment = self.assess_median(p=p, u=u, affine=affine, concentration=concentration)
        for reason in assessment.reasons:
            if reason:
                raise InsufficientDataError(describe_unsupported_median(reason))
        return assessment


def describe_unsupported_median(reason: str) -> str:
    """Return the error message for a median that has no interval for this reason."""
    return f"theta has no reliable interval. {reason} spatial_median gives the point estimate."


def read_rows(
    x: TableLike | Rows,
    *,
    by: GroupsLike | None = None,
    counts: ColumnLike | None = None,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    missing: MissingPolicy = None,
) -> Rows:
    """Read a table once, for a model of your own. The median's functions take the result as ``x``.

    Parameters
    ----------
    x : array_like or DataFrame, shape (n, k)
        One row an observation. A column that another argument names is taken out of it.
    by : column name or array_like, optional
        Each row's group.
    counts : column name or array_like of int, optional
        How many times each row was observed.
    weights : column name or array_like, optional
        Survey weights, on any scale.
    cluster : column name or array_like, optional
        Each row's cluster. Several columns give their joint clusters, not multi-way clustering.
    missing : "drop", optional
        Drop and report incomplete rows. By default they are an error.

    Examples
    --------
    >>> import lqspherical as lq
    >>> rows = lq.read_rows(lq.datasets.iris(), by="species")
    >>> rows.values.shape, list(rows.groups)
    ((150, 4), ['setosa', 'versicolor', 'virginica'])
    """
    if isinstance(x, Rows):
        arguments = {"by": by, "weights": weights, "cluster": cluster}
        given = [name for name, value in arguments.items() if value is not None]
        if given:
            raise ValueError(f"x has been read already: give {format_labels(given)} to read_rows.")
        if counts is None:
            return x
        row_counts = read_weights(counts, x.values, "counts", whole=True)
        return replace(x, weights=replace(x.weights, counts=row_counts))
    if isinstance(x, str):
        raise TypeError(f"x must be a table or a vector of numbers, not the text {x!r}.")
    design = read_design(
        x,
        multivariate=True,
        allow_missing=False,
        by=by,
        counts=counts,
        weights=weights,
        cluster=cluster,
        missing=missing,
    )
    assert design.features is not None and design.frame is not None
    groups = {} if design.groups is None else design.groups.get_members()
    tensors = {"x" if name == "y" else name: value for name, value in design.tensors.items()}
    row_weights = RowWeights.from_design(design)
    return Rows(design.y, design.features, design.frame.index, row_weights, groups, tensors)


def get_theta_coords(columns: pd.Index, u: ArrayLike | None, p: float) -> dict[str, pd.Index]:
    """The dimensions of theta: ``feature``, after ``direction`` if there are several ``u``."""
    if read_directions(u, len(columns), read_p(p), columns).ndim == 1:
        return {"feature": columns}
    return {"direction": flatten_labels(read_table(u, "u").index), "feature": columns}


def theta_dims(rows: Rows, *, p: float = 2, u: ArrayLike | None = None) -> list[str]:
    """Add the dimensions of a median to the current model, and return their names.

    They are ``feature``, after ``direction`` if there are several ``u``. Nested models share them,
    unless their labels differ; then the later ones take their model's name as a prefix.

    Parameters
    ----------
    rows : Rows
        From [`read_rows`][lqspherical.read_rows].
    p : float
        The median's norm.
    u : array_like, optional
        The directions of its quantiles.

    Examples
    --------
    >>> import pymc as pm
    >>> import lqspherical as lq
    >>> with pm.Model():
    ...     lq.theta_dims(lq.read_rows(lq.datasets.faithful()))
    ['feature']
    """
    model = pm.modelcontext(None)
    dims = []
    for dim, labels in get_theta_coords(rows.columns, u, p).items():
        if model.coords.get(dim, tuple(labels)) != tuple(labels):
            dim = model.name_for(dim)
        if dim not in model.coords or model.coords[dim] != tuple(labels):
            model.add_coord(dim, labels)
        dims.append(dim)
    return dims


def estimate_location_and_scale(x: Array) -> tuple[Array, Array]:
    """Each column's median, and a spread that resists outliers and ties: the sd, if normal."""
    center = np.median(x, axis=0)
    deviations = np.abs(x - center).T
    if not deviations.any(axis=1).all():
        raise ValueError("x has a constant column, so its rows lie in a hyperplane: drop it.")
    return center, np.array([np.median(column[column > 0]) for column in deviations]) / NORMAL_MAD
