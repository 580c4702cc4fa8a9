"""The one function that reads the data of a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.assembly import (
    drop_unweighted_levels,
    read_further_inputs,
    read_predictors,
    read_response,
    read_row_attributes,
)
from lqspherical.data.bounds import (
    ResponseBounds,
    compute_bounds,
    read_censor_limits,
    read_resolution,
    select_representative_values,
)
from lqspherical.data.columns import Columns
from lqspherical.data.design import Design, get_row_labels
from lqspherical.data.formula import MAX_COLUMNS, validate_finite_terms
from lqspherical.data.inputs import Inputs, collect_inputs
from lqspherical.data.labels import format_labels
from lqspherical.data.missing import DROP_REMEDY, validate_complete, validate_missing_policy
from lqspherical.data.tables import (
    Table,
    get_column,
    is_finite_array,
    validate_same_rows,
)
from lqspherical.typing import (
    BoolArray,
    ColumnLike,
    GroupsLike,
    MissingPolicy,
    TableLike,
)


def read_design(
    y: str | TableLike | Design,
    X: TableLike | None = None,
    *,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    response: str | None = None,
    allow_missing: bool = True,
    multivariate: bool = False,
    counts: ColumnLike | None = None,
    weights: ColumnLike | None = None,
    cluster: GroupsLike | None = None,
    by: GroupsLike | None = None,
    resolution: ColumnLike | None = None,
    censor_limits: Sequence[float | None] | None = None,
    allow_bounds: bool | Literal["rounding"] = False,
    **others: TableLike | str | None,
) -> Design:
    """Read a formula and its data, a response and its design matrix, or a sample alone.

    Parameters
    ----------
    y
        A formula such as ``"y ~ a + b"``, the response, or a design that was read before.
    X
        The formula's data, or the design matrix, which is used as given.
    data
        The formula's data, if they are not given as ``X``.
    missing
        ``"drop"`` leaves out every row with a missing value, with a warning. Otherwise only the
        response may have missing values.
    response
        The name of the observed variable: by default ``"y"``, or ``"x"`` for a sample alone.
    allow_missing
        Whether the response may have missing values.
    multivariate
        Whether to read a response of shape (n, k), from a table or from ``"c(a, b) ~ x"``.
    counts, weights
        The number of observations that each row stands for, and its survey weight: a vector, or
        the name of a column.
    cluster, by
        Each row's cluster and group: a vector, or the name of a column or an index level. Several
        of those define their joint groups, which is not multi-way clustering.
    resolution
        The step to which the response was rounded, before any transformation: a number, a vector
        or the name of a column. 0 declares exact values.
    censor_limits
        The pair (lower, upper), of which either may be ``None``. A response at or beyond a limit is
        known only to lie beyond it.
    allow_bounds
        Whether the caller uses ``Design.bounds``; ``"rounding"`` if it does for rounded responses
        only. Without it, ``censored(...)`` and a design with bounds are errors. Passing
        ``resolution`` implies ``"rounding"``, and passing ``censor_limits`` implies ``True``.
    **others
        Further inputs with the same rows. Each is an array, a table, the name of a column of the
        data, or a one-sided formula such as ``"~ a + b"``, which gets no intercept. ``group``
        is read as ``cluster`` is, and labels the time series of a panel.

    Examples
    --------
    >>> design = lq.read_design("stack_loss ~ air_flow", lq.datasets.stackloss())
    >>> list(design.coords["coef"])
    ['Intercept', 'air_flow']
    >>> lq.read_design([3, 4, 5], resolution=1, censor_limits=(None, 5)).bounds
    ResponseBounds(lower=array([2.5, 3.5, 4.5]), upper=array([3.5, 4.5, inf]))
    """
    validate_missing_policy(missing)
    arguments = {"counts": counts, "weights": weights, "cluster": cluster, "by": by, **others}
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if isinstance(y, Design):
        design = _reuse_design(y, X, data, arguments, response, multivariate=multivariate)
        is_observed = design.is_observed
        if isinstance(resolution, str) and design.frame is not None:
            resolution = get_column(design.frame, resolution)
        elif _is_per_row(resolution):
            validate_same_rows(y=design.y, resolution=resolution)
    else:
        if _is_per_row(resolution):
            arguments["resolution"] = resolution
        if response is None:
            response = "x" if X is None and not isinstance(y, str) else "y"
        if not arguments and data is None and not multivariate and _are_finite_arrays(y, X):
            design = _build_array_design(y, X, response)
            is_observed = design.is_observed
        else:
            inputs = collect_inputs(y, X, data, arguments, response)
            containers = {"y": y, "X": X, **arguments}
            tensors = {name: x for name, x in containers.items() if isinstance(x, TensorVariable)}
            design, is_observed = _build_design(inputs, tensors, missing, response, multivariate)
            resolution = design.extras.pop("resolution", resolution)

    if censor_limits is not None:
        allow_bounds = True
    elif resolution is not None:
        allow_bounds = allow_bounds or "rounding"
    _validate_bounds_allowed(design, allow_bounds)
    has_new_censoring = design.censoring is not None and not isinstance(y, Design)
    if resolution is not None or censor_limits is not None or has_new_censoring:
        design = _add_bounds(design, is_observed, resolution, censor_limits)
    _validate_response(design, is_observed, allow_missing=allow_missing)
    return design


def _is_per_row(resolution: Any) -> bool:
    if resolution is None:
        return False
    is_number = np.isscalar(resolution) or getattr(resolution, "ndim", None) == 0
    return isinstance(resolution, str) or not is_number


def _reuse_design(
    design: Design,
    X: Any,
    data: Any,
    arguments: dict[str, Any],
    response: str | None,
    *,
    multivariate: bool,
) -> Design:
    if X is not None or data is not None:
        raise ValueError("A design already holds its data, so X and data must be left out.")
    if arguments.keys() - design.extras.keys():
        raise ValueError(f"Give {format_labels(list(arguments))} to read_design, with the data.")
    if design.y.ndim == 2 and not multivariate:
        raise ValueError(f"The response must be one vector, but its shape is {design.y.shape}.")
    if design.y.ndim == 1 and multivariate:
        design = replace(design, y=design.y[:, None], features=pd.Index([design.label]))
    if response is not None and response != design.response:
        design = replace(design, response=response)
    return design


def _are_finite_arrays(y: Any, X: Any) -> bool:
    """Whether the inputs can skip pandas, which is slower than a small fit."""
    if not is_finite_array(y, ndim=1):
        return False
    if X is None:
        return True
    return is_finite_array(X, ndim=2) and len(X) == len(y) and X.shape[1] <= MAX_COLUMNS


def _build_array_design(y: Any, X: Any, response: str) -> Design:
    rows = pd.RangeIndex(len(y))
    if X is None:
        return Design(y.astype(float), np.ones((len(y), 1)), rows, None, response, response)
    matrix = np.array(X, dtype=float, order="C")
    frame = pd.DataFrame(matrix, rows, copy=False)
    columns = Columns(frame.columns)
    return Design(y.astype(float), matrix, rows, columns, response, response, frame=frame)


def _build_design(
    inputs: Inputs,
    tensors: dict[str, TensorVariable],
    missing: MissingPolicy,
    response: str,
    multivariate: bool,
) -> tuple[Design, BoolArray]:
    """Build a design without bounds, and mark the rows that have a response.

    Its y may still be NaN or infinite where the raw response is outside a transformation's domain.
    """
    index = inputs.data.index
    if missing == "drop":
        inputs = inputs.drop_incomplete_rows(response)
    inputs = drop_unweighted_levels(inputs)
    if tensors and len(inputs.data) < len(index):
        raise ValueError(f"Rows cannot be dropped from the tensors {format_labels(list(tensors))}.")

    left_side = read_response(inputs, response, multivariate=multivariate)
    y = left_side.table
    X, columns = read_predictors(inputs)
    extras, terms = read_further_inputs(inputs)
    if left_side.terms is not None:
        terms["y"] = left_side.terms
    frame = inputs.data
    if frame.columns.empty and columns is not None:
        frame = pd.DataFrame(X, frame.index, columns.names, copy=False)
    has_label = len(y.columns) == 1 and isinstance(y.columns[0], str)
    design = Design(
        y=y.values if multivariate else y.values[:, 0],
        X=X,
        rows=get_row_labels(frame.index),
        columns=columns,
        response=response,
        label=y.columns[0] if has_label else response,
        dropped=index.delete(inputs.positions),
        extras=extras,
        tensors=tensors,
        features=y.columns if multivariate else None,
        censoring=left_side.censoring,
        frame=frame,
        _terms=terms,
        _has_gaps=bool((np.diff(inputs.positions) > 1).any()),
        **read_row_attributes(extras, frame),
    )
    return design, left_side.is_observed.all(axis=1)


def _validate_response(design: Design, is_observed: BoolArray, *, allow_missing: bool) -> None:
    if np.isfinite(design.y).all():
        return
    if design.y.ndim == 1:
        values = design.y[is_observed, None]
        validate_finite_terms(Table(values, pd.Index([design.label]), design.rows[is_observed]))
    if not allow_missing:
        validate_complete(pd.Series(~is_observed, design.rows), design.label, DROP_REMEDY)


def _validate_bounds_allowed(design: Design, allow_bounds: bool | Literal["rounding"]) -> None:
    is_censored = design.censoring is not None
    if design.bounds is not None and design.bounds.is_censored.any():
        is_censored = True
    if is_censored and allow_bounds is not True:
        description = "censored"
    elif design.bounds is not None and not allow_bounds:
        description = "rounded"
    else:
        return
    raise ValueError(
        f"The response is {description}, which this function does not support. Use "
        "MarginalPosterior or models.regression. In a model of your own that uses design.bounds, "
        "pass allow_bounds=True to read_design."
    )


def _add_bounds(
    design: Design, is_observed: BoolArray, resolution: Any, censor_limits: Any
) -> Design:
    """Compute the bounds. An argument that is ``None`` keeps the design's earlier declaration."""
    if design.y.ndim > 1:
        raise ValueError("resolution, censor_limits and censored() need a single response.")
    if resolution is not None:
        design = replace(design, resolution=read_resolution(resolution, is_observed, design.rows))
    if censor_limits is not None:
        design = replace(design, censor_limits=read_censor_limits(censor_limits))
    steps = np.zeros(len(design.y)) if design.resolution is None else design.resolution
    limits = design.censor_limits or (-np.inf, np.inf)
    if not steps.any() and np.isinf(limits).all() and design.censoring is None:
        return replace(design, bounds=None)

    censoring = design.censoring and design.censoring.select_rows(is_observed)
    bounds = compute_bounds(
        design.y[is_observed],
        design.rows[is_observed],
        transformation=design._build_transformation(is_observed),
        resolution=steps[is_observed],
        censor_limits=limits,
        censoring=censoring,
    )
    y = design.y.copy()
    y[is_observed] = select_representative_values(y[is_observed], bounds, censoring)
    if bounds.is_exact.all():
        return replace(design, y=y, bounds=None)
    lower = np.full(len(y), -np.inf)
    upper = np.full(len(y), np.inf)
    lower[is_observed] = bounds.lower
    upper[is_observed] = bounds.upper
    return replace(design, y=y, bounds=ResponseBounds(lower, upper))
