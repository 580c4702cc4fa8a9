"""The interval that contains each rounded or censored response.

Bounds are set on the scale of the data, and then transformed as the response is. A response y that
was rounded to the step h lies in [y − h/2, y + h/2]. Censoring extends that cell to infinity.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lqspherical.data.arguments import read_number
from lqspherical.data.labels import format_labels
from lqspherical.data.rounding import (
    GRID_TOLERANCE,
    compute_grid_distance,
    compute_storage_error,
    infer_resolution,
)
from lqspherical.data.tables import read_vector
from lqspherical.data.transformation import ResponseTransformation
from lqspherical.typing import Array, BoolArray, IndexArray


@dataclass(frozen=True, eq=False)
class ResponseBounds:
    """The interval that contains each response, on the scale of ``Design.y``.

    Attributes
    ----------
    lower, upper : ndarray, shape (n,)
        They are equal in an exact row. One is infinite in a censored row, and both are where the
        response is missing.
    """

    lower: Array
    upper: Array

    @property
    def is_exact(self) -> BoolArray:
        """Whether each response is known exactly."""
        return self.lower == self.upper

    @property
    def is_censored(self) -> BoolArray:
        """Whether each response has exactly one finite bound."""
        return np.isfinite(self.lower) != np.isfinite(self.upper)

    def select_rows(self, rows: IndexArray | BoolArray) -> ResponseBounds:
        """Select rows by a mask or by positions."""
        return ResponseBounds(self.lower[rows], self.upper[rows])


@dataclass(frozen=True, eq=False)
class Censoring:
    """The arguments of ``censored(...)`` in each row.

    Attributes
    ----------
    status : ndarray of str, shape (n,)
        ``"none"``, ``"left"``, ``"right"`` or ``"interval"``, on the scale of the data.
    start, end : ndarray, shape (n,)
        The first and the second value, transformed as the response is. ``end`` is used only where
        the status is ``"interval"``. Either is NaN or infinite outside the transformation's domain.
    is_increasing
        Whether the transformation is known to be increasing, since it is inside the call.
    """

    status: NDArray[Any]
    start: Array
    end: Array
    is_increasing: bool

    def select_rows(self, rows: IndexArray | BoolArray) -> Censoring:
        """Select rows by a mask or by positions."""
        return Censoring(self.status[rows], self.start[rows], self.end[rows], self.is_increasing)


def read_resolution(resolution: Any, is_observed: BoolArray, rows: pd.Index) -> Array:
    """Read one step, or one for each row. It may be missing where the response is."""
    if np.ndim(resolution) == 0:
        step = read_number(resolution, "resolution")
        if not 0 <= step < np.inf:
            raise ValueError(f"resolution must be finite and at least 0, not {step:g}.")
        return np.full(len(rows), step)
    steps = read_vector(resolution, "resolution", allow_missing=True)
    is_invalid = (steps < 0) | (np.isnan(steps) & is_observed)
    if is_invalid.any():
        raise ValueError(
            "resolution must be at least 0, but it is negative or missing in rows "
            f"{format_labels(rows[is_invalid])}."
        )
    return np.nan_to_num(steps)


def read_censor_limits(censor_limits: Any) -> tuple[float, float]:
    """Read the pair (lower, upper), in which ``None`` becomes infinite."""
    if not isinstance(censor_limits, tuple | list | np.ndarray) or len(censor_limits) != 2:
        raise TypeError(
            "censor_limits must be a pair (lower, upper), such as (0, None), not "
            f"{censor_limits!r}."
        )
    limits = [-np.inf, np.inf]
    for position, limit in enumerate(censor_limits):
        if limit is not None:
            limits[position] = read_number(limit, f"censor_limits[{position}]")
    lower, upper = limits
    if lower >= upper:
        raise ValueError(
            f"censor_limits must be (lower, upper) with lower < upper, not ({lower:g}, {upper:g})."
        )
    return lower, upper


def compute_bounds(
    y: Array,
    rows: pd.Index,
    *,
    transformation: ResponseTransformation | None,
    resolution: Array,
    censor_limits: tuple[float, float],
    censoring: Censoring | None,
) -> ResponseBounds:
    """Compute the bounds of responses that are not missing.

    ``y`` is transformed, and may be NaN or infinite outside the transformation's domain.
    """
    status = np.full(len(y), "none") if censoring is None else censoring.status
    needs_raw_scale = resolution.any() or np.isfinite(censor_limits).any()
    directions = np.ones(len(y))
    if transformation is None:
        lower, upper = _compute_raw_bounds(y, rows, resolution, censor_limits, status)
    elif needs_raw_scale or not (censoring and censoring.is_increasing):
        directions = transformation.compute_directions("Bounds cannot be computed")
        raw_values = transformation.raw_values
        lower, upper = _compute_raw_bounds(raw_values, rows, resolution, censor_limits, status)
        lower, upper = _transform_bounds(lower, upper, transformation, directions)
    else:
        lower = np.where(status == "left", -np.inf, y)
        upper = np.where(status == "right", np.inf, y)

    if censoring is not None:
        start = np.where(np.isnan(censoring.start), -directions * np.inf, censoring.start)
        end = np.where(np.isnan(censoring.end), directions * np.inf, censoring.end)
        is_interval = status == "interval"
        lower = np.where(is_interval, np.where(directions > 0, start, end), lower)
        upper = np.where(is_interval, np.where(directions > 0, end, start), upper)
        validate_interval_order(lower[is_interval], upper[is_interval], rows[is_interval])
    return ResponseBounds(lower, upper)


def validate_interval_order(lower: Array, upper: Array, rows: pd.Index) -> None:
    """Raise if an interval of ``censored(lower, upper, status)`` has its bounds reversed."""
    is_reversed = lower > upper
    if is_reversed.any():
        raise ValueError(
            "censored(lower, upper, status) needs lower <= upper, but the order is reversed in "
            f"rows {format_labels(rows[is_reversed])}."
        )


def select_representative_values(
    y: Array, bounds: ResponseBounds, censoring: Censoring | None
) -> Array:
    """Replace ``y`` by a point within its bounds, where it is not finite or starts an interval.

    The point is the midpoint of two finite bounds, or the one finite bound.
    """
    is_replaced = ~np.isfinite(y)
    if censoring is not None:
        is_replaced |= censoring.status == "interval"
    lower = np.where(np.isfinite(bounds.lower), bounds.lower, bounds.upper)
    upper = np.where(np.isfinite(bounds.upper), bounds.upper, bounds.lower)
    with np.errstate(invalid="ignore"):
        values = np.where(is_replaced, lower / 2 + upper / 2, y)
    # A value that is recorded at a limit off the grid may lie just outside its cell.
    return np.clip(values, bounds.lower, bounds.upper)


def _compute_raw_bounds(
    values: Array, rows: pd.Index, resolution: Array, limits: tuple[float, float], status: Any
) -> tuple[Array, Array]:
    """Compute the bounds on the scale of the data. Those of interval rows are not used."""
    lower_limit, upper_limit = limits
    is_interval = status == "interval"
    values = np.where(is_interval, 0.0, values)
    error = compute_storage_error(values)
    is_below = (values <= lower_limit + error) & ~is_interval
    is_above = (values >= upper_limit - error) & ~is_interval
    is_contradictory = (is_below & (status == "right")) | (is_above & (status == "left"))
    if is_contradictory.any():
        raise ValueError(
            "censor_limits and the status of censored() censor in opposite directions in rows "
            f"{format_labels(rows[is_contradictory])}. Give the limits in one of the two ways."
        )

    lower = values - resolution / 2
    upper = values + resolution / 2
    is_uncensored = (status == "none") & ~is_below & ~is_above
    origins = _find_grid_origins(values, resolution, is_uncensored)
    _validate_on_grid(values, rows, resolution, origins, is_uncensored, error)
    if is_below.any():
        upper[is_below] = -_compute_cell_edges(-lower_limit, resolution, -origins)[is_below]
    if is_above.any():
        lower[is_above] = _compute_cell_edges(upper_limit, resolution, origins)[is_above]
    lower[is_below | (status == "left")] = -np.inf
    upper[is_above | (status == "right")] = np.inf
    return lower, upper


def _find_grid_origins(values: Array, resolution: Array, is_uncensored: BoolArray) -> Array:
    """Find a point of each row's grid: the median uncensored value with its step, or else NaN."""
    uncensored_values = pd.Series(np.where(is_uncensored, values, np.nan))
    medians = uncensored_values.groupby(resolution).quantile(0.5, interpolation="lower")
    return medians.reindex(resolution).to_numpy()


def _validate_on_grid(
    values: Array,
    rows: pd.Index,
    resolution: Array,
    origins: Array,
    is_uncensored: BoolArray,
    error: Array,
) -> None:
    positions = np.flatnonzero(is_uncensored & (resolution > 0))
    steps = resolution[positions]
    distances = compute_grid_distance(values[positions], origins[positions], steps)
    tolerances = GRID_TOLERANCE * steps + 2 * error[positions].max(initial=0)
    invalid = positions[distances > tolerances]
    if not len(invalid):
        return
    first = invalid[0]
    step = infer_resolution(values[positions])
    remedy = f"Its values lie on a grid of step {step:.10g}: pass resolution={step:.10g}"
    if not step:
        remedy = "Its values lie on no common grid: pass resolution=0 if they are exact"
    raise ValueError(
        f"resolution={resolution[first]:g} does not match the response, whose values "
        f"{origins[first]:.10g} and {values[first]:.10g} do not differ by a multiple of it (rows "
        f"{format_labels(rows[invalid])}). {remedy}, or give each row's step."
    )


def _compute_cell_edges(limit: float, resolution: Array, origins: Array) -> Array:
    """Compute the lower edge of the cell of the first grid point at or above ``limit``."""
    origins = np.where(np.isnan(origins), limit, origins)
    steps = np.where(resolution > 0, resolution, 1)
    grid_points = origins + steps * np.ceil((limit - origins) / steps - GRID_TOLERANCE)
    is_limit = (resolution == 0) | (np.abs(grid_points - limit) <= GRID_TOLERANCE * steps)
    return np.where(is_limit, limit, grid_points) - resolution / 2


def _transform_bounds(
    lower: Array, upper: Array, transformation: ResponseTransformation, directions: Array
) -> tuple[Array, Array]:
    """Transform raw bounds. A bound outside the domain, or across a pole, becomes infinite."""
    raw_values = transformation.raw_values
    # On the signed scale, directions * response, the transformation is increasing.
    reference = np.clip(raw_values, lower, upper)
    signed_reference = directions * transformation.evaluate(reference)
    signed_lower = directions * transformation.evaluate(np.where(np.isinf(lower), reference, lower))
    signed_upper = directions * transformation.evaluate(np.where(np.isinf(upper), reference, upper))
    has_reference = np.isfinite(signed_reference)
    is_lower_invalid = np.isinf(lower) | ~np.isfinite(signed_lower)
    is_upper_invalid = np.isinf(upper) | ~np.isfinite(signed_upper)
    is_lower_invalid |= np.where(
        has_reference, signed_lower > signed_reference, signed_lower > signed_upper
    )
    is_upper_invalid |= has_reference & (signed_upper < signed_reference)
    signed_lower[is_lower_invalid] = -np.inf
    signed_upper[is_upper_invalid] = np.inf
    is_increasing = directions > 0
    return (
        np.where(is_increasing, signed_lower, -signed_upper),
        np.where(is_increasing, signed_upper, -signed_lower),
    )
